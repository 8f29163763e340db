"""The files of a session."""

from __future__ import annotations

import os
import posixpath
import tempfile
from pathlib import Path
from typing import IO, TypeVar

import httpx

from . import _trees, errors
from ._encode import opened, to_bytes
from ._transport import SANDBOX_SLACK, Request, Transport
from ._wire import Body
from .models import FileFailure, FileInfo, FileList, GrepResult, Reply

R = TypeVar("R", bound=Reply)
MOST_RESULTS = 10_000
_SLACK = SANDBOX_SLACK + 120.0  # a worker's time to wake a session, and to search or remove a large tree
_MOST_LINKS = 40


class AsyncFiles:
    """Reaches a session's files as its user. A relative path starts at the working folder, and none may have "..".

    `append`, `move` and `remove` must not happen twice, so they raise CallInterrupted if their reply is lost.
    """

    def __init__(self, transport: Transport, session_path: str, workdir: str) -> None:
        self._transport, self._path, self._workdir = transport, session_path + "/files", workdir

    async def read_bytes(self, path: str, *, offset: int | None = None, length: int | None = None, max_bytes: int | None = None) -> bytes:
        """Returns a file, or a part of it. A negative offset counts from the end, and more than `max_bytes` is FileTooLarge."""
        request = self._request("GET", "", path=path, offset=offset, length=length, max_bytes=max_bytes)
        return await self._transport.call(request, self._transport.read)

    async def read_text(self, path: str, *, first_line: int | None = None, lines: int | None = None, max_bytes: int | None = None) -> str:
        """Returns a file in UTF-8, or some of its lines, which count from 1."""
        request = self._request("GET", "", path=path, first_line=first_line, lines=lines, max_bytes=max_bytes)
        return (await self._transport.call(request, self._transport.read)).decode()

    async def write(self, path: str, content: str | bytes, *, mode: str | None = None) -> FileInfo:
        """Gives a file all of its new content at once, and makes its folders. `mode` is octal, such as "0755"."""
        return await self._fetch(FileInfo, "PUT", "", to_bytes(content), path=path, mode=mode)

    async def append(self, path: str, content: str | bytes) -> FileInfo:
        return await self._fetch(FileInfo, "POST", "/append", to_bytes(content), once=True, path=path)

    async def stat(self, path: str, *, follow: bool = True) -> FileInfo:
        return await self._fetch(FileInfo, "GET", "/stat", path=path, follow=follow)

    async def exists(self, path: str) -> bool:
        try:
            await self.stat(path)
        except (errors.FileNotFound, errors.NotADirectory):
            return False
        return True

    async def realpath(self, path: str) -> str:
        """Returns the absolute path, without links or "..", at which a process would arrive. It need not exist."""
        done, todo, links = "/", posixpath.join(self._workdir, path).split("/")[::-1], 0
        while todo:
            step = posixpath.normpath(posixpath.join(done, todo.pop()))
            try:
                target = None if step == done else (await self.stat(step, follow=False)).target
            except (errors.FileNotFound, errors.NotADirectory, errors.PathDenied):
                target = None  # a path rule may hide the parents of what it allows
            if target is None:
                done = step
                continue
            if (links := links + 1) > _MOST_LINKS:
                raise errors.FileUnreadable(f"{path!r} leads through a loop of links", "Remove one of them.")
            done = "/" if target.startswith("/") else done
            todo += target.split("/")[::-1]
        return done

    async def mkdir(self, path: str, *, mode: str | None = None) -> FileInfo:
        """Makes a folder and its parents, unless it exists."""
        return await self._fetch(FileInfo, "POST", "/mkdir", path=path, mode=mode)

    async def move(self, path: str, to: str, *, overwrite: bool = False) -> FileInfo:
        return await self._fetch(FileInfo, "POST", "/move", once=True, path=path, to=to, overwrite=overwrite)

    async def remove(self, path: str, *, recursive: bool = False) -> FileInfo:
        return await self._fetch(FileInfo, "DELETE", "", once=True, path=path, recursive=recursive)

    async def list(self, path: str | None = None, *, depth: int = 1, exclude: str | None = None, limit: int | None = None) -> FileList:
        return await self._fetch(FileList, "GET", "/list", path=path, depth=depth, exclude=exclude, limit=limit)

    async def glob(self, pattern: str, path: str | None = None, *, exclude: str | None = None, limit: int | None = None) -> FileList:
        """Finds files and folders by a pattern such as "src/**/*.py"."""
        return await self._fetch(FileList, "GET", "/glob", pattern=pattern, path=path, exclude=exclude, limit=limit)

    async def grep(
        self,
        pattern: str,
        path: str | None = None,
        *,
        regex: bool = False,
        ignore_case: bool = False,
        glob: str | None = None,
        exclude: str | None = None,
        limit: int | None = None,
    ) -> GrepResult:
        """Finds the lines that hold a text or, with `regex`, match an RE2 expression."""
        return await self._fetch(
            GrepResult,
            "GET",
            "/grep",
            pattern=pattern,
            path=path,
            regex=regex,
            ignore_case=ignore_case,
            glob=glob,
            exclude=exclude,
            limit=limit,
        )

    async def upload(self, source: str | os.PathLike[str], path: str) -> None:
        """Copies a file or a folder of this machine to `path`. In a folder, an entry that fails stops no other, and is then raised."""
        local = Path(source).resolve()
        if not local.is_dir():
            with opened(local) as content:
                await self._fetch(FileInfo, "PUT", "", content, path=path, mode=f"{local.stat().st_mode & 0o777:04o}")
            return
        with tempfile.TemporaryFile() as archive:
            await self._transport.wire.offload(lambda: _trees.pack(local, archive))
            report = await self._transport.json(self._request("PUT", "/tar", archive, path=path))
        if failed := [self._transport.parse(FileFailure, failure) for failure in report.get("failed") or []]:
            failed[0].error.details["failed"] = [failure.path for failure in failed]
            raise failed[0].error

    async def download(self, path: str, destination: str | os.PathLike[str]) -> None:
        """Copies a file or a folder to `destination` on this machine.

        An entry of a folder that cannot be saved stops no other. The first such failure is raised, and its `details["failed"]` names all.
        """
        local = Path(destination)
        if (await self.stat(path)).type == "directory":
            with tempfile.TemporaryFile() as archive:
                await self._save(self._request("GET", "/tar", path=await self.realpath(path)), archive)
                await self._transport.wire.offload(lambda: _trees.unpack(archive, local))
            return
        with _trees.saving(local):
            local.parent.mkdir(parents=True, exist_ok=True)
        with _trees.replacing(local) as partial, partial.open("wb") as file:
            await self._save(self._request("GET", "", path=path), file)

    async def _save(self, request: Request, file: IO[bytes]) -> None:
        async def consume(response: httpx.Response) -> None:
            file.truncate(file.seek(0))
            async for chunk in self._transport.wire.chunks(response):
                file.write(chunk)

        await self._transport.call(request, consume)

    def _request(self, method: str, route: str, body: Body = b"", *, once: bool = False, **query: object) -> Request:
        return Request(method, self._path + route, query, body, slack=_SLACK, once=once)

    async def _fetch(self, kind: type[R], method: str, route: str, body: Body = b"", *, once: bool = False, **query: object) -> R:
        return await self._transport.fetch(kind, self._request(method, route, body, once=once, **query))
