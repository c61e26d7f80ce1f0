"""Fitting weights with given settings, on rows that are ready. Nothing here reads a log or a model's file."""
