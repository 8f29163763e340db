"""Notes what the import of each module does to the rest of the interpreter."""

from __future__ import annotations

import _frozen_importlib
import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import ModuleType
    from typing import Any

bootstrap: Any = _frozen_importlib


class Recorder:
    """Watches the imports that are made inside its `with` block."""

    def __init__(self) -> None:
        # The names that each module imports or tries to, in order.
        self.needs: dict[str, list[str]] = {name: [] for name in sys.modules}
        # What modules have asked to be called in a child process. It has not been registered.
        self.fork_handlers: dict[str, Callable[[], object]] = {}
        self.loading = ["__main__"]
        self.usual_import = builtins.__import__
        self.usual_load = bootstrap._find_and_load
        self.usual_register = os.register_at_fork

    def __enter__(self) -> Recorder:
        builtins.__import__ = self.note_import  # type: ignore[assignment]
        bootstrap._find_and_load = self.note_load
        os.register_at_fork = self.note_fork_handler
        return self

    def __exit__(self, *_error: object) -> None:
        builtins.__import__ = self.usual_import
        bootstrap._find_and_load = self.usual_load
        os.register_at_fork = self.usual_register

    def note_import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0) -> ModuleType:
        """Sees each import statement, even one whose module is loaded already."""
        module = self.usual_import(name, globals, locals, fromlist, level)
        if level:
            name = bootstrap._resolve_name(name, globals["__package__"], level)
        submodules = [f"{name}.{item}" for item in fromlist or ()]
        self.needs[self.loading[-1]] += [name, *filter(sys.modules.__contains__, submodules)]
        return module

    def note_load(self, name: str, import_parent: object) -> object:
        self.note_aliases()
        self.needs[self.loading[-1]].append(name)
        self.needs.setdefault(name, [])
        self.loading.append(name)
        try:
            return self.usual_load(name, import_parent)
        finally:
            self.note_aliases()
            self.loading.pop()

    def note_aliases(self) -> None:
        """Notes the entries that the module has itself put in sys.modules, such as typing.io."""
        for name in [name for name in sys.modules if name not in self.needs]:
            self.needs[name] = []
            self.needs[self.loading[-1]].append(name)

    def note_fork_handler(self, **handlers: Any) -> None:
        if self.loading[-1] == "random":
            self.fork_handlers["random"] = handlers["after_in_child"]
        else:
            self.usual_register(**handlers)

    def brought_by(self, name: str) -> list[str]:
        """Returns all the names that importing this one asks for, in the order in which their imports end."""
        seen: set[str] = set()
        order: list[str] = []

        def visit(name: str) -> None:
            if "." in name:
                visit(name.rpartition(".")[0])
            if name not in seen:
                seen.add(name)
                for needed in self.needs.get(name, ()):
                    visit(needed)
                order.append(name)

        visit(name)
        return order
