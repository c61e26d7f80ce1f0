"""Hands a kernel a NamedTuple of arrays as one address.

Numba passes a tuple as all its parts, seven numbers for each array: Python unpacks them at every call, and every
function inside the kernel takes them all as arguments. For a large tuple that costs more than scoring an impression
does, and much of the time to compile. Here they are written to memory once, and a kernel loads those that it uses.
"""

from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_getattr_generic, models, register_model, unbox
from numba.np.numpy_support import as_dtype

from fmserve.kernels.compiling import numba_type

Members = TypeVar("Members", bound=tuple[Any, ...])
_WORD = ir.IntType(64)
_dtype_of = cache(as_dtype)


class _AddressType(types.Type):  # type: ignore[misc]
    def __init__(self, tuple_type: Any) -> None:
        super().__init__(f"Address({tuple_type})")
        self.members: dict[str, tuple[Any, int]] = {}  # The type of each, and its first word.
        self.words = 0
        for name, member in zip(tuple_type.fields, tuple_type.types, strict=True):
            if isinstance(member, types.BaseNamedTuple):
                member = _AddressType(member)
            self.members[name] = member, self.words
            self.words += 5 + 2 * member.ndim if isinstance(member, types.Array) else getattr(member, "words", 1)


def address_type(tuple_class: type) -> Any:
    """For a kernel's annotation, as in `Annotated[Workspace, address_type(Workspace)]`."""
    return _AddressType(numba_type(tuple_class))


class _Address:
    def __init__(self, members: tuple[Any, ...], of_type: _AddressType) -> None:
        vars(self).update(zip(of_type.members, members, strict=True))  # This also keeps the arrays alive.
        self._numba_type_ = of_type
        self._words = np.array(_words(members, of_type), np.int64)
        self.address = self._words.ctypes.data


def by_address(members: Members, of_type: Any) -> Members:
    """What to pass a kernel in place of the tuple. It has the same members, and no methods."""
    return cast(Members, _Address(members, of_type))


def _words(value: Any, of_type: Any) -> list[int]:
    """As Numba lays a value out. An array starts with two references, which a kernel never uses."""
    if isinstance(of_type, _AddressType):
        typed = zip(value, of_type.members.values(), strict=True)
        return [word for member, (its_type, _) in typed for word in _words(member, its_type)]
    if not isinstance(of_type, types.Array):
        return [int(np.float64(value).view(np.int64) if of_type == types.float64 else value)]
    is_laid_out = value.flags.c_contiguous and (value.flags.writeable or not of_type.mutable)
    if not is_laid_out or value.ndim != of_type.ndim or value.dtype != _dtype_of(of_type.dtype):
        raise TypeError(f"expected {of_type}, not an array of {value.dtype} with the shape {value.shape}")
    return [0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides]


register_model(_AddressType)(lambda manager, of_type: models.PrimitiveModel(manager, of_type, _WORD.as_pointer()))


@unbox(_AddressType)  # type: ignore[untyped-decorator]
def _unbox(_: Any, wrapper: Any, call: Any) -> Any:
    number = call.pyapi.object_getattr_string(wrapper, "address")
    address = call.pyapi.long_as_voidptr(number)
    call.pyapi.decref(number)
    return NativeValue(call.builder.bitcast(address, _WORD.as_pointer()))


@infer_getattr
class _MemberTypes(AttributeTemplate):  # type: ignore[misc]
    key = _AddressType

    def generic_resolve(self, of_type: _AddressType, name: str) -> Any:
        return of_type.members[name][0] if name in of_type.members else None


@lower_getattr_generic(_AddressType)  # type: ignore[untyped-decorator]
def _load_member(context: Any, builder: Any, of_type: _AddressType, address: Any, name: str) -> Any:
    member, first = of_type.members[name]
    if isinstance(member, _AddressType):
        return builder.gep(address, [_WORD(first)])
    places = iter(range(first, of_type.words))

    def load(part: Any) -> Any:
        if isinstance(part, ir.Aggregate):
            whole = part(None)
            for index, element in enumerate(part.elements):
                whole = builder.insert_value(whole, load(element), index)
            return whole
        is_flag = part == ir.IntType(1)
        place = builder.gep(address, [_WORD(next(places))])
        loaded = builder.load(place if is_flag else builder.bitcast(place, part.as_pointer()))
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))  # No store makes it load this again.
        return builder.trunc(loaded, part) if is_flag else loaded

    return load(context.get_value_type(member))
