"""Applying a list of edits. Tree operations, mirror, rollback, undo and drafts all use it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache

from vfs_core import paths
from vfs_core.adapter import Adapter, LinkMet
from vfs_core.entries import Entry
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    AlreadyExistsError,
    ConflictError,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
    NotEmptyError,
    UnsupportedError,
    VFSError,
)
from vfs_core.operations import spelling
from vfs_core.operations.edits import Edit
from vfs_core.operations.landing import ApplyOptions, land
from vfs_core.operations.renames import Renames
from vfs_core.views.protocol import Intent, admit

_USUAL = ApplyOptions()


def apply(store: Adapter, edits: Iterable[Edit], options: ApplyOptions = _USUAL) -> None:
    """Apply `edits`, after the store has admitted all of them. Renames come first."""
    ordered, respelled = admitted(store, edits, options)
    with _as_conflicts():
        if respelled or any(edit.moved_from for edit in ordered):
            ordered = Renames(store, ordered, respelled, options).run()
        land(store, ordered, options)


def restore(store: Adapter, edits: Sequence[Edit], options: ApplyOptions) -> None:
    """As `apply`, but make read-only parent directories writable while it runs."""
    given_a_mode = {edit.path for edit in edits if edit.after and edit.after.mode is not None}
    opened: dict[str, int] = {}
    try:
        for path in sorted({paths.parent(edit.path) for edit in edits} - given_a_mode):
            with suppress(*ABSENT, AccessDeniedError):
                entry = store.stat(path) if store.supports("modes", path) else None
                if entry and entry.kind == "directory" and entry.mode and ~entry.mode & 0o700:
                    store.set_mode(path, entry.mode | 0o700)
                    opened[path] = entry.mode
        # A directory that is renamed is closed again at its new path, by being given its mode.
        leaving = {edit.moved_from for edit in edits} & opened.keys()
        apply(store, (_given_anew(e) if e.moved_from in leaving else e for e in edits), options)
        opened = {path: mode for path, mode in opened.items() if path not in leaving}
    finally:
        for path, mode in reversed(opened.items()):
            with suppress(*ABSENT, LinkMet):
                if store.stat(path).kind == "directory":
                    store.set_mode(path, mode)


def _given_anew(edit: Edit) -> Edit:
    return edit._replace(after=edit.after and edit.after._replace(entry=None))


def admitted(
    store: Adapter, edits: Iterable[Edit], options: ApplyOptions
) -> tuple[list[Edit], dict[str, str]]:
    """Raise what `apply` would raise before changing anything.

    Return the edits to make, in path order, and the old spelling of each path that is respelled.
    """
    planned = {edit.path: edit for edit in sorted(edits, key=lambda edit: edit.path)}
    respelled = {}
    for one, other in spelling.respellings(store, planned):
        old, new = (other, one) if planned[one].after else (one, other)
        if planned[old].after is not None:
            clash = spelling.clash(other, one)
            if options.left_out is None:
                raise clash
            options.left_out[other] = clash.reason
        elif planned[new].after is not None and planned[old].before is not None:
            respelled[new] = old
    ordered = [edit for edit in planned.values() if not options.is_left_out(edit.path)]
    try:
        _admit(store, ordered, options)
    except (InvalidPathError, UnsupportedError) as refusal:
        if options.left_out is None or refusal.about_history:
            raise
        for edit in ordered:
            try:
                _admit(store, [edit], options._replace(quota_exempt=True))
            except VFSError as error:
                options.pass_over(edit.path, error)
        ordered = [edit for edit in ordered if not options.is_left_out(edit.path)]
        _admit(store, ordered, options)
    return ordered, {new: old for new, old in respelled.items() if not options.is_left_out(new)}


def _admit(store: Adapter, edits: Sequence[Edit], options: ApplyOptions) -> None:
    # A renamed file takes no new space and needs no saving, so it is admitted as if it were empty.
    renamed = {
        e.moved_from: e.after for e in edits if e.moved_from and e.after and not e.after.source
    }
    leaving = {e.path for e in edits if not e.after and e.before and e.before.kind == "directory"}

    @cache
    def emptied(directory: str) -> int:
        return len(leaving.intersection((directory, *paths.ancestors(directory)))) if leaving else 0

    intents = []
    for edit in edits:
        path, found, wanted = edit.path, edit.found, edit.after
        if found is not None and path in renamed:
            found = Entry(path, "file") if found.kind == "file" else None
        if wanted is None:
            if options.whole_directories or (found and found.kind != "directory"):
                intents.append(Intent(path, found, None, emptied=emptied(paths.parent(path))))
            continue
        paths.require_length(path)
        is_renamed = edit.moved_from in renamed
        if wanted.kind == "other" and not is_renamed:
            raise UnsupportedError("only files, directories and links can be copied", path=path)
        size = 0 if is_renamed else wanted.size
        if found is not None and wanted.kind == "file" and not (wanted.source or is_renamed):
            found, size = Entry(path, "file", found.size - size), 0  # Only its end is cut off.
        elif edit.appended is not None:
            found, size = Entry(path, "file"), edit.appended.size
        intents.append(Intent(path, found, wanted.kind, size, options.quota_exempt))
    admit(store, intents)
    for intent in intents:
        if intent.kind == "symlink" and not store.supports("links", intent.path):
            raise UnsupportedError("this store cannot hold a symbolic link", path=intent.path)


@contextmanager
def _as_conflicts() -> Iterator[None]:
    """Raise `ConflictError` for errors that mean the tree has changed since it was planned."""
    try:
        yield
    except (
        AlreadyExistsError,
        IsDirectoryError,
        NotDirectoryError,
        NotEmptyError,
        LinkMet,
    ) as error:
        reason = f"something else is in the way ({error.reason})"
        raise ConflictError(reason, path=error.path) from error
