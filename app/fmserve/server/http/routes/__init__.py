"""The routes that score nothing: status, metrics, administration and the API's page."""
