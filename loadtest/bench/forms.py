"""The forms in which callers write the same impressions and auctions. docs/performance.md describes them."""

import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

import msgspec
import numpy as np

from loadtest.bench import fields
from loadtest.bench.fields import Field
from loadtest.bench.workloads import CHECKED_REQUESTS, Floats, Headers, Market, Row, Rows, Shape, Workload

SINGLE, AUCTION = REQUESTS = ("single", "auction")
SINGLES, AUCTIONS, CANDIDATES = 20_000, 2_000, 100
RECURRING_ADS = 20_000
# The generators send their bodies again and again. With this many, 400,000 other ads come before one comes back.
AUCTIONS_OF_UNIQUE_ADS = 4_000


def _deadline(random: Random) -> Headers:
    """Long enough that nothing is shed while the generator's connections queue."""
    return {"X-Deadline-Ms": f"{random.uniform(80, 120):.1f}"}


def _usual_headers(random: Random) -> Headers:
    return {
        "User-Agent": "Go-http-client/1.1",
        "Accept": "application/json",
        "Accept-Encoding": "gzip",
        "traceparent": f"00-{random.getrandbits(128):032x}-{random.getrandbits(64):016x}-01",
        **_deadline(random),
    }


def _with_escapes(request: Row) -> bytes:
    """As PHP writes JSON."""
    return json.dumps(request, separators=(",", ":")).replace("/", "\\/").encode()


def pick_candidates(ads: int, auctions: int, candidates: int = CANDIDATES) -> Rows:
    """For each auction, the places of its candidates among the ads. Every ad is as likely as any other."""
    random = np.random.default_rng(0)
    return np.array([random.choice(ads, candidates, replace=False) for _ in range(auctions)])


@dataclass(frozen=True)
class Form:
    name: str
    shape: Shape
    headers: Callable[[Random], Headers] | None = None
    has_ids: bool = False
    ads: int | None = None  # How many ads there are to draw candidates from. With None, each is drawn anew.
    auction_count: int = AUCTIONS
    unused_in_context: tuple[Field, ...] = ()
    unused_in_ad: tuple[Field, ...] = ()
    moves_a_key: bool = False
    encode: Callable[[Row], bytes] = msgspec.json.encode

    def workload(self, market: Market, request: str) -> Workload:
        return self.singles(market) if request == SINGLE else self.auctions(market)

    def singles(self, market: Market, count: int = SINGLES) -> Workload:
        rows = market.draw(slice(None), count)
        written = self._written_out(market, slice(None), rows, self.unused_in_context)
        answers = [
            market.p_click(row[market.shared], market.side(row[None, market.ad])) for row in rows[:CHECKED_REQUESTS]
        ]
        return self._workload(SINGLE, [{"features": features} for features in written], answers)

    def auctions(self, market: Market, count: int | None = None, candidates: int = CANDIDATES) -> Workload:
        contexts = market.draw(market.shared, count or self.auction_count)
        ads = market.draw(market.ad, self.ads or len(contexts) * candidates)
        if self.ads:
            picks = pick_candidates(self.ads, len(contexts), candidates)
        else:
            picks = np.arange(len(ads)).reshape(-1, candidates)
        written = self._written_out(market, market.ad, ads, self.unused_in_ad)
        shared = self._written_out(market, market.shared, contexts, self.unused_in_context)
        requests = [
            {"features": features, "candidates": [written[ad] for ad in own]}
            for features, own in zip(shared, picks.tolist(), strict=True)
        ]
        checked = zip(contexts[:CHECKED_REQUESTS], picks, strict=False)
        return self._workload(AUCTION, requests, [market.p_click(row, market.side(ads[own])) for row, own in checked])

    def _written_out(self, market: Market, side: slice, rows: Rows, unused: tuple[Field, ...]) -> list[Row]:
        written, random = market.written_out(side, rows, unused), Random(0)
        for row in written if self.moves_a_key else ():
            key = random.choice(list(row))
            row[key] = row.pop(key)
        return written

    def _workload(self, request: str, requests: list[Row], answers: list[Floats]) -> Workload:
        random = Random(0)
        if self.has_ids:
            requests = [
                {"id": str(uuid.UUID(int=random.getrandbits(128))), "unit": f"user-{random.getrandbits(24)}", **rest}
                for rest in requests
            ]
        headers = [self.headers(random) for _ in requests] if self.headers else [{}]
        return Workload(f"{self.name} {request}", "/predict", list(map(self.encode, requests)), answers, headers)


PLAIN = Form("plain", Shape())
TYPICAL = Form("typical", Shape(fields=fields.FLAT), _usual_headers, has_ids=True, ads=RECURRING_ADS)
UNIQUE = replace(TYPICAL, name="unique", ads=None, auction_count=AUCTIONS_OF_UNIQUE_ADS)
NESTED = replace(
    TYPICAL,
    name="nested",
    shape=Shape(fields=fields.OPENRTB),
    unused_in_context=fields.OPENRTB_UNUSED,
    encode=_with_escapes,
)
FORMS = {form.name: form for form in (TYPICAL, UNIQUE, NESTED, PLAIN)}


def _plain_but(name: str, indices: tuple[int, ...], **changes: object) -> Form:
    changed = [field._replace(**changes) if at in indices else field for at, field in enumerate(PLAIN.shape.fields)]
    return Form(name, Shape(fields=tuple(changed)))


def _with_escaped_digits(request: Row) -> bytes:
    """A quarter of the values begin with an escape."""
    body = msgspec.json.encode(request)
    for digit in b"0123":
        body = body.replace(b':"%c' % digit, b':"\\u%04x' % digit)
    return body


_UNUSED = (Field("f31-unused"),)
# The plain form with one habit each. Fields 30 and up are the ad's.
HABITS = {
    form.name: form
    for form in (
        replace(PLAIN, name="header", headers=_deadline),
        _plain_but("absent", (33, 37), optional=True),
        replace(PLAIN, name="unused", unused_in_context=_UNUSED, unused_in_ad=_UNUSED),
        replace(PLAIN, name="reordered", moves_a_key=True),
        replace(PLAIN, name="escapes", encode=_with_escaped_digits),
        _plain_but("long", (*range(2, 30, 3), 32, 35, 38), write=fields.urls),
        _plain_but("floats", (*range(10), 30, 31, 32), write=fields.floats),
    )
}
