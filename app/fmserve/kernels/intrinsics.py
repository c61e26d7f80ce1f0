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

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_ZERO_IS_ALLOWED = ir.IntType(1)(0)


def call_function(builder: Any, name: str, result: Any, operands: Any) -> Any:
    """Call a function of LLVM or of the C library."""
    function_type = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), operands)


def repeat(builder: Any, value: Any, width: int) -> Any:
    """A vector of this value."""
    single = builder.insert_element(ir.VectorType(value.type, width)(None), value, _INT32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_INT32, width)(None))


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
        for_reading, into_every_cache, as_data = _INT32(0), _INT32(3), _INT32(1)
        address = _address(context, builder, signature, arguments)
        call_function(builder, "llvm.prefetch.p0", ir.VoidType(), [address, for_reading, into_every_cache, as_data])

    return types.none(array, types.int64), generate


def _bit_counter(count: Callable[[Any, Any], Any]) -> Any:
    def typed(_: Any, word: Any) -> Any:
        return types.int64(types.uint64), lambda _, builder, signature, arguments: count(builder, arguments[0])

    return intrinsic(typed)


def _store_word(_: Any, array: Any, offset: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, _INT64(8))
        builder.store(arguments[2], builder.bitcast(address, _INT64.as_pointer()), align=1)

    return types.none(array, types.int64, types.uint64), generate


def _copy_bytes(_: Any, array: Any, start: Any, end: Any, out: Any, to: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        size = builder.sub(arguments[2], arguments[1])
        place = checked_address(context, builder, out, arguments[3], _BYTE, arguments[4], size)
        cgutils.raw_memcpy(builder, place, _address(context, builder, signature, arguments, size), size, 1)
        return builder.add(arguments[4], size)

    return types.int64(array, types.int64, types.int64, out, types.int64), generate


def _same_bytes(_: Any, array: Any, offset: Any, other: Any, other_offset: Any, length: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        size = arguments[4]
        place = checked_address(context, builder, other, arguments[2], _BYTE, arguments[3], size)
        operands = [_address(context, builder, signature, arguments, size), place, size]
        return builder.icmp_signed("==", call_function(builder, "memcmp", _INT32, operands), _INT32(0))

    return types.boolean(array, types.int64, other, types.int64, types.int64), generate


def _high_product(_: Any, one: Any, other: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(arguments[0], wide), builder.zext(arguments[1], wide))
        return builder.trunc(builder.lshr(product, wide(64)), _INT64)

    return types.uint64(types.uint64, types.uint64), generate


def _byte_matcher(width: int) -> Any:
    def match(_: Any, array: Any, offset: Any, lowest: Any, highest: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            each = ir.VectorType(_BYTE, width)
            address = _address(context, builder, signature, arguments, _INT64(width))
            text = builder.load(builder.bitcast(address, each.as_pointer()), align=1)
            low, high = (repeat(builder, builder.trunc(byte, _BYTE), width) for byte in arguments[2:])
            found = builder.icmp_unsigned("<=", builder.sub(text, low), builder.sub(high, low))
            return builder.zext(builder.bitcast(found, ir.IntType(width)), _INT64)

        return types.int64(array, types.int64, types.int64, types.int64), generate

    return intrinsic(match)


def _as_floats(_: Any, doubles: Any) -> Any:
    floats = doubles.copy(dtype=types.float32)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        old = context.make_array(doubles)(context, builder, arguments[0])
        new = context.make_array(floats)(context, builder)
        shape, strides = cgutils.unpack_tuple(builder, old.shape), cgutils.unpack_tuple(builder, old.strides)
        shape[-1], strides[-1] = builder.add(shape[-1], shape[-1]), _INT64(4)
        data = builder.bitcast(old.data, new.data.type)
        context.populate_array(new, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
        return new._getvalue()

    return floats(doubles), generate


def _strtod(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, _INT64(1))
        return call_function(builder, "strtod", ir.DoubleType(), [address, address.type(None)])

    return types.float64(array, types.int64), generate


def _print_scientific(_: Any, array: Any, offset: Any, places: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        room, places = _INT64(32), builder.trunc(arguments[2], _INT32)
        address = _address(context, builder, signature, arguments, room)
        return builder.sext(cgutils.snprintf(builder, address, room, "%.*e", places, arguments[3]), _INT64)

    return types.int64(array, types.int64, types.int64, types.float64), generate


# Each of these takes an array and an offset in bytes.
byte_at: Callable[[NDArray[Any], int], int] = _loader(types.uint8, types.int64)
int32_at: Callable[[NDArray[Any], int], int] = _loader(types.int32, types.int64)
word_at: Callable[[NDArray[Any], int], np.uint64] = _loader(types.uint64, types.uint64)
float32_at: Callable[[NDArray[Any], int], float] = _loader(types.float32, types.float64)
float64_at: Callable[[NDArray[Any], int], float] = _loader(types.float64, types.float64)
store_word: Callable[[NDArray[Any], int, np.uint64], None] = intrinsic(_store_word)
# Also takes the end of a long span, and another array and offset to copy it to. Returns where the copy ends.
copy_bytes: Callable[[NDArray[Any], int, int, NDArray[Any], int], int] = intrinsic(_copy_bytes)
# Also takes another array and offset, and the length of a long span to compare.
same_bytes: Callable[[NDArray[Any], int, NDArray[Any], int, int], bool] = intrinsic(_same_bytes)
# These also take a lowest and a highest byte, and 0 follows 255. Bit i says whether byte i is in that range.
match_32_bytes: Callable[[NDArray[Any], int, int, int], int] = _byte_matcher(32)
match_64_bytes: Callable[[NDArray[Any], int, int, int], int] = _byte_matcher(64)
prefetch: Callable[[NDArray[Any], int], None] = intrinsic(_prefetch)
strtod: Callable[[NDArray[Any], int], float] = intrinsic(_strtod)
# Also takes up to 20 places and a number, which it writes as C's `%.*e` does. Returns the length.
print_scientific: Callable[[NDArray[Any], int, int, float], int] = intrinsic(_print_scientific)

as_floats: Callable[[NDArray[np.float64]], NDArray[np.float32]] = intrinsic(_as_floats)  # As `view(np.float32)`.
trailing_zeros: Callable[[Any], int] = _bit_counter(lambda builder, word: builder.cttz(word, _ZERO_IS_ALLOWED))
leading_zeros: Callable[[Any], int] = _bit_counter(lambda builder, word: builder.ctlz(word, _ZERO_IS_ALLOWED))
count_bits: Callable[[Any], int] = _bit_counter(lambda builder, word: builder.ctpop(word))
high_product: Callable[[np.uint64, np.uint64], np.uint64] = intrinsic(_high_product)  # The upper 64 of its 128 bits.
