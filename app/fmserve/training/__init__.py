"""Fitting a model to clicks, and judging one on a log. Fitting and the demo work without the `train` extra."""
