"""The hourly loop: joining the prediction log with what users did, and comparing versions and trials."""
