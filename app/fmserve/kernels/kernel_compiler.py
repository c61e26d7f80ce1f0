"""Numba's compiler, less the work that is wasted on kernels and their parts.

Numba optimises every function alone, then again with a copy of all that it calls, and turns that into machine code, at
each level of calls. A part only ever runs as the copy inside a kernel, so here it is only tidied, and the whole kernel
is optimised once. This overrides private methods of Numba, because a first compile takes about half as long.
"""

from typing import Any

from llvmlite.binding import create_new_module_pass_manager
from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

# They look for whole-array expressions, closures and `with`, which no kernel has.
_IDLE_PASSES = typed_passes.NopythonRewrites, untyped_passes.InlineClosureLikes, untyped_passes.WithLifting


class _NoMachineCode:
    def set_env(self, *_: Any) -> None:
        """Numba would write into the part's own machine code."""


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        passes = create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._codegen._pass_builder())


class _PartLibrary(_KernelLibrary):
    codegen = _NoMachineCode()

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        library = _PartLibrary if self.state.flags.no_cpython_wrapper else _KernelLibrary
        self.state.library = library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0] not in _IDLE_PASSES]
        pipeline.finalize()
        return [pipeline]
