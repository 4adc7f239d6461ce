"""A run's changes, read back from the undo records of its filesystems."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime

from vfs_actions.definition.context import DEFAULT_FILESYSTEM, ActionContext
from vfs_actions.definition.errors import quoted
from vfs_actions.definition.running import PART_OF
from vfs_core import UndoRecord


@dataclass
class Step:
    """One call that landed, with its record in each filesystem that it changed."""

    id: str
    action: str
    timestamp: datetime
    is_undo: bool = False
    undone: bool = False
    records: dict[str, UndoRecord] = field(default_factory=dict)

    @property
    def in_effect(self) -> bool:
        """Whether this is a change, other than an undo, that still stands."""
        return bool(self.records) and not self.undone and not self.is_undo

    def only_changed(self, paths: Collection[str]) -> bool:
        return all(
            name == DEFAULT_FILESYSTEM and set(record.paths).issubset(paths)
            for name, record in self.records.items()
        )

    def __str__(self) -> str:
        paths = [path for record in self.records.values() for path in record.paths]
        more = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
        return f"{self.id} ({' '.join([self.action, *map(quoted, paths[:1])])}{more})"


def newest(context: ActionContext, group: str, fits: Callable[[Step], bool]) -> Step | None:
    """The newest step that fits, without reading all of a long run if it is a recent one."""
    for limit in (None,) if context.filesystems else (8, 256, None):
        found = steps(context, group, limit)
        step = next(filter(fits, found), None)
        if step is not None or limit is None or len(found) < limit:
            break
    return step


def steps(context: ActionContext, group: str, limit: int | None = None) -> list[Step]:
    """Newest first."""
    found: dict[str, Step] = {}
    met: set[str] = set()
    for name in (DEFAULT_FILESYSTEM, *context.filesystems):
        fs = context.named(name)
        if not fs.supports("revisions"):
            continue
        for record in fs.list_undo_records(group=group, limit=limit):
            if record.id in met:
                continue
            met.add(record.id)
            action, _, whole = record.label.partition(PART_OF)
            step_id = whole or record.id
            step = found.setdefault(step_id, Step(step_id, action, record.timestamp))
            step.is_undo |= bool(record.undoes)
            step.undone |= record.undone
            if record.paths:
                step.records[name] = record
    ordered = list(found.values())
    if context.filesystems:
        ordered.sort(key=lambda step: step.timestamp, reverse=True)
    return ordered
