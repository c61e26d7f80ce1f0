"""HTTP by hand, for what a client library would not send."""

import http.client
import json


def request(body, path="/predict", headers=""):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode() + body


def read_reply(stream):
    """The status, the headers and the JSON of the next reply on a socket's `makefile("rb")`."""
    status = int(stream.readline().split()[1])
    headers = http.client.parse_headers(stream)
    return status, headers, json.loads(stream.read(int(headers["content-length"])))


def exchange(connection, data):
    connection.sendall(data)
    with connection.makefile("rb") as stream:
        return read_reply(stream)
