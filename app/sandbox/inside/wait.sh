# Waits for a program, and then runs the script that came with it: wait.sh MAIN
# sandbox.py describes the job's format, and launch.py writes the script.
newline='
'
printf R
read -r code archive stdin _ script || exit
head -c "$code" >"$1"
[ "$archive" = 0 ] || sh "${0%/*}/unpack.sh" "$archive"
eval "eval $script"
