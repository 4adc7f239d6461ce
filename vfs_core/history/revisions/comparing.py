"""Comparing two trees, and listing the revisions that changed a path."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice, takewhile

from vfs_core import paths
from vfs_core.entries import Change
from vfs_core.errors import RevisionNotFoundError
from vfs_core.history import clock
from vfs_core.history.revisions.naming import RevisionName, resolve, with_tags
from vfs_core.history.revisions.records import Recorded, Revision
from vfs_core.history.revisions.timeline import Contents, Timeline
from vfs_core.history.revisions.trees import differences, node_at
from vfs_core.operations.edits import SMALL_FILE, Edit, Node, describe
from vfs_core.views.rules import NO_RULES, Rules
from vfs_core.views.tree import Tree, rules_for

#: How many deleted files are read to find one that was moved and edited.
_MOST_CANDIDATES = 50


def diff(
    tree: Tree, timeline: Timeline, old: RevisionName | None, new: RevisionName | None, path: str
) -> list[Change]:
    tree.require_visible(path)
    tree, objects = timeline.covering(tree), timeline.contents
    before = timeline.newest() if old is None else resolve(timeline, old)
    busy = []
    if new is None:
        live = timeline.look(tree, path)
        root, unknown = live.root, tree.left_out.plus(rules_for(live.missed))
        # A file that is being written cannot be hashed, but it has surely changed.
        was = (node_at(objects.children, before and before.root, each) for each in live.busy)
        busy = [Edit(each, node, Node("file")) for each, node in zip(live.busy, was, strict=True)]
    else:
        _, root, unknown = resolve(timeline, new)
    return describe([*changes(objects, before, root, unknown.plus(tree.hidden), path), *busy])


def changes(
    objects: Contents, before: Recorded | None, root: Node, unknown: Rules, path: str
) -> Iterator[Edit]:
    """Yield the changes within `path`, skipping paths that either side leaves out."""
    unknown = unknown.plus(before.left_out if before else NO_RULES)
    found = differences(objects.children, before and before.root, root, path, unknown.for_walk())
    return (edit for edit, is_change in found if is_change and paths.is_within(edit.path, path))


def trail(
    objects: Contents, revisions: Iterable[Recorded], path: str, hidden: Rules, *, guess: bool
) -> Iterator[tuple[Recorded, str, bool]]:
    """Follow `path` back through `revisions`, which come newest first.

    Yield each one that does not leave it out, with its name there and whether it changed there. A
    new file continues a deleted one with the same bytes, or with `guess` one with like lines.
    """
    newer = None
    for older in revisions:
        # A rule for directories, such as `.venv/`, does not leave out a file of that name.
        may_be_unknown = path and older.left_out.matches(path, True)
        if may_be_unknown and node_at(objects.children, older.root, path) is None:
            continue
        if newer is not None:
            unknown = newer.left_out.plus(hidden)
            edit = next(changes(objects, older, newer.root, unknown, path), None) if path else None
            yield newer, path, not path or edit is not None
            added = edit.after if edit and edit.path == path and edit.before is None else None
            if added is not None and added.kind == "file":
                others = changes(objects, older, newer.root, unknown, "")
                path = _earlier_name(objects, path, added, others, guess) or path
        newer = older
    if newer is not None:
        unknown = newer.left_out.plus(hidden)
        yield newer, path, not path or any(changes(objects, None, newer.root, unknown, path))


def _earlier_name(
    objects: Contents, path: str, new: Node, edits: Iterable[Edit], guess: bool
) -> str | None:
    gone = [
        (e.path, e.before) for e in edits if e.before and e.before.kind == "file" and not e.after
    ]
    # Among equals, prefer the same name in another directory, then the nearest size.
    gone.sort(key=lambda e: (paths.name_of(e[0]) != paths.name_of(path), abs(e[1].size - new.size)))
    if same := [name for name, old in gone if old.content == new.content and old.size]:
        return same[0]
    if not guess or not 0 < new.size <= SMALL_FILE:
        return None

    def lines(node: Node) -> set[bytes]:
        return set(b"".join(objects.chunks(node.content, node.size)).splitlines()) - {b""}

    def likeness(old: Node) -> float:
        theirs = lines(old)
        return sum(map(len, mine & theirs)) / max(sum(map(len, mine)), sum(map(len, theirs)), 1)

    near = [each for each in gone if new.size // 2 <= each[1].size <= new.size * 2]
    mine = lines(new) if near else set()
    scores = [(likeness(old), name) for name, old in near[:_MOST_CANDIDATES]]
    score, name = max(scores, key=lambda each: each[0], default=(0.0, ""))
    return name if score >= 0.5 else None


def name_in(tree: Tree, timeline: Timeline, path: str, revision: RevisionName) -> str:
    """Return the path that the file which is at `path` in the newest revision had in `revision`."""
    wanted = resolve(timeline, revision).revision.id
    followed = trail(timeline.contents, timeline.revisions(), path, tree.hidden, guess=True)
    return next((name for each, name, _ in followed if each.revision.id == wanted), path)


def list_revisions(
    tree: Tree,
    timeline: Timeline,
    path: str,
    limit: int | None,
    since: datetime | None,
    until: datetime | None,
    before: RevisionName | None,
) -> list[Revision]:
    tree.require_visible(path)
    while True:
        timeline.reload(newest=None if path or since or until or before is not None else limit)
        last_seen = None if before is None else resolve(timeline, before).revision.id
        followed = trail(timeline.contents, timeline.revisions(), path, tree.hidden, guess=True)
        if last_seen is not None:
            order = (each.revision.id for each in timeline.revisions())
            seen = {last_seen, *takewhile(last_seen.__ne__, order)}
            followed = (each for each in followed if each[0].revision.id not in seen)
        changed = (each.revision for each, _, is_changed in followed if is_changed)
        try:
            return with_tags(timeline, islice(_between(changed, since, until), limit))
        except RevisionNotFoundError:
            continue  # A prune dropped one meanwhile.


def _between(
    revisions: Iterable[Revision], since: datetime | None, until: datetime | None
) -> Iterator[Revision]:
    too_old = 0
    for revision in revisions:
        if since is not None and revision.timestamp < since:
            # One old timestamp may come from a wrong clock, so it does not end the search.
            if (too_old := too_old + 1) > clock.WITNESSES:
                return
        elif until is None or revision.timestamp <= until:
            too_old = 0
            yield revision
