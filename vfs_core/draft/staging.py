"""Listing a draft's changes, checking them for conflicts, and applying them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress

from vfs_core import history, paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import Content, LinkMet, ScanOptions, WriteOptions, find_unless_behind_link
from vfs_core.adapters.memory import MemoryAdapter
from vfs_core.draft.overlay import HistoryOverlay, Overlay, Staged
from vfs_core.entries import Change, Entry, kind_of
from vfs_core.errors import ABSENT, ConfigError, ConflictError, IsDirectoryError
from vfs_core.operations import files
from vfs_core.operations.apply import Step, Wanted, apply, describe, whole_if_small
from vfs_core.views.stack import Cache, Stack


class Staging:
    """A draft's overlays of the files and of the history. Only the files are ever applied."""

    def __init__(self, base: Stack) -> None:
        self._base = base
        self._files = Overlay(base.files)
        self._state = None if base.state is None else HistoryOverlay(base.state)
        self.stack = base.viewed(
            "draft", files=self._files, state=self._state, cache=Cache(base.cache), journal=None
        )

    def changes(self) -> list[Change]:
        with self._files.lock:
            steps = self._steps()
        return describe((path, kind_of(old), new and new.kind) for path, old, new, _ in steps)

    def apply(self, label: str, actor: str | None, into: Stack | None) -> str:
        base = into or self._base
        if base.state is not self._base.state:
            raise ConfigError("into= must be a recording of the filesystem that this is a draft of")
        if base.state is None:
            # Without history, record in memory so that a failed apply can still be put back.
            base = base._replace(state=Overlay(MemoryAdapter()), cache=Cache())
        with self._files.lock:
            steps = self._steps()
            if conflicts := sorted(set(self._conflicts(steps))):
                raise ConflictError("changed since the draft first saw it", paths=conflicts)
            undo_id = self._apply_recorded(
                base, [*steps, *self._directories_to_keep()], label, actor
            )
            self.discard()
        return "" if self._base.state is None else undo_id

    def _apply_recorded(
        self, base: Stack, steps: Sequence[Step], label: str, actor: str | None
    ) -> str:
        restored: list[Entry] = []
        try:
            with history.joined(base, label, actor=actor) as (tracked, journal):
                restored = journal.restored = []
                apply(tracked.files, steps)
        except BaseException:
            # Files that were put back have new versions. Accept them, so that a retry can succeed.
            self._files.seen.update((entry.path, entry) for entry in restored)
            raise
        return journal.id

    def discard(self) -> None:
        self._files.reset()
        if self._state is not None:
            self._state.reset()
        self.stack.cache.clear()

    def _steps(self) -> list[Step]:
        seen = self._files.seen
        return [
            Step(path, seen[path], staged and self._wanted(staged, seen[path]))
            for path, staged in self._files.staged.items()
            if not self._is_unchanged(seen[path], staged)
        ]

    def _directories_to_keep(self) -> Iterator[Step]:
        """Yield steps for re-created directories, which on S3 would vanish with their files."""
        for path, staged in self._files.staged.items():
            found = self._files.seen[path]
            is_kept = staged is not None and staged.entry.kind == kind_of(found) == "directory"
            if is_kept and self._base.files.supports("implicit_directories", path):
                yield Step(path, found, Wanted("directory"))

    def _wanted(self, staged: Staged, found: Entry | None) -> Wanted:
        entry, held = staged.entry, staged.content

        def load() -> tuple[Content, WriteOptions]:
            assert held is not None
            chunks = files.stream(entry, held.open())
            visibility = staged.visibility if entry.mode is None else None
            options = WriteOptions(visibility=visibility, content_type=entry.content_type)
            return whole_if_small(entry.size, chunks), options

        # Pass a mode only if it differs from the one that the store would choose.
        if found is not None and found.kind == entry.kind:
            usual = found.mode
        else:
            usual = entry.mode and self._files.new_mode(entry.kind, entry.path)
        mode = None if entry.mode == usual else entry.mode
        return Wanted(entry.kind, entry.size, mode, load, target=staged.target)

    def _is_unchanged(self, found: Entry | None, staged: Staged | None) -> bool:
        if found is None or staged is None:
            return False
        entry, base = staged.entry, self._base.files
        if (found.kind, found.mode) != (entry.kind, entry.mode):
            return False
        if staged.content is None:
            return entry.kind == "directory"
        if (found.size, found.content_type) != (entry.size, entry.content_type):
            return False
        try:
            now, reader = base.open(entry.path)
            with reader:
                is_public = files.visibility_to_restate(base, entry.path) == "public"
                if entry.mode is None and is_public != (staged.visibility == "public"):
                    return False
                old, new = files.stream(now, reader), files.stream(entry, staged.content.open())
                return now.version == found.version and all(map(bytes.__eq__, old, new))
        except (*ABSENT, IsDirectoryError, LinkMet, ConflictError):
            return False

    def _conflicts(self, steps: Sequence[Step]) -> Iterator[str]:
        """Yield the paths where a change to the base conflicts with `steps`."""
        base = self._base.files
        stale = in_parallel(self._is_stale, steps, files.readers(base))
        yield from (step.path for step in compress(steps, stale))
        # A parent was deleted. Creating it again with the default mode could make it less private.
        for parent in {paths.parent(step.path) for step in steps if step.wanted and not step.found}:
            seen = self._files.seen.get(parent)
            if seen is not None and seen.mode is not None and self._find_in_base(parent) is None:
                yield parent
        # Someone added a file to a directory that the draft removes. Even if the draft creates the
        # directory again, its new mode could expose that file.
        removed = self._files.removed_directories & {step.path for step in steps}
        for directory in removed:
            if paths.parent(directory) not in removed:
                with suppress(*ABSENT, LinkMet):
                    inside = base.scan(directory, ScanOptions(details=False))
                    yield from (e.path for e in inside if not self._files.seen.get(e.path))

    def _find_in_base(self, path: str) -> Entry | None:
        # A link above `path` is either replaced by the draft, or makes the write itself fail.
        return find_unless_behind_link(self._base.files, path)

    def _is_stale(self, step: Step) -> bool:
        path, found, wanted, _ = step
        now = self._find_in_base(path)
        if all(each is None or each.kind == "directory" for each in (now, found, wanted)):
            return now is not None and found is not None and now.mode != found.mode
        if now is None or found is None:
            return now is not found
        if (now.kind, now.version) != (found.kind, found.version):
            return True
        seen = self._files.seen_visibility.get(path)
        return seen is not None and seen != self._base.files.get_visibility(path)
