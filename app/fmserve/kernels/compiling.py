"""How kernels are compiled: once, for the types that their annotations state, when `compile_queue` says.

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
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import DTypeLike, NDArray

from fmserve.kernels import compile_queue
from fmserve.kernels.kernel_compiler import KernelCompiler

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
WritableIntMatrix = Annotated[NDArray[np.int32], array_type(np.int32, 2, writable=True)]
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
    "pipeline_class": KernelCompiler,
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
    part = numba.njit(forceinline=is_inline, no_cpython_wrapper=True, **_OPTIONS)(function)
    resolve, hints = part.get_call_template, [*map(function.__annotations__.get, function.__code__.co_varnames)]
    part.get_call_template = lambda arguments, keywords: resolve(tuple(map(_as_stated, arguments, hints)), keywords)
    return cast(Function, part)


def _as_stated(given: Any, hint: Any) -> Any:
    """Numba would compile a part anew for each constant, each width of integer, and each array that is writable."""
    given = types.unliteral(given)
    if hint is int and isinstance(given, types.Integer) and given.signed:
        return types.int64
    if isinstance(given, types.Array) and get_origin(hint) is Annotated and not numba_type(hint).mutable:
        return given.copy(readonly=True)
    return given


def kernel(function: Function) -> Function:
    """A compiled function for Python to call. Arguments of other types are refused, never compiled for."""
    hints = get_type_hints(function, include_extras=True)
    signature = tuple(numba_type(hint) for name, hint in hints.items() if name != "return")
    # Numba's cache watches only the function's own file. A name that changes with every file that it can draw on
    # keeps a stale callee or constant from being loaded.
    function.__qualname__ += "_" + _cache_key(function.__module__)
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    try:
        compiled.enable_caching()
    except RuntimeError:  # No folder is writable, so every start compiles.
        _explain_the_wait()
        _compile(compiled, signature)
    else:
        _load_or_queue(compiled, signature)
    return cast(Function, compiled)


def _load_or_queue(compiled: Any, signature: tuple[Any, ...]) -> None:
    cache, module = compiled._cache, compiled.__module__
    if cache._index_key(signature, compiled.targetctx.codegen()) in cache._cache_file._load_index():
        # The usual method first imports all of the compiler, which takes a quarter of a second and 47 MB.
        cache.load_overload, size = cache._load_overload, 0
    else:
        size = sum(len(function.__code__.co_code) for function in _with_parts(compiled.py_func, set()))
        _explain_the_wait()
    lock_file = Path(cache.cache_path, f"{module}_{_cache_key(module)}.lock")
    queued = compile_queue.Uncompiled(module, lock_file, size, functools.partial(_compile, compiled, signature))

    def before_first_call(*_: Any, **__: Any) -> Any:
        compile_queue.compile_for_call(queued)
        return compiled

    def before_first_use_in_a_kernel(*arguments: Any) -> Any:
        queued.compile()
        return compiled.get_call_template(*arguments)

    # Numba calls these methods when it has no code for some arguments. `_compile` puts its own back.
    compiled._compile_for_args, compiled.get_call_template = before_first_call, before_first_use_in_a_kernel
    compile_queue.add(queued)


def _compile(compiled: Any, signature: tuple[Any, ...]) -> None:
    """Or load it from the cache. Afterwards the kernel refuses any other signature."""
    with global_compiler_lock, _collector_paused():
        if not compiled.overloads:
            compiled.compile(signature)
            compiled.disable_compile()
        for method in ("_compile_for_args", "get_call_template"):
            vars(compiled).pop(method, None)


def _with_parts(function: Any, found: set[Any]) -> set[Any]:
    """Add to `found` the function and the compiled functions that it calls, directly or not."""
    found.add(function)
    for name in function.__code__.co_names:
        if (part := getattr(function.__globals__.get(name), "py_func", function)) not in found:
            _with_parts(part, found)
    return found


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


def numba_type(hint: Any) -> Any:
    if get_origin(hint) is Annotated:
        return get_args(hint)[1]
    if hint in _SCALARS:
        return _SCALARS[hint]
    members = get_type_hints(hint, include_extras=True).values()
    return types.BaseTuple.from_types([numba_type(member) for member in members], hint)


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
