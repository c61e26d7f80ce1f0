"""Scoring and searching the ads of a table, in the way that each family of models allows."""
