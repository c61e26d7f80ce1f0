"""`python -m fmserve.kernels.compile_all` compiles every kernel, so that no later process waits for one.

With the names of modules, it is one of the helpers that `compile_queue` starts.
"""

import contextlib
import importlib
import sys
from pathlib import Path

from fmserve.kernels import compile_queue

_PACKAGE = Path(__file__).parents[1]


def compile_all() -> None:
    compile_queue.defer_compiling()
    for file in sorted(_PACKAGE.rglob("*.py")):
        if "\n@kernel\n" in file.read_text(encoding="utf-8"):
            with contextlib.suppress(ModuleNotFoundError):  # It needs the `train` extra.
                importlib.import_module(".".join(file.relative_to(_PACKAGE.parent).with_suffix("").parts))
    compile_queue.stop_deferring()


if __name__ == "__main__":
    if modules := sys.argv[1:]:
        compile_queue.help_with(modules)
    else:
        compile_all()
