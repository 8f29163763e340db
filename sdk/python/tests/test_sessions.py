import io
import os
import tarfile
import uuid
from pathlib import Path

import pytest

import sandq
from sandq import _trees, errors


def test_a_key_parks_its_session_and_no_key_deletes_it(client: sandq.Client) -> None:
    key = uuid.uuid4().hex
    with client.session(key) as first:
        first.run(code="kept = 7")
    assert first.info.state == "parked"
    with client.session(key) as again:
        job = again.run(code="result = {'n': kept}\nkept * 6")
        assert (again.id, job.value, job.result) == (first.id, "42", {"n": 7})
        failure = again.run(code="1 / 0").exception
        assert failure and failure.type == "ZeroDivisionError"
        again.delete()  # leaving a session that has ended is no error

    with pytest.raises(ZeroDivisionError), client.session() as session:
        raise ZeroDivisionError
    with pytest.raises(errors.SessionEnded):
        client.get_session(session.id).run(["true"])


def test_clocks_pauses_and_copies(client: sandq.Client, session: sandq.Session) -> None:
    assert session.set_lifetime(ttl_s=0).expires_at is None
    assert (session.pause().state, session.resume().state) == ("paused", "active")
    session.files.write("f", "original")
    assert client.run(["cat", "f"], snapshot=session.snapshot()).stdout == "original"
    with session.fork()[0] as fork:
        fork.files.append("f", " and more")
        assert (fork.files.read_text("f"), session.files.read_text("f")) == ("original and more", "original")


def test_a_hibernated_session_is_listed_and_wakes_with_its_files(client: sandq.Client) -> None:
    key = uuid.uuid4().hex
    session = client.session(key, labels={"chat": key}, idle_timeout_s=3600, on_idle="hibernate")
    info = session.info
    assert info.idles_at and info.hibernates_at and info.expires_at and info.idles_at < info.hibernates_at < info.expires_at
    assert [found.id for found in client.list_sessions(label=f"chat={key}", worker=info.worker)] == [session.id]
    first = session.run(shell="echo kept >f")
    info = session.hibernate()
    assert (info.state, info.worker, info.error) == ("hibernated", "", None) and info.saved_at
    assert [found.id for found in client.list_sessions(key=key, state="hibernated")] == [session.id]
    assert list(client.list_sessions(key=key, state="active")) == []
    with pytest.raises(errors.InvalidRequest):
        list(client.list_sessions(key=""))

    before = client.results(session=session.id)
    second = session.run(["cat", "f"], parallel=True)
    assert (second.stdout, second.state_reset, second.parallel) == ("kept\n", True, True)
    after = client.results(before.next, session=session.id, wait=30)
    assert [[job.id for job in page.jobs] for page in (before, after)] == [[first.id], [second.id]]
    assert after.jobs[0].stdout == "kept\n" and client.results(after.next, session=session.id).jobs == []
    session.delete()


def test_snapshots_have_names_and_lifetimes(client: sandq.Client, session: sandq.Session) -> None:
    name = uuid.uuid4().hex
    id = session.snapshot(name=name, ttl_s=0)
    assert [(found.id, found.name, found.expires_at) for found in client.list_snapshots(session=session.id)] == [(id, name, None)]
    assert client.update_snapshot(name, name=name + "-2", ttl_s=3600).expires_at
    assert client.get_snapshot(name + "-2").id == id
    client.delete_snapshot(id)
    with pytest.raises(errors.SnapshotNotFound):
        client.get_snapshot(id)


def test_background_jobs(client: sandq.Client, session: sandq.Session) -> None:
    job = session.submit(["cat"], background=True)
    assert session.run(["cat"], background=True, stdin="").status == "succeeded"
    client.feed(job.id, b"fed\n")
    assert next(client.stream(job.id)).data == "fed\n"
    client.signal(job.id, "TERM")
    assert client.wait(job.id).signal == 15


def test_file_calls(session: sandq.Session) -> None:
    files, odd = session.files, os.fsdecode(b"d/a b&c=#?\xff.txt")
    assert files.write(odd, "one\r\ntwo\nthree\n", mode="0600").mode == "0600"
    assert [entry.path for entry in files.list("d").files] == [entry.path for entry in files.glob("**/*.txt").files] == [odd]
    assert [(match.path, match.line) for match in files.grep("^T.o", regex=True, ignore_case=True).matches] == [(odd, 2)]
    assert (files.read_text(odd, lines=2), files.read_bytes(odd, offset=-3)) == ("one\r\ntwo\n", b"ee\n")
    with pytest.raises(errors.LimitError) as caught:
        files.read_bytes(odd, max_bytes=4)
    assert caught.value.limit == 4
    with pytest.raises(IsADirectoryError):
        files.read_bytes("d")
    files.move("d", files.mkdir("e").path + "/f")
    files.remove("e", recursive=True)
    assert not files.exists("e")
    with pytest.raises(FileNotFoundError):
        files.list("e")


def test_realpath_agrees_with_the_kernel(session: sandq.Session) -> None:
    session.run(shell="mkdir -p a/b; ln -s a/b deep; ln -s /etc out; ln -s ../../out a/b/up; ln -s loop loop")
    paths = ["deep/..", "deep/up/passwd", "/work//deep/./missing", "../../.."]
    assert [session.files.realpath(path) for path in paths] == session.run(["realpath", *paths]).stdout.split()
    with pytest.raises(errors.FileUnreadable):
        session.files.realpath("loop")


def test_a_tree_goes_in_and_out(session: sandq.Session, tmp_path: Path) -> None:
    tree, copy = tmp_path / "tree", tmp_path / "copy"
    (tree / "empty").mkdir(parents=True)
    (tree / "run").write_text("#!/bin/sh\necho ran\n")
    (tree / "run").chmod(0o755)
    (tree / "link").symlink_to("run")
    (tree / "same").hardlink_to(tree / "run")
    session.files.upload(tree, "tree")
    assert session.run(shell="tree/link; tree/same").stdout == "ran\nran\n"
    session.files.download("tree", copy)
    assert sorted(os.listdir(copy)) == ["empty", "link", "run", "same"]
    assert os.readlink(copy / "link") == "run" and os.access(copy / "run", os.X_OK)

    session.run(["ln", "-s", str(tmp_path), "tree/escape"])
    with pytest.raises(errors.UnsafePath):
        session.files.download("tree", copy)
    assert not (copy / "escape").is_symlink()

    session.run(shell="mkdir -p taken/run/x")
    with pytest.raises(sandq.SandqError) as caught:
        session.files.upload(tree, "taken")
    assert "run" in caught.value.details["failed"][0]


def test_no_entry_of_an_archive_leads_out_of_its_folder(tmp_path: Path) -> None:
    good = {"d/up": "..", "d/e/near": "../../f", "f": None}
    bad = {"../a": None, f"{tmp_path}/b": None, "d/up/c": None, "out": "..", "d/round": "up/..", "absolute": "/etc"}
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, target in (good | bad).items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE if target else tarfile.REGTYPE, target or ""
            tar.addfile(entry, io.BytesIO())
    with pytest.raises(errors.UnsafePath) as caught:
        _trees.unpack(archive, tmp_path / "tree")
    assert caught.value.details["failed"] == list(bad)
    assert os.listdir(tmp_path) == ["tree"] and (tmp_path / "tree/d/e/near").is_file()
