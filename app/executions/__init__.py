"""The paid call: its request, order and result, over REST, events and MCP."""
