"""Made-up auctions in the demo's world, in which the weather matters too, though the demo's model does not know it."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fmserve.files import save_atomically
from fmserve.training.demo import demo_ads, draw_clicks

_CANDIDATES = 4
_CLICKS_KEPT = {"rain": 1.0, "cloud": 0.6, "sun": 0.2}
_AD_FIELDS = "ad", "category", "size"
_LONGEST_CLICK_DELAY_SECONDS = 0.5
_REPEATED_SHARE = 0.01
_CLICKS_TO_COME = ".clicks-to-come"


class Auction(NamedTuple):
    request: dict[str, Any]
    shown: int  # The candidate's position.
    clicked: bool


class SentAuction(NamedTuple):
    id: str
    shown: int
    clicked: bool
    time: float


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


def write_outcomes(sent: Sequence[SentAuction], path: Path) -> None:
    _write_lines(path, ["id,candidate,click", *(f"{one.id},{one.shown},{one.clicked:d}" for one in sent)])


def write_events(sent: Sequence[SentAuction], folder: Path) -> tuple[Path, Path]:
    """As a tracker would: a few lines come twice, and a click after the last impression lands in the next file."""
    random, to_come = np.random.default_rng(), folder / _CLICKS_TO_COME
    clicks = to_come.read_text().split() if to_come.exists() else []
    late: list[str] = []
    for one in sent:
        if one.clicked:
            is_late = one.time + random.uniform(0, _LONGEST_CLICK_DELAY_SECONDS) > sent[-1].time
            (late if is_late else clicks).append(one.id)
    name = f"{datetime.fromtimestamp(sent[0].time, UTC):%Y%m%dT%H%M%SZ}.csv"
    shown_path, clicks_path = folder / "shown" / name, folder / "clicks" / name
    shown = [f"{one.id},{one.shown}" for one in sent]
    for path, header, lines in ((shown_path, "id,candidate", shown), (clicks_path, "id", clicks)):
        path.parent.mkdir(exist_ok=True)
        _write_lines(path, [header, *np.repeat(lines, 1 + (random.random(len(lines)) < _REPEATED_SHARE))])
    _write_lines(to_come, late)
    return shown_path, clicks_path


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    save_atomically(path, lambda file: file.writelines(f"{line}\n".encode() for line in lines))
