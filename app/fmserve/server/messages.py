"""What the supervisor and a worker tell each other, and the channel between them."""

import os
import socket
import threading
from collections.abc import Sequence
from typing import BinaryIO, Self

import msgspec

from fmserve.registry.selection import FileKey
from fmserve.serving.monitoring.status import Status

_LENGTH_BYTES = 4


class Start(msgspec.Struct, tag=True):
    settings: str
    slot: int
    counters_fd: int
    listener_fd: int | None  # Only where all workers share one socket.


class Alive(msgspec.Struct, tag=True):
    """A worker says this every second, for as long as its event loop turns."""


class Update(msgspec.Struct, tag=True):
    """Serve `status.routes`. The files that the worker does not hold yet follow this, open and checked."""

    status: Status
    files: tuple[FileKey, ...]


class Applied(msgspec.Struct, tag=True):
    """The worker has started, or has applied the last update, and can take the next."""


class Unmapped(msgspec.Struct, tag=True):
    """The worker has let go of the files that an update replaced. One comes for each update, in order."""


class Reload(msgspec.Struct, tag=True):
    ticket: int


class Reloaded(msgspec.Struct, tag=True):
    """The store has been read, and every worker has applied the result."""

    ticket: int


Message = Start | Alive | Update | Applied | Unmapped | Reload | Reloaded
_decode = msgspec.msgpack.Decoder(Message).decode


class Channel:
    """Any thread may send, and one receives. Once the other end is gone, both raise EOFError or OSError.

    Files travel as descriptors, so a worker maps the very file that was checked, whatever happens to its name. Their
    sender keeps them open until they have arrived, since macOS may otherwise lose them.
    """

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._sending = threading.Lock()

    @classmethod
    def pair(cls) -> tuple[Self, socket.socket]:
        ours, theirs = socket.socketpair()
        return cls(ours.detach()), theirs

    def send(self, message: Message, files: Sequence[BinaryIO] = ()) -> None:
        encoded = msgspec.msgpack.encode(message)
        with self._sending:
            self._socket.sendall(len(encoded).to_bytes(_LENGTH_BYTES) + encoded)
            for file in files:
                socket.send_fds(self._socket, [b"f"], [file.fileno()])

    def receive(self) -> tuple[Message, list[BinaryIO]]:
        message: Message = _decode(self._read(int.from_bytes(self._read(_LENGTH_BYTES))))
        return message, [self._receive_file() for _ in (message.files if isinstance(message, Update) else ())]

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        with self._sending:
            self._socket.close()

    def _read(self, size: int) -> bytes:
        """Never reads ahead, which would drop the descriptors that come with later bytes."""
        data = b""
        while len(data) < size:
            if not (piece := self._socket.recv(size - len(data))):
                raise EOFError
            data += piece
        return data

    def _receive_file(self) -> BinaryIO:
        mark, descriptors, _, _ = socket.recv_fds(self._socket, 1, 1)
        if not mark:
            raise EOFError
        if not descriptors:
            raise OSError("no descriptor is left for a model's file: raise the limit on open files")
        return os.fdopen(descriptors[0], "rb")
