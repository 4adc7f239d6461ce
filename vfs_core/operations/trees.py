"""Listing, copying, moving and deleting files and whole trees."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice

from vfs_core import paths
from vfs_core.adapter import Adapter, Content, ScanOptions, WriteOptions, overlap
from vfs_core.entries import Entry, Progress, Usage, Visibility
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    AlreadyExistsError,
    ConflictError,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
)
from vfs_core.operations import files, links
from vfs_core.operations.apply import SMALL_FILE, Step, Wanted, apply
from vfs_core.paths import PathLike
from vfs_core.patterns import GlobPattern
from vfs_core.views.protocol import Intent, admit, origin
from vfs_core.views.quota import measure
from vfs_core.views.router import Route
from vfs_core.views.stack import Stack


def scan(store: Adapter, path: str, options: ScanOptions) -> Iterator[Entry]:
    """Start a lazy listing, and raise at once if the directory cannot be listed."""

    def start(current: str) -> Iterator[Entry]:
        if current == path:
            entries = store.scan(path, options)
        else:
            # The directory was reached through a link, so show its entries under the link's path.
            links.stat_unless_link(current, store)
            entries = Route(path, store, current).scan(path, options)
        return chain(tuple(islice(entries, 1)), entries)

    return links.follow(start, path)


def resume_key(store: Adapter, after: PathLike | Entry | None) -> str | None:
    """Return the `sort_key` for the `after` argument of `list_contents`."""
    if isinstance(after, Entry):
        return after.sort_key
    path = "" if after is None else paths.normalize(after)
    if not path:
        return None
    if isinstance(after, str) and after.endswith("/"):
        return path + "/"
    try:
        return links.stat(store, path, follow_last=False).sort_key
    except (*ABSENT, AccessDeniedError):
        return path


def glob(store: Adapter, pattern: GlobPattern, details: bool) -> Iterator[Entry]:
    options = ScanOptions(descend=pattern.may_match_below, details=details)
    try:
        entries = scan(store, pattern.root, options)
    except ABSENT:
        return iter(())
    return (entry for entry in entries if pattern.matches(entry.path, entry.kind == "directory"))


def usage(stack: Stack) -> Usage:
    return Usage(*measure(stack.files), measure(stack.state)[0] if stack.state else 0)


def copy(
    source: Adapter,
    src: str,
    target: Adapter,
    dst: str,
    overwrite: bool,
    *,
    between_filesystems: bool = False,
    progress: Callable[[Progress], object] | None = None,
) -> None:
    top = _existing(source, src, follow_last=True)
    dst, found = links.locate(target, dst)
    _require_apart(source, top, target, dst, found)
    contents = [top, *source.scan(top.path)] if top.kind == "directory" else [top]
    steps = _plan_copy(source, contents, target, dst, found, overwrite, not between_filesystems)
    _apply_transfer(target, steps, max(files.readers(source), files.readers(target)), progress)


def move(store: Adapter, src: str, dst: str, overwrite: bool) -> None:
    top = _existing(store, src, follow_last=False)
    dst, found = links.locate(store, dst, follow_last=False)
    if not top.path:
        raise InvalidPathError("the root cannot be moved", path="")
    _require_apart(store, top, store, dst, found)
    if found is not None and "symlink" in (top.kind, found.kind):
        with suppress(AccessDeniedError):
            if links.resolve(store, top.path) == links.resolve(store, dst):
                raise InvalidPathError("a link and its target are the same file", path=dst)
    if dst and store.move(top.path, dst, overwrite):
        return
    contents = _with_everything_below(store, top)
    steps = _plan_copy(store, contents, store, dst, found, overwrite, keep_public=True)
    steps += (Step(entry.path, entry, None) for entry in contents)
    _apply_transfer(store, steps, files.readers(store), None)


def _existing(store: Adapter, path: str, follow_last: bool) -> Entry:
    entry = links.locate(store, path, follow_last)[1]
    if entry is None:
        raise NotFoundError(path=path)
    return entry


def _require_apart(
    source: Adapter, top: Entry, target: Adapter, dst: str, found: Entry | None
) -> None:
    if found is not None and found.kind == "directory" and top.kind != "directory":
        raise IsDirectoryError("is a directory; give the final name of the file", path=dst)
    if overlap(source, top.path, target, dst):
        raise InvalidPathError("the source and the destination overlap", path=dst)


def _plan_copy(
    source: Adapter,
    contents: list[Entry],
    target: Adapter,
    dst: str,
    found: Entry | None,
    overwrite: bool,
    keep_public: bool,
) -> list[Step]:
    """Return the steps that copy `contents` to `dst`. Its first entry is the top of the tree."""
    # The root always exists, so a tree can be copied there without `overwrite`.
    if found is not None and dst and not overwrite:
        raise AlreadyExistsError(path=dst)
    present = {} if found is None else {dst: found}
    if found is not None and found.kind == "directory":
        present.update((entry.path, entry) for entry in target.scan(dst))
    steps = []
    for entry in contents:
        path = paths.rebase(entry.path, contents[0].path, dst)
        there = present.get(path)
        if there is not None:
            if there.kind == entry.kind == "directory":
                continue
            if not overwrite:
                raise AlreadyExistsError(path=path)
            if there.kind == "directory":
                raise IsDirectoryError(path=path)
            if entry.kind == "directory":
                raise NotDirectoryError(path=path)
        steps.append(
            Step(path, there, copy_of(source, entry, target, path, keep_public), overwrite)
        )
    return steps


def copy_of(source: Adapter, entry: Entry, target: Adapter, path: str, keep_public: bool) -> Wanted:
    """Describe a copy of `entry` at `path`. It keeps its mode, or is private if it has none.

    With `keep_public`, a public file stays public within one store that has no modes, such as S3.
    """
    if entry.kind == "symlink":
        return Wanted("symlink", target=source.read_link(entry.path))
    if entry.kind != "file":
        return Wanted(entry.kind, mode=entry.mode)

    @cache
    def visibility() -> Visibility | None:
        if target.supports("modes", path):
            return "private" if entry.mode is None else None
        if keep_public and origin(source, entry.path).adapter is origin(target, path).adapter:
            return files.visibility_to_restate(source, entry.path)
        return None

    def load() -> tuple[Content, WriteOptions]:
        content: Content
        if entry.size <= SMALL_FILE:
            opened, content = source.read(entry.path)
        else:
            opened, reader = source.open(entry.path)
            content = files.stream(opened, reader)
        return content, WriteOptions(visibility=visibility(), content_type=opened.content_type)

    def copy_in_place(to: str, options: WriteOptions) -> Entry | None:
        options = options._replace(visibility=visibility())
        return target.copy_from(origin(source, entry.path), entry, to, options)

    return Wanted("file", entry.size, entry.mode, load, copy_in_place)


def _apply_transfer(
    store: Adapter,
    steps: list[Step],
    workers: int,
    progress: Callable[[Progress], object] | None,
) -> None:
    try:
        apply(store, steps, whole_directories=True, workers=workers, progress=progress)
    except ConflictError as conflict:
        # The caller of a copy or a move never saw the plan, so the original error is clearer.
        cause = conflict.__cause__
        if isinstance(cause, AlreadyExistsError | IsDirectoryError | NotDirectoryError):
            raise cause from None
        raise


def _with_everything_below(store: Adapter, top: Entry) -> list[Entry]:
    contents = [top]
    if top.kind == "directory":
        contents += store.scan(top.path, ScanOptions(everything=True))
    for entry in contents:
        if paths.is_reserved(entry.name):
            reason = "the directory holds another filesystem's history; delete that history first"
            raise AccessDeniedError(reason, path=paths.parent(entry.path))
    return contents


def delete_directory(store: Adapter, path: str, recursive: bool) -> None:
    if not path:
        raise InvalidPathError("the root cannot be deleted; to empty it use clear", path="")
    # Skip the `stat` on a store without links or modes: the listing below gives the same errors.
    is_plain = not store.supports("links", path) and not store.supports("modes", path)
    top = Entry(path, "directory") if is_plain else links.follow(store.stat, path)
    if top.kind != "directory":
        raise NotDirectoryError("not a directory", path=path)
    if recursive:
        contents = _with_everything_below(store, top)
        apply(store, (Step(entry.path, entry, None) for entry in contents), whole_directories=True)
        return
    if any(store.scan(top.path, ScanOptions(recursive=False, details=False))):
        admit(store, [Intent(top.path, None, None)])
        raise NotEmptyError(path=path)
    admit(store, [Intent(top.path, top, None)])
    store.remove_directory(top.path)


def clear(stack: Stack) -> None:
    store, protected = stack.files, stack.protected
    if not store.supports("write"):
        raise AccessDeniedError("the filesystem is read-only", path="")
    options = ScanOptions(descend=lambda path: not protected.matches(path, True), everything=True)
    steps = (
        Step(entry.path, entry, None)
        for entry in store.scan("", options)
        if not paths.is_reserved(entry.name)
        and not protected.matches(entry.path, entry.kind == "directory")
    )
    apply(store, steps)
