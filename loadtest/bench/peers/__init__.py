"""What fmserve is measured against. Nothing here imports fmserve, as some of it runs in another environment."""
