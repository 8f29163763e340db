"""A sandbox provider for deer-flow: one session for each user and thread."""

from __future__ import annotations

import hashlib
import json
import os
import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import errors
from .._sync import Client, Session
from .._transport import log, new_id
from .._wire import finish
from ..options import SessionOptions
from ._shared import Ceilings, needs, walk

with needs("deer-flow", "Install sandq in the environment of deer-flow's backend: cd backend && uv add /path/to/sandq/sdk/python"):
    from deerflow.config import get_app_config
    from deerflow.config.paths import get_paths
    from deerflow.runtime.user_context import get_effective_user_id
    from deerflow.sandbox.exceptions import SandboxError
    from deerflow.sandbox.sandbox_provider import SandboxProvider

    from ._deerflow_sandbox import MOST_FILE_BYTES, PREFIX, SandqSandbox

__all__ = ["SandqSandbox", "SandqSandboxProvider"]

_FOLDERS = ("uploads", "outputs", "workspace")
_MOST_OUTPUT_BYTES = 1 << 30
_RENEWED_TTL = 7 * 24 * 3600
_LINK = '[ "$1" -ef "$2" ] || { mkdir -p "${2%/*}"; [ ! -d "$2" ] || rmdir "$2" && ln -sn "$1" "$2"; [ "$1" -ef "$2" ]; }'


@dataclass(frozen=True)
class _Held:
    sandbox: SandqSandbox
    outputs: Path | None
    """The folder from which deer-flow serves the thread's artifacts. Without a thread there is none."""


class SandqSandboxProvider(SandboxProvider):
    """Takes its settings from the `sandbox` section of deer-flow's config."""

    needs_upload_permission_adjustment = False

    def __init__(self) -> None:
        config = get_app_config().sandbox

        def setting(name: str) -> Any:
            return getattr(config, name, None)

        self._client = Client(setting("url"), setting("token"), ca_file=setting("ca_file"))
        self._timeout: float = setting("bash_command_timeout") or 600
        self._options: SessionOptions = {
            "template": setting("template"),
            "image": setting("image"),
            "user": setting("user"),
            "env": setting("environment"),
            "limits": setting("limits"),
            "ttl_s": setting("ttl_s"),
            "idle_timeout_s": setting("idle_timeout"),
            "on_idle": setting("on_idle"),
        }
        self._held: dict[str, _Held] = {}

    def acquire(self, thread_id: str | None = None, *, user_id: str | None = None) -> str:
        user = user_id or get_effective_user_id()
        key = json.dumps(["deer-flow", user, thread_id]) if thread_id else None
        # deer-flow keeps the id in the thread's state, so it must stay the same when a session is replaced.
        id = "sandq-" + (hashlib.sha256(key.encode()).hexdigest()[:32] if key else new_id())
        outputs = get_paths().sandbox_outputs_dir(thread_id, user_id=user) if thread_id else None
        try:
            templates = self._client.templates()
            session = self._client.session(key, **self._options)
            is_empty = session.info.created and not session.info.restored_from
            try:
                if any(template.name == session.info.template and template.isolation == "none" for template in templates):
                    raise SandboxError(f"the template has no sandbox, so its threads would share {PREFIX}. Use one that has.")
                _prepare(session, is_empty)
                if thread_id and session.info.created:
                    _restore(session, thread_id, user)
                elif self._options["ttl_s"] is None and session.info.expires_at and not session.info.hibernates_at:
                    # It has a TTL from earlier settings, which must not run out under a thread that is in use.
                    session.set_lifetime(ttl_s=_RENEWED_TTL)
            except BaseException:
                (session.delete if is_empty else session.release)()
                raise
        except errors.SandqError as error:
            raise SandboxError(str(error)) from error
        self._held[id] = _Held(SandqSandbox(id, session, Ceilings(templates, session.info.template), self._timeout), outputs)
        return id

    def get(self, sandbox_id: str) -> SandqSandbox | None:
        """Returns None for one that was released or has died, upon which deer-flow acquires again."""
        held = self._held.get(sandbox_id)
        return held.sandbox if held and not held.sandbox.gone else None

    def release(self, sandbox_id: str) -> None:
        """Copies the thread's outputs to where deer-flow serves them, and parks its session."""
        if (held := self._held.pop(sandbox_id, None)) is None:
            return
        session = held.sandbox.session
        try:
            if held.outputs and not held.sandbox.gone:
                _collect(session, held.outputs)
        except errors.SandqError as error:
            log.warning("the outputs of session %s were not copied: %s", session.id, error)
        finally:
            finish(session._inner._leave())

    def shutdown(self) -> None:
        """Parks every session, so that its thread finds it after a restart."""
        for id in list(self._held):
            self.release(id)
        self._client.close()

    def reset(self) -> None:
        self.shutdown()


def _prepare(session: Session, is_empty: bool) -> None:
    """Makes the prefix a real path, so that it works in any command or script, and the folders that deer-flow expects."""
    if not is_empty and session.files.exists(_FOLDERS[-1]):
        return
    if session.info.workdir != PREFIX:
        try:
            job = session.run(["sh", "-c", _LINK, "sh", session.info.workdir, PREFIX], user="0")
            problem = None if job.status == "succeeded" else job.stderr.strip() or job.status
        except errors.ForbiddenError as refusal:
            problem = refusal.message
        if problem:
            raise SandboxError(f"cannot link {PREFIX} to the working folder: {problem}. Give the template the workdir {PREFIX}.")
    for folder in _FOLDERS:
        session.files.mkdir(folder)


def _restore(session: Session, thread_id: str, user: str) -> None:
    """Gives a new session the uploads and outputs that deer-flow has kept of its thread.

    One that starts from a checkpoint gets only those that it lacks, or that have changed since.
    """
    checkpoint = session.info.restored_from
    for name, folder in (("uploads", get_paths().sandbox_uploads_dir), ("outputs", get_paths().sandbox_outputs_dir)):
        if not (local := folder(thread_id, user_id=user)).is_dir():
            continue
        if checkpoint is None:
            session.files.upload(local, name)
            continue
        for file in local.rglob("*"):
            path = f"{name}/{file.relative_to(local).as_posix()}"
            is_regular = file.is_file() and not file.is_symlink()
            if is_regular and (file.stat().st_mtime > checkpoint.timestamp() or not session.files.exists(path)):
                session.files.upload(file, path)


def _collect(session: Session, destination: Path) -> None:
    """Copies the regular files of outputs that have changed. No link is followed or made."""
    if not session.files.exists("outputs") or session.files.stat("outputs", follow=False).type != "directory":
        return
    room, root = _MOST_OUTPUT_BYTES, destination.resolve()
    for file in finish(walk(session.files._inner, "outputs")):
        local, changed = root / posixpath.relpath(file.path, "outputs"), file.modified.timestamp() if file.modified else 0
        try:
            if local.is_file() and local.stat().st_size == file.size and abs(local.stat().st_mtime - changed) < 1e-5:
                continue
            if not local.resolve().is_relative_to(root):
                raise PermissionError("it leads out of the folder")
            content = session.files.read_bytes(file.path, max_bytes=max(min(room, MOST_FILE_BYTES), 1))
            room -= len(content)
            local.parent.mkdir(parents=True, exist_ok=True)
            local.write_bytes(content)
            os.utime(local, (changed, changed))
        except (OSError, errors.PathDenied) as error:
            log.warning("%r of session %s was not copied: %s", file.path, session.id, error)
