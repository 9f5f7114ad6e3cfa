# Waits for a program, and then starts its interpreter: wait.sh MAIN INTERPRETER...
# sandbox.py describes the job's format.
main=$1
shift
printf R
read -r code archive || exit
head -c "$code" >"$main"
[ "$archive" = 0 ] || sh "${0%/*}/unpack.sh" "$archive"
exec "$@" "$main"
