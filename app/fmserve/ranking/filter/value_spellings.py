"""The other ways in which `where` may spell a catalog's values: those that a log's column of them would gain."""

import numpy as np

from fmserve.catalog.catalog import Catalog
from fmserve.catalog.value_codes import joined_keys, keys_of
from fmserve.features.text.spellings import SMALL_FIELD, with_spellings
from fmserve.features.text.texts import Texts
from fmserve.kernels.compiling import Layout
from fmserve.kernels.hash_table import HashTable, build_hash_table

SPELLINGS_LAYOUT: Layout = {"spelling_slots": (np.uint64, 1), "spelling_records": (np.uint8, 1)}


def build_spellings(catalog: Catalog) -> HashTable:
    """From a field and a spelling to the value's code. A large field has none: plain text is all that it takes."""
    keys, codes = [], [np.empty(0, np.int32)]
    for field, values in enumerate(catalog.vocabulary.values.stored_keys().by_group(len(catalog.columns()))):
        if (count := len(values)) <= SMALL_FIELD:
            texts, of_texts = with_spellings(Texts.of(map(values.text, range(count))), values.numbers)
            keys.append(keys_of(Texts(texts.data, texts.offsets[count:]), field))
            codes.append(of_texts[count:])
    return build_hash_table(joined_keys(keys)[0], np.concatenate(codes))
