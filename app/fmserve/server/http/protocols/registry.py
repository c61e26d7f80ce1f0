"""The protocols that the server speaks."""

from fmserve.server.http.protocols.endpoints import HttpProtocol
from fmserve.server.http.protocols.inference.routes import INFERENCE_PROTOCOL
from fmserve.server.http.protocols.json_routes import JSON_PROTOCOL

# A path belongs to the first whose prefix it has.
PROTOCOLS = (INFERENCE_PROTOCOL, JSON_PROTOCOL)


def protocol_of(path: str) -> HttpProtocol:
    return next((protocol for protocol in PROTOCOLS if path.startswith(protocol.prefix)), JSON_PROTOCOL)
