"""Listing, copying, moving and deleting files and whole trees."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice

from vfs_core import paths
from vfs_core._support.collector import fewer_collections
from vfs_core.adapter import Adapter, ScanOptions, overlap
from vfs_core.entries import Entry, Progress, kind_of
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
from vfs_core.operations import files, links, renames, spelling
from vfs_core.operations.apply import admitted, apply
from vfs_core.operations.copies import Purpose, is_one_place, plan_copy, with_everything_below
from vfs_core.operations.edits import Edit
from vfs_core.operations.landing import ApplyOptions
from vfs_core.paths import PathLike
from vfs_core.patterns import GlobPattern
from vfs_core.views.protocol import Intent, admit
from vfs_core.views.router import Route
from vfs_core.views.rules import Rules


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
    except (*ABSENT, AccessDeniedError, InvalidPathError):
        return path


def glob(store: Adapter, pattern: GlobPattern, details: bool) -> Iterator[Entry]:
    options = ScanOptions(descend=pattern.may_match_below, details=details)
    try:
        entries = scan(store, pattern.root, options)
    except ABSENT:
        return iter(())
    return (entry for entry in entries if pattern.matches(entry.path, entry.kind == "directory"))


@fewer_collections()
def copy(
    source: Adapter,
    src: str,
    target: Adapter,
    dst: str,
    overwrite: bool,
    *,
    purpose: Purpose = "copy",
    progress: Callable[[Progress], object] | None = None,
) -> None:
    top = _existing(source, src, follow_last=True)
    dst, found = links.locate(target, dst)
    _require_apart(source, top, target, dst, found)
    contents = [top, *source.scan(top.path)] if top.kind == "directory" else [top]
    edits = plan_copy(source, contents, target, dst, found, overwrite, purpose)
    workers = max(files.readers(source), files.readers(target))
    _transfer(
        target, edits, ApplyOptions(unconditional=overwrite, workers=workers, progress=progress)
    )


def move(store: Adapter, src: str, dst: str, overwrite: bool) -> None:
    top = _existing(store, src, follow_last=False)
    dst, found = links.locate(store, dst, follow_last=False)
    if not top.path:
        raise InvalidPathError("the root cannot be moved", path="")
    if spelling.is_respelling(store, top.path, dst):
        return renames.rename(store, top.path, dst, ApplyOptions())
    _require_apart(store, top, store, dst, found)
    if found is not None and "symlink" in (top.kind, found.kind):
        with suppress(AccessDeniedError):
            if links.resolve(store, top.path) == links.resolve(store, dst):
                raise InvalidPathError("a link and its target are the same file", path=dst)
    if dst and store.move(top.path, dst, overwrite):
        return None
    contents = with_everything_below(store, top)
    edits = plan_copy(store, contents, store, dst, found, overwrite, "move")
    if kind_of(found) == "directory" and is_one_place(store, top.path, dst):
        edits = _merge(store, top, dst, edits, overwrite)
    options = ApplyOptions(unconditional=overwrite, workers=files.readers(store))
    return _transfer(store, edits, options)


def _merge(store: Adapter, top: Entry, dst: str, plan: list[Edit], overwrite: bool) -> list[Edit]:
    """Move what is in `top` into the directory `dst` by renames, as far as the store can.

    `plan` would do it by copying. Return the edits that are left.
    """
    arrivals = {
        edit.path: edit._replace(
            after=edit.after._replace(source=None),
            moved_from=paths.rebase(edit.path, dst, top.path),
        )
        for edit in plan
        if edit.after is not None
    }
    removals = [edit for edit in plan if edit.after is None]
    admitted(store, [*arrivals.values(), *removals], ApplyOptions(whole_directories=True))
    outermost = [path for path in arrivals if paths.parent(path) not in arrivals]
    for done, path in enumerate(outermost):
        if store.move(paths.rebase(path, dst, top.path), path, overwrite):
            continue
        if not done:
            return plan
        contents = with_everything_below(store, top)
        return plan_copy(store, contents, store, dst, store.stat(dst), overwrite, "move")
    moved = {edit.moved_from for edit in arrivals.values()}
    return [edit for edit in removals if edit.path not in moved]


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


def _transfer(store: Adapter, edits: list[Edit], options: ApplyOptions) -> None:
    try:
        apply(store, edits, options._replace(whole_directories=True))
    except ConflictError as conflict:
        # The caller of a copy or a move never saw the plan, so the original error is clearer.
        cause = conflict.__cause__
        if isinstance(cause, AlreadyExistsError | IsDirectoryError | NotDirectoryError):
            raise cause from None
        raise


@fewer_collections()
def delete_directory(store: Adapter, path: str, recursive: bool) -> None:
    if not path:
        raise InvalidPathError("the root cannot be deleted; to empty it use clear", path="")
    # Skip the `stat` on a store without links or modes: the listing below gives the same errors.
    is_plain = not store.supports("links", path) and not store.supports("modes", path)
    top = Entry(path, "directory") if is_plain else links.follow(store.stat, path)
    if top.kind != "directory":
        raise NotDirectoryError("not a directory", path=path)
    if recursive:
        contents = with_everything_below(store, top)
        apply(store, map(Edit.removing, contents), ApplyOptions(whole_directories=True))
        return
    if any(store.scan(top.path, ScanOptions(recursive=False, details=False))):
        admit(store, [Intent(top.path, None, None)])
        raise NotEmptyError(path=path)
    admit(store, [Intent(top.path, top, None)])
    store.remove_directory(top.path)


@fewer_collections()
def clear(store: Adapter, protected: Rules) -> None:
    if not store.supports("write"):
        raise AccessDeniedError("the filesystem is read-only", path="")
    options = ScanOptions(descend=lambda path: not protected.matches(path, True), everything=True)
    edits = (
        Edit.removing(entry)
        for entry in store.scan("", options)
        if not paths.is_reserved(entry.name)
        and not protected.matches(entry.path, entry.kind == "directory")
    )
    apply(store, edits)
