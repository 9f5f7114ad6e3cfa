"""The operator's side of the ledger: its totals, its export, its audit and refunds."""
