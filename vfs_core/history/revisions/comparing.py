"""Comparing two trees, and listing the revisions that changed a path."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from itertools import chain, dropwhile, islice, pairwise, takewhile

from vfs_core import paths
from vfs_core.entries import Change
from vfs_core.history.revisions import log as logs
from vfs_core.history.revisions import snapshot as snapshots
from vfs_core.history.revisions.committing import left_out_by
from vfs_core.history.revisions.packs import Objects
from vfs_core.history.revisions.records import Recorded, Revision
from vfs_core.history.revisions.trees import Difference, Node, differences
from vfs_core.operations.apply import describe
from vfs_core.views.rules import NO_RULES, Rules
from vfs_core.views.stack import Stack


def diff(
    stack: Stack, old: Revision | str | None, new: Revision | str | None, path: str
) -> list[Change]:
    stack.require_visible(path)
    log = logs.load(stack)
    objects = Objects(stack, log)
    before = log.newest() if old is None else log.resolve(old)
    if new is None:
        live = snapshots.take(stack, log, within=path)
        objects.unsaved_trees = live.trees
        root, unknown = live.root, left_out_by(stack)
    else:
        _, root, unknown = log.resolve(new)
    found = _changes(objects, before, root, unknown.plus(stack.hidden), path)
    return describe((at, old and old.kind, new and new.kind) for at, old, new in found)


def _changes(
    objects: Objects, before: Recorded | None, root: Node, unknown: Rules, path: str
) -> Iterator[Difference]:
    """Yield the changes within `path`, skipping paths that either side leaves out."""
    unknown = unknown.plus(before.left_out if before else NO_RULES)
    found = differences(objects.children, before and before.root, root, path, unknown.for_walk())
    return (each for each in found if each.is_change and paths.is_within(each.path, path))


def list_revisions(
    stack: Stack,
    path: str,
    limit: int | None,
    since: datetime | None,
    until: datetime | None,
    before: Revision | str | None,
) -> list[Revision]:
    stack.require_visible(path)
    is_filtered = path or until or before
    log = logs.load(stack, newest=None if is_filtered else limit)
    recorded = log.revisions()
    if before is not None:
        last_seen = log.resolve(before).revision.timestamp
        recorded = dropwhile(lambda each: each.revision.timestamp >= last_seen, recorded)
    if until is not None:
        recorded = dropwhile(lambda each: each.revision.timestamp > until, recorded)
    if path:
        recorded = (each for each in recorded if not each.left_out.matches(path, True))
    objects = Objects(stack, log)

    def changed_path(newer: Recorded, older: Recorded | None) -> bool:
        unknown = newer.left_out.plus(stack.hidden)
        return not path or any(_changes(objects, older, newer.root, unknown, path))

    pairs = ((new, old) for new, old in pairwise(chain(recorded, [None])) if new is not None)
    recent = takewhile(lambda pair: since is None or pair[0].revision.timestamp >= since, pairs)
    return list(islice((new.revision for new, old in recent if changed_path(new, old)), limit))
