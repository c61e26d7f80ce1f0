"""The factorization machine: its fields, vocabulary, kernels and file."""
