"""What the tests and the benchmarks share: real servers, chains, wallets and clients."""
