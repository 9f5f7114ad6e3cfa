"""The buyer's side, which the package `tollbox` makes public. Imports nothing of the server."""
