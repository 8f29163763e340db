import base64
import json
import os
import pickle
import subprocess
import sys
import uuid
import zlib
from pathlib import Path

import pytest

import sandq
from sandq import errors

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_a_call_takes_values_of_any_size(client: sandq.Client) -> None:
    long = list(range(200_000))
    cases = [{"args": ((1, 2),), "returns": [1, 2]}, {"args": [None], "returns": None}, {"args": [long], "returns": long}]
    job = client.run(code="f = lambda x: x", call="f", cases=[*cases, {"args": [1], "returns": None}])
    assert (job.verdict, job.cases_passed, job.cases_total, job.score) == ("wrong_answer", 3, 4, 0.75)
    assert job.first_bad_case == job.cases[3] and job.cases[3].returned == 1
    with pytest.raises(errors.InvalidRequest) as refused:
        client.run(code="", call="f", cases=[{"args": [{1}], "returns": 1}])
    assert refused.value.field == "cases[0].args"


def test_a_checker_and_a_case_take_local_files(client: sandq.Client, tmp_path: Path) -> None:
    (tmp_path / "lib").write_text('echo "points 0.5 $(cat "$2")" >&2; exit 7')
    checker = {"language": "bash", "code": ". ./lib", "files": {"lib": tmp_path / "lib"}}
    job = client.run(["cat", "f"], checker=checker, cases=[{"files": {"f": b"hi"}}])
    assert (job.score, job.cases[0].message) == (0.5, "points 0.5 hi")


def test_check_raises_unless_the_job_succeeds(client: sandq.Client, session: sandq.Session) -> None:
    assert client.run(["true"], check=True).status == "succeeded"
    for run in (client.run, session.run, lambda check, **job: list(client.map([job], check=check))):
        with pytest.raises(errors.JobFailed, match="exit code 3: oops") as failed:
            run(shell="echo oops >&2; exit 3", check=True)
        assert failed.value.job.exit_code == 3


def test_batches_are_read_filtered_canceled_and_retried(client: sandq.Client) -> None:
    id = uuid.uuid4().hex
    jobs = [{"code": f"print({n})", "labels": {"n": str(n)}, "cases": [{"expected": "1"}]} for n in range(3)]
    assert [job.line for job in client.map([*jobs, {"argv": ["true"], "user": "nobody-has-this"}], id=id, name="mine")] == [1, 2, 3, 4]
    batch = client.get_batch(id)
    assert (batch.name, batch.state, batch.rows, batch.retryable) == ("mine", "finished", 4, 1)
    assert id in [batch.id for batch in client.list_batches()]
    assert [job.line for job in client.batch_results(id, verdict="wrong_answer")] == [1, 3]
    assert [job.line for job in client.batch_results(id, status=["failed", "succeeded"], label="n=1")] == [2]
    assert client.retry_batch(id).round == 1
    assert [bool(job.retry_of) for job in client.batch_results(id, status="error")] == [True]
    assert [job.line for job in client.map(jobs, lines={3})] == [3]

    results = client.map([{"argv": ["true"]}, {"argv": ["sleep", "600"]}], id=id + "-slow")
    next(results)
    assert client.cancel_batch(id + "-slow").canceled
    assert [job.status for job in results] == ["canceled"]


def test_invalid_rows_can_be_skipped(client: sandq.Client) -> None:
    jobs = [{"argv": "a string"}, {"argv": ["true"]}, {"argv": ["true"], "template": "missing"}]
    skipped: list[sandq.SandqError] = []
    assert [job.line for job in client.map(jobs, skip_invalid=skipped.append)] == [2]
    assert [(error.details["line"], error.field) for error in skipped] == [(1, "argv"), (3, "template")]
    with pytest.warns(UserWarning, match="line 1"):
        assert len(list(client.map(jobs[:2], skip_invalid=True))) == 1


def example(script: str, *args: object) -> subprocess.CompletedProcess[str]:
    env = {**os.environ, "PYTHONPATH": str(Path(sandq.__file__).parents[1])}
    return subprocess.run([sys.executable, EXAMPLES / script, *map(str, args)], capture_output=True, text=True, env=env, check=False)


def test_the_example_for_datasets_makes_rows_that_are_judged(client: sandq.Client, tmp_path: Path) -> None:
    private = base64.b64encode(zlib.compress(pickle.dumps(json.dumps([{"input": "[3]\n4", "output": "7"}])))).decode()
    problems = [
        {"input_output": json.dumps({"fn_name": "add", "inputs": [[[1], 2]], "outputs": [[3]]})},
        {"input_output": json.dumps({"inputs": [["1", "2"]], "outputs": ["3\n"]})},
        {"question_id": "f", "public_test_cases": '[{"input": "[1]\\n2", "output": "3"}]', "private_test_cases": private,
         "metadata": '{"func_name": "add"}'},
        {"question_id": "s", "public_test_cases": '[{"input": "1\\n2", "output": "3"}]', "private_test_cases": "[]", "metadata": "{}"},
    ]  # fmt: skip
    method = "class Solution:\n    def add(self, a: List[int], b: int) -> int:\n        return "
    script = "print(int(input()) + int(input()))"
    samples = [
        {"task_id": 0, "code": "def add(a, b): return a[0] + b"},
        {"task_id": 1, "code": script},
        {"question_id": "f", "code_list": [method + "a[0] + b", method + "3"]},
        {"question_id": "s", "code": script},
    ]
    (tmp_path / "problems").write_text("\n".join(map(json.dumps, problems)))
    (tmp_path / "samples").write_text(json.dumps(samples))
    made = example("datasets/to_jobs.py", tmp_path / "problems", tmp_path / "samples")
    got = [(job.name, job.passed) for job in client.map(map(json.loads, made.stdout.splitlines()))]
    assert got == [("0", True), ("1", True), ("f", True), ("f", False), ("s", True)], made.stderr


def test_the_example_for_kattis_checks_verdicts_against_folders(tmp_path: Path) -> None:
    files = {
        "problem.yaml": "validation: custom\nlimits: {time_limit: 20}",
        "data/secret/group/1.in": "2",
        "data/secret/group/1.ans": "4",
        "output_validators/square/check.py": "import sys, codes\nsys.exit(codes.OK if abs(int(input())) == 4 else 43)",
        "output_validators/square/codes.py": "OK = 42",
        "submissions/accepted/negative.py": "print(-int(input()) ** 2)",
        "submissions/accepted/other.hs": "",
        "submissions/wrong_answer/zero.py": "print(0)",
        "submissions/run_time_error/misfiled.py": "print(4)",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    graded = example("kattis/grade_package.py", tmp_path, "--template", "default")
    assert graded.returncode == 1 and "2 of 3 submissions" in graded.stdout, graded
    assert "WRONG    run_time_error/misfiled.py: accepted" in graded.stdout and "skipped  accepted/other.hs" in graded.stdout
