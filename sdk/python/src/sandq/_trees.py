"""Folders as tar archives. What comes from a sandbox is not trusted.

tarfile's own filter is missing from the Python of some supported systems, so the rules are here. They are those of `sandq cp`.
"""

from __future__ import annotations

import errno
import os
import shutil
import tarfile
import unicodedata
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from . import errors

_LOCAL_ERRORS: dict[int | None, type[errors.SandqError]] = {
    errno.ENOENT: errors.FileNotFound,
    errno.EACCES: errors.PermissionDenied,
    errno.EPERM: errors.PermissionDenied,
    errno.ENOSPC: errors.DiskFull,
    errno.EISDIR: errors.IsADirectory,
    errno.ENOTDIR: errors.NotADirectory,
    errno.EEXIST: errors.NotADirectory,  # from mkdir, where a file has the folder's name
}


def pack(folder: Path, archive: IO[bytes]) -> None:
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(folder, ".")


def unpack(archive: IO[bytes], folder: Path) -> None:
    """Saves files, folders and links. An entry that fails stops no other. The first failure is then raised, with all their names."""
    archive.seek(0)
    with saving(folder):
        folder.mkdir(parents=True, exist_ok=True)
    failures: list[tuple[str, errors.SandqError]] = []
    with tarfile.open(fileobj=archive, mode="r:") as tar:
        saver = _Saver(tar, folder.resolve())
        for entry in tar:
            try:
                with saving(folder / entry.name):
                    saver.save(entry)
            except errors.SandqError as error:
                failures.append((entry.name, error))
    if failures:
        first = failures[0][1]
        first.suggestion = f"The rest was saved. {first.suggestion}"
        first.details["failed"] = [name for name, _ in failures]
        raise first


@contextmanager
def saving(path: Path) -> Iterator[None]:
    """Gives a failure on this machine the class that it would have in a session."""
    try:
        yield
    except errors.SandqError:
        raise
    except OSError as error:
        kind = _LOCAL_ERRORS.get(error.errno, errors.FileUnreadable)
        cause = "a file is in the place of a folder" if kind is errors.NotADirectory else error.strerror
        raise kind(f"cannot save {str(path)!r}: {cause}", "Check the path on this machine, or download to another.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name to write to, which then takes the place of `path`. So a file is saved whole or not at all."""
    partial = path.parent / f".sandq-{uuid.uuid4().hex}"
    try:
        yield partial
        with saving(path):
            if path.is_dir() and not path.is_symlink():
                raise IsADirectoryError(errno.EISDIR, "a folder has that name")
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class _Saver:
    """Saves the entries of one archive, and never through a link."""

    def __init__(self, tar: tarfile.TarFile, root: Path) -> None:
        self._tar = tar
        self._root = root
        self._folders = {PurePosixPath()}
        # Each name so far, under the form that its look-alikes share.
        self._taken: dict[str, PurePosixPath] = {}

    def save(self, entry: tarfile.TarInfo) -> None:
        name = PurePosixPath(entry.name)
        path = self._root.joinpath(*name.parts)
        foreign_separator = os.sep != "/" and os.sep in entry.name
        if ".." in name.parts or foreign_separator or not path.is_relative_to(self._root) or not (name.parts or entry.isdir()):
            raise _unsafe(entry.name, "leads out of the folder")
        if entry.isdir():
            self._make_folder(name)
            return
        if not (entry.isfile() or entry.issym() and _stays_inside(name, PurePosixPath(entry.linkname))):
            raise _unsafe(entry.name, "is a link that may lead out of the folder, or a special file")
        self._make_folder(name.parent)
        self._claim(name)
        if path.exists() and not (path.is_symlink() or path.is_file() or path.is_dir()):
            raise errors.NotARegularFile(f"cannot save {str(path)!r}: a special file has that name", "Download to another folder.")
        with replacing(path) as partial:
            self._write(entry, partial)

    def _write(self, entry: tarfile.TarInfo, path: Path) -> None:
        if entry.issym():
            path.symlink_to(entry.linkname)
        elif content := self._tar.extractfile(entry):
            with path.open("xb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(entry.mode & 0o755 | 0o600)
            os.utime(path, (entry.mtime, entry.mtime))

    def _make_folder(self, name: PurePosixPath) -> None:
        for folder in (*reversed(name.parents), name):
            if folder in self._folders:
                continue
            path = self._root.joinpath(*folder.parts)
            if path.is_symlink():
                raise _unsafe(str(folder), "is a link, and nothing is saved through one")
            if self._taken.get(_look_alike(folder)) != folder:
                self._claim(folder)
            path.mkdir(exist_ok=True)
            self._folders.add(folder)

    def _claim(self, name: PurePosixPath) -> None:
        if other := self._taken.get(_look_alike(name)):
            raise errors.FileExists(
                f"{str(name)!r} collides with {str(other)!r} of the same download", "Rename one of the two, or download it alone."
            )
        self._taken[_look_alike(name)] = name


def _unsafe(name: str, why: str) -> errors.UnsafePath:
    return errors.UnsafePath(f"{name!r} {why}", "Replace the link with a copy, or download its file alone.")


def _look_alike(name: PurePosixPath) -> str:
    """Is the same for names that some file systems take for one: they differ in case, or in how an accent is encoded."""
    # A letter whose capital is two, such as ß, stays apart from those two.
    folded = "".join(letter.upper() if len(letter.upper()) == 1 else letter for letter in str(name))
    return unicodedata.normalize("NFC", folded.lower())


def _stays_inside(link: PurePosixPath, target: PurePosixPath) -> bool:
    # After a name, which may be another link, ".." could lead anywhere.
    climbs = target.parts.count("..")
    return not target.is_absolute() and target.parts[:climbs] == ("..",) * climbs and climbs < len(link.parts)
