"""The purchase and its ledger. Start at purchase.py."""
