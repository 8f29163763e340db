import json
import os
import pickle
import re
import socket
import ssl
from pathlib import Path

import pytest
import trustme
from proxy import Answer, Cut, Proxy, refusal

import sandq
from sandq import _outcome, errors

MANUAL = Path(__file__).parents[3] / "docs/errors.md"


def test_each_documented_code_is_in_the_family_that_a_newer_code_of_its_status_would_get() -> None:
    rows = re.findall(r"`(\w+)` \| (\d*) \|", MANUAL.read_text())
    assert len(rows) > 50
    for code, status in rows:
        assert issubclass(_outcome.BY_CODE[code], _outcome.family_of(int(status or 0))), code


def test_a_limit_error_has_its_limit_and_survives_pickling(client: sandq.Client) -> None:
    with pytest.raises(errors.LimitError) as caught:
        client.run(["true"], template="unprivileged", limits={"timeout_s": 601})
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (type(error), error.code, error.limit, error.field) == (errors.LimitExceeded, "limit_exceeded", 600, "limits.timeout_s")
        assert error.docs == "docs/errors.md#limit_exceeded" and "600 or less" in error.suggestion and error.suggestion in str(error)


def test_newer_codes_and_fields_are_kept(flaky: sandq.Client, proxy: Proxy) -> None:
    proxy.plan = [refusal(403, "newer", rule="r"), Answer(200, {"id": "a", "status": "lost", "newer": 1, "error": {"code": "newer"}})]
    with pytest.raises(errors.ForbiddenError) as caught:
        flaky.get("a")
    assert (caught.value.code, caught.value.rule) == ("newer", "r")
    job = flaky.get("a")
    assert job.raw["newer"] == 1 and isinstance(job.error, errors.JobError)


def test_a_lost_reply_does_not_run_the_job_twice(flaky: sandq.Client, proxy: Proxy) -> None:
    with flaky.session() as session:
        proxy.plan = [Cut(), Answer(502), refusal(429, "rate_limited", True, retry_after_s=0.01)]
        session.run(shell="echo ran >>log")
        assert proxy.plan == [] and session.files.read_text("log") == "ran\n"


def test_an_append_whose_reply_is_lost_is_not_repeated(flaky: sandq.Client, proxy: Proxy) -> None:
    with flaky.session() as session:
        proxy.plan = [refusal(503, "worker_unreachable", True), Cut()]
        with pytest.raises(errors.CallInterrupted):
            session.files.append("log", "once")
        assert session.files.read_text("log") == "once"


def test_a_broken_transfer_starts_again(flaky: sandq.Client, proxy: Proxy, tmp_path: Path) -> None:
    (tmp_path / "in").write_text("0123456789")
    with flaky.session() as session:
        proxy.plan = [Answer(503), None, None, Cut(lambda body: body[:4])]
        session.files.upload(tmp_path / "in", "f")
        session.files.download("f", tmp_path / "out")
    assert proxy.plan == [] and (tmp_path / "out").read_text() == "0123456789"


def test_a_stream_resumes_in_the_middle_of_an_event(flaky: sandq.Client, proxy: Proxy) -> None:
    job = flaky.run(shell="seq 100000")
    proxy.plan = [Cut(lambda body: body[: len(body) * 3 // 4])]
    assert "".join(piece.data for piece in flaky.stream(job.id)) == job.stdout
    assert len(proxy.seen) >= 3


def test_a_delay_beyond_the_patience_is_raised_at_once(flaky: sandq.Client, proxy: Proxy) -> None:
    proxy.plan = [Answer(429, headers=(("Retry-After", "9000"),))]
    with pytest.raises(errors.RateError) as caught:
        flaky.run(["true"])
    assert caught.value.retry_after_s == 9000 and len(proxy.seen) == 1


def test_a_full_queue_is_waited_out_beyond_the_patience_and_other_quotas_are_not(proxy: Proxy) -> None:
    with sandq.Client(proxy.url, patience=0.3) as client:
        proxy.plan = [None, *[refusal(429, "quota_exceeded", True, retry_after_s=0.1, rule="max_queued")] * 5]
        assert [job.status for job in client.map([{"argv": ["true"]}])] == ["succeeded"]
        proxy.plan = [refusal(429, "quota_exceeded", True, retry_after_s=0.1, rule="max_sessions", limit=2)] * 5
        with pytest.raises(errors.RateError) as caught:
            client.session()
    assert (caught.value.retry_after_s, caught.value.limit) == (0.1, 2)


def test_giving_up_names_the_job(proxy: Proxy, client: sandq.Client) -> None:
    proxy.plan = [Cut()]
    with sandq.Client(proxy.url, patience=0) as impatient, pytest.raises(errors.Unavailable) as caught:
        impatient.run(["echo", "found"])
    assert client.wait(caught.value.details["id"]).stdout == "found\n"


@pytest.mark.parametrize("answer", [Answer(200, b"<html>"), Answer(200, {"a": 1}), Answer(404), Answer(302, headers=(("Location", "/"),))])
def test_a_reply_that_is_not_sandqs(flaky: sandq.Client, proxy: Proxy, answer: Answer) -> None:
    proxy.plan = [answer]
    with pytest.raises(errors.Internal, match="leads to a sandq dispatcher"):
        flaky.get("a")


def test_an_address_that_never_answered_fails_at_once() -> None:
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with sandq.Client(f"http://127.0.0.1:{closed.getsockname()[1]}", patience=9000) as client:
            with pytest.raises(errors.Unavailable, match="cannot connect"):
                client.templates()


def test_a_private_authority(proxy: Proxy, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    proxy.tls, url = context, proxy.url.replace("http", "https")
    with sandq.Client(url) as client, pytest.raises(errors.Unavailable, match="SANDQ_CA_FILE"):
        client.templates()
    monkeypatch.setenv("SANDQ_CA_FILE", str(tmp_path / "ca.pem"))
    with sandq.Client(url) as client:
        assert "default" in [template.name for template in client.templates()]
    with pytest.raises(errors.InvalidRequest, match="cannot read certificates"):
        sandq.Client(url, ca_file=tmp_path / "missing")


def test_the_dev_stack_is_found_and_its_token_goes_nowhere_else(proxy: Proxy, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    stack = {"url": os.environ["SANDQ_URL"], "token": os.environ["SANDQ_TOKEN"]}
    monkeypatch.delenv("SANDQ_URL")
    monkeypatch.delenv("SANDQ_TOKEN")
    monkeypatch.setenv("SANDQ_DEV_DIR", str(tmp_path))
    with pytest.raises(errors.Unavailable, match="no dev stack"):
        sandq.Client()
    (tmp_path / "connection.json").write_text(json.dumps(stack))
    with sandq.Client() as client:
        assert client.run(["true"]).exit_code == 0
    with sandq.Client(proxy.url) as client, pytest.raises(errors.AuthenticationError):
        client.templates()
    with pytest.raises(errors.InvalidRequest) as caught:
        sandq.Client("http://user:secret@127.0.0.1")
    assert "secret" not in str(caught.value)
