"""The factorization machine, which is also logistic regression when it has no factors."""
