# Stands in front of each command of the runtime's Python, so that `PYTHONPATH=src pytest` still
# finds what pip installed. environment.py puts $real and $hook above these lines.
case :$PYTHONPATH: in ":$hook:"*) ;; *) export PYTHONPATH="$hook${PYTHONPATH:+:$PYTHONPATH}" ;; esac
exec "$real/${0##*/}" "$@"
