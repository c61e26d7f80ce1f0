"""Who may ask."""

from hmac import compare_digest

from fmserve.server.http.protocols.registry import PROTOCOLS
from fmserve.server.http.replies import HttpError
from fmserve.server.http.transport.head import Head
from fmserve.server.http.transport.headers import Headers
from fmserve.serving.settings import Settings

# The probes, and the files of the console and of /docs, which hold nothing of any model.
_OPEN_PATHS = {"/", "/docs", *(path for protocol in PROTOCOLS for path in protocol.probes)}
_OPEN_FOLDERS = ("/console/", "/docs/")


def bears_token(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
    return scheme.lower() == b"bearer" and compare_digest(given.strip(), token.encode())


class TokenCheck:
    """For a server that has FMSERVE_TOKEN. One header holds one token, so the admin's is let in too."""

    def __init__(self, settings: Settings) -> None:
        self._tokens = settings.token, settings.admin_token
        self._usual_header = f"Bearer {settings.token}".encode()

    def is_usual(self, authorization: bytes) -> bool:
        return compare_digest(authorization, self._usual_header)

    def check(self, head: Head) -> None:
        if not (
            any(bears_token(head.headers, token) for token in self._tokens if token)
            or head.path in _OPEN_PATHS
            or head.path.startswith(_OPEN_FOLDERS)
        ):
            raise HttpError(401, "send this server's FMSERVE_TOKEN as `Authorization: Bearer …`")
