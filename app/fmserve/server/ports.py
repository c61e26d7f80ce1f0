"""The server's port.

On Linux each worker listens on a socket of its own, and the kernel deals connections out among them. macOS would give
them all to one of those sockets, even one that does not listen, so elsewhere the workers share a single socket.
"""

import socket
import sys

from fmserve.errors import InputError

WORKERS_SHARE_A_SOCKET = sys.platform != "linux"
_BACKLOG = 4096


def reserve_port(host: str, port: int) -> socket.socket:
    """Hold a port for this server's workers: the socket that they share, or one that lets only them bind beside it."""
    try:
        family, address = _resolve(host, port)
        if WORKERS_SHARE_A_SOCKET:
            return _create_server(family, address)
        # SO_REUSEPORT alone would let a second server share the port unnoticed. So bind without it, which fails
        # beside another listener or reservation, and allow it only afterwards.
        with _create_server(family, address) as probe:
            address = probe.getsockname()
        reservation = socket.socket(family)
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if family == socket.AF_INET6:
            reservation.setsockopt(
                socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, not socket.has_dualstack_ipv6()
            )  # As the workers' sockets are.
        reservation.bind(address)
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise InputError(f"cannot listen on {host}:{port}: {cause}. Choose another with --host or --port") from None
    return reservation


def shared_descriptor(reservation: socket.socket) -> int | None:
    return reservation.fileno() if WORKERS_SHARE_A_SOCKET else None


def listen(host: str, port: int, shared: int | None) -> socket.socket:
    if shared is not None:
        return socket.socket(fileno=shared)
    return _create_server(*_resolve(host, port), reuse_port=True)


def _create_server(family: socket.AddressFamily, address: tuple[str, int], reuse_port: bool = False) -> socket.socket:
    """`::` means every address, those of IPv4 too."""
    both = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
    return socket.create_server(address, family=family, backlog=_BACKLOG, reuse_port=reuse_port, dualstack_ipv6=both)


def _resolve(host: str, port: int) -> tuple[socket.AddressFamily, tuple[str, int]]:
    """A name that has both kinds of address, as localhost has, gives its IPv4 one."""
    family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda found: found[0])
    return family, (str(address[0]), port)
