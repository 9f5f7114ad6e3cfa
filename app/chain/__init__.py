"""The RPC node and the USDC contract. Knows nothing of the ledger or of HTTP requests."""
