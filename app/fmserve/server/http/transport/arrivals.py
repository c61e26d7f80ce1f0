"""What idle connections have received in one turn of the event loop. It is read all together, and becomes jobs."""

import math
from collections.abc import Callable
from itertools import islice
from time import monotonic
from typing import Protocol

from fmserve.server.http.transport.head import Exchange, plain_head
from fmserve.server.http.transport.headers import SYSTEM_TICK
from fmserve.server.http.transport.plain_heads import URL_START, read_plain_heads
from fmserve.server.http.transport.tokens import TokenCheck
from fmserve.serving.batcher import Batcher
from fmserve.serving.jobs import Caller, Job


class ArrivingCaller(Caller, Protocol):
    current: Exchange | None

    def parse(self, data: bytes) -> None: ...

    def seconds_in_socket(self) -> float: ...


class Arrivals:
    def __init__(self, batcher: Batcher, token_check: TokenCheck | None, hold: Callable[[int], bool]) -> None:
        """`hold` counts bytes as held until they are answered, unless memory is short."""
        self._batcher, self._token_check, self._hold = batcher, token_check, hold
        self.unread: dict[ArrivingCaller, bytes] = {}  # A connection adds to it, and may take its bytes back.
        self._polled_at = self._last_polled_at = -math.inf

    def begin_turn(self) -> None:
        """A connection calls this before it adds the first of a turn's reads. One poll has found them all."""
        self._last_polled_at, self._polled_at = self._polled_at, monotonic()
        self._batcher.submit_later(self._read_jobs)

    def _read_jobs(self) -> list[Job]:
        connections, reads, began_at, jobs = [*self.unread], [*self.unread.values()], self._polled_at, []
        self.unread.clear()
        heads, first = read_plain_heads(reads), 0
        # These bytes came after the last poll that found any. If that was just now, no socket has a wait to tell of.
        may_have_waited = monotonic() - self._last_polled_at > SYSTEM_TICK
        requests = zip(connections, reads, heads.body_starts, heads.budgets, strict=True)
        for url_end, token, token_end, length, length_end, end in heads.runs:
            data, run, size = reads[first], islice(requests, end - first), sum(map(len, reads[first:end]))
            head, json_length, first = plain_head(data[URL_START:url_end]), data[length:length_end] or None, end
            is_allowed = self._token_check is None or self._token_check.is_usual(data[token:token_end])
            if (target := head.target) is None or not (is_allowed and self._hold(size)):
                for connection, data, _, _ in run:
                    connection.parse(data)
                continue
            for connection, data, body_start, budget in run:
                deadline = began_at + budget
                if may_have_waited and budget < math.inf:
                    deadline = min(began_at, monotonic() - connection.seconds_in_socket()) + budget
                connection.current = Exchange(head, began_at, True, len(data), deadline)
                jobs.append(Job(connection, target, data, body_start, began_at, began_at, deadline, json_length))
        return jobs
