"""What server and client agree on: requests, results and errors, x402's messages, and receipts."""
