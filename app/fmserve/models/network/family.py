"""The network as a Family."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, ClassVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.errors import ModelError
from fmserve.features.entries import Entries
from fmserve.features.limits import MAX_X
from fmserve.kernels.by_address import by_address
from fmserve.kernels.compiling import Arrays, Layout, read_only
from fmserve.kernels.simd import REGISTER_FLOATS
from fmserve.models.family import AdMargins, AdScoring, Margins, MarginTerms, check_weights
from fmserve.models.fm.equation import FmWeights
from fmserve.models.network import equation, reference
from fmserve.models.network.layers import aligned_zeros, pack_layers, padded
from fmserve.models.network.reference import POOLING, Layer, NetInput, Network, Pooling

MAX_LAYERS = 64
_SLOW_CORE_REGISTER_FLOATS = 128  # AVX2's. The layers' speed goes with this.


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    pairs: bool
    input: NetInput


class NetworkFamily:
    name: ClassVar[str] = "network"
    layout: ClassVar[Layout] = {
        "w": (np.float32, 1),
        "V": (np.float32, 2),
        "pooling": (np.int32, 2),
        "widths": (np.int32, 1),  # The first layer's inputs, then each layer's outputs.
        "layers": (np.float32, 1),  # Each one's W, then its b.
    }
    probe_tolerance: ClassVar[float] = 1e-5
    is_trainable: ClassVar[bool] = False
    ad_scoring: ClassVar[AdScoring] = "sums"
    why_no_embeddings: ClassVar[str | None] = None
    numbered_fields = 0

    def __init__(self, arrays: Arrays, w0: float, normalize: bool, settings: Mapping[str, Any]) -> None:
        self._arrays, self._w0, self._normalize = arrays, w0, normalize
        try:
            self._settings = msgspec.convert(settings, _Settings)
        except msgspec.ValidationError as error:
            raise ModelError(f"its network's description is not valid: {error}") from None

    @cached_property
    def network(self) -> Network:
        arrays, layers, start = self._arrays, [], 0
        for inputs, outputs in pairwise(arrays["widths"].tolist()):
            W, b = np.split(arrays["layers"][start : start + (inputs + 1) * outputs], [inputs * outputs])
            layers.append((W.reshape(outputs, inputs), b))
            start += W.size + b.size
        settings = self._settings
        return Network(self._w0, arrays["w"], arrays["V"], arrays["pooling"], settings.pairs, settings.input, layers)

    @property
    def title(self) -> str:
        hidden = ", ".join(map(str, self._arrays["widths"][1:-1]))
        kind = "NFM" if self._settings.input == "products" else "DeepFM" if self._settings.pairs else "Wide&Deep or FNN"
        layers = f"hidden layers of {hidden}" if hidden else "no hidden layer"
        return f"network ({kind}) with {layers}"

    @property
    def row_count(self) -> int:
        return len(self._arrays["w"])

    @property
    def row_work(self) -> int:
        return len(self._arrays["layers"]) * _SLOW_CORE_REGISTER_FLOATS // REGISTER_FLOATS

    @property
    def ad_width(self) -> int:
        return equation.side_width(self._packed)

    def check(self, field_count: int) -> None:
        V, pooling, widths = self._arrays["V"], self._arrays["pooling"], self._arrays["widths"].tolist()
        check_weights(self._w0, self._arrays["w"], V)
        if not field_count or not V.shape[1] or self._normalize:
            raise ModelError("a network needs a vocabulary and at least one factor, and does not normalise its rows")
        if pooling.shape != (field_count, 2) or not np.isin(pooling[:, POOLING], list(Pooling)).all():
            raise ModelError(f"its network does not say how each of its {field_count:,} fields is pooled")
        if not 1 < len(widths) <= MAX_LAYERS + 1:
            raise ModelError(f"a network has from 1 to {MAX_LAYERS} layers, not {max(len(widths) - 1, 0):,}")
        inputs = V.shape[1] * (field_count if self._settings.input == "vectors" else 1)
        size = sum((before + 1) * after for before, after in pairwise(widths))
        if (widths[0], widths[-1]) != (inputs, 1) or min(widths) < 1 or size != len(self._arrays["layers"]):
            raise ModelError(f"its layers, of widths {widths}, do not lead from {inputs:,} inputs to one output")
        self._check_layers()

    def _check_layers(self) -> None:
        """A sum that overflowed float32 would make a score NaN, so bound them all, with every x at its limit."""
        network = self.network
        largest = MAX_X * max(1.0, float(network.V.max()), -float(network.V.min()))
        if network.net_input == "products":
            largest = (len(network.pooling) * largest) ** 2
        for number, (W, b) in enumerate(network.layers, 1):
            if not (np.isfinite(W).all() and np.isfinite(b).all()):
                raise ModelError(f"layer {number} holds NaN, or a weight that is infinite or too large for float32")
            if largest > float(np.finfo(np.float32).max):
                raise ModelError(f"the weights before layer {number} are so large that its inputs could overflow")
            largest = float((np.abs(W).sum(axis=1, dtype=np.float64) * largest + np.abs(b)).max())

    @cached_property
    def _packed(self) -> equation.PackedNetwork:
        network = self.network
        *hidden, (last_W, last_b) = _with_a_hidden_layer(network.layers)
        (W, b), k = hidden[0], network.V.shape[1]
        hidden[0] = np.pad(W.reshape(len(W), -1, k), ((0, 0), (0, 0), (0, padded(k) - k))).reshape(len(W), -1), b
        last_layer = aligned_zeros(padded(last_W.size))
        last_layer[: last_W.size] = last_W[0]
        return equation.PackedNetwork(
            FmWeights(network.w0 + last_b.item(), network.w, network.V, False),
            network.pooling,
            padded(k),
            2 * padded(k) + 8,
            network.has_pairs,
            network.net_input == "products",
            pack_layers(hidden),
            read_only(last_layer, np.float32),
        )

    def _addresses(self) -> tuple[equation.PackedNetwork, equation.NetworkScratch]:
        """The first two arguments of every kernel, with new scratch space."""
        scratch = equation.new_scratch(self._packed)
        return by_address(self._packed, equation.NETWORK_ADDRESS), by_address(scratch, equation.SCRATCH_ADDRESS)

    def new_margins(self) -> Margins:
        return partial(equation.find_margins, *self._addresses())

    def sum_ads(self, entries: Entries, count: int) -> NDArray[np.float64]:
        equation.sum_ads(*self._addresses(), entries, sides := np.empty((count, self.ad_width)))
        return sides

    def new_ad_margins(self) -> AdMargins:
        return partial(equation.find_ad_margins, *self._addresses())

    def explain(self, entries: NDArray[np.void], groups: NDArray[np.intp], square_sum: float) -> MarginTerms:
        network, fields = self.network, np.unique(entries["field"])
        linear, e = reference.pool(network, entries, entries["field"], len(network.pooling))
        vectors = reference.paired(network, e)[fields] * network.has_pairs
        return MarginTerms(linear[fields], np.triu(vectors @ vectors.T, 1), reference.net(network, e))

    def embed(self, entries: NDArray[np.void], groups: NDArray[np.intp], count: int) -> NDArray[np.float64]:
        return reference.pool(self.network, entries, groups, count)[1]


def _with_a_hidden_layer(layers: Sequence[Layer]) -> Sequence[Layer]:
    """The kernels need one. A lone layer's output z is ReLU(z) − ReLU(−z)."""
    if len(layers) > 1:
        return layers
    ((W, b),) = layers
    return [(np.vstack([W, -W]), np.append(b, -b)), (np.array([[1, -1]], np.float32), np.zeros(1, np.float32))]
