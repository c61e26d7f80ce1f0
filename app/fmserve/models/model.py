"""A model: built, checked, saved, loaded and asked for probabilities."""

import os
import pkgutil
import warnings
from collections.abc import Collection, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, BinaryIO, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fmserve.errors import IgnoredWarning, ModelError, RequestError
from fmserve.features.encoder import CapacityError, ignored_names
from fmserve.features.json.encoder import SMALL_CAPACITY, JsonRows, capacity_for
from fmserve.features.json.python_rows import rows_of_columns, to_json
from fmserve.features.limits import MAX_CANDIDATES, MAX_REQUEST_ENTRIES
from fmserve.features.tally import Tally
from fmserve.features.text.texts import Texts
from fmserve.features.vocabulary import NO_VOCABULARY, VOCABULARY_LAYOUT, Field, Vocabulary, from_names
from fmserve.files import save_atomically
from fmserve.kernels.compiling import Arrays, Layout, read_only
from fmserve.models import probes
from fmserve.models.container import TRAINING_PREFIX, Container, map_file, pack, read_facts
from fmserve.models.family import Family, check_weights
from fmserve.models.link import Link, LinkName
from fmserve.models.scored import Scored
from fmserve.models.scorer import Scorer

Row = Mapping[str, Any] | Sequence[Sequence[Any]]
RowNames = Sequence[str] | Mapping[str, int] | Vocabulary

# Each is imported, and so has its kernels compiled, when its first model is built or mapped.
FAMILIES = {
    "fm": "fmserve.models.fm.family:FactorizationMachine",
    "hashed": "fmserve.models.hashed.family:HashedFm",
    "network": "fmserve.models.network.family:NetworkFamily",
    "ffm": "fmserve.models.ffm.family:FieldAware",
}


class _ModelFacts(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    w0: float
    link: LinkName
    normalize: bool
    negative_rate: float
    about: dict[str, Any]
    demo: bool
    example: dict[str, Any] | None
    probe_rows: list[Any]
    probe_scores: list[float]
    family: str = "fm"
    family_settings: dict[str, Any] = {}


class Model:
    """Immutable, and safe to share between threads. Make one with `build` or `load`."""

    def __init__(self, container: Container) -> None:
        self.container = container
        self._facts = facts = read_facts(container.facts, _ModelFacts)
        arrays = container.arrays
        self.version = container.version
        self.w0, self.w, self.V = facts.w0, arrays["w"], arrays["V"]
        self.link, self.normalize, self.negative_rate = facts.link, facts.normalize, facts.negative_rate
        self.about, self.demo, self.example = facts.about, facts.demo, facts.example
        self.family_settings = facts.family_settings
        self.family = _load_family(facts.family)(arrays, self.w0, self.normalize, facts.family_settings)
        self.row_count, self.factors = self.family.row_count, int(self.V.shape[-1])
        self.link_function = Link(self.link == "probit", self.negative_rate)
        self.vocabulary = Vocabulary.of_arrays(arrays)
        self.has_vocabulary = len(self.vocabulary.fields) > 0  # A model without one takes row numbers.
        self._row_scorer = _RowScorer(self.family, self.link_function, self.vocabulary)
        self.training_arrays = {
            name.removeprefix(TRAINING_PREFIX): arrays[name] for name in arrays if name.startswith(TRAINING_PREFIX)
        }

    @classmethod
    def build(
        cls,
        w0: float,
        w: ArrayLike,
        V: ArrayLike,
        names: RowNames | None = None,
        *,
        link: LinkName = "logistic",
        normalize: bool = False,
        negative_rate: float = 1.0,
        about: Mapping[str, Any] | None = None,
        copy: bool = True,
        demo: bool = False,
        example: Mapping[str, Any] | None = None,
        training_arrays: Arrays | None = None,
    ) -> Self:
        """A factorization machine from `w` [n] and `V` [n, k], kept as float32.

        A name is `field=value`, or `field` for a number. Name i has row i, unless a mapping gives each one's row.
        Without `copy`, float32 arrays are shared, and must never change. Only a `demo` shows its values to all callers.
        """
        try:
            with np.errstate(over="ignore"):
                w, V = (read_only(np.array(array, np.float32, copy=copy or None), np.float32) for array in (w, V))
            w0, normalize, negative_rate = np.asarray(w0, np.float64).item(), bool(normalize), float(negative_rate)
        except (TypeError, ValueError) as error:
            raise ModelError(
                f"w0 and the negative rate must be numbers, and w and V arrays of numbers: {error}"
            ) from None
        check_weights(w0, w, V)  # Before the names are counted against them.
        return cls.of_family(
            "fm",
            w0,
            {"w": w, "V": V},
            _vocabulary_of(names, len(w)),
            link=link,
            normalize=normalize,
            negative_rate=negative_rate,
            about=about,
            demo=demo,
            example=example,
            training_arrays=training_arrays,
        )

    @classmethod
    def of_family(
        cls,
        name: str,
        w0: float,
        arrays: Arrays,
        vocabulary: Vocabulary,
        settings: Mapping[str, Any] | None = None,
        *,
        link: LinkName = "logistic",
        normalize: bool = False,
        negative_rate: float = 1.0,
        about: Mapping[str, Any] | None = None,
        demo: bool = False,
        example: Mapping[str, Any] | None = None,
        training_arrays: Arrays | None = None,
    ) -> Self:
        """A model of any family, from the arrays of its layout. They are shared, and must never change."""
        if link not in ("logistic", "probit"):
            raise ModelError(f"the link is logistic or probit, not {link!r}")
        family_type, settings = _load_family(name), dict(settings or {})
        arrays = {key: read_only(arrays[key], scalar) for key, (scalar, _) in family_type.layout.items()}
        family = family_type(arrays, w0, normalize, settings)
        family.check(len(vocabulary.fields))
        _check_rate(negative_rate)
        vocabulary.check(family.row_count)

        rows = probes.make_probe_rows(vocabulary, family)
        p, _ = _RowScorer(family, Link(link == "probit", negative_rate), vocabulary).score(None, rows)
        scores = p.round(probes.DECIMALS).tolist()
        described = (dict(about or {}), demo, dict(example) if example else None)
        facts = _ModelFacts(w0, link, normalize, negative_rate, *described, rows, scores, name, settings)
        for key, array in (training_arrays or {}).items():
            arrays[TRAINING_PREFIX + key] = read_only(array, array.dtype.type)
        return cls(pack("model", facts, {**arrays, **vocabulary.arrays()}))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Map a file and check all of it. To change the file while the model is in use, replace it, as `save` does."""
        with Path(path).open("rb") as file:
            try:
                return cls.map(file).checked()
            except ModelError as error:
                raise ModelError(f"{path}: {error}") from None

    @classmethod
    def map(cls, file: BinaryIO) -> Self:
        """Map a file without reading its arrays. Score with it only if it has been `checked`, here or elsewhere."""
        return cls(map_file(file, "model", _layout_for))

    def checked(self) -> Self:
        self.family.check(len(self.vocabulary.fields))
        _check_rate(self.negative_rate)
        self.container.verify()
        self.vocabulary.check(self.family.row_count)
        try:
            scores = self.predict(candidates=self._facts.probe_rows).tolist()
        except RequestError as error:
            raise ModelError(f"its probe rows cannot be scored: {error}") from None
        stored = self._facts.probe_scores
        if len(scores) != len(stored) or not np.allclose(scores, stored, rtol=0, atol=self.family.probe_tolerance):
            raise ModelError(f"its probe rows score {scores} here, but scored {stored} when it was built")
        return self

    def write(self, file: BinaryIO) -> None:
        self.container.write(file)

    def save(self, path: str | os.PathLike[str]) -> None:
        save_atomically(path, self.write)

    def fields(self, most: int | None = None) -> list[Field]:
        return [self.vocabulary.field(index) for index in range(len(self.vocabulary.fields))[:most]]

    def new_tally(self) -> Tally:
        """Counts for a Scorer to add to, with a row of `values` for each field."""
        return Tally.of_fields(len(self.vocabulary.fields))

    def predict(
        self, features: Row | None = None, candidates: Sequence[Row] | Mapping[str, Any] | None = None
    ) -> NDArray[np.float64]:
        """The `p_click` that `POST /predict` gives, for any number of candidates. Warns of what is `ignored`."""
        if features is None and candidates is None:
            raise RequestError("give `features`, `candidates` or both")
        if candidates is not None and isinstance(candidates, Mapping):
            candidates = rows_of_columns(candidates)
        if candidates is not None and not isinstance(candidates, Sequence | np.ndarray):
            raise RequestError("expected a list of rows, or a dict of columns", ["candidates"])
        p, ignored = self._row_scorer.score(features, candidates)
        if ignored:
            listed = ", ".join(map(repr, list(dict.fromkeys(ignored))[:20]))
            warnings.warn(f"the model lacks these, which were ignored: {listed}", IgnoredWarning, stacklevel=2)
        return p

    def __repr__(self) -> str:
        shape = f"{self.row_count:,} rows, {self.factors} factors"
        return f"<fmserve.Model {self.version}: {self.family.title}, {shape}, {self.link}>"


def _load_family(name: str) -> type[Family]:
    if name not in FAMILIES:
        raise ModelError(f"its family is {name!r}, and this release serves {', '.join(FAMILIES)}. Upgrade fmserve")
    family: type[Family] = pkgutil.resolve_name(FAMILIES[name])
    return family


def _vocabulary_of(names: RowNames | None, row_count: int) -> Vocabulary:
    if names is None or isinstance(names, Vocabulary):
        return names or NO_VOCABULARY
    if isinstance(names, str | Set) or not isinstance(names, Collection) or not all(isinstance(n, str) for n in names):
        raise ModelError("names must be a list of strings in the order of the rows, or a dict from each to its row")
    if isinstance(names, Mapping):
        rows = np.array(list(names.values()))
        if rows.dtype.kind not in "iu" or rows.ndim != 1:
            raise ModelError("a dict of names must give each one's row as a whole number")
        return from_names(Texts.of(names), rows, lambda index: f"name {index}")
    if len(names) != row_count:
        raise ModelError(f"there are {len(names):,} names for {row_count:,} rows")
    return from_names(Texts.of(names), np.arange(row_count), lambda row: f"row {row}")


class _RowScorer:
    """Scores Python's rows. Any number of threads may use it: each borrows a Scorer that an earlier call made."""

    def __init__(self, family: Family, link: Link, vocabulary: Vocabulary) -> None:
        self._model = family, link, vocabulary
        self._at_once = min(MAX_CANDIDATES, MAX_REQUEST_ENTRIES // (len(vocabulary.fields) + 1) + 1)
        self._idle: list[Scorer] = []

    def score(
        self, features: Row | None, candidates: Sequence[Row] | None
    ) -> tuple[NDArray[np.float64], list[str | int]]:
        """The probabilities and the ignored names of any number of candidates, a request's worth at a time."""
        shared = b"" if features is None else to_json(features)
        if candidates is None:
            return self._score_request(JsonRows.of(shared, b""), 0)
        p, ignored = np.empty(len(candidates)), []
        for start in range(0, len(candidates) or 1, self._at_once):
            rows = JsonRows.of(shared, to_json(list(candidates[start : start + self._at_once])))
            p[start : start + self._at_once], names = self._score_request(rows, start)
            ignored += names
        return p, ignored

    def _score_request(self, rows: JsonRows, first_candidate: int) -> tuple[NDArray[np.float64], list[str | int]]:
        scored = self._score_small(rows) if len(rows.text) <= SMALL_CAPACITY.text_bytes else None
        if scored is None or isinstance(scored.faults.get(0), CapacityError):
            scored = Scorer(*self._model, capacity_for(len(rows.text), self._model[2])).score(rows, 1)
        if fault := scored.faults.get(0):
            place = list(fault.place)
            if place[:1] == ["candidates"] and place[1:]:
                place[1] = first_candidate + int(place[1])
            raise type(fault)(fault.cause, place, fault.kind)
        return scored.p, ignored_names(scored.ignored_by_first())

    def _score_small(self, rows: JsonRows) -> Scored:
        try:
            scorer = self._idle.pop()
        except IndexError:
            scorer = Scorer(*self._model, SMALL_CAPACITY)
        scored = scorer.score(rows, 1)
        self._idle.append(scorer)
        return scored


def _layout_for(facts: str) -> Layout:
    return {**_load_family(read_facts(facts, _ModelFacts).family).layout, **VOCABULARY_LAYOUT}


def _check_rate(negative_rate: float) -> None:
    if not 0 < negative_rate <= 1:
        raise ModelError(f"the negative rate must be above 0 and at most 1, not {negative_rate}")
