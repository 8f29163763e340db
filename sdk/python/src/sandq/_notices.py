"""Tells a model in words what its session has lost."""

from __future__ import annotations

from .models import Job, SessionInfo

_WAKE = "The sandbox was restarted before this command, so earlier processes and Python variables are gone. Files are kept."
# For Python code, `state_reset` may also mean that only the interpreter has died.
_PYTHON = "The Python interpreter restarted, so earlier variables are gone. Background processes may be gone too. Files are kept."
_TIME = "%Y-%m-%d %H:%M:%S UTC"


class Notices:
    """Follows the jobs of one session, as it was acquired."""

    def __init__(self, session: SessionInfo) -> None:
        self._restore = ""
        self._just_restored = session.created
        if session.restored_from and session.created_at:
            self._restore = (
                f"The sandbox was lost, and at {session.created_at:{_TIME}} it was restored with its files as of "
                f"{session.restored_from:{_TIME}}. Changes between those times are gone, and so are earlier processes and Python variables."
            )

    def about(self, job: Job, *, python: bool = False) -> str:
        """Returns what the reader of a job's result must know, which is mostly nothing. A restore is told once."""
        # The owner of a session that was just restored may have run the first job itself.
        if self._restore and (job.state_reset or self._just_restored):
            notice, self._restore = self._restore, ""
            return notice
        if not job.state_reset:
            return ""
        return _PYTHON if python else _WAKE
