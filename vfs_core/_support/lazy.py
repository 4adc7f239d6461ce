"""Imports that are put off until first use: for a quick start-up, and for optional extras."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from vfs_core.errors import MissingExtraError


def on_first_use(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a `__getattr__` for `package` that imports each name from its module in `modules`."""

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(modules[name], package), name)
        setattr(sys.modules[package], name, value)
        return value

    return load


@contextmanager
def needing(extra: str, needed_for: str) -> Iterator[None]:
    """Turn a missing module in the block into a `MissingExtraError` that names `extra`."""
    try:
        yield
    except ModuleNotFoundError:
        raise MissingExtraError.naming(extra, needed_for) from None
