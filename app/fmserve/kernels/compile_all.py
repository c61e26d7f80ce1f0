"""`python -m fmserve.kernels.compile_all` compiles every kernel, so that no later process waits for one."""

import importlib
import pkgutil

import fmserve

if __name__ == "__main__":
    for module in pkgutil.walk_packages(fmserve.__path__, "fmserve."):
        if not module.name.endswith(".__main__"):
            importlib.import_module(module.name)
