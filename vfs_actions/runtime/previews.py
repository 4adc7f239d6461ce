"""Previews: describing what an action did to its drafts, and applying exactly that."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pydantic import BaseModel

from vfs_actions.definition.context import DEFAULT_FILESYSTEM, prefix_of
from vfs_actions.definition.errors import ActionError
from vfs_actions.definition.moves import carried_to, moves_in
from vfs_actions.definition.paths import entry_at
from vfs_actions.definition.results import Preview
from vfs_actions.definition.runs import fingerprint
from vfs_actions.definition.seen import as_seen
from vfs_actions.definition.transaction import Transaction
from vfs_actions.text.diffs import describe_append, describe_change, for_reading
from vfs_core import (
    Change,
    ConflictError,
    Draft,
    Entry,
    Filesystem,
    NotFoundError,
    Recording,
    VFSError,
)
from vfs_core._support.concurrency import in_parallel

_MAX_DIFF_CHARS = 1_000_000
_READERS = 8
#: After an append to a file larger than this, only the new bytes are read.
_LARGE_FILE = 1 << 20


def preview_of(action: str, params: BaseModel, call_id: str, drafted: Transaction) -> Preview:
    """Describe what the drafts hold.

    The digest covers each path's content before and after. What is only moved or appended to is
    not read, and its version stands for its content.
    """
    arguments = params.model_dump(mode="json", by_alias=True, exclude_unset=True)
    changes: list[Change] = []
    diffs: list[str] = []
    digest = hashlib.sha256(fingerprint(call_id, drafted.context.tenant).encode())
    room, is_cut = _MAX_DIFF_CHARS, False
    for name, draft in drafted.drafts.items():
        staged = _DraftChanges(drafted.views(name).readable, draft, drafted.appends)
        prefix = prefix_of(name)
        for change in staged.changes:
            digest.update(fingerprint(name, change.path, *staged.states[change]).encode())
            to = change.to and prefix + change.to
            changes.append(change._replace(path=prefix + change.path, to=to))
        for text in staged.descriptions():
            if is_cut := room <= 0:
                break
            diffs.append(f"In {name}:\n{text}" if prefix else text)
            room -= len(diffs[-1])
    diff = "".join(diffs)
    if room < 0 or is_cut:
        diff = f"{diff[:_MAX_DIFF_CHARS]}\n[The diff is cut here. The list of changes is whole.]\n"
    return Preview(action, arguments, changes, diff, digest.hexdigest()[:32])


class _DraftChanges:
    """The changes in one draft, and in `states` what identifies each path before and after."""

    def __init__(self, base: Filesystem, draft: Draft, appends: dict[str, str]) -> None:
        self._base, self._draft, self._appends = base, draft, appends
        self.changes = draft.changes()
        moves = moves_in(self.changes)
        self._arrivals = set(moves.values())
        self._moved = _moved_entries(base, moves)
        self.states: dict[Change, tuple[object, object]] = {}
        to_read = []
        for change in self.changes:
            if change.to is not None:
                self.states[change] = self._of_move(change.path, change.to)
            elif change.kind == "added" and change.path in self._arrivals:
                self.states[change] = None, "moved here"
            else:
                to_read.append(change)
        read = in_parallel(self._of_content, to_read, _READERS)
        self.states.update(zip(to_read, read, strict=True))

    def _of_move(self, path: str, to: str) -> tuple[object, object]:
        if (entry := self._moved.get(path)) is None:
            raise stale_preview()
        if entry.kind == "file":
            return (entry.size, entry.version), to
        what = _state(self._base, path) if entry.kind == "symlink" else entry.kind
        return what, (to, self._new_mode(entry, to))

    def _new_mode(self, moved: Entry, to: str) -> int | None:
        """Return a directory's new mode, if it has one. It is still listed as moved then."""
        mode = self._draft.stat(to).mode if moved.kind == "directory" else None
        return None if mode == moved.mode else mode

    def _of_content(self, change: Change) -> tuple[object, object]:
        path = change.path
        if change.kind == "modified" and (old := self._extended(path)):
            return (old.size, old.version), _hash_and_version(self._draft, path, old.size)[0]
        before = None if change.kind == "added" else _state(self._base, path)
        if change.kind == "deleted":
            return before, None
        return before, "moved here" if path in self._arrivals else _state(self._draft, path)

    def _extended(self, path: str) -> Entry | None:
        return _extended(self._base, self._draft, path, self._appends)

    def descriptions(self) -> Iterator[str]:
        for change, was in for_reading(self.changes):
            yield self._describe(change, was)
        for path, _, _, to in self.changes:
            if to and (mode := self._new_mode(old := self._moved[path], to)) is not None:
                yield f"Mode of {to!r}: {old.mode or 0:o} -> {mode:o}\n"

    def _describe(self, change: Change, was: str | None) -> str:
        base, draft, path = self._base, self._draft, change.path
        if change.kind == "modified" and (old := self._extended(path)):
            return describe_append(draft, path, old.size)
        is_same = self.states[change][0] == self.states[change][1]
        if is_same and change.entry_kind != "symlink" and base.supports("visibility"):
            before, after = base.get_visibility(path), draft.get_visibility(path)
            if before != after:
                return f"Visibility of {path!r}: {before} -> {after}\n"
        return describe_change(base, draft, change, was=was)


def _moved_entries(base: Filesystem, moves: dict[str, str]) -> dict[str, Entry]:
    """Return the entry of each moved path, from one listing for each moved tree."""
    entries = {}
    for path in moves:
        if carried_to(path, moves) is None and (top := entry_at(base, path, follow_links=False)):
            entries[path] = top
            if top.kind == "directory":
                entries.update((e.path, e) for e in base.list_contents(path, recursive=True))
    return entries


def _extended(base: Filesystem, draft: Draft, path: str, appends: dict[str, str]) -> Entry | None:
    """Return the base's entry for `path`, if it is a large file that was only appended to."""
    new = entry_at(draft, path, follow_links=False) if appends else None
    if new is None or new.size <= _LARGE_FILE or new.version not in appends:
        return None
    old = entry_at(base, path, follow_links=False)
    return old if old is not None and old.version == appends[new.version] else None


def apply_drafts(drafted: Transaction, real: Transaction, label: str, merge: bool = False) -> None:
    """Apply the drafts inside `real`, and give it their output, callbacks and noted versions.

    A version that the action took from a draft is replaced with that of the real file.
    """
    output = drafted.output
    given = {path: version for path, version in drafted.versions.items() if version}
    reported_path, reported = getattr(output, "path", None), getattr(output, "version", None)
    if isinstance(reported_path, str) and isinstance(reported, str):
        given[reported_path] = reported
    contents = {}
    for path in given if DEFAULT_FILESYSTEM in drafted.drafts else ():
        # In a host's own output model, `path` need not be a file.
        with suppress(VFSError):
            base, draft = (
                drafted.views(DEFAULT_FILESYSTEM).readable,
                drafted.drafts[DEFAULT_FILESYSTEM],
            )
            start = old.size if (old := _extended(base, draft, path, drafted.appends)) else 0
            contents[path] = start, *_hash_and_version(draft, path, start)
    for name, draft in drafted.drafts.items():
        _apply(draft, real.open(name, True), label, merge)
    real.callbacks = drafted.callbacks
    real.versions = dict(drafted.versions)
    for path, (start, content, version) in contents.items():
        landed, real_version = _hash_and_version(real.fs, path, start)
        if (landed, given[path]) != (content, version):
            continue
        if real.versions.get(path) == version:
            real.versions[path] = as_seen(real.versions[path] or "").at(real_version)
        if isinstance(output, BaseModel) and reported == version:
            output = output.model_copy(update={"version": real_version})
    real.output = output


def _apply(draft: Draft, target: Filesystem, label: str, merge: bool) -> None:
    into = target if isinstance(target, Recording) else None
    try:
        draft.apply(label, into=into)
    except ConflictError as error:
        # Never merge with an identical change: two increments of a counter would become one.
        is_repeat = (_state(draft, path) == _state(target, path) for path in error.paths)
        if not (merge and error.mergeable) or any(is_repeat):
            raise stale_preview(error.paths) from error
        draft.apply(label, into=into, merge=True)


def require_same_changes(drafted: Transaction, real: Transaction, changes: list[Change]) -> None:
    """Raise unless the action's real run made the `changes` of its run on the drafts."""
    if len(real.records) != len(drafted.records):
        raise stale_preview()
    # A draft reads a moved file at its old path, where the real run has left nothing.
    moves = moves_in(changes)
    only_moved = {*moves.values(), *(moves.keys() - {c.path for c in changes if c.to is None})}
    for made, shown in zip(real.records, drafted.records, strict=True):
        prefix = prefix_of(real.name_of(made) or DEFAULT_FILESYSTEM)
        written = [path for path in made.paths if prefix + path not in only_moved]
        if made.paths != shown.paths or _differ(made, shown, written):
            raise stale_preview()
    # A rollback first commits what it is about to replace, so compare those revisions too.
    for name, draft in drafts_with_revisions(drafted).items():
        live = real.open(name, False)
        changed = [change.path for change in draft.changes()]
        if _differ(_previous_revision(live), _previous_revision(draft), changed):
            raise stale_preview()


def drafts_with_revisions(drafted: Transaction) -> dict[str, Draft]:
    """Return, by name, the drafts in which the action committed."""
    drafts = drafted.drafts.items()
    return {name: d for name, d in drafts if has_own_revision(d, drafted.views(name).readable)}


def has_own_revision(draft: Draft, base: Filesystem) -> bool:
    """Whether a revision was made in `draft`. Applying the draft would not carry it over."""
    for newest in draft.list_revisions(limit=1) if draft.supports("revisions") else ():
        try:
            base.at(newest.id)
        except NotFoundError:
            return True
    return False


def stale_preview(paths: Iterable[str] = ()) -> ActionError:
    return ActionError(
        "conflict",
        "The files have changed since this call was previewed, so nothing was done."
        " Read them again, then repeat the call.",
        paths,
    )


def _previous_revision(fs: Filesystem) -> Filesystem:
    return fs.at(fs.list_revisions(limit=2)[-1])


def _differ(one: Filesystem, other: Filesystem, paths: Iterable[str]) -> bool:
    return any(in_parallel(lambda path: _state(one, path) != _state(other, path), paths, _READERS))


def _state(fs: Filesystem, path: str) -> str | None:
    """Return a value that identifies what is at `path`, for comparing two filesystems."""
    entry = entry_at(fs, path, follow_links=False)
    kind = None if entry is None else entry.kind
    if kind == "symlink":
        return f"link to {fs.read_link(path)}"
    return _hash_and_version(fs, path)[0] if kind == "file" else kind


def _hash_and_version(fs: Filesystem, path: str, start: int = 0) -> tuple[str, str]:
    content = hashlib.sha256()
    with fs.open(path) as reader:
        if start:
            reader.seek(start)
        while chunk := reader.read(1 << 20):
            content.update(chunk)
        return content.hexdigest(), reader.entry.version
