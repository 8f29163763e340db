#!/usr/bin/env python3
"""Run HumanEval samples as a sandq batch, and print pass@k.

Other flags go to "sandq batch run", such as --timeout, --retries and --fresh.
"""

from __future__ import annotations

import argparse
import gzip
import json
import math
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

Row = dict[str, Any]

# sandq calls this function, so a sample passes only if its checks have returned. What it prints or exits with changes nothing.
# In a namespace of its own, a sample has only the names that it imports, and its `if __name__ == "__main__"` does not run.
HARNESS = """\
import sys
def run_checks():
    sys.setrecursionlimit(1000)
    exec({program!r}, {{}})
    return True
"""


def read_rows(path: str, *fields: str) -> Iterator[Row]:
    """Yield the rows of a JSONL file, each of which must have these text fields."""
    opener = gzip.open if path.endswith(".gz") else open
    with opener(path, "rt", encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
            except ValueError as error:
                sys.exit(f"{path}, line {number}: not JSON: {error}")
            for field in fields:
                if not isinstance(row, dict) or not isinstance(row.get(field), str):
                    sys.exit(f"{path}, line {number}: {field} must be a string")
            yield row


def job(problem: Row, completion: str) -> Row:
    """Return the job that tests one completion."""
    program = f"{problem['prompt']}{completion}\n{problem['test']}\n"
    program += f"check({problem['entry_point']})\n"
    code = HARNESS.format(program=program)
    return {"name": problem["task_id"], "code": code, "call": "run_checks", "cases": [{"returns": True}]}


def pass_at(k: int, outcomes: list[bool]) -> float:
    """Return the chance that k samples, drawn without replacement, include a pass."""
    return 1 - math.comb(outcomes.count(False), k) / math.comb(len(outcomes), k)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("problems", help="HumanEval.jsonl, which may be gzipped")
    parser.add_argument("samples", help="JSONL with task_id and completion")
    parser.add_argument("-o", "--out", help="default: SAMPLES.results.jsonl")
    parser.add_argument("-k", type=int, nargs="+", default=[1, 10, 100])
    args, flags = parser.parse_known_args()
    if min(args.k) < 1 or args.out == "-":
        parser.error("-k must be at least 1, and --out must be a file")
    out = args.out or f"{args.samples}.results.jsonl"

    rows = read_rows(args.problems, "task_id", "prompt", "test", "entry_point")
    problems = {row["task_id"]: row for row in rows}
    jobs = []
    for sample in read_rows(args.samples, "task_id", "completion"):
        if (task := sample["task_id"]) not in problems:
            sys.exit(f"{args.samples}: {args.problems} has no task {task!r}")
        jobs.append(json.dumps(job(problems[task], sample["completion"])))

    # sandq exits 0 only if every row has a verdict. To count a row that it lost, or
    # whose output it lost, as a wrong answer would lower the score.
    command = ["sandq", "batch", "run", "-", "-o", out, "--timeout", "10", *flags]
    run = subprocess.run(command, input="\n".join(jobs), text=True, check=False)
    if run.returncode != 0:
        sys.exit("no score, because not every sample has a verdict")

    outcomes: defaultdict[str, list[bool]] = defaultdict(list)
    for result in read_rows(out):
        outcomes[result["name"]].append(result["passed"])
    print(f"{len(jobs)} samples, for {len(outcomes)} of {len(problems)} problems")
    for k in args.k:
        if all(len(each) >= k for each in outcomes.values()):
            score = sum(pass_at(k, each) for each in outcomes.values()) / len(outcomes)
            print(f"pass@{k}: {score:.4f}")
        else:
            print(f"pass@{k}: needs {k} samples of each problem")


if __name__ == "__main__":
    try:
        main()
    except (OSError, UnicodeError) as error:
        sys.exit(f"cannot go on: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
