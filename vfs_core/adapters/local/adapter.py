"""`LocalAdapter`: the adapter contract over a directory on disk."""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain, islice
from operator import attrgetter
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, TypeVar, cast, get_args

from vfs_core import paths
from vfs_core._support.changes import NOT_WATCHED, Changes, Mark
from vfs_core._support.concurrency import in_parallel, outcome_of
from vfs_core._support.host_paths import with_slashes
from vfs_core.adapter import (
    PLAIN_WRITE,
    WHOLE_TREE,
    Adapter,
    Capability,
    Content,
    LinkMet,
    ScanOptions,
    Write,
    WriteOptions,
    deepest_first,
    find,
)
from vfs_core.adapters.local import (
    batches,
    databases,
    in_place,
    listing,
    moves,
    permissions,
    spelling,
    xattrs,
)
from vfs_core.adapters.local.descriptors import Descriptor
from vfs_core.adapters.local.directories import Locked, flush
from vfs_core.adapters.local.entry import LocalEntry, not_a_file
from vfs_core.adapters.local.failures import (
    NOT_PRIVATE,
    Landed,
    Translating,
    not_lasting,
    refuse_if_mounted,
    translated,
)
from vfs_core.adapters.local.platforms import patiently, system
from vfs_core.adapters.local.reader import open_reader, read
from vfs_core.adapters.local.root import (
    DIRECTORY,
    TRAVERSAL,
    Confinement,
    Root,
    check_names,
    split,
)
from vfs_core.adapters.local.temporary import Sweeper, remove_leftovers
from vfs_core.adapters.local.versions import HardLinks
from vfs_core.adapters.local.writer import PendingWrite
from vfs_core.entries import Attributes, Entry, Kind, Visibility
from vfs_core.errors import (
    ABSENT,
    AlreadyExistsError,
    ConfigError,
    ConflictError,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
    UnsupportedError,
    VFSError,
)

if TYPE_CHECKING:
    from vfs_core.adapters.local.watching import Tracker

_Outcome = TypeVar("_Outcome")

# Threads help only while they wait for a flush. All other work is faster on one thread.
_FLUSHES_AT_ONCE = 4
#: Others poll for a directory's lock, so it is held briefly. Windows may wait for each file.
_MOST_PER_LOCK = 1 if sys.platform == "win32" else 64


class LocalAdapter(Adapter):
    """The store for a directory on disk. No path or link leads out of it.

    Args:
        root: The directory. If it is a link, that is resolved once, on opening.
        create: `True` creates a missing root now. With `"on_write"`, a missing root reads as empty
            until the first write creates it.
        durable: `False` skips flushing for plain changes, so a power cut can lose the latest ones.
        confinement: `"walk"` opens one name at a time, even where the faster `openat2` works.
        watch: On Linux, learn from inotify what has changed, so that commits, diffs, rollbacks and
            searches need not scan the tree. They then miss a write through a memory map that is
            still open. Where watching is not possible, the tree is scanned as usual.

    Raises:
        NotFoundError: `root` is missing, and `create` is false.
        NotDirectoryError: `root` is not a directory.
        ConfigError: An argument is not valid.
    """

    capabilities = frozenset[Capability](
        {"write", "conditional_write", "visibility", "modes", "links", "attributes"}
    ) | frozenset[Capability]({"metadata"} if sys.platform == "linux" else ())

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        create: bool | Literal["on_write"] = False,
        durable: bool = True,
        confinement: Confinement = "auto",
        watch: bool = False,
    ) -> None:
        if not isinstance(create, bool) and create != "on_write":
            raise ConfigError("create must be True, False or 'on_write'")
        if not isinstance(durable, bool):
            raise ConfigError("durable must be True or False")
        if not isinstance(watch, bool):
            raise ConfigError("watch must be True or False")
        if confinement not in get_args(Confinement):
            raise ConfigError("confinement must be 'auto' or 'walk'")
        self._durable = durable
        self._sweeper = Sweeper()
        self._links = HardLinks()
        with Translating(""):
            self._root = Root(
                _location(root), made_on_write=create == "on_write", confinement=confinement
            )
            self._tracker = _tracker_of(self._root) if watch else None
            try:
                if create is True:
                    self._root.make()
                is_directory = stat.S_ISDIR(os.stat(self._root.location).st_mode)
            except FileNotFoundError:
                if create:
                    return
                raise NotFoundError("the root does not exist; create=True makes it") from None
        if not is_directory:
            raise NotDirectoryError("the root is not a directory", path="")

    # Reading.

    def stat(self, path: str) -> Entry:
        try:
            return LocalEntry(path, self._root.status(path), self._root)
        except OSError as error:
            if self._root.is_not_made_yet(path, error):
                return Entry("", "directory", mode=self.new_mode("directory", ""))
            raise translated(error, path) from None

    def list(self, path: str) -> Iterable[Entry]:
        return listing.entries_in(self._root, path, ScanOptions(everything=True), self._tracker)

    def scan(self, path: str, options: ScanOptions = WHOLE_TREE) -> Iterator[Entry]:
        return listing.scan(self._root, path, options, self._tracker)

    def changed_since(self, mark: Mark | None) -> Changes:
        return self._tracker.changed_since(mark) if self._tracker else NOT_WATCHED

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        if not path:
            raise IsDirectoryError(path=path)
        with Translating(path):
            reader = open_reader(self._root, path)
        return reader.entry, cast(BinaryIO, reader)

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        if not path:
            raise IsDirectoryError(path=path)
        try:
            return read(self._root, path, offset, length)
        except OSError as error:
            raise translated(error, path) from None

    # Writing.

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        entry = self._write(path, content, options, flush_directory=self._durable)
        if options.durable and not self._durable:
            with Landed(path):
                self._root.flush_all(self._to_flush(path, options))
        return entry

    def _write(
        self, path: str, content: Content, options: WriteOptions, flush_directory: bool = False
    ) -> Entry:
        pending = self._filled(path, content, options, self._durable or options.durable)
        try:
            return pending.publish(flush_directory=flush_directory)
        finally:
            pending.close()

    def _filled(
        self, path: str, content: Content, options: WriteOptions, durable: bool
    ) -> PendingWrite:
        with Translating(path):
            pending = PendingWrite(
                self, self._root, path, options, durable, self._sweeper, self._links
            )
        try:
            pending.fill(content)
        except BaseException:
            pending.close()
            raise
        return pending

    def write_many(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        flushes = sum(self._durable or each.options.durable for each in writes)
        if disk := batches.Disk.if_cheaper(self._root, flushes):
            return self._write_together(writes, disk)
        return self._write_apart(writes)

    def _write_apart(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        flushes = sum(self._durable or each.options.durable for each in writes)
        workers = _FLUSHES_AT_ONCE if flushes > 2 * _FLUSHES_AT_ONCE else 1
        outcomes = tuple(in_parallel(outcome_of(lambda each: self._write(*each)), writes, workers))
        return self._flush_batch([(each.path, each.options) for each in writes], outcomes)

    def _write_together(
        self, writes: Sequence[Write], disk: batches.Disk
    ) -> Sequence[Entry | VFSError]:
        """Fill many files, flush the whole disk, rename them, and flush it again."""
        outcomes: dict[int, Entry | VFSError] = {}
        filled: list[str] = []
        elsewhere: list[str] = []
        step = batches.files_at_once()
        for start in range(0, len(writes), step):
            with ExitStack() as opened:
                ready: dict[int, PendingWrite] = {}
                for index, write in enumerate(writes[start : start + step], start):
                    # One that fails is tried again afterwards, when these files are closed.
                    with suppress(VFSError):
                        pending = self._filled(*write, False)
                        opened.callback(outcome_of(pending.close))
                        filled.append(write.path)
                        if pending.file.status.st_dev == disk.device:
                            ready[index] = pending
                        else:
                            elsewhere.append(write.path)
                if not disk.is_still_quiet(sum(len(writes[index].data) for index in ready)):
                    break
                # If this fails, single flushes tell which files are concerned.
                with suppress(OSError):
                    for first in islice(ready.values(), 1):
                        disk.flush(first.file.descriptor)
                    for index, pending in ready.items():
                        outcome = outcome_of(pending.publish)()
                        if pending.file.is_renamed:
                            outcomes[index] = outcome
        try:
            if is_quiet := disk.is_still_quiet(0):
                disk.flush()
            # Any ancestor may have been made without a flush.
            if left := elsewhere if is_quiet else filled:
                for path in {"", *paths.all_ancestors(left)}:
                    with suppress(NotADirectoryError, LinkMet):
                        self._root.flush_all([path])
        except OSError as error:
            outcomes = {i: _unflushed(each, writes[i].path, error) for i, each in outcomes.items()}
        rest = iter(self._write_apart([w for i, w in enumerate(writes) if i not in outcomes]))
        return [outcomes.get(index) or next(rest) for index in range(len(writes))]

    def _to_flush(self, path: str, options: WriteOptions) -> Sequence[str]:
        if self._durable:
            return [paths.parent(path)]
        # A history's own directory is made durable once, by the write of its format file.
        if (
            options.durable
            and options.parent_mode
            and f"{paths.HISTORY_HOME}/" in paths.parent(path)
        ):
            return [each for each in paths.ancestors(path) if paths.HISTORY_HOME in each]
        # Every ancestor, since they may have been created without flushing.
        return [*paths.ancestors(path), ""] if options.durable else []

    def _flush_batch(
        self, changes: Sequence[tuple[str, WriteOptions]], outcomes: Sequence[_Outcome | VFSError]
    ) -> Sequence[_Outcome | VFSError]:
        """Flush each changed directory once. Return `outcomes`, with any flush errors put in."""
        needed = [
            () if isinstance(outcome, VFSError) else self._to_flush(*change)
            for change, outcome in zip(changes, outcomes, strict=True)
        ]
        errors = batches.flush_directories(self._root, dict.fromkeys(chain.from_iterable(needed)))
        if not errors:
            return outcomes
        return [
            next((_unflushed(outcome, path, errors[d]) for d in some if d in errors), outcome)
            for (path, _), outcome, some in zip(changes, outcomes, needed, strict=True)
        ]

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        return moves.move(self._root, source, path, overwrite, self._durable, self._links)

    def append(self, path: str, data: bytes) -> Entry | None:
        with Translating(path):
            return in_place.append(self._root, path, data, self._durable)

    def truncate(self, path: str, size: int, if_version: str) -> Entry | None:
        with Translating(path):
            return in_place.truncate(self._root, path, size, if_version, self._links, self._durable)

    def is_same_name(self, path: str, other: str) -> bool:
        with Translating(path):
            return spelling.is_same_name(self._root, path, other)

    def check_path(self, path: str, kind: Kind) -> None:
        with Translating(path):
            check_names(path)

    # Deleting.

    def delete(self, path: str, if_version: str | None = None) -> None:
        self._delete(path, if_version, self._durable)

    @patiently
    def _delete(self, path: str, if_version: str | None, durable: bool) -> None:
        if not path:
            raise IsDirectoryError(path=path)
        with Translating(path), self._root.open(paths.parent(path), DIRECTORY) as directory:
            with Locked(directory, conditional=if_version is not None):
                self._unlink(directory, path, if_version)
            _flush_change(directory, path, durable)

    def _unlink(self, directory: int, path: str, if_version: str | None) -> None:
        """Delete `path` from its parent `directory`, which the caller has locked."""
        name = split(path)[1]
        with Translating(path):
            found = system.lstat(name or b".", dir_fd=directory)
            if stat.S_ISDIR(found.st_mode):
                raise IsDirectoryError()
            if if_version is not None and not self._links.matches(if_version, found):
                raise ConflictError()
            with self._links.changing(directory, name, found):
                _remove(system.unlink, directory, name)

    def _delete_together(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        """Delete `entries`, which are all in one directory, without flushing it."""
        if 1 < len(entries) <= _MOST_PER_LOCK:
            unlink = outcome_of(self._unlink)
            with (
                suppress(OSError, VFSError),
                self._root.open(paths.parent(entries[0].path), DIRECTORY) as directory,
                Locked(directory, conditional=True),
            ):
                return [unlink(directory, each.path, each.version or None) for each in entries]
        delete = outcome_of(self._delete)
        return [delete(each.path, each.version or None, False) for each in entries]

    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        outcomes = batches.by_directory(self._delete_together, entries, attrgetter("path"))
        return self._flush_batch([(entry.path, PLAIN_WRITE) for entry in entries], outcomes)

    def sweep(self, path: str) -> None:
        waiting = [path]
        while waiting:
            current = waiting.pop()
            with suppress(*ABSENT, PermissionError), Translating(current):
                with self._root.open(current, DIRECTORY) as directory:
                    remove_leftovers(directory)
                inside = listing.entries_in(
                    self._root, current, ScanOptions(details=False, everything=True)
                )
                waiting.extend(entry.path for entry in inside if entry.kind == "directory")

    # Directories.

    def make_directory(self, path: str, mode: int | None = None) -> None:
        self._make_directory(path, mode, self._durable)

    def make_directories(self, modes: Mapping[str, int | None]) -> None:
        changes = []
        try:
            for path, mode in modes.items():
                # One that needs parents too is flushed with them, as it is made.
                parent = paths.parent(path)
                can_wait = len(modes) > 1 and (parent in modes or find(self, parent) is not None)
                self._make_directory(path, mode, self._durable and not can_wait)
                changes += [(path, PLAIN_WRITE)] * can_wait
        finally:
            # Also after a refusal: a later write assumes that a directory it finds is flushed.
            errors = self._flush_batch(changes, [None] * len(changes))
        for error in filter(None, errors):
            raise error

    def _make_directory(self, path: str, mode: int | None, durable: bool) -> None:
        with Translating(path):
            try:
                self._root.open_or_make(path, durable, mode=mode).close()
            except (NotADirectoryError, PermissionError) as error:
                found = None if isinstance(error, LinkMet) else find(self, path)
                if found is None:
                    raise
                if found.kind != "directory":
                    raise AlreadyExistsError("a file has that name") from None

    def remove_directory(self, path: str) -> None:
        self._remove_directory(path, self._durable)

    def remove_directories(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        remove = partial(map, outcome_of(lambda path: self._remove_directory(path, False)))
        outcomes: dict[str, VFSError | None] = {}
        for level in deepest_first(entries):
            outcomes.update(zip(level, batches.by_directory(remove, level, str), strict=True))
        changes = [(entry.path, PLAIN_WRITE) for entry in entries]
        return self._flush_batch(changes, [outcomes[entry.path] for entry in entries])

    @patiently
    def _remove_directory(self, path: str, durable: bool) -> None:
        if not path:
            raise InvalidPathError("the root cannot be removed", path=path)
        parent, name = split(path)
        with Translating(path), self._root.open(parent, DIRECTORY) as directory:
            try:
                with Translating(path):
                    _remove(system.rmdir, directory, name)
            except NotEmptyError:
                with suppress(OSError), self._root.open(path, DIRECTORY) as inner:
                    remove_leftovers(inner)
                system.rmdir(name, dir_fd=directory)
            _flush_change(directory, path, durable)

    # Modes and links.

    def new_mode(self, kind: Kind, path: str) -> int:
        return (0o777 if kind == "directory" else 0o666) & ~permissions.umask()

    def set_mode(self, path: str, mode: int) -> None:
        parent, name = split(path)
        with Translating(path):
            if not path:
                with self._root.open_or_make("", self._durable) as root:
                    system.fchmod(root, mode)
                    _flush_change(root, path, self._durable)
                return
            # Without the lock, a concurrent overwrite could restore the old mode.
            with self._root.open(parent, DIRECTORY) as directory, Locked(directory):
                self._change_mode(directory, name, path, mode)

    def set_visibility(self, path: str, visibility: Visibility) -> None:
        super().set_visibility(path, visibility)
        # A Windows disk without ACLs accepts any mode.
        if (
            sys.platform == "win32"
            and visibility == "private"
            and (self.stat(path).mode or 0) & 0o077
        ):
            raise UnsupportedError(NOT_PRIVATE, path=path)

    def _change_mode(self, directory: int, name: bytes, path: str, mode: int) -> None:
        entry = LocalEntry(path, system.lstat(name, dir_fd=directory))
        if entry.kind == "other":
            raise not_a_file(entry)
        if entry.kind == "file":
            mode &= 0o777
        try:
            descriptor = databases.open_file(self._root, path)
        except PermissionError as error:
            if isinstance(error, VFSError):
                raise
            # The owner may change the mode even without permission to open the file.
            try:
                system.chmod(name, mode, dir_fd=directory, follow_symlinks=False)
            except (NotImplementedError, ValueError):
                raise error from None
            return
        with databases.closing(self._root, path, descriptor):
            system.fchmod(descriptor, mode)
            _flush_change(descriptor, path, self._durable)

    def attributes(self, entry: Entry, with_acl: bool = True) -> Attributes:
        try:
            return permissions.attributes_of(self._root, entry)
        except NotADirectoryError:
            raise NotFoundError(path=entry.path) from None
        except OSError as error:
            if self._root.is_not_made_yet(entry.path, error):
                return Attributes(entry.mode)
            raise translated(error, entry.path) from None

    def set_attributes(self, path: str, attributes: Attributes) -> None:
        mode, extras = attributes.mode, attributes.extras
        entry = self.stat(path)
        if entry.kind == "other":
            raise translated(not_a_file(entry), path)
        if extras is None:
            if mode is not None and entry.kind != "symlink":
                self.set_mode(path, mode)
            return
        parent, name = split(path)
        with (
            Translating(path),
            self._open_parent(parent, path) as directory,
            Locked(directory),
        ):
            if entry.kind == "symlink":
                owner, group, values = permissions.parse(extras, is_directory=False)
                permissions.change_owner(name, owner, group, directory)
                xattrs.set_on_link(directory, name, values)
                return
            if not system.access(name or b".", os.R_OK, dir_fd=directory, effective_ids=True):
                # Only an open entry can be changed safely, so its owner first lets itself in.
                self._change_mode(directory, name, path, 0o700)
                mode = (entry.mode or 0) & ~0o077 if mode is None else mode
            descriptor = databases.open_file(self._root, path)
            with databases.closing(self._root, path, descriptor):
                permissions.set_on(descriptor, mode, extras)
                _flush_change(descriptor, path, self._durable)

    def _open_parent(self, parent: str, path: str) -> Descriptor:
        """Open the directory that holds `path`. For the root that is itself, made if need be."""
        return (
            self._root.open(parent, DIRECTORY)
            if path
            else self._root.open_or_make("", self._durable)
        )

    def read_link(self, path: str) -> str:
        parent, name = split(path)
        with Translating(path), self._root.open(parent, TRAVERSAL) as directory:
            try:
                return paths.decode(system.readlink(name or b".", dir_fd=directory))
            except OSError as error:
                if error.errno == errno.EINVAL:
                    raise InvalidPathError("not a symbolic link") from None
                raise

    def link_met(self, path: str) -> LinkMet:
        try:
            text = self.read_link(path)
        except (InvalidPathError, NotFoundError):
            # The link has just been replaced. A link to itself makes the caller retry the path.
            text = paths.name_of(path)
        return self._root.link_met(path, paths.encode(text))

    def make_link(self, path: str, target: str) -> Entry:
        if not path:
            raise AlreadyExistsError(path=path)
        if not target or "\0" in target:
            raise InvalidPathError("a link's target cannot be empty or hold NUL", path=path)
        parent, name = split(path)
        with Translating(path):
            check_names(path)
            to_directory = sys.platform == "win32" and self._leads_to_directory(path, target)
            with self._root.open_or_make(parent, self._durable) as directory:
                with Locked(directory):
                    system.symlink(paths.encode(target), name, to_directory, dir_fd=directory)
                    with Landed(path):
                        entry = LocalEntry(path, system.lstat(name, dir_fd=directory))
                _flush_change(directory, path, self._durable)
        return entry

    def _leads_to_directory(self, path: str, target: str) -> bool:
        """Whether a link at `path` would lead to a directory in the root. Windows must be told."""
        inside = self._root.link_met(path, paths.encode(target)).target
        with suppress(VFSError):
            return inside is not None and self.stat(paths.normalize(inside)).kind == "directory"
        return False

    def addresses(self, path: str) -> Sequence[str]:
        folder = with_slashes(paths.decode(self._root.location))
        return [paths.join("file:" + folder.rstrip("/"), path)]

    def close(self) -> None:
        if self._tracker:
            self._tracker.close()

    def __repr__(self) -> str:
        return "<LocalAdapter>"


def _tracker_of(root: Root) -> Tracker | None:
    from vfs_core.adapters.local.watching import Tracker

    return Tracker(root) if sys.platform == "linux" else None


def _location(root: Any) -> bytes:
    try:
        location = os.fsencode(root)
    except (TypeError, UnicodeError):
        raise ConfigError("the root must be a path") from None
    if not location or b"\0" in location:
        raise ConfigError("the root cannot be empty or hold NUL; '.' is the current directory")
    return location


def _unflushed(outcome: object, path: str, error: OSError) -> VFSError:
    """Return the error for a change whose flush has failed, unless it was refused anyway."""
    return outcome if isinstance(outcome, VFSError) else not_lasting(error, path)


def _remove(call: Callable[..., None], directory: int, name: bytes) -> None:
    try:
        call(name, dir_fd=directory)
    except OSError as error:
        refuse_if_mounted(error, directory, name)
        raise


def _flush_change(descriptor: int, path: str, durable: bool) -> None:
    if durable:
        with Landed(path):
            flush(descriptor)
