# Runs as root, in a helper container: attach-disk.sh IMAGE BYTES. Prints the loop device.
set -e
sh "${0%/*}/make-disk.sh" "$1" "$2" 1000
losetup --find --show --nooverlap "$1"
