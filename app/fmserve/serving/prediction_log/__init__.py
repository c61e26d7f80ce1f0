"""The prediction log: what was asked and what was answered, for `fmserve join` to learn from."""
