"""Reading a Redis URL. No message quotes one: a password with a stray character can end up in any of its parts."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from redis.connection import parse_url

from fmserve.errors import StoreError

DEFAULT_PREFIX = "fmserve"
_OPTIONS = ("prefix", "db", "username", "password", "socket_timeout", "socket_connect_timeout")
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_password", "ssl_cert_reqs", "ssl_check_hostname")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")

# For each topology: its default port, the pattern of its URL's path, and how a message shows what follows the password.
_FORMS = {
    "": (6379, r"/?(?P<db>[0-9]*)/?", "HOST[:PORT][/DB]"),
    "sentinel": (26379, r"/(?P<service>[\w.-]+)/?(?P<db>(?<=/)[0-9]*|)", "HOST[:PORT],…/SERVICE[/DB]"),
    "cluster": (6379, r"/?(?P<db>0?)", "HOST[:PORT],…"),
}


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class RedisUrl:
    name: str  # The URL in one spelling, without credentials.
    topology: str  # A key of _FORMS.
    addresses: list[Address]  # Of the server, the sentinels or some nodes. A Unix socket has none.
    service: str  # What the sentinels call the group.
    prefix: str
    connection: dict[str, Any] = field(repr=False)  # For redis-py's ConnectionPool, but for the address.
    sentinel_login: dict[str, str | None] = field(repr=False)


def read_url(url: str) -> RedisUrl:
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower().replace("valkey", "redis")
    transport, _, topology = scheme.partition("+")
    default_port, path_pattern, form = _FORMS[topology]
    # Neither Python nor redis-py reads a list of hosts, so that is cut out and read by itself.
    authority = re.split("[/?#]", rest)[0]
    login, at, hosts = authority.rpartition("@")
    try:
        parts = urlsplit(f"//{rest.removeprefix(authority)}")
        servers = [urlsplit(f"//{host}") for host in hosts.split(",") if hosts]
        addresses = [Address(server.hostname or "", server.port or default_port) for server in servers]
        place = parts.path if transport == "unix" else "host"
        connection: dict[str, Any] = parse_url(f"{transport}://{login}{at}{place}?{parts.query}")  # type: ignore[no-untyped-call]
    except ValueError:
        raise _malformed("its port or an option's value is not valid") from None
    path = re.fullmatch(path_pattern, parts.path)
    if transport == "unix":
        if hosts or not parts.path or "@" in parts.path:
            raise _malformed("expected unix:///path/to/socket")
    elif not path or not addresses or not all(host for host, _ in addresses) or (addresses[1:] and not topology):
        raise _malformed(f"expected {scheme}://[[USER]:PASSWORD@]{form}")
    if parts.fragment:
        raise _malformed("it holds a #")

    options = dict(parse_qsl(parts.query, keep_blank_values=True))
    _check_options(scheme, options, connection)
    prefix = options.get("prefix", DEFAULT_PREFIX)
    sentinel_login = {option.removeprefix("sentinel_"): options.get(option) for option in _SENTINEL_OPTIONS}
    for own in "host", "prefix", *_SENTINEL_OPTIONS:
        connection.pop(own, None)

    in_path = path.groupdict() if path and transport != "unix" else {}
    db, service = connection.setdefault("db", int(in_path.get("db") or 0)), in_path.get("service", "")
    if transport == "unix":
        name, separator = f"unix://{connection['path']}?db={db}", "&"
    else:
        ending = {"": f"/{db}", "sentinel": f"/{service}/{db}", "cluster": ""}[topology]
        name, separator = f"{scheme}://{','.join(map(str, sorted(addresses)))}{ending}", "?"
    if prefix != DEFAULT_PREFIX:
        name += f"{separator}prefix={prefix}"
    return RedisUrl(name, topology, addresses, service, prefix, connection, sentinel_login)


def _check_options(scheme: str, options: dict[str, str], connection: dict[str, Any]) -> None:
    allowed = [option for option in _OPTIONS if option != "db" or not scheme.endswith("cluster")]
    allowed += _TLS_OPTIONS if scheme.startswith("rediss") else ()
    allowed += _SENTINEL_OPTIONS if scheme.endswith("sentinel") else ()
    if not set(options) <= set(allowed):
        raise _malformed(f"the options of {scheme}:// are {', '.join(allowed)}")
    if not all(0 < connection.get(name, 1) <= 3600 for name in ("socket_timeout", "socket_connect_timeout")):
        raise _malformed("a timeout is above 0 and at most 3600 seconds")
    if not re.fullmatch(r"[A-Za-z0-9_.:-]{1,100}", options.get("prefix", DEFAULT_PREFIX)):
        raise _malformed("a prefix is 1 to 100 letters, digits and _ . : -")


def _malformed(cause: str) -> StoreError:
    return StoreError(f"cannot read the Redis URL: {cause}. In a password, write / ? # & as %2F %3F %23 %26")
