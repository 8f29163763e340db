"""A code execution provider for Stirrup: one session while it is entered."""

from __future__ import annotations

import posixpath
from typing import TYPE_CHECKING, Any

from .. import errors
from .._client import AsyncClient
from .._notices import Notices
from .._session import AsyncSession
from ..options import SessionOptions
from ._shared import Ceilings, absolute, inside, needs, walk

if TYPE_CHECKING:
    from typing_extensions import Unpack

with needs("Stirrup 0.2 or later", "Install it, on Python 3.12 or later, with: pip install stirrup"):
    from stirrup.core.models import ImageContentBlock
    from stirrup.tools.code_backends.base import SHELL_TIMEOUT, CodeExecToolProvider, CommandResult, OutputSourceRoot

_OUTPUT_BYTES = 1 << 20
_IMAGE_BYTES = 64 << 20


class SandqCodeExecToolProvider(CodeExecToolProvider):
    """Runs an agent's commands in a session with these options. Without a `client`, it makes one from the environment."""

    def __init__(
        self,
        *,
        client: AsyncClient | None = None,
        key: str | None = None,
        allowed_commands: list[str] | None = None,
        shell_timeout: int = SHELL_TIMEOUT,
        **options: Unpack[SessionOptions],
    ) -> None:
        super().__init__(allowed_commands=allowed_commands, shell_timeout=shell_timeout)
        self._given_client, self._key, self._options = client, key, options
        self._session: AsyncSession | None = None

    @property
    def session(self) -> AsyncSession:
        if self._session is None:
            raise RuntimeError("the sandq environment is not started: give it to an Agent, or enter it with async with")
        return self._session

    async def __aenter__(self) -> Any:
        if self._session is not None:
            raise RuntimeError("the sandq environment is already started: give each agent that runs at the same time its own")
        self._client = self._given_client or AsyncClient()
        try:
            templates = await self._client.templates()
            self._session = await self._client.session(self._key, **self._options)
        except BaseException:
            await self.__aexit__(None, None, None)
            raise
        self._ceilings = Ceilings(templates, self._session.info.template)
        self._notices = Notices(self._session.info)
        return self.get_code_exec_tool()

    async def __aexit__(self, exc_type: type[BaseException] | None, exc_val: BaseException | None, exc_tb: object) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session._leave()
        if self._given_client is None:
            await self._client.close()

    async def run_command(self, cmd: str, *, timeout: int | None = None) -> CommandResult:
        session = self.session
        argv, rejection = self._prepare_command(cmd)
        if rejection is not None:
            return rejection
        limits = self._ceilings.limits(timeout or self._shell_timeout, _OUTPUT_BYTES)
        try:
            job = await session.run(argv, shell=cmd if argv is None else None, parallel=True, keep="ends", limits=limits)
        except errors.OutputLost as lost:
            job = lost.job
        except (errors.ForbiddenError, errors.RequestError) as refusal:
            kind = "command_not_allowed" if isinstance(refusal, errors.ForbiddenError) else "invalid_argument"
            return CommandResult(1, "", refusal.message, kind, refusal.suggestion)
        result = CommandResult(1 if job.exit_code is None else job.exit_code, job.stdout, job.stderr)
        if job.status not in ("succeeded", "failed"):
            result.error_kind, result.advice = {
                "timed_out": ("timeout", f"It was stopped after {limits['timeout_s']:g} seconds. Split the work, or start it with &."),
                "out_of_memory": ("out_of_memory", "It was killed for memory. Work on less data at a time."),
            }.get(job.status, (job.status, None))
            # With an error, Stirrup shows the model only stderr.
            result.stderr = job.stdout + job.stderr
        if job.output_lost:
            result.stderr += "\nThe sandbox lost some of the output."
        if notice := self._notices.about(job):
            result.stderr = f"{notice}\n{result.stderr}"
        return result

    async def read_file_bytes(self, path: str) -> bytes:
        return await self.session.files.read_bytes(self._path(path))

    async def write_file_bytes(self, path: str, content: bytes) -> None:
        await self.session.files.write(self._path(path), content)

    async def file_exists(self, path: str) -> bool:
        return await self._type(path) == "file"

    async def is_directory(self, path: str) -> bool:
        return await self._type(path) == "directory"

    async def list_files(self, path: str) -> list[str]:
        if not await self.is_directory(path):
            return []
        folder = self._path(path)
        return sorted(posixpath.relpath(file.path, folder) for file in await walk(self.session.files, folder))

    async def view_image(self, path: str) -> ImageContentBlock:
        try:
            content = await self.session.files.read_bytes(await self.resolve_output_source(path), max_bytes=_IMAGE_BYTES)
        except errors.FileNotFound:
            raise
        except (errors.ConflictError, errors.ForbiddenError, errors.RequestError) as error:
            raise ValueError(f"{path} cannot be viewed: {error.message}") from error
        try:
            return ImageContentBlock(data=content)
        except (ValueError, OSError, SyntaxError) as error:  # Pillow raises the last two
            raise ValueError(f"{path} is not a valid image in a supported format") from error

    def output_source_roots(self) -> tuple[OutputSourceRoot, ...]:
        return (OutputSourceRoot(self.session.info.workdir),)

    async def resolve_output_source(self, source_path: str) -> str:
        real = await self.session.files.realpath(source_path)
        if not inside(real, await self.session.files.realpath(".")):
            raise ValueError(f"{source_path} is outside the working folder, {self.session.info.workdir}")
        return real

    async def output_destination_identity(self, destination: str, output_root: Any) -> str:
        real = await self.session.files.realpath(destination)
        if not inside(real, await self.session.files.realpath(str(output_root))):
            raise ValueError(f"{destination} is outside the output folder, {output_root}")
        return real

    def _path(self, path: str) -> str:
        return absolute(path, self.session.info.workdir)

    async def _type(self, path: str) -> str | None:
        try:
            return (await self.session.files.stat(self._path(path))).type
        except (OSError, errors.PathDenied, errors.InvalidRequest):
            return None
