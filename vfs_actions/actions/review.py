"""The net effect of a run, for the host's `review` and the model's `diff`."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from functools import partial

from vfs_actions.actions.run_changes import (
    by_filesystem,
    changes_in_effect,
    newest_change,
    require_undo,
    saved_draft,
    undo_groups,
)
from vfs_actions.definition.context import DEFAULT_FILESYSTEM, prefix_of
from vfs_actions.definition.moves import moves_in
from vfs_actions.definition.running import RunningContext
from vfs_actions.text.reviews import ReviewedFile, reviewed
from vfs_core import AccessDeniedError, Change, Effect
from vfs_core.errors import ABSENT
from vfs_core.paths import is_within

_BYTES_PER_FILE = 4000


def files_of_run(context: RunningContext, encoding: str = "") -> list[ReviewedFile]:
    """Return what the run has changed and not undone, in path order. No file is read yet."""
    files = (f for name, e in _effects(context) for f in reviewed(e, prefix_of(name), encoding))
    return sorted(files, key=lambda file: file.path)


def has_own_work(context: RunningContext) -> bool:
    """Whether the run has ever changed a file."""
    if saved_draft(context) or context._ledger:
        return True
    groups = undo_groups(context) if context._transaction.is_undoable else ()
    return bool(newest_change(context, groups, lambda each: bool(each.records) or each.undone))


class OwnWork:
    """The run's changes at or below `path`, for `diff`. Later pages find them under `token`."""

    def __init__(self, context: RunningContext, path: str, token: str, encoding: str) -> None:
        self.token = token or os.urandom(6).hex()
        key = "own work", context.undo_group, path, encoding, self.token
        # A path has two entries if a file was moved away from it, and another put in its place.
        self._files: dict[str, list[ReviewedFile]] = context.recall(key) or {}
        if not self._files:
            for file in files_of_run(context, encoding):
                if is_within(file.path, path) or is_within(file.to or file.path, path):
                    self._files.setdefault(file.path, []).append(file)
        if not self._files:
            context.fs.stat(path, follow_links=False)  # A mistyped path is not "no changes".
        self._remember = partial(context.remember, key, self._files)

    def changes_from(self, path: str) -> Iterator[Change]:
        for first, *_ in self._files.values():
            if first.path >= path:
                yield Change(first.path, first.kind, first.entry_kind, first.to)

    def diff_of(self, change: Change, resumed: bool) -> tuple[str, int]:
        text = "".join(file.diff for file in self._files[change.path])
        return text, zlib.crc32(text.encode("utf-8", "surrogatepass"))

    def keep_for_next_page(self) -> None:
        files = [file for some in self._files.values() for file in some]
        self._remember(sum(_BYTES_PER_FILE + 4 * len(vars(f).get("diff", "")) for f in files))


def _effects(context: RunningContext) -> Iterator[tuple[str, Effect]]:
    # The undo records of a saved draft end with the process, while its changes stay.
    if draft := saved_draft(context):
        yield DEFAULT_FILESYSTEM, _without_hidden(context, draft.effect())
    else:
        require_undo(context)
    for name, records in by_filesystem(context, changes_in_effect(context)).items():
        if not (draft and name == DEFAULT_FILESYSTEM):
            yield name, context.named(name).effect_of([record.id for record in records])


def _without_hidden(context: RunningContext, effect: Effect) -> Effect:
    before, after = (context._transaction.policy.views_of(fs).readable for fs in effect[:2])

    def is_visible(change: Change) -> bool:
        try:
            if change.kind != "added":
                before.stat(change.path, follow_links=False)
            if change.kind != "deleted":
                after.stat(change.to or change.path, follow_links=False)
        except (AccessDeniedError, *ABSENT):
            return False
        return True

    changes = list(filter(is_visible, effect.changes))
    return Effect(before, after, changes, moves_in(changes), ())
