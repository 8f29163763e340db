"""Grades candidate programs against test cases, and reports the pass rate of each problem.

pip install ./sdk/python
sudo sandq dev -- "$(command -v python3)" examples/pipeline/grade.py
"""

import sys
from collections import defaultdict
from collections.abc import Iterator

import sandq
from sandq.options import Case

CASES: dict[str, list[Case]] = {
    "sum": [{"stdin": "1 2 3", "expected": "6"}, {"stdin": "-4 4", "expected": "0"}],
    "reverse": [{"stdin": "sandq", "expected": "qdnas"}, {"stdin": "level", "expected": "level"}],
}

# A real pipeline gets these from a model.
CANDIDATES = [
    ("sum", "print(sum(map(int, input().split())))"),
    ("sum", "print(sum(abs(int(n)) for n in input().split()))"),
    ("sum", "while True: pass"),
    ("reverse", "print(input()[::-1])"),
    ("reverse", "print(input().reverse())"),
]


def jobs() -> Iterator[sandq.JobRequest]:
    for problem, code in CANDIDATES:
        yield {"name": problem, "code": code, "cases": CASES[problem], "stop_on_failure": True}


def verdict(job: sandq.Job) -> str:
    if job.passed:
        return "passed"
    if job.build and job.build.status != "succeeded":  # then no case has run
        return "build failed"
    last = job.cases[-1]
    return "wrong answer" if last.status == "succeeded" else last.status


def main() -> int:
    scores: dict[str, list[bool]] = defaultdict(list)
    unscored = 0
    with sandq.Client() as client:
        for job in client.map(jobs(), limits={"cpu_time_s": 1, "memory_mb": 256}, progress=True):
            if not job.has_verdict:
                # sandq's failure says nothing about the program, so it must not count as a wrong answer.
                cause = job.error or ("its output was lost" if job.output_lost else job.status)
                print(f"{job.line} {job.name}: not scored: {cause}")
                unscored += 1
                continue
            print(f"{job.line} {job.name}: {verdict(job)}")
            scores[job.name].append(bool(job.passed))
    for problem, passed in scores.items():
        print(f"{problem}: {sum(passed)} of {len(passed)} passed")
    return 1 if unscored else 0


if __name__ == "__main__":
    sys.exit(main())
