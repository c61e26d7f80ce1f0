"""A model as Python programs use it: with data frames, from a store, and across processes."""

import io
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fmserve.api.tables import Names, column_names, frame_rows
from fmserve.errors import IgnoredWarning, RequestError
from fmserve.extras import require_train_extra
from fmserve.features.json.python_rows import is_frame, to_json
from fmserve.models import explanation, model
from fmserve.models.network import builder
from fmserve.registry.publishing import load_model, scratch_file
from fmserve.store import DEFAULT_NAME
from fmserve.threads import map_in_threads

if TYPE_CHECKING:
    from fmserve.evaluation.log_scorer import LogScorer
    from fmserve.tables import Source, TableRows


class Model(model.Model):
    """Immutable, and safe to share between threads. Make one with `build`, `load` or `fmserve.train`."""

    @classmethod
    def load(cls, path: str | os.PathLike[str], name: str = DEFAULT_NAME) -> Self:
        """The model in a file, or the live one of this name in a store. All of it is checked."""
        return cls(load_model(path, name).container)

    def predict(self, features: Any = None, candidates: Any = None) -> NDArray[np.float64]:
        """The `p_click` that `POST /predict` gives, for any number of candidates. Warns of what is `ignored`.

        The candidates may be a data frame, and so may the only argument.
        """
        if is_frame(features):
            if candidates is not None:
                raise RequestError("expected one row, which the candidates share, not a data frame", ["features"])
            features, candidates = None, features
        if is_frame(candidates):
            candidates = frame_rows(candidates, {field.name for field in self.fields()})
        return super().predict(features, candidates)

    def score(self, table: "Source", columns: Names = None) -> NDArray[np.float64]:
        """Each row's click probability, as `fmserve score` gives it. Warns of fields that the table lacks."""
        with self._reading(table, columns) as (scorer, batches):
            return np.concatenate([np.empty(0), *map_in_threads(scorer.score, batches)])

    def embed(self, table: "Source", columns: Names = None) -> NDArray[np.float32]:
        """[rows, fields · k]: each row's vectors end to end, in the order of `fields()`. A network takes these."""
        builder.expect_field_vectors(self)
        no_rows = np.empty((0, len(self.vocabulary.fields) * self.factors), np.float32)
        with self._reading(table, columns) as (scorer, batches):
            return np.concatenate([no_rows, *map_in_threads(scorer.embed, batches)])

    def with_network(self, layers: Sequence[tuple[ArrayLike, ArrayLike]], negative_rate: float | None = None) -> Self:
        """A new model: these (W, b) on what `embed` gives, with ReLU between them and the logistic link after.

        `negative_rate` is the share of non-clicks that the layers were fitted on. It is needed if this model has one.
        """
        return builder.with_network(self, layers, negative_rate)

    @contextmanager
    def _reading(self, table: "Source", columns: Names) -> Iterator[tuple["LogScorer", Iterable["TableRows"]]]:
        require_train_extra()
        from fmserve.evaluation.log_scorer import LogScorer, open_log

        opened = open_log(table, column_names(columns) or None, self)
        scorer = LogScorer(self, opened)
        yield scorer, opened.batches()
        for remark in scorer.remarks():
            warnings.warn(remark, IgnoredWarning, stacklevel=4)

    def explain(self, features: Any) -> explanation.Explanation:
        """What `POST /explain` gives for one row, which may be a data frame of one row."""
        if is_frame(features):
            rows = frame_rows(features, {field.name for field in self.fields()})
            if len(rows) != 1:
                raise RequestError(f"expected one row, not a data frame of {len(rows):,}", ["features"])
            features = rows[0]
        return explanation.explain(self, msgspec.Raw(to_json(features)))

    def __reduce__(self) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        """A pickle holds the whole model file, since another machine may lack its path."""
        self.write(file := io.BytesIO())
        return self._from_bytes, (file.getvalue(),)

    @classmethod
    def _from_bytes(cls, content: bytes) -> Self:
        with scratch_file() as file:
            file.write(content)
            file.flush()
            return cls.map(file).checked()
