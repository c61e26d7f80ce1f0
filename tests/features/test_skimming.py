"""A skimmed body must be scored only if msgspec accepts it, and then with the same result."""

import json
import random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmserve.errors import RequestError
from fmserve.features.json.encoder import JsonRows
from fmserve.models.scorer import Scorer
from fmserve.server.http.protocols.json_codec import PREDICT
from tests.models.test_scorer import CAPACITY, ROWS, make_model

MODEL = make_model()
SCORER = Scorer(MODEL.family, MODEL.link_function, MODEL.vocabulary, CAPACITY)
NEIGHBOUR = JsonRows(b'{"mobile":"TRUE","city":"a\\u003db"}', b'[{"slot":7}]')
PADDING = b" " * 2048  # Only a large body is skimmed.
ROW = '{"city":"上海","slot":-3,"mobile":true,"age":1.5e1,"z":{"a":[null,false,{}]}}'
BODIES = [
    f'{{"features":{{"price":1}},"candidates":[{ROW},{ROW},{ROW}],"id":"a"}}',
    '{"candidates": [{"slot": "7"}, [["slot=7", 0.5], ["age", 2]], {"slot": 0}, {"slot": 7}], "model": "m"}',
    '{"candidates":{"slot":["7","0","x"],"age":[1,[2,3],null],"z":[{"a":1},true,""]},"features":{"city":["x"]}}',
    '{"features":{"candidates":[{"slot":7}]},"candidates":[{"slot":0}]}',
    '{"candidates":[{"slot":7}],"model":"m","candidates":[{"slot":0}]}',
]
DAMAGE = [
    *(bytes([byte]) for byte in b'{}[]",:\\ \n\x00\x0b\x7f\xff\xc3-+.019eEtn'),
    b"",
    b"null",
    b"}]",
    b"]}",
    b'"a":',
]


def outcome_of(request):
    """Beside another request, which a reader that ran on would change."""
    outcome, neighbour = SCORER.score([request, NEIGHBOUR], 100)
    assert neighbour == SCORER.score([NEIGHBOUR], 1)[0]
    return None if isinstance(outcome, RequestError) else (outcome, request.model, request.models, request.id)


def is_scored_by_skimming(body):
    job = SimpleNamespace(body=body + PADDING)
    if (request := PREDICT.skim(job)) is None or (outcome := outcome_of(request)) is None:
        return False
    assert outcome == outcome_of(PREDICT.decode(job)), body
    return True


@given(st.lists(ROWS, min_size=1, max_size=4), st.sampled_from([(",", ":"), (", ", ": ")]))
def test_an_ordinary_auction_is_scored_by_skimming(rows, separators):
    columns = {name: [row.get(name) for row in rows] for name in ("city", "slot", "age")}
    for candidates in ([row for row in rows for _ in range(2)], columns):
        body = json.dumps({"candidates": candidates, "id": 1}, separators=separators, ensure_ascii=False).encode()
        assert is_scored_by_skimming(body) == (b"\\" not in body)


@pytest.mark.parametrize("body", [body.encode() for body in BODIES])
def test_no_damaged_body_passes_that_msgspec_refuses(body):
    """Every small change at every byte, and then some pairs of them."""
    damaged = [body[:at] + new + body[at + cut :] for at in range(len(body)) for new in DAMAGE for cut in (0, 1)]
    chance = random.Random(0)
    for once in chance.sample(damaged, 2000):
        at = chance.randrange(len(once))
        damaged.append(once[:at] + chance.choice(DAMAGE) + once[at + chance.randrange(4) :])
    assert 0 < sum(map(is_scored_by_skimming, damaged)) < len(damaged)
