"""A PyTorch state dict, saved as safetensors.

The safetensors library takes a path or all the bytes at once. Reading the tensors in order here lets a file stream,
gzipped or not, and lets a fault have an offset.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError, listed, quote
from fmserve.files import Stream
from fmserve.importers.binary import BinaryReader
from fmserve.models.container import Tensor, read_header
from fmserve.models.network.reference import Layer

Shape = Sequence[int | None]  # None stands for any size.
_DTYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}
_TRAINERS = {  # By how one of their keys starts.
    "embedding.embedding.": ("torchfm", "torchfm"),
    "embedding_dict.": ("DeepCTR", "deepctr"),
    "embedding_layer.embedding_layer.": ("FuxiCTR", "fuxictr FOLDER"),
}
_MAX_HEADER_BYTES = 1 << 20
_BATCH_NORM_EPS = 1e-5  # PyTorch's own, which neither torchfm nor DeepCTR can change.


class StateDict:
    """An importer takes each tensor that it understands. Any that is left would have been part of the score."""

    def __init__(self, stream: Stream) -> None:
        tensors = _read_tensors(BinaryReader(stream))
        # A wrapper, such as DataParallel, torch.compile or a LightningModule, puts its own name before every key.
        steps = zip(*(key.split(".")[:-1] for key in tensors), strict=False)
        prefix = list(takewhile(lambda names: len(set(names)) == 1, steps))
        self._tensors = {".".join(key.split(".")[len(prefix) :]): tensor for key, tensor in tensors.items()}

    def __contains__(self, key: str) -> bool:
        return key in self._tensors

    def keys_under(self, prefix: str) -> list[str]:
        return [key for key in self._tensors if key.startswith(prefix)]

    def refuse_others(self, trainer: str, other_models: Mapping[str, str]) -> None:
        """Raise if another trainer saved it, or if it is one of these models, each known by how a key starts."""
        for start, (other, command) in _TRAINERS.items():
            if other != trainer and self.keys_under(start):
                raise InputError(f"this file has {other}'s keys, not {trainer}'s. Use `fmserve import {command}`")
        for start, model in other_models.items():
            if self.keys_under(start):
                raise InputError(f"this is {trainer}'s {model}, which is not served")

    def take(self, key: str, shape: Shape) -> NDArray[np.float32]:
        if key not in self._tensors:
            raise InputError(f"the file lacks {key}")
        found = self._tensors[key].shape
        fits = len(found) == len(shape) and all(want in (None, size) for want, size in zip(shape, found, strict=True))
        if not fits:
            expected = ", ".join("any" if size is None else str(size) for size in shape)
            raise InputError(f"expected {key} to have the shape [{expected}], found {list(found)}")
        return self._tensors.pop(key)

    def take_dense(self, name: str, inputs: int | None, outputs: int | None = None) -> Layer:
        W = self.take(f"{name}.weight", [outputs, inputs])
        return W, self.take(f"{name}.bias", [len(W)])

    def take_batch_norm(self, name: str, width: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The scale and the shift that it comes to in evaluation mode."""
        weight, bias, mean, variance = (
            self.take(f"{name}.{part}", [width]).astype(np.float64)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        if (variance < 0).any():
            raise InputError(f"{name}.running_var holds a negative variance, so the file is damaged")
        scale = weight / np.sqrt(variance + _BATCH_NORM_EPS)
        return scale, bias - mean * scale

    def fold_batch_norm(self, layer: Layer, name: str) -> Layer:
        """One layer that does the work of this one and of the BatchNorm after it."""
        W, b = layer
        scale, shift = self.take_batch_norm(name, len(b))
        return as_layer(W * scale[:, None], b * scale + shift)

    def expect_all_taken(self, model: str) -> None:
        if self._tensors:
            raise InputError(
                f"the file holds {listed(sorted(self._tensors), 5)}, which {model} does not have. "
                "Without them, it would not score as it was trained"
            )


def as_layer(W: NDArray[np.floating], b: NDArray[np.floating]) -> Layer:
    with np.errstate(over="ignore"):  # The model's own check refuses what float32 cannot hold.
        return W.astype(np.float32), b.astype(np.float32)


def _read_tensors(file: BinaryReader) -> dict[str, NDArray[np.float32]]:
    tensors = _header(file)
    start = file.offset
    arrays: dict[str, NDArray[np.float32]] = {}
    for key, tensor in sorted(tensors.items(), key=lambda item: item[1].data_offsets):
        is_counter = key.endswith(".num_batches_tracked")  # BatchNorm's, which plays no part in scoring.
        dtype = "<i8" if is_counter and tensor.dtype == "I64" else _DTYPES.get(tensor.dtype)
        if dtype is None:
            raise InputError(f"{quote(key)} holds {quote(tensor.dtype)}. Save the state dict of `model.float()`")
        count, at = math.prod(tensor.shape), file.offset - start
        if tensor.data_offsets != (at, at + count * np.dtype(dtype).itemsize) or len(tensor.shape) > 8:
            raise InputError(f"byte 8: the header is damaged. The offsets of {quote(key)} do not fit its shape")
        numbers = file.weights(count, 1, 1, dtype, key if key.isprintable() else quote(key))
        if count and not is_counter:  # A DCN without cross layers has empty tensors for them.
            arrays[key] = numbers.reshape(tensor.shape)
    file.expect_end()
    return arrays


def _header(file: BinaryReader) -> dict[str, Tensor]:
    (length,) = file.unpack("<Q", "the header")
    if length > _MAX_HEADER_BYTES:
        raise InputError(f"byte 0: a header of {length:,} bytes is damaged, or this is no safetensors file")
    try:
        return read_header(file.read(length, "the header"))[1]
    except ValueError as error:
        raise InputError(f"byte 8: the safetensors header is damaged: {error}") from None
