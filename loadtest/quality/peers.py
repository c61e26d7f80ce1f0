"""The test AUC and log loss of scikit-learn, LightGBM and Vowpal Wabbit on the real logs.

pip install -r loadtest/quality/requirements.txt
python -m loadtest.quality.peers FOLDER [--logs kuairand avazu criteo frappe]

Each is tuned as fmserve tunes itself: on the last 15% of the training rows. It is then fitted to all of them, and only
that model sees the test rows. The linear peers get fmserve's buckets of numbers, and its lists split into their items.
"""

import itertools
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import vowpalwabbit
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import KFold
from sklearn.preprocessing import OrdinalEncoder, TargetEncoder

from fmserve.training.dataset.fields import bucket_edges
from loadtest.quality.logs import read_arguments

HELD_SHARE = 0.15


class Rows:
    """The training rows and then the test rows. A peer is given the ranges to learn and to score."""

    def __init__(self, log, folder):
        parts = [log.read(folder, part).to_pydict() for part in ("train", "test")]
        cells = {name: np.array(parts[0][name] + parts[1][name]) for name in parts[0]}
        self.train_count, self.clicks = len(parts[0][log.label]), cells.pop(log.label) == "1"
        self.numbers = [np.where(cells[name] == "", "nan", cells[name]).astype(float) for name in log.numeric]
        self.categories = np.column_stack([column for name, column in cells.items() if name not in log.numeric])
        for name, numbers in zip(log.numeric, self.numbers, strict=True):
            known = np.sort(numbers[: self.train_count][~np.isnan(numbers[: self.train_count])])
            edges = bucket_edges(known, int(np.clip(len(known) ** (1 / 3) / 3, 4, 64)))
            cells[name] = np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers, "right")).astype(str)
        columns = [
            [" ".join(f"{name}={item}" for item in cell.split(log.lists.get(name, "\0"))) for cell in cleaned(column)]
            for name, column in cells.items()
        ]
        self.lines = [" ".join(row) for row in zip(*columns, strict=True)]


def cleaned(column):
    """Without the characters that part features in Vowpal Wabbit's format."""
    return [cell.translate(str.maketrans(" :|", "___")) for cell in column.tolist()]


def best(grid, held_loss):
    losses = [held_loss(settings) for settings in grid]
    return grid[int(np.argmin(losses))]


def scikit_learn(rows, fitted, held, train, test):
    """One-hot features, with or without the values that occur once or twice."""

    def scores(settings, learnt, scored):
        least, strength = settings
        encoder = CountVectorizer(analyzer=str.split, min_df=least)
        model = LogisticRegression(C=strength, solver="liblinear", tol=1e-3)
        model.fit(encoder.fit_transform(rows.lines[learnt]), rows.clicks[learnt])
        return model.predict_proba(encoder.transform(rows.lines[scored]))[:, 1]

    grid = list(itertools.product((1, 3), (0.03, 0.1, 0.3, 1, 3, 10)))
    chosen = best(grid, lambda settings: log_loss(rows.clicks[held], scores(settings, fitted, held)))
    return scores(chosen, train, test), chosen


def light_gbm(rows, fitted, held, train, test):
    """Categories as they are or by out-of-fold target encoding. The number of trees comes from early stopping."""

    def features(encoding, learnt, scored):
        if encoding == "target":
            encoder, categorical = TargetEncoder(cv=KFold(5, shuffle=True, random_state=0)), []
        else:
            encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
            categorical = list(range(rows.categories.shape[1]))
        parts = encoder.fit_transform(codes[learnt], rows.clicks[learnt]), encoder.transform(codes[scored])
        x, scored_x = (
            np.column_stack([part, *(numbers[some] for numbers in rows.numbers)])
            for part, some in zip(parts, (learnt, scored), strict=True)
        )
        return lightgbm.Dataset(x, rows.clicks[learnt], categorical_feature=categorical, free_raw_data=False), scored_x

    def options(leaves):
        fixed = {"objective": "binary", "learning_rate": 0.05, "feature_fraction": 0.7, "min_data_in_leaf": 50}
        return fixed | {"num_leaves": leaves, "num_threads": 1, "verbose": -1, "seed": 0}

    codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in rows.categories.T])
    tried = []
    for encoding in ("target", "categorical"):
        data, held_x = features(encoding, fitted, held)
        for leaves in (7, 31, 127):
            valid, stop = data.create_valid(held_x, rows.clicks[held]), lightgbm.early_stopping(25, verbose=False)
            model = lightgbm.train(options(leaves), data, 1500, [valid], callbacks=[stop])
            tried.append((model.best_score["valid_0"]["binary_logloss"], encoding, leaves, model.best_iteration))
    _, encoding, leaves, trees = min(tried)
    data, test_x = features(encoding, train, test)
    return lightgbm.train(options(leaves), data, trees).predict(test_x), (encoding, leaves, trees)


def vowpal_wabbit(rows, fitted, held, train, test):
    """With and without all pairs of features. The learning rate is tuned first, and then the number of passes."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def run(*arguments):
            vowpalwabbit.Workspace(arg_list=["--quiet", *map(str, arguments)]).finish()

        def file_of(some):
            if not (path := folder / f"{some.start}-{some.stop}").exists():
                lines = zip(rows.clicks[some], rows.lines[some], strict=True)
                path.write_text("".join(f"{2 * int(click) - 1} |f {line}\n" for click, line in lines))
            return path

        def scores(settings, learnt, scored):
            pairs, rate, passes = settings
            options = ["--loss_function", "logistic", "-b", 22, "-l", rate, "--passes", passes, "--holdout_off", "-c"]
            run("-d", file_of(learnt), "-f", folder / "model", *options, *["-q", "ff"] * pairs)
            run("-d", file_of(scored), "-i", folder / "model", "-t", "-p", folder / "margins")
            return 1 / (1 + np.exp(-np.loadtxt(folder / "margins")))

        def held_loss(settings):
            if settings not in losses:
                losses[settings] = log_loss(rows.clicks[held], scores(settings, fitted, held))
            return losses[settings]

        losses = {}
        for pairs, rates in ((False, (0.1, 0.3, 1, 3)), (True, (0.1, 0.3, 1, 3))):
            _, rate, _ = best([(pairs, rate, 1) for rate in rates], held_loss)
            best([(pairs, rate, 3), (pairs, rate / 2, 3)], held_loss)
        chosen = min(losses, key=losses.get)
        return scores(chosen, train, test), chosen


def main():
    folder, logs = read_arguments(__doc__)
    for log in logs:
        rows = Rows(log, folder)
        count, cut = rows.train_count, round((1 - HELD_SHARE) * rows.train_count)
        fitted, held, train, test = slice(0, cut), slice(cut, count), slice(0, count), slice(count, len(rows.clicks))
        for peer in (scikit_learn, light_gbm, vowpal_wabbit):
            p, chosen = peer(rows, fitted, held, train, test)
            auc, loss = roc_auc_score(rows.clicks[test], p), log_loss(rows.clicks[test], p)
            print(f"{log.name}, {peer.__name__}: {auc:.4f} / {loss:.4f} with {chosen}", flush=True)


if __name__ == "__main__":
    main()
