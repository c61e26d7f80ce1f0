"""Entries, the vocabulary, and what all encoders share. The encoders themselves are in `json` and `columns`."""
