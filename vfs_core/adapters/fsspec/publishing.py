"""Putting a whole file in place, or nothing."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from vfs_core import paths
from vfs_core.adapter import Content
from vfs_core.adapters.fsspec.driver import Driver


class _CallerFailed(BaseException):
    """Carries an error of the caller's own past the code that restates a driver's."""


@contextmanager
def passing_errors_of(content: Content) -> Iterator[Content]:
    def chunks() -> Iterator[bytes]:
        assert not isinstance(content, bytes)
        try:
            yield from content
        except Exception as error:
            raise _CallerFailed(error) from None

    try:
        yield content if isinstance(content, bytes) else chunks()
    except _CallerFailed as carried:
        error = carried.args[0]
        raise error from error.__cause__


@contextmanager
def temporary(driver: Driver, directory: str) -> Iterator[str]:
    """A path that no listing shows, removed if the block fails."""
    path = paths.join(directory, paths.temporary_name())
    try:
        yield path
    except BaseException:
        with suppress(Exception):
            driver.remove(path)
        raise


def replace(driver: Driver, source: str, path: str) -> None:
    """Rename `source` to `path`, also on a server that will not rename over a file."""
    try:
        driver.rename(source, path)
        return
    except Exception:
        new, old = driver.describe([source, path])
        if new is None or old is None or old.kind == "directory":
            raise
    # A name that is listed and never swept: after a crash it holds the only copy.
    aside = f"{path}.replaced-{os.urandom(4).hex()}"
    driver.rename(path, aside)
    try:
        driver.rename(source, path)
    except BaseException:
        driver.rename(aside, path)
        raise
    with suppress(Exception):
        driver.remove(aside)
