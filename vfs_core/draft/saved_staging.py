"""`SavedStaging`: the `Staging` of a draft that is kept with the history."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from vfs_core import history
from vfs_core.adapter import find
from vfs_core.draft import plan, selection
from vfs_core.draft.layers import Layers
from vfs_core.draft.saved import SavedOverlay
from vfs_core.draft.stage import Stage
from vfs_core.draft.staging import Choice, Recorded, Staging
from vfs_core.errors import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    CorruptError,
    UnsupportedError,
    VFSError,
)
from vfs_core.history.drafts import NAMED, PREVIEWS, upkeep
from vfs_core.history.drafts.log import HEAD, DraftLog
from vfs_core.history.history import hashed_name
from vfs_core.operations.edits import Node
from vfs_core.stack import Stack
from vfs_core.views.guard import Guard
from vfs_core.views.protocol import origin
from vfs_core.views.rules import NO_RULES

_MAX_NAME_CHARACTERS = 255
_SWEEP_EVERY_SECONDS = 3600.0


class SavedStaging(Staging):
    """The draft called `name` in `area` of the history of `base`. Opening it touches no store."""

    _files: SavedOverlay

    def __init__(self, base: Stack, name: str, area: str) -> None:
        log = DraftLog(base.history().state, f"{area}/{hashed_name(name)}", name)
        super().__init__(base, SavedOverlay(base, log))
        self.name = name
        # A wider view may have staged hidden files, and reading those bypasses the base's guard.
        self._protected = base.protected if base.files.supports("write") else NO_RULES
        if base.hidden or self._protected:
            self.stack = self.stack._replace(files=Guard(self._files, base.hidden, self._protected))

    def _apply(
        self, recording: Recorded, outer: history.Journal | None, choose: Choice, merge: bool
    ) -> history.Journal:
        files = self._files
        chosen = choose()  # A bad choice is refused before anything is written.
        try:
            with recording as (tracked, journal):
                chosen = files.begin_apply(journal, choose, outer is not None)
                self._land(tracked, journal, self._checked_edits(chosen, merge))
                if outer is not None:
                    files.note_landed(journal, chosen)
        except BaseException:
            with suppress(VFSError):
                if outer is not None:
                    files.take_back(outer, chosen)
            raise
        if files.log.head.applying == journal.id:
            files.hide_applied(chosen)
        if not files.stage.staged:
            self._reset_history()
        return journal

    def _choose(self, named: Sequence[str] | None, is_apply: bool) -> set[str]:
        chosen, stage = super()._choose(named, is_apply), self._files.stage
        # Add the files that were written back as they were. `changes` does not list them, so no
        # caller would choose them, and the draft would never become empty.
        rows = self._files.log.rows.items()
        alike = {
            p for p, r in rows if r.original and r.pieces and r.pieces[0][:2] == r.original[:2]
        }
        alike &= selection.visible(stage, self._base.hidden.plus(self._protected)) - chosen
        return chosen | plan.taken_back(stage, self._base.files, alike)

    def _note_held(self, held: dict[str, Node]) -> None:
        self._files.note_held(held)

    def discard(self, named: Sequence[str] | None) -> None:
        def choose() -> set[str]:
            chosen = self._choose(named, False)
            for path in chosen if self._protected else ():
                if selection.is_matched(self._files.stage, path, self._protected):
                    raise AccessDeniedError("protected from changes", path=path)
            return chosen

        try:
            self._files.discard(choose)
        except CorruptError:
            if named is not None or self._base.hidden or self._base.protected:
                raise
            self._files.erase()
        if not self._files.stage.staged:
            self._reset_history()

    def close(self) -> None:
        """Keep the draft."""


def named_draft(base: Stack, name: str) -> Staging:
    if len(name) > _MAX_NAME_CHARACTERS or not name.isprintable():
        raise ConfigError(f"a draft's name is up to {_MAX_NAME_CHARACTERS} printable characters")
    if isinstance(origin(base.history().state, NAMED).adapter, Layers):
        raise UnsupportedError("a draft cannot be saved inside another draft")
    return SavedStaging(base, name, NAMED)


class PreviewStaging(SavedStaging):
    """A saved draft that expires, has a note, and is applied whole and once."""

    def __init__(self, base: Stack, key: str) -> None:
        super().__init__(base, key, PREVIEWS)

    def fill(self, source: Staging | None, note: object) -> None:
        """Make it a copy of `source`, which is a draft of the same base."""
        cache = self._base.cache
        if (now := time.monotonic()) >= cache.due.get(PREVIEWS, 0.0):
            cache.due[PREVIEWS] = now + _SWEEP_EVERY_SECONDS
            with suppress(VFSError):
                upkeep.remove_expired_previews(self._files.log.state)
        self._files.replace_with(source._files.stage if source else Stage(self._base.files), note)

    def exists(self) -> bool:
        """Whether it has been filled, and has not expired. It may have been applied since."""
        log = self._files.log
        head = find(log.state, log.path_of(HEAD))
        return head is not None and not upkeep.has_expired(head)

    def is_current(self) -> bool:
        with self._files.standing_still(), suppress(ConflictError):
            self._checked_edits(self._choose(None, True), merge=False)
            return True
        return False

    @property
    def note(self) -> Any:
        with self._files.current():
            return self._files.log.head.note

    def _choose(self, named: Sequence[str] | None, is_apply: bool) -> set[str]:
        if is_apply and self._files.log.head.note is None:
            raise ConflictError("this change has been made or declined already")
        stage = self._files.stage
        if len(selection.visible(stage, self._base.hidden)) < len(stage.staged):
            raise AccessDeniedError("the change is to something that this view cannot reach")
        return set(stage.staged)
