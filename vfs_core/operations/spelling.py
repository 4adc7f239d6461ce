"""Paths that differ only in letter case or Unicode form, which some disks take for one path."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from vfs_core import paths
from vfs_core.adapter import Adapter, LinkMet, ScanOptions
from vfs_core.errors import ABSENT, AlreadyExistsError


def folded(path: str) -> str:
    """Return what all the spellings of `path` have in common."""
    if path.isascii():
        return path.lower()
    from unicodedata import normalize

    return normalize("NFD", normalize("NFD", path).casefold())


def is_respelling(store: Adapter, path: str, other: str) -> bool:
    """Whether `path` and `other` are two spellings of one path in `store`."""
    return path != other and folded(path) == folded(other) and store.is_same_name(path, other)


def respellings(store: Adapter, listed: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the pairs of `listed` paths that are one path in `store`, each in the order listed."""
    seen: dict[str, list[str]] = {}
    for path in listed:
        alike = seen.setdefault(folded(path), [])
        # Three comparisons are enough to tell which of case and form the store ignores.
        if alike and (twin := next((e for e in alike[-3:] if is_respelling(store, e, path)), None)):
            yield twin, path
        alike.append(path)


def clash(path: str, twin: str) -> AlreadyExistsError:
    reason = f"this store cannot tell the name from {paths.name_of(twin)!r}"
    return AlreadyExistsError(reason, path=path)


def misspelled(store: Adapter, listed: Iterable[str]) -> set[str]:
    """Return the `listed` paths that the store would find only under another listed spelling."""

    @cache
    def listing(directory: str) -> frozenset[str]:
        with suppress(*ABSENT, LinkMet):
            entries = store.scan(directory, ScanOptions(recursive=False, details=False))
            return frozenset(entry.path for entry in entries)
        return frozenset()

    def is_exact(path: str, twin: str) -> bool:
        differing = (
            each for each in (path, *paths.ancestors(path)) if not paths.is_within(twin, each)
        )
        return all(each in listing(paths.parent(each)) for each in differing)

    return {
        path
        for pair in respellings(store, listed)
        for path, twin in (pair, pair[::-1])
        if not is_exact(path, twin)
    }
