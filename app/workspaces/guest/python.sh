# Stands in front of the runtime's Python, so that `PYTHONPATH=src python` still loads
# python_site.py. environment.py puts $real and $hook above these lines.
case :$PYTHONPATH: in ":$hook:"*) ;; *) export PYTHONPATH="$hook${PYTHONPATH:+:$PYTHONPATH}" ;; esac
exec "$real/${0##*/}" "$@"
