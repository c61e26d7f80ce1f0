"""The factorization machine on hashed features."""
