"""What may go live: publishing, its guards, the gate, and the choice of what to serve."""
