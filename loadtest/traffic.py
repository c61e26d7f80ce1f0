"""The requests of a load test, and what makes a reply to one right."""

import random
import tempfile
import uuid
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.errors import IgnoredWarning, InputError
from fmserve.models.model import Model
from fmserve.store import DEFAULT_NAME, open_store
from loadtest.rows import Row

ROWS = 2_000
AUCTIONS = 200
UNITS = 10_000
TOLERANCE = 1e-6


class Reply(msgspec.Struct):
    version: str
    p_click: list[Annotated[float, msgspec.Meta(ge=0, le=1)]]


class Replies(msgspec.Struct):
    models: dict[str, Reply]


@dataclass(frozen=True)
class Request:
    body: bytes
    size: int
    answers: dict[str, NDArray[np.float64]]  # By version.

    @classmethod
    def of(cls, models: Sequence[Model], **parts: Any) -> "Request":
        with warnings.catch_warnings(action="ignore", category=IgnoredWarning):
            answers = {model.version: model.predict(**parts) for model in models}
        return cls(msgspec.json.encode(parts), len(answers[models[0].version]), answers)

    def fault(self, content: bytes) -> str | None:
        """What is wrong with the body of a 200. A version that we lack must at least repeat its first answer."""
        try:
            reply = msgspec.json.decode(content, type=Reply)
        except msgspec.DecodeError as error:
            return f"the reply is not valid: {error}"
        return self._fault_of_scores(reply)

    def body_for(self, names: Sequence[str]) -> bytes:
        """The same request for several models, with a unit and an id of its own."""
        keys = {"models": names, "unit": f"user-{random.randrange(UNITS)}", "id": f"loadtest-{uuid.uuid4()}"}
        return msgspec.json.encode(keys)[:-1] + b"," + self.body[1:]

    def fault_for(self, names: Sequence[str], content: bytes) -> str | None:
        try:
            replies = msgspec.json.decode(content, type=Replies).models
        except msgspec.DecodeError as error:
            return f"the reply is not valid: {error}"
        if replies.keys() != set(names):
            return f"expected the scores of {list(names)}, and got those of {list(replies)}"
        return next(filter(None, map(self._fault_of_scores, replies.values())), None)

    def _fault_of_scores(self, reply: Reply) -> str | None:
        if len(reply.p_click) != self.size:
            return f"expected {self.size} scores, and got {len(reply.p_click)}"
        scores = np.array(reply.p_click)
        if np.abs(scores - self.answers.setdefault(reply.version, scores)).max() > TOLERANCE:
            return f"the scores are not those of version {reply.version!r}"
        return None


def singles(models: Sequence[Model], rows: Sequence[Row]) -> list[Request]:
    return [Request.of(models, features=row) for row in rows]


def auctions(models: Sequence[Model], rows: Sequence[Row], size: int, ad_fields: Sequence[str]) -> list[Request]:
    """Each has one row's context and `size` rows' ads. Without `ad_fields`, an ad is the last quarter of a row."""
    if unknown := [field for field in ad_fields if not isinstance(rows[0], dict) or field not in rows[0]]:
        raise InputError(f"--ad-fields names {unknown[0]!r}, which the requests do not have as a field")
    contexts, ads = zip(*(_split(row, ad_fields) for row in rows), strict=True)
    picks = np.random.default_rng(0).integers(len(ads), size=(AUCTIONS, size)).tolist()
    return [
        Request.of(models, features=contexts[number % len(rows)], candidates=[ads[pick] for pick in picks[number]])
        for number in range(AUCTIONS)
    ]


def _split(row: Row, ad_fields: Sequence[str]) -> tuple[Row, Row]:
    cut = len(row) * 3 // 4
    if isinstance(row, list):
        return row[:cut], row[cut:]
    ad = {field: row[field] for field in ad_fields or list(row)[cut:]}
    return {field: value for field, value in row.items() if field not in ad}, ad


def read_named_models(source: str) -> dict[str, list[Model]]:
    """Each name's live version, and the one on trial."""
    if Path(source).is_file():
        return {DEFAULT_NAME: [Model.load(source)]}
    with open_store(source) as store:
        states = {name: state for name, state in store.snapshot().models.items() if state.live}
    return {
        name: [read_model(source, served.version, name) for served in (state.live, state.trial) if served]
        for name, state in states.items()
    }


def read_model(source: str, version: str | None = None, name: str = DEFAULT_NAME) -> Model:
    """A model file; or from a store, the live model or the given version."""
    if Path(source).is_file() and version is None:
        return Model.load(source)
    with open_store(source, "models", name) as store, tempfile.TemporaryFile() as copy:
        release = store.state().find(version) if version else store.state().live
        if release is None:
            wanted = f"the version {version!r}" if version else "a live model"
            raise InputError(f"{store.name} is neither a model file nor a store with {wanted}")
        store.fetch(release, copy)
        copy.flush()
        return Model.map(copy).checked()
