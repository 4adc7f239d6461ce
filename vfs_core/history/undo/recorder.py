"""`Recorder`: the view behind `Filesystem.recording`.

An append is recorded as the bytes that it adds, and a truncation as those that it cuts off. A move
is recorded as a move, after a delete if it replaces a file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import copy_context
from functools import partial
from itertools import chain

from vfs_core import paths
from vfs_core._support.changes import Changes, Mark
from vfs_core._support.concurrency import attempts, outcome_of
from vfs_core._support.readers import read_fully
from vfs_core.adapter import (
    PLAIN_WRITE,
    Adapter,
    Content,
    Write,
    WriteOptions,
    expecting,
    find,
    mode_for,
    require_replaceable,
)
from vfs_core.entries import Attributes, Entry, Visibility, kind_of, mode_with
from vfs_core.errors import (
    AccessDeniedError,
    AlreadyExistsError,
    ConflictError,
    NotDirectoryError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    VFSError,
)
from vfs_core.history.undo import planner
from vfs_core.history.undo.journal import Journal
from vfs_core.history.undo.steps import KEPT_ANYWAY, Steps, new_directory, or_raise
from vfs_core.operations import copies, files, spelling, steady
from vfs_core.operations.apply import admitted, apply
from vfs_core.operations.content import ContentHasher, content_id
from vfs_core.operations.edits import SMALL_FILE, Edit, Node, whole_if_small
from vfs_core.operations.landing import ApplyOptions
from vfs_core.operations.merge import MAX_MERGE_BYTES
from vfs_core.views.base import View
from vfs_core.views.protocol import Intent, admit


class Recorder(View, fast_reads=True):
    """Writes each change to the journal before making it, so that it can be undone."""

    def __init__(self, journal: Journal) -> None:
        super().__init__(journal.files)
        self._journal = journal
        self._steps = Steps(journal)
        self._saver = self._steps.saver
        #: A directory is often looked for just before it is made, and on S3 that is two requests.
        self._last_missing: str | None = None
        #: On S3: directories that the caller asked for, and that exist only through their files.
        self._unmarked: set[str] = set()

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        entry, data = self.inner.read(path, offset, length)
        self._saver.note_read(entry, data)
        return entry, data

    def stat(self, path: str) -> Entry:
        try:
            return self.inner.stat(path)
        except NotFoundError:
            self._last_missing = path
            raise

    def changed_since(self, mark: Mark | None) -> Changes:
        return self.inner.changed_since(mark)

    def admit(self, intents: Sequence[Intent]) -> None:
        admit(self.inner, intents)
        replaced = [each.found for each in intents if each.found is not None]
        for entry in replaced:
            if entry.kind == "other":
                reason = "this could not be saved for undo"
                raise UnsupportedError(reason, path=entry.path, about_history=True)
        if replaced:
            largest = max(replaced, key=lambda entry: entry.size)
            self._journal.require_room(sum(entry.size for entry in replaced), largest.path)

    # Writing.

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        if not isinstance(content, bytes):
            return self._write_stream(path, content, options)
        return or_raise(self.write_many([Write(path, content, options)])[0])

    def write_many(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        outcomes: dict[int, Entry | VFSError] = {}
        waiting = list(range(len(writes)))
        with self._steps.changing():
            for _ in attempts(files.CONTENTION_SECONDS):
                tried = self._try_writes([writes[index] for index in waiting])
                outcomes.update(zip(waiting, tried, strict=True))
                # Retry unconditional writes whose file changed between being saved and written.
                waiting = [
                    index
                    for index in waiting
                    if isinstance(outcomes[index], ConflictError | AlreadyExistsError)
                    and not writes[index].options.is_conditional
                ]
                if not waiting:
                    break
        return [outcomes[index] for index in range(len(writes))]

    def _try_writes(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        def save(write: Write) -> Edit:
            return self._save_for_write(write.path, len(write.data), write.options)

        def land(ready: Sequence[tuple[Write, Edit]]) -> Sequence[Entry | VFSError]:
            edits, conditional = [], []
            for (path, data, options), saved in ready:
                edits.append(self._with_result(saved, content_id(data), len(data), options))
                self._saver.keep_result(saved, data)
                conditional.append(Write(path, data, self._conditional(saved, options)))
            return self._steps.land(edits, partial(self.inner.write_many, conditional), False)

        return self._steps.save_and_land(writes, save, land)

    def _write_stream(self, path: str, chunks: Iterable[bytes], options: WriteOptions) -> Entry:
        announced: list[range] = []

        def announced_at_the_end(saved: Edit) -> Iterator[bytes]:
            # The new hash is known only after the last chunk, but that is before publishing.
            hasher, kept = ContentHasher(), bytearray()
            room = MAX_MERGE_BYTES if self._saver.wants_result(saved) else -1
            for chunk in hasher.passing(chunks):
                kept += chunk if hasher.size <= room else b""
                yield chunk
            if hasher.size <= room:
                self._saver.keep_result(saved, bytes(kept))
            edit = self._with_result(saved, hasher.digest(), hasher.size, options)
            announced.append(self._steps.announce([edit], quota_exempt=False))

        with self._steps.changing():
            saved = self._save_for_write(path, 0, options)
            conditional = self._conditional(saved, options)
            outcome = outcome_of(self.inner.write)(path, announced_at_the_end(saved), conditional)
            for numbers in announced:
                self._steps.settle(numbers, [outcome])
        if isinstance(outcome, AlreadyExistsError) and options.overwrite:
            raise ConflictError("created by someone else during the write", path=path)
        return or_raise(outcome)

    def _save_for_write(self, path: str, size: int, options: WriteOptions) -> Edit:
        def check(found: Entry | None) -> None:
            judged = options._replace(if_version=None) if self._store_judges(found) else options
            require_replaceable(self.inner, path, found, judged)
            admit(self.inner, [Intent.to_write(path, found, size, options)])

        return self._saver.save(path, if_version=options.if_version, check=check)

    def _conditional(self, saved: Edit, options: WriteOptions) -> WriteOptions:
        """Return `options` for a write that may replace only what has been saved."""
        if options.if_version is not None and self.supports("conditional_write", saved.path):
            return options
        return expecting(self.inner, saved.path, saved.found, options)

    def _with_result(self, saved: Edit, content: bytes, size: int, options: WriteOptions) -> Edit:
        """Return `saved`, with what a write of that content with `options` is expected to leave."""
        path, old = saved.path, saved.before.attributes if saved.before else Attributes()
        if self.supports("modes", path):
            mode = mode_for(self, "file", path, old.mode if options.mode is None else options.mode)
            extras = (
                None if old.extras is options.extras is None else options.extras_over(old.extras)
            )
            attributes = Attributes(mode_with(mode or 0, options.visibility), extras=extras)
        else:
            visibility = options.visibility if options.visibility == "public" else None
            attributes = Attributes(visibility=visibility, extras=options.extras_over(()))
        return saved._replace(after=Node("file", size, content, attributes))

    def _store_judges(self, found: Entry | None) -> bool:
        """Whether to leave a caller's `if_version` to the store, although `found` has another.

        On disk, a change to one hard link gives the others new versions, and only the store knows.
        """
        if found is None or not self.supports("conditional_write", found.path):
            return False
        return steady.changes_in_place(found)

    # Changing a file in place.

    def append(self, path: str, data: bytes) -> Entry | None:
        with self._steps.changing():
            return _append(self._steps, path, data)

    def truncate(self, path: str, size: int, if_version: str) -> Entry | None:
        with self._steps.changing():
            return _truncate(self._steps, path, size, if_version)

    # Moving and deleting.

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        with self._steps.changing():
            if is_moved := _move(self._steps, source, path, overwrite):
                self._unmarked -= {e for e in self._unmarked if paths.is_within(e, source)}
                self._keep_directories([source])
            return is_moved

    def delete(self, path: str, if_version: str | None = None) -> None:
        for _ in attempts(files.CONTENTION_SECONDS):
            try:
                error = self.delete_many([Entry(path, "file", version=if_version or "")])[0]
            except AccessDeniedError:
                # `admit` cannot tell this from the removal of a directory, such as a mount point.
                if (found := find(self.inner, path)) and found.kind == "directory":
                    self.inner.delete(path, if_version)  # It refuses.
                raise
            if if_version is not None or not isinstance(error, ConflictError):
                break
        or_raise(error)

    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        def save(listed: Entry) -> Edit:
            saved = self._saver.save(
                listed.path, is_small=listed.size <= SMALL_FILE, quota_exempt=True
            )
            if (found := saved.found) is None:
                raise NotFoundError(path=listed.path)
            if listed.version not in ("", found.version) and not self._store_judges(found):
                raise ConflictError(path=listed.path)
            return saved

        def land(ready: Sequence[tuple[Entry, Edit]]) -> Sequence[VFSError | None]:
            found = [listed if listed.version else saved.found or listed for listed, saved in ready]
            return self._steps.land(
                [e for _, e in ready], partial(self.inner.delete_many, found), True
            )

        with self._steps.changing():
            admit(self.inner, [Intent(entry.path, None, None) for entry in entries])
            outcomes = self._steps.save_and_land(entries, save, land)
            self._keep_directories(entry.path for entry in entries)
            return outcomes

    # Directories, links and attributes.

    def make_directory(self, path: str, mode: int | None = None) -> None:
        self.make_directories({path: mode})

    def make_directories(self, modes: Mapping[str, int | None]) -> None:
        with self._steps.changing():
            admit(self.inner, [Intent(path, None, "directory") for path in modes])
            missing, self._last_missing = self._last_missing, None
            missing = (
                missing if missing and self.supports("implicit_directories", missing) else None
            )
            found = {path: None if path == missing else find(self.inner, path) for path in modes}
            new = [path for path in modes if found[path] is None]
            # Making one that is already there would add a marker, which no undo could remove.
            there = {
                path
                for path, entry in found.items()
                if kind_of(entry) == "directory" and self.supports("implicit_directories", path)
            }
            self._unmarked |= there
            if new:
                # These stay uncertain, like new parents. Undo ignores that flag for a directory.
                self._steps.announce(
                    [new_directory(self.inner, path, modes[path]) for path in new], False
                )
            self.inner.make_directories({p: mode for p, mode in modes.items() if p not in there})

    def _keep_directories(self, above: Iterable[str]) -> None:
        """Make those that the caller has asked for, if they have gone with their last file."""
        if self._unmarked and (emptied := self._unmarked & paths.all_ancestors(above)):
            self._unmarked -= emptied
            self.make_directories(dict.fromkeys(sorted(emptied)))

    def remove_directory(self, path: str) -> None:
        if (entry := self.inner.stat(path)).kind != "directory":
            raise NotDirectoryError(path=path)
        or_raise(self.remove_directories([entry])[0])

    def remove_directories(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        with self._steps.changing():
            edits = [Edit(entry.path, self._saver.directory(entry), None) for entry in entries]
            act = partial(self.inner.remove_directories, entries)
            outcomes = self._steps.land(edits, act, quota_exempt=True) if entries else ()
            self._unmarked.difference_update(entry.path for entry in entries)
            self._keep_directories(entry.path for entry in entries)
            return outcomes

    def make_link(self, path: str, target: str) -> Entry:
        with self._steps.changing():
            if find(self.inner, path) is not None:
                raise AlreadyExistsError(path=path)
            if not target or "\0" in target:
                return self.inner.make_link(path, target)  # It refuses.
            edit = Edit(path, None, Node("symlink", len(raw := paths.encode(target)), raw))
            return self._steps.land_one(edit, lambda: self.inner.make_link(path, target))

    def set_mode(self, path: str, mode: int) -> None:
        self._set(path, lambda old: old.but(mode=mode), partial(self.inner.set_mode, path, mode))

    def set_visibility(self, path: str, visibility: Visibility) -> None:
        def changed(old: Node) -> Node:
            if self.supports("modes", path):
                return old.but(mode=mode_with(old.mode or 0, visibility, old.kind))
            return old.but(visibility="public" if visibility == "public" else None)

        self._set(path, changed, partial(self.inner.set_visibility, path, visibility))

    def set_attributes(self, path: str, attributes: Attributes) -> None:
        given = {name: value for name, value in attributes._asdict().items() if value is not None}
        act = partial(self.inner.set_attributes, path, attributes)
        self._set(path, lambda old: old.but(**given), act, of_links=True)

    def _set(
        self,
        path: str,
        changed: Callable[[Node], Node],
        act: Callable[[], None],
        of_links: bool = False,
    ) -> None:
        with self._steps.changing():
            entry = self.inner.stat(path)
            if entry.kind == "symlink" and not of_links:
                raise self.inner.link_met(path)
            admit(self.inner, [Intent(path, entry, entry.kind, entry.size)])
            if entry.kind == "directory":
                saved = Edit(path, self._saver.directory(entry), None)
            else:
                saved = self._saver.save(path)

            def changed_entry() -> Entry | None:
                act()
                return find(self.inner, path) if self.supports("modes", path) else None

            edit = saved._replace(after=saved.before and changed(saved.before))
            self._steps.land_one(edit, changed_entry)


def _append(steps: Steps, path: str, data: bytes) -> Entry | None:
    """As `Adapter.append`, but rewrite the file if the store cannot add to it in place."""
    data = bytes(data)
    for _ in attempts(files.CONTENTION_SECONDS):
        try:
            return _try_to_append(steps, path, data) if data else steps.store.append(path, data)
        except NotFoundError:
            return None
        except ConflictError:
            continue
    raise ConflictError("others kept changing the file first", path=path)


def _try_to_append(steps: Steps, path: str, data: bytes) -> Entry:
    store, journal = steps.store, steps.journal
    entry, reader = store.open(path)
    with reader:
        admit(store, [Intent(path, entry, "file", entry.size + len(data))])
        before = Node("file", entry.size, b"", store.attributes(entry))
        after = before._replace(size=entry.size + len(data))
        old = read_fully(reader, entry.size) if entry.size <= KEPT_ANYWAY else None
        content, size = journal.save(data, len(data), False)
        edit = unsaved = Edit(path, before, after, appended=Node("file", size, content))
        if old is not None:
            edit = edit._replace(
                before=before._replace(content=journal.save(old, len(old), False)[0]),
                after=after._replace(content=content_id(old + data)),
                saved=True,
            )

        def extend() -> Entry:
            if extended := store.append(path, data):
                return extended
            chunks = chain(files.stream(entry, reader) if old is None else [old], [data])
            options = files.rewriting(store, entry, before.attributes)
            return store.write(path, whole_if_small(after.size, chunks), options)

        numbers = steps.announce([edit], False)
        steps.settle(numbers, [outcome := outcome_of(extend)()])
    result = or_raise(outcome)
    if result.size != after.size:
        # Another program added to the file first.
        before, after = (before._replace(size=result.size - each) for each in (len(data), 0))
        journal.landed(numbers[0], result, unsaved._replace(before=before, after=after))
    return result


def _truncate(steps: Steps, path: str, size: int, if_version: str) -> Entry:
    """As `Adapter.truncate`, but rewrite the file if the store cannot cut it in place."""
    store, journal = steps.store, steps.journal
    entry, reader = store.open(path)
    with reader:
        if entry.size <= size or (
            entry.version != if_version and not steady.changes_in_place(entry)
        ):
            raise ConflictError(path=path)
        admit(store, [Intent(path, entry, "file", size)])
        before = Node("file", entry.size, b"", store.attributes(entry))
        if entry.size <= KEPT_ANYWAY:
            old = read_fully(reader, entry.size)
            saved = before._replace(content=journal.save(old, len(old), False)[0])
            edit = Edit(
                path, saved, before._replace(size=size, content=content_id(old[:size])), saved=True
            )
        else:
            journal.require_room(length := entry.size - size, path)
            tail = whole_if_small(length, files.stream(entry, reader, offset=size))
            cut = Node("file", length, journal.save(tail, length, False)[0])
            edit = Edit(path, before, before._replace(size=size), appended=cut)

    def shorten() -> Entry:
        if shortened := store.truncate(path, size, if_version):
            return shortened
        kept = whole_if_small(size, files.stream(*store.open(path), length=size))
        options = files.rewriting(store, entry, before.attributes)._replace(if_version=if_version)
        return store.write(path, kept, options)

    return steps.land_one(edit, shorten)


def _move(steps: Steps, source: str, path: str, overwrite: bool) -> bool:
    """As `Adapter.move`, but copy and delete if the store cannot rename."""
    store = steps.store
    if not copies.is_one_place(store, source, path):
        return False
    top = store.stat(source)
    is_respelling = spelling.is_respelling(store, source, path)
    if (found := None if is_respelling else find(store, path)) is not None:
        if not overwrite:
            raise AlreadyExistsError(path=path)
        if "directory" in (top.kind, found.kind):
            return False
    # This only asks whether the paths may change. A quota counts new parents as the move lands.
    admit(store, [Intent(source, None, None), Intent(path, None, None)])
    contents = copies.with_everything_below(store, top)
    replaced = [] if found is None else [steps.saver.save(path)]
    found = replaced[0].found if replaced else None
    edits = [*(replaced if found else ()), *steps.saver.moves(contents, path)]
    numbers = steps.announce(edits, quota_exempt=False)
    outcome = outcome_of(store.move)(source, path, False)
    if found is not None and isinstance(outcome, AlreadyExistsError):
        return _move_over(steps, numbers, contents, found)
    if outcome is False and is_respelling:
        steps.settle(numbers, [UnsupportedError()] * len(numbers))
        return False
    return _finish(steps, numbers, _or_copy(store, outcome, contents, path, found))


def _move_over(steps: Steps, numbers: range, contents: Sequence[Entry], found: Entry) -> bool:
    # A rename cannot be made conditional, so it must not replace what may have changed.
    store, journal = steps.store, steps.journal
    if (error := store.delete_many([found])[0]) is not None:
        return _finish(steps, numbers, error)
    steps.settle(numbers[:1], [None])
    outcome = outcome_of(store.move)(contents[0].path, found.path, False)
    outcome = _or_copy(store, outcome, contents, found.path, None)
    if isinstance(outcome, VFSError) and not isinstance(outcome, StorageError):
        # A move that is refused must leave the file that it was to replace.
        deletion = journal.record("interrupted")._replace(edits=[journal.edits[numbers[0]]])
        reversal = planner.plan(store, journal.log, [deletion])
        apply(store, reversal.edits, ApplyOptions(quota_exempt=True))
        if not reversal.conflicts:
            journal.void(numbers[0])
    return _finish(steps, numbers[1:], outcome)


def _or_copy(
    store: Adapter,
    renamed: bool | VFSError,
    contents: Sequence[Entry],
    path: str,
    found: Entry | None,
) -> bool | VFSError:
    """Return `renamed`, or move by copying if it is false. A failure part-way is raised."""
    if renamed is not False:
        return renamed
    options = ApplyOptions(whole_directories=True, workers=files.readers(store))
    # A quota remembers one plan for each context, and this move may be a step of a larger one.
    context = copy_context()
    try:
        plan = copies.plan_copy(store, contents, store, path, found, True, "move")
        context.run(admitted, store, plan, options)
    except VFSError as refusal:
        return refusal
    context.run(apply, store, plan, options)
    return True


def _finish(steps: Steps, numbers: range, outcome: bool | VFSError) -> bool:
    steps.settle(numbers, [outcome] * len(numbers))
    return or_raise(outcome)
