"""What idle connections have received in one turn of the event loop. It is read all together, and becomes jobs."""

import math
from time import monotonic
from typing import Protocol

from fmserve.errors import RequestError
from fmserve.server.http.transport.head import Exchange, plain_head
from fmserve.server.http.transport.headers import KERNEL_TICK, read_budget
from fmserve.server.http.transport.plain_heads import URL_START, read_plain_heads
from fmserve.server.http.transport.tokens import TokenCheck
from fmserve.serving.batcher import Batcher
from fmserve.serving.jobs import Caller, Job


class ArrivingCaller(Caller, Protocol):
    unread: bytes

    def parse_unread(self) -> None: ...

    def begin(self, exchange: Exchange) -> bool:
        """Take this as what `unread` holds, unless memory is short."""

    def seconds_in_kernel(self) -> float: ...


class Arrivals:
    def __init__(self, batcher: Batcher, token_check: TokenCheck | None) -> None:
        self._batcher, self._token_check = batcher, token_check
        self._arrived_at: dict[ArrivingCaller, float] = {}
        self._last_polled_at = -math.inf

    def add(self, connection: ArrivingCaller) -> None:
        if not self._arrived_at:
            self._batcher.submit_later(self._read_jobs)
        self._arrived_at[connection] = monotonic()

    def _read_jobs(self) -> list[Job]:
        arrived_at, self._arrived_at, jobs = self._arrived_at, {}, []
        # These bytes came after the last poll that found any. If that was just now, the kernel has no wait to tell of.
        may_have_waited = monotonic() - self._last_polled_at > KERNEL_TICK
        self._last_polled_at, token_check = next(iter(arrived_at.values())), self._token_check
        heads = read_plain_heads([connection.unread for connection in arrived_at])
        for (connection, began_at), places in zip(arrived_at.items(), heads, strict=True):
            url_end, body_start, budget, budget_end, token, token_end, length, length_end = places
            data, deadline = connection.unread, math.inf
            head = plain_head(data[URL_START:url_end]) if body_start and data else None
            if head is None or head.codec is None or (token_check and not token_check.is_usual(data[token:token_end])):
                connection.parse_unread()
                continue
            if budget:
                try:
                    since = min(began_at, monotonic() - connection.seconds_in_kernel()) if may_have_waited else began_at
                    deadline = since + read_budget(data[budget:budget_end])
                except RequestError:
                    connection.parse_unread()
                    continue
            if connection.begin(Exchange(head, began_at, True, len(data), deadline)):
                body, json_length = data[body_start:], data[length:length_end] if length else None
                jobs.append(
                    Job(connection, head.codec, body, began_at, deadline, head.model, head.version, json_length)
                )
        return jobs
