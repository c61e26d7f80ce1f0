"""The embeddings as files: an npz, and the pair of TSV files that TensorBoard's projector reads."""

import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from fmserve.errors import ModelError
from fmserve.files import save_atomically
from fmserve.models.embeddings import why_no_embeddings
from fmserve.models.feature_names import FeatureNames
from fmserve.models.model import Model

_CHUNK_ROWS = 1 << 13


def export_embeddings(model: Model, folder: Path, progress: Callable[[int, int], None]) -> int:
    """Write embeddings.npz, vectors.tsv and metadata.tsv, in the order of V's rows. Returns how many features."""
    if lack := why_no_embeddings(model):
        raise ModelError(f"{lack}, so there are no embeddings to export")
    features = FeatureNames(model)
    order = np.argsort(features.rows, kind="stable")
    rows = features.rows[order]
    names: list[str] = []

    def chunks() -> Iterator[slice]:
        return (slice(start, start + _CHUNK_ROWS) for start in range(0, len(order), _CHUNK_ROWS))

    def write_vectors(file: BinaryIO) -> None:
        for chunk in chunks():
            np.savetxt(file, model.V[rows[chunk]], "%.9g", "\t")
            names.extend(map(features.name, order[chunk].tolist()))
            progress(len(names), len(order))

    def write_metadata(file: BinaryIO) -> None:
        file.write(b"feature\tfield\n")
        for name in names:
            file.write(f"{_cell(name)}\t{_cell(name.partition('=')[0])}\n".encode())

    def write_npz(file: BinaryIO) -> None:
        # Every name is padded to the longest, so the array is never held whole, and its padding is deflated away.
        dtype = np.dtype(f"<U{max(map(len, names), default=1)}")
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            with archive.open("names.npy", "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, {"descr": dtype.str, "fortran_order": False, "shape": (len(names),)})
                for chunk in chunks():
                    member.write(np.array(names[chunk], dtype).tobytes())
            for name, array in (("vectors", model.V[rows]), ("weights", model.w[rows]), ("rows", rows)):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, array)

    folder.mkdir(parents=True, exist_ok=True)
    save_atomically(folder / "vectors.tsv", write_vectors)
    save_atomically(folder / "metadata.tsv", write_metadata)
    save_atomically(folder / "embeddings.npz", write_npz)
    return len(names)


def _cell(text: str) -> str:
    """One cell of one line, which a spreadsheet will not take for a formula or for the start of a quotation."""
    text = re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029]", lambda match: repr(match[0])[1:-1], text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@", '"')) else text
