"""Runs many jobs as one batch."""

from __future__ import annotations

import sys
import time
from collections.abc import AsyncGenerator, Callable, Iterable

from . import errors
from ._encode import JobEncoder, dumps
from ._transport import LEAST_POLL, LONG_POLL, Request, Transport
from .models import Job, Progress
from .options import JobRequest

_MOST_ROWS, _MOST_BYTES = 1000, 4 << 20
_GATHER = 0.02  # lets results gather between short pages, which would otherwise cost a request for each job


async def fill(transport: Transport, path: str, jobs: Iterable[JobRequest]) -> None:
    """Adds the jobs as the lines from 1 on, and closes the batch."""
    rows: list[bytes] = []
    size = 0

    async def flush() -> None:
        body = b'{"rows":[' + b",".join(rows) + b"]}"
        await transport.json(Request("POST", path + "/rows", body=body, headers={"Content-Type": "application/json"}))
        rows.clear()

    for line, job in enumerate(jobs, 1):
        try:
            row = dumps({"line": line, "job": await JobEncoder(transport).encode(job)})
        except errors.RequestError as refusal:
            refusal.message = f"line {line}: {refusal.message}"
            refusal.details["line"] = line
            raise
        if rows and (len(rows) == _MOST_ROWS or size + len(row) > _MOST_BYTES):
            await flush()
            size = 0
        rows.append(row)
        size += len(row)
    if rows:
        await flush()
    await transport.json(Request("POST", path + "/close"))


async def results(transport: Transport, path: str, ordered: bool, report: Callable[[Progress], object] | None) -> AsyncGenerator[Job, None]:
    # In order, a slow row holds up the reply while the counts move on.
    wait, cursor, done = 1.0 if report and ordered else LONG_POLL, None, False
    while not done:
        began = time.monotonic()
        query = {"order": "line" if ordered else "finish", "cursor": cursor, "limit": _MOST_ROWS}
        page = await transport.json(Request("GET", path + "/results", query, wait=wait))
        progress = transport.parse(Progress, page.get("batch"))
        if report:
            report(progress)
        for job in page["jobs"]:
            yield transport.parse(Job, job)
        cursor, done = page["next"] or None, page["done"]
        if not done:
            await transport.wire.sleep((_GATHER if page["jobs"] else LEAST_POLL) - (time.monotonic() - began))


class ProgressLine:
    """Shows progress on stderr: in place on a terminal, and otherwise as a line every few seconds."""

    def __init__(self) -> None:
        self._due, self._ended = 0.0, False

    def __call__(self, progress: Progress) -> None:
        last, terminal = progress.done == progress.rows, sys.stderr.isatty()
        if self._ended or not last and time.monotonic() < self._due:
            return
        self._due, self._ended = time.monotonic() + (0.1 if terminal else 5), last
        counts = "".join(f", {n} {status}" for status, n in sorted(progress.counts.items()) if n and status != "queued")
        line = f"{progress.done}/{progress.rows} done{counts}"
        print(f"\r{line}\x1b[K" if terminal else line, end="\n" if last or not terminal else "", file=sys.stderr, flush=True)
