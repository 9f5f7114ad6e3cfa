"""The operator's view of the ledger: its totals, its export and its audit."""
