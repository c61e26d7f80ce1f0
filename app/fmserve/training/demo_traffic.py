"""Made-up auctions in the demo's world, in which the weather matters too, though the demo's model does not know it."""

import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fmserve.training.demo import demo_ads, draw_clicks

_CANDIDATES = 4
_CLICKS_KEPT = {"rain": 1.0, "cloud": 0.6, "sun": 0.2}
_AD_FIELDS = "ad", "category", "size"


class Auction(NamedTuple):
    request: dict[str, Any]
    shown: int  # The candidate's position.
    clicked: bool


def draw_auctions(count: int, tell_weather: bool) -> Iterator[Auction]:
    """Each call gives other people and other ids."""
    seed = secrets.randbits(48)
    clicks, random = draw_clicks(count, seed), np.random.default_rng(seed + 1)
    ads = [{field: ad[field] for field in _AD_FIELDS} for ad in demo_ads()]
    columns = {name: cells.tolist() for name, cells in clicks.columns.items()}
    weathers = random.choice(list(_CLICKS_KEPT), count).tolist()
    rivals, positions = random.integers(len(ads), size=(count, _CANDIDATES)), random.integers(_CANDIDATES, size=count)
    for row, (weather, shown) in enumerate(zip(weathers, positions.tolist(), strict=True)):
        features = {name: cells[row] for name, cells in columns.items()}
        if tell_weather:
            features["weather"] = weather
        candidates = [ads[rival] for rival in rivals[row]]
        candidates[shown] = {field: features.pop(field) for field in _AD_FIELDS}
        names = {"id": f"auction-{seed:x}-{row}", "unit": f"user-{seed:x}-{row}"}
        clicked = bool(clicks.clicked[row] and random.random() < _CLICKS_KEPT[weather])
        yield Auction({**names, "features": features, "candidates": candidates}, shown, clicked)
