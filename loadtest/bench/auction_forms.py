"""The same auctions as columns and as the inference protocol's tensors, and auctions of a catalog's ids."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from loadtest.bench.sections.targeting import Catalog
from loadtest.bench.workloads import CHECKED_REQUESTS, Workload, encode

INFER_PATH = "/v2/models/default/infer"
IDS_AN_AUCTION = 100
_AUCTIONS_OF_IDS = 2_000

Columns = dict[str, list[str]]


def as_columns(auctions: Workload) -> Workload:
    requests = [{"features": features, "candidates": columns} for features, columns in _transposed(auctions)]
    return replace(auctions, name="auction as columns", bodies=encode(requests))


def as_json_tensors(auctions: Workload) -> Workload:
    requests = [
        {"inputs": [_tensor(name, values, data=values) for name, values in inputs.items()]}
        for inputs in _inputs(auctions)
    ]
    return replace(auctions, name="auction as JSON tensors", path=INFER_PATH, bodies=encode(requests))


def as_binary_tensors(auctions: Workload) -> Workload:
    """Every value is as long as any other, so all the bodies' JSON has one length. The reply is JSON."""
    bodies = []
    for inputs in _inputs(auctions):
        data = {name: b"".join(map(_with_length, values)) for name, values in inputs.items()}
        tensors = [_tensor(name, inputs[name], parameters={"binary_data_size": len(data[name])}) for name in inputs]
        head = msgspec.json.encode({"inputs": tensors})
        bodies.append(b"".join([head, *data.values()]))
    return replace(auctions, name="auction as binary tensors", path=INFER_PATH, bodies=bodies, json_length=len(head))


def of_ids(catalog: Catalog) -> Workload:
    market, contexts = catalog.market, catalog.market.draw(catalog.market.shared, _AUCTIONS_OF_IDS)
    random = np.random.default_rng(0)
    picks = [random.choice(len(catalog.ids), IDS_AN_AUCTION, replace=False) for _ in contexts]
    requests = [
        {"features": features, "ads": [catalog.ids[ad] for ad in ads]}
        for features, ads in zip(market.written_out(market.shared, contexts), picks, strict=True)
    ]
    answers = [market.p_click(contexts[at], catalog.sides)[picks[at]] for at in range(CHECKED_REQUESTS)]
    return Workload("auction by ids", "/predict", encode(requests), answers)


def _transposed(auctions: Workload) -> Iterator[tuple[dict[str, str], Columns]]:
    for request in map(msgspec.json.decode, auctions.bodies):
        rows = request["candidates"]
        yield request["features"], {name: [row[name] for row in rows] for name in rows[0]}


def _inputs(auctions: Workload) -> Iterator[Columns]:
    for features, columns in _transposed(auctions):
        yield {name: [value] for name, value in features.items()} | columns


def _tensor(name: str, values: list[str], **content: Any) -> dict[str, Any]:
    return {"name": name, "shape": [len(values)], "datatype": "BYTES", **content}


def _with_length(value: str) -> bytes:
    return len(value).to_bytes(4, "little") + value.encode()
