"""/mcp: the paid call as a tool of the Model Context Protocol."""
