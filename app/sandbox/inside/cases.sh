# Starts a box that runs test cases, with an interpreter as its first process: cases.sh COMMAND...
read -r _ || exit
. "${0%/*}/prepare.sh"
. "$lines/enable.sh"
exec "$@"
