"""The durable record of every claim and its result."""
