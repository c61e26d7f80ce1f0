"""NumPy archives of `w0`, `w` and `V`, or of fastFM's `w0_`, `w_` and `V_`. A linear model has no `V`.

`numpy.load` would allocate whatever a header claims, and hold float64 weights whole beside their float32 copy.
"""

import math
import tokenize
import zipfile
import zlib
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fmserve.errors import InputError, quote
from fmserve.features.hashing import Hasher
from fmserve.files import Stream
from fmserve.importers.binary import batches
from fmserve.importers.file_signatures import PYTORCH_PICKLE
from fmserve.importers.hashed_fields import with_hashing
from fmserve.importers.importer import Importer
from fmserve.importers.options import ImportOptions
from fmserve.importers.trainer_rows import libsvm_summed
from fmserve.importers.weights import NOT_A_WEIGHT, ImportedWeights, first_unfit

MYFM = (
    "myFM averages the predictions of many samples, and no single model gives the same scores. "
    "Train one with `fmserve train`, or with libFM's `-method als`"
)
_PLAIN = ("w0", "w", "V")
_LINEAR = ("w0", "w")
_FASTFM = ("w0_", "w_", "V_")
_MAX_DEFLATE_RATIO = 1032
# What zipfile and NumPy's header parser raise on damaged bytes.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    ValueError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    OSError,
)


class _Array(NamedTuple):
    member: zipfile.ZipInfo
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    data_offset: int


def read(stream: Stream, options: ImportOptions) -> ImportedWeights:
    if options.hasher is None:
        return _read_arrays(stream)
    if options.hasher != "sklearn":
        raise InputError(f"--hash takes sklearn, for scikit-learn's FeatureHasher, not {quote(options.hasher)}")
    if options.alternate_sign is None:
        raise InputError(
            "an npz does not record its hasher's alternate_sign. "
            "Give --alternate-sign, which is FeatureHasher's default, or --no-alternate-sign"
        )
    if not options.fields and not options.numeric:
        raise InputError(
            "an npz does not record which fields were hashed. "
            "Give those whose values were strings in --fields A,B, and the numbers and booleans in --numeric A,B"
        )
    hasher = Hasher.SKLEARN_ALTERNATE_SIGN if options.alternate_sign else Hasher.SKLEARN
    return with_hashing(_read_arrays(stream), hasher, [*options.fields, *options.numeric], options.fields, options)


def _read_arrays(stream: Stream) -> ImportedWeights:
    if not stream.seekable():
        raise InputError("an npz keeps its directory at its end, so it cannot come through a pipe")
    try:
        archive = zipfile.ZipFile(stream)
    except _DAMAGE as error:
        raise InputError(
            f"byte {stream.seek(0, 2)}: the file ends without a zip directory, so it is cut short or no npz ({error})"
        ) from None
    with archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        keys = _keys(list(members))
        try:
            arrays = {}
            for key, member in members.items():
                if member.filename.endswith(".npy") or key in keys:
                    with archive.open(member) as data:
                        arrays[key] = _header(key, member, data)
            _expect_shapes(keys, *(arrays[key].shape for key in keys))
            values = []
            for key in keys:
                values.append(_values(archive, key, arrays[key], transposed=key == "V_"))
        except _DAMAGE as error:
            raise InputError(f"byte {members[key].header_offset}: the array {quote(key)} is damaged: {error}") from None

    w0, w, V = values if len(values) == len(_PLAIN) else [*values, np.zeros((len(values[1]), 0), np.float32)]
    if keys == _FASTFM:  # predict_proba is probit under every solver
        return ImportedWeights(
            "fastFM", w0.item(), w.reshape(-1), V, link="probit", link_is_fixed=False, parse_row=libsvm_summed
        )
    return ImportedWeights("npz", w0.item(), w.reshape(-1), V, link_is_fixed=False)


def _keys(names: list[str]) -> tuple[str, ...]:
    if any(name.endswith("data.pkl") for name in names):
        raise InputError(PYTORCH_PICKLE)
    if "V_samples" in names:
        raise InputError(MYFM)
    if sorted(names) == sorted(_LINEAR):  # Beside any other array, V would more likely be misnamed than absent.
        return _LINEAR
    whole = [keys for keys in (_PLAIN, _FASTFM) if set(keys) <= set(names)]
    if len(whole) != 1:
        found = ", ".join(map(quote, names[:10])) or "none"
        raise InputError(
            f"expected the arrays w0, w and V, or only w0 and w, or fastFM's w0_, w_ and V_. Found {found}"
        )
    return whole[0]


def _header(key: str, member: zipfile.ZipInfo, data: IO[bytes]) -> _Array:
    read_header = npy.read_array_header_1_0 if npy.read_magic(data) == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(data)
    if dtype.hasobject:
        raise InputError(
            f"the array {quote(key)} holds pickled objects, and loading a pickle can run code. "
            "Save arrays of plain numbers only, and give names with --vocabulary"
        )
    return _Array(member, shape, fortran_order, dtype, data.tell())


def _expect_shapes(
    keys: tuple[str, ...], w0: tuple[int, ...], w: tuple[int, ...], V: tuple[int, ...] | None = None
) -> None:
    if math.prod(w0) != 1:
        raise InputError(f"{keys[0]} must be one number, and has the shape {list(w0)}")
    if not w or w[1:] not in ((), (1,)) or w[0] < 1:
        raise InputError(f"{keys[1]} must have the shape [n], with n at least 1, and has {list(w)}")
    axis, expected = (1, f"[k, {w[0]}]") if keys == _FASTFM else (0, f"[{w[0]}, k]")
    if V is not None and (len(V) != 2 or V[axis] != w[0]):
        advice = ". Save its transpose" if len(V) == 2 and w[0] in V else ""
        raise InputError(f"{keys[2]} must have the shape {expected} to fit {keys[1]}, and has {list(V)}{advice}")


def _values(archive: zipfile.ZipFile, key: str, array: _Array, transposed: bool) -> NDArray[np.float32]:
    if array.dtype.kind not in "fiu":
        raise InputError(f"{key} must hold real numbers, and holds {array.dtype}")
    count, size = math.prod(array.shape), array.dtype.itemsize
    held = min(array.member.file_size - array.data_offset, array.member.compress_size * _MAX_DEFLATE_RATIO)
    if count * size != held:
        raise ValueError(f"the shape {list(array.shape)} needs {count * size:,} bytes, and there are {held:,}")

    values = np.empty(array.shape[::-1] if transposed else array.shape, np.float32)
    in_file_order = values.T.flat if transposed != array.fortran_order else values.reshape(-1)
    with archive.open(array.member) as data:
        data.read(array.data_offset)
        done = 0
        for step in batches(count, size):
            numbers = np.frombuffer(data.read(step * size), array.dtype, step)
            if (unfit := first_unfit(numbers)) is not None:
                place = np.unravel_index(done + unfit, array.shape, "F" if array.fortran_order else "C")
                raise InputError(f"{key}{[int(i) for i in place] or ''} is {numbers[unfit]}, which is {NOT_A_WEIGHT}")
            in_file_order[done : done + step] = numbers
            done += step
    return values


IMPORTER = Importer(read, what_to_check="--fields, --numeric, --double and --alternate-sign")
