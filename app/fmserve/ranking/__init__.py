"""Scoring a catalog's ads by id, and finding the best of them, from a table that is built once for each model."""
