"""What the source assumes of other packages."""

import ast
from pathlib import Path

ROOT = Path(__file__).parent.parent
#: Documented despite the underscore: by Python, typeshed, and fsspec's interface for drivers.
DOCUMENTED = {"_replace", "_asdict", "_fields", "_make", "_exit", "_getframe"}
DOCUMENTED |= {"_typeshed", "_strip_protocol"}


def test_no_private_name_of_another_package_is_used():
    ours, used = set(), set()
    for file in ROOT.glob("vfs_*/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                    ours.add(name)
                case ast.Name(id=name, ctx=ast.Store()) | ast.Attribute(attr=name, ctx=ast.Store()):
                    ours.add(name)
                case ast.Attribute(attr=name):
                    used.add(name)
                case ast.ImportFrom(module=str(module)) if not module.startswith("vfs_"):
                    used.update(module.split("."), (each.name for each in node.names))
    private = {name for name in used if name.startswith("_") and not name.endswith("__")}
    assert private - ours - DOCUMENTED == set()
