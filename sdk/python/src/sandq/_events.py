"""Follows a job's server-sent events."""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator

from ._outcome import error_from_json
from ._transport import Patience, Request, Transient, Transport, classify
from .models import Output

# From this age a keep-alive shows a connection to be sound. One that greets and then fails each time must not renew the patience.
_STEADY_AFTER = 5.0


class _Parser:
    """Splits a stream into events. One counts only at the empty line after it, so half of one is never seen."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._event: dict[bytes, bytes] = {}

    def feed(self, chunk: bytes) -> list[dict[bytes, bytes]]:
        events = []
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line = bytes(self._line + end).removesuffix(b"\r")
            self._line.clear()
            if line:
                name, _, value = line.partition(b":")
                earlier = self._event.get(name, b"") if name == b"data" else b""
                self._event[name] = earlier + value.removeprefix(b" ")
            else:
                events.append(self._event)
                self._event = {}
        self._line += rest
        return events


async def follow(transport: Transport, path: str) -> AsyncGenerator[Output, None]:
    """Yields each piece of output once, up to the result. After a break it resumes where it was."""
    patience, headers = Patience(transport), {"Accept": "text/event-stream"}
    while True:
        parser, opened, final = _Parser(), time.monotonic(), False
        try:
            async with transport.open(Request("GET", path + "/events", headers=headers)) as response:
                if not (kind := response.headers.get("Content-Type", "")).startswith("text/event-stream"):
                    raise transport.foreign(f"sent {kind!r} in place of an event stream")
                # Reading on to the end lets the connection be used again.
                async for chunk in transport.wire.chunks(response):
                    for event in parser.feed(chunk):
                        name, data = event.get(b"event"), event.get(b"data", b"")
                        if name == b"output":
                            yield transport.parse(Output, transport.decode(data))
                        elif name == b"error":
                            raise classify(error_from_json(transport.decode(data).get("error", {}), 500))
                        final = final or name == b"result"
                        if event.get(b"id"):
                            headers["Last-Event-ID"] = event[b"id"].decode()
                        if name == b"output" or time.monotonic() - opened >= _STEADY_AFTER:
                            patience.renew()
            raise transport.interrupted("the stream ended before the result")
        except Transient as failure:
            if final:
                return
            await patience.endure(failure.cause)
