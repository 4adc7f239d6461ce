"""The base class and helper functions of the conformance tests."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import pytest

from vfs_core.entries import Entry
from vfs_core.errors import VFSError
from vfs_core.filesystem import Filesystem


class Checks:
    """The differences that a store may declare. `FilesystemConformance` documents them."""

    implicit_directories = False
    blind_writes = False
    stores_content_types = False
    coarse_versions = False
    git_revisions = False
    forks = hasattr(os, "fork")
    odd_names: Sequence[str] = (
        "[1]",
        "*",
        "?",
        "{a,b}",
        "#x",
        "%20",
        "a b",
        "a+b",
        "a::b",
        "a..b",
        "...",
        "back\\slash",
        " lead",
        "trail ",
        "-rf",
        "~",
        "<&'\">",
        "new\nline",
        "caf\u00e9",
        "cafe\u0301",
        "\uff5e",
        "\U0001f600",
        "Case",
        "case",
        ".vfsx",
        "n" * 200,
    )


def paths_of(entries: Iterable[Entry]) -> list[str]:
    return [entry.path for entry in entries]


def tree_of(fs: Filesystem) -> dict[str, bytes | None]:
    """Map each file's path to its bytes, and each directory's to `None`."""
    entries = list(fs.list_contents(recursive=True))
    files = fs.read_many([entry.path for entry in entries if entry.kind == "file"])
    return {entry.path: files.get(entry.path) for entry in entries}


def files_of(fs: Filesystem) -> dict[str, bytes]:
    return {path: data for path, data in tree_of(fs).items() if data is not None}


@contextmanager
def unchanged(fs: Filesystem) -> Iterator[None]:
    before = tree_of(fs)
    yield
    assert tree_of(fs) == before


@contextmanager
def refused(kind: type[VFSError] | tuple[type[VFSError], ...], path: str = "") -> Iterator[None]:
    """Assert that the block raises `kind`, and that the error names `path` if one is given."""
    with pytest.raises(kind) as caught:
        yield
    if path:
        assert caught.value.path == path
