"""Real files to work on, and a plain view of what a filesystem holds."""

import shutil
import sysconfig
from pathlib import Path

_PACKAGES = ("asyncio", "concurrent", "email", "encodings", "importlib", "json", "venv", "xml")


def real_tree(dest):
    """Copy a few hundred files of the standard library into `dest`, and return it as a Path."""
    library, dest = Path(sysconfig.get_path("stdlib")), Path(dest)
    for package in _PACKAGES:
        shutil.copytree(
            library / package, dest / package, ignore=shutil.ignore_patterns("__pycache__")
        )
    return dest


def contents(fs):
    """Every file of a filesystem, as {path: bytes}."""
    return fs.read_many(
        entry.path for entry in fs.list_contents(recursive=True) if entry.kind == "file"
    )
