"""The server's port. Each worker listens on a socket of its own, and the kernel deals connections out among them."""

import socket

from fmserve.errors import InputError


def reserve_port(host: str, port: int) -> socket.socket:
    """Hold a port that only this server's workers can then bind. The socket itself takes no connections."""
    try:
        family, address = _resolve(host, port)
        # SO_REUSEPORT alone would let a second server share the port unnoticed. So bind without it, which fails
        # beside another listener or reservation, and allow it only afterwards.
        with socket.create_server(address, family=family) as probe:
            address = probe.getsockname()
        reservation = socket.socket(family)
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(address)
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise InputError(f"cannot listen on {host}:{port}: {cause}. Choose another with --host or --port") from None
    return reservation


def listen(host: str, port: int) -> socket.socket:
    family, address = _resolve(host, port)
    return socket.create_server(address, family=family, backlog=4096, reuse_port=True)


def _resolve(host: str, port: int) -> tuple[socket.AddressFamily, tuple[str, int]]:
    """A name that has both kinds of address, as localhost has, gives its IPv4 one."""
    family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda found: found[0])
    return family, (str(address[0]), port)
