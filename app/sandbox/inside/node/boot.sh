# Starts Node, from the snapshot if finish.sh made one: boot.sh ARGUMENT...
snapshot=${0%/inside/*}/bin/node.snapshot
[ -z "$STACK_KIB" ] || set -- "--stack-size=$((STACK_KIB / 2))" "$@"
[ ! -e "$snapshot" ] || set -- "--snapshot-blob=$snapshot" "$@"
# Booted in the working directory, Node would remember that it has no package.json.
exec env --chdir=/ node "$@"
