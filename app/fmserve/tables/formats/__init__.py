"""One module for each format of file that holds a table, and the detection of a file's format."""
