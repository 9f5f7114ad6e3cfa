# freeze.sh IMAGE DESCRIPTOR: copies IMAGE to standard output, while the file system that the
# descriptor is open on waits. Nothing here depends on the caller, so its death cannot stop the thaw.
trap '' HUP INT TERM PIPE
mounted=/proc/self/fd/$2
# It is frozen already if this script was once killed.
fsfreeze --freeze "$mounted" 2>/dev/null ||
  { fsfreeze --unfreeze "$mounted" && fsfreeze --freeze "$mounted"; } || exit
cp --sparse=always --reflink=auto -- "$1" /dev/stdout
copied=$?
# This fails if another backup thawed it meanwhile, and then the copy may be torn.
fsfreeze --unfreeze "$mounted" && exit $copied
