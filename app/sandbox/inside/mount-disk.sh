# Runs as root, in a mount namespace of its own: mount-disk.sh IMAGE BYTES UID FOLDER COMMAND...
set -e
sh "${0%/*}/make-disk.sh" "$1" "$2" "$3"
# Without noinit_itable, the kernel would punch holes where an older image's inode tables are.
mount -t ext4 -o loop,nosuid,nodev,noinit_itable "$1" "$4"
shift 4
exec "$@"
