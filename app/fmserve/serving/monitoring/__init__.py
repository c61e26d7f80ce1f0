"""What a server reports: its counters, the metrics made of them, its status, and the shape of /model."""
