"""`fmserve retrain`: join, judge, learn, gate and publish, with no state outside the store. Needs the `train` extra.

`steps` does the work. The rules are pure functions, in `stretches` and `windows`.
"""
