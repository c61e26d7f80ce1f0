"""A model: its file, its link and its probes, and a folder for each family."""
