"""Small made-up logs, and the steps from one to a model and to scores."""

import csv

import numpy as np

from fmserve.evaluation.figures import evaluate_log
from fmserve.evaluation.log_scorer import LogScorer, open_log
from fmserve.tables import open_table
from fmserve.training.options import TrainOptions
from fmserve.training.prepared_log import prepare_log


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


def prepared(log, init=None, **options):
    """A column named `price` is numeric unless the options say otherwise."""
    if init is None and "numeric" not in options and "price" in open_table(log).columns:
        options["numeric"] = ["price"]
    return prepare_log(log, TrainOptions(**options), init)


def dataset_of(log, **options):
    return prepared(log, **options).dataset


def model_of(log, k=None, **options):
    return prepared(log, factors=k, **options).train().model


def figures_of(model, log, **options):
    return evaluate_log(model, open_log(log, None, model), **options).figures


def scores_of(model, path):
    table = open_log(path, None, model)
    scorer = LogScorer(model, table)
    return np.concatenate([scorer.score(batch) for batch in table.batches()])
