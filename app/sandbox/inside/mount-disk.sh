# Runs as root, in a mount namespace of its own: mount-disk.sh IMAGE BYTES UID FOLDER COMMAND...
set -e
sh "${0%/*}/make-disk.sh" "$1" "$2" "$3"
mount -t ext4 -o loop,nosuid,nodev,discard "$1" "$4"
shift 4
exec "$@"
