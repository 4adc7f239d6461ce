"""Names that a package imports only when they are first used, to keep start-up quick."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from vfs_core.errors import MissingExtraError


def on_first_use(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """The `__getattr__` for `package`, given the relative module that each name comes from."""

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(modules[name], package), name)
        setattr(sys.modules[package], name, value)
        return value

    return load


@contextmanager
def needing(extra: str, needed_for: str) -> Iterator[None]:
    """Turn a failed import in the block into one line that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError:
        raise MissingExtraError.naming(extra, needed_for) from None
