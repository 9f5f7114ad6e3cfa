# A workspace's first process: boot.sh BYTES. The guest arrives on standard input, as a zip.
[ -r /sandbox ] && [ -w /sandbox ] && [ -x /sandbox ] || chmod u+rwx /sandbox
cd /sandbox || exit
ulimit -c 0
ulimit -n 4096
trap : INT
rm -rf /tmp/work
ln -s /sandbox /tmp/work # Where /mnt/data leads.
head -c "$1" >/tmp/home/.guest.zip
PYTHONPATH=/tmp/home/.guest.zip python -P -S -m guest
