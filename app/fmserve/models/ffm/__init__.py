"""The field-aware factorization machine."""
