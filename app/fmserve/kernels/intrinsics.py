"""The few machine operations that Numba has no spelling for. Only kernels can call them.

Bounds are checked only under NUMBA_BOUNDSCHECK=1. Words are little-endian, as on every processor that
Numba supports.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

_BYTE, _INT64 = ir.IntType(8), ir.IntType(64)


def call_function(builder: Any, name: str, result: Any, operands: Any) -> Any:
    """Call a function of LLVM or of the C library."""
    function_type = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), operands)


def checked_address(context: Any, builder: Any, array_type: Any, array: Any, unit: Any, index: Any, count: Any) -> Any:
    """The address `index` units into an array. With bounds checks on, `count` units from there must be inside it."""
    parts = context.make_array(array_type)(context, builder, array)
    if numba.config.BOUNDSCHECK and count is not None:
        end = builder.mul(builder.add(index, count), _INT64(context.get_abi_sizeof(unit)))
        is_past = builder.icmp_signed(">", end, builder.mul(parts.nitems, parts.itemsize))
        with cgutils.if_unlikely(builder, builder.or_(builder.icmp_signed("<", index, _INT64(0)), is_past)):
            context.call_conv.return_user_exc(builder, IndexError, ("a load or a store is out of bounds",))
    return builder.gep(builder.bitcast(parts.data, unit.as_pointer()), [index])


def _address(context: Any, builder: Any, signature: Any, arguments: Any, size: Any = None) -> Any:
    """The address `arguments[1]` bytes into the array `arguments[0]`, from which `size` bytes will be read."""
    return checked_address(context, builder, signature.args[0], arguments[0], _BYTE, arguments[1], size)


def _loader(stored: Any, result: Any) -> Any:
    def load(_: Any, array: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = _address(context, builder, signature, arguments, _INT64(stored.bitwidth // 8))
            value = builder.load(builder.bitcast(address, context.get_value_type(stored).as_pointer()), align=1)
            return context.cast(builder, value, stored, result)

        return result(array, types.int64), generate

    return intrinsic(load)


def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        int32 = ir.IntType(32)
        for_reading, into_every_cache, as_data = int32(0), int32(3), int32(1)
        address = _address(context, builder, signature, arguments)
        call_function(builder, "llvm.prefetch.p0", ir.VoidType(), [address, for_reading, into_every_cache, as_data])

    return types.none(array, types.int64), generate


def _trailing_zeros(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), generate


def _store_word(_: Any, array: Any, offset: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, _INT64(8))
        builder.store(arguments[2], builder.bitcast(address, _INT64.as_pointer()), align=1)

    return types.none(array, types.int64, types.uint64), generate


def _high_product(_: Any, one: Any, other: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(arguments[0], wide), builder.zext(arguments[1], wide))
        return builder.trunc(builder.lshr(product, wide(64)), _INT64)

    return types.uint64(types.uint64, types.uint64), generate


def _unquotable_bits(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        each = ir.VectorType(_BYTE, 16)
        address = _address(context, builder, signature, arguments, _INT64(each.count))
        text = builder.load(builder.bitcast(address, each.as_pointer()), align=1)
        is_control_or_ff = builder.icmp_unsigned("<=", builder.add(text, each(1)), each(ord(" ")))
        is_quote, is_backslash = (builder.icmp_unsigned("==", text, each(byte)) for byte in b'"\\')
        found = builder.or_(is_control_or_ff, builder.or_(is_quote, is_backslash))
        return builder.zext(builder.bitcast(found, ir.IntType(each.count)), _INT64)

    return types.uint64(array, types.int64), generate


def _strtod(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, _INT64(1))
        return call_function(builder, "strtod", ir.DoubleType(), [address, address.type(None)])

    return types.float64(array, types.int64), generate


# Each of these takes an array and an offset in bytes.
byte_at: Callable[[NDArray[Any], int], int] = _loader(types.uint8, types.int64)
int32_at: Callable[[NDArray[Any], int], int] = _loader(types.int32, types.int64)
word_at: Callable[[NDArray[Any], int], np.uint64] = _loader(types.uint64, types.uint64)
float32_at: Callable[[NDArray[Any], int], float] = _loader(types.float32, types.float64)
float64_at: Callable[[NDArray[Any], int], float] = _loader(types.float64, types.float64)
store_word: Callable[[NDArray[Any], int, np.uint64], None] = intrinsic(_store_word)
# Bit i says whether byte i of the next 16 is a quote, a backslash, a control character or 0xFF.
unquotable_bits: Callable[[NDArray[Any], int], np.uint64] = intrinsic(_unquotable_bits)
prefetch: Callable[[NDArray[Any], int], None] = intrinsic(_prefetch)
strtod: Callable[[NDArray[Any], int], float] = intrinsic(_strtod)

trailing_zeros: Callable[[np.uint64], int] = intrinsic(_trailing_zeros)
high_product: Callable[[np.uint64, np.uint64], np.uint64] = intrinsic(_high_product)  # The upper 64 of its 128 bits.
