"""What a worker serves on one side of one name."""

from collections.abc import Sequence
from dataclasses import dataclass

from fmserve.catalog.catalog import Catalog
from fmserve.models.model import Model
from fmserve.ranking.ad_table import AdTable


@dataclass(frozen=True, eq=False)
class Deployment:
    """A swap replaces one reference to this, and a request uses one of these from start to end."""

    name: str
    model: Model
    catalog: Catalog | None
    table: AdTable | None  # The catalog's ads, summed for this model.
    field_slots: Sequence[int]  # Where the metrics count each of the model's fields.
    slot: int = 0  # And where they count its scores.
