"""A catalog as Python programs make it: from dicts, or from a data frame."""

from typing import Any, Self

from fmserve.catalog import catalog
from fmserve.catalog.ad_columns import Separators
from fmserve.extras import require_train_extra
from fmserve.features.json.python_rows import is_frame


class Catalog(catalog.Catalog):
    @classmethod
    def of_records(
        cls,
        ads: Any,
        id_field: str,
        bid_field: str | None = None,
        *,
        lists: Separators | None = None,
        demo: bool = False,
    ) -> Self:
        """From a data frame, or one dict an ad. `lists={"geo": "|"}` makes two values of `US|CA`."""
        if not is_frame(ads):
            return super().of_records(ads, id_field, bid_field, lists=lists, demo=demo)
        require_train_extra()
        from fmserve.registry.catalog_file import read_ads
        from fmserve.tables import open_table

        return cls.of_columns(read_ads(open_table(ads), id_field, bid_field, lists, demo=demo))
