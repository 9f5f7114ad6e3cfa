"""The x402 protocol: its messages, and the keys that facilitators want. Holds no money."""
