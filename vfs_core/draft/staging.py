"""Listing a draft's changes, checking them for conflicts, and applying them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from vfs_core import history, paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import Content, LinkMet, ScanOptions, find_unless_behind_link
from vfs_core.adapters.memory import MemoryAdapter
from vfs_core.draft.overlay import HistoryOverlay, Overlay, Staged
from vfs_core.entries import Attributes, Change, Entry, kind_of
from vfs_core.errors import ABSENT, ConfigError, ConflictError, IsDirectoryError
from vfs_core.history.cache import Cache
from vfs_core.operations import files, spelling
from vfs_core.operations.apply import apply
from vfs_core.operations.edits import Edit, Node, Source, describe, whole_if_small
from vfs_core.stack import Stack


class Staging:
    """A draft's overlays of the files and of the history. Only the files are ever applied."""

    def __init__(self, base: Stack) -> None:
        self._base = base
        self._files = Overlay(base.files)
        self._state = None if base.state is None else HistoryOverlay(base.state)
        self.stack = base.viewed(
            "draft", files=self._files, state=self._state, cache=base.cache.copy(), journal=None
        )
        #: What paths held before an apply that failed. Put back, they have new versions.
        self._held_before: dict[str, Node] = {}
        #: What was staged at the last apply, while the recording that it joined can still fail.
        self._applied: dict[str, Any] | None = None

    def changes(self) -> list[Change]:
        with self._files.lock:
            return describe(self._edits())

    def apply(self, label: str, actor: str | None, into: Stack | None) -> str:
        base = into or self._base
        if base.state is not self._base.state:
            raise ConfigError("into= must be a recording of the filesystem that this is a draft of")
        if base.state is None:
            # Without history, record in memory so that a failed apply can still be put back.
            base = base._replace(state=Overlay(MemoryAdapter()), cache=Cache())
        with self._files.lock:
            edits = self._edits()
            if conflicts := sorted(set(self._conflicts(edits))):
                raise ConflictError("changed since the draft first saw it", paths=conflicts)
            if self._held_before:
                edits = self._edits()  # With the versions that files have since they were put back.
            edits += self._directories_to_keep({edit.path for edit in edits})
            log = base.writable_history().undo
            with history.joined(base.tree, log, base.journal, label, actor=actor) as (
                tracked,
                journal,
            ):
                earlier = set(journal.edits)
                try:
                    apply(tracked, edits)
                finally:
                    self._note_held([e for n, e in journal.edits.items() if n not in earlier])
            held_before, dropped = self._held_before, self.discard()
            if base.journal is not None:
                self._applied = dropped
                journal.on_failure.append(partial(self._resume, dropped, held_before))
        return "" if self._base.state is None else journal.id

    def _note_held(self, recorded: Sequence[Edit]) -> None:
        for edit in recorded:
            if node := edit.after if edit.moved_from else edit.before:
                self._held_before.setdefault(edit.moved_from or edit.path, node)

    def _resume(self, dropped: dict[str, Any], held_before: dict[str, Node]) -> None:
        """Stage the changes again, since the recording that they were applied in has failed."""
        with self._files.lock:
            if self._applied is dropped and not self._files.staged:
                self._files.resume(dropped)
                self._held_before = held_before

    def discard(self) -> dict[str, Any]:
        self._applied, self._held_before = None, {}
        if self._state is not None:
            self._state.reset()
        self.stack.cache.clear()
        return self._files.reset()

    def _edits(self) -> list[Edit]:
        seen, staged = self._files.seen, self._files.staged
        moved_away = {
            e.origin.path for path, e in staged.items() if e and e.origin and e.origin.path != path
        }
        edits = []
        for path, each in staged.items():
            found = seen[path]
            origin = each and each.origin and seen[each.origin.path]
            moved_from = origin.path if origin and origin.path != path else None
            under = origin or (None if path in moved_away else found)
            if not moved_from and self._is_unchanged(under, each):
                continue
            wanted = each and self._wanted(each, under)
            edits.append(Edit(path, Node.or_none(found), wanted, moved_from, each and _added(each)))
        return edits

    def _directories_to_keep(self, edited: set[str]) -> Iterator[Edit]:
        """Yield edits for re-created directories, which on S3 would vanish with their files."""
        for path, staged in self._files.staged.items():
            found = self._files.seen[path]
            is_kept = staged is not None and staged.entry.kind == kind_of(found) == "directory"
            if found and is_kept and path not in edited:
                if self._base.files.supports("implicit_directories", path):
                    yield Edit(path, Node.of(found), Node("directory"))

    def _wanted(self, staged: Staged, under: Entry | None) -> Node:
        """Describe `staged`, which takes the place of the base's entry `under`."""
        entry, held, attributes = staged.entry, staged.content, staged.attributes
        target = paths.encode(staged.target)
        if attributes is None and under is not None:
            node = (
                Node.of(under)
                if under.kind != "directory"
                else Node.in_full(self._base.files, under)
            )
            return node._replace(content=target)
        attributes = attributes or Attributes()
        # Pass a mode only if it differs from the one that the store would choose.
        if under is not None and under.kind == entry.kind:
            usual = under.mode
        else:
            usual = entry.mode and self._files.new_mode(entry.kind, entry.path)
        if (
            entry.mode is not None
            and entry.mode == usual
            and attributes.extras is None
            and not staged.origin
        ):
            attributes = attributes._replace(mode=None)
        if held is None:
            return Node(entry.kind, 0, target, attributes)

        def load() -> tuple[Content, Attributes]:
            return whole_if_small(entry.size, files.stream(entry, held.open())), attributes

        return Node("file", entry.size, b"", attributes, None, Source(load))

    def _is_unchanged(self, found: Entry | None, staged: Staged | None) -> bool:
        if found is None or staged is None:
            return False
        entry, base, given = staged.entry, self._base.files, staged.attributes
        if given is None:
            return True  # It has been moved back to where it was.
        if (found.kind, found.mode) != (entry.kind, entry.mode):
            return False
        try:
            if staged.content is None:
                is_directory = entry.kind == "directory"
                return is_directory and (
                    given.extras is None or given.extras == base.attributes(found).extras
                )
            if (found.size, found.content_type) != (entry.size, entry.content_type):
                return False
            now, reader = base.open(entry.path)
            with reader:
                kept = base.attributes(now)
                extras = given.extras if given.extras is not None or entry.mode is not None else ()
                if kept.visibility != given.visibility or (
                    extras is not None and extras != (kept.extras or ())
                ):
                    return False
                old, new = files.stream(now, reader), files.stream(entry, staged.content.open())
                return now.version == found.version and all(map(bytes.__eq__, old, new))
        except (*ABSENT, IsDirectoryError, LinkMet, ConflictError):
            return False

    def _conflicts(self, edits: Sequence[Edit]) -> Iterator[str]:
        """Yield the paths where a change to the base conflicts with `edits`."""
        base = self._base.files
        misspelled = spelling.misspelled(base, (edit.path for edit in edits))
        checked = [edit for edit in edits if edit.path not in misspelled]
        stale = in_parallel(self._is_stale, checked, files.readers(base))
        yield from (edit.path for edit, is_stale in zip(checked, stale, strict=True) if is_stale)
        # A parent was deleted. Creating it again with the default mode could make it less private.
        for parent in {paths.parent(edit.path) for edit in edits if edit.after and not edit.before}:
            seen = self._files.seen.get(parent)
            if seen is not None and seen.mode is not None and self._find_in_base(parent) is None:
                yield parent
        # Someone added a file to a directory that the draft removes. Even if the draft creates the
        # directory again, its new mode could expose that file.
        removed = self._files.removed_directories & {edit.path for edit in edits}
        for directory in removed:
            if paths.parent(directory) not in removed:
                with suppress(*ABSENT, LinkMet):
                    inside = base.scan(directory, ScanOptions(details=False))
                    yield from (e.path for e in inside if not self._files.seen.get(e.path))

    def _find_in_base(self, path: str) -> Entry | None:
        # A link above `path` is either replaced by the draft, or makes the write itself fail.
        return find_unless_behind_link(self._base.files, path)

    def _is_stale(self, edit: Edit) -> bool:
        path, found = edit.path, edit.found
        now = self._find_in_base(path)
        if all(each is None or each.kind == "directory" for each in (now, found, edit.after)):
            return now is not None and found is not None and now.mode != found.mode
        if now is None or found is None:
            return now is not found
        if (now.kind, now.version) != (found.kind, found.version):
            if not self._has_been_put_back(now, found):
                return True
            self._files.seen[path] = now
        seen = self._files.seen_visibility.get(path)
        return seen is not None and seen != self._base.files.get_visibility(path)

    def _has_been_put_back(self, now: Entry, found: Entry) -> bool:
        from vfs_core.operations.content import content_id

        base, held = self._base.files, self._held_before.get(now.path)
        if held is None or (now.kind, now.size, now.mode) != (found.kind, found.size, found.mode):
            return False
        if now.kind == "symlink":
            return paths.encode(base.read_link(now.path)) == held.content
        # A file that was only moved or appended to was not hashed, and is not overwritten now either.
        return not held.content or content_id(files.stream(*base.open(now.path))) == held.content


def _added(staged: Staged) -> Node | None:
    """Return the bytes that have been appended to the base's file, if that is the only change."""
    entry, held, start = staged.entry, staged.content, staged.grown_from
    if held is None or start is None:
        return None

    def load() -> tuple[Content, Attributes]:
        return files.stream(entry, held.open(), offset=start), Attributes()

    return Node("file", entry.size - start, source=Source(load))
