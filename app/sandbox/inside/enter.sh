# A container's entry point: enter.sh INIT ARGUMENT...
# It lays out /tmp as bubblewrap does for the native backend.
runtime=${0%/inside/*}
mkdir -p /tmp/work/out /tmp/home/.cache/matplotlib
ln -s "$runtime"/fonts/* /tmp/home/.cache/matplotlib/
unset HOSTNAME NODE_VERSION YARN_VERSION
exec "$@"
