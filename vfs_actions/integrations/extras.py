"""One line in the place of a missing framework's traceback."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from vfs_core import MissingExtraError


@contextmanager
def needing(extra: str, module: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise MissingExtraError.naming(extra, module) from None
