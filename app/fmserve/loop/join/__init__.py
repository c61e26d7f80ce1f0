"""`fmserve join`: the prediction log and the outcomes become a log to train on. Needs the `train` extra."""
