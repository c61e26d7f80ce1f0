"""A made-up DeepFM and a field-aware model on a Market's fields, with their right answers in float64 NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fmserve.models.model import Model
from fmserve.models.network.builder import network_model
from fmserve.models.network.reference import Layer, Network, Pooling
from loadtest.bench.forms import AUCTIONS_OF_UNIQUE_ADS, CANDIDATES, RECURRING_ADS, pick_candidates
from loadtest.bench.workloads import CHECKED_REQUESTS, Floats, Market, Rows, Workload, encode


class Served(ABC):
    """A model under its name in the store, and auctions that ask for it."""

    def __init__(self, name: str, market: Market) -> None:
        self.name, self.market = name, market
        self.contexts = market.draw(market.shared, AUCTIONS_OF_UNIQUE_ADS)
        self.ads = market.draw(market.ad, AUCTIONS_OF_UNIQUE_ADS, CANDIDATES)

    @abstractmethod
    def model(self) -> Model: ...

    @abstractmethod
    def save_for_peers(self, path: Path) -> None: ...

    @abstractmethod
    def margins(self, rows: Rows) -> Floats: ...

    def auctions(self) -> Workload:
        candidates = [{"candidates": self.market.written_out(self.market.ad, ads)} for ads in self.ads]
        return self._workload("auction", candidates, self.ads)

    def auctions_of_recurring_ads(self) -> Workload:
        ads, picks = self.market.draw(self.market.ad, RECURRING_ADS), pick_candidates(RECURRING_ADS, len(self.contexts))
        written = self.market.written_out(self.market.ad, ads)
        candidates = [{"candidates": [written[ad] for ad in own]} for own in picks.tolist()]
        return self._workload("auction of recurring ads", candidates, ads[picks])

    def auctions_of_ids(self, catalog: Rows) -> Workload:
        """An ad's id is its place in the catalog."""
        picks = pick_candidates(len(catalog), len(self.contexts))
        return self._workload("auction of ids", [{"ads": ids} for ids in picks.astype(str).tolist()], catalog[picks])

    def _workload(self, title: str, rests: Sequence[dict[str, Any]], ads: Rows) -> Workload:
        contexts = self.market.written_out(self.market.shared, self.contexts)
        requests = [
            {"model": self.name, "features": context, **rest} for context, rest in zip(contexts, rests, strict=True)
        ]
        rows = (np.hstack([np.tile(self.contexts[at], (CANDIDATES, 1)), ads[at]]) for at in range(CHECKED_REQUESTS))
        return Workload(title, "/predict", encode(requests), [1 / (1 + np.exp(-self.margins(some))) for some in rows])


def _gather(table: NDArray[np.float32], rows: Rows) -> Floats:
    """An unseen value has zeros."""
    found = table.take(rows, axis=0, mode="clip").astype(np.float64)
    found[rows >= len(table)] = 0
    return found


class DeepFm(Served):
    """Each unit is standardised on a sample of rows, as BatchNorm leaves it, so none is dead or always on."""

    def __init__(self, market: Market, hidden: Sequence[int]) -> None:
        super().__init__("-".join(["deepfm", *map(str, hidden)]), market)
        self.hidden, self.layers, random = hidden, list[Layer](), np.random.default_rng(0)
        h = _gather(market.V, market.draw(slice(None), 2_000)).reshape(2_000, -1)
        for width in (*hidden, 1):
            W = random.standard_normal((width, h.shape[1]))
            z = h @ W.T
            self.layers.append(
                ((W / z.std(axis=0)[:, None]).astype(np.float32), (-z.mean(axis=0) / z.std(axis=0)).astype(np.float32))
            )
            h = np.maximum((z - z.mean(axis=0)) / z.std(axis=0), 0)

    def model(self) -> Model:
        market = self.market
        pooling = np.array([[Pooling.SUM, -1]] * len(market.fields), np.int32)
        network = Network(market.w0, market.w, market.V, pooling, True, "vectors", self.layers)
        return network_model(Model, network, market.vocabulary())

    def save_for_peers(self, path: Path) -> None:
        arrays = {
            f"{name}{index}": array
            for index, layer in enumerate(self.layers)
            for name, array in zip("Wb", layer, strict=True)
        }
        self.market.save_for_peers(path, layers=len(self.layers), **arrays)

    def margins(self, rows: Rows) -> Floats:
        h = _gather(self.market.V, rows).reshape(len(rows), -1)
        for W, b in self.layers[:-1]:
            h = np.maximum(h @ W.T + b, 0)
        W, b = self.layers[-1]
        return self.market.w0 + self.market.side(rows)[1] + (h @ W.T + b)[:, 0]


class FieldAware(Served):
    def __init__(self, market: Market) -> None:
        super().__init__("ffm", market)
        shape = len(market.w), len(market.fields), market.shape.factors
        self.V = np.random.default_rng(0).standard_normal(shape, np.float32)
        self.V *= market.V.std()

    def model(self) -> Model:
        arrays = {"w": self.market.w, "V": self.V, "field_numbers": np.arange(len(self.market.fields))}
        return Model.of_family("ffm", self.market.w0, arrays, self.market.vocabulary())

    def save_for_peers(self, path: Path) -> None:
        self.market.save_for_peers(path, field_aware_V=self.V)

    def margins(self, rows: Rows) -> Floats:
        V = _gather(self.V, rows)
        pairs = np.triu(np.einsum("nabl,nbal->nab", V, V), 1).sum(axis=(1, 2))
        return self.market.w0 + _gather(self.market.w, rows).sum(axis=1) + pairs
