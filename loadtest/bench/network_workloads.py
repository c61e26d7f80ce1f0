"""Made-up networks and a field-aware model on a Market's fields, with their right answers in float64 NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fmserve.importers.networks import on_whole_vectors
from fmserve.models.model import Model
from fmserve.models.network.builder import network_model
from fmserve.models.network.reference import Cross, Layer, Network, Pooling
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


def _standardised(h: Floats, width: int, random: np.random.Generator, spread: float = 1) -> tuple[Layer, Floats]:
    """A layer, and its outputs for these inputs. They have a mean of 0, as after BatchNorm, so no unit is dead."""
    W = random.standard_normal((width, h.shape[1]))
    W *= spread / (h @ W.T).std(axis=0)[:, None]
    b = -(h @ W.T).mean(axis=0)
    return (W.astype(np.float32), b.astype(np.float32)), h @ W.T + b


def _dense_layers(h: Floats, hidden: Sequence[int], random: np.random.Generator) -> list[Layer]:
    layers = []
    for width in (*hidden, 1):
        layer, z = _standardised(h, width, random)
        layers.append(layer)
        h = np.maximum(z, 0)
    return layers


def _output(layers: Sequence[Layer], h: Floats) -> Floats:
    for W, b in layers[:-1]:
        h = np.maximum(h @ W.T + b, 0)
    W, b = layers[-1]
    return (h @ W.T + b)[:, 0]


class ServedNetwork(Served):
    title: str
    timed_layers: list[Layer]  # Those that are set against the core's peak, each of which feeds the next.

    def vectors(self, rows: Rows) -> Floats:
        return _gather(self.market.V, rows).reshape(len(rows), -1)

    def summed(self) -> NDArray[np.int32]:
        return np.array([[Pooling.SUM, -1]] * len(self.market.fields), np.int32)

    def save_layers(self, path: Path, layers: Sequence[Layer], cross_layers: int = 0, is_stacked: bool = False) -> None:
        arrays = {
            f"{name}{index}": array
            for index, layer in enumerate(layers)
            for name, array in zip("Wb", layer, strict=True)
        }
        self.market.save_for_peers(path, layers=len(layers), cross_layers=cross_layers, is_stacked=is_stacked, **arrays)


class DeepFm(ServedNetwork):
    def __init__(self, name: str, market: Market, hidden: Sequence[int]) -> None:
        super().__init__(name, market)
        self.layers = _dense_layers(self.vectors(market.draw(slice(None), 2_000)), hidden, np.random.default_rng(0))
        self.title, self.timed_layers = f"DeepFM {', '.join(map(str, hidden))}", self.layers[:-1]

    def model(self) -> Model:
        market = self.market
        network = Network(market.w0, market.w, market.V, self.summed(), True, "vectors", self.layers)
        return network_model(Model, network, market.vocabulary())

    def save_for_peers(self, path: Path) -> None:
        self.save_layers(path, self.layers)

    def margins(self, rows: Rows) -> Floats:
        return self.market.w0 + self.market.side(rows)[1] + _output(self.layers, self.vectors(rows))


class DcnV2(ServedNetwork):
    """Three matrix cross layers, which is FuxiCTR's default, with dense layers beside them or stacked on them."""

    def __init__(self, name: str, market: Market, hidden: Sequence[int], is_stacked: bool = False) -> None:
        super().__init__(name, market)
        self.crossing, self.is_stacked, random = list[Layer](), is_stacked, np.random.default_rng(0)
        x = x0 = self.vectors(market.draw(slice(None), 2_000))
        for _ in range(3):
            layer, z = _standardised(x, x.shape[1], random, 0.5)
            self.crossing.append(layer)
            x = x + x0 * z
        self.head = _dense_layers(x, hidden if is_stacked else (), random)
        self.beside = [] if is_stacked else _dense_layers(x0, hidden, random)
        self.title = f"DCN-v2, {'stacked' if is_stacked else 'parallel'}, {', '.join(map(str, hidden))}"
        self.timed_layers = self.crossing + (self.beside or self.head)[:-1]

    def model(self) -> Model:
        market, widths = self.market, [self.market.shape.factors] * len(self.market.fields)
        cross = Cross("matrix", widths, self.crossing, self.head)
        dense = on_whole_vectors(self.beside, widths, market.shape.factors)
        network = Network(0.0, np.zeros_like(market.w), market.V, self.summed(), False, "vectors", dense, cross)
        return network_model(Model, network, market.vocabulary())

    def save_for_peers(self, path: Path) -> None:
        self.save_layers(path, self.crossing + self.head + self.beside, len(self.crossing), self.is_stacked)

    def margins(self, rows: Rows) -> Floats:
        x = x0 = self.vectors(rows)
        for W, b in self.crossing:
            x = x + x0 * (x @ W.T + b)
        return _output(self.head, x) + (_output(self.beside, x0) if self.beside else 0)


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
