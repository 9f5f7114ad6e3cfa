"""Other services' protocols. Each folder only translates."""
