"""Which ads a request's `where` and `exclude` let through."""
