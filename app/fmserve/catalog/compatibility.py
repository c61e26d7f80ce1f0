"""Whether a catalog suits a model. The commands and the servers both decide it here, so they cannot disagree."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.catalog.ad_columns import AdLocator, Column, spans
from fmserve.catalog.ad_json import write_ads
from fmserve.catalog.catalog import Catalog
from fmserve.errors import InputError
from fmserve.features.json.encoder import JsonEncoder, JsonRows, capacity_for
from fmserve.features.text.texts import Texts
from fmserve.features.workspace import BesideAds, Capacity
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.model import Model

_MOST_FIELDS_COMPARED = 10_000
_CHUNK_ADS = 1000
_SHORT_AD_BYTES = 2000


def why_unsuited(catalog: Catalog, model: Model) -> str | None:
    """Names the first ad or column at fault. `build_table` raises InputError in just these cases, in these words."""
    try:
        count_unseen(catalog, model)
    except InputError as error:
        return str(error)
    return None


def count_unseen(catalog: Catalog, model: Model, place: AdLocator | None = None) -> NDArray[np.int64]:
    """For each of the model's fields, how many of the ads' values it has not seen. Raises as `encode_for_model` does.

    Short ads pass every limit, so each distinct value need be encoded only once. After a fault, all the ads are,
    as they are for a model that takes exact texts, which the catalog's distinct values are not.
    """
    _check_spelling(catalog.columns(), model)
    if np.diff(catalog.ads.offsets).max(initial=0) <= _SHORT_AD_BYTES and not model.vocabulary.has_exact_texts:
        with suppress(InputError):
            ads, times = _one_ad_a_value(catalog, model)
            return _count_unseen(_encode(ads, model, np.arange(len(model.vocabulary.fields)), str), times, model)
    return _count_unseen(encode_for_model(catalog, model, place), np.ones(len(catalog), np.int64), model)


def _one_ad_a_value(catalog: Catalog, model: Model) -> tuple[Texts, NDArray[np.int64]]:
    """An ad for each distinct value in the model's fields, and how many of the catalog's ads have that value."""
    by_field = catalog.vocabulary.values.stored_keys().by_group(len(catalog.columns()))
    columns, codes, count = {}, [np.empty(0, np.int32)], 0
    for name, values in zip(catalog.columns(), by_field, strict=True):
        if model.vocabulary.names.find(name) != ABSENT:
            items, (text, starts, ends, _) = np.arange(len(values), dtype=np.int32), values.as_keys()
            places, offsets = spans(starts, ends)
            columns[name], count = (
                Column(Texts(text[places], offsets), items, items + np.int32(count)),
                count + len(items),
            )
            codes.append(values.numbers)
    times = np.zeros(catalog.code_count, np.int64)
    np.add.at(times, catalog.codes, 1)
    return write_ads(columns, count), times[np.concatenate(codes)]


def _count_unseen(
    runs: Iterator[tuple[slice, JsonEncoder]], times: NDArray[np.int64], model: Model
) -> NDArray[np.int64]:
    unseen = np.zeros(len(model.vocabulary.fields), np.int64)
    for run, encoder in runs:
        starts = encoder.workspace.part_starts[1 : run.stop - run.start + 2]
        entries = np.flatnonzero(encoder.workspace.entries["unseen"][: starts[-1]])
        np.add.at(
            unseen, encoder.workspace.entries["field"][entries], times[run][starts.searchsorted(entries, "right") - 1]
        )
    return unseen


def given_fields(catalog: Catalog, model: Model) -> NDArray[np.int32]:
    """The model's fields that the catalog gives, in rising order."""
    columns = [*catalog.columns(), *(catalog.empty_string_columns if model.vocabulary.has_exact_texts else ())]
    found = map(model.vocabulary.names.find, columns)
    return np.array(sorted(field for field in found if field != ABSENT), np.int32)


def encode_for_model(
    catalog: Catalog, model: Model, place: AdLocator | None = None
) -> Iterator[tuple[slice, JsonEncoder]]:
    """Encode a run of ads at a time, as candidates. Ad j of a run is part j + 1 of the encoder's entries.

    The rows for missing values are filled in. Raises InputError if the catalog does not suit.
    """
    _check_spelling(catalog.columns(), model)
    others = np.delete(np.arange(len(model.vocabulary.fields)), given_fields(catalog, model))
    return _encode(catalog.ads, model, others, place or catalog.place, not catalog.keeps_empty_strings)


def _encode(
    ads: Texts, model: Model, unfilled: NDArray[np.intp], place: AdLocator, drops_empty_strings: bool = False
) -> Iterator[tuple[slice, JsonEncoder]]:
    encoder, capacity, vocabulary, beside_ads = None, 0, model.vocabulary, BesideAds(unfilled_fields=unfilled)
    for start in range(0, ads.count, _CHUNK_ADS):
        end = min(start + _CHUNK_ADS, ads.count)
        text = b"[" + ads.data[ads.offsets[start] : ads.offsets[end] - 1].tobytes() + b"]"
        if drops_empty_strings:  # Inside a string, a backslash would stand before the quote.
            text = text.replace(b':""', b":[]")
        if encoder is None or len(text) > capacity:
            capacity = 2 * len(text)
            encoder = JsonEncoder(
                vocabulary, model.row_count, capacity_for(capacity, vocabulary), beside_ads=beside_ads
            )
        try:
            checked = msgspec.json.decode(text.decode(), type=msgspec.Raw)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{place(start)}, or an ad soon after it, is not valid JSON: {error}") from None
        encoded = encoder.encode(JsonRows.of(b"", checked), 1)
        if fault := encoded.faults.get(0):
            ad = int(fault.place[1]) if fault.place[1:] else 0
            column = f", column {fault.place[2]!r}" if fault.place[2:] else ""
            raise InputError(f"{place(start + ad)}{column}: {fault.cause}")
        if encoded.rows[0] != end - start:
            raise InputError(f"{place(start)}, or an ad soon after it, is not one JSON object")
        yield slice(start, end), encoder


def context_encoder(model: Model, given: NDArray[np.int32], capacity: Capacity) -> JsonEncoder:
    """An encoder for the `features` that go with a catalog's ads. It neither takes nor fills the `given` fields."""
    return JsonEncoder(model.vocabulary, model.row_count, capacity, beside_ads=BesideAds(given, given))


def _check_spelling(columns: list[str], model: Model) -> None:
    fields = [field.name for field in model.fields(_MOST_FIELDS_COMPARED)]
    not_given = {field.strip().casefold(): field for field in set(fields) - set(columns)}
    for column in columns:
        if model.vocabulary.names.find(column) == ABSENT and (field := not_given.get(column.strip().casefold())):
            raise InputError(
                f"the column {column!r} differs from the model's field {field!r} only in letter case or spaces, "
                "so the model would not use it. Rename it"
            )
