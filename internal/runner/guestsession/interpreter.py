"""A session's Python interpreter, which runs each job's code in one namespace.

Its stdin is a socket. Each message there carries a job's stdin, stdout and
stderr, and a channel with one JSON line each way. It needs Python 3.7 or later.
"""

from __future__ import annotations

import sys

if "" in sys.path:  # until the imports are done, so that no file of the user's shadows one
    sys.path.remove("")

import array
import ast
import base64
import builtins
import contextlib
import io
import json
import linecache
import math
import os
import resource
import signal
import socket
import traceback
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

MAX_TEXT = 64 << 10
MAX_RESULT_BYTES = 4 << 20
MAX_FIGURES_BYTES = 16 << 20
MAX_DEPTH = 64
BACKEND = "sandq_figures"


def shorten(text: str) -> str:
    if len(text) > MAX_TEXT:
        half = MAX_TEXT // 2
        text = f"{text[:half]}\n[{len(text) - MAX_TEXT} characters cut]\n{text[-half:]}"
    return text.encode(errors="backslashreplace").decode()


def plain(value: Any, depth: int = 0) -> Any:
    """Return the nearest value that JSON has."""
    if depth > MAX_DEPTH:
        raise ValueError("it is nested too deeply, or holds itself")
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if value is None or isinstance(value, (int, float)):
        return value
    if isinstance(value, dict):
        return {plain(str(key)): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [plain(item, depth + 1) for item in value]
    if hasattr(value, "__dataclass_fields__") and not isinstance(value, type):
        return plain({name: getattr(value, name) for name in value.__dataclass_fields__}, depth + 1)
    for method in ("to_dict", "tolist"):  # pandas and numpy
        if not isinstance(value, type) and callable(getattr(value, method, None)):
            return plain(getattr(value, method)(), depth + 1)
    return shorten(repr(value))


class Figures(types.ModuleType):
    """A matplotlib backend whose show keeps the open figures as PNG."""

    kept: list[dict[str, str]] = []

    def __getattr__(self, name: str) -> Any:
        if name != "FigureCanvas":
            raise AttributeError(name)
        self.FigureCanvas = __import__("matplotlib.backends.backend_agg", fromlist=["*"]).FigureCanvasAgg
        return self.FigureCanvas

    def keep(self, *_args: Any, **_options: Any) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot is None:
            return
        for number in pyplot.get_fignums():
            png = io.BytesIO()
            try:
                pyplot.figure(number).savefig(png, format="png")
            finally:
                pyplot.close(number)
            text = base64.b64encode(png.getvalue()).decode()
            if len(text) + sum(len(figure["png"]) for figure in self.kept) > MAX_FIGURES_BYTES:
                warn(f"figure {number} is left out: the job's figures would pass {MAX_FIGURES_BYTES} bytes of base64, so save it to a file")
            else:
                self.kept.append({"png": text})


def warn(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"sandq: {text}\n".encode(errors="backslashreplace"))


def flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


@contextlib.contextmanager
def attached(stdio: list[int]) -> Iterator[None]:
    """Lend a job's streams to this process and its children."""
    for target, fd in enumerate(stdio):
        os.dup2(fd, target)
        os.close(fd)
    sys.stdin = open(0, encoding="utf-8", errors="surrogateescape", closefd=False)
    for name, fd in (("stdout", 1), ("stderr", 2)):
        if getattr(getattr(sys, name), "closed", False):
            setattr(sys, name, open(fd, "w", buffering=1, encoding="utf-8", closefd=False))
    try:
        yield
    finally:
        flush()
        null = os.open(os.devnull, os.O_RDWR)
        for target in range(3):
            os.dup2(null, target)
        if null > 2:
            os.close(null)


@contextlib.contextmanager
def surroundings(env: dict[str, str], cwd: str) -> Iterator[None]:
    """Apply a job's own variables and folder for as long as it runs."""
    before = {name: os.environ.get(name) for name in env}
    os.environ.update(env)
    home = os.open(".", os.O_PATH) if cwd else None
    try:
        if cwd:
            os.chdir(cwd)
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        if home is not None:
            os.fchdir(home)
            os.close(home)


class Interpreter:
    def __init__(self) -> None:
        self.own = sys.modules["__main__"]  # keeps this module's names alive
        self.main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(self.main)["__builtins__"] = builtins
        self.figures = sys.modules[BACKEND] = Figures(BACKEND)
        vars(self.figures)["show"] = self.figures.keep
        self.jobs = 0
        self.interruptible = False
        sys.meta_path.insert(0, BackendSetter)
        sys.path.insert(0, "")
        sys.argv = [""]

    def interrupt(self, *_signal: Any) -> None:
        if self.interruptible:
            raise KeyboardInterrupt

    def serve(self, control: socket.socket) -> None:
        pid = os.getpid()
        while True:
            signal.signal(signal.SIGINT, self.interrupt)
            _, messages, _, _ = control.recvmsg(1, socket.CMSG_SPACE(16), socket.MSG_CMSG_CLOEXEC)
            if not messages:
                return
            *stdio, fd = array.array("i", messages[0][2])
            with contextlib.suppress(OSError), socket.socket(fileno=fd) as channel, channel.makefile("rb") as lines:
                question = json.loads(lines.readline())
                with attached(stdio):
                    answer = self.answer(question)
                if os.getpid() != pid:  # the code forked, and this is the child
                    os._exit(answer["exit_code"])
                answer["max_rss"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
                channel.sendall(json.dumps(answer).encode() + b"\n")

    def answer(self, question: dict[str, Any]) -> dict[str, Any]:
        answer: dict[str, Any] = {"exit_code": 0}
        self.figures.kept = answer["figures"] = []
        self.jobs += 1
        name = f"<job {self.jobs}>"
        source = base64.b64decode(question["code"] or "").decode("utf-8-sig", "replace")
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        variables = vars(self.main)
        before = variables.get("result", self)
        named = False
        try:
            with surroundings(question["env"], question["cwd"]):
                self.interruptible = True
                try:
                    tree = compile(source, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
                    named = any(isinstance(node, ast.Name) and node.id == "result" for node in ast.walk(tree))
                    self.run(tree, name, answer)
                finally:
                    self.interruptible = False
        except SystemExit as request:
            if isinstance(request.code, int):
                answer["exit_code"] = request.code & 0xFF
            elif request.code is not None:
                answer["exit_code"] = 1
                self.complain(f"{request.code}\n")
        except BaseException as failure:
            self.describe(failure, answer)
        self.extra("the figures", self.figures.keep)
        if "result" in variables and (named or variables["result"] is not before):
            self.extra("result", lambda: answer.update(result=self.result(variables["result"])))
        return answer

    def run(self, tree: Any, name: str, answer: dict[str, Any]) -> None:
        variables = vars(self.main)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        body = compile(tree, name, "exec", dont_inherit=True)
        expression = last and compile(ast.Expression(last.value), name, "eval", dont_inherit=True)
        exec(body, variables)
        value = eval(expression, variables) if expression else None
        if value is not None:
            answer["value"] = shorten(repr(value))

    def describe(self, failure: BaseException, answer: dict[str, Any]) -> None:
        report = traceback.TracebackException.from_exception(failure)
        stack = traceback.walk_tb(failure.__traceback__)
        report.stack[:] = [summary for summary, (frame, _) in zip(report.stack, stack) if frame.f_globals is not globals()]
        text = "".join(report.format())
        self.complain(text)
        message = "<str() failed>"
        with contextlib.suppress(Exception):
            message = str(failure)
        answer["exit_code"] = 130 if isinstance(failure, KeyboardInterrupt) else 1
        answer["exception"] = {"type": type(failure).__name__, "message": shorten(message), "traceback": shorten(text)}

    @staticmethod
    def complain(text: str) -> None:
        with contextlib.suppress(Exception):
            sys.stderr.write(text)

    @staticmethod
    def result(value: Any) -> Any:
        value = plain(value)
        if len(json.dumps(value)) > MAX_RESULT_BYTES:
            raise ValueError(f"its JSON is above the limit of {MAX_RESULT_BYTES} bytes, so write it to a file")
        return value

    def extra(self, what: str, collect: Any) -> None:
        """Collect a part of the answer whose failure is not the job's."""
        try:
            self.interruptible = True
            try:
                collect()
            finally:
                self.interruptible = False
        except BaseException as failure:
            warn(f"cannot return {what}: {failure!r}")


class BackendSetter:
    """An import hook that picks the backend just before pyplot would.

    A variable would do that too, but subprocesses would inherit it and could not import the backend.
    """

    @staticmethod
    def find_spec(name: str, *_where: Any) -> None:
        if name == "matplotlib.pyplot" and "MPLBACKEND" not in os.environ:
            sys.modules["matplotlib"].rcParams["backend"] = f"module://{BACKEND}"


if __name__ == "__main__":
    Interpreter().serve(socket.socket(fileno=os.dup(0)))
