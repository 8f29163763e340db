"""Runs many jobs as one batch."""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from typing import Any

from . import errors
from ._encode import JobEncoder, dumps
from ._outcome import error_from_json
from ._transport import LEAST_POLL, LONG_POLL, Request, Transport
from .models import Batch, Job, Progress
from .options import JobRequest

_MOST_ROWS, _MOST_BYTES = 1000, 4 << 20
_GATHER = 0.02  # lets results gather between short pages, which would otherwise cost a request for each job

OnInvalid = Callable[[errors.SandqError], object]


def warn_of_invalid(refusal: errors.SandqError) -> None:
    warnings.warn(f"sandq skipped {refusal}", stacklevel=2)


class Filler:
    """Adds jobs to a batch, many to a request. It calls `on_invalid` for each refused row, or else raises the first refusal."""

    def __init__(self, transport: Transport, path: str, defaults: Mapping[str, Any], on_invalid: OnInvalid | None) -> None:
        self._transport, self._path, self._defaults, self._on_invalid = transport, path, defaults, on_invalid
        self._rows: dict[int, bytes] = {}
        self._size = 0

    async def fill(self, jobs: Iterable[tuple[int, JobRequest]]) -> None:
        """Adds each job under its line, and closes the batch."""
        for line, job in jobs:
            try:
                row = dumps({"line": line, "job": await JobEncoder(self._transport).encode(job)})
            except errors.RequestError as refusal:
                self._skip(line, refusal)
                continue
            if self._rows and (len(self._rows) == _MOST_ROWS or self._size + len(row) > _MOST_BYTES):
                await self._flush()
            self._rows[line] = row
            self._size += len(row)
        await self._flush()
        await self._transport.json(Request("POST", self._path + "/close"))

    def _skip(self, line: int, refusal: errors.SandqError) -> None:
        refusal.message = f"line {line}: {refusal.message}"
        refusal.details["line"] = line
        if not self._on_invalid:
            raise refusal
        self._on_invalid(refusal)

    async def _flush(self) -> None:
        if self._rows and self._on_invalid:
            found = await self._post("/v1/batches/check", b'"defaults":' + dumps(self._defaults) + b",")
            for problem in found["problems"]:
                del self._rows[problem["line"]]
                self._skip(problem["line"], error_from_json(problem["error"], 400))
        if self._rows:
            await self._post(self._path + "/rows")
        self._rows.clear()
        self._size = 0

    async def _post(self, path: str, other_fields: bytes = b"") -> Any:
        body = b"{" + other_fields + b'"rows":[' + b",".join(self._rows.values()) + b"]}"
        return await self._transport.json(Request("POST", path, body=body, headers={"Content-Type": "application/json"}))


async def refuse_stale(transport: Transport, path: str) -> None:
    """Keeps a batch that is resumed from passing off the results of an earlier template as the present one's."""
    batch = await transport.fetch(Batch, Request("GET", path, {"check_templates": True}))
    if not batch.changed_templates:
        return
    message = f"the template {' and '.join(batch.changed_templates)} has changed since batch {batch.id} began"
    if batch.state == "finished":
        raise errors.IDConflict(message, "Give another id to run the jobs again, or read the old results with batch_results.")
    warnings.warn(message + ", and the rows sent before keep the old one", stacklevel=2)


async def results(
    transport: Transport, path: str, ordered: bool, report: Callable[[Progress], object] | None, only: Mapping[str, str | None]
) -> AsyncGenerator[Job, None]:
    # In order, a slow row holds up the reply while the counts move on.
    wait, cursor, done = 1.0 if report and ordered else LONG_POLL, None, False
    while not done:
        began = time.monotonic()
        query = {"order": "line" if ordered else "finish", "cursor": cursor, "limit": _MOST_ROWS, **only}
        page = await transport.json(Request("GET", path + "/results", query, wait=wait))
        progress = transport.parse(Progress, page.get("batch"))
        if report:
            report(progress)
        for job in page["jobs"]:
            yield transport.parse(Job, job)
        cursor, done = page["next"] or None, page["done"]
        if not done:
            await transport.wire.sleep((_GATHER if page["jobs"] else LEAST_POLL) - (time.monotonic() - began))


def comma_list(values: str | Iterable[str] | None) -> str | None:
    return values if values is None or isinstance(values, str) else ",".join(values)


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
