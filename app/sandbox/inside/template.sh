# The first process of a template: template.sh COMMAND...
. "${0%/*}/prepare.sh"
# As process 2, it gets the variables that fit a program in one of its forks.
(
  . "$lines/enable.sh"
  exec "$@"
)
exit
