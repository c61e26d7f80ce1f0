"""Choosing settings: the search, and the fits that it compares on held-out rows."""
