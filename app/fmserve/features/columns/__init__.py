"""The encoder for rows that come as columns, such as a log's or a data frame's."""
