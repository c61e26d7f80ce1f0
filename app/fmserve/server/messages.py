"""What the supervisor and a worker tell each other, and the channel between them."""

import os
import socket
import threading
from collections.abc import Sequence
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import BinaryIO, Literal, Self

import msgspec

ProblemKind = Literal["unreachable", "empty", "model", "catalog"]


class Problem(msgspec.Struct, frozen=True):
    kind: ProblemKind
    message: str


class Status(msgspec.Struct, frozen=True, kw_only=True):
    """All that the supervisor knows, for `/model`, the probes and the metrics."""

    store: str
    pinned: str | None = None
    ready: bool = False
    reachable: bool = True
    held: bool = False
    problems: tuple[Problem, ...] = ()
    model_published_at: float | None = None
    catalog_published_at: float | None = None
    loaded: int = 0
    refused: int = 0
    # The field that each slot of the metrics counts, for every model since the start, and the served model's slots.
    field_labels: tuple[str, ...] = ()
    field_slots: tuple[int, ...] = ()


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


class Reload(msgspec.Struct, tag=True):
    ticket: int


class Reloaded(msgspec.Struct, tag=True):
    ticket: int
    version: str | None
    catalog: str | None
    problems: tuple[Problem, ...]


Message = Start | Update | Applied | Reload | Reloaded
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
