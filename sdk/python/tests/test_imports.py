import ast
from graphlib import TopologicalSorter
from pathlib import Path

SOURCES = Path(__file__).parents[1] / "src/sandq"


def imported_by(module: Path) -> set[Path]:
    """Returns the package's modules that one imports, even if only for type checking or inside a function."""
    found = set()
    for node in ast.walk(ast.parse(module.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level > 0:
            names = [node.module] if node.module else [alias.name for alias in node.names]
            found |= {module.parents[node.level - 1] / f"{name}.py" for name in names}
    return found


def test_no_modules_import_each_other() -> None:
    imports = {module: imported_by(module) for module in SOURCES.rglob("*.py")}
    order = list(TopologicalSorter(imports).static_order())  # raises CycleError, which names the modules
    assert order.index(SOURCES / "_session.py") < order.index(SOURCES / "_client.py")
