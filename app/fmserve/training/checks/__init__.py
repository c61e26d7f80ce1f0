"""Checks of a log's columns before they are learnt: which are left out and why, and which stop the training."""
