"""The routes, pages and MCP tools of a workspace."""
