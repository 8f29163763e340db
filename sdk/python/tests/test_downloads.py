"""A download saves all that it can, names what it cannot, and destroys nothing else."""

from pathlib import Path

import pytest

import sandq
from sandq import errors


def saved(folder: Path) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_a_file_and_a_folder_do_not_replace_each_other(session: sandq.Session, tmp_path: Path) -> None:
    session.run(shell="mkdir -p tree/b; cd tree; for name in a b/inner c; do printf new >$name; done")
    (tmp_path / "a").mkdir()
    for name in ("a/mine", "b", "c"):
        (tmp_path / name).write_text("old")
    with pytest.raises(errors.IsADirectory, match="a folder has that name") as caught:
        session.files.download("tree", tmp_path)
    assert caught.value.details["failed"] == ["a", "b", "b/inner"]
    with pytest.raises(errors.IsADirectory):
        session.files.download("tree/a", tmp_path / "a")
    with pytest.raises(errors.NotADirectory):
        session.files.download("tree", tmp_path / "b")
    with pytest.raises(errors.NotADirectory):
        session.files.download("tree/a", tmp_path / "b/a")
    assert saved(tmp_path) == {"a/mine": "old", "b": "old", "c": "new"}


def test_names_that_a_file_system_may_take_for_one_collide(session: sandq.Session, tmp_path: Path) -> None:
    first, second = ["DIR/x", "README", "e\u0301"], ["dir/y", "readme", "\u00e9"]
    apart = ["ss", "\u00df"]
    for name in first + second + apart:
        session.files.write(f"tree/{name}", "text")
    with pytest.raises(errors.FileExists, match="'dir' collides with 'DIR'") as caught:
        session.files.download("tree", tmp_path)
    assert caught.value.details["failed"] == ["dir", *second]
    assert sorted(saved(tmp_path)) == sorted(first + apart)
