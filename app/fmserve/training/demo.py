"""A made-up world: people with tastes, ads with appeals, and clicks drawn from a factorization machine of the two."""

import csv
import io
import itertools
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmserve.click_logs.columns import Categorical, LogColumn, Numeric
from fmserve.click_logs.outcomes import Outcomes
from fmserve.features.text.texts import Texts
from fmserve.training.dataset.from_columns import from_columns
from fmserve.training.options import DEFAULT_FACTORS, TrainingPlan
from fmserve.training.trainer import Trained, train

EXAMPLE = {
    "features": {"occupation": "student", "city": "Shanghai"},
    "candidates": [
        {"ad": "disney", "category": "entertainment", "size": "300x250"},
        {"ad": "loans", "category": "finance", "size": "300x250"},
    ],
}
ROWS = 100_000
_SEED = 2010
_BIAS = -3.0

# A planted vector gives the liking for play, money, home and travel. Two vectors that agree raise the odds of a click.
_PEOPLE = {
    "occupation": {
        "student": (1.0, -0.5, -0.4, 0.1),
        "engineer": (0.3, 0.4, -0.3, -0.5),
        "teacher": (-0.2, -0.4, 0.6, 0.3),
        "banker": (-0.5, 1.0, -0.3, 0.3),
        "nurse": (0.0, -0.3, 0.8, -0.2),
        "artist": (0.4, -0.6, -0.2, 0.7),
        "shopkeeper": (-0.4, 0.6, 0.2, -0.7),
        "retired": (-0.7, -0.1, 0.4, 0.6),
    },
    "city": {
        "Shanghai": (0.8, -0.1, -0.2, 0.0),
        "Beijing": (-0.4, 0.4, 0.1, 0.0),
        "Shenzhen": (0.1, 0.6, -0.3, -0.3),
        "Chengdu": (0.1, -0.4, 0.5, 0.0),
        "Hangzhou": (-0.2, 0.0, -0.1, 0.5),
        "Harbin": (-0.4, -0.3, 0.2, -0.2),
    },
    "device": {"phone": (0.2, -0.1, 0.0, 0.0), "tablet": (0.0, -0.1, 0.2, 0.1), "desktop": (-0.2, 0.2, -0.2, -0.1)},
}
_APPEAL_PER_YEAR = np.array([-0.012, 0.004, 0.006, 0.004])
_CATEGORIES = {
    "entertainment": ((0.9, -0.2, -0.1, 0.0), ("disney", "concerts", "cinema", "arcade", "comics", "karaoke")),
    "finance": ((-0.4, 0.9, 0.0, -0.1), ("loans", "insurance", "pensions", "credit-card", "stocks", "tax-help")),
    "home": ((-0.2, -0.1, 0.9, -0.2), ("sofas", "cookware", "garden", "groceries", "pet-food", "lamps")),
    "travel": ((0.0, 0.0, -0.2, 0.9), ("flights", "hotels", "cruises", "rail-pass", "camping", "ski-trip")),
    "gadgets": ((0.4, 0.4, -0.3, -0.5), ("laptops", "headphones", "cameras", "drones", "watches", "keyboards")),
    "health": ((-0.6, -0.4, 0.3, 0.2), ("vitamins", "yoga", "dentist", "glasses", "tea", "massage")),
}
_OWN_APPEALS = {"disney": (1.4, -0.3, 0.0, 0.1), "loans": (-1.1, 1.0, 0.2, -0.1)}  # Others are near their category.
_SIZES = {"300x250": 0.2, "728x90": -0.2, "320x50": 0.0}  # Each one's own weight.


class DemoLog(NamedTuple):
    clicked: NDArray[np.bool_]
    columns: dict[str, NDArray[np.str_] | NDArray[np.int64]]


def demo_ads() -> list[dict[str, str | float]]:
    """The catalog. `ad` is the id, `bid` is what a click pays, and every key but `bid` is a field of the model."""
    ads = [(ad, category) for category, (_, names) in _CATEGORIES.items() for ad in names]
    bids = np.random.default_rng(_SEED).uniform(0.2, 1.0, len(ads))
    return [
        {
            "ad": ad,
            "category": category,
            "size": size,
            "bid": round(float(bid) * (3 if category == "finance" else 1), 2),
        }
        for (ad, category), size, bid in zip(ads, itertools.cycle(_SIZES), bids, strict=False)
    ]


def draw_clicks(count: int = ROWS, seed: int = _SEED) -> DemoLog:
    random = np.random.default_rng(seed)
    columns: dict[str, NDArray[np.str_] | NDArray[np.int64]] = {}
    vectors = []
    for field, tastes in _PEOPLE.items():
        drawn = random.integers(len(tastes), size=count)
        columns[field] = np.array(list(tastes))[drawn]
        vectors.append(np.array(list(tastes.values()))[drawn])
    is_student, is_retired = (columns["occupation"] == name for name in ("student", "retired"))
    age = random.integers(
        np.where(is_student, 18, np.where(is_retired, 55, 22)), np.where(is_student, 30, 65 + 20 * is_retired)
    )
    columns["age"] = age
    vectors.append(np.outer(age - 40, _APPEAL_PER_YEAR))

    ads, world = demo_ads(), np.random.default_rng(_SEED + 1)  # The ads are the same whatever the seed.
    appeals = np.array([_CATEGORIES[str(ad["category"])][0] for ad in ads]) + world.normal(0, 0.2, (len(ads), 4))
    weights = np.array([_SIZES[str(ad["size"])] for ad in ads]) + world.normal(0, 0.2, len(ads))
    appeals = np.array([_OWN_APPEALS.get(str(ad["ad"]), appeal) for ad, appeal in zip(ads, appeals, strict=True)])
    shown = random.integers(len(ads), size=count)
    columns |= {field: np.array([ad[field] for ad in ads])[shown] for field in ("ad", "category", "size")}
    vectors.append(appeals[shown])

    pairs = (np.square(np.sum(vectors, axis=0)) - np.square(vectors).sum(axis=0)).sum(axis=1) / 2
    return DemoLog(random.random(count) < 1 / (1 + np.exp(-(_BIAS + weights[shown] + pairs))), columns)


def write_log(clicks: DemoLog, file: BinaryIO) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["click", *clicks.columns])
    writer.writerows(
        zip(*(column.tolist() for column in (clicks.clicked.astype(int), *clicks.columns.values())), strict=True)
    )
    file.write(text.getvalue().encode())


def train_demo(
    clicks: DemoLog, k: int = DEFAULT_FACTORS, progress: Callable[[int, int], None] = lambda done, total: None
) -> Trained:
    columns: list[LogColumn] = []
    for name, cells in clicks.columns.items():
        if name == "age":
            columns.append(Numeric(name, cells.astype(np.float64)))
        else:
            values, codes = np.unique(cells, return_inverse=True)
            columns.append(Categorical(name, Texts.of(values.tolist()), codes.astype(np.int32)))
    about = TrainingPlan("click", numeric=["age"], factors=k).about()
    return train(
        from_columns(columns, Outcomes.of(clicks.clicked)), k, progress, about=about, demo=True, example=EXAMPLE
    )
