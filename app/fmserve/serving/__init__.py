"""Deployments, the batcher, the data plane and the metrics. Nothing here knows HTTP."""
