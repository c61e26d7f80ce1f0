"""Fields, values and the vocabulary, and the encoders that turn JSON and columns into Entries."""
