"""The ad catalog, its precomputed table, and the search for the best ads."""
