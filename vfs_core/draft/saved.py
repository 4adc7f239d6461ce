"""`SavedOverlay`: an overlay whose stage is kept with the history, and shared between processes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from operator import attrgetter
from typing import Any, BinaryIO, NamedTuple, TypeVar

from vfs_core import paths
from vfs_core._support.concurrency import Lock, in_parallel
from vfs_core.adapter import PLAIN_WRITE, WHOLE_TREE, Content, ScanOptions, Write, WriteOptions
from vfs_core.draft.conflicts import held_before
from vfs_core.draft.contents import Bytes, Extended, chunks_in, joined, pieces_of
from vfs_core.draft.overlay import Overlay
from vfs_core.draft.stage import Slot, Stage, Staged
from vfs_core.entries import Attributes, Entry, Visibility
from vfs_core.errors import AccessDeniedError, ConflictError, LimitError, VFSError
from vfs_core.history import storage
from vfs_core.history.drafts import upkeep
from vfs_core.history.drafts.log import HEAD, DraftLog, PartWriter, ReplacedError, tries
from vfs_core.history.drafts.rows import Piece, Row
from vfs_core.history.undo.journal import Journal
from vfs_core.history.undo.lifecycle import recover_one
from vfs_core.operations.edits import SMALL_FILE, Node
from vfs_core.stack import Stack
from vfs_core.views.protocol import Intent, require_readable

_Result = TypeVar("_Result")

#: The overlays that the running call has brought up to date, and those that it is changing. They
#: are in the context rather than the thread, since a batch hands its work to other threads.
_current: ContextVar[tuple[SavedOverlay, ...]] = ContextVar("current", default=())
_changing: ContextVar[tuple[SavedOverlay, ...]] = ContextVar("changing", default=())
#: The ids of the recordings in which the running code has applied a draft.
_applied_in: ContextVar[tuple[str, ...]] = ContextVar("applied_in", default=())


class _Stored(NamedTuple):
    """Bytes that are in the draft's own parts."""

    log: DraftLog
    piece: Piece

    @property
    def size(self) -> int:
        return self.piece.size

    def open(self) -> BinaryIO:
        return self.log.open(self.piece)


class SavedOverlay(Overlay):
    """Catches up with `log` before each call, and stores each change before it returns.

    A change is staged in memory as in any draft. If another process has stored one first, it is
    taken back and staged again on top of theirs.
    """

    def __init__(self, base: Stack, log: DraftLog) -> None:
        super().__init__(base.files)
        self.log = log
        self._history = base.history()
        # A crashed apply is put back outside the recording that the base may be.
        files = base.journal.files if base.journal else base.files
        self._tree = base.tree._replace(files=files)
        #: Held while the log is used. It is always taken before `lock`.
        self._turn = Lock()
        #: The staged paths that were loaded from the log.
        self._shown: set[str] = set()
        #: The content that this overlay's apply replaced. If the apply is put back, the files get
        #: new versions, and this shows that they are unchanged.
        self._held_before: dict[Entry | None, Node] = {}

    # Catching up.

    @contextmanager
    def current(self) -> Iterator[None]:
        if self in _current.get():
            yield
            return
        with self._turn:
            self._catch_up()
        with self._among(_current):
            yield

    @contextmanager
    def standing_still(self) -> Iterator[None]:
        with self._turn, self.current(), self.lock:
            yield

    @contextmanager
    def _among(self, variable: ContextVar[tuple[SavedOverlay, ...]]) -> Iterator[None]:
        token = variable.set((*variable.get(), self))
        try:
            yield
        finally:
            variable.reset(token)

    def _catch_up(self) -> None:
        log = self.log
        try:
            log.refresh()
            while log.head.applying and self._settle(log.head.applying):
                if log.head.applying:
                    log.refresh()
        finally:
            self._show()

    def _show(self) -> None:
        """Make the stage agree with the log, at the paths that have changed in either."""
        log, stage = self.log, self.stage
        with self.lock:
            for path in sorted(log.touched | stage.changed):
                if row := log.rows.get(path):
                    stage.restore(path, self._slot(row))
                    self._shown.add(path)
                    if row.parent:
                        stage.seen.setdefault(row.parent.path, row.parent)
                else:
                    # Dropping a change that failed must keep the version that was read before it.
                    stage.forget(path, keeps_seen=path not in self._shown)
                    self._shown.discard(path)
            log.touched.clear()
            stage.changed.clear()

    def _slot(self, row: Row) -> Slot:
        staged = None
        if row.entry and (node := row.node):
            content: Bytes | None = None
            if row.pieces:
                content = joined([_Stored(self.log, piece) for piece in row.pieces])
                content = Extended(self.base, row.start, content) if row.start else content
            attributes = None if row.is_only_moved else node.attributes
            target = paths.decode(node.content) if node.kind == "symlink" else ""
            staged = Staged(row.entry, attributes, content, target, row.origin)
        original = row.original and _Stored(self.log, row.original)
        return Slot(staged, row.seen, row.visibility, row.was_removed, row.held, original)

    # Changing.

    def atomically(self, step: Callable[[], _Result]) -> _Result:
        if self in _changing.get():
            return super().atomically(step)
        return self._change(partial(super().atomically, step))

    def _change(
        self, step: Callable[[], _Result], options: WriteOptions = PLAIN_WRITE, **fields: Any
    ) -> _Result:
        """Run `step`, and store what it has staged along with these `fields` of the head."""
        log, tried = self.log, tries()
        writer = PartWriter(log, "", options)
        stored: dict[Bytes, Piece] = {}
        while True:
            is_fresh = not next(tried) and self in _current.get()
            with self._turn:
                if not self._may_change(is_fresh):
                    continue
                if writer.epoch != log.head.epoch:
                    writer.abandon()
                    writer, stored = PartWriter(log, log.head.epoch, options), {}
                try:
                    with self._among(_current), self._among(_changing):
                        result = step()
                    if self._store(writer, stored, fields):
                        return result
                except ReplacedError:
                    continue  # The step read bytes that another change has just merged away.
                except LimitError:
                    writer.abandon()
                    raise
                finally:
                    self._show()

    def _stage(
        self, path: str, found: Entry | None, staged: Staged | None, parent_mode: int | None = None
    ) -> None:
        old = self.stage.staged.get(self.stage.spelled(path))
        if old and old.origin and old.origin.path != path:
            # A wider view may have moved it here from where this one may change nothing.
            try:
                self.admit([Intent(old.origin.path, None, None)])
            except AccessDeniedError:
                raise AccessDeniedError(path=path) from None
        super()._stage(path, found, staged, parent_mode)

    def _may_change(self, is_fresh: bool) -> bool:
        """Catch up, and return false if the change must wait for an apply to end."""
        if not self.log.state.supports("write"):
            raise AccessDeniedError("the filesystem is read-only")
        if not is_fresh:
            self._catch_up()
        if self.log.head.applying in _applied_in.get():
            raise ConflictError("the draft was applied in a recording, which must end first")
        return self.log.head.applying is None

    def _store(
        self, writer: PartWriter, stored: dict[Bytes, Piece], fields: dict[str, Any]
    ) -> bool:
        log, stage = self.log, self.stage
        if not stage.changed and not fields:
            return True

        def kept(content: Bytes) -> Piece:
            if isinstance(content, _Stored) and content.log is log:
                return content.piece
            if content not in stored:
                stored[content] = writer.put(chunks_in(content), content.size)
            return stored[content]

        def row(path: str) -> Row | None:
            return _row(stage, path, kept) if path in stage.staged else None

        # On S3, each moved file takes a request for its content type.
        moved = (each for path in stage.changed if (each := stage.staged.get(path)))
        typed = [each.entry for each in moved if each.attributes is None]
        deque(in_parallel(attrgetter("content_type"), typed, self.concurrency), maxlen=0)
        rows = {path: row(path) for path in sorted(stage.changed)}
        return log.commit(log.head._replace(is_copy=False, **fields), rows, writer)

    def replace_with(self, stage: Stage, note: object) -> None:
        """Make this draft a copy of `stage`, which has the same base."""

        def copy() -> None:
            for path in list(self.stage.staged):
                self.stage.forget(path)
            self.stage.seen.update(stage.seen)
            for path in stage.staged:
                self.stage.restore(path, stage.slot(path))

        self._change(copy, note=note)

    def erase(self) -> None:
        """Delete a draft that cannot be read. The head goes first, which leaves it empty."""
        log = self.log
        with self._turn:
            storage.remove(log.state, [log.path_of(HEAD)])
            self._catch_up()
        upkeep.remove_unused(DraftLog(log.state, log.directory))

    def discard(self, choose: Callable[[], set[str]]) -> None:
        def forget() -> None:
            for path in choose():
                self.stage.forget(path)

        # It is exempt from the quota, so that a full history can be emptied.
        self._change(forget, storage.UPKEEP, **({"note": None} if self.log.head.note else {}))

    # Applying. The head names the undo record before the base is touched, so whoever comes next
    # can tell from that record whether the changes have landed. Until then, changes wait.

    def begin_apply(
        self, journal: Journal, choose: Callable[[], set[str]], is_joined: bool
    ) -> set[str]:
        """Lock the draft for an apply in the recording of `journal`. Return the chosen paths.

        A recording that `is_joined` may succeed although the apply fails. So there the paths are
        named only once they have landed, by `note_landed`.
        """
        log, tried = self.log, tries()
        while True:
            is_fresh = not next(tried)
            is_again = log.head.applying == journal.id
            if is_again and not is_fresh:
                self._catch_up()
            elif not is_again and not self._may_change(is_fresh):
                continue
            try:
                chosen = choose()
                named = log.head.chosen if is_joined else tuple(sorted(chosen))
                writer = PartWriter(log, log.head.epoch, storage.UPKEEP)
                if self._store(writer, {}, {"applying": journal.id, "chosen": named}):
                    break
            finally:
                self._show()
        if not is_again:
            _applied_in.set((*_applied_in.get()[-7:], journal.id))
            journal.on_end.append(partial(self._end_apply, journal))
        return chosen

    def note_landed(self, journal: Journal, chosen: set[str]) -> None:
        log = self.log
        for _ in log.turns(is_fresh=True):
            if log.head.applying != journal.id:
                raise ConflictError("the apply was silent for so long that it was taken for dead")
            if log.commit(log.head._replace(chosen=(*log.head.chosen, *sorted(chosen))), {}):
                return

    def note_held(self, held: dict[str, Node]) -> None:
        self._held_before = {self.stage.seen[p]: held[p] for p in held} | self._held_before

    def take_back(self, journal: Journal, chosen: set[str]) -> None:
        """Note that `chosen` has been put back, within a recording that goes on."""
        log = self.log
        for _ in log.turns():
            if log.head.applying != journal.id:
                break
            rest = tuple(path for path in log.head.chosen if path not in chosen)
            head = log.head._replace(chosen=rest, applying=journal.id if rest else None)
            if log.commit(head, self._with_held({})):
                break
        self._show()

    def hide_applied(self, chosen: Iterable[str]) -> None:
        """Stop showing changes that have landed, although the log still has them."""
        with self.lock:
            for path in chosen:
                self.stage.forget(path)
            self.stage.changed.clear()

    def _end_apply(self, journal: Journal) -> None:
        # If the store is failing, the next call settles it.
        with suppress(VFSError), self._turn:
            if journal.is_done and self.log.head.applying == journal.id and self._close_apply(None):
                self._show()
                return
            self._catch_up()
            # Another process may have settled it first, and could not store `_held_before`.
            for _ in self.log.turns() if self._held_before else ():
                if not (rows := self._with_held({})) or self.log.commit(self.log.head, rows):
                    self._held_before = {}
                    break

    def _settle(self, undo_id: str) -> bool:
        """Act on the outcome of an apply. Return false if it has none yet, or this view cannot."""
        log, undo = self.log, self._history.undo
        record = undo.read_if_sound(undo.files_of(undo_id))
        outcome = record.outcome if record and record.id == undo_id else "put back"
        chosen = log.head.chosen
        if outcome == "open":
            return False
        if not log.state.supports("write"):
            if outcome == "done":
                self._show()
                self.hide_applied(chosen)
            return False
        held = {}
        if record and outcome == "interrupted":
            try:
                if not recover_one(self._tree, undo, record):
                    return True
            except AccessDeniedError:
                return False
            # A record forgets a move once it has been put back. A move destroys nothing, so it
            # can be made again without knowing the content.
            moved = (row.origin for row in log.rows.values() if row.is_only_moved)
            held = {each.path: Node.of(each) for each in moved if each and each.kind == "file"}
            held |= held_before(record.edits)
        self._close_apply(None if outcome == "done" else held)
        return True

    def _close_apply(self, held: dict[str, Node] | None) -> bool:
        """Drop the rows that were applied. With `held`, they were put back and stay."""
        log, chosen = self.log, self.log.head.chosen
        head = log.head._replace(applying=None, chosen=())
        if held is not None:
            rows: dict[str, Row | None] = {**self._with_held(held)}
        elif log.rows.keys() <= set(chosen):
            head, rows = head._replace(parts=(), note=None), {}
        else:
            rows = dict.fromkeys(chosen)
        log.touched.update(chosen)
        if is_stored := log.commit(head, rows):
            self._held_before = {}
        return is_stored

    def _with_held(self, held: dict[str, Node]) -> dict[str, Row]:
        """Return the rows whose `held` can now be filled in, from `held` or `_held_before`."""
        found = (
            (path, row, self._held_before.get(row.seen) or held.get(path))
            for path, row in self.log.rows.items()
            if row.seen and not row.held
        )
        return {path: row._replace(held=node) for path, row, node in found if node}

    # The adapter's methods, each of which starts from what is stored now.

    def _lookup_unless_link(self, path: str) -> Staged | None:
        staged = super()._lookup_unless_link(path)
        if staged and staged.origin and staged.origin.path != path:
            try:
                require_readable(self.base, staged.origin.path)
            except AccessDeniedError:
                raise AccessDeniedError(path=path) from None
        return staged

    def stat(self, path: str) -> Entry:
        with self.current():
            since = self.stage.forgotten
            return self._looked_at(super().stat(path), since, is_read=False)

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        while True:
            with suppress(ReplacedError), self.current():
                since = self.stage.forgotten
                entry, reader = super().open(path)
                return self._looked_at(entry, since), reader
            self._catch_up_again()

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        while True:
            with suppress(ReplacedError), self.current():
                since = self.stage.forgotten
                entry, data = super().read(path, offset, length)
                return self._looked_at(entry, since), data
            self._catch_up_again()

    def _catch_up_again(self) -> None:
        if self in _changing.get():
            raise ReplacedError("someone changed the draft while it was being read")
        with self._turn:
            self._catch_up()

    def _looked_at(self, entry: Entry, since: int, is_read: bool = True) -> Entry:
        """Make this read the one that conflicts are judged by: a saved draft lasts for days."""
        stage = self.stage
        if (is_read or entry.kind == "directory") and stage.seen.get(entry.path, entry) != entry:
            with self.lock:
                # If a change has been dropped meanwhile, `entry` may be that one, not the base's.
                is_staged = stage.key(entry.path) is not None or entry.path in stage.changed
                if not is_staged and stage.forgotten == since:
                    stage.forget(entry.path)
                    stage.changed.discard(entry.path)
                    stage.seen[entry.path] = entry
        return entry

    def scan(self, path: str, options: ScanOptions = WHOLE_TREE) -> Iterator[Entry]:
        with self.current():
            return super().scan(path, options)

    def get_visibility(self, path: str) -> Visibility:
        with self.current():
            return super().get_visibility(path)

    def read_link(self, path: str) -> str:
        with self.current():
            return super().read_link(path)

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        with self.current():
            return super().write(path, content, options)

    def append(self, path: str, data: bytes) -> Entry | None:
        with self.current():
            if (found := self._found(path)) is None:
                return None
            # The base's small file is copied, so that it can be read and merged whatever the base
            # does later.
            is_copied = found.size <= SMALL_FILE and self._lookup(path) is None
            return None if is_copied else super().append(path, data)

    def write_many(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        return self._batch(partial(super().write_many, writes), len(writes))

    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        return self._batch(partial(super().delete_many, entries), len(entries))

    def remove_directories(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        return self._batch(partial(super().remove_directories, entries), len(entries))

    def _batch(self, work: Callable[[], Sequence[_Result]], count: int) -> Sequence[Any]:
        """Store a whole batch as one change."""
        try:
            return self._change(work) if count else ()
        except VFSError as error:
            return [error] * count


def _row(stage: Stage, path: str, kept: Callable[[Bytes], Piece]) -> Row:
    staged, seen, visibility, was_removed, held, original = stage.slot(path)
    parent = stage.seen.get(paths.parent(path))
    row = Row(seen, parent, held=held, was_removed=was_removed, visibility=visibility)
    if staged is None:
        return row
    if original and staged.content:
        piece = kept(original)
        row = row._replace(held=Node("file", piece.size, piece.content), original=piece)
    entry, content, start = staged.entry, staged.content, None
    node = Node(entry.kind, 0, paths.encode(staged.target), staged.attributes or Attributes())
    if isinstance(content, Extended):
        start, content = content.start, content.added
    if content is not None:
        row = row._replace(pieces=tuple(map(kept, pieces_of(content))))
    is_only_moved = staged.attributes is None
    return row._replace(
        entry=entry, origin=staged.origin, start=start, node=node, is_only_moved=is_only_moved
    )
