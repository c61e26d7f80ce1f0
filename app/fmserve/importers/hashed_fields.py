"""The fields of a model whose features were hashed. No hasher records their types, so the user names them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fmserve.errors import InputError, listed
from fmserve.features.hashing import Hasher, hashed_vocabulary
from fmserve.importers.options import ImportOptions
from fmserve.importers.weights import ImportedWeights


def with_hashing(
    weights: ImportedWeights,
    hasher: Hasher,
    names: Sequence[str],
    known_categories: Sequence[str],
    options: ImportOptions,
    renamed: Mapping[str, str] | None = None,
) -> ImportedWeights:
    """`names` are all the fields. Any that is not in `known_categories` or --numeric is taken for a category."""
    if options.vocabulary:
        raise InputError("a hashed model finds each value's row by itself, so leave --vocabulary out")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"the field {listed(repeated)} is given twice")
    if not names:
        raise InputError("its hasher has no fields")
    if strange := [name for name in options.doubles if name not in known_categories]:
        raise InputError(
            f"--double names {listed(strange)}, but it is for the categories that held floats, which are among "
            + (listed(known_categories, 100) or "none")
        )
    notes = []
    if assumed := [name for name in names if name not in known_categories and name not in options.numeric]:
        notes.append(
            f"These are taken to be columns of strings or booleans: {listed(assumed, 100)}. The files do not record "
            "that, so name any column of numbers in --numeric. --check can tell."
        )
    if hasher == Hasher.SPARK and (plain := [name for name in known_categories if name not in options.doubles]):
        notes.append(f"These categoricalCols are taken to hold no doubles: {listed(plain, 100)}. Name any in --double.")
    vocabulary = hashed_vocabulary(hasher, len(weights.w), names, set(options.numeric), set(options.doubles), renamed)
    return replace(weights, vocabulary=vocabulary, takes_raw_rows=True, notes=() if options.check else notes)
