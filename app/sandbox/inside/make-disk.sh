# Runs as root, outside any box: make-disk.sh IMAGE BYTES UID
set -e
[ -e "$1" ] && exit
truncate -s "$2" "$1.new"
mkfs.ext4 -q -F -m 0 -b 4096 -i 8192 -J size=4 -E "root_owner=$3:$3" "$1.new"
debugfs -w -R 'rmdir lost+found' "$1.new" >/dev/null 2>&1
mv "$1.new" "$1"
