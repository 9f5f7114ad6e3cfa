# Starts a box that runs test cases, with an interpreter as its first process: cases.sh COMMAND...
read -r _ || exit
cd /tmp/work || exit
unset OLDPWD
ulimit -c 0
ulimit -n 4096
ulimit -Sn 1024
exec "$@"
