"""The gate: challenge, verify, claim, settle. Sells an opaque purchase; knows nothing of code."""
