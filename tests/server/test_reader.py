"""The kernel that reads plain heads must read them just as httptools does, however that is given the bytes."""

import math
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from fmserve.server.http.replies import HttpError
from fmserve.server.http.transport.headers import read_budget
from fmserve.server.http.transport.plain_heads import URL_START, read_plain_heads
from fmserve.server.http.transport.reader import RequestReader

REPORTED = [b"authorization", b"inference-header-content-length"]
ORDINARY = [
    b"Host: x",
    b"Connection: Keep-Alive",
    b"X-Deadline-Ms: 4.5",
    b"AUTHORIZATION:Bearer a",
    b"Inference-Header-Content-Length:  2",
    b'user_agent: "\\ caf\xc3\xa9 ' + b"long" * 20,
    b"Accept:",
]
ODD = [
    b"Connection: close",
    b"Connection: keep-alive, Upgrade",
    b"Proxy-Connection: close",
    b"Upgrade: h2c",
    b"Transfer-Encoding: chunked",
    b"Content-Encoding: gzip",
    b"Expect: 100-continue",
    b"Content-Length: 2",
    b"X-Deadline-Ms: 1 ",
    b"X-Deadline-Ms: 2",
    b"X-Deadline-Ms: -1e2",
    b"X-Deadline-Ms: inf",
    b"Authorization: Bearer b",
    b"Host : x",
    b" folded",
    b": x",
]


class Recorded(list):
    def head(self, head, _):
        is_special = not head.headers.keys().isdisjoint([b"expect", b"content-encoding", b"transfer-encoding"])
        budget = read_budget(head.headers[b"x-deadline-ms"]) if b"x-deadline-ms" in head.headers else math.inf
        self.append((head.method, head.url, head.keep_alive, is_special, [*map(head.headers.get, REPORTED)], budget))

    def skipped(self, error):
        self.append(str(error))

    def hold(self, size):
        pass

    def body(self, body):
        self.append(body)


def parsed(reads):
    reader = RequestReader(recorded := Recorded())
    try:
        for data in reads:
            reader.feed(data)
    except HttpError as error:
        return [*recorded, error.status]
    return [*recorded, reader.is_in_request]


def are_plain(reads):
    heads, first = read_plain_heads(reads), 0
    for url_end, *spans, end in heads.runs:
        url = reads[first][URL_START:url_end]
        values = [reads[first][start:stop] or None for start, stop in zip(spans[::2], spans[1::2], strict=True)]
        for data, body_start, budget in [*zip(reads, heads.body_starts, heads.budgets, strict=True)][first:end]:
            assert bool(body_start) == bool(url)
            if body_start:
                assert parsed([data]) == [(b"POST", url, True, False, values, budget), data[body_start:], False], data
        first = end
    assert first == len(reads)
    return [*map(bool, heads.body_starts)]


def written(lines, body, length=None):
    lines = [*lines[:1], b"Content-Length: " + (length or b"%d" % len(body)), *lines[1:]]
    return b"POST /predict HTTP/1.1\r\n%s\r\n\r\n%s" % (b"\r\n".join(lines), body)


USUAL = written(ORDINARY, b"{}")
BODIES = st.sampled_from([b"", b"{}", b"\r\n\r\n", b"\xff" * 12, USUAL])
REQUESTS = st.builds(
    written,
    st.lists(st.sampled_from(ORDINARY * 3 + ODD), max_size=4),
    BODIES,
    st.sampled_from([None] * 9 + [b"02", b"+2", b"-4", b" ", b"3", b"2 ", b"2\r\n 1", b"9" * 20]),
)


@given(st.lists(st.sampled_from(ORDINARY), unique=True), BODIES)
def test_an_ordinary_request_is_plain_whatever_its_headers(lines, body):
    assert are_plain([written(lines, body), b"", USUAL]) == [True, False, True]


@settings(max_examples=300)
@given(st.lists(st.lists(REQUESTS, min_size=1, max_size=2).map(b"".join), min_size=1, max_size=4))
def test_requests_are_read_alike_plainly_whole_or_a_byte_at_a_time(reads):
    are_plain(reads)
    assert parsed(reads) == parsed(bytes([byte]) for byte in b"".join(reads))


def test_a_run_has_only_reads_with_one_url_one_token_and_one_length_of_json():
    changes = [(b"/predict", b"/predicT"), (b"/predict", b"/predict2"), (b"Bearer a", b"Bearer b"), (b":  2", b":  3")]
    for old, new in [*changes, (b"AUTHORIZATION", b"other")]:
        reads = [USUAL, USUAL.replace(b"4.5", b"17"), USUAL.replace(old, new), USUAL]
        assert (all(are_plain(reads)), [run[-1] for run in read_plain_heads(reads).runs]) == (True, [2, 3, 4])


def test_a_long_head_is_left_to_the_parser_and_a_long_body_is_not():
    reads = [written([b"a: " + b"b" * size], b"\r\n" * 5000) for size in range(4000, 4100)]
    plain = are_plain(reads)
    assert (plain[0], plain[-1], plain) == (True, False, sorted(plain, reverse=True))


def test_no_damaged_head_is_plain_that_the_parser_reads_otherwise():
    """Every byte at every place, and every cut."""
    chance = random.Random(0)
    damaged = [
        USUAL[:at] + bytes([new]) + USUAL[at + chance.randrange(2) :]
        for at in range(len(USUAL))
        for new in [*range(130), 0xC3, 0xFF]
    ]
    damaged += [piece for at in range(len(USUAL)) for piece in (USUAL[:at], USUAL[at:], USUAL[:at] + USUAL[at + 1 :])]
    assert 0 < sum(are_plain(damaged)) < len(damaged)
    assert are_plain([written([b"a: b"] * lines, b"") for lines in (198, 200)]) == [True, False]
