"""The warm start of a model whose weights fmserve cannot all fit: a bias and a weight for each value go on top of it.

Every family's margin is linear in w0 and w. So the corrections are added to those, and serving does no extra work.
"""
