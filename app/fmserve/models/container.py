"""An immutable safetensors file of arrays and JSON facts under one checksum. Models and catalogs are such files.

The safetensors library copies arrays as it loads them and does not promise the same bytes for the same content, so
its layout is mapped and written here. The library reads what this writes.
"""

import hashlib
import math
import mmap
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, BinaryIO, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.errors import ModelError
from fmserve.kernels.compiling import Arrays, Layout

Facts = TypeVar("Facts")

NEWEST_FORMAT = 3  # New files are written in it. Older ones are read, and keep their format and so their version.
VERSION_DIGITS = 12
TRAINING_PREFIX = "training."  # Of the arrays that only training reads. A file may have any, and a server reads none.
_MAX_HEADER_BYTES = 16 << 20
_ALIGNMENT = 64  # A lookup's bucket is then one cache line, and so is a row of V with 16 factors.
_DTYPES = {
    name: np.dtype(code)
    for name, code in {
        "F64": "<f8",
        "F32": "<f4",
        "U64": "<u8",
        "I64": "<i8",
        "I32": "<i4",
        "U8": "u1",
        "I8": "i1",
    }.items()
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 48)]


class Tensor(msgspec.Struct):
    dtype: str
    shape: list[_Count]
    data_offsets: tuple[_Count, _Count]


@dataclass(frozen=True)
class Container:
    kind: str
    format: int
    facts: str
    arrays: Arrays
    checksum: str
    mapping: mmap.mmap | None = None  # It can be closed once no array is in use.

    @property
    def version(self) -> str:
        return self.checksum[:VERSION_DIGITS]

    def verify(self) -> None:
        if _checksum(self.kind, self.format, self.facts, self.arrays) != self.checksum:
            raise ModelError("its checksum does not match its content, so the file is damaged")

    def write(self, file: BinaryIO) -> None:
        metadata = {"fmserve": self.kind, "format": str(self.format), "checksum": self.checksum, "facts": self.facts}
        header: dict[str, object] = {"__metadata__": metadata}
        # The format allows no gaps. Whole cache lines go first, then wider types, so that everything is aligned.
        ordered = sorted(self.arrays.items(), key=lambda item: (_packing_rank(item[1]), item[0]))
        offset = 0
        for name, array in ordered:
            header[name] = Tensor(_DTYPE_NAMES[array.dtype], list(array.shape), (offset, offset + array.nbytes))
            offset += array.nbytes
        encoded = msgspec.json.encode(header)
        encoded += b" " * (-(8 + len(encoded)) % _ALIGNMENT)
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for _, array in ordered:
            file.write(array.reshape(-1).data)


def read_header(encoded: bytes) -> tuple[dict[str, str], dict[str, Tensor]]:
    """The metadata and the tensors in the JSON of any safetensors file. Raises ValueError if it is damaged."""
    try:
        header = msgspec.json.decode(encoded, type=dict[str, Any])
    except RecursionError as error:
        raise ValueError(str(error)) from None
    metadata = msgspec.convert(header.pop("__metadata__", None) or {}, dict[str, str])
    return metadata, msgspec.convert(header, dict[str, Tensor])


def read_facts(facts: str, facts_type: type[Facts]) -> Facts:
    try:
        return msgspec.json.decode(facts, type=facts_type)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ModelError(f"its description is not valid: {error}") from None


def pack(kind: str, facts: object, arrays: Arrays) -> Container:
    text = msgspec.json.encode(facts, order="deterministic").decode()
    return Container(kind, NEWEST_FORMAT, text, arrays, _checksum(kind, NEWEST_FORMAT, text, arrays))


def map_file(file: BinaryIO, kind: str, layout_for: Callable[[str], Layout]) -> Container:
    """Map a file and check its structure, but not yet its checksum. Nothing may write to it while it is mapped.

    `layout_for` is given the facts, and says which arrays such a file has.
    """
    size = os.fstat(file.fileno()).st_size
    start = os.pread(file.fileno(), 9, 0)
    header_end = 8 + int.from_bytes(start[:8], "little")
    foreign = ModelError(f"it is not an fmserve {kind} (another trainer's model goes through `fmserve import` first)")
    if size == 0:
        raise ModelError("the file is empty")
    if start[8:] != b"{" or header_end > _MAX_HEADER_BYTES:
        raise foreign
    if size < header_end:
        raise ModelError(f"the file is truncated: it ends inside its header, at byte {size:,}")
    try:
        metadata, tensors = read_header(os.pread(file.fileno(), header_end - 8, 8))
    except ValueError as error:
        raise ModelError(f"its header is damaged: {error}") from None
    if metadata.get("fmserve") != kind:
        raise foreign
    if metadata.get("format") not in [str(format) for format in range(1, NEWEST_FORMAT + 1)]:
        raise ModelError(
            f"its format version is {metadata.get('format')!r}, and this release reads up to {NEWEST_FORMAT}. "
            "Upgrade fmserve"
        )
    expected = header_end + max((tensor.data_offsets[1] for tensor in tensors.values()), default=0)
    if size != expected:
        state = "truncated" if size < expected else "too long"
        raise ModelError(f"the file is {state}: it has {size:,} bytes, and its header describes {expected:,}")
    layout = dict(layout_for(metadata.get("facts", "")))
    for name, tensor in tensors.items():
        if name.startswith(TRAINING_PREFIX) and tensor.dtype in _DTYPES:
            layout[name] = _DTYPES[tensor.dtype].type, len(tensor.shape)
    if tensors.keys() != layout.keys():
        raise ModelError(f"it lacks or adds these arrays: {sorted(tensors.keys() ^ layout.keys())}")

    mapping = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
    arrays = {name: _view(mapping, header_end, name, tensors[name], *layout[name]) for name in layout}
    return Container(
        kind, int(metadata["format"]), metadata.get("facts", ""), arrays, metadata.get("checksum", ""), mapping
    )


def _packing_rank(array: NDArray[Any]) -> int:
    return -_ALIGNMENT if array.nbytes % _ALIGNMENT == 0 else -array.itemsize


def _view(
    mapping: mmap.mmap, data_start: int, name: str, tensor: Tensor, scalar: type[np.generic], dimensions: int
) -> NDArray[Any]:
    dtype, (start, end), count = np.dtype(scalar), tensor.data_offsets, math.prod(tensor.shape)
    if tensor.dtype != _DTYPE_NAMES[dtype]:
        raise ModelError(f"array {name} has the type {tensor.dtype!r}, not {_DTYPE_NAMES[dtype]}")
    if len(tensor.shape) != dimensions or count * dtype.itemsize != end - start:
        raise ModelError(
            f"array {name} has the shape {tensor.shape}, not {dimensions} dimensions of {end - start} bytes"
        )
    if (data_start + start) % dtype.itemsize:
        raise ModelError(f"array {name} is not aligned to its type")
    return np.frombuffer(mapping, dtype, count, data_start + start).reshape(tensor.shape)


def _checksum(kind: str, format: int, facts: str, arrays: Arrays) -> str:
    names = sorted(arrays)
    shapes = [(name, _DTYPE_NAMES[arrays[name].dtype], arrays[name].shape) for name in names]
    digest = hashlib.sha256(msgspec.json.encode([kind, format, facts, shapes]))
    for name in names:
        digest.update(arrays[name].reshape(-1).data)
    return digest.hexdigest()
