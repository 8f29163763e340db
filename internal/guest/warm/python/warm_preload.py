"""Imports the modules that a template asks for, and checks that forks can share them."""

from __future__ import annotations

import os
import sys
from _weakref import ref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any


class Watcher:
    """A finder that only notes what is looked for."""

    def __init__(self) -> None:
        self.names = {"sitecustomize", "usercustomize"}

    def find_spec(self, name: str, _path: object = None, _target: ModuleType | None = None) -> None:
        self.names.add(name)


def preload(modules: list[str]) -> set[str]:
    """Imports as the program would, and returns the names that a job's file could have taken."""
    watcher, workdir = Watcher(), os.getcwd()
    sys.meta_path.insert(0, watcher)
    sys.path.insert(0, workdir)
    for module in modules:
        __import__(module)
    sys.path.remove(workdir)
    sys.path_importer_cache.pop(workdir, None)
    sys.meta_path.remove(watcher)
    return {name.partition(".")[0] for name in (*watcher.names, *sys.modules) if name.isascii() and " " not in name}


def depends_on_workdir() -> bool:
    """Says whether any file in the working folder might have changed how the interpreter started."""
    workdir = os.getcwd()
    places = [*sys.path, sys.executable, *os.environ.get("PATH", "").split(":")]
    settings = [value for name, value in os.environ.items() if name != "HOME"]
    return bool(os.listdir()) or any(workdir in s for s in places + settings) or not all(map(os.path.isabs, places))


def refuse_shared_state(last_fd: int) -> None:
    """Refuses what would pass from one job to the next, or be missing in a fork."""
    if os.fork() == 0:  # math libraries stop their threads at a fork, and start them again on demand
        os._exit(0)
    os.wait()
    if len(os.listdir("/proc/self/task")) > 1:
        raise RuntimeError("a preloaded module has started a thread")
    if len(os.listdir("/proc/self/fd")) > last_fd + 2:
        raise RuntimeError("a preloaded module keeps a file or a socket open")
    with open("/proc/self/smaps", "rb") as maps:
        if any(line.startswith(b"VmFlags:") and b" sh" in line for line in maps):
            raise RuntimeError("a preloaded module has mapped shared memory")


class Generators:
    """Finds the random number generators that imports inside its `with` block seed from the system."""

    def __init__(self, random: Any) -> None:
        self.kind = random.Random
        self.usual_seed = random.Random.seed
        self.unseeded: dict[int, Callable[[], Any]] = {}

    def __enter__(self) -> Generators:
        def seed(generator: object, a: object = None, version: int = 2) -> None:
            self.usual_seed(generator, a, version)
            if a is None:
                self.unseeded[id(generator)] = ref(generator)
            else:
                self.unseeded.pop(id(generator), None)

        self.kind.seed = seed
        return self

    def __exit__(self, *_error: object) -> None:
        self.kind.seed = self.usual_seed

    def seeders(self) -> list[Callable[[], object]]:
        """Returns what each fork must call to draw numbers of its own. The random module sees to its own generator."""
        generators = [weak() for weak in self.unseeded.values()]
        generators += [sys.modules.get("numpy.random"), getattr(sys.modules.get("torch"), "default_generator", None)]
        return [generator.seed for generator in generators if generator is not None]
