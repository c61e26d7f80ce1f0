"""libffm's binary model, from a trainer that was built with SSE, as is usual, or without."""

import numpy as np

from fmserve.errors import InputError
from fmserve.features.text.growable_arrays import GrowingArray
from fmserve.files import Stream
from fmserve.importers.binary import BinaryReader, batches
from fmserve.importers.importer import Importer
from fmserve.importers.options import ImportOptions
from fmserve.importers.weights import MAX_FACTORS, ImportedWeights

_SSE_WIDTH = 4
_MAX_FIELDS = 1 << 11


def read(stream: Stream, options: ImportOptions) -> ImportedWeights:
    file = BinaryReader(stream)
    n, m, k, normalize = file.unpack("<3iB", "the header")
    if not (n > 0 and 0 < m <= _MAX_FIELDS and 0 < k <= MAX_FACTORS and normalize <= 1):
        raise InputError(
            f"byte 0: the header is damaged, or this is no libffm model: {n:,} features, {m:,} fields, k = {k:,}"
        )

    # Runs of weights alternate with runs of the optimiser's sums, and nothing records how long a run is.
    # The sums start at 1 and only grow, so they show it.
    head = stream.peek(4096)
    every_other = np.frombuffer(head, "<f4", len(head) // 4)[1::2]
    run = 1 if (every_other >= 1).all() else _SSE_WIDTH
    runs_a_vector = -(-k // run)
    V = GrowingArray()
    for count in batches(n * m * runs_a_vector, 8 * run):
        start = file.offset
        weights, sums = np.hsplit(file.weights(count, 2 * run, 2 * run, "<f4", "the factors"), 2)
        if (sums < 1).any():
            at = start + 8 * run * int((sums < 1).any(axis=1).argmax())
            raise InputError(f"byte {at}: an optimiser's sum here is below 1, so this is not libffm's layout")
        V.add(weights)
    file.expect_end()
    vectors = V.vector().reshape(n, m, -1)[:, :, :k]
    return ImportedWeights(
        "libffm", 0.0, np.zeros(n, np.float32), vectors, normalize=bool(normalize), records_normalize=True
    )


IMPORTER = Importer(read)
