"""The few machine operations that Numba has no spelling for. Only kernels can call them, and none checks bounds.

Words are little-endian, as on every processor that Numba supports.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

_BYTE_POINTER = ir.IntType(8).as_pointer()


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address `arguments[1]` bytes into the array `arguments[0]`."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _BYTE_POINTER), [arguments[1]])


def _loader(stored: Any, result: Any) -> Any:
    def load(_: Any, array: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = _address(context, builder, signature, arguments)
            value = builder.load(builder.bitcast(address, context.get_value_type(stored).as_pointer()), align=1)
            return context.cast(builder, value, stored, result)

        return result(array, types.int64), generate

    return intrinsic(load)


def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for_reading, into_every_cache, as_data = int32(0), int32(3), int32(1)
        address = _address(context, builder, signature, arguments)
        builder.call(function, [address, for_reading, into_every_cache, as_data])

    return types.none(array, types.int64), generate


def _trailing_zeros(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), generate


def _strtod(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.DoubleType(), [_BYTE_POINTER, _BYTE_POINTER])
        function = cgutils.get_or_insert_function(builder.module, function_type, "strtod")
        return builder.call(function, [_address(context, builder, signature, arguments), _BYTE_POINTER(None)])

    return types.float64(array, types.int64), generate


# Each of these takes an array and an offset in bytes.
byte_at: Callable[[NDArray[Any], int], int] = _loader(types.uint8, types.int64)
int32_at: Callable[[NDArray[Any], int], int] = _loader(types.int32, types.int64)
word_at: Callable[[NDArray[Any], int], np.uint64] = _loader(types.uint64, types.uint64)
prefetch: Callable[[NDArray[Any], int], None] = intrinsic(_prefetch)
strtod: Callable[[NDArray[Any], int], float] = intrinsic(_strtod)

trailing_zeros: Callable[[np.uint64], int] = intrinsic(_trailing_zeros)
