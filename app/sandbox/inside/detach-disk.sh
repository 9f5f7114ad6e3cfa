# Runs as root, in a helper container: detach-disk.sh DEVICE
losetup --detach "$1"
