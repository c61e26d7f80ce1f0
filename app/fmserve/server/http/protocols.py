"""The protocols that the server speaks."""

from fmserve.server.http.endpoints import HttpProtocol
from fmserve.server.http.inference.routes import INFERENCE_PROTOCOL
from fmserve.server.http.json_routes import JSON_PROTOCOL

# A path belongs to the first whose prefix it has.
PROTOCOLS = (INFERENCE_PROTOCOL, JSON_PROTOCOL)


def protocol_of(path: str) -> HttpProtocol:
    return next((protocol for protocol in PROTOCOLS if path.startswith(protocol.prefix)), JSON_PROTOCOL)
