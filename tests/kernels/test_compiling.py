import os
import subprocess
import sys

BOUNDS = """
import numpy as np
from fmserve.kernels.compiling import WritableFloats, kernel
from fmserve.kernels.intrinsics import byte_at, int32_at, word_at
from fmserve.kernels.simd import store, total, vector_makers

splat, load = vector_makers(np.float32, 8)

@kernel
def touch(array: WritableFloats, way: int, at: int) -> float:
    if way == 0: return byte_at(array, at)
    if way == 1: return int32_at(array, at)
    if way == 2: return word_at(array, at)
    if way == 3: return total(load(array, at, None))
    if way == 4: return total(load(array, at, 3))
    if way == 5: return total(load(array, at, 99))
    if way == 6: store(array, at, None, splat(1))
    if way == 7: store(array, at, 3, splat(1))
    return 0.0

def is_allowed(way, at):
    try:
        touch(np.zeros(30, np.float32)[10:20], way, at)
    except IndexError:
        return False
    return True

for way in range(8):
    allowed = [at for at in range(-2, 42) if is_allowed(way, at)]
    print(f"{allowed[0]}-{allowed[-1]}")
"""


def run(folder, *arguments, **settings):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")} | settings
    command = [sys.executable, "-B", *arguments]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True, timeout=120).split()


def test_an_edit_to_inlined_code_in_another_folder_is_compiled(tmp_path):
    for folder in ("scratch", "scratch/near", "scratch/far"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "__init__.py").touch()
    (tmp_path / "scratch/near/outer.py").write_text(
        "from fmserve.kernels.compiling import kernel\nfrom scratch.far.inner import part\n"
        "@kernel\ndef whole(x: int) -> int:\n    return part(x)\n"
    )

    def result_and_cache_hits(factor):
        (tmp_path / "scratch/far/inner.py").write_text(
            f"from fmserve.kernels.compiling import inline\n@inline\ndef part(x):\n    return {factor} * x\n"
        )
        return run(tmp_path, "-c", "from scratch.near.outer import whole; print(whole(7), len(whole.stats.cache_hits))")

    assert [result_and_cache_hits(factor) for factor in (2, 2, 3)] == [["14", "0"], ["14", "1"], ["21", "0"]]


def test_loads_and_stores_outside_an_array_raise_under_bounds_checks(tmp_path):
    (tmp_path / "bounds").mkdir()
    (tmp_path / "bounds/__init__.py").write_text(BOUNDS)
    allowed = run(tmp_path, "-c", "import bounds", NUMBA_BOUNDSCHECK="1")
    assert allowed == ["0-39", "0-36", "0-32", "0-2", "0-7", "0-2", "0-2", "0-7"]


DEFERRED = """
import pathlib, time
from fmserve.kernels import compile_queue
compile_queue.defer_compiling()
compile_queue.usable_cores = lambda: 2
from queued.large import quadruple
from queued.small import double, negate

# This process takes the larger module first. Hold it up until its helper has compiled the other.
compile_large = quadruple.compile
def compile_late(signature):
    while not list(pathlib.Path().glob("queued/__pycache__/small.negate*.nbc")):
        time.sleep(0.05)
    compile_large(signature)
quadruple.compile = compile_late

print(len(double.overloads), quadruple(5), len(negate.overloads), len(negate.stats.cache_hits))
try:
    negate("five")
except TypeError:
    print("refused")
"""


def test_deferred_kernels_are_shared_with_a_helper_at_the_first_call(tmp_path):
    (tmp_path / "queued").mkdir()
    (tmp_path / "queued/__init__.py").touch()
    start = "from fmserve.kernels.compiling import kernel\n"
    define = "@kernel\ndef {}(x: int) -> int:\n    return {}\n".format
    (tmp_path / "queued/small.py").write_text(start + define("double", "2 * x") + define("negate", "-x"))
    (tmp_path / "queued/large.py").write_text(
        start + "from queued.small import double\n" + define("quadruple", "double(double(x))")
    )
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    assert run(tmp_path, "-c", DEFERRED, PYTHONPATH=path) == ["0", "20", "1", "1", "refused"]
    # Now that the cache has them all, only the one that is called is loaded.
    assert run(tmp_path, "-c", DEFERRED, PYTHONPATH=path) == ["0", "20", "0", "0", "refused"]
