#!/usr/bin/env python3
"""Turn problems in the shape of LiveCodeBench or TACO, and samples for them, into a file of sandq's jobs.

examples/datasets/to_jobs.py problems.jsonl samples.jsonl > jobs.jsonl
sandq batch run jobs.jsonl -o results.jsonl --cpu-time 6 --timeout 15
"""

from __future__ import annotations

import argparse
import base64
import gzip
import io
import json
import pickle
import re
import sys
import zlib
from collections.abc import Iterator
from typing import Any, NoReturn

Row = dict[str, Any]


class TextOnly(pickle.Unpickler):
    """Reads a pickled string. Unlike pickle.loads, it can run no code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise ValueError(f"the tests hold a {module}.{name}, and not text")


def read_rows(path: str) -> list[Row]:
    """Return the rows of a JSONL file, or of a file with one JSON list."""
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as file:
        text = file.read()
    rows: list[Row] = json.loads(text) if text.lstrip().startswith("[") else [json.loads(line) for line in text.split("\n") if line.strip()]
    return rows


def nested(field: Any) -> Any:
    """Both sets keep JSON inside strings."""
    return json.loads(field) if isinstance(field, str) and field else field


def livecodebench(problem: Row) -> Row:
    private = problem.get("private_test_cases") or "[]"
    if isinstance(private, str) and not private.startswith("["):
        private = TextOnly(io.BytesIO(zlib.decompress(base64.b64decode(private)))).load()
    tests = nested(problem["public_test_cases"]) + nested(private)
    function = (nested(problem.get("metadata")) or {}).get("func_name")
    if not function:
        return {"cases": [{"stdin": test["input"], "expected": test["output"]} for test in tests]}
    # The input has one argument on each line.
    cases = [{"args": list(map(json.loads, test["input"].strip().split("\n"))), "returns": json.loads(test["output"])} for test in tests]
    return {"call": function, "cases": cases}


def taco(problem: Row) -> Row:
    tests = nested(problem["input_output"])
    inputs, outputs = tests["inputs"], tests["outputs"]
    if len(inputs) != len(outputs):
        raise ValueError(f"it has {len(inputs)} inputs and {len(outputs)} outputs")
    if not tests.get("fn_name"):
        return {"cases": [{"stdin": as_text(given), "expected": as_text(answer)} for given, answer in zip(inputs, outputs)]}
    # The problems from some sites have each answer inside a list of its own.
    if all(isinstance(answer, list) and len(answer) == 1 for answer in outputs):
        outputs = [answer[0] for answer in outputs]
    return {"call": tests["fn_name"], "cases": [{"args": args, "returns": answer} for args, answer in zip(inputs, outputs)]}


def as_text(lines: Any) -> Any:
    return "".join(f"{line}\n" for line in lines) if isinstance(lines, list) else lines


def comparison(judging: Row) -> Row:
    """Allow a tolerance only where some answer has a fraction. Elsewhere it would let 11 pass for 0011."""
    has_fraction = any(re.search(r"\d\.\d", str(case.get("expected", case.get("returns")))) for case in judging["cases"])
    return {"tolerance": 1e-6} if has_fraction else {} if "call" in judging else {"compare": "tokens"}


def id_of(row: Row, default: object = None) -> str:
    return str(row.get("question_id", row.get("task_id", default)))


def jobs(problems: dict[str, Row], samples: list[Row]) -> Iterator[Row]:
    for sample in samples:
        name = id_of(sample)
        if name not in problems:
            sys.exit(f"there is no problem {name}: give each sample a question_id or a task_id")
        problem = problems[name]
        try:
            judging = livecodebench(problem) if "public_test_cases" in problem else taco(problem)
            for code in sample["code_list"] if "code_list" in sample else [sample["code"]]:
                yield {"name": name, "code": code, "stop_on_failure": True, **judging, **comparison(judging)}
        except (KeyError, TypeError, ValueError, zlib.error, pickle.PickleError) as error:
            sys.exit(f"problem {name}, or a sample for it, is not in a known shape: {error!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", help="JSONL, which may be gzipped. A row without question_id or task_id is known by its place, from 0")
    parser.add_argument("samples", nargs="?", help="rows with that id, and code or code_list. Default: the problems' own solutions")
    args = parser.parse_args()
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)
    problems = {id_of(row, place): row for place, row in enumerate(read_rows(args.problems))}
    own = ({"task_id": name, "code_list": nested(problem.get("solutions")) or []} for name, problem in problems.items())
    for job in jobs(problems, read_rows(args.samples) if args.samples else list(own)):
        print(json.dumps(job))


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"cannot go on: {error}")
