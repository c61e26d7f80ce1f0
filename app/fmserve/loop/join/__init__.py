"""`fmserve join`: the prediction log and a tracker's events become a log to train on. Needs the `train` extra."""
