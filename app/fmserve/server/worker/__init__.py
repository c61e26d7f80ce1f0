"""A process that answers requests with what the supervisor hands it."""
