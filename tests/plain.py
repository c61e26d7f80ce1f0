"""The table of values and the double sum over pairs, in the plainest Python, sharing no code with the kernels."""

import itertools
import math
import re
from bisect import bisect_right
from decimal import Decimal

import numpy as np

from fmserve import Model
from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import Buckets, Categories, Number, from_fields

CATEGORIES = {
    "city": ["上海", "Zürich", "🎉 party", 'say "hi"\\/', "a=b", "line\nbreak", "a-value-longer-than-sixteen-bytes"],
    "slot": ["7", "007", "7e0", "-3", "0", "2.5", "1000", "123456789012345678901234567890"],
    "mobile": ["true", "false"],
    "标签": ["x", "y", "z"],
}
EDGES = [-1.5, 0.1, 0.30000000000000004, 18]
HAS_MISSING_ROW = ("slot", "age", "price")
SEPARATORS = {"标签": "、"}
MISSING_TEXTS = {"age": ["NA", "?"]}
HAS_RARE_ROW = ("city",)
FIELDS = [*CATEGORIES, "price", "age"]
NAMES = [
    *((field, value) for field, values in CATEGORIES.items() for value in values),
    ("price", "number"),
    *(("age", bucket) for bucket in range(len(EDGES) + 1)),
    *((field, "") for field in HAS_MISSING_ROW),
    *((field, None) for field in HAS_RARE_ROW),
]
ROW = {name: row for row, name in enumerate(NAMES)}


def make_model(seed=0, k=4, scale=0.3, **options):
    """A model with every kind of field. `price` has small weights, as a trained model's wide number would."""
    fields = [
        Categories(
            field,
            Texts.of(values),
            ROW[field, values[0]],
            ROW.get((field, ""), -1),
            ROW.get((field, None), -1),
            SEPARATORS.get(field, ""),
        )
        for field, values in CATEGORIES.items()
    ]
    fields += (
        Number("price", ROW["price", "number"], ROW["price", ""]),
        Buckets("age", EDGES, ROW["age", 0], ROW["age", ""], MISSING_TEXTS["age"]),
    )
    random = np.random.default_rng(seed)
    w, V = random.normal(0, scale, len(NAMES)), random.normal(0, scale, (len(NAMES), k))
    w[ROW["price", "number"]] *= 1e-4
    V[ROW["price", "number"]] *= 1e-4
    return Model.build(random.normal(-1, 0.5), w, V, from_fields(fields), **options)


def category(value):
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        if value in ("True", "TRUE", "False", "FALSE"):
            return value.lower()
        return str(int(match[1])) if (match := re.fullmatch(r"(-?(?:0|[1-9][0-9]*))(\.0+)?", value)) else value
    text = format(Decimal(str(value)), "f")
    text = text.rstrip("0").rstrip(".") if "." in text else text
    return "0" if text == "-0" else text


def flatten(value, path=()):
    """Each (field, value) in an object, nested or not."""
    if isinstance(value, dict):
        return [found for key, item in value.items() for found in flatten(item, (*path, key))]
    if isinstance(value, list):
        return [found for item in value for found in flatten(item, path)]
    field = ".".join(path)
    pieces = value.split(SEPARATORS[field]) if isinstance(value, str) and field in SEPARATORS else [value]
    return [(field, piece) for piece in pieces if piece not in (None, "", *MISSING_TEXTS.get(field, ()))]


def entries(row):
    """Each (row of V, x) of an object of fields. An unseen value without a row has -1."""
    found = []
    for field in FIELDS:
        values = [value for name, value in flatten(row) if name == field]
        if not values and field in HAS_MISSING_ROW:
            found.append((ROW[field, ""], 1.0))
        for item in values:
            if field == "price":
                found.append((ROW["price", "number"], float(item)))
            elif field == "age":
                found.append((ROW["age", bisect_right(EDGES, float(item))], 1.0))
            else:
                found.append((ROW.get((field, category(item)), ROW.get((field, None), -1)), 1.0))
    return found


def margin(model, row_entries):
    square_sum = sum(x * x for _, x in row_entries)
    q = 1 / square_sum if model.normalize and square_sum else 1
    known = [(row, x) for row, x in row_entries if 0 <= row < len(model.w)]
    w, V = model.w.tolist(), model.V.tolist()
    linear = math.fsum(w[row] * x for row, x in known)
    pairs = math.fsum(
        a * b * x * y for (i, x), (j, y) in itertools.combinations(known, 2) for a, b in zip(V[i], V[j], strict=True)
    )
    return model.w0 + math.sqrt(q) * linear + q * q * pairs


def probability(model, row_entries):
    phi = margin(model, row_entries)
    p = (1 + math.erf(phi / math.sqrt(2))) / 2 if model.link == "probit" else (1 + math.tanh(phi / 2)) / 2
    return p / (p + (1 - p) / model.negative_rate)


def score(model, row):
    return probability(model, entries(row))
