"""What every format is read into."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fmserve.features.texts import Texts
from fmserve.features.vocabulary import Vocabulary
from fmserve.models.link import LinkName

# A larger k in a header is damage, and must not decide how much is allocated.
MAX_FACTORS = 4096
NOT_A_WEIGHT = "not a finite number that float32 can hold"
ONLY_CLASSIFIERS = "is a regression model, whose output is no probability"
FIELD_AWARE = (
    "is a field-aware model (FFM), which has one vector for each feature and field, and fmserve serves plain "
    "factorization machines. Train one with `xlearn_train -s 1` or `fmserve train`"
)


@dataclass(frozen=True)
class ImportedWeights:
    """A trainer's parameters, and what its file tells of how they are used."""

    trainer: str
    w0: float
    w: NDArray[np.float32]
    V: NDArray[np.float32]
    vocabulary: Vocabulary | None = None
    link: LinkName | None = "logistic"  # None: the user must say
    link_is_fixed: bool = True
    may_normalize: bool = False  # True: the user must say whether it does
    caveat: str = ""  # a way in which the file may differ from the trainer's model, and cannot show it


def first_unfit(numbers: NDArray[Any]) -> int | None:
    """The flat position of the first number that cannot be a weight."""
    with np.errstate(over="ignore", invalid="ignore"):
        fit = np.isfinite(numbers.astype(np.float32, copy=False))
    return None if fit.all() else int(fit.argmin())


class Growing:
    """An array of unknown final length. It grows in place, so it never needs twice its size."""

    def __init__(self, dtype: type[np.generic] = np.float32) -> None:
        self._dtype = dtype
        self._bytes = bytearray()
        self.rows = 0

    def add(self, rows: NDArray[Any]) -> None:
        self._bytes += rows.astype(self._dtype, copy=False).tobytes()
        self.rows += len(rows)

    def vector(self) -> NDArray[Any]:
        return np.frombuffer(self._bytes, self._dtype)

    def matrix(self, width: int) -> NDArray[Any]:
        return self.vector().reshape(self.rows, width)


class GrowingTexts:
    def __init__(self) -> None:
        self._data = Growing(np.uint8)
        self._offsets = Growing(np.int64)
        self._offsets.add(np.zeros(1))

    def add(self, texts: Texts) -> None:
        self._offsets.add(texts.offsets[1:] + self._data.rows)
        self._data.add(texts.data)

    def texts(self) -> Texts:
        return Texts(self._data.vector(), self._offsets.vector())
