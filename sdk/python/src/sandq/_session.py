"""The async session."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

from . import _jobs, errors
from ._encode import with_json
from ._files import AsyncFiles
from ._transport import SANDBOX_SLACK, Request, Transport, new_id, path_of
from .models import Job, SessionInfo, Snapshot
from .options import JobOptions, Lifetime

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Connected(Protocol):
    """What a session needs of the client or the session that it came from."""

    _transport: Transport


class AsyncSession:
    """A sandbox that is kept across jobs, with its files, processes and Python state."""

    def __init__(self, client: _Connected, info: SessionInfo) -> None:
        self._transport = client._transport
        self._path = path_of("sessions", info.id)
        self.id = info.id
        self.info = info
        """The session as it stood at the last call about it."""
        self.files = AsyncFiles(self._transport, self._path, info.workdir)

    async def __aenter__(self) -> AsyncSession:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            return await self._leave()
        with suppress(errors.GoneError):
            await self._call(self._exit_request())

    def _exit_request(self) -> Request:
        return Request("POST", self._path + "/release") if self.info.key else Request("DELETE", self._path)

    async def _leave(self) -> None:
        await self._transport.clean_up(self._exit_request())

    async def run(self, argv: Sequence[str] | None = None, *, check: bool = False, **job: Unpack[JobOptions]) -> Job:
        """Is the client's `run`, after the session's earlier jobs. Jobs with `code` share one Python interpreter.

        With `parallel` it starts at once, and its `code` gets a process of its own. A hibernated session is woken first.
        """
        return await _jobs.run(self._transport, {**job, "argv": argv, "session": self.id}, check)

    async def submit(self, argv: Sequence[str] | None = None, **job: Unpack[JobOptions]) -> Job:
        """Returns a job as soon as it is accepted. With `background`, later jobs do not wait for it."""
        return await _jobs.submit(self._transport, {**job, "argv": argv, "session": self.id})

    async def refresh(self) -> SessionInfo:
        """Returns the session as it stands."""
        return await self._call(Request("GET", self._path))

    async def set_lifetime(self, **lifetime: Unpack[Lifetime]) -> SessionInfo:
        """Sets its clocks. A time counts from now, and 0 turns its clock off."""
        return await self._call(with_json("PATCH", self._path, lifetime))

    async def release(self) -> SessionInfo:
        """Parks it for the next acquire of its key. A parked session may be hibernated to make room for another."""
        return await self._call(Request("POST", self._path + "/release"))

    async def pause(self) -> SessionInfo:
        """Freezes its processes, until it is resumed or used."""
        return await self._call(Request("POST", self._path + "/pause"))

    async def hibernate(self) -> SessionInfo:
        """Saves its files in the fleet's store, and ends its processes. Its next use wakes it, on any worker."""
        return await self._call(Request("POST", self._path + "/hibernate", slack=SANDBOX_SLACK))

    async def resume(self) -> SessionInfo:
        """Wakes it, or ends its pause."""
        return await self._call(Request("POST", self._path + "/resume", slack=SANDBOX_SLACK))

    async def delete(self) -> SessionInfo:
        """Ends it, with its jobs and files."""
        return await self._call(Request("DELETE", self._path))

    async def snapshot(self, *, name: str | None = None, ttl_s: float | None = None) -> str:
        """Stores a copy of its files, and returns the id to give a job or a new session as `snapshot`.

        A `name` works wherever the id does, and an earlier snapshot loses it. A `ttl_s` of 0 keeps the copy until it is deleted.
        """
        request = with_json("POST", self._path + "/snapshot", {"name": name, "ttl_s": ttl_s}, slack=SANDBOX_SLACK)
        return (await self._transport.fetch(Snapshot, request)).id

    async def fork(
        self, count: int | None = None, *, keys: Sequence[str] | None = None, **lifetime: Unpack[Lifetime]
    ) -> list[AsyncSession]:
        """Returns new sessions that have its files, and none of its processes or Python variables."""
        fields = {**lifetime, "id": new_id(), "count": count, "keys": keys}
        reply = await self._transport.json(with_json("POST", self._path + "/fork", fields, slack=SANDBOX_SLACK))
        return [AsyncSession(self, self._transport.parse(SessionInfo, fork)) for fork in reply["sessions"]]

    async def _call(self, request: Request) -> SessionInfo:
        self.info = await self._transport.fetch(SessionInfo, request)
        return self.info


class Acquiring:
    """A session on its way, for `await` or `async with`."""

    def __init__(self, acquire: Callable[[], Coroutine[Any, Any, AsyncSession]]) -> None:
        self._acquire = acquire

    def __await__(self) -> Generator[Any, None, AsyncSession]:
        return self._acquire().__await__()

    async def __aenter__(self) -> AsyncSession:
        self._session = await self._acquire()
        return self._session

    async def __aexit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        await self._session.__aexit__(kind, *rest)
