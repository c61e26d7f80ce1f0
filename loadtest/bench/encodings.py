"""The same auctions as columns and as the inference protocol's tensors, and auctions of a catalog's ids."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle
from typing import Any

import msgspec

from loadtest.bench.forms import AUCTIONS, pick_candidates
from loadtest.bench.sections.targeting import Catalog
from loadtest.bench.workloads import CHECKED_REQUESTS, TENSOR_HEADER, Workload, encode

INFER_PATH = "/v2/models/default/infer"

Columns = dict[str, list[str]]


def as_columns(auctions: Workload) -> Workload:
    requests = [{"features": features, "candidates": columns} for features, columns in _transposed(auctions)]
    return replace(auctions, name=f"{auctions.name} as columns", bodies=encode(requests))


def as_json_tensors(auctions: Workload, spaces: bool = False) -> Workload:
    """With `spaces`, as `json.dumps` writes by default."""
    requests = [
        {"inputs": [_tensor(name, [len(values)], data=values) for name, values in inputs.items()]}
        for inputs in _inputs(auctions)
    ]
    bodies = [json.dumps(request).encode() for request in requests] if spaces else encode(requests)
    name = f"{auctions.name} as JSON tensors" + " with spaces" * spaces
    return replace(auctions, name=name, path=INFER_PATH, bodies=bodies)


def as_binary_tensors(auctions: Workload) -> Workload:
    """Every value is as long as any other, so all the bodies' JSON has one length. The reply is JSON."""
    bodies = []
    for inputs in _inputs(auctions):
        data = {name: b"".join(map(_with_length, values)) for name, values in inputs.items()}
        tensors = [
            _tensor(name, [len(inputs[name])], parameters={"binary_data_size": len(data[name])}) for name in inputs
        ]
        head = msgspec.json.encode({"inputs": tensors})
        bodies.append(b"".join([head, *data.values()]))
    return replace(
        auctions,
        name=f"{auctions.name} as binary tensors",
        path=INFER_PATH,
        bodies=bodies,
        headers=[{TENSOR_HEADER: str(len(head))}],
    )


def as_one_tensor(workload: Workload) -> Workload:
    """Each body whole, as a tensor of bytes. This is Triton's fastest way in, far ahead of a tensor for each field."""
    heads = encode(
        [
            {"inputs": [_tensor("body", [1, len(body)], "UINT8", parameters={"binary_data_size": len(body)})]}
            for body in workload.bodies
        ]
    )
    # Triton alone would compress its replies, if it were told that it may.
    headers = [
        {**own, "Accept-Encoding": "identity", TENSOR_HEADER: str(len(head))}
        for own, head in zip(cycle(workload.headers), heads)
    ]
    bodies = [head + body for head, body in zip(heads, workload.bodies, strict=True)]
    return replace(workload, path=INFER_PATH, bodies=bodies, headers=headers)


def of_ids(catalog: Catalog) -> Workload:
    market, contexts = catalog.market, catalog.market.draw(catalog.market.shared, AUCTIONS)
    picks = pick_candidates(len(catalog.ids), len(contexts))
    requests = [
        {"features": features, "ads": [catalog.ids[ad] for ad in ads]}
        for features, ads in zip(market.written_out(market.shared, contexts), picks, strict=True)
    ]
    answers = [market.p_click(contexts[at], catalog.sides)[picks[at]] for at in range(CHECKED_REQUESTS)]
    return Workload("plain auction by ids", "/predict", encode(requests), answers)


def _transposed(auctions: Workload) -> Iterator[tuple[dict[str, str], Columns]]:
    for request in map(msgspec.json.decode, auctions.bodies):
        rows = request["candidates"]
        yield request["features"], {name: [row[name] for row in rows] for name in rows[0]}


def _inputs(auctions: Workload) -> Iterator[Columns]:
    for features, columns in _transposed(auctions):
        yield {name: [value] for name, value in features.items()} | columns


def _tensor(name: str, shape: list[int], datatype: str = "BYTES", **content: Any) -> dict[str, Any]:
    return {"name": name, "shape": shape, "datatype": datatype, **content}


def _with_length(value: str) -> bytes:
    return len(value).to_bytes(4, "little") + value.encode()
