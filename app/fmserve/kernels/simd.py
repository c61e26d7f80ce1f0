"""Sixteen float64 numbers as one value in a kernel, which the compiler keeps in the host's vector registers.

A loop over k factors, with k unknown when it is compiled, spends longer setting up than summing. Only kernels can use
these, and they do not check bounds.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

LANES = 16
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FLAGS = ["reassoc", "contract"]


class Lanes(Protocol):
    def __add__(self, other: Self) -> Self: ...

    def __mul__(self, other: Self) -> Self: ...


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES_TYPE = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, lanes_type: models.PrimitiveModel(manager, lanes_type, _VECTOR))


def _broadcast(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), LANES)(None))


def _masked(name: str, context: Any, builder: Any, signature: Any, arguments: Any, stored: Any = None) -> Any:
    """Load or store at `arguments`: a flat array, an index, and how many lanes from there to touch."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    element, bits = context.get_data_type(signature.args[0].dtype), signature.args[0].dtype.bitwidth
    vector = ir.VectorType(element, LANES)
    address = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
    lane_numbers = ir.VectorType(ir.IntType(64), LANES)(list(range(LANES)))
    place = [address, ir.IntType(32)(1), builder.icmp_signed("<", lane_numbers, _broadcast(builder, arguments[2]))]
    operands, result = ([*place, vector(None)], vector) if stored is None else ([stored, *place], ir.VoidType())
    function_type = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.masked.{name}.v{LANES}f{bits}.p0")
    return builder.call(function, operands)


def _splat(_: Any, value: Any) -> Any:
    return _LANES_TYPE(types.float64), lambda context, builder, signature, arguments: _broadcast(builder, arguments[0])


def _load(_: Any, array: Any, index: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        loaded = _masked("load", context, builder, signature, arguments)
        return loaded if loaded.type == _VECTOR else builder.fpext(loaded, _VECTOR)

    return _LANES_TYPE(array, types.int64, types.int64), generate


def _store(_: Any, array: Any, index: Any, count: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _masked("store", context, builder, signature, arguments, arguments[3])

    return types.none(array, types.int64, types.int64, _LANES_TYPE), generate


def _total(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), _VECTOR])
        function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.vector.reduce.fadd.v{LANES}f64")
        return builder.call(function, [ir.DoubleType()(0), arguments[0]], fastmath=_FLAGS)

    return types.float64(_LANES_TYPE), generate


def _define(operation: Any, instruction: str) -> None:
    def apply(_: Any, one: Any, other: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=_FLAGS)

        return _LANES_TYPE(_LANES_TYPE, _LANES_TYPE), generate

    compiled = intrinsic(apply)
    overload(operation)(lambda one, other: (lambda one, other: compiled(one, other)) if one == _LANES_TYPE else None)


_define(operator.add, "fadd")
_define(operator.mul, "fmul")

splat: Callable[[float], Lanes] = intrinsic(_splat)
# These take an array, an index into it as if it were flat, and a count. Lanes past the count are zero, or not stored.
load: Callable[[NDArray[np.floating], int, int], Lanes] = intrinsic(_load)
store: Callable[[NDArray[np.float64], int, int, Lanes], None] = intrinsic(_store)
total: Callable[[Lanes], float] = intrinsic(_total)
