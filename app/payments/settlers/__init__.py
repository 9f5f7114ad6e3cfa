"""What sends payments to the chain: a facilitator, or our own relayer."""
