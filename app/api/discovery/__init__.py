"""What catalogs and agents read to learn what is sold here, and how to call it."""
