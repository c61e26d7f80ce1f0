"""One module for each trainer whose models can be imported. Each ends with its `IMPORTER`."""
