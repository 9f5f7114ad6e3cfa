# Sourced by the shell that is about to become the program, with `lines` set to this folder.
# C's stdio, Ruby and Perl hold back what they print to a pipe, and lose it if they are killed.
# Each hook here ends that, but only in a process that prints to the program's own stdout.
# A terminal would do the same, and also bring colours, pagers and prompts.
read -r own_pid _ </proc/self/stat
export SANDBOX_STDOUT="/proc/$own_pid/fd/1"
[ -z "$ONLINE_JUDGE" ] || SANDBOX_STDOUT=/dev/null # A test case keeps its buffers.
export LD_PRELOAD="$lines/stdio.so${LD_PRELOAD:+ $LD_PRELOAD}"
export RUBYOPT="-r$lines/sync.rb${RUBYOPT:+ $RUBYOPT}"
export PERL5OPT="-I$lines -MAutoflush${PERL5OPT:+ $PERL5OPT}"
