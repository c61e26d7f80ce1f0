"""The floor: a bare uvloop protocol that finds the end of each request and sends a constant."""

import asyncio
import sys

import uvloop

BODY = b'{"p_click":[0.5]}'
REPLY = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (len(BODY), BODY)
LENGTH = b"Content-Length: "


class Constant(asyncio.Protocol):
    """It knows only the generators' requests: one at a time, with the length as the last header of the first read."""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.write, self.awaited = transport.write, 0

    def data_received(self, data: bytes) -> None:
        if not self.awaited:
            start = data.index(LENGTH) + len(LENGTH)
            end = data.index(b"\r\n\r\n", start)
            self.awaited = end + 4 + int(data[start:end])
        self.awaited -= len(data)
        if not self.awaited:
            self.write(REPLY)


async def serve(host: str, port: str) -> None:
    server = await asyncio.get_running_loop().create_server(Constant, host, int(port))
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
