"""Runs untrusted commands in sandq's sandboxes.

Every job gets an id before it is sent, so the client's own retries never run one twice.
"""

from . import errors, models, options
from ._client import AsyncClient
from ._files import AsyncFiles
from ._session import AsyncSession
from ._sync import Client, Files, Session
from .errors import SandqError
from .models import Batch, Job, Output, Progress
from .options import JobRequest, Limits

__all__ = [
    "AsyncClient",
    "AsyncFiles",
    "AsyncSession",
    "Batch",
    "Client",
    "Files",
    "Job",
    "JobRequest",
    "Limits",
    "Output",
    "Progress",
    "SandqError",
    "Session",
    "errors",
    "models",
    "options",
]
