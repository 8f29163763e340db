"""Calls one function of a job's code with the arguments on stdin, and saves what it returns.

The worker adds a call of main to this file, and runs it as the job's program.
"""

from __future__ import annotations

import builtins
import json
import os
import sys
from typing import Any

FILE = "solution.py"
# Solutions that were written for a judge such as LeetCode use these modules, and their names, without an import.
# Where two have the same name, the later one wins.
PRELUDE = (
    "string", "re", "copy", "random", "math", "typing", "collections", "heapq", "bisect", "itertools", "functools", "operator",
)  # fmt: skip
RECURSION_LIMIT = 100_000


def load(code: str) -> dict[str, Any]:
    """Runs the code as the module "solution", and returns its names."""
    solution = sys.modules["solution"] = type(sys)("solution")
    names = vars(solution)
    modules = {name: __import__(name) for name in PRELUDE}
    for module in modules.values():
        offered = getattr(module, "__all__", None) or vars(module)
        names.update({name: getattr(module, name) for name in offered if name[0] != "_" and not hasattr(builtins, name)})
    names.update(modules, sys=sys, json=json, __file__=FILE, __loader__=SourceLoader(code))
    exec(compile(code.encode(), FILE, "exec", dont_inherit=True), names)
    return names


class SourceLoader:
    """Gives tracebacks and the inspect module the lines of a file that does not exist."""

    def __init__(self, code: str) -> None:
        self.code = code

    def get_source(self, _name: str) -> str:
        return self.code


def find(names: dict[str, Any], call: str) -> Any:
    """Returns the function. A bare name may also be a method of the class Solution."""
    parts = call.split(".")
    own = getattr(names.get(call), "__module__", None) == "solution"
    if len(parts) == 1 and not own and hasattr(names.get("Solution"), call):
        parts = ["Solution", call]
    found = names.get(parts[0])
    for part in parts[1:]:
        found = getattr(found() if isinstance(found, type) else found, part, None)
    from_prelude = any(found is getattr(sys.modules[module], call, None) for module in PRELUDE if module in sys.modules)
    if not callable(found) or from_prelude:
        sys.exit(f"the code defines no function {call}")
    return found


def plain(value: Any) -> Any:
    """Converts what the json module does not know."""
    if hasattr(value, "tolist"):  # numpy
        return value.tolist()
    if hasattr(value, "__next__") or type(value).__name__ in ("deque", "range", "dict_keys", "dict_values", "dict_items"):
        return list(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def main(code: str, call: str, result_path: str) -> None:
    result_path = os.path.abspath(result_path)
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)
    sys.setrecursionlimit(RECURSION_LIMIT)
    arguments = json.loads(sys.stdin.buffer.read())
    try:
        value = find(load(code), call)(*arguments)
        if type(value).__name__ == "coroutine":
            value = __import__("asyncio").run(value)
    except Exception as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename != FILE:
            trace = trace.tb_next
        __import__("traceback").print_exception(type(error), error, trace)
        sys.exit(1)
    try:
        result = "value\n" + json.dumps(value, default=plain, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        result = f"not JSON\n{error}"
    with open(result_path, "wb") as file:
        file.write(result.encode(errors="replace"))
