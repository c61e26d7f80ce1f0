"""How well fmserve and its peers learn from real click logs."""
