"""What a caller may know of a model. A vocabulary can hold user ids, so only the demo's values are shown."""

from typing import Any
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from fmserve.features.vocabulary import END_EDGE, FIRST_EDGE, MISSING_ROW, FieldKind
from fmserve.models.family import unnamed_feature
from fmserve.models.link import LinkName
from fmserve.models.model import Model

_MOST_FIELDS = 1000
_EXAMPLE_FIELDS = 40


class FieldInfo(BaseModel):
    name: str
    kind: FieldKind
    values: list[str] | None = None


class ModelInfo(BaseModel):
    version: str
    family: str
    family_title: str
    rows: int
    factors: int
    link: LinkName
    normalize: bool
    negative_rate: float
    click_rate: float | None
    demo: bool
    field_count: int
    fields: list[FieldInfo]
    example: dict[str, Any]


_descriptions: WeakKeyDictionary[Model, ModelInfo] = WeakKeyDictionary()


def describe(model: Model) -> ModelInfo:
    """Made once for each model: with many fields it takes milliseconds, and consoles ask all the time."""
    if model not in _descriptions:
        _descriptions[model] = _new_description(model)
    return _descriptions[model]


def _new_description(model: Model) -> ModelInfo:
    fields = [FieldInfo(name=name, kind=kind) for name, kind in model.fields(_MOST_FIELDS)]
    if model.demo:
        for field, values in zip(fields, _values(model), strict=False):
            field.values = values or None
    click_rate = model.about.get("click_rate")  # A model that was built in Python can have anything there.
    return ModelInfo(
        version=model.version,
        family=model.family.name,
        family_title=model.family.title,
        rows=model.row_count,
        factors=model.factors,
        link=model.link,
        normalize=model.normalize,
        negative_rate=model.negative_rate,
        click_rate=click_rate if isinstance(click_rate, float) and 0 < click_rate < 1 else None,
        demo=model.demo,
        field_count=len(model.vocabulary.fields),
        fields=fields,
        example=example_request(model),
    )


def _values(model: Model) -> list[list[str]]:
    """Each field's categories, or the numbers at which its buckets begin. Spellings of "missing" are no values."""
    vocabulary = model.vocabulary
    spans = vocabulary.fields[:, [FIRST_EDGE, END_EDGE]].tolist()
    values = [[f"{edge:.15g}" for edge in vocabulary.edges[first:end].tolist()] for first, end in spans]
    for field, value, row in vocabulary.categories():
        if row != vocabulary.fields[field, MISSING_ROW]:
            values[field].append(value)
    return values


def example_request(model: Model) -> dict[str, Any]:
    """A body for /predict that this model scores."""
    if model.demo and model.example:
        return model.example
    if not model.has_vocabulary:
        first, last = unnamed_feature(model.family, 0), unnamed_feature(model.family, model.row_count - 1, -1)
        return {"features": [[*first, 1], [*last, 0.5]]}
    category = 1 if model.vocabulary.is_hashed else "example"  # A hashed category of floats takes no word.
    return {"features": {name: category if kind == "category" else 1 for name, kind in model.fields(_EXAMPLE_FIELDS)}}
