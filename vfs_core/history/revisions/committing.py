"""Recording the live tree, or some paths in it, as a revision."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from vfs_core import paths
from vfs_core._support.changes import outermost
from vfs_core._support.concurrency import attempts
from vfs_core.adapter import Adapter, ScanOptions, find_unless_behind_link
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    ConflictError,
    IncompleteError,
    LimitError,
    NotFoundError,
    RevisionNotFoundError,
    UnsupportedError,
)
from vfs_core.history import clock
from vfs_core.history.revisions import baseline
from vfs_core.history.revisions import snapshot as snapshots
from vfs_core.history.revisions.log import Additions, Log
from vfs_core.history.revisions.records import ID_LENGTH, Recorded, Revision
from vfs_core.history.revisions.snapshot import NOTHING_WRITTEN, Earlier, Snapshot
from vfs_core.history.revisions.store import PackWriter, RevisionStore, StoredObjects
from vfs_core.history.revisions.timeline import Note, Timeline
from vfs_core.history.revisions.trees import (
    Editor,
    Finder,
    content_in,
    differences,
    differing,
    node_at,
    rows_of,
)
from vfs_core.operations import links, spelling, steady
from vfs_core.operations.edits import Node
from vfs_core.operations.files import CONTENTION_SECONDS
from vfs_core.views.rules import NO_RULES, Rules
from vfs_core.views.tree import Tree, rules_for

WHOLE_TREE = ("",)
_THOROUGH_TRIES = 4


def commit(tree: Tree, timeline: Timeline, note: Note, within: Sequence[str] | None) -> Revision:
    tree = timeline.covering(tree)
    tops = WHOLE_TREE if within is None else _tops(tree, within)
    recorded, live = timeline.record(tree, note, tops, must_exist=True)
    if live.missed:
        reason = "the revision leaves out what could not be read"
        raise IncompleteError(reason, causes=live.missed, result=recorded.revision)
    return recorded.revision


def _tops(tree: Tree, within: Sequence[str]) -> Sequence[str]:
    """Return the paths that `within` leads to, without those that are inside others."""
    if "" in within:
        return WHOLE_TREE
    located = set()
    for asked in within:
        tree.require_visible(asked)
        path, entry = asked, None
        if tree.files.supports("links", asked) or tree.excluded.mentions(asked):
            path, entry = links.locate(tree.files, asked, follow_last=False)
        if entry is not None and tree.excluded.matches(path, entry.kind == "directory"):
            raise UnsupportedError("revisions leave this path out", path=asked)
        located.add(path)
        if entry is not None and steady.changes_in_place(entry):
            located.update(log_of_database(tree, path))
    return sorted(outermost(located))


def log_of_database(tree: Tree, path: str) -> list[str]:
    """Return the write-ahead log's path if `path` is a SQLite file. Neither is of use alone."""
    wal = path + "-wal"
    is_needed = not tree.left_out.matches(wal, False) and steady.is_database(tree.files, path)
    return [wal] if is_needed else []


def commit_snapshot(
    tree: Tree,
    store: RevisionStore,
    note: Note,
    tops: Sequence[str],
    *,
    must_exist: bool = False,
    back_to: Node | None = None,
    log: Log | None = None,
    written: Mapping[str, Node] = NOTHING_WRITTEN,
) -> tuple[Recorded, Snapshot]:
    """Commit what is at and below `tops`, and return the revision and the snapshot that was taken.

    If nothing has changed, the newest revision is reused. Before a rollback to the root `back_to`,
    it is not reused if it leaves out more than this tree does, since it cannot show that such a
    path was absent. `log` and `written` are what the caller already knows, and may be out of date.
    """
    exactly = back_to is not None
    for _ in attempts(CONTENTION_SECONDS):
        log = log or store.load()
        writer = PackWriter(store.state, log, log.epoch)
        try:
            stale: list[str] = []
            if "" in tops:
                live = baseline.take(tree, store, log, writer, back_to=back_to, written=written)
            else:
                if not exactly:
                    objects = StoredObjects(store, log)
                    tops, stale = _as_spelled(tree.files, objects, log.newest(), tops)
                live = snapshots.take(tree, log, writer, tops, None, exactly, written)
            pending = _Pending(tree, store, live, tops, stale, exactly)
            if must_exist:
                pending.require_known(log)
        except BaseException as error:
            writer.abandon()
            if not isinstance(error, RevisionNotFoundError):
                raise
            log = None
            continue
        with suppress(RevisionNotFoundError):  # A prune dropped the revision before it.
            if recorded := pending.publish(log, writer, note):
                return recorded, pending.live
        log = None
    raise ConflictError("the history kept being pruned while this commit ran")


def _as_spelled(
    files: Adapter, objects: StoredObjects, newest: Recorded | None, tops: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return `tops` as the store spells them, and their other spellings in `newest`.

    On a disk that ignores case, the two must not end up side by side in one revision.
    """
    found, stale, recorded = set(), set(), Finder(objects.children, newest and newest.root)
    for top in tops:
        path = ""
        for name in top.split("/"):
            parent, path = path, paths.join(path, name)
            if not _has_other_spellings(files, path):
                continue
            path = _as_listed(files, path)
            rows = rows_of(objects.children, recorded[parent])
            known = (paths.join(parent, each) for each in rows)
            if twins := {each for each in known if spelling.is_respelling(files, each, path)}:
                stale |= twins
                break
        found.add(path)
    return sorted(outermost(found)), sorted(stale)


def _has_other_spellings(files: Adapter, path: str) -> bool:
    parent, _, name = path.rpartition("/")
    others = (paths.join(parent, each) for each in {name.swapcase(), spelling.folded(name)})
    return any(spelling.is_respelling(files, path, other) for other in others)


def _as_listed(files: Adapter, path: str) -> str:
    with suppress(*ABSENT, AccessDeniedError):
        entries = files.scan(paths.parent(path), ScanOptions(recursive=False, details=False))
        return next((e.path for e in entries if spelling.is_respelling(files, e.path, path)), path)
    return path


class _Pending:
    """A snapshot of `tops` that is to become a revision, which drops the `stale` spellings."""

    def __init__(
        self,
        tree: Tree,
        store: RevisionStore,
        live: Snapshot,
        tops: Sequence[str],
        stale: Sequence[str],
        exactly: bool,
    ) -> None:
        self.live = live
        self._tree = tree
        self._store = store
        self._asked, self._tops = tops, [*tops, *stale]
        self._exactly = exactly

    @property
    def _unseen(self) -> Rules:
        return self._tree.left_out.plus(rules_for(self.live.missed))

    def _objects(self, log: Log) -> StoredObjects:
        objects = StoredObjects(self._store, log)
        objects.unsaved.update(self.live.directories)
        return objects

    def require_known(self, log: Log) -> None:
        children = self._objects(log).children
        for top in set(self._tops) - self.live.missed.keys() - {""}:
            if steady.database_of(top) in self._tops or node_at(children, self.live.root, top):
                continue
            is_known = (newest := log.newest()) and node_at(children, newest.root, top)
            if not is_known and find_unless_behind_link(self._tree.files, top) is None:
                raise NotFoundError("in neither the live tree nor the newest revision", path=top)

    def publish(self, log: Log, writer: PackWriter, note: Note) -> Recorded | None:
        """Add the revision to the log. Return `None` if a prune or an erasure has come between."""
        store, start, name = self._store, log, os.urandom(ID_LENGTH // 2).hex()
        newest = log.newest()
        for attempt in attempts(CONTENTION_SECONDS):
            # The pauses grow, and a log from before one is sure to lose to steady writers.
            if attempt > _THOROUGH_TRIES and not (log := store.load()).continues(start):
                return None
            if attempt and (winner := log.newest()) != newest and winner:
                # Looking again at all of this commit's own changes could lose every race.
                known = newest.root if newest and attempt > _THOROUGH_TRIES else self.live.root
                self._look_again(log, writer, known, (newest := winner).root)
            live, objects = self.live, self._objects(log)
            root, left_out = self._over(objects, newest)
            knows_less = self._exactly and newest and set(newest.left_out) - set(left_out)
            if newest is not None and not knows_less and not self._differs(objects, newest, root):
                writer.abandon()
                _save_hints(store, log, live.hints)
                baseline.remember(self._tree, store, log, live, newest.root)
                return newest
            earlier = clock.from_datetime(newest.revision.timestamp) if newest else 0
            timestamp = clock.to_datetime(clock.after(earlier))
            revision = Revision(name, newest and newest.revision.id, *note, timestamp)
            recorded = Recorded(revision, root, left_out)
            try:
                added = writer.add_directories(root, objects.unsaved)
                writer.flush()
                log = store.extend(log, Additions(recorded.encode(), writer.places, live.hints))
            except LimitError:
                writer.abandon()
                raise
            if any(log.matching(name)):
                store.remember_directories(added)
                if log.continues(start):
                    baseline.remember(self._tree, store, log, live, root)
                return recorded
            if not log.continues(start) or log.number == start.number:
                # Keep the packs: the revision may have landed and been pruned while later ones
                # still use them. If not, they belong to a past epoch and a prune removes them.
                return None
        raise ConflictError("other commits kept getting in first")

    def _look_again(self, log: Log, writer: PackWriter, known: Node, winner: Node) -> None:
        """Take afresh the paths where `winner`, a commit that got in first, differs from `known`.

        It may have seen them later than this one did, and `HEAD` must not go back behind it.
        """
        live, children = self.live, self._objects(log).children
        tree, asked = self._tree, set(self._asked)
        # Where two spellings are one name, only a listing can tell which of them is there.
        found = (
            paths.parent(path) if _has_other_spellings(tree.files, path) else path
            for path in differing(children, known, winner)
        )
        changed = outermost(found)
        # Waiting again for a file that keeps changing would lose every race too.
        busy = {path for path in live.missed if {path, steady.database_of(path)} & live.busy}
        busy = set() if any(paths.is_within_any(path, changed) for path in busy) else busy
        suspects = outermost([*changed, *(live.missed.keys() - busy)])
        within = {path for path in suspects if paths.is_within_any(path, asked)}
        within |= {path for path in asked if paths.is_within_any(path, suspects)}
        if not snapshots.are_few(tree, live.root, len(within)):
            within, busy = asked, set()
        over = Earlier(live.root, children, live.hints)
        again = snapshots.take(tree, log, writer, sorted(within), over, self._exactly)
        missed = {path: live.missed[path] for path in busy} | again.missed
        self.live = again._replace(
            directories=live.directories | again.directories,
            hints=live.hints | again.hints,
            missed={path: why for path, why in missed.items() if paths.is_within_any(path, asked)},
            busy=again.busy | (live.busy & busy),
            entries=live.entries | again.entries,
            mark=live.mark,
        )

    def _differs(self, objects: StoredObjects, newest: Recorded, root: Node) -> bool:
        # A revision that does not know of a missed path would have a rollback delete it.
        if not all(newest.left_out.matches(path, True) for path in self.live.missed):
            return True
        found = differences(objects.children, newest.root, root, "", self._unseen.for_walk())
        return any(is_change for _, is_change in found)

    def _over(self, objects: StoredObjects, newest: Recorded | None) -> tuple[Node, Rules]:
        """Put the snapshot's paths into the tree of `newest`. Return it, and what it leaves out."""
        live, tops = self.live, self._tops
        if "" in tops or newest is None:
            return live.root, self._unseen
        now, before = Finder(objects.children, live.root), Finder(objects.children, newest.root)
        wanted: dict[str, Node | None] = {}
        for top in tops:
            wanted[top] = node = now[top]
            for parent in paths.ancestors(top):
                if (above := now[parent]) is not None:
                    if parent in wanted:
                        break
                    wanted[parent] = above._replace(content=b"")
                elif node is None and not _has_more_than(objects, before[parent], parent, wanted):
                    wanted[parent] = None  # It went with its last file.
        root = Editor(objects.children, objects.unsaved).with_nodes(newest.root, wanted)
        return root, _left_out(newest.left_out, self._unseen, wanted, tops, live.missed)


def _has_more_than(
    objects: StoredObjects, node: Node | None, directory: str, wanted: Mapping[str, Node | None]
) -> bool:
    if node is None or node.kind != "directory":
        return node is not None
    return any(wanted.get(f"{directory}/{name}", node) for name in objects.children(node))


def _left_out(
    theirs: Rules,
    mine: Rules,
    wanted: Mapping[str, Node | None],
    tops: Sequence[str],
    missed: Mapping[str, str],
) -> Rules:
    """Return the rules of a revision that has `mine` within `tops`, and `theirs` elsewhere."""
    directories = [top for top in tops if (node := wanted[top]) and node.kind == "directory"]
    kept = NO_RULES
    for rule in theirs:
        if rule not in mine:
            matched = [
                top for top in tops if top in directories or Rules([rule]).matches(top, False)
            ]
            rule = rule._replace(outside=tuple(sorted({*rule.outside, *matched})))
        kept = kept.plus(Rules([rule]))
    own = Rules(rule for rule in mine if rule not in theirs)
    inside = (own.scoped(directory).mounted(directory, ()) for directory in directories)
    return kept.plus(*inside, rules_for(missed))


def _save_hints(store: RevisionStore, log: Log, hints: Mapping[str, str]) -> None:
    """Save new stamps of unchanged files, so that the next commit need not read them again."""
    rows = {path: hint.rpartition("\n")[2] for path, hint in hints.items()}
    stored = {
        path: hints[path]
        for path, row in rows.items()
        if row[0] != "f" or log.for_reuse().place_of(content_in(row))
    }
    if any(rows[path][0] == "f" for path in stored):
        with suppress(LimitError):
            store.extend(log, Additions(hints=stored))
