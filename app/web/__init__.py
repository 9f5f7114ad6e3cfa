"""Pages, their templates and their static files."""
