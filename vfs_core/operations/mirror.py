"""Making one tree match another, by changing only what differs."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from vfs_core import metadata, paths
from vfs_core._support.collector import fewer_collections
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import (
    Adapter,
    Content,
    LinkMet,
    ScanOptions,
    WriteOptions,
    outer_address,
    overlap,
    scan_readable,
)
from vfs_core.entries import (
    OWN_EXTRA,
    Attributes,
    Change,
    Entry,
    Progress,
    kind_of,
    mode_without_acl,
)
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    ConfigError,
    ConflictError,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
    VFSError,
)
from vfs_core.operations import copies, files, spelling, steady
from vfs_core.operations.apply import admitted, apply
from vfs_core.operations.content import content_id
from vfs_core.operations.edits import Edit, Node, Source, describe
from vfs_core.operations.landing import ApplyOptions, reading
from vfs_core.operations.memo import UNREAD, Memo
from vfs_core.views.protocol import Intent, admit
from vfs_core.views.rules import NO_RULES, Rules
from vfs_core.views.tree import Tree, rules_for


@fewer_collections()
def mirror_trees(
    source: Tree,
    target: Tree,
    state: Adapter | None,
    *,
    delete: bool = False,
    dry_run: bool = False,
    progress: Callable[[Progress], object] | None = None,
    allow_empty: bool = False,
    excluded: Rules = NO_RULES,
) -> tuple[list[Change], dict[str, str]]:
    """Return the changes, and why each path that was left out was. `state` is the target's."""
    if overlap(source.files, "", target.files, ""):
        _require_left_out(source, target, excluded)
    if not target.files.supports("write"):
        raise AccessDeniedError("the destination is read-only", path="")
    listings = _Listings(source, target, excluded)
    removals = listings.removals(delete)
    if delete and removals and not allow_empty and not listings.source_has_files:
        raise ConfigError("the source has no files; to empty the destination pass allow_empty=True")
    memo = Memo(state, source.files, read_only=dry_run)
    contents = _Contents(source.files, target.files, memo, listings.wanted)
    workers = max(files.readers(source.files), files.readers(target.files))
    options = ApplyOptions(
        workers=workers, progress=progress, on_written=contents.written, left_out=listings.left_out
    )

    def edit_for(entry: Entry) -> Edit | None:
        found = listings.present.get(entry.path)
        try:
            if found is not None and contents.are_same(entry, found):
                return None
            return Edit(entry.path, Node.or_none(found), contents.copy_of(entry))
        except VFSError as error:
            options.pass_over(entry.path, error)
            return None

    finished = False
    try:
        logs = listings.database_logs(source.files)
        edits = [edit for edit in removals if edit.path not in logs]
        edits += filter(None, in_parallel(edit_for, listings.wanted.values(), workers))
        run = admitted if dry_run else apply
        run(target.files, edits if dry_run else edits + listings.directory_edits(edits), options)
        # SQLite would apply an old log to a new database, and an old database needs its log.
        replaced = {edit.path for edit in edits if not options.is_left_out(edit.path)}
        stale = [
            Edit.removing(listings.present[path])
            for path, database in logs.items()
            if (path not in listings.wanted or path in listings.left_out)
            and not options.is_left_out(database)
            and (database in replaced or (delete and path not in listings.wanted))
        ]
        if stale:
            run(target.files, stale, options._replace(left_out=None, progress=None))
        edits += stale
        finished = True
    finally:
        memo.save(finished=finished)
    changes = describe(edit for edit in edits if not options.is_left_out(edit.path))
    return changes, {
        path: why for path, why in listings.left_out.items() if path not in contents.gone
    }


def _require_left_out(source: Tree, target: Tree, excluded: Rules) -> None:
    """Allow an overlap only if one side is a database or repository that the mirror leaves out."""
    reason = "the source and the destination overlap"
    sides = sorted([*source.files.addresses(""), *target.files.addresses("")])
    if len(sides) == 2 and sides[0].startswith("file:") and not sides[1].startswith("file:"):
        folder, store = map(outer_address, sides)
        path = paths.rebase(store, folder, "") if paths.is_within(store, folder) else ""
        if is_git := sides[1].startswith("git:"):
            path = paths.parent(path)  # The last name stands for the branch.
        if excluded.plus(source.hidden, target.hidden, target.protected).matches(path, is_git):
            return
        if path:
            reason += f"; exclude {path!r}, where one of them is stored"
    raise InvalidPathError(reason, path="")


class _Listings:
    """The source's entries (`wanted`) and the target's (`present`), except those not to touch."""

    def __init__(self, source: Tree, target: Tree, excluded: Rules) -> None:
        self._source, self._store = source.files, target.files
        self.left_out: dict[str, str] = {}
        guarded = target.hidden.plus(target.protected, excluded)
        unseen = source.hidden.plus(source.unknown)
        untouchable = guarded.plus(unseen)
        options = ScanOptions(descend=lambda path: not untouchable.matches(path, True))
        sides = ((source.files, options), (target.files, options._replace(everything=True)))
        denied: tuple[list[VFSError], list[VFSError]] = [], []

        def listing(side: int) -> dict[str, Entry]:
            store, wanted = sides[side]
            return {
                entry.path: entry for entry in scan_readable(store, "", wanted, denied[side].append)
            }

        at_once = 2 if any(store.supports("remote") for store, _ in sides) else 1
        self.wanted, self.present = in_parallel(listing, (0, 1), at_once)
        self.source_has_files = any(entry.kind != "directory" for entry in self.wanted.values())
        closed = {error.path or "": error.reason for error in (*denied[0], *denied[1])}
        # A closed directory that only the target has, such as `lost+found`, is simply left alone.
        self.left_out.update((path, why) for path, why in closed.items() if path in self.wanted)
        #: Target directories that cannot be removed, because they hold a path not to touch.
        self._occupied: set[str] = set()
        # A tree that was opened with `history=` keeps it under this name, maybe in the target.
        histories = [
            path
            for path in self.present.keys() - self.wanted.keys()
            if paths.name_of(path) == paths.SEPARATE_STATE_DIRECTORY
        ]
        self._drop_untouchable(guarded.plus(rules_for([*closed, *histories])), unseen)

    def _drop_untouchable(self, guarded: Rules, unseen: Rules) -> None:
        for path in self.wanted.keys() | self.present.keys():
            wanted, found = self.wanted.get(path), self.present.get(path)
            # On a side that does not list the path, it may be a hidden directory.
            as_directory = {each is None or each.kind == "directory" for each in (wanted, found)}
            if (
                paths.is_reserved(paths.name_of(path))
                or kind_of(wanted or found) == "other"
                or (guarded and any(guarded.matches(path, each) for each in as_directory))
                or (unseen and found and any(unseen.matches(path, each) for each in as_directory))
                or self._is_spared_log(path, guarded, unseen)
            ):
                self.wanted.pop(path, None)
                if self.present.pop(path, None):
                    self._occupied.update(paths.ancestors(path))

    def _is_spared_log(self, path: str, *untouchable: Rules) -> bool:
        """Whether this is the log of a database not to touch. It holds the newest transactions."""
        database = steady.database_of(path)
        if database is None or not any(rules.matches(database, False) for rules in untouchable):
            return False
        # A hidden database cannot be checked, so nothing that is named like its log is deleted.
        return path not in self.wanted or any(
            steady.is_database(store, database) for store in (self._source, self._store)
        )

    def removals(self, delete: bool) -> list[Edit]:
        """Return the edits that remove what the source lacks. Raise if a path is blocked."""
        edits = []
        # Where the target takes two spellings for one name, the old one has to go in any case.
        lacking = (path for path in self.present if path not in self.wanted)
        new = (path for path in self.wanted if path not in self.present)
        respelled = {
            old
            for old, path in spelling.respellings(self._store, (*lacking, *new))
            if path in self.wanted
        }
        for path, found in self.present.items():
            wanted = self.wanted.get(path)
            if wanted is None:
                if path in respelled or (delete and self._is_removable(found)):
                    edits.append(Edit.removing(found))
            elif (wanted.kind == "directory") != (found.kind == "directory"):
                if not delete:
                    error = IsDirectoryError if found.kind == "directory" else NotDirectoryError
                    reason = f"a {found.kind} is in the way; to replace it pass delete=True"
                    raise error(reason, path=path)
                if not self._is_removable(found):
                    reason = "a directory is in the way, and holds something hidden or protected"
                    raise AccessDeniedError(reason, path=path)
        return edits

    def database_logs(self, source: Adapter) -> dict[str, str]:
        """Return the target's files that belong to a SQLite file of the source, and that file."""
        return {
            path: database
            for path, found in self.present.items()
            if (database := steady.database_of(path) or "") in self.wanted
            and found.kind == self.wanted.get(path, found).kind == "file"
            and steady.is_database(source, database)
        }

    def _is_removable(self, found: Entry) -> bool:
        if found.kind != "directory":
            return True
        try:
            # The target's views refuse a mount point, or a directory that holds a hidden path.
            admit(self._store, [Intent(found.path, found, None)])
        except AccessDeniedError:
            return False
        return found.path not in self._occupied

    def directory_edits(self, edits: list[Edit]) -> list[Edit]:
        """Return edits for unchanged directories that `apply` has to look after.

        A read-only one must be made writable for `edits`, and an emptied one would vanish on S3.
        """
        filled = {paths.parent(path) for path in self.wanted}
        touched = {paths.parent(edit.path) for edit in edits} - {edit.path for edit in edits}
        return [
            Edit(
                path,
                Node.of(self.present[path]),
                Node("directory", attributes=Attributes(entry.mode)),
            )
            for path in touched & self.wanted.keys() & self.present.keys()
            if (entry := self.wanted[path]).kind == "directory"
            and (path not in filled or (entry.mode is not None and not entry.mode & 0o200))
        ]


class _Contents:
    """Compares and copies files. A comparison reads only versions that the memo lacks."""

    def __init__(
        self, source: Adapter, target: Adapter, memo: Memo, listed: dict[str, Entry]
    ) -> None:
        self._source = source
        self._target = target
        self._memo = memo
        self._listed = listed
        self._copier = copies.Copier(source, target, "mirror", self._send)
        self._started = time.time()
        #: For each file on its way: the source's entry, and its content id.
        self._sent: dict[str, tuple[Entry, bytes]] = {}
        #: Files that were deleted from the source after it was listed.
        self.gone: set[str] = set()

    def are_same(self, entry: Entry, found: Entry) -> bool:
        source, target, memo = self._source, self._target, self._memo
        if entry.kind != found.kind or (entry.kind == "file" and entry.size != found.size):
            return False
        if entry.kind == "symlink":
            return source.read_link(entry.path) == target.read_link(found.path)
        if entry.kind == "directory":
            return None in (entry.mode, found.mode) or self._have_same_attributes(entry, found)
        known = memo.content_if_copy(target, found, entry)
        if known and known in (UNREAD, memo.content_of(source, entry)):
            return True
        is_copy = known is not None
        with self._reading(entry.path):
            seen, content = self._hashed(source, entry)
        try:
            theirs, their_content = self._hashed(target, found)
        except (AccessDeniedError, ConflictError):
            return False
        if content != their_content or not (is_copy or self._have_same_attributes(seen, theirs)):
            return False
        if entry.version == seen.version:
            memo.note_copy(target, found, entry, self._started)
        return True

    def _have_same_attributes(self, entry: Entry, found: Entry) -> bool:
        """Compare what a copy is sure to be given. The owner is not, and time does not count."""
        with self._reading(entry.path):
            mine = self._source.attributes(entry, False)
        theirs = self._target.attributes(found, False)
        has_modes = entry.mode is not None
        if self._target.supports("metadata", found.path) and (
            mine.content_type not in (None, found.content_type)
            or not set(metadata.only(mine.extras)).issubset(theirs.extras or ())
        ):
            return False
        if found.mode is not None and not self._target.supports("visibility", found.path):
            # Of a mode, such a store keeps only whether a file is a program.
            return entry.kind != "file" or not ((mine.mode or found.mode) ^ found.mode) & 0o100
        if has_modes != (found.mode is not None) or mine.extras is None or theirs.extras is None:
            # The stores are of different kinds, and share only the mode besides.
            is_unknown = mine.mode is None or theirs.mode is None
            return is_unknown or theirs.mode == mode_without_acl(mine.mode or 0, mine.extras)
        if mine.mode != theirs.mode or not (has_modes or mine.content_type == theirs.content_type):
            return False
        mode = mine.mode or 0
        ignored = ("owner", OWN_EXTRA, *(["group"] if mode >> 3 & 0o7 == mode & 0o7 else []))
        differing = set(mine.extras).symmetric_difference(theirs.extras)
        return all(name.startswith(ignored) for name, _ in differing)

    def _hashed(self, store: Adapter, listed: Entry) -> tuple[Entry, bytes]:
        if (content := self._memo.content_of(store, listed)) not in (b"", UNREAD):
            return listed, content
        started = time.time()
        entry, data = steady.content(store, listed)
        content = Memo.shortened(content_id(data))
        if entry.version == listed.version:
            self._memo.note_content(store, listed, started, content)
        return entry, content

    @contextmanager
    def _reading(self, path: str) -> Iterator[None]:
        """As `reading`, but note a file that has been deleted since it was listed."""
        with reading(path):
            try:
                yield
            except (*ABSENT, IsDirectoryError, LinkMet):
                self.gone.add(path)
                raise

    def _send(self, store: Adapter, listed: Entry) -> tuple[Entry, Content]:
        started, path = time.time(), listed.path

        def done(entry: Entry, content: bytes) -> None:
            # A SQLite log fits only the state of its database that is being copied.
            database = self._listed.get(path.removesuffix("-wal").removesuffix("-journal"))
            if database is not None and database is not listed and database.kind == "file":
                steady.require_no_transaction(store, database)
            if entry.version == listed.version:
                self._memo.note_content(store, entry := listed, started, content)
            self._sent[path] = entry, content

        return copies.read_and_hash(store, listed, done, self._reading)

    def copy_of(self, entry: Entry) -> Node:
        with self._reading(entry.path):
            node = self._copier.copy_of(entry, entry.path)
        if (source := node.source) is None or (copy_in_store := source.copy) is None:
            return node

        def copy(path: str, options: WriteOptions) -> Entry | None:
            self._sent[path] = entry, UNREAD
            try:
                return copy_in_store(path, options)
            except ABSENT:
                return None

        return node._replace(source=Source(source.load, copy))

    def written(self, entry: Entry) -> None:
        if sent := self._sent.pop(entry.path, None):
            self._memo.note_copy(self._target, entry, sent[0], self._started)
            self._memo.note_content(self._target, entry, self._started, sent[1])
