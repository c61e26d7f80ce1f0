"""Texts in bulk, and what a value's text means. Nothing here knows a model or a request."""
