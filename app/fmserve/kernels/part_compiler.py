"""Numba's compiler, less the work that is wasted on the parts of a kernel.

Numba optimises every function with a copy of all that it calls, and turns that into machine code, at each level of
calls. A part only ever runs as the copy inside a kernel.

This overrides private methods of Numba, because it cuts a cold compile of all kernels from 78 to 49 seconds of
processor time (importing every module with an empty cache).
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _NoMachineCode:
    def set_env(self, *_: Any) -> None:
        """Numba would write into the part's own machine code."""


class _PartLibrary(JITCodeLibrary):  # type: ignore[misc]
    codegen = _NoMachineCode()
    is_large = False  # A subroutine, or a part that calls one. It is first optimised inside its kernel.

    def _optimize_final_module(self) -> None:
        self.is_large |= any(getattr(callee, "is_large", False) for callee in self._linking_libraries)
        if not self.is_large:
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        self._finalized = True


class PartCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _PartLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.is_large = not self.state.flags.forceinline
        return super().compile_extra(function)
