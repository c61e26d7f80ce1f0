"""A made-up model, seeded requests to it, and their right answers in plain float64 NumPy."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import Categories, Vocabulary, from_fields
from fmserve.models.model import Model
from loadtest.processes import LoadTestError, Server

UNSEEN_SHARE = 0.01
CHECKED_REQUESTS = 20
# A prime above any field's size, so multiplying by it permutes a field's rows, and 32-bit numbers too.
SCATTER = 2_654_435_761
NAME_BYTES = 8

Rows = NDArray[np.int64]  # Rows of V, one a field along the last axis. Those past V's end are unseen values.
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Shape:
    features: int = 2**20
    shared_fields: int = 30
    ad_fields: int = 9
    factors: int = 16
    linear_weights: bool = True


@dataclass(frozen=True)
class Workload:
    name: str
    path: str
    bodies: list[bytes]
    answers: list[Floats]  # The right `p_click` for the first bodies.
    headers: str = ""  # Further whole lines, which only the generators send.
    json_length: int | None = None  # Of every body, if binary tensors follow its JSON.

    def check(self, server: Server, tolerance: float) -> None:
        for number, (body, right) in enumerate(zip(self.bodies, self.answers, strict=False)):
            reply = server.post(self.path, body, self._tensor_headers())
            scores = np.array(reply["outputs"][0]["data"] if "outputs" in reply else reply["p_click"], np.float64)
            if scores.shape != right.shape or not np.allclose(scores, right, rtol=0, atol=tolerance):
                raise LoadTestError(f"{server.name} scored {self.name} {number} as {scores}, and not as {right}")

    def save(self, path: Path) -> None:
        """Whole HTTP requests, each after its length, so that a generator has nothing left to build."""
        head = f"POST {self.path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n".encode()
        head += self.headers.encode()
        head += "".join(f"{name}: {value}\r\n" for name, value in self._tensor_headers().items()).encode()
        with path.open("wb") as file:
            for body in self.bodies:
                request = b"%sContent-Length: %d\r\n\r\n%s" % (head, len(body), body)
                file.write(b"%08d%s" % (len(request), request))

    def _tensor_headers(self) -> dict[str, str]:
        return {} if self.json_length is None else {"Inference-Header-Content-Length": str(self.json_length)}


class Market:
    """Fields with a few to very many values, and normal weights whose linear and pair terms vary a margin equally."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.shared, self.ad = slice(shape.shared_fields), slice(shape.shared_fields, None)
        spread = np.concatenate([np.geomspace(1, 30_000, count) for count in (shape.shared_fields, shape.ad_fields)])
        self.fields = [f"f{index}" for index in range(len(spread))]
        self.sizes = 2 + (spread / spread.sum() * (shape.features - 2 * len(spread))).astype(np.int64)
        self.sizes[-1] += shape.features - self.sizes.sum()
        self.bounds = np.concatenate([[0], np.cumsum(self.sizes)])

        random = np.random.default_rng(0)
        variance, pairs = 0.5, len(spread) * (len(spread) - 1) / 2
        self.w0 = -3.5
        self.V = random.standard_normal((shape.features, shape.factors), np.float32)
        self.V *= (variance / pairs / shape.factors) ** 0.25
        self.w = random.standard_normal(shape.features, np.float32)
        self.w *= (variance / len(spread)) ** 0.5 if shape.linear_weights else 0

    def vocabulary(self) -> Vocabulary:
        fields = []
        for field, (start, stop) in zip(self.fields, pairwise(self.bounds.tolist()), strict=True):
            text = value_names(np.arange(start, stop)).view(np.uint8)
            fields.append(Categories(field, Texts(text, np.arange(0, len(text) + 1, NAME_BYTES)), start))
        return from_fields(fields)

    def model(self) -> Model:
        return Model.build(self.w0, self.w, self.V, self.vocabulary())

    def save_for_peers(self, path: Path, **others: Any) -> None:
        values = value_names(np.arange(len(self.w)))
        np.savez(path, w0=self.w0, w=self.w, V=self.V, fields=self.fields, bounds=self.bounds, values=values, **others)

    def draw(self, fields: slice, *counts: int) -> Rows:
        """Rows by Zipf's law, with the popular ones scattered over V."""
        random = np.random.default_rng([fields.start or 0, *counts])
        starts, sizes = self.bounds[:-1][fields], self.sizes[fields]
        ranks = ((sizes + 1) ** random.random((*counts, len(sizes)))).astype(np.int64) - 1
        rows: Rows = starts + ranks * SCATTER % sizes
        rows[random.random(rows.shape) < UNSEEN_SHARE] += len(self.w)
        return rows

    def written_out(self, fields: slice, rows: Rows) -> list[dict[str, str]]:
        names = self.fields[fields]
        return [dict(zip(names, values, strict=True)) for values in value_names(rows).astype(str).tolist()]

    def side(self, rows: Rows) -> tuple[Floats, Floats]:
        """Of each context or ad: s = Σv, and its own part of the margin, Σw + ½(‖s‖² − Σ‖v‖²)."""
        s, own = np.zeros((len(rows), self.shape.factors)), np.zeros(len(rows))
        for column in rows.T:
            seen = column < len(self.w)
            v = self.V[column[seen]].astype(np.float64)
            s[seen] += v
            own[seen] += self.w[column[seen]] - 0.5 * np.vecdot(v, v)
        return s, own + 0.5 * np.vecdot(s, s)

    def p_click(self, context: Rows, ads: tuple[Floats, Floats]) -> Floats:
        (s,), (own,) = self.side(context[None])
        return np.asarray(1 / (1 + np.exp(-(self.w0 + own + ads[1] + ads[0] @ s))))

    def singles(self, count: int = 20_000) -> Workload:
        rows = self.draw(slice(None), count)
        bodies = encode([{"features": features} for features in self.written_out(slice(None), rows)])
        answers = [self.p_click(row[self.shared], self.side(row[None, self.ad])) for row in rows[:CHECKED_REQUESTS]]
        return Workload("single", "/predict", bodies, answers)

    def auctions(self, count: int = 2_000, candidates: int = 100) -> Workload:
        contexts, ads = self.draw(self.shared, count), self.draw(self.ad, count, candidates)
        requests = [
            {"features": features, "candidates": self.written_out(self.ad, rows)}
            for features, rows in zip(self.written_out(self.shared, contexts), ads, strict=True)
        ]
        answers = [self.p_click(contexts[at], self.side(ads[at])) for at in range(min(count, CHECKED_REQUESTS))]
        return Workload("auction", "/predict", encode(requests), answers)


def value_names(rows: Rows) -> NDArray[np.bytes_]:
    """Eight hexadecimal digits for each row, as in Criteo's and Avazu's logs."""
    digits = ((rows + 1) * SCATTER).astype(">u4").tobytes().hex().encode()
    return np.frombuffer(digits, f"S{NAME_BYTES}").reshape(rows.shape)


def encode(requests: list[dict[str, Any]]) -> list[bytes]:
    return list(map(msgspec.json.encode, requests))
