"""The names of a model's rows, and the row that a person means by one."""

import difflib
from contextlib import suppress

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.errors import RequestError, listed, quote
from fmserve.features.vocabulary import MISSING_ROW
from fmserve.kernels.hash_table import ABSENT
from fmserve.models.model import Model
from fmserve.models.row_entries import RowReader

_MOST_FIELDS_SEARCHED = 1000
_MOST_NAMES_COMPARED = 20_000  # With a name that the model lacks, one by one.
_SUGGESTIONS = 5


class FeatureNames:
    """Every named row of V. A name is made only when it is asked for. Without a vocabulary, it is the row's number."""

    def __init__(self, model: Model) -> None:
        self._vocabulary = vocabulary = model.vocabulary
        self._values = vocabulary.values.stored_keys()
        others = [(field, *other) for field in range(len(vocabulary.fields)) for other in vocabulary.other_rows(field)]
        self._other_names = [name for _, name, _ in others]
        self.rows = np.append(self._values.numbers, _ints([row for *_, row in others]))
        self.fields = np.append(self._values.groups, _ints([field for field, *_ in others]))
        if not model.has_vocabulary:
            self.rows, self.fields = np.arange(len(model.w), dtype=np.int32), np.full(len(model.w), ABSENT, np.int32)

    def name(self, index: int) -> str:
        if index < len(self._values):
            return f"{self._vocabulary.field_name(self.fields[index])}={self._values.text(index)}"
        return self._other_names[index - len(self._values)] if self._other_names else str(index)

    def one_for_each_row(self, indices: NDArray[np.intp]) -> NDArray[np.intp]:
        """Of several spellings that share a row, the first. A missing or a rare row goes by that name."""
        is_category = indices < len(self._values)
        by_preference = np.append(indices[is_category][::-1], indices[~is_category])
        chosen = np.empty(self.rows.max(initial=0) + 1, np.intp)
        chosen[self.rows[by_preference]] = by_preference
        return np.extract(chosen[self.rows[indices]] == indices, indices)


def find_feature(model: Model, features: FeatureNames, text: str) -> tuple[str, int]:
    """The name and the row of the one feature that `text` can mean. The error may show the vocabulary."""
    if not model.has_vocabulary:
        if not (text.isdecimal() and len(text) < 20 and int(text) < model.row_count):
            raise RequestError(
                f"the model has no vocabulary, so a feature is a row below {model.row_count:,}", ["feature"]
            )
        return text, int(text)
    if (row := model.vocabulary.find(text)) != ABSENT:
        return text, row
    meanings = _meanings(model, text)
    if len(meanings) == 1:
        return next((name, row) for row, name in meanings.items())
    names = list(meanings.values()) or _close_names(model, features, text)
    advice = f"Did you mean {listed(names, _SUGGESTIONS)}?" if names else "A name is field=value, or field"
    raise RequestError(f"the model has no feature {quote(text)}. {advice}", ["feature"])


def _meanings(model: Model, text: str) -> dict[int, str]:
    """Each row that `text` names in another letter case, as a value without its field, or as a field's number."""
    vocabulary, meanings = model.vocabulary, dict[int, str]()
    given_field, has_field, value = (part.strip() for part in (text.partition("=") if "=" in text else ("", "", text)))
    for index, (field, kind) in enumerate(model.fields(_MOST_FIELDS_SEARCHED)):
        if has_field and field.casefold() != given_field.casefold():
            continue
        if kind == "category":
            for spelling in dict.fromkeys([value, value.lower(), value.capitalize(), value.title(), value.upper()]):
                if (row := vocabulary.find(f"{field}={spelling}")) != ABSENT:
                    meanings.setdefault(row, f"{field}={spelling}")
        elif has_field:
            with suppress(RequestError):  # The value is no number.
                rows = RowReader(model).read(msgspec.Raw(msgspec.json.encode({field: value}))).items["row"]
                meanings |= {row: name for name, row in vocabulary.other_rows(index) if row in rows}
    return meanings


def _close_names(model: Model, features: FeatureNames, text: str) -> list[str]:
    """Names that hold `text`, then those that are spelt like it. If it gives a field, they are of that field."""
    field = model.vocabulary.names.find(text.partition("=")[0])
    indices = np.arange(len(features.rows)) if field == ABSENT else np.flatnonzero(features.fields == field)
    # The missing row has many spellings, none of which is a value.
    indices = indices[features.rows[indices] != model.vocabulary.fields[features.fields[indices], MISSING_ROW]]
    names = map(features.name, indices[:_MOST_NAMES_COMPARED].tolist())
    # Only values are compared, since a field's name would make all of its features look alike.
    by_value = {name.split("=", 1)[-1].casefold(): name for name in names}
    wanted = "" if field != ABSENT and "=" not in text else text.split("=", 1)[-1].casefold()[:100]
    close = [value for value in by_value if wanted in value] + difflib.get_close_matches(wanted, by_value)
    return [by_value[value] for value in dict.fromkeys(close)][:_SUGGESTIONS]


def _ints(values: list[int]) -> NDArray[np.int32]:
    return np.array(values, np.int32)
