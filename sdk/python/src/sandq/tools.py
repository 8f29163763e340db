"""Two tools for any function-calling loop: run Python, and run a terminal command."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from . import errors
from ._client import AsyncClient
from ._notices import Notices
from ._session import AsyncSession
from ._sync import Client, Session
from ._wire import blocking
from .models import Job
from .options import JobOptions, Limits

_TIMEOUT = {"type": "number", "exclusiveMinimum": 0, "description": "Seconds after which it is stopped."}
# Name, what it does, its argument, and what that is.
_TOOLS = (
    ("run_python", "Runs Python code in a sandbox, and returns what it printed.", "code", "The source code."),
    ("run_terminal", "Runs a command in a new bash shell in a sandbox, and returns what it printed.", "command", "The command line."),
)


class AsyncTools:
    """The tools over a session, where files and Python variables persist, or over a client, where each call has a fresh sandbox.

    Each returns compact JSON for a model. So does a refusal that the model can act on, while a failure of sandq's is raised.
    Over a session, commands that overlap run side by side, while Python code runs in order.
    A text of more than `max_chars` keeps its head and tail. `template` is for a client: a session has its own.
    """

    def __init__(self, target: AsyncClient | AsyncSession, *, template: str | None = None, max_chars: int = 8000) -> None:
        if max_chars < 2:
            raise ValueError(f"max_chars is {max_chars}, but must be 2 or more")
        self._target, self._template, self._max_chars = target, template, max_chars
        self._notices = Notices(target.info) if isinstance(target, AsyncSession) else None

    @property
    def schemas(self) -> list[dict[str, Any]]:
        """Each tool's `name`, `description` and `parameters`, which is a JSON Schema."""
        stateful = isinstance(self._target, AsyncSession)
        state = "Files and Python variables persist between calls; cd and export do not." if stateful else "Nothing persists between calls."
        return [
            {
                "name": name,
                "description": f"{does} {state}",
                "parameters": {
                    "type": "object",
                    "properties": {argument: {"type": "string", "description": about}, "timeout_s": dict(_TIMEOUT)},
                    "required": [argument],
                    "additionalProperties": False,
                },
            }
            for name, does, argument, about in _TOOLS
        ]

    async def run_python(self, code: str, timeout_s: float | None = None) -> str:
        """Runs Python code in a sandbox, and returns what it printed.

        Args:
            code: The source code.
            timeout_s: Seconds after which it is stopped.

        Returns:
            JSON with the status, the exit code and the output.
        """
        return await self._run({"code": code}, timeout_s)

    async def run_terminal(self, command: str, timeout_s: float | None = None) -> str:
        """Runs a command in a new bash shell in a sandbox, and returns what it printed.

        Args:
            command: The command line.
            timeout_s: Seconds after which it is stopped.

        Returns:
            JSON with the status, the exit code and the output.
        """
        return await self._run({"shell": command, "parallel": isinstance(self._target, AsyncSession)}, timeout_s)

    async def call(self, name: str, arguments: str | Mapping[str, Any]) -> str:
        """Runs the tool that a model asked for. Its arguments may be JSON text, and a mistake in them is told to the model."""
        main = {tool[0]: tool[2] for tool in _TOOLS}.get(name)
        if main is None:
            return _dumps({"error": f"there is no tool named {name!r}", "advice": "Use run_python or run_terminal."})
        try:
            values = json.loads(arguments) if isinstance(arguments, str) else arguments
        except ValueError:
            values = None
        if not isinstance(values, Mapping) or not isinstance(values.get(main), str) or set(values) - {main, "timeout_s"}:
            advice = f"Give one JSON object with the string {main} and, if needed, the number timeout_s."
            return _dumps({"error": f"the arguments do not fit {name}", "advice": advice})
        tool = self.run_python if name == "run_python" else self.run_terminal
        return await tool(values[main], values.get("timeout_s"))

    async def _run(self, job: JobOptions, timeout_s: float | None) -> str:
        limits: Limits = {} if timeout_s is None else {"timeout_s": timeout_s}
        job.update({"template": self._template, "keep": "ends", "limits": limits})
        try:
            return _dumps(self._summary(await self._target.run(**job), "code" in job))
        except errors.OutputLost as lost:
            return _dumps(self._summary(lost.job, "code" in job))
        except (errors.RequestError, errors.ForbiddenError) as refusal:
            if isinstance(refusal, (errors.UnknownTemplate, errors.ScopeMissing)):
                raise  # no model can mend these
            return _dumps({"error": refusal.message, "advice": refusal.suggestion})

    def _summary(self, job: Job, python: bool) -> dict[str, Any]:
        notes = [
            self._notices and self._notices.about(job, python=python),
            job.figures and f"{len(job.figures)} figures are not shown. Save them to files.",
            job.output_lost and "The sandbox lost some of the output.",
        ]
        extras = {
            "stdout": self._cut(job.stdout, job.stdout_truncated),
            "stderr": self._cut(job.stderr, job.stderr_truncated),
            "value": self._cut(job.value or "", False),
            "note": " ".join(note for note in notes if note and isinstance(note, str)),
        }
        return {"status": job.status, "exit_code": job.exit_code} | {name: text for name, text in extras.items() if text}

    def _cut(self, text: str, truncated: bool) -> str:
        half = min(self._max_chars, len(text)) // 2
        if len(text) <= self._max_chars:
            return f"{text[:half]}\n[output cut]\n{text[half:]}" if truncated else text
        return f"{text[:half]}\n[{'more than ' if truncated else ''}{len(text) - 2 * half} characters cut]\n{text[-half:]}"


class Tools:
    """Is `AsyncTools` for a blocking client or session."""

    def __init__(self, target: Client | Session, *, template: str | None = None, max_chars: int = 8000) -> None:
        self._inner = AsyncTools(target._inner, template=template, max_chars=max_chars)

    @property
    def schemas(self) -> list[dict[str, Any]]:
        """Each tool's `name`, `description` and `parameters`, which is a JSON Schema."""
        return self._inner.schemas

    run_python = blocking(AsyncTools.run_python)
    run_terminal = blocking(AsyncTools.run_terminal)
    call = blocking(AsyncTools.call)


def _dumps(result: Mapping[str, Any]) -> str:
    return json.dumps(result, ensure_ascii=False, separators=(",", ":"))
