# Runs as root, outside any box: make-disk.sh IMAGE BYTES UID
# Formats the image if it is new, and allocates all of it: a full volume loses writes to a hole.
set -e

allocate() {
  [ $(($(stat -c '%b * %B >= %s' "$1"))) = 1 ] && return
  error=$(LC_ALL=C fallocate --length "$(stat -c %s "$1")" "$1" 2>&1) && return
  case $error in *"not supported"*) ;; *) echo "$error" >&2 && exit 1 ;; esac
}

if [ ! -e "$1" ]; then
  truncate -s "$2" "$1.new"
  allocate "$1.new"
  # Discarding and zeroing both punch holes, so mkfs writes its zeros, and leaves the kernel none.
  # With an inode for each block, small files fit as far as their bytes do, up to half a million.
  inodes=$(($2 / 1320 < 524288 ? $2 / 1320 : 524288))
  UNIX_IO_NOZEROOUT=1 mkfs.ext4 -q -F -m 0 -b 1024 -N $inodes -I 256 -J size=4 -O ^resize_inode \
    -E "root_owner=$3:$3,nodiscard,lazy_itable_init=0" "$1.new"
  debugfs -w -R 'rmdir lost+found' "$1.new" >/dev/null 2>&1
  mv "$1.new" "$1"
fi
allocate "$1"
