"""From a logged request and its outcomes to the impressions that they describe."""

import functools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import Raw

from fmserve.errors import InputError, quote
from fmserve.features.text.spellings import NULL_MARKERS
from fmserve.features.text.texts import Texts
from fmserve.features.text.values import canonical, number_category
from fmserve.loop.join.matcher import NO_CANDIDATE, MatchedOutcome
from fmserve.loop.join.prediction_log import PredictionLog
from fmserve.prediction_files import ModelScores, Prediction

_NO_FIELDS, _ABSENT = b"{}", b"null"
_decode_list = msgspec.json.Decoder(list[Raw] | None).decode
_decode_scores = msgspec.json.Decoder(list[float | None]).decode
_decode_rows = msgspec.json.Decoder(list[Raw] | dict[str, list[Raw]] | None).decode


class Impression(NamedTuple):
    id: str
    time: float
    version: str
    trial: str | None
    is_challenger: bool
    unit: str
    p_click: float
    clicked: bool
    features: bytes  # These two are JSON objects.
    candidate: bytes


class ImpressionFinder:
    def __init__(self, log: PredictionLog, counts: Counter[str], skip_ambiguous: bool) -> None:
        """What is left out is added to `counts`."""
        self._log, self._counts, self._skip_ambiguous = log, counts, skip_ambiguous
        self._has_position_0, self._one_past_the_end = False, ""

    def find(self, prediction: Prediction, scores: ModelScores, outcomes: list[MatchedOutcome]) -> Iterator[Impression]:
        """`prediction` must be the one that the log gave last."""
        p_click, ads = _decode_scores(scores.p_click), _decode_list(prediction.ads)
        clicked: dict[int, bool] = {}
        for shown in outcomes:
            position = self._position(prediction.id, shown, len(p_click), ads)
            if position is not None and p_click[position] is None:
                self._counts["outcomes without a candidate"] += shown.outcomes
            elif position is not None:
                self._counts["repeated outcomes"] += shown.outcomes - (position not in clicked)
                clicked[position] = clicked.get(position, False) or shown.clicked
        features = _object_or_pairs(prediction.features)
        candidates = _decode_rows(prediction.candidates)
        for position, was_clicked in sorted(clicked.items()):
            if ads is not None:
                candidate: bytes | None = self._log.fields_of_ad(prediction.catalog or "", _id_of(bytes(ads[position])))
            elif isinstance(candidates, dict):
                candidate = msgspec.json.encode({name: column[position] for name, column in candidates.items()})
            else:
                candidate = _object_or_pairs(candidates[position]) if candidates else _NO_FIELDS
            if features is None or candidate is None:
                self._counts["impressions sent as pairs"] += 1
                continue
            yield Impression(
                prediction.id,
                prediction.time,
                scores.version,
                scores.trial,
                scores.is_challenger,
                prediction.id if prediction.unit is None else prediction.unit,
                p_click[position] or 0.0,
                was_clicked,
                features,
                candidate,
            )

    def refuse_counting_from_1(self) -> None:
        """Call it after the last `find`. Each click would go to the ad after the one that was shown."""
        if self._one_past_the_end and not self._has_position_0:
            raise InputError(
                f"the outcomes' positions seem to be counted from 1: none is 0, and {self._one_past_the_end}. "
                "Count `candidate` from 0"
            )

    def _position(self, request_id: str, shown: MatchedOutcome, rows: int, ads: list[Raw] | None) -> int | None:
        """Which of the request's rows was shown, or None if the outcome is left out."""
        if shown.ad in NULL_MARKERS and shown.ad not in (_id_of(bytes(ad)) for ad in ads or ()):
            shown = shown._replace(ad="")
        self._has_position_0 |= shown.candidate == 0
        if shown.candidate == rows > 0:
            self._one_past_the_end = f"the request {quote(request_id)} has the candidate {rows} of its {rows}"
        if shown.candidate != NO_CANDIDATE:
            positions = range(rows)[shown.candidate : shown.candidate + 1]
        elif rows <= 1 or (shown.ad and ads is not None):
            positions = range(rows)
        elif self._skip_ambiguous:
            self._counts["ambiguous outcomes"] += shown.outcomes
            return None
        else:
            needs = "`candidate`, its position from 0" + ("" if ads is None else ", or `ad`, its id")
            raise InputError(
                f"the request {quote(request_id)} scored {rows:,} ads, and its outcome does not say which was shown. "
                f"Give it {needs}, or leave such outcomes out with --skip-ambiguous"
            )
        for position in positions:
            if not shown.ad or ads is None or _id_of(bytes(ads[position])).strip() == shown.ad:
                return position
        self._counts["outcomes without a candidate"] += shown.outcomes
        return None


def _object_or_pairs(row: Raw) -> bytes | None:
    """None for pairs, which no table can hold."""
    text = bytes(row)
    if text == _ABSENT:
        return _NO_FIELDS
    return text if text.startswith(b"{") else None


@functools.lru_cache(1 << 18)
def _id_of(json_value: bytes) -> str:
    """The one spelling of an ad's id."""
    if not json_value.startswith(b'"'):
        return number_category(json_value.decode())
    return canonical(Texts.of([msgspec.json.decode(json_value)])).at(0)
