"""Known ads under a factorization machine: one dot product each, and a search that rules most of them out."""
