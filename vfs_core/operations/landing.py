"""Landing edits that need no rename: directories, then files and links, then deletes.

A path is changed only if it still holds what the planner found there; otherwise that is a
`ConflictError`. Links are never followed. Deletes come last unless they block a write, so a failure
part-way leaves extra files rather than missing ones.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel, outcome_of
from vfs_core._support.readers import metered
from vfs_core.adapter import (
    PLAIN_WRITE,
    Adapter,
    LinkMet,
    Write,
    WriteOptions,
    chunks_of,
    expecting,
)
from vfs_core.entries import Attributes, Entry, Progress, mode_without_acl
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    ConflictError,
    InvalidPathError,
    IsDirectoryError,
    NotEmptyError,
    NotFoundError,
    UnsupportedError,
    VFSError,
)
from vfs_core.operations import files
from vfs_core.operations.edits import SMALL_FILE, Edit, Node, whole_if_small
from vfs_core.views.protocol import QuotaExempt

_BATCH_BYTES = 16 * 2**20
_BATCH_FILES = 1000

_Item = TypeVar("_Item")


class UnreadableError(ConflictError):
    """The source of one planned file cannot be read at one version."""


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Raise `UnreadableError` for what keeps the one file `path` from being read."""
    try:
        yield
    except (*ABSENT, IsDirectoryError, LinkMet, AccessDeniedError, ConflictError) as error:
        raise UnreadableError(error.reason, path=path) from error


class ApplyOptions(NamedTuple):
    """How a list of edits is applied."""

    #: A directory that is to be removed but is not empty is an error, rather than left in place.
    whole_directories: bool = False
    #: Write files even if their paths have changed since they were planned.
    unconditional: bool = False
    #: No quota refuses the edits.
    quota_exempt: bool = False
    #: How many files to load at once.
    workers: int = 1
    progress: Callable[[Progress], object] | None = None
    #: Called with each new file and link.
    on_written: Callable[[Entry], object] | None = None
    #: If given, a path that cannot be handled is added to it with the reason, and the rest goes on.
    left_out: dict[str, str] | None = None
    #: Paths whose old file is deleted first, so that the new one inherits nothing from it.
    anew: Container[str] = ()

    def pass_over(self, path: str, error: VFSError) -> None:
        """Note that `error` stopped the edit of `path`. Raise it if it must stop them all."""
        concerns_one_path = (AccessDeniedError, InvalidPathError, UnsupportedError, UnreadableError)
        if self.left_out is None or error.about_history or not isinstance(error, concerns_one_path):
            raise error
        self.left_out[path] = error.reason

    def is_left_out(self, path: str) -> bool:
        if not self.left_out:
            return False
        return path in self.left_out or not self.left_out.keys().isdisjoint(paths.ancestors(path))


def land(store: Adapter, edits: Sequence[Edit], options: ApplyOptions) -> None:
    """Land `edits`, which the store has admitted and which are in path order."""
    in_the_way, leaving = _removals(edits, options.anew)
    # Deletes come last, so the writes may pass a quota until then: the total has been admitted.
    # They are flushed, since a delete may remove the only other copy.
    frees_space = bool(in_the_way or leaving)
    exempt = options.quota_exempt or frees_space
    plain = QuotaExempt(durable=frees_space) if exempt else PLAIN_WRITE
    cleared = {entry.path for entry in in_the_way}
    _remove(store, in_the_way, options, must_go=True)
    arriving = [
        (edit._replace(before=None) if edit.path in cleared else edit, edit.after)
        for edit in edits
        if edit.after is not None and not options.is_left_out(edit.path)
    ]
    directories = {edit.path: node for edit, node in arriving if node.kind == "directory"}
    with_modes = {
        path: node.attributes
        for path, node in directories.items()
        if node.mode is not None and store.supports("modes", path)
    }
    existing = {edit.path for edit, _ in arriving if edit.before}
    _make_writable_directories(store, with_modes, existing, options)
    wanted_files = [(edit, node) for edit, node in arriving if node.kind == "file"]
    _FileWriter(store, wanted_files, plain, options).run()
    for edit, node in arriving:
        if node.kind == "symlink":
            _attempt(options, edit.path, _make_link, store, edit.path, node, options)
    _remove(store, leaving, options, must_go=options.whole_directories)
    for path, attributes in reversed(with_modes.items()):
        if (attributes.mode or 0) & 0o700 != 0o700:
            _attempt(options, path, _give_directory, store, path, attributes)
    # Make empty directories last: on S3, deleting the last file removes an implicit directory.
    made = with_modes.keys() | {paths.parent(edit.path) for edit, _ in arriving}
    _make_directories(store, dict.fromkeys(p for p in directories if p not in made), options)


def _attempt(options: ApplyOptions, path: str, act: Callable[..., object], *given: object) -> None:
    if not options.is_left_out(path) and isinstance(error := outcome_of(act)(*given), VFSError):
        options.pass_over(path, error)


def _removals(edits: Sequence[Edit], anew: Container[str]) -> tuple[list[Entry], list[Entry]]:
    """Return the entries to remove before the writes, and those to remove after them."""
    in_the_way: dict[str, Entry] = {}
    leaving = []
    replacing = [edit for edit in edits if edit.before]
    needed = paths.all_ancestors(edit.path for edit in edits if edit.after) if replacing else ()
    for edit in replacing:
        path, found, wanted = edit.path, edit.found, edit.after
        if found is None or (
            wanted and wanted.kind == found.kind != "symlink" and path not in anew
        ):
            continue
        blocks_a_path = path in needed and found.kind != "directory"
        is_below_one = in_the_way and not in_the_way.keys().isdisjoint(paths.ancestors(path))
        if wanted or blocks_a_path or is_below_one:
            in_the_way[path] = found
        else:
            leaving.append(found)
    return list(in_the_way.values()), leaving


def _remove(store: Adapter, entries: Sequence[Entry], options: ApplyOptions, must_go: bool) -> None:
    others = [entry for entry in entries if entry.kind != "directory"]
    for entry, error in zip(others, store.delete_many(others) if others else (), strict=True):
        if error is not None and not isinstance(error, NotFoundError):
            options.pass_over(entry.path, error)
    harmless = ABSENT if must_go else (*ABSENT, NotEmptyError)
    directories = [entry for entry in entries if entry.kind == "directory"]
    outcomes = zip(directories, store.remove_directories(directories), strict=True)
    failed = [(e.path, error) for e, error in outcomes if error and not isinstance(error, harmless)]
    # Take the root cause first: `NotEmptyError` may only mean that a subdirectory was refused.
    for path, error in sorted(failed, key=lambda each: isinstance(each[1], NotEmptyError)):
        if path in paths.all_ancestors(options.left_out or ()):
            error = AccessDeniedError("a directory is in the way, and cannot be emptied")
        options.pass_over(path, error)


def _make_directories(
    store: Adapter, modes: Mapping[str, int | None], options: ApplyOptions
) -> None:
    try:
        store.make_directories(modes)
    except AccessDeniedError:
        if options.left_out is None:
            raise
        for path, mode in modes.items():
            _attempt(options, path, store.make_directory, path, mode)


def _make_writable_directories(
    store: Adapter, wanted: Mapping[str, Attributes], existing: set[str], options: ApplyOptions
) -> None:
    """Create or update directories with their attributes, plus full access for the owner."""
    writable = {
        path: each._replace(mode=mode | 0o700) if ~(mode := each.mode or 0) & 0o700 else each
        for path, each in wanted.items()
    }
    new = {path: each.mode for path, each in writable.items() if path not in existing}
    for path in writable:
        if path in existing:
            _attempt(options, path, _give_directory, store, path, writable[path])
    _make_directories(store, new, options)
    for path in new:
        _attempt(options, path, _give_directory, store, path, writable[path])


def _give_directory(store: Adapter, path: str, wanted: Attributes) -> None:
    if not store.supports("attributes", path):
        wanted = Attributes(wanted.mode and mode_without_acl(wanted.mode, wanted.extras))
    entry = store.stat(path)
    if entry.mode != wanted.mode or wanted.extras not in (None, store.attributes(entry).extras):
        store.set_attributes(path, wanted)


def _make_link(store: Adapter, path: str, node: Node, options: ApplyOptions) -> None:
    link, extras = store.make_link(path, paths.decode(node.content)), node.attributes.extras
    if extras and store.supports("attributes", path) and store.attributes(link).extras != extras:
        store.set_attributes(path, Attributes(extras=extras))
        link = store.stat(path)
    if options.on_written is not None:
        options.on_written(link)


def in_batches(items: Iterable[_Item], size_of: Callable[[_Item], int]) -> Iterator[list[_Item]]:
    """Yield batches of small files that fit in memory together, and each large file alone."""
    batch: list[_Item] = []
    total = 0
    for item in items:
        size = size_of(item)
        if size > SMALL_FILE:
            yield [item]
            continue
        batch.append(item)
        total += size
        if total >= _BATCH_BYTES or len(batch) >= _BATCH_FILES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


class _FileWriter:
    """Writes the files of one plan in batches, and reports progress."""

    def __init__(
        self,
        store: Adapter,
        wanted: Sequence[tuple[Edit, Node]],
        plain: WriteOptions,
        options: ApplyOptions,
    ) -> None:
        self._store = store
        self._files = [each for each in wanted if not options.is_left_out(each[0].path)]
        self._plain = plain
        self._for_new_file = plain._replace(overwrite=options.unconditional)
        self._options = options
        self._files_done = self._bytes_done = 0
        self._bytes_total = sum(node.size for _, node in self._files)

    def run(self) -> None:
        for batch in in_batches(self._files, lambda file: file[1].size):
            started = list(in_parallel(self._try_to_start, batch, self._options.workers))
            writes = [each for each in started if isinstance(each, Write)]
            written = iter(self._store.write_many(writes) if writes else ())
            outcomes = [next(written) if isinstance(each, Write) else each for each in started]
            for outcome in outcomes:
                if isinstance(outcome, Entry):
                    self._finished(outcome)
            for (edit, _), outcome in zip(batch, outcomes, strict=True):
                if isinstance(outcome, VFSError):
                    self._options.pass_over(edit.path, outcome)

    def _try_to_start(self, file: tuple[Edit, Node]) -> Entry | Write | None:
        try:
            return self._start(*file)
        except VFSError as error:
            self._options.pass_over(file[0].path, error)
            return None

    def _start(self, edit: Edit, node: Node) -> Entry | Write:
        """Copy, stream or change a file and return its entry, or return a `Write` for the batch."""
        store, path, found, options = self._store, edit.path, edit.found, self._plain
        if found is not None and (entry := self._in_place(edit, found, node)):
            return entry
        if found is None and store.supports("conditional_write", path):
            options = self._for_new_file
        elif not self._options.unconditional:
            options = expecting(store, path, found, options)
        if node.source is None:
            # The file is only to be cut short, which this store cannot do in place.
            opened, reader = store.open(path)
            content = whole_if_small(node.size, files.stream(opened, reader, length=node.size))
            attributes = store.attributes(opened)._replace(modified_ns=None)
        elif node.source.copy is not None and (entry := node.source.copy(path, options)):
            return entry
        else:
            content, attributes = node.source.load()
        if (mode := attributes.mode) is not None:
            if not store.supports("attributes", path):
                mode = mode_without_acl(mode, attributes.extras)
            # Drop setuid and setgid, since the new file may belong to another user.
            if (mode := mode & 0o777) != attributes.mode:
                attributes = attributes._replace(mode=mode)
        options = options.giving(attributes)
        if isinstance(content, bytes):
            return Write(path, content, options)
        return store.write(path, metered(content, lambda n: self._report(path, n)), options)

    def _in_place(self, edit: Edit, found: Entry, node: Node) -> Entry | None:
        if node.source is None:
            return self._store.truncate(edit.path, node.size, found.version)
        if edit.appended is None or edit.appended.source is None:
            return None
        if self._store.stat(edit.path).version != found.version:
            return None  # Let a conditional write judge: it may only be that a hard link changed.
        return self._store.append(edit.path, b"".join(chunks_of(edit.appended.source.load()[0])))

    def _finished(self, entry: Entry) -> None:
        self._files_done += 1
        self._bytes_done += entry.size
        if self._options.on_written is not None:
            self._options.on_written(entry)
        self._report(entry.path, 0)

    def _report(self, path: str, under_way: int) -> None:
        if self._options.progress is not None:
            done = self._bytes_done + under_way
            total = max(self._bytes_total, done)
            self._options.progress(Progress(path, self._files_done, len(self._files), done, total))
