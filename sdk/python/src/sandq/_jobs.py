"""Submits a job and waits for it, for both the client and a session."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

from . import errors
from ._encode import JobEncoder, with_json
from ._transport import LEAST_POLL, LONG_POLL, Request, Transport, new_id, path_of
from .models import Job


async def run(transport: Transport, fields: dict[str, Any], check: bool = False) -> Job:
    """Returns the final job. If it is interrupted, it cancels a job whose id the caller did not choose."""
    id = fields.get("id") or new_id()
    try:
        job = await submit(transport, {**fields, "id": id}, LONG_POLL)
        if not job.final:
            job = await wait(transport, id)
    except errors.SandqError as error:
        error.details.setdefault("id", id)
        raise
    except BaseException:
        if not fields.get("id"):
            await transport.clean_up(Request("POST", path_of("jobs", id) + "/cancel"))
        raise
    return job.check() if check else job.raise_for_error()


async def submit(transport: Transport, fields: dict[str, Any], wait_s: float = 0) -> Job:
    """Returns the accepted job, after waiting up to `wait_s` seconds for its end."""
    job = await JobEncoder(transport).encode({**fields, "id": fields.get("id") or new_id()})
    try:
        return await transport.fetch(Job, with_json("POST", "/v1/jobs", job, wait=wait_s))
    except errors.ServerError as error:
        if transport.reached:
            error.details["id"] = job["id"]
            error.suggestion += f" To be sure that the job runs only once, send it again with the id {job['id']}."
        raise


async def wait(transport: Transport, id: str, timeout: float | None = None) -> Job:
    """Returns a job once it is final, or as it stands after `timeout` seconds."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    transport = replace(transport, deadline=deadline)
    while True:
        began = time.monotonic()
        job = await transport.fetch(Job, Request("GET", path_of("jobs", id), wait=min(LONG_POLL, deadline - began)))
        if job.final or time.monotonic() >= deadline:
            return job
        await transport.wire.sleep(min(began + LEAST_POLL, deadline) - time.monotonic())
