"""A made-up model, seeded rows for it, and their right answers in plain float64 NumPy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, groupby, pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import Buckets, Categories, Vocabulary, from_fields
from fmserve.models.model import Model
from loadtest.bench.fields import SCATTER, Field, floats, hashes, plain_fields
from loadtest.processes import LoadTestError, Server

UNSEEN_SHARE, ABSENT_SHARE = 0.01, 0.3
CHECKED_REQUESTS = 20
TENSOR_HEADER = "Inference-Header-Content-Length"

Rows = NDArray[np.int64]  # Rows of V, one a field along the last axis. Those past V's end are unseen values.
Floats = NDArray[np.float64]
Headers = Mapping[str, str]
Row = dict[str, Any]


@dataclass(frozen=True)
class Shape:
    features: int = 2**20
    fields: tuple[Field, ...] = plain_fields(39)
    shared_fields: int = 30  # They come first. The others are an ad's.
    factors: int = 16
    linear_weights: bool = True


@dataclass(frozen=True)
class Workload:
    name: str
    path: str
    bodies: list[bytes]
    answers: list[Floats]  # The right `p_click` for the first bodies.
    headers: Sequence[Headers] = ({},)  # The further ones of each body. A shorter sequence repeats.

    def check(self, server: Server, tolerance: float) -> None:
        for number, (body, headers, right) in enumerate(zip(self.bodies, cycle(self.headers), self.answers)):
            reply = server.post(self.path, body, dict(headers))
            scores = np.array(reply["outputs"][0]["data"] if "outputs" in reply else reply["p_click"], np.float64)
            if scores.shape != right.shape or not np.allclose(scores, right, rtol=0, atol=tolerance):
                raise LoadTestError(f"{server.name} scored {self.name} {number} as {scores}, and not as {right}")

    def requests(self) -> list[bytes]:
        """As they are sent."""
        start = f"POST {self.path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        heads = [start + "".join(f"{name}: {value}\r\n" for name, value in own.items()) for own in self.headers]
        return [
            b"%sContent-Length: %d\r\n\r\n%s" % (head.encode(), len(body), body)
            for head, body in zip(cycle(heads), self.bodies)
        ]

    def mean_bytes(self) -> float:
        return float(np.mean(list(map(len, self.requests()))))

    def save(self, path: Path) -> None:
        """Each request after its length, so that a generator has nothing left to build."""
        with path.open("wb") as file:
            file.writelines(b"%08d%s" % (len(request), request) for request in self.requests())


class Market:
    """Fields with a few to very many values, and normal weights whose linear and pair terms vary a margin equally.

    The first row of an optional field is the one for a missing value.
    """

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.shared, self.ad = slice(shape.shared_fields), slice(shape.shared_fields, None)
        self.fields = [field.name for field in shape.fields]
        spread = np.concatenate([np.geomspace(1, 30_000, len(self.fields[side])) for side in (self.shared, self.ad)])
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

    def values(self, index: int, rows: Rows) -> list[Any]:
        """What a request holds for these rows of one field. An optional field's missing value is None."""
        field, start = self.shape.fields[index], self.bounds[index]
        values = field.write(rows if field.write is hashes else rows - start)
        if field.optional:
            for place in np.flatnonzero(rows == start).tolist():
                values[place] = None
        return values

    def vocabulary(self) -> Vocabulary:
        fields: list[Categories | Buckets] = []
        for index, (start, stop) in enumerate(pairwise(self.bounds.tolist())):
            field = self.shape.fields[index]
            if field.write is floats:
                fields.append(Buckets(field.name, np.arange(1, stop - start), start))
                continue
            first = start + field.optional
            texts = Texts.of(map(str, self.values(index, np.arange(first, stop))))
            fields.append(Categories(field.name, texts, first, **({"missing_row": start} if field.optional else {})))
        return from_fields(fields)

    def model(self) -> Model:
        return Model.build(self.w0, self.w, self.V, self.vocabulary())

    def save_for_peers(self, path: Path, **others: Any) -> None:
        """In the form that `peers/scorer.py` reads."""
        fields = []
        for index, (start, stop) in enumerate(pairwise(self.bounds.tolist())):
            field = self.shape.fields[index]
            if field.write is floats:
                known = {"edges": np.arange(1.0, stop - start).tolist()}
            else:
                known = {"values": self.values(index, np.arange(start, stop))}
            fields.append({"steps": field.steps, "optional": field.optional, "first_row": start, **known})
        described = np.frombuffer(msgspec.json.encode(fields), np.uint8)
        np.savez(
            path, w0=self.w0, w=self.w, V=self.V, fields=described, shared_fields=self.shape.shared_fields, **others
        )

    def draw(self, fields: slice, *counts: int) -> Rows:
        """Rows by Zipf's law, with the popular ones scattered over V."""
        random = np.random.default_rng([fields.start or 0, *counts])
        starts, sizes, chosen = self.bounds[:-1][fields], self.sizes[fields], self.shape.fields[fields]
        optional = np.array([field.optional for field in chosen])
        ranks = ((sizes - optional + 1) ** random.random((*counts, len(sizes)))).astype(np.int64) - 1
        rows: Rows = starts + optional + ranks * SCATTER % (sizes - optional)
        is_category = np.array([field.write is not floats for field in chosen])
        rows[(random.random(rows.shape) < UNSEEN_SHARE) & is_category] += len(self.w)
        return np.where((random.random(rows.shape) < ABSENT_SHARE) & optional, starts, rows)

    def written_out(self, fields: slice, rows: Rows, unused: Sequence[Field] = ()) -> list[Row]:
        """As a request holds them, with values for the `unused` fields too."""
        indices, random = range(len(self.fields))[fields], np.random.default_rng(0)
        columns = [(self.shape.fields[at].steps, self.values(at, own)) for at, own in zip(indices, rows.T, strict=True)]
        columns += [(field.steps, field.write(random.integers(1000, size=len(rows)))) for field in unused]
        if unused or any(len(steps) > 1 for steps, _ in columns):
            columns.sort(key=lambda column: column[0])  # An object's keys must be together. It mixes the unused in.
        return _nested(columns)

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


def _nested(columns: Sequence[tuple[Sequence[str | int], list[Any]]]) -> list[Any]:
    """A JSON value for each row, from the steps to each column and its values. A key whose value is None is absent."""
    (first_steps, first_values), *_ = columns
    if not first_steps:
        return first_values
    members = {
        key: _nested([(steps[1:], values) for steps, values in group])
        for key, group in groupby(columns, lambda column: column[0][0])
    }
    if 0 in members:
        return [[item] for item in members[0]]
    objects = [dict(zip(members, values, strict=True)) for values in zip(*members.values(), strict=True)]
    for key, values in members.items():
        for row, value in zip(objects, values, strict=True):
            if value is None:
                del row[key]
    return objects


def encode(requests: list[Row]) -> list[bytes]:
    return list(map(msgspec.json.encode, requests))
