"""A catalog's own vocabulary, which gives each of its ads' distinct values a *code*."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fmserve.errors import InputError, RequestError
from fmserve.features.json.encoder import JsonEncoder, JsonRows, capacity_for
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import canonical
from fmserve.features.vocabulary import Categories, Vocabulary, from_fields
from fmserve.features.workspace import BesideAds
from fmserve.kernels.hash_table import Keys, build_hash_table, number_distinct

AdLocator = Callable[[int], str]
BLANK = " "  # What `where` knows a value of nothing but spaces by.
_SPACES = " \t\N{NO-BREAK SPACE}"
_CHUNK_ADS = 1000


class AdValues(NamedTuple):
    """Ad i has the values `keys[indices[starts[i]:starts[i + 1]]]`. A key's group is its column. Keys may repeat."""

    keys: Keys
    indices: NDArray[np.integer]
    starts: NDArray[np.int64]


def encode_ads(
    ads: Texts, vocabulary: Vocabulary, row_count: int, place: AdLocator, unfilled_fields: ArrayLike = ()
) -> Iterator[tuple[slice, JsonEncoder]]:
    """Encode a run of ads at a time, as candidates. Ad j of a run is part j + 1 of the encoder's entries."""
    encoder, capacity, beside_ads = None, 0, BesideAds(unfilled_fields=unfilled_fields)
    for start in range(0, ads.count, _CHUNK_ADS):
        end = min(start + _CHUNK_ADS, ads.count)
        text = b"[" + ads.data[ads.offsets[start] : ads.offsets[end] - 1].tobytes() + b"]"
        if encoder is None or len(text) > capacity:
            capacity = 2 * len(text)
            encoder = JsonEncoder(vocabulary, row_count, capacity_for(capacity, vocabulary), beside_ads=beside_ads)
        try:
            checked = msgspec.json.decode(text.decode(), type=msgspec.Raw)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{place(start)}, or an ad soon after it, is not valid JSON: {error}") from None
        (outcome,) = encoder.encode([JsonRows(candidates=checked)], 1)
        if isinstance(outcome, RequestError):
            ad = int(outcome.place[1]) if outcome.place[1:] else 0
            column = f", column {outcome.place[2]!r}" if outcome.place[2:] else ""
            raise InputError(f"{place(start + ad)}{column}: {outcome.cause}")
        if outcome[0] != end - start:
            raise InputError(f"{place(start)}, or an ad soon after it, is not one JSON object")
        yield slice(start, end), encoder


def read_values(ads: Texts, columns: Sequence[str], place: AdLocator) -> AdValues:
    # Against a vocabulary with no values, the encoder leaves every value's category in its text.
    bare = from_fields([Categories(name, Texts.of([]), 0) for name in columns])
    texts, spans, counts, offset = [], [np.empty((3, 0), np.int64)], [np.zeros(1, np.int32)], 0
    for run, encoder in encode_ads(ads, bare, 0, place):
        part_starts = encoder.workspace.part_starts[1 : run.stop - run.start + 2]
        entries = encoder.workspace.entries[: part_starts[-1]]
        spans.append(np.stack([entries["start"] + np.int64(offset), entries["length"], entries["field"]]))
        counts.append(np.diff(part_starts))
        texts.append(encoder.text)
        offset += len(encoder.text)
    starts, lengths, groups = np.concatenate(spans, axis=1)
    keys = Keys(np.frombuffer(b"".join(texts), np.uint8), starts, starts + lengths, groups.astype(np.int32))
    indices = np.arange(len(starts), dtype=np.int32)
    return _with_unpadded(AdValues(keys, indices, np.concatenate(counts).cumsum(dtype=np.int64)))


def _with_unpadded(values: AdValues) -> AdValues:
    """An ad with " US" also has "US", or `where` would miss it. Models read an ad's JSON, which this leaves alone.

    Key i must be value i.
    """
    text, starts, ends, groups = values.keys
    padded = np.flatnonzero(starts_or_ends_with_space(text, starts, ends))
    if not len(padded):
        return values
    cells = (str(text.data[start:end], "utf-8") for start, end in zip(starts[padded], ends[padded], strict=True))
    plain = canonical(Texts.of(cell.strip(_SPACES) or BLANK for cell in cells))
    offsets = len(text) + plain.offsets
    old_and_added = [text, plain.data], [starts, offsets[:-1]], [ends, offsets[1:]], [groups, groups[padded]]
    return AdValues(
        Keys._make(np.concatenate(both) for both in old_and_added),
        np.insert(values.indices, padded, len(starts) + np.arange(len(padded))),
        values.starts + np.searchsorted(padded, values.starts),
    )


def starts_or_ends_with_space(
    text: NDArray[np.uint8], starts: NDArray[np.int64], ends: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """For each span of a text."""
    found = np.zeros(len(starts), bool)
    for space in map(str.encode, _SPACES):
        for firsts in starts, ends - len(space):
            alike = np.flatnonzero(ends - starts >= len(space))
            for at, byte in enumerate(space):
                alike = alike[text[firsts[alike] + at] == byte]
            found[alike] = True
    return found


def number_values(values: AdValues, columns: Sequence[str]) -> tuple[Vocabulary, int, NDArray[np.int32]]:
    """A vocabulary of the keys that some ad has, its size, and the code for each of `values.indices`."""
    distinct, first = number_distinct(values.keys)
    of_ads, is_used = distinct[values.indices], np.zeros(len(first), bool)
    is_used[of_ads] = True
    (text, starts, ends, groups), first = values.keys, first[is_used]
    used, fields = np.unique(groups[first], return_inverse=True)
    table = build_hash_table(Keys(text, starts[first], ends[first], fields.astype(np.int32)))
    vocabulary = from_fields([Categories(columns[field], Texts.of([]), 0) for field in used])._replace(values=table)
    return vocabulary, len(first), (np.cumsum(is_used, dtype=np.int32) - 1)[of_ads]
