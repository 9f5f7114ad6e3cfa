"""Paying for each call with an x402 authorization of the `exact` scheme."""
