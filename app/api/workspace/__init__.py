"""The routes of one workspace, and the ways in to them."""
