"""What the supervisor and a worker tell each other, and the channel between them."""

import os
import socket
import threading
from collections.abc import Sequence
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import BinaryIO, Self

import msgspec

from fmserve.serving.status import Problem, Status


class Start(msgspec.Struct, tag=True):
    settings: str
    slot: int
    metrics_fd: int


class Update(msgspec.Struct, tag=True):
    """`files` open files follow it: none, a model, or a model, a catalog and their table. All have been checked."""

    serial: int
    status: Status
    files: int


class Applied(msgspec.Struct, tag=True):
    serial: int


class Unmapped(msgspec.Struct, tag=True):
    """The worker has let go of the files that this update replaced."""

    serial: int


class Reload(msgspec.Struct, tag=True):
    ticket: int


class Reloaded(msgspec.Struct, tag=True):
    ticket: int
    version: str | None
    catalog: str | None
    problems: tuple[Problem, ...]


Message = Start | Update | Applied | Unmapped | Reload | Reloaded
_decode = msgspec.msgpack.Decoder(Message).decode


class Channel:
    """Any thread may send, and one receives. Once the other end is gone, both raise EOFError or OSError.

    Files travel as descriptors, so a worker maps the very file that was checked, whatever happens to its name.
    """

    def __init__(self, descriptor: int) -> None:
        self._connection = Connection(descriptor)
        self._sending = threading.Lock()

    @classmethod
    def pair(cls) -> tuple[Self, socket.socket]:
        ours, theirs = socket.socketpair()
        return cls(ours.detach()), theirs

    def send(self, message: Message, files: Sequence[BinaryIO] = ()) -> None:
        with self._sending:
            self._connection.send_bytes(msgspec.msgpack.encode(message))
            for file in files:
                reduction.send_handle(self._connection, file.fileno(), 0)

    def receive(self) -> tuple[Message, list[BinaryIO]]:
        message: Message = _decode(self._connection.recv_bytes())
        count = message.files if isinstance(message, Update) else 0
        return message, [os.fdopen(reduction.recv_handle(self._connection), "rb") for _ in range(count)]

    def fileno(self) -> int:
        return self._connection.fileno()

    def close(self) -> None:
        with self._sending:
            self._connection.close()
