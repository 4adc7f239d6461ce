"""Applying a planned set of changes. Tree operations, mirror, rollback, undo and drafts use it.

A path is changed only if it still holds what the planner found there; otherwise that is a
`ConflictError`. Links are never followed. Deletes come last unless they block a write, so a failure
part-way leaves extra files rather than missing ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, TypeVar

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core._support.readers import metered
from vfs_core.adapter import PLAIN_WRITE, Adapter, Content, LinkMet, Write, WriteOptions, expecting
from vfs_core.entries import Change, Entry, Kind, Progress
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    AlreadyExistsError,
    ConflictError,
    IsDirectoryError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
    UnsupportedError,
    VFSError,
)
from vfs_core.views.protocol import Intent, QuotaExempt, admit, make_directories

#: Files up to this size are held in memory and written in batches. Larger ones are streamed.
SMALL_FILE = 2**20
_BATCH_BYTES = 16 * 2**20
_BATCH_FILES = 1000

_Item = TypeVar("_Item")


class Wanted(NamedTuple):
    """What a path should hold."""

    kind: Kind
    size: int = 0
    mode: int | None = None
    #: Returns a file's content, and options with its visibility and content type. Called lazily.
    load: Callable[[], tuple[Content, WriteOptions]] | None = None
    #: Tried before `load`. Copies the file inside the store, or returns `None` if it cannot.
    copy: Callable[[str, WriteOptions], Entry | None] | None = None
    #: A link's target.
    target: str = ""


class Step(NamedTuple):
    """A planned change of `path` from `found` to `wanted`. `None` means that nothing is there."""

    path: str
    found: Entry | None
    wanted: Wanted | None
    #: Write the file even if the path has changed since it was planned.
    unconditional: bool = False


def apply(
    store: Adapter,
    steps: Iterable[Step],
    *,
    whole_directories: bool = False,
    quota_exempt: bool = False,
    workers: int = 1,
    progress: Callable[[Progress], object] | None = None,
    on_written: Callable[[Entry], object] | None = None,
) -> None:
    """Apply `steps`, after the store has admitted all of them.

    A directory that is to be removed but is not empty is left in place, or is an error with
    `whole_directories`. With `quota_exempt`, no quota refuses the steps. `workers` is how many
    files to load at once. `on_written` is called with each new file and link.
    """
    ordered = sorted(steps, key=lambda step: step.path)
    admit_steps(store, ordered, whole_directories, quota_exempt)
    in_the_way, leaving = _removals(ordered)
    # Deletes come last, so the writes may pass a quota until then: the total has been admitted.
    # They are flushed, since a delete may remove the only other copy.
    frees_space = bool(in_the_way or leaving)
    options = QuotaExempt(durable=frees_space) if quota_exempt or frees_space else PLAIN_WRITE
    cleared = {entry.path for entry in in_the_way}
    arriving = [
        (step._replace(found=None) if step.path in cleared else step, step.wanted)
        for step in ordered
        if step.wanted is not None
    ]
    directories = [(step, wanted) for step, wanted in arriving if wanted.kind == "directory"]
    with _as_conflicts():
        _remove(store, in_the_way, must_go=True)
        modes = {
            step.path: wanted.mode
            for step, wanted in directories
            if wanted.mode is not None and store.supports("modes", step.path)
        }
        _make_writable_directories(
            store, modes, {step.path for step, _ in directories if step.found}
        )
        files = [(step, wanted) for step, wanted in arriving if wanted.kind == "file"]
        _FileWriter(store, files, options, progress, on_written).run(workers)
        for step, wanted in arriving:
            if wanted.kind == "symlink":
                link = store.make_link(step.path, wanted.target)
                if on_written is not None:
                    on_written(link)
        _remove(store, leaving, must_go=whole_directories)
        for path, mode in reversed(modes.items()):
            if mode & 0o700 != 0o700:
                store.set_mode(path, mode)
        # Make empty directories last: on S3, deleting the last file removes an implicit directory.
        made = modes.keys() | {paths.parent(step.path) for step, _ in arriving}
        make_directories(
            store, {step.path: None for step, _ in directories if step.path not in made}
        )


def restore(
    store: Adapter,
    steps: Sequence[Step],
    *,
    quota_exempt: bool = False,
    workers: int = 1,
    on_written: Callable[[Entry], object] | None = None,
) -> None:
    """As `apply`, but make read-only parent directories writable while it runs."""
    given_a_mode = {path for path, _, wanted, _ in steps if wanted and wanted.mode is not None}
    opened: dict[str, int] = {}
    try:
        for path in sorted({paths.parent(step.path) for step in steps} - given_a_mode):
            with suppress(*ABSENT, AccessDeniedError):
                entry = store.stat(path) if store.supports("modes", path) else None
                if entry and entry.kind == "directory" and entry.mode and ~entry.mode & 0o700:
                    store.set_mode(path, entry.mode | 0o700)
                    opened[path] = entry.mode
        apply(store, steps, quota_exempt=quota_exempt, workers=workers, on_written=on_written)
    finally:
        for path, mode in reversed(opened.items()):
            with suppress(*ABSENT, LinkMet):
                if store.stat(path).kind == "directory":
                    store.set_mode(path, mode)


def whole_if_small(size: int, chunks: Iterable[bytes]) -> Content:
    """Return content for `Wanted.load`: bytes if the file is small enough to batch, else chunks."""
    return b"".join(chunks) if size <= SMALL_FILE else chunks


def admit_steps(
    store: Adapter, steps: Sequence[Step], whole_directories: bool, quota_exempt: bool
) -> None:
    """Raise what `apply` would raise before changing anything."""
    intents = []
    for path, found, wanted, _ in steps:
        if wanted is None:
            if whole_directories or (found and found.kind != "directory"):
                intents.append(Intent(path, found, None))
            continue
        paths.require_length(path)
        if wanted.kind == "other":
            raise UnsupportedError("only files, directories and links can be copied", path=path)
        intents.append(Intent(path, found, wanted.kind, wanted.size, quota_exempt))
    admit(store, intents)
    for intent in intents:
        if intent.kind == "symlink" and not store.supports("links", intent.path):
            raise UnsupportedError("this store cannot hold a symbolic link", path=intent.path)


def _removals(steps: Sequence[Step]) -> tuple[list[Entry], list[Entry]]:
    """Return the entries to remove before the writes, and those to remove after them."""
    in_the_way: dict[str, Entry] = {}
    leaving = []
    needed = paths.all_ancestors(step.path for step in steps if step.wanted)
    for path, found, wanted, _ in steps:
        if found is None or (wanted and wanted.kind == found.kind != "symlink"):
            continue
        blocks_a_path = path in needed and found.kind != "directory"
        if wanted or blocks_a_path or not in_the_way.keys().isdisjoint(paths.ancestors(path)):
            in_the_way[path] = found
        else:
            leaving.append(found)
    return list(in_the_way.values()), leaving


@contextmanager
def _as_conflicts() -> Iterator[None]:
    """Raise `ConflictError` for errors that mean the tree has changed since it was planned."""
    try:
        yield
    except (
        AlreadyExistsError,
        IsDirectoryError,
        NotDirectoryError,
        NotEmptyError,
        LinkMet,
    ) as error:
        reason = f"something else is in the way ({error.reason})"
        raise ConflictError(reason, path=error.path) from error


def _remove(store: Adapter, entries: Sequence[Entry], must_go: bool) -> None:
    files = [entry for entry in entries if entry.kind != "directory"]
    for error in store.delete_many(files) if files else ():
        if error is not None and not isinstance(error, NotFoundError):
            raise error
    harmless = ABSENT if must_go else (*ABSENT, NotEmptyError)
    outcomes = store.remove_directories([e for e in entries if e.kind == "directory"])
    if errors := [error for error in outcomes if error and not isinstance(error, harmless)]:
        # Prefer the root cause: `NotEmptyError` may only mean that a subdirectory was refused.
        raise min(errors, key=lambda error: isinstance(error, NotEmptyError))


def _make_writable_directories(
    store: Adapter, modes: Mapping[str, int], existing: set[str]
) -> None:
    """Create or update directories with their final modes, plus full access for the owner."""

    def fix_modes(directories: Iterable[str]) -> None:
        for path in directories:
            if store.stat(path).mode != modes[path] | 0o700:
                store.set_mode(path, modes[path] | 0o700)

    fix_modes(path for path in modes if path in existing)
    new = {path: mode | 0o700 for path, mode in modes.items() if path not in existing}
    make_directories(store, new)
    fix_modes(new)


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
    """Writes the files of one `apply` in batches, and reports progress."""

    def __init__(
        self,
        store: Adapter,
        files: Sequence[tuple[Step, Wanted]],
        options: WriteOptions,
        progress: Callable[[Progress], object] | None,
        on_written: Callable[[Entry], object] | None,
    ) -> None:
        self._store = store
        self._files = files
        self._options = options
        self._progress = progress
        self._on_written = on_written
        self._files_done = self._bytes_done = 0
        self._bytes_total = sum(wanted.size for _, wanted in files)

    def run(self, workers: int) -> None:
        for batch in in_batches(self._files, lambda file: file[1].size):
            started = list(in_parallel(self._start, batch, workers))
            writes = [each for each in started if isinstance(each, Write)]
            outcomes: list[Entry | VFSError] = [each for each in started if isinstance(each, Entry)]
            outcomes += self._store.write_many(writes) if writes else ()
            for outcome in outcomes:
                if isinstance(outcome, Entry):
                    self._finished(outcome)
            for outcome in outcomes:
                if isinstance(outcome, VFSError):
                    raise outcome

    def _start(self, file: tuple[Step, Wanted]) -> Entry | Write:
        """Copy or stream a file and return its entry, or return a `Write` for the batch."""
        (path, found, _, unconditional), wanted = file
        # Drop setuid and setgid, since the new file belongs to the current user.
        options = self._options._replace(mode=None if wanted.mode is None else wanted.mode & 0o777)
        if not unconditional:
            options = expecting(self._store, path, found, options)
        if wanted.copy is not None and (entry := wanted.copy(path, options)):
            return entry
        assert wanted.load is not None
        content, own = wanted.load()
        options = options._replace(visibility=own.visibility, content_type=own.content_type)
        if isinstance(content, bytes):
            return Write(path, content, options)
        return self._store.write(path, metered(content, lambda n: self._report(path, n)), options)

    def _finished(self, entry: Entry) -> None:
        self._files_done += 1
        self._bytes_done += entry.size
        if self._on_written is not None:
            self._on_written(entry)
        self._report(entry.path, 0)

    def _report(self, path: str, under_way: int) -> None:
        if self._progress is not None:
            done = self._bytes_done + under_way
            total = max(self._bytes_total, done)
            self._progress(Progress(path, self._files_done, len(self._files), done, total))


def describe(differences: Iterable[tuple[str, Kind | None, Kind | None]]) -> list[Change]:
    """Turn `(path, old kind, new kind)` triples into a sorted list of `Change`.

    An added or deleted directory is left out if the same change to a child implies it.
    """
    changes = []
    for path, old, new in differences:
        if old and new and (old == "directory") == (new == "directory"):
            changes.append(Change(path, "modified", new))
            continue
        if old:
            changes.append(Change(path, "deleted", old))
        if new:
            changes.append(Change(path, "added", new))
    implied = {(paths.parent(change.path), change.kind) for change in changes}
    return sorted(
        (
            change
            for change in changes
            if change.entry_kind != "directory"
            or change.kind == "modified"
            or (change.path, change.kind) not in implied
        ),
        key=lambda change: change.path,
    )
