"""The one process that follows the store and keeps the workers."""
