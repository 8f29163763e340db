"""Grades the submissions of a Kattis problem package, and checks each verdict against the name of its folder.

pip install ./sdk/python pyyaml
sudo sandq dev -- "$(command -v python3)" examples/kattis/grade_package.py PACKAGE
"""

import argparse
import math
import re
import sys
from pathlib import Path
from typing import Any

import yaml

import sandq
from sandq.options import Case, JudgeProgram

LANGUAGES = {".py": "python", ".js": "javascript", ".c": "c", ".cc": "cpp", ".cpp": "cpp", ".go": "go", ".java": "java", ".rs": "rust"}
# The format counts a program that runs out of memory as one that crashed.
EXPECTED = {
    "accepted": {"accepted"},
    "wrong_answer": {"wrong_answer"},
    "time_limit_exceeded": {"time_limit"},
    "run_time_error": {"runtime_error", "memory_limit"},
}
# This holds while the accepted submissions are timed, in a package that states no time limit.
GENEROUS_SECONDS = 60
# The format can allow an absolute error and no relative one, or the reverse. sandq's own tolerance is always both.
TOLERANT_CHECKER = """
import sys
absolute, relative, case_sensitive = map(float, sys.argv[4:])
def same(got, want):
    try:
        if abs(float(got) - float(want)) <= max(absolute, relative * abs(float(want))):
            return True
    except ValueError:
        pass
    return got == want or not case_sensitive and got.lower() == want.lower()
output, answer = (open(path, "rb").read().split() for path in sys.argv[2:4])
sys.exit(0 if len(output) == len(answer) and all(map(same, output, answer)) else "the output differs from the answer")
"""


def read_yaml(path: Path) -> dict[str, Any]:
    return (yaml.safe_load(path.read_bytes()) or {}) if path.exists() else {}


def read_program(path: Path) -> JudgeProgram | None:
    """Returns a file, or a folder's main source with its other files. It returns None for a language that sandq lacks."""
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    sources = {file: file.read_text("utf-8-sig", "replace") for file in files if file.suffix in LANGUAGES}
    if not sources:
        return None
    main = max(sources, key=lambda file: (file.stem.lower().strip("_") == "main", bool(re.search(r"\bmain\s*\(", sources[file]))))
    if re.match(r"#!.*python2", sources[main]):
        return None
    others = {file.relative_to(path).as_posix(): file for file in files if file != main}
    return {"code": sources[main], "language": LANGUAGES[main.suffix], "files": others}


def max_score(groups: list[dict[str, Any]]) -> float:
    """Returns the most points that the package states. A validator's score.txt is a part of that."""
    stated = [str(group[key]).split()[-1] for group in groups for key in ("accept_score", "max_score", "range") if key in group]
    return max((float(text) for text in stated if re.fullmatch(r"[0-9.]+", text)), default=0) or 1


def validator_flags(groups: list[dict[str, Any]], problem: dict[str, Any]) -> list[str]:
    given = [group[key] for group in groups for key in ("output_validator_flags", "output_validator_args") if key in group]
    distinct = {tuple(flags.split() if isinstance(flags, str) else map(str, flags)) for flags in given}
    if len(distinct) > 1:
        sys.exit("the groups of test data have different validator flags, which this example does not support")
    return [*str(problem.get("validator_flags", "")).split(), *next(iter(distinct), ())]


def judging(package: Path, problem: dict[str, Any]) -> sandq.JobRequest:
    """Returns the fields of a job that say what passes."""
    groups = [read_yaml(file) for name in ("testdata.yaml", "test_group.yaml") for file in (package / "data").rglob(name)]
    flags = validator_flags(groups, problem)
    folders = [package / name for name in ("output_validator", "output_validators") if (package / name).is_dir()]
    if folders:
        entries = list(folders[0].iterdir())
        validator = read_program(entries[0] if len(entries) == 1 else folders[0])
        if not validator:
            sys.exit(f"{folders[0]} has no validator in a language of sandq's")
        validator.update({"protocol": "kattis", "argv": flags, "max_score": max_score(groups)})
        interactive = "interactive" in f"{problem.get('type')} {problem.get('validation')}"
        return {"interactor": validator} if interactive else {"checker": validator}
    values = dict(zip(flags, flags[1:], strict=False))
    tolerances = [values.get(f"float_{kind}_tolerance", values.get("float_tolerance")) for kind in ("absolute", "relative")]
    if any(tolerances):
        argv = [*(tolerance or "0" for tolerance in tolerances), "1" if "case_sensitive" in flags else "0"]
        return {"checker": {"code": TOLERANT_CHECKER, "argv": argv}}
    return {"compare": "exact" if "space_change_sensitive" in flags else "tokens", "ignore_case": "case_sensitive" not in flags}


def read_cases(package: Path) -> list[Case]:
    inputs = [file for group in ("sample", "secret") for file in sorted((package / "data" / group).rglob("*.in"))]
    return [{"name": str(file.relative_to(package / "data")), "stdin": file, "expected": file.with_suffix(".ans")} for file in inputs]


def grade(client: sandq.Client, common: sandq.JobRequest, programs: dict[str, JudgeProgram], seconds: float) -> list[sandq.Job]:
    jobs = []
    for name, program in programs.items():
        job = common.copy()
        job.update({"name": name, "code": program["code"], "language": program["language"], "files": program["files"]})
        job["stop_on_failure"] = not name.startswith("partially_accepted/")
        jobs.append(job)
    return [job.raise_for_error() for job in client.map(jobs, limits={"cpu_time_s": seconds, "timeout_s": 2 * seconds + 1})]


def time_limit(problem: dict[str, Any], accepted: list[sandq.Job]) -> float:
    """Returns the package's limit, or else the format's multiple of the slowest accepted case."""
    limits = problem.get("limits", {})
    usual = 5 if problem.get("problem_format_version", "legacy") == "legacy" else 2
    multiplier = limits.get("time_multipliers", {}).get("ac_to_time_limit", limits.get("time_multiplier", usual))
    slowest = max((case.cpu_ms for job in accepted for case in job.cases), default=0) / 1000
    return float(limits.get("time_limit") or max(math.ceil(slowest * multiplier), 1))


def is_as_expected(job: sandq.Job) -> bool | None:
    """Returns None for a folder that says nothing of the verdict."""
    folder = job.name.partition("/")[0]
    if folder == "partially_accepted":
        return job.score is not None and 0 < job.score < 1
    return job.verdict in EXPECTED[folder] if folder in EXPECTED else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("package", type=Path, help="the folder that has problem.yaml")
    parser.add_argument("--template", default="polyglot")
    args = parser.parse_args()
    package: Path = args.package
    if not (package / "problem.yaml").exists():
        parser.error(f"{package} has no problem.yaml")
    problem = read_yaml(package / "problem.yaml")
    problem["limits"] = problem.get("limits") or {}
    common = judging(package, problem)
    common.update({"template": args.template, "cases": read_cases(package), "limits": {"memory_mb": problem["limits"].get("memory", 2048)}})

    accepted: dict[str, JudgeProgram] = {}
    others: dict[str, JudgeProgram] = {}
    for path in sorted(package.glob("submissions/*/*")):
        name = f"{path.parent.name}/{path.name}"
        if program := read_program(path):
            (accepted if path.parent.name == "accepted" else others)[name] = program
        else:
            print(f"skipped  {name}: sandq lacks its language")
    with sandq.Client() as client:
        jobs = grade(client, common, accepted, problem["limits"].get("time_limit") or GENEROUS_SECONDS)
        seconds = time_limit(problem, jobs)
        jobs += grade(client, common, others, seconds)

    for job in jobs:
        mark = {True: "ok", False: "WRONG", None: "-"}[is_as_expected(job)]
        bad = job.first_bad_case
        why = f" on {bad.name}: {bad.message}" if bad else job.message and f": {job.message}"
        print(f"{mark:8} {job.name}: {job.verdict}{why.splitlines()[0] if why else ''}")
    outcomes = [outcome for job in jobs if (outcome := is_as_expected(job)) is not None]
    print(f"{sum(outcomes)} of {len(outcomes)} submissions got their expected verdict, with a time limit of {seconds:g} s")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (sandq.SandqError, OSError, yaml.YAMLError) as error:
        sys.exit(f"cannot go on: {error}")
