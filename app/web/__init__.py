"""What routes share: bodies, replies, the page frame and the paywall."""
