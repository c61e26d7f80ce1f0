"""Reading a Redis URL. No message quotes one: a password with a stray character can end up in any of its parts."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from redis.connection import parse_url

from fmserve.errors import StoreError

DEFAULT_PREFIX = "fmserve"
_OPTIONS = ("prefix", "db", "username", "password", "socket_timeout", "socket_connect_timeout")
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_password", "ssl_cert_reqs", "ssl_check_hostname")


@dataclass(frozen=True)
class RedisUrl:
    name: str  # The URL in one spelling, without credentials.
    prefix: str
    connection: dict[str, Any] = field(repr=False)  # For redis-py's ConnectionPool.


def read_url(url: str) -> RedisUrl:
    try:
        parts = urlsplit(url)
        connection: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
    except ValueError:
        raise _malformed("its port or an option's value is not valid") from None
    if parts.scheme == "unix":
        if parts.hostname or not parts.path or "@" in parts.path:
            raise _malformed("expected unix:///path/to/socket")
    elif not parts.hostname or not re.fullmatch(r"/?[0-9]*/?", parts.path):
        raise _malformed(f"expected {parts.scheme}://[[USER]:PASSWORD@]HOST[:PORT][/DB]")
    if parts.fragment:
        raise _malformed("it holds a #")

    options = dict(parse_qsl(parts.query, keep_blank_values=True))
    allowed = _OPTIONS + (_TLS_OPTIONS if parts.scheme == "rediss" else ())
    if not set(options) <= set(allowed):
        raise _malformed(f"the options of {parts.scheme}:// are {', '.join(allowed)}")
    if not all(0 < connection.get(name, 1) <= 3600 for name in ("socket_timeout", "socket_connect_timeout")):
        raise _malformed("a timeout is above 0 and at most 3600 seconds")
    prefix = connection.pop("prefix", options.get("prefix", DEFAULT_PREFIX))
    if not re.fullmatch(r"[A-Za-z0-9_.:-]{1,100}", prefix):
        raise _malformed("a prefix is 1 to 100 letters, digits and _ . : -")

    db = connection.get("db", 0)
    if parts.scheme == "unix":
        name, separator = f"unix://{connection['path']}?db={db}", "&"
    else:
        host = f"[{parts.hostname}]" if ":" in connection["host"] else parts.hostname
        name, separator = f"{parts.scheme}://{host}:{connection.get('port', 6379)}/{db}", "?"
    return RedisUrl(name if prefix == DEFAULT_PREFIX else f"{name}{separator}prefix={prefix}", prefix, connection)


def _malformed(cause: str) -> StoreError:
    return StoreError(f"cannot read the Redis URL: {cause}. In a password, write / ? # & as %2F %3F %23 %26")
