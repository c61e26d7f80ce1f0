"""Several floats as one value in a kernel, which the compiler keeps in the host's vector registers.

Left to itself, LLVM spends longer setting up a loop over k factors than summing, or runs it one float at a time.
Vectors of one type have +, -, * and /. Only kernels can use them. Bounds are checked only under NUMBA_BOUNDSCHECK=1.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol, Self

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model
from numpy.typing import NDArray

from fmserve.kernels.intrinsics import call_function, checked_address, repeat

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def _register_floats() -> int:
    """How many float32 fit in all the vector registers of the processor that kernels are compiled for."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    if "+avx512f" in features.split(","):
        return 32 * 16
    if "+avx" in features.split(","):
        return 16 * 8
    return 32 * 4 if triple.startswith(("aarch64", "arm64")) else 16 * 4


REGISTER_FLOATS = _register_floats()


class Vector(Protocol):
    def __add__(self, other: Self) -> Self: ...

    def __sub__(self, other: Self) -> Self: ...

    def __mul__(self, other: Self) -> Self: ...

    def __truediv__(self, other: Self) -> Self: ...


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, width: int) -> None:
        super().__init__(f"Vector({element}, {width})")
        self.element, self.width = element, width


def _model(manager: Any, vector: _VectorType) -> Any:
    element = manager.lookup(vector.element).get_value_type()
    return models.PrimitiveModel(manager, vector, ir.VectorType(element, vector.width))


register_model(_VectorType)(_model)


def vector_makers(
    element: type[np.floating], width: int
) -> tuple[Callable[[Any], Vector], Callable[[NDArray[np.floating], int, int | None], Vector]]:
    """`splat` and `load`, which make Vectors of this type. All else takes the type from the Vector that it is given.

    `splat(number)` repeats a number. `load(array, index, count)` reads from an index into the array as if it were
    flat, and widens the floats if need be. Elements past the count are zero, and a count of None reads them all.
    """
    vector = _VectorType(numba.from_dtype(np.dtype(element)), width)

    def splat(_: Any, number: Any) -> Any:
        return vector(vector.element), lambda _, builder, signature, arguments: repeat(builder, arguments[0], width)

    def load(_: Any, array: Any, index: Any, count: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address, mask = _locate(context, builder, signature, arguments, width)
            stored = ir.VectorType(context.get_data_type(array.dtype), width)
            if mask is None:
                loaded = builder.load(address, align=4)
            else:
                name = f"llvm.masked.load.{_suffix(array.dtype, width)}.p0"
                loaded = call_function(builder, name, stored, [address, _INT32(1), mask, stored(None)])
            return loaded if array.dtype == vector.element else builder.fpext(loaded, context.get_value_type(vector))

        return vector(array, types.int64, _count_type(count)), generate

    return intrinsic(splat), intrinsic(load)


def _count_type(count: Any) -> Any:
    return count if count == types.none else types.int64


def _suffix(element: Any, width: int) -> str:
    """How LLVM names a vector type in the names of its functions."""
    return f"v{width}f{element.bitwidth}"


def _locate(context: Any, builder: Any, signature: Any, arguments: Any, width: int) -> tuple[Any, Any]:
    """The address for an array, an index and a count, and the mask of the elements to touch, or None for all."""
    array_type, (array, index, count) = signature.args[0], arguments[:3]
    touched, mask = _INT64(width), None
    if signature.args[2] != types.none:
        touched = builder.select(builder.icmp_signed("<", count, touched), count, touched)
        mask = builder.icmp_signed("<", ir.VectorType(_INT64, width)(list(range(width))), repeat(builder, count, width))
    element = context.get_data_type(array_type.dtype)
    address = checked_address(context, builder, array_type, array, element, index, touched)
    return builder.bitcast(address, ir.VectorType(element, width).as_pointer()), mask


def _store(_: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, mask = _locate(context, builder, signature, arguments, vector.width)
        value = arguments[3] if array.dtype == vector.element else builder.fptrunc(arguments[3], address.type.pointee)
        if mask is None:
            builder.store(value, address, align=4)
        else:
            name = f"llvm.masked.store.{_suffix(array.dtype, vector.width)}.p0"
            call_function(builder, name, ir.VoidType(), [value, address, _INT32(1), mask])

    return types.none(array, types.int64, _count_type(count), vector), generate


def _total(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name, element = f"llvm.vector.reduce.fadd.{_suffix(vector.element, vector.width)}", arguments[0].type.element
        return call_function(builder, name, element, [element(0), arguments[0]])

    return vector.element(vector), generate


def _total_by_pairs(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        terms = [builder.extract_element(arguments[0], _INT32(index)) for index in range(vector.width)]
        while len(terms) > 1:
            terms = [builder.fadd(a, b) for a, b in zip(terms[::2], terms[1::2], strict=True)]
        return terms[0]

    return vector.element(vector), generate


def _sqrt(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call_function(
            builder, f"llvm.sqrt.{_suffix(vector.element, vector.width)}", arguments[0].type, arguments
        )

    return vector(vector), generate


def _multiply_add(_: Any, one: Any, other: Any, addend: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call_function(builder, f"llvm.fmuladd.{_suffix(one.element, one.width)}", arguments[0].type, arguments)

    return one(one, one, one), generate


def _positive_part(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zeros = arguments[0].type(None)
        return builder.select(builder.fcmp_ordered("<", arguments[0], zeros), zeros, arguments[0])

    return vector(vector), generate


def _clamp(_: Any, vector: Any, limit: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, high, low = arguments[0], arguments[1], builder.fneg(arguments[1])
        value = builder.select(builder.fcmp_ordered("<", value, high), value, high)
        return builder.select(builder.fcmp_ordered(">", value, low), value, low)

    return vector(vector, vector), generate


def _nonzero_bits(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_nonzero = builder.fcmp_unordered("!=", arguments[0], arguments[0].type(None))
        return builder.zext(builder.bitcast(is_nonzero, ir.IntType(vector.width)), _INT64)

    return types.int64(vector), generate


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    class Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, operands: Any, _: Any) -> Any:
            one, other = operands
            return one(one, one) if isinstance(one, _VectorType) and one == other else None

    infer_global(operation)(Typing)
    lower_builtin(operation, _VectorType, _VectorType)(
        lambda _, builder, signature, arguments: getattr(builder, instruction)(*arguments)
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")

# Takes what `load` does, and a Vector, which it narrows if need be. Elements past the count are not stored.
store: Callable[[NDArray[np.floating], int, int | None, Vector], None] = intrinsic(_store)
sqrt: Callable[[Vector], Vector] = intrinsic(_sqrt)
# one * other + addend. The compiler never reorders a chain of these, as it may one of `+`.
multiply_add: Callable[[Vector, Vector, Vector], Vector] = intrinsic(_multiply_add)
positive_part: Callable[[Vector], Vector] = intrinsic(_positive_part)
clamp: Callable[[Vector, Vector], Vector] = intrinsic(_clamp)  # To between the second and its negative.
nonzero_bits: Callable[[Vector], int] = intrinsic(_nonzero_bits)  # Bit i says whether element i is not zero.
total: Callable[[Vector], float] = intrinsic(_total)
# Adds neighbours first, where `total` adds halves. The order decides the last bits of trained weights.
total_by_pairs: Callable[[Vector], float] = intrinsic(_total_by_pairs)
