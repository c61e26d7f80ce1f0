"""The encoder for requests that come as JSON, or as Python's dicts and lists."""
