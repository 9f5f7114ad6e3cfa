"""API keys and the credit behind them."""
