"""Eight float32 as one value, with +, -, * and /. Only kernels can use it, and nothing here checks bounds.

Left to itself, LLVM runs a loop over k factors one float at a time unless k is in the dozens.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model
from numpy.typing import NDArray

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = LanesType()
register_model(LanesType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _VECTOR))


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    cases = {"cases": [_LANES(_LANES, _LANES)]}
    infer_global(operation)(type(f"Lanes_{instruction}", (ConcreteTemplate,), cases))
    lower_builtin(operation, LanesType, LanesType)(
        lambda _context, builder, _signature, arguments: getattr(builder, instruction)(*arguments)
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


def _load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _LANES(array, types.int64), generate


def _store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.none(array, types.int64, _LANES), generate


def _spread(_: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _LANES(types.float32), generate


def _total(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        terms = [builder.extract_element(arguments[0], ir.IntType(32)(lane)) for lane in range(LANES)]
        while len(terms) > 1:
            terms = [builder.fadd(a, b) for a, b in zip(terms[::2], terms[1::2], strict=True)]
        return terms[0]

    return types.float32(_LANES), generate


def _sqrt(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(_VECTOR, [_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.sqrt.v{LANES}f32")
        return builder.call(function, arguments)

    return _LANES(_LANES), generate


# `load` and `store` take an array and the index of the first float.
load: Callable[[NDArray[np.float32], int], Any] = intrinsic(_load)
store: Callable[[NDArray[np.float32], int, Any], None] = intrinsic(_store)
spread: Callable[[Any], Any] = intrinsic(_spread)
total: Callable[[Any], float] = intrinsic(_total)
sqrt: Callable[[Any], Any] = intrinsic(_sqrt)
