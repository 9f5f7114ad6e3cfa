"""The Model Context Protocol over HTTP, for any set of tools."""
