"""One file that holds a ledger and a data folder: making it, and restoring from it."""
