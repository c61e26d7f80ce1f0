"""The state dict of torchfm's FactorizationMachineModel, saved as safetensors.

The safetensors library takes a path or all the bytes at once. Reading the tensors in order here lets a file stream,
gzipped or not, and lets a fault have an offset.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fmserve.errors import InputError, quote
from fmserve.features.growing import GrowingTexts
from fmserve.features.texts import Texts
from fmserve.features.vocabulary import Categories, Vocabulary, from_fields
from fmserve.files import Stream
from fmserve.importers.binary import BinaryReader
from fmserve.importers.weights import FIELD_AWARE, ImportedWeights
from fmserve.models.container import Tensor, read_header

_KEYS = _BIAS, _LINEAR, _FACTORS = "linear.bias", "linear.fc.weight", "embedding.embedding.weight"
_DTYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}
_MAX_HEADER_BYTES = 1 << 20
_IDS_AT_ONCE = 1 << 16


def read(stream: Stream) -> ImportedWeights:
    file = BinaryReader(stream)
    tensors = _header(file)
    _expect_plain_fm(tensors)
    start = file.offset
    arrays: dict[str, NDArray[np.float32]] = {}
    for key, tensor in sorted(tensors.items(), key=lambda item: item[1].data_offsets):
        if tensor.dtype not in _DTYPES:
            raise InputError(f"{key} holds {quote(tensor.dtype)}. Save the state dict of `model.float()`")
        dtype, count, at = _DTYPES[tensor.dtype], math.prod(tensor.shape), file.offset - start
        if tensor.data_offsets != (at, at + count * np.dtype(dtype).itemsize):
            raise InputError(f"byte 8: the header is damaged. The offsets of {key} do not fit its shape")
        arrays[key] = file.weights(count, 1, 1, dtype, key).reshape(tensor.shape)
    file.expect_end()
    return ImportedWeights("torchfm", arrays[_BIAS].item(), arrays[_LINEAR][:, 0], arrays[_FACTORS])


def _header(file: BinaryReader) -> dict[str, Tensor]:
    (length,) = file.unpack("<Q", "the header")
    if length > _MAX_HEADER_BYTES:
        raise InputError(f"byte 0: a header of {length:,} bytes is damaged, or this is no safetensors file")
    try:
        return read_header(file.read(length, "the header"))[1]
    except ValueError as error:
        raise InputError(f"byte 8: the safetensors header is damaged: {error}") from None


def _expect_plain_fm(tensors: dict[str, Tensor]) -> None:
    if any(key.startswith("ffm.") for key in tensors):
        raise InputError(f"this torchfm file {FIELD_AWARE}")
    if set(tensors) != set(_KEYS):
        # DeepFM and its kin hold these three tensors too, and would score wrongly without their others.
        extra = sorted(set(tensors) - set(_KEYS))
        fault = f"holds {quote(extra[0])}" if extra else f"lacks {min(set(_KEYS) - set(tensors))}"
        raise InputError(f"the file {fault}. A FactorizationMachineModel has exactly {', '.join(_KEYS)}")
    bias, linear, factors = (tensors[key].shape for key in _KEYS)
    if bias != [1] or len(factors) != 2 or linear != [factors[0], 1]:
        raise InputError(f"byte 8: expected the shapes [1], [n, 1] and [n, k], found {bias}, {linear} and {factors}")


def fields(sizes: Sequence[int]) -> Vocabulary:
    """Fields `f0`, `f1`, … whose values are ids. An id past its field is unseen: it never reads the next field."""
    categories, first_row = [], 0
    for index, size in enumerate(sizes):
        ids = GrowingTexts()
        for start in range(0, size, _IDS_AT_ONCE):
            ids.add(Texts.of(map(str, range(start, min(size, start + _IDS_AT_ONCE)))))
        categories.append(Categories(f"f{index}", ids.texts(), first_row))
        first_row += size
    return from_fields(categories)
