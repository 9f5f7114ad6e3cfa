# Waits for a Bash program. sandbox.py describes the job's format.
printf R
read -r code archive || exit
head -c "$code" >main.sh
[ "$archive" = 0 ] || sh "${0%/*}/unpack.sh" "$archive"
exec bash main.sh
