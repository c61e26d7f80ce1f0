"""Small made-up logs, and the steps from one to a model and to scores."""

import csv

import numpy as np

from fmserve.tables import open_table
from fmserve.training.reading import read_dataset
from fmserve.training.scoring import LogScorer, open_log
from fmserve.training.trainer import train


def planted_rows(count, seed=0):
    """Even users click even ads and odd users odd ones, which no linear model can see. Cheap ads do better."""
    random = np.random.default_rng(seed)
    user, ad, price = random.integers(10, size=count), random.integers(8, size=count), random.uniform(0, 10, count)
    margin = np.where((user + ad) % 2, -2.5, 0.5) - 0.2 * (price - 5)
    click = random.random(count) < 1 / (1 + np.exp(-margin))
    return [
        {"click": int(c), "user": f"u{u}", "ad": int(a), "price": round(float(p), 3)}
        for c, u, a, p in zip(click, user, ad, price, strict=True)
    ]


def write_csv(path, rows, header=True):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        if header:
            writer.writeheader()
        writer.writerows(rows)
    return path


def dataset_of(path, label="click", ignore=(), numeric=None):
    table = open_table(path)
    return read_dataset(table, label, ignore, {"price"} & set(table.columns) if numeric is None else numeric)


def model_of(path, k=8, **options):
    return train(dataset_of(path), k, about={"label": "click"}, **options).model


def scores_of(model, path):
    table = open_log(path, None, model)
    scorer = LogScorer(model, table)
    return np.concatenate([scorer.score(batch) for batch in table.batches()])
