# What a workspace's first process does before it starts the guest.
[ -r /sandbox ] && [ -w /sandbox ] && [ -x /sandbox ] || chmod u+rwx /sandbox
cd /sandbox || exit
ulimit -c 0
ulimit -n 4096
trap : INT
rm -rf /tmp/work
ln -s /sandbox /tmp/work # Where /mnt/data leads.
