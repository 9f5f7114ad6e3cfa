# Starts a box that runs test cases, with an interpreter as its first process: cases.sh COMMAND...
read -r _ || exit
cd /tmp/work || exit
unset OLDPWD
ulimit -c 0
ulimit -n 4096
ulimit -Sn 1024
# A case has the variables of a run by itself, but keeps its buffers: this subshell will be gone.
lines=${0%/*}/lines
. "$lines/enable.sh"
SANDBOX_STDOUT=$(. "$lines/enable.sh" && echo "$SANDBOX_STDOUT")
exec "$@"
