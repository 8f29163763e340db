"""The async client."""

from __future__ import annotations

import os
import re
from collections.abc import AsyncGenerator, Callable, Container, Iterable, Mapping, Sequence
from contextlib import aclosing
from datetime import date
from typing import TYPE_CHECKING, Any, ClassVar

from . import _batch, _events, _jobs, _settings, errors
from ._encode import given, upload_blob, with_json
from ._session import Acquiring, AsyncSession
from ._transport import SANDBOX_SLACK, Request, Transport, new_id, path_of
from ._wire import AsyncWire, BlockingWire
from .models import Batch, Job, Output, Progress, Purged, Results, SessionInfo, SessionState, Snapshot, Status, Template, Usage, Verdict
from .options import BatchDefaults, Content, JobOptions, JobRequest, SessionOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SWEEP_SLACK = 60.0  # the dispatcher's time to go through every row of a batch
_PURGE_SLACK = 600.0  # its time to go through all that a tenant stores


def _blob_path(digest: str) -> str:
    if not re.fullmatch("sha256:[0-9a-f]{64}", digest):
        raise errors.InvalidRequest(f"{digest!r} is not a digest", "Give sha256: and 64 hex digits. An output with an error has none.")
    return f"/v1/blobs/{digest}"


def _filters(**filters: str | None) -> dict[str, str | None]:
    """Refuses an empty filter, which the API would take for none, and answer with everything."""
    for name, value in filters.items():
        if value == "":
            raise errors.InvalidRequest(f"{name} is empty", "Give a value, or None to select all.", details={"field": name})
    return filters


class AsyncClient:
    """Talks to a dispatcher. It is safe for concurrent use in one event loop.

    `url`, `token` and `ca_file` default to SANDQ_URL, SANDQ_TOKEN and SANDQ_CA_FILE, and then to the local dev stack.
    A call is repeated through lost connections, restarts and rate limits for `patience` seconds of continuous failure; 0 turns that off.
    A connection that is silent for `stall_timeout` seconds, beyond any wait that was asked for, counts as lost.
    """

    _wire: ClassVar[type[AsyncWire | BlockingWire]] = AsyncWire

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | os.PathLike[str] | None = None,
        patience: float = 120,
        stall_timeout: float = 35,
    ) -> None:
        settings = _settings.resolve(url, token, ca_file)
        self._transport = Transport(self._wire(settings.http_options()), settings.url, patience, stall_timeout)
        self._open_maps: dict[str, int] = {}
        """The path of each batch that ends with its loop, and the process that has the loop."""

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Frees the connections, and cancels each `map` without an id that was not read to its end. It stops nothing else."""
        for path in list(self._open_maps):
            await self._abandon(path)
        await self._transport.wire.close()

    async def run(self, argv: Sequence[str] | None = None, *, check: bool = False, **job: Unpack[JobOptions]) -> Job:
        """Runs one of `argv`, `shell`, `code` and `command`, and returns the final job, whatever the program did.

        If sandq could not start the job, lost it or lost some of its output, that error is raised, with the job in its `job`.
        A call that is interrupted cancels its job, unless you chose the `id`.
        With `check`, a job that does not succeed raises `JobFailed`.
        """
        return await _jobs.run(self._transport, {**job, "argv": argv}, check)

    async def submit(self, argv: Sequence[str] | None = None, **job: Unpack[JobOptions]) -> Job:
        """Returns a job as soon as it is accepted."""
        return await _jobs.submit(self._transport, {**job, "argv": argv})

    async def get(self, id: str) -> Job:
        """Returns a job as it stands."""
        return await self._transport.fetch(Job, Request("GET", path_of("jobs", id)))

    async def wait(self, id: str, timeout: float | None = None) -> Job:
        """Returns a job once it is final, or as it stands after `timeout` seconds."""
        return await _jobs.wait(self._transport, id, timeout)

    async def cancel(self, id: str) -> Job:
        """Asks for a job to be stopped. A running one is final once its processes are gone."""
        return await self._transport.fetch(Job, Request("POST", path_of("jobs", id) + "/cancel"))

    async def delete_job(self, id: str) -> Job:
        """Deletes the output, case results and output files of a final job. The job keeps its id, status and verdict."""
        return await self._transport.fetch(Job, Request("DELETE", path_of("jobs", id)))

    async def results(
        self, cursor: str | None = None, *, session: str | None = None, limit: int | None = None, wait: float = 0, output: bool = True
    ) -> Results:
        """Returns a page of the final jobs outside batches that ended after `cursor`, or only those of one session.

        Store its `next` once you have dealt with its jobs, and catch up from there after a restart. Without a cursor, it starts with
        the oldest job that is kept. If no job has ended, it waits up to `wait` seconds for one.
        """
        query = {**_filters(session=session), "cursor": cursor or None, "limit": limit, "output": output}
        return await self._transport.fetch(Results, Request("GET", "/v1/results", query, wait=wait))

    def stream(self, id: str) -> AsyncGenerator[Output, None]:
        """Yields a job's output from its start, in order and once each, until the job is final."""
        return _events.follow(self._transport, path_of("jobs", id))

    async def feed(self, id: str, data: bytes = b"", *, close: bool = False) -> None:
        """Writes to the stdin of a background job, as fast as the job reads, and then closes it if asked."""
        await self._transport.json(Request("POST", path_of("jobs", id) + "/stdin", {"close": close}, data, slack=86400, once=True))

    async def signal(self, id: str, signal: str | int) -> None:
        """Sends a signal, such as "INT", to a running job of a session."""
        await self._transport.json(with_json("POST", path_of("jobs", id) + "/signal", {"signal": signal}, once=True))

    async def map(
        self,
        jobs: Iterable[JobRequest],
        *,
        progress: bool | Callable[[Progress], object] = False,
        ordered: bool = True,
        id: str | None = None,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        retention_s: float | None = None,
        lines: Container[int] | None = None,
        skip_invalid: bool | Callable[[errors.SandqError], object] = False,
        check: bool = False,
        **defaults: Unpack[BatchDefaults],
    ) -> AsyncGenerator[Job, None]:
        """Runs the jobs as one batch, and yields each final job: in their order, or else as they end. `line` counts them from 1.

        A job that sandq could not start, or lost, or whose output it lost, is yielded too, so check `has_verdict`. Leaving the loop early
        cancels the rest, unless you chose the `id`: the same id and jobs then resume the batch, and run nothing twice.

        `lines` runs only those jobs, under their own numbers. `skip_invalid` leaves out each job that is refused, with a warning,
        or with a call of the function that you give. With `check`, the first job that does not succeed raises its error.
        With `retention_s`, the fleet deletes each job's output that long after its end, whether you have read it or not.
        """
        batch = id or new_id()
        path = path_of("batches", batch)
        report = progress if callable(progress) else _batch.ProgressLine() if progress else None
        on_invalid = skip_invalid if callable(skip_invalid) else _batch.warn_of_invalid if skip_invalid else None
        request = {"id": batch, "name": name, "labels": labels, "retention_s": retention_s, "defaults": given(defaults)}
        if (await self._transport.fetch(Batch, with_json("POST", "/v1/batches", request))).rows:
            await _batch.refuse_stale(self._transport, path)
        if not id:
            self._open_maps[path] = os.getpid()
        try:
            chosen = ((line, job) for line, job in enumerate(jobs, 1) if lines is None or line in lines)
            await _batch.Filler(self._transport, path, given(defaults), on_invalid).fill(chosen)
            async with aclosing(_batch.results(self._transport, path, ordered, report, {})) as results:
                async for job in results:
                    yield job.check() if check else job
            self._open_maps.pop(path, None)
        except errors.ServerError as error:
            self._open_maps.pop(path, None)  # it runs on, to be resumed
            error.details["batch"] = batch
            error.suggestion += f" To go on without running any job twice, map the same jobs with the id {batch}."
            raise
        finally:
            await self._abandon(path)

    async def get_batch(self, id: str) -> Batch:
        """Returns a batch as it stands."""
        return await self._transport.fetch(Batch, Request("GET", path_of("batches", id)))

    def list_batches(self) -> AsyncGenerator[Batch, None]:
        """Yields the tenant's batches, newest first."""
        return self._transport.each(Batch, "batches", {})

    async def cancel_batch(self, id: str) -> Batch:
        """Closes a batch, and cancels its jobs that are not final. It finishes once their processes are gone."""
        return await self._transport.fetch(Batch, Request("POST", path_of("batches", id) + "/cancel", slack=_SWEEP_SLACK))

    async def delete_batch(self, id: str) -> Batch:
        """Deletes a batch whose jobs are all final, with those jobs, and returns it as it was."""
        return await self._transport.fetch(Batch, Request("DELETE", path_of("batches", id)))

    async def retry_batch(self, id: str) -> Batch:
        """Gives a new job to each row that sandq failed to run, or whose output it could not store. A lost row may have run already."""
        batch = await self.get_batch(id)
        if not batch.retryable:
            return batch
        request = with_json("POST", path_of("batches", id) + "/retry", {"round": batch.round + 1}, slack=_SWEEP_SLACK)
        return await self._transport.fetch(Batch, request)

    def batch_results(
        self,
        id: str,
        *,
        status: Status | Iterable[Status] | None = None,
        verdict: Verdict | Iterable[Verdict] | None = None,
        label: str | None = None,
        ordered: bool = True,
    ) -> AsyncGenerator[Job, None]:
        """Yields a batch's final jobs until it is finished. The filters are for a status, a verdict, and a label's KEY or KEY=VALUE."""
        only = {"status": _batch.comma_list(status), "verdict": _batch.comma_list(verdict), "label": label}
        return _batch.results(self._transport, path_of("batches", id), ordered, None, only)

    def session(self, key: str | None = None, **options: Unpack[SessionOptions]) -> Acquiring:
        """Acquires the live session that has `key`, or else a new one.

        As a context manager, it ends by parking a session that has a key, and by deleting any other.
        """
        return Acquiring(lambda: self._acquire({**options, "key": key}))

    async def get_session(self, id: str) -> AsyncSession:
        """Returns a session by its id. It wakes none."""
        return AsyncSession(self, await self._transport.fetch(SessionInfo, Request("GET", path_of("sessions", id))))

    def list_sessions(
        self, *, key: str | None = None, label: str | None = None, state: SessionState | None = None, worker: str | None = None
    ) -> AsyncGenerator[SessionInfo, None]:
        """Yields the tenant's sessions, newest first. It makes and wakes none. `label` is KEY or KEY=VALUE."""
        return self._transport.each(SessionInfo, "sessions", _filters(key=key, label=label, state=state, worker=worker))

    def list_snapshots(self, *, session: str | None = None) -> AsyncGenerator[Snapshot, None]:
        """Yields the tenant's snapshots, or those of one session, newest first."""
        return self._transport.each(Snapshot, "snapshots", _filters(session=session))

    async def get_snapshot(self, id: str) -> Snapshot:
        """Returns a snapshot by its id or name."""
        return await self._transport.fetch(Snapshot, Request("GET", path_of("snapshots", id)))

    async def update_snapshot(self, id: str, *, name: str | None = None, ttl_s: float | None = None) -> Snapshot:
        """Names a snapshot, or sets its lifetime from now. A `ttl_s` of 0 keeps it until it is deleted."""
        return await self._transport.fetch(Snapshot, with_json("PATCH", path_of("snapshots", id), {"name": name, "ttl_s": ttl_s}))

    async def delete_snapshot(self, id: str) -> None:
        """Deletes a snapshot. What has started from it is not touched."""
        await self._transport.json(Request("DELETE", path_of("snapshots", id)))

    async def upload_blob(self, content: Content) -> str:
        """Stores content unless it is there already, and returns its digest."""
        return await upload_blob(self._transport, content)

    async def read_blob(self, digest: str) -> bytes:
        """Returns a blob, such as that of one of a job's `outputs`."""
        return await self._transport.call(Request("GET", _blob_path(digest)), self._transport.read)

    async def delete_blob(self, digest: str) -> None:
        """Deletes a blob that no job needs."""
        await self._transport.json(Request("DELETE", _blob_path(digest)))

    async def purge(self, older_than_s: float, *, tenant: str | None = None) -> Purged:
        """Deletes the batches and output that ended, and the snapshots and blobs that were last used, at least that long ago."""
        request = with_json("POST", "/v1/purge", {"older_than_s": older_than_s, "tenant": tenant}, slack=_PURGE_SLACK)
        return await self._transport.fetch(Purged, request)

    async def usage(self, *, first_day: date | None = None, last_day: date | None = None, tenant: str | None = None) -> Usage:
        """Returns totals by day in UTC, by default for the last 30. An admin may name another tenant, or "*" for all."""
        days = {name: f"{day:%Y-%m-%d}" for name, day in (("from", first_day), ("to", last_day)) if day}
        return await self._transport.fetch(Usage, Request("GET", "/v1/usage", {**days, "tenant": tenant}))

    async def templates(self) -> list[Template]:
        """Returns each template's languages, default limits and ceilings."""
        reply = await self._transport.json(Request("GET", "/v1/templates"))
        return [self._transport.parse(Template, template) for template in reply.get("templates", [])]

    async def _abandon(self, path: str) -> None:
        # Both a loop's own clean-up and `close` may be at this, and the connections must outlast one of them.
        if self._open_maps.get(path) == os.getpid():
            await self._transport.clean_up(Request("POST", path + "/cancel"))
            self._open_maps.pop(path, None)

    async def _acquire(self, fields: dict[str, Any]) -> AsyncSession:
        id = new_id()
        try:
            info = await self._transport.fetch(SessionInfo, with_json("POST", "/v1/sessions", {**fields, "id": id}, slack=SANDBOX_SLACK))
        except BaseException as error:
            refused = isinstance(error, errors.SandqError) and not isinstance(error, errors.ServerError)
            if not fields["key"] and not refused and self._transport.reached:
                await self._transport.clean_up(Request("DELETE", path_of("sessions", id)))
            raise
        return AsyncSession(self, info)
