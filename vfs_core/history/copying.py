"""Adding to one history what another has and it lacks, for `mirror(history=True)`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile

from vfs_core import paths
from vfs_core._support.concurrency import attempts
from vfs_core.adapter import PLAIN_WRITE, ScanOptions, find
from vfs_core.errors import ABSENT, ConflictError, RevisionNotFoundError
from vfs_core.history import migration, storage
from vfs_core.history.history import PRIVATE, SCOPES, History, hashed_name
from vfs_core.history.objects import packs
from vfs_core.history.objects.contents import DIRECTORY
from vfs_core.history.objects.packs import PackBuilder
from vfs_core.history.revisions import pruning, trees
from vfs_core.history.revisions.log import Additions
from vfs_core.history.revisions.records import Recorded
from vfs_core.history.revisions.store import PackWriter, RevisionStore, StoredObjects
from vfs_core.history.undo import keys, borrowing, records
from vfs_core.history.undo.log import UndoLog
from vfs_core.history.undo.records import NUMBER_LENGTH, Record, part_path
from vfs_core.history.undo.saved import SavedObjects
from vfs_core.operations import files
from vfs_core.operations.mirror import mirror_trees
from vfs_core.views.router import Route, Router
from vfs_core.views.rules import Rules
from vfs_core.views.tree import Tree


def copy_history(tree: Tree, source: History, target: History, left_out: Rules) -> None:
    """Copy the history of `tree` and those of its scopes, without the paths that are `left_out`."""
    _copy_revisions(source.revisions, target.revisions, left_out)
    _copy_records(source.undo, target.undo, left_out)
    # Private files may quote any path, so they stay behind if some paths must.
    if not left_out and find(source.state, PRIVATE) is not None:
        mirror_trees(Tree(source.within(PRIVATE).state), Tree(target.within(PRIVATE).state), None)
    with suppress(*ABSENT):
        homes = list(source.state.scan(SCOPES, ScanOptions(recursive=False, details=False)))
        # A scope's home is a hash, so rules can be applied to it only if its directory is known.
        directories = (
            tree.files.scan("", ScanOptions(recursive=False)) if left_out and homes else ()
        )
        names = {hashed_name(entry.name): entry.name for entry in directories}
        for home in homes:
            name = names.get(home.name, "")
            if not left_out or (name and not left_out.matches(name, True)):
                inner = Tree(Router([Route("", tree.files, name)]))
                copy_history(
                    inner, source.within(home.path), target.within(home.path), left_out.scoped(name)
                )


class _Present(set[bytes]):
    """The digests that have been walked, or that the target has along with all that they need."""

    def __init__(self, writer: PackWriter) -> None:
        super().__init__()
        self._writer = writer

    def __contains__(self, digest: object) -> bool:
        return super().__contains__(digest) or (
            isinstance(digest, bytes) and self._writer.has(digest)
        )


def _copy_revisions(source: RevisionStore, target: RevisionStore, left_out: Rules) -> None:
    for _ in attempts(files.CONTENTION_SECONDS):
        log, theirs = source.load(), target.load()
        have = {each.revision.id for each in theirs.revisions()}
        new = list(takewhile(lambda each: each.revision.id not in have, log.revisions()))[::-1]  # noqa: B023
        have.update(each.revision.id for each in new)
        tags = {n: to for n, to in log.tags().items() - theirs.tags().items() if to in have}
        if not new and not tags:
            return
        objects, writer = StoredObjects(source, log), PackWriter(target.state, theirs, theirs.epoch)
        lacking: dict[bytes, str] = {}
        try:
            new = list(_without(objects, new, left_out)) if left_out else new
            pruning.mark(objects, new, lacking, _Present(writer))
            for digest in sorted(lacking, key=lambda each: log.place_of(each) or ()):  # noqa: B023
                if digest in objects.unsaved:
                    writer.add(digest, DIRECTORY, trees.encode(objects.unsaved[digest]))
                elif not writer.has(digest):
                    writer.add(digest, *objects.get(digest))
            writer.flush()
        except BaseException as error:
            writer.abandon()
            if isinstance(error, RevisionNotFoundError):
                continue  # The source was pruned meanwhile.
            raise
        lines = b"".join(each.encode() for each in new)
        target.extend(theirs, Additions(lines, writer.places, tags=tags))
    raise ConflictError("commits kept getting in ahead of the history's copy")


def _without(
    objects: StoredObjects, revisions: Sequence[Recorded], rules: Rules
) -> Iterator[Recorded]:
    editor, is_matched = trees.Editor(objects.children, objects.unsaved), rules.for_walk()
    matched: dict[str, set[bool]] = {}

    def note(path: str, is_directory: bool) -> bool:
        if is_skipped := is_matched(path, is_directory):
            matched.setdefault(path, set()).add(is_directory)
        return is_skipped

    previous = None
    for recorded in revisions:
        for _ in trees.differences(objects.children, previous, recorded.root, "", note):
            pass
        previous = recorded.root
        found = ((path, trees.node_at(objects.children, previous, path)) for path in matched)
        held = {
            path: None
            for path, node in found
            if node and is_matched(path, node.kind == "directory")
        }
        root = editor.with_nodes(previous, held) if held else previous
        yield recorded._replace(root=root, left_out=recorded.left_out.plus(rules))


def _copy_records(source: UndoLog, target: UndoLog, left_out: Rules) -> None:
    """Copy the finished records. Each keeps its id, unless the target has given its number away."""
    ids = {name[NUMBER_LENGTH:]: name for each in target.stored() if (name := each.sealed_id)}
    new = [e for e in source.stored() if e.sealed_id and e.sealed_id[NUMBER_LENGTH:] not in ids]
    copied: dict[bytes, str] = {}
    for stored in reversed(new):
        record = source.read_if_sound(stored)
        if record is None or record.outcome != "done" or record.is_expired:
            continue
        if any(records.is_matched(left_out, edit) for edit in record.edits):
            continue
        name, uses = record.id, []
        if migration.is_record_id(name):
            for part in stored.parts:
                if not part.name.endswith(records.END):
                    chunks = files.stream(*source.state.open(part.path))
                    storage.write(target.state, part.path, chunks, storage.UPKEEP)
        else:
            while not target.spend_number(name):
                target.cache.newest_record = max(
                    target.cache.newest_record, records.number_of(name)
                )
                name = records.id_of(target.cache.newest_record + 1, name[NUMBER_LENGTH:])
            uses = _copy_saved(SavedObjects(source, record), target, record, name, copied)
        ids[name[NUMBER_LENGTH:]] = name
        undoes = [ids.get(each[NUMBER_LENGTH:], each) for each in record.undoes]
        if record.header.key is not None:
            keys.take(target.state, name, record.header, None)
        target.seal(record._replace(id=name, undoes=undoes, uses=uses))


def _copy_saved(
    objects: SavedObjects, target: UndoLog, record: Record, name: str, copied: dict[bytes, str]
) -> list[str]:
    """Store what `record` has saved under the id `name`, and return the files that it then uses."""
    number, pack, parts = records.number_of(name), PackBuilder(), 1
    needed = sorted(objects.needed(), key=lambda each: objects.locate(each) or ())
    for count, digest in enumerate(needed, 1):
        lender = copied.get(digest)
        if not (lender and 0 < number - records.number_of(paths.name_of(lender)) <= borrowing.REACH):
            pack.add(digest, *objects.get(digest))
            copied[digest] = part_path(name, f"{parts}.data")
        if pack.keys and (pack.size >= packs.PACK_SIZE or count == len(needed)):
            data = pack.build({"header": record.header})
            storage.write(target.state, part_path(name, f"{parts}.data"), data, PLAIN_WRITE)
            pack, parts = PackBuilder(), parts + 1
    return sorted({copied[digest] for digest in needed})
