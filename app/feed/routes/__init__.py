"""The feed's JSON routes, its WebSocket and its pages."""
