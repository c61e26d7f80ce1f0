"""The two readers of tensors. These tests also run with bounds checks on."""

import json
import random
from decimal import Decimal
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fmserve.errors import RequestError
from fmserve.server.http.protocols.inference import codec
from fmserve.server.http.protocols.inference.tensors import DATATYPES
from tests.outcomes import job_of, rows_of

COMPACT = partial(json.dumps, separators=(",", ":"), ensure_ascii=False)
WRITERS = [COMPACT, json.dumps, partial(json.dumps, indent=1, sort_keys=True)]


def request_of(tensors, dumps=COMPACT, **rest):
    """A body and the length of its JSON, from each input's name, array and whether it is binary."""
    inputs, binary = [], b""
    for name, array, is_binary in tensors:
        datatype = next(name for name, dtype in DATATYPES.items() if dtype == array.dtype)
        inputs.append({"name": name, "shape": array.shape, "datatype": datatype})
        if not is_binary:
            inputs[-1]["data"] = [None if value != value else value for value in array.ravel().tolist()]
            continue
        data = array.tobytes()
        if datatype == "BYTES":
            data = b"".join(len(text).to_bytes(4, "little") + text for text in map(str.encode, array.flat))
        inputs[-1]["parameters"], binary = {"binary_data_size": len(data)}, binary + data
    head = dumps({"inputs": inputs, **rest}).encode()
    return head + binary, len(head)


def decode(body, length):
    batch, faults = codec.INFER.decode([job_of(body, b"%d" % length)], False)
    if faults:
        raise faults[0]
    (request,), (features, candidates) = batch.requests, map(bytes, batch.rows.pieces(0))
    return request.id, request.unit, json.loads(features), json.loads(candidates or "null")


def read_in_python(body, length):
    with patch.object(codec, "transcribe", lambda *_: rows_of((b"", b""))):
        return decode(body, length)


def is_usual(body, length):
    """If the kernel takes it, Python's reader must too, with the same result."""
    read_json, codec._read_json = codec._read_json, None
    try:
        usual = decode(body, length)
    except (TypeError, RequestError, ValueError):  # It gave up, or else left a bad escape for the encoder.
        return False
    finally:
        codec._read_json = read_json
    assert usual == read_in_python(body, length), body
    return True


def meaning(value):
    if not isinstance(value, np.floating):
        return value.item() if isinstance(value, np.generic) else value
    return (
        None if np.isnan(value) else float(value) if value % 1 == 0 and abs(float(value)) < 2**53 else float(str(value))
    )


@st.composite
def tensors(draw, count):
    dtype = draw(st.sampled_from([DATATYPES["BYTES"], DATATYPES["FP32"], *DATATYPES.values()]))
    shape = (draw(st.sampled_from([1, count])), *draw(st.sampled_from([(), (), (1,), (3,)])))
    if dtype.kind == "O":
        elements = st.text("aé7", max_size=20) | st.text(max_size=2)
    elif dtype.kind == "f":
        elements = st.decimals(-99, 99, places=3).map(dtype.type) | arrays.from_dtype(dtype, allow_infinity=False)
    else:
        elements = arrays.from_dtype(dtype)
    return draw(arrays.arrays(dtype, shape, elements=elements)), draw(st.booleans())


@given(
    st.integers(0, 4).flatmap(lambda count: st.lists(tensors(count), min_size=1, max_size=3)), st.sampled_from(WRITERS)
)
def test_tensors_become_features_and_columns(drawn, dumps):
    assume(len(drawn) == 1 or any(array.shape != (1, 3) for array, _ in drawn))
    request = request_of([(f"f{index}", *tensor) for index, tensor in enumerate(drawn)], dumps, id="a")
    assert is_usual(*request) or any(array.dtype.kind in "iuf" or not array.size for array, _ in drawn)
    features, columns = {}, {}
    for index, (array, _) in enumerate(drawn):
        rows = [
            [*map(meaning, row)] if np.size(row) == 3 else meaning(row[0] if array.ndim == 2 else row) for row in array
        ]
        (features if len(rows) == 1 else columns)[f"f{index}"] = rows[0] if len(rows) == 1 else rows
    assert read_in_python(*request) == ("a", None, features, columns or None)


def test_the_kernel_writes_floats_of_full_precision_as_python_does():
    numbers = np.append(2.0 ** np.arange(-17, 49), 10 ** np.random.default_rng(0).uniform(-5, 15, 9000))
    body, length = request_of([("x", numbers, True)])
    batch, _ = codec.INFER.decode([job_of(body, b"%d" % length)], True)
    assert json.loads(bytes(batch.rows.pieces(0)[1]), parse_float=Decimal)["x"] == [
        Decimal(repr(x)) for x in numbers.tolist()
    ]


def test_the_kernel_reads_a_batch_whose_binary_data_looks_like_json():
    """Such data starts with a byte that is a space, a bracket, a quote or the end of a piece."""
    lengths = [9, 10, 13, 32, 34, 93, 125, 255]
    bodies = [request_of([("x", np.array(["a" * length, "}"], object), True)]) for length in lengths]
    jobs = [job_of(body, b"%d" % length) for body, length in [*bodies[:3], (b'{"inputs":[{}]}', 15), *bodies[3:]]]
    with patch.object(codec, "read_tensors", None):
        batch, faults = codec.INFER.decode(jobs, True)
    assert [*faults] == [3]
    assert [json.loads(bytes(batch.rows.pieces(place)[1])) for place in range(len(lengths))] == [
        {"x": ["a" * length, "}"]} for length in lengths
    ]


def test_the_kernel_writes_narrow_floats_as_numpy_does():
    numbers = np.concatenate([2.0 ** np.arange(-14, 49), 10 ** np.random.default_rng(0).uniform(-3, 9, 9000)])
    assert is_usual(*request_of([("x", numbers.astype(np.float32), True)]))
    for power in range(-60, -14):
        is_usual(*request_of([("x", np.array([2.0**power], np.float32), True)]))


@pytest.mark.parametrize("is_binary", [True, False])
def test_damaged_requests_are_refused_or_read_alike(is_binary):
    columns = {
        "a": np.array(["x"], object),
        "b": np.array([["", "a-long-value-of-many-bytes"], ["é", "7"]], object),
        "c": np.array([0.1, np.nan], np.float32),
        "d": np.array([-127, 5], np.int8),
        "e": np.array([True, False]),
        "f": np.array([2.5], np.float64),
    }
    body, length = request_of([(*column, is_binary) for column in columns.items()], parameters={"unit": 1})
    assert is_usual(body, length)
    chance, damage = (
        random.Random(0),
        [*(bytes([byte]) for byte in b'{}[]",\\\x00\x01\x7f\x80\xff-.0129e'), b"", b"99999"],
    )
    passed = [is_usual(body, cut) + is_usual(body[:cut], min(cut, length)) for cut in range(len(body))]
    for _ in range(8000):
        damaged, json_length = body, length
        for _ in range(chance.choice([1, 1, 2])):
            at, cut, new = chance.randrange(len(damaged)), chance.randrange(2), chance.choice(damage)
            damaged, json_length = (
                damaged[:at] + new + damaged[at + cut :],
                json_length + (len(new) - cut) * (at < json_length),
            )
        passed.append(is_usual(damaged, json_length))
    assert 0 < sum(passed) < len(passed) / 2


@pytest.mark.parametrize(
    ("tensor", "binary", "message"),
    [
        ({"shape": [3], "data": [1, 2]}, b"", r"the shape \[3\] needs 3 values, not 2"),
        ({"shape": [1, 1, 1], "data": [1]}, b"", "3 dimensions"),
        ({"shape": [10_001], "data": []}, b"", "past the limit"),
        ({"shape": [9, 0], "data": []}, b"", "hold no values"),
        ({"shape": [3], "data": [1, 2, 3]}, b"", "start with 1 or, like an earlier input's, with 2"),
        ({"shape": [2, 2], "data": [[1], [2, 3, 4]]}, b"", "does not fit its datatype"),
        ({"data": ["1"]}, b"", "does not fit its datatype"),
        ({"data": [1.5]}, b"", "does not fit its datatype"),
        ({"data": [128]}, b"", "does not fit its datatype"),
        ({"datatype": "FP32", "data": [1e39]}, b"", "finite"),
        ({"datatype": "BF16", "data": [1]}, b"", "the datatype is one of BYTES"),
        ({"parameters": {"content_type": "pd_json"}, "data": [1]}, b"", "content_type 'pd_json' is not decoded"),
        ({}, b"", "either `data` or"),
        ({"parameters": {"binary_data_size": 2}}, b"1", "2 bytes of binary data, and 1 are left"),
        ({"parameters": {"binary_data_size": 2}}, b"12", "need 1 bytes, not 2"),
        ({"parameters": {"binary_data_size": 1}}, b"12", "1 bytes follow"),
        ({"datatype": "BYTES", "parameters": {"binary_data_size": 5}}, b"\2\0\0\0a", "runs past the end"),
        ({"datatype": "BYTES", "parameters": {"binary_data_size": 5}}, b"\1\0\0\0\xc3", "not valid UTF-8"),
        ({"datatype": "BYTES", "parameters": {"binary_data_size": 8}}, bytes(8), "goes on after the 1 strings"),
    ],
)
def test_each_fault_has_its_own_message(tensor, binary, message):
    first = {"name": "a", "shape": [2], "datatype": "INT8", "data": [1, 2]}
    head = json.dumps(
        {"inputs": [first, {"name": "b", "shape": [1], "datatype": "INT8"} | tensor]}, separators=(",", ":")
    )
    with pytest.raises(RequestError, match=message):
        decode(head.encode() + binary, len(head))


def tensor(name, shape, data, **rest):
    return {"name": name, "shape": shape, "datatype": "FP32", "data": data, **rest}


@pytest.mark.parametrize(
    ("inputs", "features", "columns", "by_kernel"),
    [
        ([tensor("a", [2, 2], [[1, 2], [3, None]])], {}, {"a": [[1, 2], [3, None]]}, True),
        (
            [tensor("a", [2, 1], [0.1, np.nan], parameters={"content_type": "np", "headers": None})],
            {},
            {"a": [0.1, None]},
            True,
        ),
        ([tensor("NaN", [2], [1, np.nan], datatype="FP16")], {}, {"NaN": [1, None]}, False),
        ([tensor("a", [2], [1, 2]), tensor("a", [1], [3])], {"a": 3}, None, False),
        ([tensor("a", [1], [3]), tensor("a", [3], [1, 2, 3]), tensor("a", [2], [1, 2])], {}, {"a": [1, 2]}, False),
        (
            [tensor("a", [1, 2], [1, 2]), tensor("b", [1, 2], [3, 4]), tensor("c", [1], [5])],
            {"a": [1, 2], "b": [3, 4], "c": 5},
            None,
            True,
        ),
    ],
    ids=["nested", "NaN", "NaN in Python's reader", "repeated as shared", "repeated as a column", "shared lists"],
)
def test_other_valid_forms(inputs, features, columns, by_kernel):
    body = json.dumps({"inputs": inputs}).encode()
    assert (decode(body, len(body))[2:], is_usual(body, len(body))) == ((features, columns), by_kernel)


def test_a_batch_dimension_is_refused():
    body = json.dumps({"inputs": [tensor(name, [1, 3], [1, 2, 3]) for name in "ab"]}).encode()
    with pytest.raises(RequestError, match=r"send the shape \[3\]"):
        decode(body, len(body))
