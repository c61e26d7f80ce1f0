"""The protocols that carry scoring requests: each one's paths, its codec and its form of error."""
