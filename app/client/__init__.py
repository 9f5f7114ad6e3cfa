"""The buyer's side of a payment. Imports nothing of the running server."""
