"""The sandbox "sandq" for Inspect AI: one session for each sample."""

from __future__ import annotations

import errno
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, overload

from .. import errors
from .._client import AsyncClient
from .._notices import Notices
from .._session import AsyncSession
from .._transport import new_id
from ..models import Job
from ..options import JobOptions
from ._shared import Ceilings, absolute, needs

with needs("Inspect AI", "Install it with: pip install inspect-ai"):
    import yaml
    from inspect_ai import util
    from inspect_ai.util import ExecResult, OutputLimitExceededError, SandboxEnvironment, SandboxEnvironmentLimits, sandboxenv
    from pydantic import BaseModel

# Older releases lack it.
_Unavailable: type[Exception] = getattr(util, "SandboxUnavailableError", RuntimeError)


class SandqConfig(BaseModel, frozen=True, extra="forbid"):
    """The settings of a sample's session. A YAML file has the same keys. The address and token come from the environment."""

    template: str | None = None
    image: str | None = None
    snapshot: str | None = None
    user: str | None = None
    env: dict[str, str] = {}
    limits: dict[str, int | float] = {}
    ttl_s: float | None = None
    background: bool = False
    """Runs each command as a background job, and not as a parallel one. Commands overlap either way."""

    def __hash__(self) -> int:
        return hash((self.template, self.image, self.snapshot))


@sandboxenv(name="sandq")
class SandqSandboxEnvironment(SandboxEnvironment):
    def __init__(self, client: AsyncClient, session: AsyncSession, ceilings: Ceilings, background: bool) -> None:
        super().__init__()
        self.session = session
        self._client, self._ceilings, self._background = client, ceilings, background
        self._notices = Notices(session.info)

    @classmethod
    def config_files(cls) -> list[str]:
        return ["sandq-sandbox.yaml"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return SandqConfig(**config)

    @classmethod
    async def sample_init(cls, task_name: str, config: BaseModel | str | None, metadata: dict[str, str]) -> dict[str, SandboxEnvironment]:
        settings = _settings(config)
        client = AsyncClient()
        try:
            templates = await client.templates()
            session = await client.session(labels={"inspect_task": task_name}, **settings.model_dump(exclude={"background"}))
        except BaseException:
            await client.close()
            raise
        return {"default": cls(client, session, Ceilings(templates, session.info.template), settings.background)}

    @classmethod
    async def sample_cleanup(
        cls, task_name: str, config: BaseModel | str | None, environments: dict[str, SandboxEnvironment], interrupted: bool
    ) -> None:
        for environment in environments.values():
            own = environment.as_type(cls)
            # This neither raises nor can be canceled, so a sample's result never depends on it.
            await own.session._leave()
            await own._client.close()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """Runs a command once. `timeout_retry` is ignored: a command that timed out has had its effects."""
        options: JobOptions = {
            "stdin": input or "",
            "cwd": absolute(cwd, self.session.info.workdir) if cwd else None,
            "env": env,
            "user": user,
            "keep": "ends",
            "background": self._background,
            "parallel": not self._background,
            "limits": self._ceilings.limits(timeout, SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE),
        }
        try:
            with _translated(cmd[0] if cmd else ""):
                job = await self._run(cmd, options)
        except (errors.UnknownUser, errors.CwdNotFound, errors.InvalidRequest) as error:
            return ExecResult(success=False, returncode=126, stdout="", stderr=f"{error.message}\n")
        except errors.OutputLost as lost:  # a scorer must not take what is left for the model's answer
            raise RuntimeError(f"sandq lost some of the output of job {lost.job.id}") from None
        notice = self._notices.about(job)
        stderr = f"sandq: {notice}\n{job.stderr}" if notice else job.stderr
        if job.status == "timed_out":
            late = TimeoutError(f"the command timed out after {self._ceilings.timeout(timeout):g} seconds")
            vars(late)["truncated_output"] = job.stdout + stderr  # Inspect shows it to the model
            raise late
        if job.exit_code is None or not job.has_verdict:
            raise RuntimeError(f"the sandq job {job.id} was {job.status}")
        if job.exit_code == 126 and job.stderr.startswith("sandq: cannot run") and "permission denied" in job.stderr:
            raise PermissionError(errno.EACCES, stderr.strip(), cmd[0])
        if job.stdout_truncated or job.stderr_truncated:
            raise OutputLimitExceededError(f"{max(job.stdout_bytes, job.stderr_bytes)} bytes", job.stdout + stderr)
        return ExecResult(success=job.status == "succeeded", returncode=job.exit_code, stdout=job.stdout, stderr=stderr)

    async def _run(self, cmd: list[str], options: JobOptions) -> Job:
        try:
            return await self.session.run(cmd, **options)
        except errors.LimitExceeded as error:
            if error.field != "argv":
                raise
        # Linux takes longer command lines than the API does. The refused job did not run.
        script = f"/tmp/sandq-argv-{new_id()}"
        options["files"] = {script: f'rm -f "$0"\nexec {shlex.join(cmd)}\n'}
        return await self.session.run(["sh", script], **options)

    async def write_file(self, file: str, contents: str | bytes) -> None:
        with _translated(file):
            await self.session.files.write(absolute(file, self.session.info.workdir), contents)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True) -> str: ...
    @overload
    async def read_file(self, file: str, text: Literal[False]) -> bytes: ...
    async def read_file(self, file: str, text: bool = True) -> str | bytes:
        path = absolute(file, self.session.info.workdir)
        try:
            with _translated(file):
                content = await self.session.files.read_bytes(path, max_bytes=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        except errors.FileTooLarge:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
        return content.decode() if text else content


def _settings(config: BaseModel | str | None) -> SandqConfig:
    if isinstance(config, str):
        return SandqConfig.model_validate(yaml.safe_load(Path(config).read_bytes()) or {})
    if config is None or isinstance(config, SandqConfig):
        return config or SandqConfig()
    raise TypeError(f"the sandq sandbox takes a SandqConfig or the path of a YAML file, and not a {type(config).__name__}")


@contextmanager
def _translated(path: str) -> Iterator[None]:
    """Raises the exceptions that Inspect shows to the model. It words them from `strerror` and `filename`."""
    try:
        yield
    except (errors.FileNotFound, errors.NotADirectory) as error:
        raise FileNotFoundError(errno.ENOENT, "No such file or directory", path) from error
    except errors.IsADirectory as error:
        raise IsADirectoryError(errno.EISDIR, "Is a directory", path) from error
    except (errors.ForbiddenError, errors.UnsafePath) as error:
        raise PermissionError(errno.EACCES, f"{error.message}. {error.suggestion}".rstrip("."), path) from error
    except errors.GoneError as error:
        raise _Unavailable(str(error)) from error
