"""`Staging`: listing a draft's changes, and applying them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from vfs_core import history
from vfs_core.adapters.memory import MemoryAdapter
from vfs_core.draft import planning
from vfs_core.draft.conflicts import conflicts
from vfs_core.draft.overlay import HistoryOverlay, Overlay
from vfs_core.draft.staged import Stage
from vfs_core.entries import Change
from vfs_core.errors import ConfigError, ConflictError
from vfs_core.history.cache import Cache
from vfs_core.operations.apply import apply
from vfs_core.operations.edits import Edit, Node, describe
from vfs_core.operations.landing import ApplyOptions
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
        self._applied: Stage | None = None

    def changes(self) -> list[Change]:
        with self._files.lock:
            return describe(planning.edits_of(self._files.stage, self._base.files))

    def apply(self, label: str, actor: str | None, into: Stack | None) -> str:
        base = into or self._base
        if base.state is not self._base.state:
            raise ConfigError("into= must be a recording of the filesystem that this is a draft of")
        if base.state is None:
            # Without history, record in memory so that a failed apply can still be put back.
            base = base._replace(state=Overlay(MemoryAdapter()), cache=Cache())
        with self._files.lock:
            edits = self._checked_edits()
            options = ApplyOptions(anew=planning.new_files(self._files.stage))
            log = base.writable_history().undo
            recording = history.joined(base.tree, log, base.journal, label, actor=actor)
            with recording as (tracked, journal):
                earlier = set(journal.edits)
                try:
                    apply(tracked, edits, options)
                finally:
                    self._note_held([e for n, e in journal.edits.items() if n not in earlier])
            held_before, dropped = self._held_before, self.discard()
            if base.journal is not None:
                self._applied = dropped
                journal.on_failure.append(partial(self._resume, dropped, held_before))
        return "" if self._base.state is None else journal.id

    def _checked_edits(self) -> list[Edit]:
        stage, files = self._files.stage, self._base.files
        edits = planning.edits_of(stage, files)
        if changed := conflicts(stage, files, edits, self._held_before):
            raise ConflictError("changed since the draft first saw it", paths=changed)
        if self._held_before:
            edits = planning.edits_of(stage, files)  # With the versions that they were put back as.
        return [*edits, *planning.directories_to_keep(stage, files, edits)]

    def _note_held(self, recorded: Sequence[Edit]) -> None:
        for edit in recorded:
            if node := edit.after if edit.moved_from else edit.before:
                self._held_before.setdefault(edit.moved_from or edit.path, node)

    def _resume(self, dropped: Stage, held_before: dict[str, Node]) -> None:
        """Stage the changes again, since the recording that they were applied in has failed."""
        with self._files.lock:
            if self._applied is dropped and not self._files.stage.staged:
                self._files.stage = dropped
                self._held_before = held_before

    def discard(self) -> Stage:
        self._applied, self._held_before = None, {}
        if self._state is not None:
            self._state.reset()
        self.stack.cache.clear()
        return self._files.reset()
