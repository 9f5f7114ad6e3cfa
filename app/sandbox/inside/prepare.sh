# Sourced by a box's first process: where a program starts, and its limits.
cd /tmp/work || exit
unset OLDPWD
ulimit -c 0
ulimit -n 4096 # Node takes all of it, and opens a package's modules at once.
ulimit -Sn 1024
[ -z "$STACK_KIB" ] || ulimit -Ss "$STACK_KIB"
lines=${0%/*}/lines
