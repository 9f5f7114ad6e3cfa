"""E2B's protocol, so that its clients work unmodified. A sandbox of theirs is a workspace."""
