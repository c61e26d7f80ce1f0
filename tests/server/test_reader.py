"""The shortcut for a repeated head must read every stream of bytes just as the parser does."""

from hypothesis import given, settings
from hypothesis import strategies as st

from fmserve.server.http.replies import HttpError
from fmserve.server.http.transport.reader import RequestReader

HEADS = [
    b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %s\r\n\r\n",
    b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %s\r\nTransfer-Encoding: chunked\r\n\r\n",
    b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %s\r\nConnection: close\r\n\r\n",
    b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %s\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
    b"POST /rank HTTP/1.1\r\ncontent-length: %s\r\nHost: x\r\n\r\n",
]
USUAL = HEADS[0] % b"2" + b"{}"


@st.composite
def requests(draw):
    head = draw(st.sampled_from([HEADS[0]] * 5 + HEADS))
    body = draw(st.sampled_from([b"", b"{}", b"\r\n\r\n", b"x" * 12, USUAL]))
    length = draw(st.sampled_from([b"%d" % len(body)] * 9 + [b"0%d" % len(body), b"+2", b"-4", b"", b"3", b"2\r\n 1"]))
    return head % length + body


class Recorded(list):
    def head(self, head, _):
        self.append((head.method, head.url, head.keep_alive, head.headers.keys(), head.codec))

    def hold(self, size):
        pass

    def body(self, body):
        self.append(body)


def read(reads):
    reader = RequestReader(recorded := Recorded())
    try:
        for data in reads:
            reader.feed(data)
    except HttpError as error:
        recorded.append(error.status)
    return recorded


@settings(max_examples=300)
@given(st.lists(st.lists(requests(), min_size=1, max_size=2).map(b"".join), min_size=2, max_size=6))
def test_requests_are_read_alike_whole_or_a_byte_at_a_time(reads):
    assert read(reads) == read(bytes([byte]) for byte in b"".join(reads))


def test_a_repeated_head_is_not_parsed_again(monkeypatch):
    parsed = []
    monkeypatch.setattr(RequestReader, "on_url", lambda _, url: parsed.append(url))
    assert read([USUAL, HEADS[0] % b"12" + b"x" * 12, USUAL])[1::2] == [b"{}", b"x" * 12, b"{}"]
    assert len(parsed) == 1
