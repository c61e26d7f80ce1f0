"""The image's health check: is the server ready, wherever it was told to listen? It loads no package, to be quick."""

import http.client
import os
import sys

host = os.getenv("FMSERVE_HOST") or "127.0.0.1"
port = int(os.getenv("FMSERVE_PORT") or 8000)
connection = http.client.HTTPConnection({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)
connection.request("GET", "/health/ready")
sys.exit(connection.getresponse().status != 200)
