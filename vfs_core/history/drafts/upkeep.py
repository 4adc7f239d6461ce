"""Listing, pruning, verifying, purging and copying the saved drafts of one history."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import PLAIN_WRITE, Adapter
from vfs_core.entries import Entry
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    ConflictError,
    CorruptError,
    LimitError,
    StorageError,
)
from vfs_core.history import storage
from vfs_core.history.drafts import DRAFTS, NAMED, PREVIEWS
from vfs_core.history.drafts.log import HEAD, DraftLog, PartWriter, ReplacedError, new_epoch
from vfs_core.history.drafts.rows import Head, Row
from vfs_core.operations.apply import apply
from vfs_core.operations.edits import Edit
from vfs_core.operations.files import readers
from vfs_core.views.rules import Rules

#: How long a preview waits for its answer, and how long the head of an empty draft stays.
KEPT_FOR = timedelta(days=7)


def _listed(state: Adapter, area: str) -> dict[str, list[Entry]]:
    """Return the files of each draft, by its directory."""
    found: dict[str, list[Entry]] = {}
    with suppress(*ABSENT):
        for entry in state.scan(area):
            if entry.kind == "file":
                found.setdefault(paths.parent(entry.path), []).append(entry)
    return found


def _unread(state: Adapter, area: str) -> Iterator[DraftLog]:
    # A draft with nothing but a head is empty. A preview may still have its note there.
    for directory, files in _listed(state, area).items():
        if len(files) > 1 or paths.is_within(directory, PREVIEWS):
            yield DraftLog(state, directory)


def _logs(state: Adapter, area: str) -> Iterator[DraftLog]:
    def load(log: DraftLog) -> DraftLog:
        log.refresh()
        return log

    return in_parallel(load, _unread(state, area), readers(state))


def list_drafts(state: Adapter, hidden: Rules) -> list[str]:
    def name_of(log: DraftLog) -> str:
        # A damaged draft is listed too, so that it can be found and discarded.
        with suppress(CorruptError):
            log.refresh()
            if all(row.is_matched(hidden) for row in log.rows.values()):
                return ""
        return log.stored_name

    return sorted(filter(None, in_parallel(name_of, _unread(state, NAMED), readers(state))))


def require_nothing_hidden(state: Adapter, hidden: Rules) -> None:
    for log in _logs(state, DRAFTS):
        if any(row.is_matched(hidden) for row in log.rows.values()):
            raise AccessDeniedError("a draft holds something that this view cannot reach")


def verify(state: Adapter) -> None:
    for log in _logs(state, DRAFTS):
        for row in log.rows.values():
            for piece in row.stored():
                with suppress(ReplacedError):
                    deque(log.chunks(piece), maxlen=0)


# Pruning.


def has_expired(entry: Entry) -> bool:
    return entry.mtime is not None and time.time() - entry.mtime > KEPT_FOR.total_seconds()


def remove_expired_previews(state: Adapter) -> None:
    for directory, files in _listed(state, PREVIEWS).items():
        if all(map(has_expired, files)):
            _remove(state, directory, files)


def prune(state: Adapter) -> None:
    """Delete expired previews, the heads of long-empty drafts, and what crashes have left."""
    for directory, files in _listed(state, DRAFTS).items():
        if paths.is_within(directory, PREVIEWS):
            if all(map(has_expired, files)):
                _remove(state, directory, files)
            continue
        # A damaged draft stays as it is: its other parts may be all that is left of the work.
        # On a full disk, the rest of the prune must go on, to make room.
        with suppress(CorruptError, ConflictError, LimitError, StorageError):
            log = DraftLog(state, directory)
            remove_unused(log, files)
            if not log.rows and not log.head.applying and all(map(has_expired, files)):
                _remove(state, directory, files)


def _remove(state: Adapter, directory: str, files: list[Entry]) -> None:
    # The head goes first, and only if it is unchanged. The parts are then unused.
    with suppress(ConflictError):
        apply(state, (Edit.removing(each) for each in files if each.name == HEAD))
        apply(state, map(Edit.removing, [*files, Entry(directory, "directory")]))


def remove_unused(log: DraftLog, files: list[Entry] | None = None) -> None:
    """Delete the draft's `files`, by default all, that it does not need and no writer can name."""
    files = storage.files_in(log.state, log.directory) if files is None else files
    for _ in log.turns():
        if not (unused := {entry.name for entry in files} - log.files):
            return
        # A new epoch makes a writer that is under way write its parts again.
        if log.commit(log.head._replace(epoch=new_epoch()), {}):
            storage.remove(log.state, map(log.path_of, unused))
            return


# Purging and copying, which both write a draft anew.


def _rewrite(source: DraftLog, target: DraftLog, head: Head, rows: Mapping[str, Row]) -> bool:
    """Make `target` hold exactly `rows`, whose bytes are in `source`, in parts of its own."""
    writer = PartWriter(target, head.epoch, storage.UPKEEP if target is source else PLAIN_WRITE)
    copied = {}
    with suppress(ReplacedError):
        for path, row in rows.items():
            copied[path] = row.with_each_piece(lambda p: writer.put(source.chunks(p), p.size))
        if target.commit(head._replace(parts=()), copied, writer):
            return True
    writer.abandon()
    return False


def require_unguarded(state: Adapter, is_erased: Callable[[Entry], bool], guarded: Rules) -> None:
    for log in _logs(state, DRAFTS) if guarded else ():
        if any(_holds(row, is_erased) and row.is_matched(guarded) for row in log.rows.values()):
            raise AccessDeniedError("a draft holds something hidden or protected there")


def purge(state: Adapter, is_erased: Callable[[Entry], bool]) -> None:
    """Erase the stored bytes of the files that `is_erased`, and every preview that names one."""
    for directory, files in _listed(state, PREVIEWS).items():
        with suppress(CorruptError):
            (log := DraftLog(state, directory)).refresh()
            if log.version and not any(
                is_erased(e) for r in log.rows.values() for e in r.entries()
            ):
                remove_unused(log, files)
                continue
        _remove(state, directory, files)
    for directory in _listed(state, NAMED):
        # A part may hold bytes that no row needs any longer, so every draft is written anew.
        log = DraftLog(state, directory)
        for _ in log.turns():
            head = log.head._replace(epoch=new_epoch())
            if _rewrite(log, log, head, _without(log.rows, is_erased)):
                break
        remove_unused(log)


def _holds(row: Row, is_erased: Callable[[Entry], bool]) -> bool:
    return bool(row.stored()) and any(map(is_erased, row.entries()))


def _without(rows: Mapping[str, Row], is_erased: Callable[[Entry], bool]) -> dict[str, Row]:
    """Take back what was written to the erased paths. Moves and deletes store nothing, and stay."""
    sources = {row.origin.path for p, row in rows.items() if row.origin and row.origin.path != p}
    kept = {}
    for path, row in rows.items():
        if not _holds(row, is_erased):
            kept[path] = row
            continue
        bare = row._replace(start=None, held=None, pieces=(), original=None)
        parent = rows.get(paths.parent(path))
        if row.node and not row.pieces:
            kept[path] = bare
        elif row.node and row.origin and row.origin.path != path:
            node = row.node._replace(size=0, content=b"")
            kept[path] = bare._replace(entry=row.origin.at(path), node=node, is_only_moved=True)
        elif row.seen and (
            not row.node or path in sources or row.was_removed or (parent and parent.was_removed)
        ):
            kept[path] = bare._replace(entry=None, origin=None, node=None)
    return kept


def copy(state: Adapter, target: Adapter, left_out: Rules) -> None:
    """Copy each draft, unless it has a path that is `left_out` or has been changed in `target`."""
    for directory in _listed(state, NAMED):
        with suppress(CorruptError):  # A damaged draft loses only itself.
            _copy(DraftLog(state, directory), DraftLog(target, directory), left_out)


def _copy(mine: DraftLog, theirs: DraftLog, left_out: Rules) -> None:
    for _ in theirs.turns():
        mine.refresh()
        is_wanted = not any(row.is_matched(left_out) for row in mine.rows.values())
        is_free = (theirs.head.is_copy or not theirs.rows) and not theirs.head.applying
        if not (is_wanted and is_free) or _gist(mine) == _gist(theirs):
            return
        if _rewrite(mine, theirs, Head(mine.head.name, theirs.head.epoch, is_copy=True), mine.rows):
            return


def _gist(log: DraftLog) -> dict[str, Row]:
    return {
        path: row.with_each_piece(lambda piece: piece._replace(parts=()))
        for path, row in log.rows.items()
    }
