"""What a request may hold. The names are the HTTP API's, and one that is newer than this package is passed on as it is."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

Content = str | bytes | os.PathLike[str]
"""Text, bytes, or the path of a file on this machine. What is large is uploaded as a blob."""


class Limits(TypedDict, total=False):
    timeout_s: float
    cpu_time_s: float
    cpus: float
    memory_mb: int
    stack_mb: int
    disk_mb: int
    pids: int
    output_bytes: int


class File(TypedDict, total=False):
    """An input file in the API's own form, for when it needs a mode or is a blob already."""

    text: str
    base64: str
    blob: str
    mode: str


class Case(TypedDict, total=False):
    name: str
    stdin: Content
    stdin_blob: str
    expected: Content
    expected_blob: str
    limits: Limits
    argv: Sequence[str]
    env: Mapping[str, str]
    files: Mapping[str, Content | File]
    args: Sequence[object]
    """With `call`: the arguments, as values that JSON can hold."""
    args_blob: str
    returns: object
    """With `call`: the value that passes, which may be None."""
    returns_blob: str


class JudgeProgram(TypedDict, total=False):
    """A checker or an interactor."""

    code: str
    language: str
    files: Mapping[str, Content | File]
    protocol: Literal["testlib", "kattis"]
    argv: Sequence[str]
    build_flags: Sequence[str]
    max_score: float
    limits: Limits


class Tests(TypedDict, total=False):
    paths: Sequence[str]
    must_pass: Sequence[str]


class BatchDefaults(TypedDict, total=False):
    template: str | None
    language: str | None
    env: Mapping[str, str] | None
    priority: Literal["high", "normal", "low"] | None
    limits: Limits | None
    build_limits: Limits | None


class JobOptions(BatchDefaults, total=False):
    """All of a job but `argv`. None is the same as leaving a field out, except for a case or its answer."""

    shell: str | None
    login: bool
    code: str | None
    command: str | None
    args: Mapping[str, object] | None
    id: str | None
    name: str | None
    labels: Mapping[str, str] | None
    image: str | None
    snapshot: str | None
    stdin: Content | None
    stdin_blob: str | None
    files: Mapping[str, Content | File] | None
    cwd: str | None
    user: str | None
    outputs: Sequence[str] | None
    cases: Sequence[Case] | None
    compare: Literal["trim", "exact", "tokens", "float", "json"] | None
    tolerance: float | None
    ignore_case: bool
    checker: JudgeProgram | None
    interactor: JudgeProgram | None
    call: str | None
    tests: Tests | None
    build_flags: Sequence[str] | None
    stop_on_failure: bool
    keep: Literal["head", "ends"] | None
    merge_stderr: bool
    idempotent: bool
    warm: bool | None
    start_within_s: float | None
    retention_s: float | None
    background: bool
    parallel: bool
    """In a session: starts at once, beside its other jobs. Python code then has none of the session's variables."""


class JobRequest(JobOptions, total=False):
    """A whole job, as `map` takes it."""

    argv: Sequence[str]


class Lifetime(TypedDict, total=False):
    ttl_s: float | None
    idle_timeout_s: float | None
    on_idle: Literal["pause", "hibernate", "kill"] | None


class SessionOptions(Lifetime, total=False):
    template: str | None
    image: str | None
    snapshot: str | None
    env: Mapping[str, str] | None
    user: str | None
    labels: Mapping[str, str] | None
    limits: Limits | None
