"""What every page shares: its frame, its styles, its headers and its template filters."""
