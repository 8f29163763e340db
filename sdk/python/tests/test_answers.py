"""No gap in the answers, and no loss of output, may pass for a verdict."""

import importlib.util
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
from proxy import Answer, Proxy

import sandq
from sandq import errors

NAN = float("nan")


@pytest.mark.parametrize(
    ("cases", "field"),
    [
        ([{"expected": "1"}, {"stdin": "2", "expected": None}], "cases[1].expected"),
        ([{"expected": NAN}], "cases[0].expected"),
        ([{"expected": 6}], "cases[0].expected"),
        ([{"expected_blob": None}], "cases[0].expected_blob"),
        ([{"expected_blob": ""}], "cases[0].expected_blob"),
        ([{"expected_blob": NAN}], "cases[0].expected_blob"),
        ([{"expected": None, "expected_blob": None}], "cases[0].expected"),
        ([None], "cases[0]"),
        (NAN, "cases"),
        ([], "cases"),
    ],
)
def test_a_missing_answer_is_refused_with_its_line_and_field(client: sandq.Client, cases: Any, field: str) -> None:
    with pytest.raises(errors.InvalidRequest) as alone:
        client.run(["true"], cases=cases)
    assert alone.value.field == field
    with pytest.raises(errors.InvalidRequest, match="^line 2: ") as row:
        list(client.map([{"argv": ["true"]}, {"argv": ["true"], "cases": cases}]))
    assert (row.value.field, row.value.details["line"]) == (field, 2)


def test_one_of_the_two_fields_may_be_missing_beside_the_other(client: sandq.Client) -> None:
    blob = client.upload_blob("a")
    answers: list[Any] = [{"expected": "a", "expected_blob": gap} for gap in (None, NAN, "")]
    answers += [{"expected": gap, "expected_blob": blob} for gap in (None, NAN)]
    job = client.run(["cat"], cases=[{**answer, "stdin": stdin} for answer in answers for stdin in "ab"])
    assert [case.passed for case in job.cases] == [True, False] * len(answers)


def test_run_raises_when_output_is_lost(flaky: sandq.Client, proxy: Proxy) -> None:
    proxy.plan = [Answer(200, {"id": "a", "status": "succeeded", "exit_code": 0, "stdout": "par", "output_lost": True})]
    with pytest.raises(errors.JobError, match="lost some of its output") as caught:
        flaky.run(["true"])
    assert isinstance(caught.value, errors.OutputLost)
    assert (caught.value.job.stdout, caught.value.retryable) == ("par", False)


@pytest.fixture
def pipeline() -> ModuleType:
    spec = importlib.util.spec_from_file_location("grade", Path(__file__).parents[3] / "examples/pipeline/grade.py")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_the_pipeline_grades_a_failed_build(client: sandq.Client, pipeline: ModuleType) -> None:
    job = client.run(code="exit 1", language="script", template="builds", cases=[{"expected": ""}])
    assert pipeline.verdict(job) == "build failed"


def test_the_pipeline_scores_no_job_whose_output_was_lost(
    pipeline: ModuleType, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    lost = sandq.Job.from_json({"id": "a", "line": 1, "name": "sum", "status": "failed", "passed": False, "output_lost": True})
    monkeypatch.setattr(sandq.Client, "map", lambda *args, **options: iter([lost]))
    assert not lost.has_verdict
    assert pipeline.main() == 1
    assert capsys.readouterr().out == "1 sum: not scored: its output was lost\n"
