"""The blocking classes. Each method is its async twin's, run over a BlockingWire."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._client import AsyncClient
from ._files import AsyncFiles
from ._session import AsyncSession
from ._wire import BlockingWire, blocking, blocking_iterator, finish
from .models import SessionInfo
from .options import Lifetime, SessionOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _BlockingClient(AsyncClient):
    _wire = BlockingWire


class Client:
    """Talks to a dispatcher. It is safe for concurrent use by threads. `AsyncClient` describes the arguments."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | os.PathLike[str] | None = None,
        patience: float = 120,
        stall_timeout: float = 35,
    ) -> None:
        self._inner = _BlockingClient(url, token, ca_file=ca_file, patience=patience, stall_timeout=stall_timeout)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = blocking(AsyncClient.close)
    run = blocking(AsyncClient.run)
    submit = blocking(AsyncClient.submit)
    get = blocking(AsyncClient.get)
    wait = blocking(AsyncClient.wait)
    cancel = blocking(AsyncClient.cancel)
    delete_job = blocking(AsyncClient.delete_job)
    results = blocking(AsyncClient.results)
    stream = blocking_iterator(AsyncClient.stream)
    feed = blocking(AsyncClient.feed)
    signal = blocking(AsyncClient.signal)
    map = blocking_iterator(AsyncClient.map)
    get_batch = blocking(AsyncClient.get_batch)
    list_batches = blocking_iterator(AsyncClient.list_batches)
    cancel_batch = blocking(AsyncClient.cancel_batch)
    delete_batch = blocking(AsyncClient.delete_batch)
    retry_batch = blocking(AsyncClient.retry_batch)
    batch_results = blocking_iterator(AsyncClient.batch_results)
    list_sessions = blocking_iterator(AsyncClient.list_sessions)
    list_snapshots = blocking_iterator(AsyncClient.list_snapshots)
    get_snapshot = blocking(AsyncClient.get_snapshot)
    update_snapshot = blocking(AsyncClient.update_snapshot)
    delete_snapshot = blocking(AsyncClient.delete_snapshot)
    upload_blob = blocking(AsyncClient.upload_blob)
    read_blob = blocking(AsyncClient.read_blob)
    delete_blob = blocking(AsyncClient.delete_blob)
    purge = blocking(AsyncClient.purge)
    usage = blocking(AsyncClient.usage)
    templates = blocking(AsyncClient.templates)

    def session(self, key: str | None = None, **options: Unpack[SessionOptions]) -> Session:
        """Acquires the live session that has `key`, or else a new one.

        As a context manager, it ends by parking a session that has a key, and by deleting any other.
        """
        return Session(finish(self._inner._acquire({**options, "key": key})))

    def get_session(self, id: str) -> Session:
        """Returns a session by its id. It wakes none."""
        return Session(finish(self._inner.get_session(id)))


class Session:
    """A sandbox that is kept across jobs, with its files, processes and Python state."""

    def __init__(self, inner: AsyncSession) -> None:
        self._inner = inner
        self.id = inner.id
        self.files = Files(inner.files)

    @property
    def info(self) -> SessionInfo:
        """The session as it stood at the last call about it."""
        return self._inner.info

    def __enter__(self) -> Session:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        finish(self._inner.__aexit__(kind))

    run = blocking(AsyncSession.run)
    submit = blocking(AsyncSession.submit)
    refresh = blocking(AsyncSession.refresh)
    set_lifetime = blocking(AsyncSession.set_lifetime)
    release = blocking(AsyncSession.release)
    pause = blocking(AsyncSession.pause)
    hibernate = blocking(AsyncSession.hibernate)
    resume = blocking(AsyncSession.resume)
    delete = blocking(AsyncSession.delete)
    snapshot = blocking(AsyncSession.snapshot)

    def fork(self, count: int | None = None, *, keys: Sequence[str] | None = None, **lifetime: Unpack[Lifetime]) -> list[Session]:
        """Returns new sessions that have its files, and none of its processes or Python variables."""
        return [Session(fork) for fork in finish(self._inner.fork(count, keys=keys, **lifetime))]


class Files:
    """Reaches a session's files as its user. `AsyncFiles` has the rules."""

    def __init__(self, inner: AsyncFiles) -> None:
        self._inner = inner

    read_bytes = blocking(AsyncFiles.read_bytes)
    read_text = blocking(AsyncFiles.read_text)
    write = blocking(AsyncFiles.write)
    append = blocking(AsyncFiles.append)
    stat = blocking(AsyncFiles.stat)
    exists = blocking(AsyncFiles.exists)
    realpath = blocking(AsyncFiles.realpath)
    mkdir = blocking(AsyncFiles.mkdir)
    move = blocking(AsyncFiles.move)
    remove = blocking(AsyncFiles.remove)
    list = blocking(AsyncFiles.list)
    glob = blocking(AsyncFiles.glob)
    grep = blocking(AsyncFiles.grep)
    upload = blocking(AsyncFiles.upload)
    download = blocking(AsyncFiles.download)
