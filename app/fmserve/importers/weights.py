"""What every format is read into."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fmserve.features.vocabulary import Vocabulary
from fmserve.importers.id_fields import IdField
from fmserve.importers.trainer_rows import RowParser, libsvm
from fmserve.models.link import LinkName
from fmserve.models.network.reference import Network

# A larger k in a header is damage, and must not decide how much is allocated.
MAX_FACTORS = 4096
NOT_A_WEIGHT = "not a finite number that float32 can hold"
ONLY_CLASSIFIERS = "is a regression model, whose output is no probability"
NEEDS_LINK = (
    "a libFM file does not record its link. "
    "Give --link logistic if it was trained with `-method sgd` or `sgda`, or --link probit for `-method als`"
)


@dataclass(frozen=True)
class ImportedWeights:
    """A trainer's parameters, and what its file tells of how they are used."""

    trainer: str
    w0: float
    w: NDArray[np.float32]
    V: NDArray[np.float32]  # [n, k], or [n, fields, k] in a field-aware model
    vocabulary: Vocabulary | None = None
    link: LinkName | None = "logistic"  # None: the user must say
    link_is_fixed: bool = True
    normalize: bool | None = False  # None: the user must say
    records_normalize: bool = False  # True: the user may not say otherwise
    parse_row: RowParser = libsvm  # for the trainer's own rows, unless they are field-aware or made of ids
    takes_raw_rows: bool = False  # True: its rows are fields and values, as in a request
    id_fields: Sequence[IdField] = ()
    network: Network | None = None
    may_have_pairs: bool = False  # True: the user must say whether the network does
    caveat: str = ""  # a way in which the file may differ from the trainer's model, and cannot show it
    needs_check: bool = False  # True: that is too likely to import the file unchecked
    notes: Sequence[str] = ()  # what else was assumed, or a caller must know

    @property
    def is_field_aware(self) -> bool:
        return self.V.ndim == 3


def first_unfit(numbers: NDArray[Any]) -> int | None:
    """The flat position of the first number that cannot be a weight."""
    with np.errstate(over="ignore", invalid="ignore"):
        fit = np.isfinite(numbers.astype(np.float32, copy=False))
    return None if fit.all() else int(fit.argmin())
