"""Requests, and the rules for sending one again."""

from __future__ import annotations

import json
import logging
import random
import re
import secrets
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from urllib.parse import urlencode

import httpx

from . import errors
from ._outcome import error_from_json
from ._wire import Body, Wire
from .models import Reply

T = TypeVar("T")
R = TypeVar("R", bound=Reply)
log = logging.getLogger("sandq")

LONG_POLL = 30.0  # below the idle timeout of common proxies
LEAST_POLL = 0.2  # paces a wait that the dispatcher keeps ending early
SANDBOX_SLACK = 600.0  # a worker's time to pull an image, or to copy a session's files
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 3.0
_CLEAN_UP = 10.0
_reached: set[str] = set()  # for all clients, since a framework may make one for each sample


def new_id() -> str:
    return secrets.token_hex(16)


def path_of(kind: str, id: str) -> str:
    """Returns the path of a job, a batch, a session or a snapshot."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", id):
        raise errors.InvalidRequest(f"id is {id!r}, but must be 1 to 64 of A-Z a-z 0-9 _ -", "Correct it.", details={"field": "id"})
    return f"/v1/{kind}/{id}"


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: Mapping[str, object] = field(default_factory=dict)
    body: Body = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    wait: float = 0
    """Lets the dispatcher hold its reply until there is news."""
    slack: float = 0
    """More time that the dispatcher may need before it replies."""
    once: bool = False
    """It must not take effect twice, so it is sent again only if it did not arrive."""

    def target(self) -> str:
        values = {**self.query, "wait": f"{self.wait:.3f}s" if self.wait > 0 else None}
        pairs = {name: str(value).lower() if isinstance(value, bool) else value for name, value in values.items() if value is not None}
        return self.path + ("?" + urlencode(pairs, errors="surrogateescape") if pairs else "")


class Transient(Exception):
    """A failure that another try may mend. It never leaves the package."""

    def __init__(self, cause: errors.SandqError, arrived: bool = True) -> None:
        self.cause, self.arrived = cause, arrived


def classify(error: errors.SandqError) -> Exception:
    """Marks the errors that are worth waiting out. Why a sandbox could not start is not one: each try would start another."""
    return Transient(error) if error.retryable and not isinstance(error, (errors.JobError, errors.RequestError)) else error


def _passes_by_itself(cause: errors.SandqError) -> bool:
    """Reports whether a refusal is a wait and no failure. Other quotas may need somebody to act."""
    return isinstance(cause, (errors.TemplateNotReady, errors.RateLimited)) or cause.details.get("rule") == "max_queued"


class Patience:
    """Paces the tries of one call through a run of failures."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.renew()

    def renew(self) -> None:
        self._give_up_at: float | None = None
        self._step = _FIRST_PAUSE

    async def endure(self, cause: errors.SandqError) -> None:
        """Waits until the next try is due, or raises the cause if that would be too late."""
        hint = cause.retry_after_s or 0
        if _passes_by_itself(cause):
            self._give_up_at = None
            self._step = _FIRST_PAUSE if hint else self._step
        self._give_up_at = self._give_up_at or time.monotonic() + self._transport.patience
        left = min(self._give_up_at, self._transport.deadline) - time.monotonic()
        if left <= hint:
            raise cause from None
        log.info("trying again: %s", cause)
        await self._transport.wire.sleep(min(max(hint, self._step / 2) + random.uniform(0, self._step / 2), left))
        self._step = min(2 * self._step, _LONGEST_PAUSE)


@dataclass
class Transport:
    wire: Wire
    url: str
    patience: float
    stall_timeout: float
    deadline: float = float("inf")
    """The time after which no call is tried again, whatever its patience."""

    @property
    def reached(self) -> bool:
        """Whether anything has ever accepted a connection of this process at the address."""
        return self.url in _reached

    async def fetch(self, kind: type[R], request: Request) -> R:
        return self.parse(kind, await self.json(request))

    async def each(self, kind: type[R], collection: str, query: Mapping[str, object]) -> AsyncGenerator[R, None]:
        """Yields the items of a list such as "sessions", page by page."""
        cursor = None
        while True:
            page = await self.json(Request("GET", f"/v1/{collection}", {**query, "cursor": cursor}))
            for item in page[collection] or []:
                yield self.parse(kind, item)
            if not (cursor := page.get("next")):
                return

    def parse(self, kind: type[R], data: Any) -> R:
        try:
            return kind.from_json(data)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise self.foreign(f"sent a reply that is not a {kind.__name__}") from error

    async def json(self, request: Request) -> dict[str, Any]:
        return self.decode(await self.call(request, self.read))

    def decode(self, data: bytes) -> dict[str, Any]:
        try:
            if isinstance(value := json.loads(data), dict):
                return value
        except ValueError:
            pass
        raise self.foreign("sent a reply that is not sandq's JSON")

    async def read(self, response: httpx.Response) -> bytes:
        return b"".join([chunk async for chunk in self.wire.chunks(response)])

    async def call(self, request: Request, consume: Callable[[httpx.Response], Awaitable[T]]) -> T:
        """Sends a request until `consume` has had the whole of a successful reply."""
        patience = Patience(self)
        while True:
            try:
                async with self.open(request) as response:
                    return await consume(response)
            except Transient as failure:
                if request.once and failure.arrived and isinstance(failure.cause, errors.Unavailable):
                    raise errors.CallInterrupted(
                        failure.cause.message, "It may have had its effect. Check before you send it again."
                    ) from None
                await patience.endure(failure.cause)
            # A try that is answered at once ends the run of failures, even behind a proxy that cuts every long wait.
            request = replace(request, wait=0)

    async def clean_up(self, request: Request) -> None:
        """Sends a request while a call is being interrupted: briefly, and without raising."""
        with self.wire.shield():
            brief = replace(self, patience=min(self.patience, _CLEAN_UP), stall_timeout=_CLEAN_UP)
            try:
                await brief.json(request)
            except (errors.NotFoundError, errors.GoneError):
                pass
            except (errors.SandqError, RuntimeError) as error:  # the latter if the client is closed
                log.warning("%s %s failed: %s", request.method, request.path, error)

    @asynccontextmanager
    async def open(self, request: Request) -> AsyncIterator[httpx.Response]:
        """Makes one try, and yields the reply only if it is a success."""
        headers = dict(request.headers)
        if not isinstance(request.body, bytes):
            headers["Content-Length"] = str(request.body.seek(0, 2))
            request.body.seek(0)
        timeout = self.stall_timeout + request.wait + request.slack
        try:
            response = await self.wire.send(request.method, self.url + request.target(), request.body, headers, timeout)
            _reached.add(self.url)
            try:
                if not response.is_success:
                    raise classify(self._refusal(response, await self.read(response)))
                yield response
            finally:
                await self.wire.release(response)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise self._unreached(error) from error
        except httpx.RequestError as error:
            _reached.add(self.url)
            raise self.interrupted(str(error) or type(error).__name__) from error

    def interrupted(self, reason: str, arrived: bool = True) -> Transient:
        advice = "Check that the dispatcher is running and can be reached."
        return Transient(errors.Unavailable(f"no reply from {self.url}: {reason}", advice, retryable=True), arrived)

    def foreign(self, what: str) -> errors.SandqError:
        advice = "Check that the URL leads to a sandq dispatcher, and that no proxy answers in its place."
        return errors.Internal(f"{self.url} {what}", advice)

    def _unreached(self, error: Exception) -> Exception:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, ssl.SSLError):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, ssl.SSLCertVerificationError) or getattr(cause, "reason", "") == "WRONG_VERSION_NUMBER":
            advice = "Check the URL's scheme and host. If the certificate is from an authority of your own, set SANDQ_CA_FILE."
            return errors.Unavailable(f"cannot make a secure connection to {self.url}: {error}", advice)
        if self.reached:
            return self.interrupted(str(error), arrived=False)
        # An address that has never answered is more likely wrong than restarting.
        advice = 'Start a stack with "sudo sandq dev", or set SANDQ_URL to a running dispatcher.'
        return errors.Unavailable(f"cannot connect to {self.url}: {error}", advice, retryable=True)

    def _refusal(self, response: httpx.Response, body: bytes) -> errors.SandqError:
        try:
            data = json.loads(body)["error"]
            error = error_from_json(data, response.status_code) if data["code"] else self._bare_refusal(response)
        except (ValueError, LookupError, TypeError):
            error = self._bare_refusal(response)
        if (seconds := response.headers.get("Retry-After", "")).isdecimal():
            error.details.setdefault("retry_after_s", float(seconds))
        return error

    def _bare_refusal(self, response: httpx.Response) -> errors.SandqError:
        """Explains a reply that has only a status: a proxy's, or one to HEAD."""
        status = response.status_code
        message = f"{self.url} answered {status} {response.reason_phrase}"
        if status in (408, 502, 503, 504):
            return errors.Unavailable(message, "Check that the dispatcher is running and ready.", retryable=True)
        if status == 429:
            return errors.RateLimited(message, "Send requests more slowly.", retryable=True)
        if status == 401:
            return errors.Unauthenticated(message, "Check the token.")
        if status == 413:
            return errors.RequestTooLarge(message, "Have the operator raise the proxy's limit on request bodies.")
        if response.is_redirect:
            return self.foreign(f"redirects to {response.headers.get('Location')!r}")
        return self.foreign(f"answered {status} {response.reason_phrase}")
