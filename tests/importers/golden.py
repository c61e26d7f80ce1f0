"""The trainers' own models and predictions, with each row as a request would give it."""

import csv
import json
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from fmserve.errors import InputError
from fmserve.importers.convert import import_model
from fmserve.importers.options import ImportOptions
from tests.support import ROOT

GOLDEN = ROOT / "tests" / "golden"
FIELD_SIZES = json.loads((GOLDEN / "torchfm-fm" / "field_dims.json").read_text())


class Case(NamedTuple):
    format: str
    folder: str
    file: str
    options: ImportOptions
    tolerance: float = 1e-5

    @property
    def path(self):
        return GOLDEN / self.folder / self.file

    @property
    def check(self):
        return next((GOLDEN / self.folder).glob("input.*")), GOLDEN / self.folder / "expected.txt"

    def __str__(self):
        return f"{self.folder}/{self.file}"

    def imported(self, path=None, **changes):
        return import_model(self.format, path or self.path, replace(self.options, **changes))

    def model(self, path=None, **changes):
        return self.imported(path, **changes).model

    def refusal(self, path=None, **changes):
        with pytest.raises(InputError) as caught:
            self.imported(path, **changes)
        return str(caught.value)

    def expected(self):
        return np.loadtxt(self.check[1])

    def requests(self):
        """Read here without the importers' own parsers, so that a fault in those cannot cancel out."""
        lines = self.check[0].read_text(encoding="utf-8").splitlines()
        if self.check[0].suffix == ".jsonl":
            return list(map(json.loads, lines))
        if lines[0][0].isalpha():
            cells = csv.DictReader(lines)
            return [
                {name: json.loads(f"[{cell.replace('|', ',')}]" if "|" in cell else cell) for name, cell in row.items()}
                for row in cells
            ]
        if self.format == "torchfm":
            return [{f"f{field}": int(id_) for field, id_ in enumerate(line.split(","))} for line in lines]
        rows = [[word.split(":") for word in line.split(" ")[1:]] for line in lines]
        if self.check[0].suffix == ".libffm":
            return [[[int(field), int(index), float(x)] for field, index, x in row] for row in rows]
        if self.format == "alphafm":
            return [[[name, float(x)] for name, x in row] for row in rows]
        rows = [[[int(index) - (self.format == "spark"), float(x)] for index, x in row] for row in rows]
        if self.format == "npz":
            return [[[j, sum(x for i, x in row if i == j)] for j in dict(row)] for row in rows]
        return rows


def _case_of_raw_rows(folder, told):
    trainer = folder.partition("-")[0]
    if trainer == "sklearn":
        categories, numbers = [*told["categorical"], "ad", "city", "größe"], told["numeric"]
        options = ImportOptions(
            hasher=trainer, alternate_sign=told["alternate_sign"], fields=categories, numeric=numbers
        )
        return Case("npz", folder, "model.npz", options, 1e-6)
    if trainer == "spark":
        return Case(trainer, folder, "model", ImportOptions(numeric=["price", "seen"], doubles=["floor"]), 1e-6)
    if trainer == "fuxictr":
        scales = [f"{name}={own['center']},{own['scale']}" for name, own in told["normalizers"].items()]
        return Case(trainer, folder, "", ImportOptions(scales=scales), 2e-6)
    options = ImportOptions(
        GOLDEN / folder / "vocabulary.tsv",
        field_sizes=told.get("field_sizes"),
        fields=told["fields"],
        pools=[f"{name}={how}" for name, how in told.get("pool", {}).items()],
        numeric=told.get("numeric", ()),
    )
    return Case(trainer, folder, "model.safetensors", options, 2e-6)


def _cases():
    for folder in sorted(path.name for path in GOLDEN.iterdir()):
        if (GOLDEN / folder / "options.json").exists():
            yield _case_of_raw_rows(folder, json.loads((GOLDEN / folder / "options.json").read_text()))
        elif folder.startswith("libfm"):
            yield Case("libfm", folder, "model.txt", ImportOptions(link="probit" if "als" in folder else "logistic"))
        elif folder.startswith("xlearn"):
            options = ImportOptions(normalize="nonorm" not in folder)
            yield Case("xlearn", folder, "model.bin", options, 2e-6)
            if "padded" not in folder:
                text = Case("xlearn", folder, "model.txt", options)
                k = len(text.path.read_text().splitlines()[-1].split()) - 1
                yield text._replace(options=replace(options, check=text.check)) if k % 4 and k > 1 else text
        elif folder.startswith("alphafm"):
            yield Case("alphafm", folder, "model.bin" if "bin" in folder else "model.txt", ImportOptions(), 1e-6)
        elif folder.startswith("spark"):
            yield Case("spark", folder, "model", ImportOptions(), 1e-6)
        elif folder.startswith("fastfm"):
            yield Case("npz", folder, "params.npz", ImportOptions(), 1e-6)
        elif folder.startswith("libffm"):
            yield Case("libffm", folder, "model.bin", ImportOptions(), 2e-6)
        elif folder.startswith("torchfm"):
            sizes, kind = json.loads((GOLDEN / folder / "field_dims.json").read_text()), folder.removeprefix("torchfm-")
            options = ImportOptions(field_sizes=sizes, kind=kind if kind in ("deepfm", "wd") else None)
            yield Case("torchfm", folder, "model.safetensors", options, 2e-6)
        elif folder.startswith("deepctr-deepfm"):
            columns = json.loads((GOLDEN / folder / "columns.json").read_text())
            options = ImportOptions(
                kind="deepfm",
                fields=[column["name"] for column in columns if column["kind"] == "sparse"],
                pools=[f"{column['name']}={column['combiner']}" for column in columns if column["kind"] == "varlen"],
                numeric=[column["name"] for column in columns if column["kind"] == "dense"],
            )
            yield Case("deepctr", folder, "model.safetensors", options, 2e-6)


CASES = {str(case): case for case in _cases()}
LIBFM = CASES["libfm-sgd/model.txt"]
XLEARN_TEXT, XLEARN_BINARY = CASES["xlearn-fm/model.txt"], CASES["xlearn-fm/model.bin"]
ALPHAFM_TEXT, ALPHAFM_BINARY = CASES["alphafm-txt/model.txt"], CASES["alphafm-bin/model.bin"]
SPARK, TORCHFM = CASES["spark-fm/model"], CASES["torchfm-fm/model.safetensors"]
FASTFM = CASES["fastfm-als/params.npz"]
LIBFFM, XLEARN_FFM_TEXT = CASES["libffm-k4/model.bin"], CASES["xlearn-ffm/model.txt"]
DEEPFM, DEEPCTR = CASES["torchfm-deepfm/model.safetensors"], CASES["deepctr-deepfm-mixed/model.safetensors"]
RAW_CASES = [case for case in CASES.values() if case.check[0].suffix == ".jsonl"]
TEXT_FILES = [LIBFM, XLEARN_TEXT, ALPHAFM_TEXT, XLEARN_FFM_TEXT]
BINARY_FILES = [XLEARN_BINARY, ALPHAFM_BINARY, TORCHFM, FASTFM, LIBFFM, CASES["xlearn-ffm/model.bin"], DEEPCTR]


def written(path: Path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def with_line(case, number, text):
    """The case's text file with one line replaced, or removed if `text` is None."""
    lines = case.path.read_text(encoding="utf-8").split("\n")
    lines[number - 1 : number] = [] if text is None else [text]
    return "\n".join(lines)


def with_bytes(case, offset, data):
    whole = case.path.read_bytes()
    return whole[:offset] + data + whole[offset + len(data) :]
