"""From input tensors to a request's `features` and its `candidates` as columns, both in JSON.

This reader takes every valid form, and names every fault. `transcribing.py` does the same for nearly all valid ones,
without a Python object for each value.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Raw, Struct

from fmserve.errors import RequestError, TooLargeError, quote
from fmserve.features.json.python_rows import widen
from fmserve.features.limits import MAX_CANDIDATES, MAX_ROW_ENTRIES

DATATYPES: dict[str, np.dtype[Any]] = {
    "BYTES": np.dtype(object),
    "BOOL": np.dtype(bool),
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
# MLServer's names for how a tensor is to be decoded. With any other, its values are not the field's.
PLAIN_CONTENT_TYPES = ("np", "str", "datetime")
LENGTH_BYTES = 4  # Before each string of a binary tensor.
_NUMBERS_A_STEP = 2048  # A step holds the GIL, and so the event loop, for up to a millisecond.

_Dimension = Annotated[int, Meta(ge=0)]
_JSON_TYPES: dict[str, Any] = {"O": str, "b": bool, "i": int, "u": int, "f": float}  # By a dtype's kind.


class InputParameters(Struct):
    binary_data_size: _Dimension | None = None
    content_type: str | None = None


class Input(Struct, forbid_unknown_fields=True):
    name: str
    shape: list[_Dimension]
    datatype: str
    parameters: InputParameters | None = None
    data: Raw = Raw()


def read_tensors(inputs: Sequence[Input], binary: memoryview) -> tuple[bytes, bytes]:
    """`binary` is what follows the request's JSON. Without a tensor of several rows, `candidates` is empty."""
    if not inputs:
        raise RequestError("give at least one input", ["inputs"])
    rows_of: dict[str, Sequence[Any]] = {}  # Of two inputs with one name, the last counts.
    for tensor in inputs:
        try:
            rows_of[tensor.name], binary = _read_rows(tensor, binary)
        except RequestError as error:
            raise type(error)(f"input {quote(tensor.name)}: {error.cause}") from None
    shared = {name: rows[0] for name, rows in rows_of.items() if len(rows) == 1}
    columns = {name: rows for name, rows in rows_of.items() if len(rows) != 1}
    _check_shapes({tensor.name: tensor.shape for tensor in inputs}, columns)
    if binary:
        raise RequestError(f"{len(binary):,} bytes follow the last input's binary data")
    return msgspec.json.encode(shared), msgspec.json.encode(columns) if columns else b""


def _check_shapes(shapes: Mapping[str, list[int]], columns: Mapping[str, Sequence[Any]]) -> None:
    count = len(next(iter(columns.values()), ()))
    for name, rows in columns.items():
        if len(rows) != count:
            raise RequestError(
                f"input {quote(name)}: its shape must start with 1 or, like an earlier input's, with {count:,}"
            )
    first, *others = shapes.values()
    if others and len(first) == 2 and first[0] == 1 < first[1] and all(shape == first for shape in others):
        raise RequestError(
            f"every input has the shape {first}, which would give one score, for a row with {first[1]:,} values of "
            f"each field. To score {first[1]:,} candidates, send the shape [{first[1]}], with no batch dimension. "
            "If one row is meant, fill one of its lists up with a missing value"
        )


def _read_rows(tensor: Input, binary: memoryview) -> tuple[Sequence[Any], memoryview]:
    """Also returns the rest of `binary`."""
    if tensor.datatype not in DATATYPES:
        raise RequestError(f"the datatype is one of {', '.join(DATATYPES)}, not {quote(tensor.datatype)}")
    if tensor.parameters and tensor.parameters.content_type not in (None, *PLAIN_CONTENT_TYPES):
        raise RequestError(
            f"the content_type {quote(str(tensor.parameters.content_type))} is not decoded here. Send the values "
            "themselves, and lists as the shape [rows, values]"
        )
    if len(tensor.shape) > 2:
        raise RequestError(f"the shape is [rows] or [rows, values], and this one has {len(tensor.shape):,} dimensions")
    count, width = (*tensor.shape, 1, 1)[:2]
    if count > MAX_CANDIDATES or width > MAX_ROW_ENTRIES:
        raise TooLargeError(f"its shape is past the limit of [{MAX_CANDIDATES}, {MAX_ROW_ENTRIES}]")
    if count > 1 and width == 0:  # Its rows would cost the server memory, and the caller no bytes.
        raise RequestError("its rows hold no values: leave it out")
    size = tensor.parameters.binary_data_size if tensor.parameters else None
    if (size is None) == (tensor.data in (Raw(), Raw(b"null"))):
        raise RequestError("give either `data` or the parameter `binary_data_size`")
    dtype = DATATYPES[tensor.datatype]
    if size is None:
        values = _json_values(tensor.data, dtype)
    elif size > len(binary):
        raise RequestError(
            f"it has {size:,} bytes of binary data, and {len(binary):,} are left after Inference-Header-Content-Length"
        )
    else:
        values, binary = _binary_values(binary[:size], dtype, count * width), binary[size:]
    if len(values) != count * width:
        raise RequestError(f"the shape {tensor.shape} needs {count * width:,} values, not {len(values):,}")
    return values if width == 1 else [values[row * width : (row + 1) * width] for row in range(count)], binary


def _json_values(data: Raw, dtype: np.dtype[Any]) -> list[Any]:
    """Each stays as it was written, unless its type is too narrow to hold that."""
    one = _JSON_TYPES[dtype.kind] | None
    try:
        values = msgspec.json.decode(data, type=list[one | list[one]])  # type: ignore[valid-type]
        if values and all(isinstance(row, list) and len(row) == len(values[0]) for row in values):
            data = Raw(
                msgspec.json.encode([item for row in msgspec.json.decode(data, type=list[list[Raw]]) for item in row])
            )
        values = msgspec.json.decode(data, type=list[one])  # type: ignore[valid-type]
        if dtype.kind in "iu":
            np.array([value or 0 for value in values], dtype)
    except (msgspec.ValidationError, OverflowError) as error:
        raise RequestError(f"its data does not fit its datatype: {str(error)[:200]}") from None
    if dtype.kind == "f" and dtype.itemsize < 8:
        with np.errstate(over="ignore"):
            return _numbers(np.array(values, np.float64).astype(dtype))
    return msgspec.json.decode(data, type=list[Raw])


def _binary_values(data: memoryview, dtype: np.dtype[Any], count: int) -> list[Any]:
    if dtype.kind != "O":
        if len(data) != count * dtype.itemsize:
            raise RequestError(f"its shape and datatype need {count * dtype.itemsize:,} bytes, not {len(data):,}")
        return _numbers(np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype))
    strings, at = list[str](), 0
    while at < len(data):
        if len(strings) == count:
            raise RequestError(f"its binary data goes on after the {count:,} strings of its shape")
        start = at + LENGTH_BYTES
        at = start + int.from_bytes(data[at:start], "little")
        if at > len(data):
            raise RequestError(f"string {len(strings)} runs past the end of its binary data")
        try:
            strings.append(str(data[start:at], "utf-8"))
        except UnicodeDecodeError:
            raise RequestError(f"string {len(strings)} is not valid UTF-8") from None
    return strings


def _numbers(array: np.typing.NDArray[Any]) -> list[Any]:
    """msgspec writes NaN as null, which is missing."""
    if np.isinf(array).any():
        raise RequestError("expected finite numbers, or NaN for a missing one")
    values: list[Any] = []
    with np.errstate(invalid="ignore"):
        for start in range(0, len(array), _NUMBERS_A_STEP):
            some = array[start : start + _NUMBERS_A_STEP]
            values += (widen(some) if array.dtype.kind == "f" and array.itemsize < 8 else some).tolist()
    return values
