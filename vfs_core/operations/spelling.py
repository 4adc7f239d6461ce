"""Paths that differ only in letter case or Unicode form, which some disks take for one path."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache

from vfs_core import paths
from vfs_core.adapter import Adapter, LinkMet, ScanOptions
from vfs_core.errors import ABSENT, AlreadyExistsError
from vfs_core.operations.edits import Edit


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
    listed = list(listed)
    if len(set(map(folded, listed))) == len(listed):
        return
    seen: dict[str, list[str]] = {}
    for path in listed:
        alike = seen.setdefault(folded(path), [])
        # Three comparisons are enough to tell which of case and form the store ignores.
        if alike and (twin := next((e for e in alike[-3:] if is_respelling(store, e, path)), None)):
            yield twin, path
        alike.append(path)


def matches(
    store: Adapter, some: Iterable[str], others: Iterable[str]
) -> Iterator[tuple[str, str]]:
    """Yield each pair of one of `some` and one of `others` that are one path in `store`."""
    by_form: dict[str, list[str]] = {}
    for path in some:
        by_form.setdefault(folded(path), []).append(path)
    for other in others:
        for path in by_form.get(folded(other), ()):
            if path == other or store.is_same_name(path, other):
                yield path, other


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

    listed = list(listed)
    pairs = (each for pair in respellings(store, listed) for each in (pair, pair[::-1]))
    wrong = {path for path, twin in pairs if not is_exact(path, twin)}
    if not wrong:
        return wrong
    return {path for path in listed if path in wrong or not wrong.isdisjoint(paths.ancestors(path))}


def spelled_alike(store: Adapter, edits: Sequence[Edit]) -> Sequence[Edit]:
    """Return `edits`, which were made in order, with one spelling for an entry while it exists."""
    named = {path for edit in edits for path in (edit.path, edit.moved_from) if path}
    if not any(respellings(store, named | paths.all_ancestors(named))):
        return edits
    existing: dict[str, list[str]] = {}
    #: The sources so far. Those below a directory that is moved come after it has gone.
    sources: dict[str, str] = {}

    def spelled(path: str, parent: str | None = None) -> str:
        if not path:
            return path
        alike = existing.setdefault(folded(path), [])
        known = next((e for e in alike if e == path or store.is_same_name(e, path)), None)
        if known is None:
            known = paths.join(parent or spelled(paths.parent(path)), paths.name_of(path))
            alike.append(known)
        return known

    result = []
    for edit in edits:
        if edit.moved_from is None:
            sources.clear()
        else:
            source = spelled(edit.moved_from, sources.get(paths.parent(edit.moved_from)))
            existing[folded(source)].remove(source)
            sources[edit.moved_from] = source
            edit = edit._replace(moved_from=source)
        result.append(edit._replace(path=(path := spelled(edit.path))))
        if edit.after is None:
            existing[folded(path)].remove(path)
    return result
