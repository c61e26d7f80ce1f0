"""A log becomes rows: the fields of the model, each row's features, and the rows that are held out."""
