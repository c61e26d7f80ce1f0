"""fmserve: click probabilities from factorization machines."""
