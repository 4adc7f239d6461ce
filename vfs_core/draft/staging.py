"""`Staging`: listing a draft's changes, and applying or discarding them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeAlias

from vfs_core import history
from vfs_core.adapter import Adapter
from vfs_core.adapters.memory import MemoryAdapter
from vfs_core.draft import plan, selection
from vfs_core.draft.conflicts import conflicts, held_before, merged
from vfs_core.draft.overlay import HistoryOverlay, Overlay
from vfs_core.draft.stage import Slot
from vfs_core.entries import Change
from vfs_core.errors import ConfigError, ConflictError
from vfs_core.history.cache import Cache
from vfs_core.operations.apply import apply
from vfs_core.operations.edits import Edit, Node, describe
from vfs_core.operations.landing import ApplyOptions
from vfs_core.stack import Stack

#: Returns the staged paths to apply or discard.
Choice = Callable[[], set[str]]
Recorded: TypeAlias = "AbstractContextManager[tuple[Adapter, history.Journal]]"
_MERGE_TRIES = 20


class Staging:
    """A draft's overlays of the files and of the history. Only the files are ever applied."""

    #: `None` for a draft that is not saved.
    name: str | None = None

    def __init__(self, base: Stack, files: Overlay | None = None) -> None:
        self._base = base
        self._files = files or Overlay(base.files)
        self._state = None if base.state is None else HistoryOverlay(base.state)
        #: Git's commits are apart from the history, here as in the repository itself.
        self._commits = Overlay(MemoryAdapter()) if base.supplier else None
        self.stack = base.viewed(
            "draft",
            files=self._files,
            state=self._state,
            cache=base.cache.copy(),
            journal=None,
            supplier=base.supplier and self._commits and base.supplier.drafted(self._commits),
        )
        #: Replaced by a discard, so that `_resume` does not restore discarded changes.
        self._token = object()
        self._lost_race: ConflictError | None = None

    def changes(self) -> list[Change]:
        with self._files.standing_still():
            return describe(self._visible_edits())

    def effect(self) -> tuple[Stack, list[Change]]:
        """Return the changed paths as the draft first saw them, and the changes."""
        with self._files.standing_still():
            edits = self._visible_edits()
            before = plan.as_first_seen(self._files.stage, self._base.files, edits)
        return self._base.excerpt(before, "before a draft"), describe(edits)

    def _visible_edits(self) -> list[Edit]:
        stage = self._files.stage
        shown = selection.visible(stage, self._base.hidden)
        return plan.edits_of(stage, self._base.files, shown)

    def _choose(self, named: Sequence[str] | None, is_apply: bool) -> set[str]:
        base = self._base
        return selection.choose(self._files.stage, base.files, named, base.hidden, is_apply)

    def apply(
        self,
        label: str,
        actor: str | None,
        into: Stack | None,
        named: Sequence[str] | None,
        merge: bool,
    ) -> str:
        outer, choose = (into or self._base).journal, partial(self._choose, named, True)
        tries_left = _MERGE_TRIES if merge else 1
        while True:
            recording = recorded(self._base, into, label, actor)
            with self._files.standing_still():
                try:
                    journal = self._apply(recording, outer, choose, merge)
                    return "" if self._base.state is None else journal.id
                except ConflictError as conflict:
                    # Someone wrote between the check and the write, and that may merge as well.
                    if conflict is not self._lost_race:
                        raise
                    if not (tries_left := tries_left - 1):
                        self._checked_edits(choose(), merge)  # Its error says if it is mergeable.
                        raise

    def _apply(
        self, recording: Recorded, outer: history.Journal | None, choose: Choice, merge: bool
    ) -> history.Journal:
        stage, chosen = self._files.stage, choose()
        edits = self._checked_edits(chosen, merge)
        with recording as (files, journal):
            self._land(files, journal, edits)
        if outer is not None:
            slots = {path: stage.slot(path) for path in chosen}
            journal.on_failure.append(partial(self._resume, self._token, slots))
        self._drop(chosen)
        return journal

    def _checked_edits(self, chosen: set[str], merge: bool) -> list[Edit]:
        stage, files = self._files.stage, self._base.files
        edits = plan.edits_of(stage, files, chosen)
        changed = conflicts(stage, files, edits)
        if any(edit.found != stage.seen[edit.path] for edit in edits):
            edits = plan.edits_of(stage, files, chosen)  # With the versions that they have now.
        planned = {edit.path: edit for edit in edits}
        sources = {edit.moved_from for edit in edits}
        unmerged: list[str] = []
        for path in changed:
            is_worth_trying = (merge or not unmerged) and path in planned and path not in sources
            if is_worth_trying and (edit := merged(stage, files, planned[path])):
                planned[path] = edit
            else:
                unmerged.append(path)
        if refused := unmerged if merge else changed:
            reason = "changed since the draft first saw it"
            raise ConflictError(reason, paths=refused, mergeable=not unmerged)
        edits = list(planned.values())
        return [*edits, *plan.directories_to_keep(stage, files, edits, chosen)]

    def _land(self, files: Adapter, journal: history.Journal, edits: list[Edit]) -> None:
        stage, earlier = self._files.stage, set(journal.edits)
        # A merge replaces a newer version than the draft saw, so its old content is not noted.
        as_seen = {edit.path for edit in edits if edit.found == stage.seen.get(edit.path)}
        try:
            apply(files, edits, ApplyOptions(anew=plan.new_files(stage)))
        except ConflictError as conflict:
            self._lost_race = conflict
            raise
        finally:
            held = held_before([e for n, e in journal.edits.items() if n not in earlier])
            self._note_held({path: held[path] for path in as_seen & held.keys()})

    def _note_held(self, held: dict[str, Node]) -> None:
        """Remember what paths held before an apply. If it is put back, they get new versions."""
        self._files.stage.held = held | self._files.stage.held

    def _resume(self, token: object, slots: dict[str, Slot]) -> None:
        """Stage the changes again, since the recording that they were applied in has failed."""
        with self._files.lock:
            stage = self._files.stage
            is_clear = not any(stage.key(p) or any(stage.below(p, True)) for p in slots)
            for path in sorted(slots) if self._token is token and is_clear else ():
                stage.restore(path, slots[path])

    def discard(self, named: Sequence[str] | None) -> None:
        with self._files.lock:
            if named is None:
                self._token = object()
            self._drop(self._choose(named, False))

    def _drop(self, chosen: set[str]) -> None:
        stage = self._files.stage
        if len(chosen) == len(stage.staged):
            self._files.reset()
            self._reset_history()
        else:
            for path in chosen:
                stage.forget(path)

    def _reset_history(self) -> None:
        for overlay in filter(None, (self._state, self._commits)):
            overlay.reset()
        self.stack.cache.clear()

    def close(self) -> None:
        self.discard(None)


def recorded(
    base: Stack, into: Stack | None, label: str, actor: str | None
) -> AbstractContextManager[tuple[Adapter, history.Journal]]:
    """Join the recording `into`, or the one that `base` is in, or else start one."""
    stack = into or base
    if stack.state is not base.state:
        raise ConfigError("into= must be a recording of the same filesystem")
    if stack.state is None:
        # Without history, record in memory so that a failed apply can still be put back.
        stack = stack._replace(state=Overlay(MemoryAdapter()), cache=Cache())
    log = stack.writable_history().undo
    return history.joined(stack.tree, log, stack.journal, label, actor=actor)
