"""A model as Python programs use it: with data frames, from a store, and across processes."""

import io
import os
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from fmserve.api.tables import frame_rows, require_train_extra
from fmserve.errors import IgnoredWarning, RequestError
from fmserve.features.python_rows import is_frame, to_json
from fmserve.models import explanation, model
from fmserve.registry.publishing import load_model, scratch_file
from fmserve.store import DEFAULT_NAME

if TYPE_CHECKING:
    from fmserve.tables import Source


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

    def score(self, table: "Source", columns: Sequence[str] | None = None) -> NDArray[np.float64]:
        """Each row's click probability, as `fmserve score` gives it. Warns of fields that the table lacks."""
        require_train_extra()
        from fmserve.training.scoring import LogScorer, open_log

        opened = open_log(table, columns, self)
        scorer = LogScorer(self, opened)
        scores = np.concatenate([np.empty(0), *map(scorer.score, opened.batches())])
        for remark in scorer.remarks():
            warnings.warn(remark, IgnoredWarning, stacklevel=2)
        return scores

    def explain(self, features: Any) -> explanation.Explanation:
        """What `POST /explain` gives for one row."""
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
