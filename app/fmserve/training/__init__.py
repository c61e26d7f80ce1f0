"""From a click log to a model: the options, the plan, the search for settings, and the demo.

Fitting and the demo work without the `train` extra. docs/architecture.md walks through one run.
"""
