"""Adding to one history what another has and it lacks, for `mirror(history=True)`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile

from vfs_core._support.concurrency import attempts
from vfs_core.adapter import PLAIN_WRITE, Adapter, ScanOptions
from vfs_core.entries import Entry
from vfs_core.errors import (
    ABSENT,
    AlreadyExistsError,
    ConflictError,
    CorruptError,
    RevisionNotFoundError,
)
from vfs_core.history import clock, migration, storage
from vfs_core.history.drafts import DRAFTS
from vfs_core.history.drafts import upkeep as drafts
from vfs_core.history.frames import frame
from vfs_core.history.history import PRIVATE, SCOPES, History, hashed_name
from vfs_core.history.objects.contents import DIRECTORY
from vfs_core.history.revisions import pruning, trees
from vfs_core.history.revisions.log import Additions, Log
from vfs_core.history.revisions.records import Recorded
from vfs_core.history.revisions.store import PackWriter, RevisionStore, StoredObjects
from vfs_core.history.undo import expiry, keys, records
from vfs_core.history.undo.borrowing import Borrower
from vfs_core.history.undo.log import UndoLog
from vfs_core.history.undo.objects import PartWriter, SavedObjects
from vfs_core.history.undo.records import END, FIRST, NUMBER_LENGTH, Record, number_of, part_path
from vfs_core.operations.files import CONTENTION_SECONDS
from vfs_core.operations.mirror import mirror_trees
from vfs_core.views.router import Route, Router
from vfs_core.views.rules import Rules
from vfs_core.views.tree import Tree


def copy_history(tree: Tree, source: History, target: History, left_out: Rules) -> None:
    """Copy the history of `tree` and those of its scopes, without the paths that are `left_out`."""
    _copy_revisions(source.revisions, target.revisions, left_out)
    _RecordCopy(source.undo, target.undo, left_out).run()
    areas = storage.areas(source.state)
    if DRAFTS in areas:
        drafts.copy(source.state, target.state, left_out)
    # Private files may quote any path, so they stay behind if some paths must.
    if not left_out and PRIVATE in areas:
        mine, theirs = (Tree(each.within(PRIVATE).state) for each in (source, target))
        mirror_trees(mine, theirs, target.state)
    homes = _children(source.state, SCOPES) if SCOPES in areas else []
    # A scope's home is a hash, so rules can be applied to it only if its directory is known.
    directories = _children(tree.files, "") if left_out and homes else ()
    names = {hashed_name(entry.name): entry.name for entry in directories}
    for home in homes:
        name = names.get(home.name, "")
        if not left_out or (name and not left_out.matches(name, True)):
            inner = Tree(Router([Route("", tree.files, name)]))
            scope, copy = source.within(home.path), target.within(home.path)
            copy_history(inner, scope, copy, left_out.scoped(name))


def _children(store: Adapter, directory: str) -> list[Entry]:
    with suppress(*ABSENT):
        return list(store.scan(directory, ScanOptions(recursive=False, details=False)))
    return []


# Revisions.


def _copy_revisions(source: RevisionStore, target: RevisionStore, left_out: Rules) -> None:
    log = source.load()
    if not log.segments:
        return
    theirs = target.load()
    for _ in attempts(CONTENTION_SECONDS):
        new, tags = _lacking(log, theirs)
        if not new and not tags:
            return
        objects, writer = StoredObjects(source, log), PackWriter(target.state, theirs, theirs.epoch)
        try:
            new = list(_without(objects, new, left_out)) if left_out else new
            _copy_objects(objects, new, writer)
        except RevisionNotFoundError:
            writer.abandon()
            log = source.load()  # It was pruned meanwhile.
            continue
        except BaseException:
            writer.abandon()
            raise
        lines = b"".join(each.encode() for each in new)
        theirs = target.extend(theirs, Additions(lines, writer.places, tags=tags))
    raise ConflictError("commits kept getting in ahead of the history's copy")


def _lacking(log: Log, theirs: Log) -> tuple[list[Recorded], dict[str, str]]:
    """Return the revisions after the last one that `theirs` has, oldest first, and the new tags."""
    have = {each.revision.id for each in theirs.revisions()}
    new = list(takewhile(lambda each: each.revision.id not in have, log.revisions()))
    have.update(each.revision.id for each in new)
    tags = log.tags().items() - theirs.tags().items()
    return new[::-1], {name: tagged for name, tagged in tags if tagged in have}


class _Present(set[bytes]):
    """The digests that have been walked, or that the target has along with all that they need."""

    def __init__(self, writer: PackWriter) -> None:
        super().__init__()
        self._writer = writer

    def __contains__(self, digest: object) -> bool:
        return super().__contains__(digest) or (
            isinstance(digest, bytes) and self._writer.has(digest)
        )


def _copy_objects(objects: StoredObjects, new: Sequence[Recorded], writer: PackWriter) -> None:
    lacking: dict[bytes, str] = {}
    pruning.mark(objects, new, lacking, _Present(writer))
    for digest in sorted(lacking, key=lambda each: objects.locate(each) or ()):
        if digest in objects.unsaved:
            writer.add(digest, DIRECTORY, trees.encode(objects.unsaved[digest]))
        elif not writer.has(digest):
            writer.add(digest, *objects.get(digest))
    writer.flush()


def _without(
    objects: StoredObjects, revisions: Sequence[Recorded], rules: Rules
) -> Iterator[Recorded]:
    """Yield each revision without the paths that `rules` match. It reads only what has changed."""
    editor, is_matched = trees.Editor(objects.children, objects.unsaved), rules.for_walk()
    suspects: set[str] = set()

    def skip(path: str, is_directory: bool) -> bool:
        if is_suspect := is_matched(path, is_directory):
            suspects.add(path)
        # A matched file may give way to a directory that does not match, which must be read.
        return is_suspect and is_directory

    previous = None
    for recorded in revisions:
        for _ in trees.differences(objects.children, previous, recorded.root, "", skip):
            pass
        previous = root = recorded.root
        found = {path: trees.node_at(objects.children, root, path) for path in suspects}
        held = [p for p, node in found.items() if node and is_matched(p, node.kind == "directory")]
        if held:
            root = editor.with_nodes(root, dict.fromkeys(held))
        yield recorded._replace(root=root, left_out=recorded.left_out.plus(rules))


# Undo records.


class _RecordCopy:
    """Copies the sealed records. Each keeps its id, unless the target has given its number away."""

    def __init__(self, source: UndoLog, target: UndoLog, left_out: Rules) -> None:
        self._source = source
        self._target = target
        self._left_out = left_out
        #: The id in the target of each record that it has, by the id in the source.
        self._ids: dict[str, str] = {}
        #: The highest number in the target of the records so far, which come oldest first.
        self._number = 0

    def run(self) -> None:
        source, target = self._source, self._target
        listed = list(source.stored())[::-1]
        if not (names := [name for each in listed if (name := each.sealed_id)]):
            return
        self._match(names)
        first_free = target.cache.newest_record + 1
        new = (each for each in listed if each.sealed_id and each.sealed_id not in self._ids)
        found = {record.id: record for _, record, _ in expiry.read_all(source, new) if record}
        for name in names:
            if name in found and self._is_wanted(found[name]):
                with suppress(CorruptError):  # A damaged record loses only itself.
                    self._copy(found[name])
            if name in self._ids:
                self._number = max(self._number, number_of(self._ids[name]))
        # A process that is using the target must not give its next record a number below these.
        running = (number_of(each.stem) for each in listed if not each.sealed_id)
        taken = {*map(number_of, self._ids.values()), *running}
        if first_free < self._number and first_free not in taken:
            target.spend_number(records.id_of(first_free, ""))

    def _match(self, names: Sequence[str]) -> None:
        """Find the records that the target has. One with a new number has kept its token."""
        theirs = {name for each in self._target.stored() if (name := each.sealed_id)}
        self._ids = {name: name for name in names if name in theirs}
        renumbered: dict[str, list[str]] = {}
        for name in theirs - self._ids.keys():
            renumbered.setdefault(name[NUMBER_LENGTH:], []).append(name)
        tokens = Counter(name[NUMBER_LENGTH:] for name in names)
        for name in set(names) - theirs:
            token = name[NUMBER_LENGTH:]
            for other in renumbered.get(token, ()):
                # Among many thousands of records, two can have the same token.
                if tokens[token] == 1 or _began(self._source, name) == _began(self._target, other):
                    self._ids[name] = other

    def _is_wanted(self, record: Record) -> bool:
        if record.outcome == "put back" or record.is_expired:
            return False
        return not any(records.is_matched(self._left_out, edit) for edit in record.edits)

    def _copy(self, record: Record) -> None:
        target = self._target
        name = record.id if migration.is_record_id(record.id) else self._take_number(record.id)
        undoes = [self._ids.get(each, each) for each in record.undoes]
        parts = {self._ids.get(each, each): tags for each, tags in record.undoes_parts.items()}
        copy = record._replace(id=name, undoes=undoes, undoes_parts=parts)
        if (key := copy.header.key) is not None:
            self._claim(key, copy)
        objects, borrower = SavedObjects(self._source, record), Borrower(target)
        if number := number_of(name):
            nodes = (node for edit in record.edits for node in records.saved_nodes(edit))
            borrower.expect(sum(node.size for node in nodes), number, False)
        while True:
            borrow = partial(borrower.borrow, below=number)
            filled = PartWriter(target.state, copy, PLAIN_WRITE, borrow).fill(objects)
            target.seal(filled)
            holders = borrower.confirm(borrower.take_borrowed(), number)
            if holders is not None and holders <= set(filled.uses):
                break
            storage.remove(target.state, [part_path(name, END)])  # A lender has just gone or moved.
        self._ids[record.id] = name

    def _take_number(self, original: str) -> str:
        """Return the id for a copy. Its step 0 names the original, for a second try to find."""
        state, cache = self._target.state, self._target.cache
        mark = frame({"copy_of": original})
        number = max(number_of(original), self._number + 1)
        while True:
            name = records.id_of(number, original[NUMBER_LENGTH:])
            try:
                storage.write(state, part_path(name, FIRST), mark, storage.CREATE)
                break
            except AlreadyExistsError:
                found = storage.read_if_there(state, part_path(name, FIRST))
                if found is not None and found[1] == mark:
                    break
            number = max(cache.newest_record, number + 1)
        cache.newest_record = max(cache.newest_record, number)
        return name

    def _claim(self, key: str, record: Record) -> None:
        state = self._target.state
        if keys.take(state, record.id, record.header, None) is None:
            claim = keys.read(state, key)
            if claim is not None and claim.header.expires <= clock.now():
                keys.take(state, record.id, record.header, claim)


def _began(log: UndoLog, name: str) -> int | None:
    with suppress(CorruptError):
        record = log.read_sealed(name)
        return None if record is None else record.header.began
    return None
