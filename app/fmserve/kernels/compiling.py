"""How kernels are compiled: once, at import, for the types that their annotations state.

A kernel releases the GIL and cannot allocate: its caller owns every array, outputs included. Arrays are bounds-checked
only under NUMBA_BOUNDSCHECK=1, so whatever indexes one is checked when it is loaded or read.
"""

import contextlib
import functools
import gc
import hashlib
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin, get_type_hints

import numba
import numpy as np
from numba import types
from numpy.typing import DTypeLike, NDArray

from fmserve.kernels.part_compiler import PartCompiler

Function = TypeVar("Function", bound=Callable[..., Any])
Scalar = TypeVar("Scalar", bound=np.generic)


def array_type(dtype: DTypeLike, dimensions: int = 1, *, writable: bool = False) -> Any:
    return types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=not writable)


# A plain name is read-only, as a mapped file is. A writable array may be passed for one, except inside a NamedTuple.
Bytes = Annotated[NDArray[np.uint8], array_type(np.uint8)]
Ints = Annotated[NDArray[np.int32], array_type(np.int32)]
Longs = Annotated[NDArray[np.int64], array_type(np.int64)]
Words = Annotated[NDArray[np.uint64], array_type(np.uint64)]
Floats = Annotated[NDArray[np.float32], array_type(np.float32)]
Doubles = Annotated[NDArray[np.float64], array_type(np.float64)]
IntMatrix = Annotated[NDArray[np.int32], array_type(np.int32, 2)]
FloatMatrix = Annotated[NDArray[np.float32], array_type(np.float32, 2)]
DoubleMatrix = Annotated[NDArray[np.float64], array_type(np.float64, 2)]
WritableBytes = Annotated[NDArray[np.uint8], array_type(np.uint8, writable=True)]
WritableInts = Annotated[NDArray[np.int32], array_type(np.int32, writable=True)]
WritableLongs = Annotated[NDArray[np.int64], array_type(np.int64, writable=True)]
WritableWords = Annotated[NDArray[np.uint64], array_type(np.uint64, writable=True)]
WritableFloats = Annotated[NDArray[np.float32], array_type(np.float32, writable=True)]
WritableDoubles = Annotated[NDArray[np.float64], array_type(np.float64, writable=True)]
WritableDoubleMatrix = Annotated[NDArray[np.float64], array_type(np.float64, 2, writable=True)]

Arrays = Mapping[str, NDArray[Any]]
Layout = Mapping[str, tuple[type[np.generic], int]]  # Each array's type and number of dimensions.

_OPTIONS = {
    # Sums may be reordered, so that they vectorise. Full fastmath would also remove checks for NaN.
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    # Without its runtime, Numba does not count references to arrays at every inlined call.
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}


def read_only(array: NDArray[Any], dtype: type[Scalar]) -> NDArray[Scalar]:
    """`array` as kernels take it. It is copied only if its type or layout differs."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def inline(function: Function) -> Function:
    """A part of a kernel, compiled into each of its callers. Python cannot call it."""
    return _part(function, is_inline=True)


def subroutine(function: Function) -> Function:
    """As `inline`, for a large part: its callers share one copy, and so compile much sooner."""
    return _part(function, is_inline=False)


def _part(function: Function, *, is_inline: bool) -> Function:
    part = numba.njit(forceinline=is_inline, no_cpython_wrapper=True, pipeline_class=PartCompiler, **_OPTIONS)(function)
    # Numba would compile it anew for each constant that it is called with.
    resolve = part.get_call_template
    part.get_call_template = lambda arguments, keywords: resolve(tuple(map(types.unliteral, arguments)), keywords)
    return cast(Function, part)


def kernel(function: Function) -> Function:
    """A compiled function for Python to call. Arguments of other types are refused, never compiled for."""
    hints = get_type_hints(function, include_extras=True)
    signature = tuple(_numba_type(hint) for name, hint in hints.items() if name != "return")
    # Numba's cache watches only the function's own file. A name that changes with every file that it can draw on
    # keeps a stale callee or constant from being loaded.
    function.__qualname__ += "_" + _cache_key(function.__module__)
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # No folder is writable, so every start compiles.
        compiled.enable_caching()
    with _collector_paused():
        compiled.compile(signature)
    compiled.disable_compile()
    if compiled.stats.cache_misses:
        _explain_the_wait()
    return cast(Function, compiled)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """The compiler makes millions of objects, and collecting them as it goes takes a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@functools.cache
def _explain_the_wait() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("Compiling kernels for this processor. It takes up to half a minute, once.", file=sys.stderr)


def _numba_type(hint: Any) -> Any:
    if get_origin(hint) is Annotated:
        return get_args(hint)[1]
    if hint in _SCALARS:
        return _SCALARS[hint]
    members = get_type_hints(hint, include_extras=True).values()
    return types.BaseTuple.from_types([_numba_type(member) for member in members], hint)


# Ruff refuses relative imports, so each gives a full name. Parsing the files would take a tenth of a command's start.
_IMPORT = re.compile(r"^(?:from|import) ([\w.]+)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


@functools.cache
def _cache_key(module: str) -> str:
    """A digest of the module, and of all that it imports from its own package, directly or not."""
    root = Path(sys.modules[module.partition(".")[0]].__path__[0])
    reached, waiting = set(), [_source_file(module, root)]
    while waiting:
        if (file := waiting.pop()) and file not in reached:
            reached.add(file)
            waiting += _imported_files(file, root)
    sources = b"".join(file.read_bytes() for file in sorted(reached))
    # Numba's own key leaves this setting out.
    return hashlib.sha256(sources + bytes([bool(numba.config.BOUNDSCHECK)])).hexdigest()[:16]


def _source_file(module: str, root: Path) -> Path | None:
    """None if the name is not that of a module in the package at `root`."""
    package, *steps = module.split(".")
    files = root.joinpath(*steps, "__init__.py"), root.joinpath(*steps).with_suffix(".py")
    return next(filter(Path.is_file, files), None) if package == root.name else None


@functools.cache
def _imported_files(file: Path, root: Path) -> list[Path | None]:
    names = []
    for module, members in _IMPORT.findall(file.read_text(encoding="utf-8")):
        names += [module, *(f"{module}.{member}" for member in re.findall(r"\w+", members))]
    return [_source_file(name, root) for name in names if name.startswith(root.name)]
