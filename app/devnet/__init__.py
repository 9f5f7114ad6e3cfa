"""A local chain with test USDC, for the demo and the tests. Only the command line imports it."""
