"""Paying from a deposit, with a voucher for each call: x402's `batch-settlement` scheme."""
