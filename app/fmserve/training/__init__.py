"""From a click log to a model: reading it, checking it, choosing settings and fitting.

Fitting and the demo work without the `train` extra. docs/architecture.md walks through one run.
"""
