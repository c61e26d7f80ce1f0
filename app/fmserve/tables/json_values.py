"""Many JSON values in one text, taken apart a level at a time, with no Python object for any value.

Numbers keep every digit as it was written, which the JSON readers of Arrow and DuckDB do not promise.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fmserve.errors import InputError
from fmserve.features.text.texts import Texts
from fmserve.tables.arrow import TEXT, Array, from_texts
from fmserve.tables.cell_text import text_of_number, text_of_values
from fmserve.tables.json_kernels import (
    MALFORMED,
    NULL,
    PADDING,
    TOO_MANY_KEYS,
    JsonKeys,
    JsonMembers,
    copy_cells,
    digest_values,
    find_items,
    find_members,
    find_objects,
    group_by_key,
)

_RARE_SPELLINGS = json.JSONDecoder(parse_int=text_of_number, parse_float=text_of_number, parse_constant=text_of_number)


class MalformedJsonError(InputError):
    def __init__(self) -> None:
        super().__init__("a line is not valid JSON")


@dataclass(frozen=True)
class JsonValues:
    """Value i is `text[starts[i]:ends[i]]`. An empty one is absent, and reads as null does."""

    text: NDArray[np.uint8]
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    may_nest: bool = True  # False if no value is a list or an object.

    @classmethod
    def of(cls, *runs: Texts) -> Self:
        """Each text is one value, and all together are under 2 GB."""
        offsets = np.concatenate([[0], *(np.diff(texts.offsets) for texts in runs)]).cumsum(dtype=np.int32)
        return cls(np.concatenate([*(texts.data for texts in runs), PADDING]), offsets[:-1], offsets[1:])

    @classmethod
    def leading_objects(cls, data: bytes) -> tuple[Self, int]:
        """The objects that `data` starts with, each within one line, and where the rest of it starts."""
        text = np.concatenate([np.frombuffer(data, np.uint8), PADDING])
        starts, ends = _room(len(data) // 2, 2)
        count, rest = find_objects(text, starts, ends)
        return cls(text, starts[:count], ends[:count]), rest

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, chosen: NDArray[np.integer] | NDArray[np.bool_] | slice) -> "JsonValues":
        return JsonValues(self.text, self.starts[chosen], self.ends[chosen], self.may_nest)

    def placed(self, places: NDArray[np.integer], count: int) -> "JsonValues":
        """`count` values, which are absent except at these places."""
        starts, ends = np.full((2, count), len(self.text) - len(PADDING), np.int32)
        starts[places], ends[places] = self.starts, self.ends
        return JsonValues(self.text, starts, ends, self.may_nest)

    def kinds(self) -> NDArray[np.uint8]:
        """Each value's first byte."""
        return np.where(self.starts < self.ends, self.text[self.starts], np.uint8(NULL))

    def items(self) -> tuple["JsonValues", NDArray[np.int64]]:
        """The items of all the lists, and where each value's start among them. Other values have none."""
        starts, ends = _room(self._bytes() // 2, 2)
        offsets = np.zeros(len(self) + 1, np.int64)
        if find_items(self.text, self.starts, self.ends, starts, ends, offsets) == MALFORMED:
            raise MalformedJsonError
        return JsonValues(self.text, starts[: offsets[-1]], ends[: offsets[-1]]), offsets

    def members(self) -> Iterator[tuple[str, "JsonValues", NDArray[np.int32]]]:
        """Each key of the objects, its values, and which objects have them. Of a repeated key the last counts."""
        found, most_keys, count = JsonMembers(*_room(self._bytes() // 5, 4)), 16, TOO_MANY_KEYS
        while count == TOO_MANY_KEYS:
            most_keys *= 16
            keys = JsonKeys(np.zeros(2 * most_keys, np.int32), *np.zeros((6, most_keys), np.int32))
            count, key_count = find_members(self.text, self.starts, self.ends, keys, found)
        if count == MALFORMED:
            raise MalformedJsonError
        edges = np.append(0, keys.counts[:key_count].cumsum())
        grouped = JsonMembers(*_room(count, 4))
        group_by_key(found, count, edges.copy(), grouped)
        spellings: dict[str, list[int]] = {}
        for key, name in enumerate(
            JsonValues(self.text, keys.starts, keys.ends).take(slice(key_count)).texts().tolist()
        ):
            spellings.setdefault(name, []).append(key)
        for name, alike in spellings.items():
            chosen: slice | NDArray[np.int64] = slice(edges[alike[0]], edges[alike[0] + 1])
            if len(alike) > 1:  # The key was written with and without escapes.
                every = np.concatenate([np.arange(edges[key], edges[key + 1]) for key in alike])
                last_first = every[np.argsort(-grouped.starts[every])]
                chosen = last_first[np.unique(grouped.parents[last_first], return_index=True)[1]]
            may_nest = len(alike) > 1 or bool(keys.has_nested[alike[0]])
            yield (
                name,
                JsonValues(self.text, grouped.starts[chosen], grouped.ends[chosen], may_nest),
                grouped.parents[chosen],
            )

    def texts(self) -> Array:
        """What each value means as a cell, as in `cell_text.py`. None of them may be a list or an object."""
        texts, is_rare = self._copied()
        if not is_rare.any():
            return texts
        rare = texts.filter(is_rare).dictionary_encode()
        try:
            values = _RARE_SPELLINGS.decode(f"[{','.join(rare.dictionary.tolist())}]")
        except ValueError:
            raise MalformedJsonError from None
        return pc.replace_with_mask(texts, pa.array(is_rare), text_of_values(values, "JSON").take(rare.indices))

    def numbers(self) -> NDArray[np.float64]:
        """NaN stands for null."""
        texts, _ = self._copied()
        try:
            numbers = pc.if_else(self.kinds() == NULL, pa.scalar("nan", TEXT), texts).cast(pa.float64())
        except pa.ArrowInvalid:
            raise MalformedJsonError from None
        return np.asarray(numbers)

    def digests(self) -> NDArray[np.int64]:
        """A hash of each value's bytes."""
        digests = np.empty(len(self), np.int64)
        digest_values(self.text, self.starts, self.ends, digests)
        return digests

    def _bytes(self) -> int:
        return int((self.ends - self.starts).sum())

    def _copied(self) -> tuple[Array, NDArray[np.bool_]]:
        """The cells, and which of them have a rare spelling. Those are still JSON."""
        data, offsets = np.empty(self._bytes() + len(PADDING), np.uint8), np.zeros(len(self) + 1, np.int64)
        is_rare = np.empty(len(self), np.uint8)
        copy_cells(self.text, self.starts, self.ends, data, offsets, is_rare)
        return from_texts(Texts(data, offsets)), is_rare.view(np.bool_)


def _room(most: int, arrays: int) -> list[NDArray[np.int32]]:
    """Only the pages that are written to take memory."""
    return [np.empty(most + 1, np.int32) for _ in range(arrays)]
