"""Which deployment answers a request: by the model's name, and in a trial by the request's unit."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from typing import NamedTuple

from fmserve.errors import NotFoundError, UnavailableError, listed, quote
from fmserve.serving.deployment import Deployment
from fmserve.serving.requests import PredictRequest, RankRequest, Request, TrialSide, Unit
from fmserve.store import DEFAULT_NAME


class Side(NamedTuple):
    deployment: Deployment
    trial: TrialSide | None


@dataclass(frozen=True, eq=False)
class Route:
    """One name's live version and, while a trial runs, the version that gets `share` of its traffic."""

    live: Deployment
    trial: Deployment | None = None
    share: float = 0.0
    salt: str = ""

    @cached_property
    def sides(self) -> list[Side]:
        if self.trial is None:
            return [Side(self.live, None)]
        return [
            Side(self.live, TrialSide(self.salt, False, self.share)),
            Side(self.trial, TrialSide(self.salt, True, self.share)),
        ]

    def deal(self, unit: Unit) -> Side:
        if self.trial is None:
            return self.sides[0]
        position = random.random() if unit is None or unit == "" else unit_position(unit, self.salt)
        return self.sides[1 if position < self.share else 0]

    def side_of(self, version: str) -> Side:
        versions = [side.deployment.model.version for side in self.sides]
        if version not in versions:
            raise NotFoundError(
                f"the version {quote(version)} is not served. {self.live.name!r} has {listed(versions)}"
            )
        return self.sides[versions.index(version)]


def unit_position(unit: str | int, salt: str) -> float:
    """A point in [0, 1) that depends on nothing else, so a growing share only ever takes more units.

    Replicas of different releases share a trial's traffic, so this must never change.
    """
    digest = blake2b(f"{salt}:{unit}".encode(), digest_size=8).digest()
    return (int.from_bytes(digest, "big") >> 11) / (1 << 53)


@dataclass(frozen=True, eq=False)
class Routing:
    """All that a worker serves."""

    routes: Mapping[str, Route]
    unavailable: Mapping[str, str] = field(default_factory=dict)  # Why each other name of the store is not served.

    def route(self, name: str | None) -> Route:
        """Some clients write a name that they do not use as ""."""
        return self._named(name or DEFAULT_NAME, "model")

    def deal(self, request: Request, version: str | None = None) -> list[Side]:
        """A side of each model that the request names. Deal once, since chance decides for one that has no unit."""
        if isinstance(request, (PredictRequest, RankRequest)) and request.models:
            return [self._named(name, "models").deal(request.unit) for name in request.models]
        if version is not None:
            return [self.route(request.model).side_of(version)]
        return [self.route(request.model).deal(request.unit)]

    def _named(self, name: str, key: str) -> Route:
        """`key` is where the request gave the name."""
        if name in self.routes:
            return self.routes[name]
        if name in self.unavailable:
            raise UnavailableError(f"the model {quote(name)} is not served: {self.unavailable[name]}")
        names = sorted({*self.routes, *self.unavailable})
        raise NotFoundError(f"there is no model {quote(name)}. The models are {listed(names, len(names))}", [key])
