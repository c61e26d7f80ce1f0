"""A body whose rows were cut out must be scored just if msgspec accepts all of it, and then with the same result."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmserve.errors import RequestError
from fmserve.features.json.envelopes import EnvelopeCutter
from fmserve.models.scorer import Scorer
from fmserve.server.http.protocols.predict_codec import PREDICT, read_predict
from tests.models.test_scorer import ANY_JSON, CAPACITY, make_model, spell
from tests.outcomes import job_of, outcomes, rows_of

MODEL = make_model()
SCORER = Scorer(MODEL.family, MODEL.link_function, MODEL.vocabulary, CAPACITY._replace(recent_ad_bytes=1 << 16))
NEIGHBOUR = b'{"mobile":"TRUE","city":"a\\u003db"}', b'[{"slot":7}]'
CUTTER = EnvelopeCutter(b"features", b"candidates")
ROW = r'{"city":"上海","slot":-3,"mobile":true,"age":1.5e1,"z\/":{"a":[null,"\ud83c\udf89\\",{}]}}'
BODIES = [
    f'{{"features":{{"price":1}},"candidates":[{ROW},{ROW},{ROW}],"id":"a"}}',
    '{"candidates": [{"slot": "7"}, [["slot=7", 0.5], ["age", 2]], {"slot": 0}, {"slot": 7}], "model": "m"}',
    '{"candidates":{"slot":["7","0","x"],"age":[1,[2,3],null],"z":[{"a":1},true,""]},"features":{"city":["x"]}}',
    '{"features":{"candidates":[{"slot":7}]},"candidates":[{"slot":0}]}',
    '{"unit"\n:-1,"ads":null,"models":[\n"a"],"features":{"slot":7},"candidates":null,"id":-1}',
    '{"candidates":[{"slot":7}],"model":"m","candidates":[{"slot":0}]}',
]
DAMAGE = [*(bytes([byte]) for byte in b'{}[]",:\\ \n\x00\x0b\x7f\xff\xc3-+.019eEtnu'), b"", b"null", b"}]", b'"a":']


def outcome_of(request, pieces):
    """Beside another request, which a reader that ran on would change."""
    outcome, neighbour = outcomes(SCORER.score(rows_of(pieces, NEIGHBOUR), 100))
    assert [neighbour] == outcomes(SCORER.score(rows_of(NEIGHBOUR), 1))
    return None if isinstance(outcome, RequestError) else (outcome, request.model, request.unit, request.id)


def is_scored(body):
    batch, faults = PREDICT.decode([job_of(b'{"features":{}}'), job_of(body), job_of(b'{"features":[],"id":1}')], True)
    assert (len(batch.requests) + len(faults), batch.requests[-1].id) == (3, 1), body
    cut = None if faults else outcome_of(batch.requests[1], batch.rows.pieces(1))
    try:
        whole = read_predict(job_of(body))
    except RequestError:
        assert cut is None, body
    else:
        assert cut == outcome_of(whole, (whole.features, whole.candidates)), body
    return cut is not None


@given(ANY_JSON, st.text('a"\\[]{}é', max_size=150), st.randoms(use_true_random=True))
def test_rows_are_cut_out_whole_whatever_their_strings_hold(value, text, chance):
    rows = spell([text, value, {text: [text]}], chance).strip().encode()
    body = b' { "id": "}", "candidates" : %b , "features":null} ' % rows
    envelopes, cut = CUTTER.cut([body], [0])
    assert (envelopes.tobytes(), *cut.pieces(0)) == (b'{"id":"}"}\n', b"", rows)


@given(
    st.lists(st.sampled_from([*b"a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf4\xf5"]), max_size=4)
)
def test_only_utf8_is_cut(some):
    for text in (bytes(some) + b"\x80" * tail for tail in range(4)):
        envelopes, _ = CUTTER.cut([b'{"features":{"%b":1}}' % text], [0])
        assert (envelopes.tobytes() == b"{}\n") == (text.decode(errors="ignore").encode() == text)


@pytest.mark.parametrize("body", [body.encode() for body in BODIES])
def test_no_damaged_body_passes_that_msgspec_refuses(body):
    """Every small change at every byte, and then some pairs of them."""
    damaged = [body[:at] + new + body[at + cut :] for at in range(len(body)) for new in DAMAGE for cut in (0, 1)]
    chance = random.Random(0)
    for once in chance.sample(damaged, 1000):
        at = chance.randrange(len(once))
        damaged.append(once[:at] + chance.choice(DAMAGE) + once[at + chance.randrange(4) :])
    assert 0 < sum(map(is_scored, damaged)) < len(damaged)
