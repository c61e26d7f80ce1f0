"""One request and its reply."""

import math
from typing import Protocol

from fmserve.errors import RequestError
from fmserve.server.http.protocols.registry import protocol_of
from fmserve.server.http.replies import HttpJob, Reply
from fmserve.server.http.transport.head import Head
from fmserve.serving.jobs import OVERLOADED


class Replier(Protocol):
    def finish(self, exchange: "Exchange", reply: Reply) -> None: ...

    def finish_shed(self, exchange: "Exchange", reply: Reply) -> None: ...


class Exchange(HttpJob):
    def __init__(self, connection: Replier, head: Head, began_at: float) -> None:
        HttpJob.__init__(self)
        self.connection, self.head, self.began_at = connection, head, began_at
        self.headers, self.keep_alive = head.headers, head.keep_alive
        self.model, self.version = head.model, head.version
        self.held_bytes = 0  # Its part of the worker's budget of memory.
        self.budget = math.inf  # X-Deadline-Ms, in seconds.
        self.compression: bytes | None = None
        self.error: RequestError | None = None  # Found while it was read.

    def respond(self, reply: Reply) -> None:
        self.connection.finish(self, reply)

    def refusal(self, error: RequestError) -> Reply:
        return protocol_of(self.head.path).refusal(error)

    def refuse(self, error: RequestError) -> None:
        reply = self.refusal(error)
        if error is OVERLOADED:
            self.connection.finish_shed(self, reply)
        else:
            self.respond(Reply(reply.status, b"", reply.headers) if self.head.method == b"HEAD" else reply)
