"""Checks of a log's columns before they are learnt: leaks of the label, times, and numbers that are no categories."""
