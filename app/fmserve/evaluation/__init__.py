"""Judging a model on a log: scoring its rows, the metrics and the plot. The metrics need no `train` extra."""
