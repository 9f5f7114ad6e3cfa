"""Real parts for tests and benchmarks to start: services, wallets and databases."""
