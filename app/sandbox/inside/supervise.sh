# The first process of a one-shot box: supervise.sh COLLECT-LIMITS MAIN COMMAND...
# The shell that runs this is executable but not readable, so the kernel hides its memory, and the
# secret in it, from the program. transcript.py describes what is written here.
# python/first_process.py does the same in a box that is forked.
read -r secret || exit
collecting=$1 main=$2
shift 2
. "${0%/*}/prepare.sh"
trap : INT
exec 3>&2 2>/dev/null

(
  . "$lines/enable.sh"
  exec "$@" 2>&3 3>&-
)
status=$?
# A process such as the `tee` in `exec > >(tee log)` may still hold some of the output.
for pause in 0.002 0.008 0.03 0.06 0.1; do
  kill -s 0 -- -1 || break
  command eval 'sleep "$pause"' # Unguarded, a failure to fork would end this shell.
done
kill -s KILL -- -1

# Only a container has these. The native backend reads its cgroup from outside.
peak=- oom=0 cpu=-
if [ -d /sys/fs/cgroup ]; then
  for file in memory.peak memory/memory.max_usage_in_bytes; do
    read -r value <"/sys/fs/cgroup/$file" && peak=$value
  done
  for file in memory.events memory/memory.oom_control; do
    while read -r name value; do
      [ "$name" = oom_kill ] && oom=$value
    done <"/sys/fs/cgroup/$file"
  done
  read -r value </sys/fs/cgroup/cpuacct/cpuacct.usage && cpu=$((value / 1000))
  read -r name value </sys/fs/cgroup/cpu.stat && [ "$name" = usage_usec ] && cpu=$value
fi

# Globs cost no process, so a program that wrote nothing is answered at once.
more=0
for path in /tmp/* /tmp/.* /tmp/home/* /tmp/work/* /tmp/work/.* /tmp/work/out/* /tmp/work/out/.*; do
  case $path in
    */. | */.. | /tmp/home | /tmp/node_modules | /tmp/work | "/tmp/work/$main") ;;
    /tmp/work/out) [ -d "$path" ] && [ -r "$path" ] && [ ! -L "$path" ] || more=1 ;;
    *) { [ -e "$path" ] || [ -L "$path" ]; } && more=1 && break ;;
  esac
done

# A program may leave a pipe non-blocking and full. A write this short is whole or nothing.
trap 'exit "$status"' PIPE
[ -n "$collecting" ] || more=0
until printf '\377%s' "$secret" >&3; do :; done
until printf '\377%s%s %s %s %s %s\n' "$secret" "$status" "$peak" "$oom" "$more" "$cpu"; do :; done
# At a limit the host kills every process but this one, so the collector must be this one.
[ "$more" = 0 ] || exec python -I -S "${0%/*}/collect.py" "$collecting" "$main"
exit "$status"
