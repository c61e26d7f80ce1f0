"""One module for each trainer whose models can be imported."""
