"""The network as a Family."""

from collections.abc import Mapping
from functools import cached_property, partial
from itertools import pairwise
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.errors import ModelError
from fmserve.features.entries import Entries
from fmserve.features.limits import MAX_X
from fmserve.features.vocabulary import MAX_ROWS
from fmserve.kernels.by_address import by_address
from fmserve.kernels.compiling import Arrays, Layout, read_only
from fmserve.kernels.simd import REGISTER_FLOATS
from fmserve.models.family import AdMargins, AdScoring, Margins, MarginTerms, check_weights
from fmserve.models.fm.equation import FmWeights
from fmserve.models.network import equation, reference
from fmserve.models.network.cross import gain, limit_of, pack_cross
from fmserve.models.network.dense import pack_net
from fmserve.models.network.layers import padded
from fmserve.models.network.reference import KEPT_MEMBERS, POOLING, Cross, CrossKind, NetInput, Network, Pooling, spread

MAX_LAYERS = 64
_SLOW_CORE_REGISTER_FLOATS = 128  # AVX2's. The layers' speed goes with this.


class _CrossSettings(msgspec.Struct, forbid_unknown_fields=True):
    kind: CrossKind
    field_widths: list[Annotated[int, msgspec.Meta(ge=0)]]
    depth: Annotated[int, msgspec.Meta(ge=1, le=MAX_LAYERS)]
    head_widths: Annotated[list[Annotated[int, msgspec.Meta(ge=1)]], msgspec.Meta(min_length=1, max_length=MAX_LAYERS)]


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    pairs: bool
    input: NetInput
    cross: _CrossSettings | None = None
    vector_rows: Annotated[int, msgspec.Meta(ge=0, le=MAX_ROWS)] = MAX_ROWS


class NetworkFamily:
    name: ClassVar[str] = "network"
    layout: ClassVar[Layout] = {
        "w": (np.float32, 1),
        "V": (np.float32, 2),
        "pooling": (np.int32, 2),
        "widths": (np.int32, 1),  # The first layer's inputs, then each layer's outputs.
        "layers": (np.float32, 1),  # Each one's W, then its b. Any cross layers follow, and then their head.
    }
    probe_tolerance: ClassVar[float] = 1e-5
    is_trainable: ClassVar[bool] = False
    why_no_embeddings: ClassVar[str | None] = None
    numbered_fields = 0

    def __init__(self, arrays: Arrays, w0: float, normalize: bool, settings: Mapping[str, Any]) -> None:
        self._arrays, self._w0, self._normalize = arrays, w0, normalize
        try:
            self._settings = msgspec.convert(settings, _Settings)
        except msgspec.ValidationError as error:
            raise ModelError(f"its network's description is not valid: {error}") from None

    def _shapes(self) -> list[tuple[int, int, int]]:
        """For each layer in the array `layers`: the rows and the columns of its W, and the length of its b."""
        shapes = [(outputs, inputs, outputs) for inputs, outputs in pairwise(self._arrays["widths"].tolist())]
        if cross := self._settings.cross:
            width = sum(cross.field_widths)
            shapes += [(width if cross.kind == "matrix" else 1, width, width)] * cross.depth
            shapes += [(outputs, inputs, outputs) for inputs, outputs in pairwise([width, *cross.head_widths])]
        return shapes

    @cached_property
    def network(self) -> Network:
        arrays, settings, layers, start = self._arrays, self._settings, [], 0
        for rows, columns, biases in self._shapes():
            W, b = np.split(arrays["layers"][start : start + rows * columns + biases], [rows * columns])
            layers.append((W.reshape(rows, columns), b))
            start += W.size + b.size
        dense, others, cross = layers[: len(arrays["widths"]) - 1], layers[len(arrays["widths"]) - 1 :], None
        if given := settings.cross:
            cross = Cross(given.kind, given.field_widths, others[: given.depth], others[given.depth :])
        weights = self._w0, arrays["w"], arrays["V"]
        return Network(*weights, arrays["pooling"], settings.pairs, settings.input, dense, cross, settings.vector_rows)

    @property
    def title(self) -> str:
        settings, hidden = self._settings, self._arrays["widths"][1:-1].tolist()
        kind = "NFM" if settings.input == "products" else "Wide&Deep or FNN"
        kind, crossing = ("DeepFM" if hidden else "FM") if settings.pairs else kind, ""
        if cross := settings.cross:
            kind, hidden = "DCN-v2" if cross.kind == "matrix" else "DCN", cross.head_widths[:-1] + hidden
            crossing = f"{cross.depth} cross layer(s) and "
        layers = f"hidden layers of {', '.join(map(str, hidden))}" if hidden else "no hidden layer"
        return f"network ({kind}) with {crossing}{layers}"

    @property
    def ad_scoring(self) -> AdScoring:
        """An ad's share of matrix cross layers takes kilobytes, which is too much to keep for a whole catalog."""
        return "candidates" if self._settings.cross and self._settings.cross.kind == "matrix" else "sums"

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
        if (
            pooling.shape not in ((field_count, KEPT_MEMBERS), (field_count, KEPT_MEMBERS + 1))
            or not np.isin(pooling[:, POOLING], list(Pooling)).all()
        ):
            raise ModelError(f"its network does not say how each of its {field_count:,} fields is pooled")
        if not 1 < len(widths) <= MAX_LAYERS + 1:
            raise ModelError(f"a network has from 1 to {MAX_LAYERS} layers, not {max(len(widths) - 1, 0):,}")
        inputs = V.shape[1] * (field_count if self._settings.input == "vectors" else 1)
        size = sum(rows * columns + biases for rows, columns, biases in self._shapes())
        if (cross := self._settings.cross) and not (
            self._settings.input == "vectors"
            and len(cross.field_widths) == field_count
            and 0 < max(cross.field_widths) <= V.shape[1]
            and cross.head_widths[-1] == 1
        ):
            raise ModelError(f"its cross layers do not lead from the vectors of {field_count:,} fields to one output")
        if (widths[0], widths[-1]) != (inputs, 1) or min(widths) < 1 or size != len(self._arrays["layers"]):
            raise ModelError(f"its layers, of widths {widths}, do not lead from {inputs:,} inputs to one output")
        self._check_layers()

    def _check_layers(self) -> None:
        """A sum that overflowed float32 would make a score NaN, so bound them all, with every x at its limit."""
        network = self.network
        largest = MAX_X * max(1.0, float(network.V.max()), -float(network.V.min()))
        if network.net_input == "products":
            largest = (len(network.pooling) * largest) ** 2
        if cross := network.cross:
            if not all(np.isfinite(array).all() for layer in (*cross.layers, *cross.head) for array in layer):
                raise ModelError("its cross layers hold NaN, or a weight that is infinite or too large for float32")
            if largest * gain(cross.head[0]) > limit_of(cross):
                raise ModelError("the weights of its cross layers are so large that their sums could overflow")
        for number, (W, b) in enumerate(network.layers, 1):
            if not (np.isfinite(W).all() and np.isfinite(b).all()):
                raise ModelError(f"layer {number} holds NaN, or a weight that is infinite or too large for float32")
            if largest > float(np.finfo(np.float32).max):
                raise ModelError(f"the weights before layer {number} are so large that its inputs could overflow")
            largest = float((np.abs(W).sum(axis=1, dtype=np.float64) * largest + np.abs(b)).max())

    @cached_property
    def _packed(self) -> equation.PackedNetwork:
        network, kept = self.network, reference.kept_members(self.network)
        ((W, b), *others), k = network.layers, network.V.shape[1]
        net, bias = pack_net([(spread(W, [k] * (W.shape[1] // k), padded(k)), b), *others])
        cross, cross_bias = pack_cross(network.cross, padded(k))
        takes_products = network.net_input == "products"
        return equation.PackedNetwork(
            FmWeights(network.w0 + bias + cross_bias, network.w, network.V, False),
            network.pooling,
            read_only(kept if kept.any() else kept[:0], np.int32),
            network.vector_rows,
            padded(k),
            2 * padded(k) + 8,
            network.has_pairs,
            takes_products,
            net,
            0 if takes_products else int(net.hidden.widths[1]),
            cross,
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

    def weight_factors(self, entries: NDArray[np.void], owners: NDArray[np.intp]) -> NDArray[np.float64]:
        factors, has_row = np.zeros(len(entries)), entries["row"] >= 0
        groups = owners * len(self.network.pooling) + entries["field"]
        factors[has_row], _ = reference.shares(self.network, entries[has_row], groups[has_row])
        return factors

    def explain(self, entries: NDArray[np.void], groups: NDArray[np.intp], square_sum: float) -> MarginTerms:
        network, fields = self.network, np.unique(entries["field"])
        linear, e = reference.pool(network, entries, entries["field"], len(network.pooling))
        vectors = reference.paired(network, e)[fields] * network.has_pairs
        return MarginTerms(linear[fields], np.triu(vectors @ vectors.T, 1), reference.net(network, e))

    def embed(self, entries: NDArray[np.void], groups: NDArray[np.intp], count: int) -> NDArray[np.float64]:
        return reference.pool(self.network, entries, groups, count)[1]
