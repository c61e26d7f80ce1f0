"""The HTTP service: a supervisor that follows the store, and the workers that answer requests."""
