"""Keeps modules that were imported in advance out of a program's sight until it imports them.

An import of one puts it back in sys.modules, with all that it imported. If a real
import might find or do anything else, it is left to Python, which loads the module anew.
"""

from __future__ import annotations

import _frozen_importlib
import _imp
import builtins
import os
import sys
from os import listdir, register_at_fork
from time import monotonic

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from warm_recorder import Recorder

bootstrap: Any = _frozen_importlib
ABSENT = object()
# The times of files advance in steps of at most this many seconds.
CLOCK_TICK = 0.01


class HiddenModules:
    """Hides every module that is not among those named as visible, and stands in for importlib's _find_and_load."""

    def __init__(self, visible: set[str], recorder: Recorder) -> None:
        self.hidden = {name: module for name, module in sys.modules.items() if name not in visible}
        self.revealed = 0
        # For each hidden module: what sys.modules has after its import, and the top-level names that this looks for.
        self.imports: dict[str, tuple[dict[str, object], set[str]]] = {}
        for name in self.hidden:
            brought = {needed: sys.modules.get(needed, ABSENT) for needed in recorder.brought_by(name)}
            self.imports[name] = brought, {needed.partition(".")[0] for needed in brought if needed not in visible}
        self.names = {name for _, looked_for in self.imports.values() for name in looked_for}
        # What else has to happen when a module is imported.
        self.effects: dict[str, list[Callable[[], object]]] = {name: [] for name in self.hidden}
        for name, handler in recorder.fork_handlers.items():
            self.effects[name] += [handler, lambda handler=handler: register_at_fork(after_in_child=handler)]  # type: ignore[misc]
        for name in self.hidden:
            self.unbind_from_package(name)
        self.effects = {name: effects for name, effects in self.effects.items() if effects}

        folders = {folder_of(module) for name, module in self.hidden.items() if "." not in name}
        self.library = [folder for folder in dict.fromkeys(sys.path) if folder in folders]
        self.workdir = os.getcwd()
        self.workdir_settled_at = 0.0
        self.workdir_settled = False
        # Until note_finders, any finder is accepted.
        self.finders = sys.meta_path
        self.usual_import = builtins.__import__
        self.usual_load = bootstrap._find_and_load
        for name in self.hidden:
            del sys.modules[name]
        # Tracebacks and warnings leave out the frames of this file.
        _imp._fix_co_filename(self.find_and_load.__code__, self.usual_load.__code__.co_filename)  # type: ignore[attr-defined]
        bootstrap._find_and_load = self.find_and_load

    def unbind_from_package(self, name: str) -> None:
        """Takes a submodule out of a package that does not import it, as collections does not import collections.abc."""
        parent, _, child = name.rpartition(".")
        if not parent or parent in self.imports and name in self.imports[parent][0]:
            return
        attributes, module = vars(sys.modules[parent]), self.hidden[name]
        if attributes.get(child) is module:
            del attributes[child]
            self.effects[name].append(lambda: attributes.update({child: module}))

    def note_finders(self) -> None:
        """Is called once the interpreter is as each program will find it."""
        self.finders = list(sys.meta_path)
        self.workdir_settled_at, self.workdir_settled = 0.0, False

    def discard(self) -> None:
        """Lets go of every module, so that they are finalized as in a new process."""
        if bootstrap._find_and_load == self.find_and_load:
            bootstrap._find_and_load = self.usual_load
        self.hidden.clear()
        self.imports.clear()
        self.effects.clear()

    def find_and_load(self, name: str, import_parent: object) -> object:
        if name in self.hidden and self.reveal(name):
            return sys.modules[name]
        if not self.workdir_settled:
            self.forget_workdir()
        return self.usual_load(name, import_parent)

    def reveal(self, name: str) -> bool:
        """Does what importing a hidden module would, or returns False if that is in doubt."""
        brought, looked_for = self.imports[name]
        if builtins.__import__ is not self.usual_import or sys.meta_path != self.finders or self.is_shadowed(looked_for):
            return False
        new: dict[str, Any] = {}
        for needed, module in brought.items():
            present = sys.modules.get(needed, ABSENT)
            if present is module:
                continue
            if present is not ABSENT or needed not in self.hidden:  # the program has replaced or removed it
                return False
            new[needed] = module
        for needed in new:
            for effect in self.effects.get(needed, ()):
                effect()
        sys.modules.update(new)  # in one step, since other threads may be importing
        for needed in new:
            self.hidden.pop(needed, None)
        self.revealed += len(new)
        return True

    def is_shadowed(self, names: set[str]) -> bool:
        """Says whether sys.path might lead to other modules of these names than it did."""
        passed = 0
        for folder in sys.path:
            if passed == len(self.library):
                break
            if folder == self.library[passed]:
                passed += 1
            elif may_hold(folder, names):
                return True
        return passed < len(self.library)

    def forget_workdir(self) -> None:
        """Makes the next import list the working folder again.

        Python does that when the folder's time has changed. A fork begins so soon after
        its files were written that a module which it writes may leave that time as it is.
        """
        now = monotonic()
        self.workdir_settled_at = self.workdir_settled_at or now + CLOCK_TICK
        self.workdir_settled = now > self.workdir_settled_at
        finder = sys.path_importer_cache.get(self.workdir)
        if hasattr(finder, "invalidate_caches"):
            finder.invalidate_caches()  # type: ignore[union-attr]


def folder_of(module: object) -> str:
    """Returns the entry of sys.path in which a top-level module was found, or "" for one that is built in."""
    folder: str = os.path.dirname(getattr(module, "__file__", None) or "")
    return os.path.dirname(folder) if hasattr(module, "__path__") else folder


def may_hold(folder: str, names: set[str]) -> bool:
    if not isinstance(folder, str):
        return True
    if folder and sys.path_importer_cache.get(folder, ABSENT) is None:  # Python has found that it is no folder
        return False
    try:
        entries = listdir(folder or ".")
    except FileNotFoundError:
        return False
    except (OSError, ValueError):  # it may be an archive
        return True
    for entry in entries:
        if entry.partition(".")[0] in names:
            return True
    return False
