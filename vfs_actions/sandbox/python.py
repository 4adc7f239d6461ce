"""Making sure that Python runs the code that is in the checkout now."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from glob import escape
from pathlib import Path


def missing_interpreter(prefix: str, readable: Iterable[str], by_real_path: bool) -> Path | None:
    """If `prefix` is a virtual environment whose Python is not `readable`, return that one's."""
    program, readable = Path(prefix, "bin/python"), list(readable)
    if not (program.exists() and Path(prefix, "pyvenv.cfg").exists()):
        return None
    chain = [program]
    while chain[-1].is_symlink():
        chain.append(Path(os.path.normpath(chain[-1].parent / chain[-1].readlink())))
    for step in [program.resolve()] if by_real_path else chain:
        if not any(step.is_relative_to(path) for path in readable):
            return step.parent.parent
    return None


def editable_paths(prefixes: Iterable[str], origin: Path) -> list[Path]:
    """Return where editable installs in the environments `prefixes` import from, within `origin`.

    Where a checkout cannot be shown at `origin`, these go on `PYTHONPATH` instead.
    """
    found: list[Path] = []
    for site in (site for p in prefixes for site in Path(p).glob("lib/python*/site-packages")):
        for file in sorted(site.glob("*.pth")):
            found += (site / line.strip() for line in _text(file).splitlines())
        # setuptools maps each package to its directory instead.
        for file in sorted(site.glob("__editable___*_finder.py")):
            for mapping in re.findall(r"^MAPPING\b.*", _text(file), re.M):
                found += (Path(path).parent for path in re.findall(r": '(/[^']+)'", mapping))
    real = (Path(os.path.realpath(path)) for path in found if "site-packages" not in path.parts)
    return [path.relative_to(origin) for path in dict.fromkeys(real) if path.is_relative_to(origin)]


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(errors="replace").replace("\0", "")
    return ""


def forget_bytecode(folder: Path, changed: Iterable[str]) -> None:
    """Remove the `.pyc` files of `changed` sources.

    Python compares only a source's size and whole second, so it would miss a quick edit.
    """
    for source in (folder / path for path in changed if path.endswith(".py")):
        cache = source.parent / "__pycache__"
        if os.path.realpath(cache) == str(cache):
            with suppress(OSError):
                for compiled in list(cache.glob(f"{escape(source.stem)}.*.pyc")):
                    compiled.unlink()
