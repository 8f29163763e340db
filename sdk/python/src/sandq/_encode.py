"""Turns a caller's job into JSON, and what is too large for that into blobs."""

from __future__ import annotations

import base64
import hashlib
import io
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePath
from typing import IO, Any

from . import errors
from ._transport import Request, Transport
from ._wire import CHUNK
from .options import Content

# A request may be 32 MiB, and JSON may take six bytes for one.
_INLINE_ITEM, _INLINE_JOB = 256 << 10, 4 << 20
_STORE_SLACK = 120.0


def dumps(value: object) -> bytes:
    try:
        return json.dumps(value, separators=(",", ":"), allow_nan=False, default=_plain).encode()
    except (TypeError, ValueError) as error:
        raise errors.InvalidRequest(
            f"the request cannot be written as JSON: {error}", "Give text, finite numbers, lists and dicts."
        ) from None


def _plain(value: object) -> object:
    if isinstance(value, PurePath):
        return value.as_posix()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def with_json(method: str, path: str, fields: Mapping[str, Any], **options: Any) -> Request:
    return Request(method, path, body=dumps(given(fields)), headers={"Content-Type": "application/json"}, **options)


def to_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="surrogateescape") if isinstance(content, str) else bytes(content)


@contextmanager
def opened(content: Content) -> Iterator[IO[bytes]]:
    with open(content, "rb") if isinstance(content, os.PathLike) else io.BytesIO(to_bytes(content)) as source:
        yield source


async def upload_blob(transport: Transport, content: Content) -> str:
    with opened(content) as source:
        digest = await transport.wire.offload(lambda: _digest(source))
        request = Request("HEAD", f"/v1/blobs/{digest}")
        try:
            await transport.call(request, transport.read)
        except errors.Internal:  # a reply to HEAD has no error object, so the PUT tells whether more is wrong than a missing blob
            await transport.json(replace(request, method="PUT", body=source, slack=_STORE_SLACK))
    return digest


def _digest(source: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while piece := source.read(CHUNK):
        digest.update(piece)
    return "sha256:" + digest.hexdigest()


def _is_missing(value: object) -> bool:
    """Whether a value stands for missing data, as None and pandas's NaN do."""
    return value is None or isinstance(value, float) and math.isnan(value)


def _missing_answer(field: str, value: object, remedy: str) -> errors.InvalidRequest:
    """Elsewhere None is the same as leaving a field out. Among a job's answers, that would pass any output."""
    return errors.InvalidRequest(f"{field} is {value!r:.40}, which gives no answer to check", remedy, details={"field": field})


class JobEncoder:
    """Encodes one job. The same job always gives the same JSON, which a repeated id depends on."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self._room = transport, _INLINE_JOB

    async def encode(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        job = given(fields)
        if not isinstance(job.get("cases", []), Iterable):
            raise _missing_answer("cases", job["cases"], "Give a list of cases, or leave cases out to run the program without a check.")
        if isinstance(job.get("argv"), str):
            raise errors.InvalidRequest(
                "argv is a string", "Give a list of arguments, or pass the script as shell=.", details={"field": "argv"}
            )
        if job.get("background") and job.get("stdin") in ("", b""):
            # The API takes empty text for no stdin, and would keep that of a background job open.
            job["stdin_blob"] = await upload_blob(self._transport, job.pop("stdin"))
        await self._inputs(job)
        if "files" in job:
            job["files"] = await self._files(job["files"])
        for name in ("checker", "interactor"):
            if isinstance(job.get(name), Mapping):
                program = job[name] = given(job[name])
                if "files" in program:
                    program["files"] = await self._files(program["files"])
        if "cases" in job:
            job["cases"] = [await self._case(f"cases[{index}]", case) for index, case in enumerate(job["cases"])]
        return job

    async def _case(self, field: str, case: object) -> dict[str, Any]:
        if not isinstance(case, Mapping):
            raise _missing_answer(field, case, "Give the case as a dict, or remove it.")
        answers = [name for name in ("expected", "expected_blob") if name in case]
        if answers and _is_missing(case.get("expected")) and (_is_missing(case.get("expected_blob")) or case["expected_blob"] == ""):
            remedy = "Give the answer, or leave the field out to pass on exit code 0 alone."
            raise _missing_answer(f"{field}.{answers[0]}", case[answers[0]], remedy)
        # A table with a column for each of the two has a gap in one of them.
        present = {name: value for name, value in given(case).items() if not (name in answers and _is_missing(value))}
        if "returns" in case and not (answers or "returns_blob" in present):
            present["returns"] = case["returns"]  # here None is an answer
        for name in ("args", "returns"):
            if name in present:
                await self._value(present, name, field + ".")
        if "files" in present:
            present["files"] = await self._files(present["files"])
        return await self._inputs(present, field + ".")

    async def _value(self, case: dict[str, Any], name: str, prefix: str) -> None:
        """Checks a value of a call, and moves it to a blob if it is large."""
        try:
            data = dumps(case[name])
        except errors.InvalidRequest as error:
            raise errors.InvalidRequest(f"{prefix}{name}: {error.message}", error.suggestion, details={"field": prefix + name}) from None
        if len(data) <= min(_INLINE_ITEM, self._room) or name == "args" and not data.startswith(b"["):
            self._room -= len(data)
        else:
            del case[name]
            case[name + "_blob"] = await upload_blob(self._transport, data)

    async def _files(self, files: Mapping[Any, Any]) -> dict[str, Mapping[str, str]]:
        return {os.fspath(path): await self._file(files[path]) for path in sorted(files, key=os.fspath)}

    async def _inputs(self, fields: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        for name in ("stdin", "expected"):
            if name in fields:
                form, value = await self._content(prefix + name, fields.pop(name), takes_base64=name == "stdin")
                fields[name if form == "text" else f"{name}_{form}"] = value
        return fields

    async def _file(self, content: Content | Mapping[str, str]) -> Mapping[str, str]:
        if isinstance(content, Mapping):
            return content
        form, value = await self._content("files", content)
        executable = isinstance(content, os.PathLike) and os.stat(content).st_mode & 0o100
        return {form: value} | ({"mode": "0755"} if executable else {})

    async def _content(self, name: str, content: Content, takes_base64: bool = True) -> tuple[str, str]:
        """Returns the form that content takes, and its value in that form."""
        if not isinstance(content, (str, bytes, bytearray, os.PathLike)):
            raise errors.InvalidRequest(f"{name} holds a {type(content).__name__}", "Give str, bytes or a Path.", details={"field": name})
        with opened(content) as source:
            data = source.read(_INLINE_ITEM + 1)
        if len(data) <= min(_INLINE_ITEM, self._room):
            self._room -= len(data)
            try:
                return "text", data.decode()
            except UnicodeDecodeError:
                if takes_base64:
                    return "base64", base64.b64encode(data).decode()
        return "blob", await upload_blob(self._transport, content)
