"""The contract between a store and everything written on top of it.

An adapter implements seven methods. Every other method has a default here that is built on those
seven, and is overridden only to go faster or to offer more. Views are adapters too, so one that
does not override a method gets the default, which passes through the view's own checks.

What every adapter keeps to:

- Paths arrive normalised, and may lie inside `.vfs`. The root is `""`, and always exists.
- Only `VFSError` comes out, with the adapter's own path and no host path or secret. An exception
  raised by the caller's chunks passes through unchanged.
- A link is never followed: raise `LinkMet`, before any effect and before taking any chunk.
- Any error but `StorageError` means that the change did not land.
- Methods may be called from many threads, and in the child of a `fork`.
"""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import groupby
from operator import attrgetter
from typing import BinaryIO, Literal, NamedTuple, TypeAlias, TypeVar

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.entries import Entry, Kind, Visibility, mode_with, visibility_of
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    AlreadyExistsError,
    ConflictError,
    IsDirectoryError,
    UnsupportedError,
    VFSError,
)

Content: TypeAlias = bytes | Iterable[bytes]

Capability: TypeAlias = Literal[
    "write",
    "conditional_write",  # `if_version` and `overwrite=False` hold against other processes
    "visibility",
    "signed_url",
    "modes",  # entries have a `mode`, which an overwrite keeps and which decides visibility
    "links",
    "remote",  # a call costs a round trip
    "implicit_directories",  # a directory that was never created goes with its last file
]

_Result = TypeVar("_Result")


class WriteOptions(NamedTuple):
    overwrite: bool = True
    #: Write only over this version; anything else there, or nothing, is a `ConflictError`.
    if_version: str | None = None
    #: Applied after `mode`. With neither, a store with modes keeps those of the file it replaces.
    visibility: Visibility | None = None
    content_type: str | None = None
    #: Ignored by a store without modes.
    mode: int | None = None
    #: The mode of any parent directory that this write creates, in place of the store's default.
    parent_mode: int | None = None
    #: Flush even where the store was opened with `durable=False`: an original is about to go.
    durable: bool = False
    #: Count against a quota but never be refused by it: the write frees as much, or repairs.
    over_quota: bool = False

    @property
    def is_conditional(self) -> bool:
        return self.if_version is not None or not self.overwrite


PLAIN_WRITE = WriteOptions()


class Write(NamedTuple):
    path: str
    data: bytes
    options: WriteOptions = PLAIN_WRITE


class ScanOptions(NamedTuple):
    recursive: bool = True
    #: Yield only entries whose `sort_key` is greater.
    after: str | None = None
    #: Asked with the path of each directory before going into it. The directory itself is yielded
    #: whatever the answer.
    descend: Callable[[str], bool] | None = None
    #: False when the caller reads only `path` and `kind`, so the rest may be left blank.
    details: bool = True
    #: Also yield what no path can reach, for a caller about to delete the tree: a `.vfs` entry
    #: (without going into it), and keys that no path can spell, as kind "other".
    everything: bool = False

    def reaches(self, root: str, entry: Entry) -> bool:
        """Whether a scan of `root` would yield `entry`, which is below it."""
        if self.after is not None and entry.sort_key <= self.after:
            return False
        return self.enters(root, paths.parent(entry.path))

    def enters(self, root: str, directory: str) -> bool:
        """Whether a scan of `root` would go into `directory`, which is within it."""
        while directory != root:
            if not self.recursive or (self.descend is not None and not self.descend(directory)):
                return False
            directory = paths.parent(directory)
        return True


WHOLE_TREE = ScanOptions()


class Intent(NamedTuple):
    """A change that is about to be made to one path."""

    path: str
    #: What is there now, as far as the caller knows.
    found: Entry | None
    #: What will be there; `None` for a removal.
    kind: Kind | None
    size: int = 0
    #: As in `WriteOptions`.
    over_quota: bool = False
    #: Bytes and files that a draft has staged but not yet landed, for each of `Adapter.quotas`.
    staged: Mapping[object, tuple[int, int]] | None = None

    @property
    def growth(self) -> tuple[int, int]:
        """The bytes and files that this adds to a store."""
        found = self.found if self.found is not None and self.found.kind == "file" else None
        is_file = self.kind == "file"
        return self.size * is_file - (found.size if found else 0), is_file - (found is not None)


class Origin(NamedTuple):
    """Where a file really is, below all views."""

    adapter: Adapter
    path: str


class LinkMet(AccessDeniedError):
    """`link` is a symbolic link on the way to the path asked for.

    `target` is where it points, as a path of the adapter that raises, or `None` if that is out of
    reach. `Filesystem` starts again from the top with the new path. Code that must not follow
    links lets this out as the refusal that it is.
    """

    _default_reason = "a symbolic link is in the way"
    link: str
    target: str | None

    @classmethod
    def at(cls, link: str, text: str) -> LinkMet:
        """The signal for the link at `link`, whose stored target is `text`."""
        signal = cls(path=link)
        target = posixpath.normpath(posixpath.join(paths.parent(link), text))
        escapes = target == ".." or target.startswith(("/", "../"))
        signal.link = link
        signal.target = None if escapes else "" if target == "." else target
        return signal


class Adapter(ABC):
    """One store. See the module's docstring for the rules that every method keeps to."""

    capabilities: frozenset[Capability] = frozenset({"write"})
    #: How many calls are worth making at once.
    concurrency: int = 1

    # Required.

    @abstractmethod
    def stat(self, path: str) -> Entry:
        """Describe `path`. A link as the last name is described, not signalled."""

    @abstractmethod
    def list(self, path: str) -> Iterable[Entry]:
        """The entries directly in a directory, in any order, `.vfs` included."""

    @abstractmethod
    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        """A file's entry and a seekable reader, both of one version. Reads may come up short."""

    @abstractmethod
    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        """Publish a whole file or nothing, making its parents.

        An option that the store cannot honour is an `UnsupportedError`, but for `mode`,
        `parent_mode` and `content_type`. Chunks are taken to their end before publishing.
        """

    @abstractmethod
    def delete(self, path: str, if_version: str | None = None) -> None:
        """Remove one file or link. A missing one is a `NotFoundError`, condition or not."""

    @abstractmethod
    def make_directory(self, path: str, mode: int | None = None) -> None:
        """Create a directory and its parents. One that exists is left as it is."""

    @abstractmethod
    def remove_directory(self, path: str) -> None:
        """Remove an empty directory, else raise `NotEmptyError`."""

    # Optional: the same result, faster.

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        """A file's entry and the bytes of a range, which is cut at the end of the file."""
        entry, reader = self.open(path)
        with reader:
            if offset:
                reader.seek(min(offset, entry.size))
            if length is None:
                return entry, reader.read()
            return entry, read_fully(reader, min(length, max(entry.size - offset, 0)))

    def scan(self, path: str, options: ScanOptions = WHOLE_TREE) -> Iterator[Entry]:
        """Everything below a directory, lazily, in `sort_key` order, without reserved names.

        Each directory comes just before its contents. One that vanishes on the way is passed over.
        """
        recursive, after, descend, _, everything = options
        levels = [self._in_order(path)]
        while levels:
            for entry in levels[-1]:
                reserved = paths.is_reserved(entry.name)
                if reserved and (not everything or paths.is_temporary(entry.name)):
                    continue
                key = entry.sort_key
                is_new = after is None or key > after
                if is_new:
                    yield entry
                if (
                    recursive
                    and entry.kind == "directory"
                    and not reserved
                    and (is_new or (after or "").startswith(key))
                    and (descend is None or descend(entry.path))
                ):
                    with suppress(*ABSENT, LinkMet):
                        levels.append(self._in_order(entry.path))
                        break
            else:
                levels.pop()

    def _in_order(self, path: str) -> Iterator[Entry]:
        return iter(sorted(self.list(path), key=attrgetter("sort_key")))

    def write_many(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        """Try every write, and return each one's entry or error."""
        attempt = outcome_of(lambda write: self.write(*write))
        return tuple(in_parallel(attempt, writes, self.concurrency))

    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        """Try to delete files and links that were just listed, each only at its listed version.

        Returns each one's error, or `None`. An entry with an empty version has no condition.
        """

        def delete(entry: Entry) -> None:
            self.delete(entry.path, self.condition_on(entry))

        return tuple(in_parallel(outcome_of(delete), entries, self.concurrency))

    def make_directories(self, modes: Mapping[str, int | None]) -> None:
        """Make each directory with its mode. Parents come before what is in them."""
        for path, mode in modes.items():
            self.make_directory(path, mode)

    def remove_directories(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        """Try to remove directories that were just listed, deepest first; give each one's error."""
        errors: dict[str, VFSError | None] = {}
        deepest_first = sorted((entry.path for entry in entries), key=_depth, reverse=True)
        for _, same_depth in groupby(deepest_first, _depth):
            level = tuple(same_depth)
            outcomes = in_parallel(outcome_of(self.remove_directory), level, self.concurrency)
            errors.update(zip(level, outcomes, strict=True))
        return [errors[entry.path] for entry in entries]

    def copy_from(
        self, origin: Origin, source: Entry, path: str, options: WriteOptions
    ) -> Entry | None:
        """As `write`, from version `source` of a file, without moving its bytes through here.

        The copy has the source's content type unless `options` gives one. Returns `None`, having
        done nothing, to have it streamed instead.
        """
        return None

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        """Rename a file, link or tree in one step, making parents; or do nothing and say False."""
        return False

    # Optional: more to offer.

    def supports(self, capability: Capability, path: str = "") -> bool:
        return capability in self.capabilities

    def new_mode(self, kind: Kind, path: str) -> int:
        """On a store with modes, the one that a new file or directory gets unless told."""
        return 0o700 if kind == "directory" else 0o600

    def set_mode(self, path: str, mode: int) -> None:
        raise UnsupportedError("this store has no file modes", path=path)

    def get_visibility(self, path: str) -> Visibility:
        return visibility_of(self._mode_of(path)[1])

    def set_visibility(self, path: str, visibility: Visibility) -> None:
        kind, mode = self._mode_of(path)
        self.set_mode(path, mode_with(mode, visibility, kind))

    def _mode_of(self, path: str) -> tuple[Kind, int]:
        entry = self.stat(path)
        if entry.kind == "symlink":
            raise self.link_met(path)
        if entry.mode is None:
            raise UnsupportedError("this store has no visibility", path=path)
        return entry.kind, entry.mode

    def read_link(self, path: str) -> str:
        """A link's target, exactly as stored."""
        raise UnsupportedError("this store has no symbolic links", path=path)

    def make_link(self, path: str, target: str) -> Entry:
        """Create a link and its parents, else raise `AlreadyExistsError`."""
        raise UnsupportedError("this store cannot hold a symbolic link", path=path)

    def link_met(self, path: str) -> LinkMet:
        """The signal that following the link at `path` gives."""
        return LinkMet.at(path, self.read_link(path))

    def signed_url(self, path: str, expires_in: timedelta) -> str:
        raise UnsupportedError("this store has no signed URLs", path=path)

    def public_url(self, path: str) -> str:
        raise UnsupportedError("open the filesystem with public_base_url= first", path=path)

    def admit(self, intents: Sequence[Intent]) -> None:  # noqa: B027
        """Raise now, changing nothing, if it is already plain that one of these would be refused.

        An intent to remove a directory means all that is in it, seen by the caller or not.
        """

    def quotas(self, path: str) -> Sequence[object]:
        """A token for each quota that `path` counts against."""
        return ()

    def origin(self, path: str) -> Origin:
        """The store that holds a file, once the caller is known to be allowed to read it."""
        return Origin(self, path)

    def addresses(self, path: str) -> Sequence[str]:
        """`/`-separated names for the storage at and below `path`, to tell when two overlap.

        Two adapters on the same storage give the same name. Never shown to callers.
        """
        return [paths.join(f"object:{id(self)}", path)]

    def is_public(self) -> bool:
        """Whether the store says that anyone can read whatever is put in it."""
        return False

    def sweep(self, path: str) -> None:  # noqa: B027
        """Remove what crashed writers left below `path`, and nothing of a live one's."""

    def close(self) -> None:  # noqa: B027
        """Release connections and descriptors. Called only by the filesystem that opened it."""

    # Conveniences for callers; not for overriding.

    def find(self, path: str) -> Entry | None:
        """`stat`, with `None` for "not there"."""
        try:
            return self.stat(path)
        except ABSENT:
            return None

    def mode_for(self, kind: Kind, path: str, asked: int | None) -> int | None:
        """The mode that something new will have, if the store has modes."""
        if not self.supports("modes", path):
            return None
        return self.new_mode(kind, path) if asked is None else asked

    def condition_on(self, entry: Entry) -> str | None:
        """The `if_version` that protects `entry`.

        A store without conditions is checked now instead, which leaves a short window.
        """
        if not entry.version or self.supports("conditional_write", entry.path):
            return entry.version or None
        if self.stat(entry.path).version != entry.version:
            raise ConflictError(path=entry.path)
        return None

    def expecting(self, path: str, found: Entry | None, options: WriteOptions) -> WriteOptions:
        """`options`, for a write that must replace exactly `found`."""
        if found is not None:
            return options._replace(if_version=self.condition_on(found))
        if self.supports("conditional_write", path):
            return options._replace(overwrite=False)
        if self.find(path) is not None:
            raise ConflictError(path=path)
        return options


def _depth(path: str) -> int:
    return path.count("/")


def require_replaceable(
    adapter: Adapter, path: str, found: Entry | None, options: WriteOptions
) -> None:
    """Raise what a write must raise when `found` is at its path."""
    if found is None:
        if options.if_version is not None:
            raise ConflictError("deleted by someone else", path=path)
    elif found.kind == "symlink":
        raise adapter.link_met(path)
    elif found.kind == "directory":
        raise IsDirectoryError(path=path)
    elif not options.overwrite:
        raise AlreadyExistsError(path=path)
    elif options.if_version is not None and options.if_version != found.version:
        raise ConflictError(path=path)


def find_unless_behind_link(adapter: Adapter, path: str) -> Entry | None:
    """`Adapter.find`, for a caller that follows no link: what lies behind one is not there."""
    try:
        return adapter.find(path)
    except LinkMet:
        return None


def overlap(one: Adapter, one_path: str, other: Adapter, other_path: str) -> bool:
    """Whether two places are the same storage, or one holds the other."""
    return any(
        paths.is_within(a.rstrip("/"), b.rstrip("/"))
        or paths.is_within(b.rstrip("/"), a.rstrip("/"))
        for a in one.addresses(one_path)
        for b in other.addresses(other_path)
    )


def outcome_of(work: Callable[..., _Result]) -> Callable[..., _Result | VFSError]:
    """`work`, returning its error in place of raising it."""

    def attempt(*arguments: object) -> _Result | VFSError:
        try:
            return work(*arguments)
        except VFSError as error:
            return error

    return attempt


def read_fully(reader: BinaryIO, size: int) -> bytes:
    """`size` bytes, or fewer only at the end of the file."""
    parts = []
    while size > 0 and (part := reader.read(size)):
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def metered(chunks: Iterable[bytes], grow_to: Callable[[int], None]) -> Iterator[bytes]:
    """`chunks`, telling `grow_to` the size so far before each is passed on."""
    size = 0
    for chunk in chunks:
        size += len(chunk)
        grow_to(size)
        yield chunk


def chunks_of(content: Content) -> Iterable[bytes]:
    return (content,) if isinstance(content, bytes) else content
