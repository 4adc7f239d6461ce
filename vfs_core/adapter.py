"""`Adapter`: what a store implements, and the helper functions for working with one.

What views add to this is in `vfs_core.views.protocol`. A store needs none of it.
"""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import groupby
from operator import attrgetter, methodcaller
from typing import BinaryIO, Literal, NamedTuple, TypeAlias

from vfs_core import paths
from vfs_core._support.changes import NOT_WATCHED, Changes, Mark
from vfs_core._support.concurrency import all_in_parallel, in_parallel, outcome_of
from vfs_core._support.host_paths import with_slashes
from vfs_core._support.readers import read_fully
from vfs_core.entries import Attributes, Entry, Extras, Kind, Visibility, mode_with, visibility_of
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    AlreadyExistsError,
    ConflictError,
    IsDirectoryError,
    NotDirectoryError,
    UnsupportedError,
    VFSError,
)
from vfs_core.metadata import replaced

#: How many links one path may lead through, as on Linux.
MAX_LINKS = 40

Content: TypeAlias = bytes | Iterable[bytes]

Capability: TypeAlias = Literal[
    "write",
    "conditional_write",  # `if_version` and `overwrite=False` hold against other processes
    "visibility",
    "signed_url",
    "signed_upload",
    "modes",  # entries have a `mode`, which an overwrite keeps and which decides visibility
    "links",
    "attributes",  # a write applies `extras` and `modified_ns`, or else narrows access
    "metadata",  # a write applies `WriteOptions.metadata`, and entries have it in `extras`
    "remote",  # a call costs a round trip
    "implicit_directories",  # a directory that was never created disappears with its last file
]


class WriteOptions(NamedTuple):
    """How `Adapter.write` is to write a file.

    Attributes:
        overwrite: If false, an existing file is an `AlreadyExistsError`.
        if_version: Write only over this version. Another, or no file, is a `ConflictError`.
        visibility: Applied after `mode`. With neither, a store with modes keeps the old mode.
        content_type: The media type to store, if the store can.
        mode: Permission bits. A store without modes ignores them.
        parent_mode: The mode of any parent directory that this write creates.
        durable: Flush even if the store was opened with `durable=False`.
        modified_ns: The time to give the file, in place of the current time.
        extras: Give the file exactly these `Attributes.extras`, not those of a file that it
            replaces. A store ignores names that it does not know. If it cannot apply an owner, a
            group or an ACL, it narrows the mode, so that nobody gains access.
        metadata: The extras for the file's metadata and headers, if `extras` is not given. Like
            its content type, those of a file that it replaces are never kept.
    """

    overwrite: bool = True
    if_version: str | None = None
    visibility: Visibility | None = None
    content_type: str | None = None
    mode: int | None = None
    parent_mode: int | None = None
    durable: bool = False
    modified_ns: int | None = None
    extras: Extras | None = None
    metadata: Extras = ()

    @property
    def is_conditional(self) -> bool:
        """Whether the write depends on what is at the path."""
        return self.if_version is not None or not self.overwrite

    def giving(self, attributes: Attributes) -> WriteOptions:
        """Return these options, for a file that is to have `attributes`."""
        mode, modified_ns, content_type, visibility, extras = attributes
        return type(self)(
            self.overwrite,
            self.if_version,
            visibility,
            content_type,
            mode,
            self.parent_mode,
            self.durable,
            modified_ns,
            extras,
            self.metadata,
        )

    def extras_over(self, old: Extras | None) -> Extras:
        """Return the new file's extras, on a store where an overwrite keeps the `old` ones."""
        return replaced(old, self.metadata) if self.extras is None else self.extras


PLAIN_WRITE = WriteOptions()


class Write(NamedTuple):
    """One file in a call to `Adapter.write_many`: its `path`, `data` and `options`."""

    path: str
    data: bytes
    options: WriteOptions = PLAIN_WRITE


class ScanOptions(NamedTuple):
    """Which entries `Adapter.scan` is to yield.

    Attributes:
        recursive: Whether to enter subdirectories.
        after: Yield only entries whose `sort_key` is greater than this.
        descend: Called with each directory's path. If it returns false, the directory is yielded
            but not entered.
        details: If false, the caller reads only `path` and `kind`, so the rest may be blank.
        everything: Also yield what no path can reach, for a caller about to delete the tree: a
            `.vfs` entry (without entering it), and keys that are not valid paths, as kind "other".
    """

    recursive: bool = True
    after: str | None = None
    descend: Callable[[str], bool] | None = None
    details: bool = True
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


class Origin(NamedTuple):
    """The source of a copy: the `adapter` that holds the file, and its `path` there."""

    adapter: Adapter
    path: str


class LinkMet(AccessDeniedError):
    """Raised by an adapter that meets a symbolic link on the way to a path.

    `Filesystem` catches it and repeats the call on the link's target, so that every view checks
    the target too. Code that must not follow links lets it propagate as a refusal.

    Attributes:
        link: The path of the link.
        target: The path that it points to, or `None` if that is outside the root. If other names
            had to be looked up to find it, a `.` follows the directory that holds them all. A
            scope that excludes that directory then refuses the link.
    """

    _default_reason = "a symbolic link is in the way"
    link: str
    target: str | None

    @classmethod
    def at(
        cls,
        link: str,
        text: str,
        read_link: Callable[[str], str | None] | None = None,
        from_root: Callable[[str], str | None] | None = None,
    ) -> LinkMet:
        """Build the error for the link at `link`, whose stored target is `text`.

        Args:
            read_link: Returns the stored target of a path, or `None` if that is not a link. It is
                needed because `a/..` is the parent of where `a` leads.
            from_root: Makes an absolute target relative to the root, or returns `None`.
        """
        signal = cls(path=link)
        signal.link = link
        signal.target = _target_of(link, text, read_link, from_root)
        return signal


def _target_of(
    link: str,
    text: str,
    read_link: Callable[[str], str | None] | None,
    from_root: Callable[[str], str | None] | None,
) -> str | None:
    """Resolve `text` as far as its last `..`. The caller follows any links after that."""
    reached = paths.parent(link)
    waiting: deque[str] = deque()
    consulted: list[str] = []
    found: str | None = text
    followed = 0
    while found is not None or waiting:
        if found is not None:
            if found.startswith("/"):
                if from_root is None or (found := from_root(found)) is None:
                    return None
                reached = ""
            if (followed := followed + 1) > MAX_LINKS:
                return link
            waiting.extendleft(reversed(found.split("/")))
        name, found = waiting.popleft(), None
        if name == "..":
            if not reached:
                return None
            reached = paths.parent(reached)
        elif name not in ("", "."):
            inner = paths.join(reached, name)
            # The link's own parents are known to be directories.
            if read_link is not None and ".." in waiting and not link.startswith(inner + "/"):
                consulted.append(reached)
                found = read_link(inner)
            if found is None:
                reached = inner
    if not consulted:
        return reached
    shared = posixpath.commonpath([*consulted, reached])
    return paths.join(paths.join(shared, "."), paths.relative(reached, shared))


class Adapter(ABC):
    """The base class of a store. Pass an instance to `Filesystem` to get the whole API on it.

    The seven abstract methods are required. All the others have working defaults: override them
    to go faster, to offer a capability, or to help with upkeep. Every method follows these rules:

    - Paths arrive normalised, and may lie inside `.vfs`. The root is `""`, and always exists.
    - Raise only `VFSError`, with the virtual path and no host path or secret. An exception from
      the caller's chunks passes through unchanged.
    - Never follow a link. Raise `LinkMet` before any effect, and before taking any chunk.
    - Any error but `StorageError` means that nothing changed.
    - Calls may come from many threads, and from the child of a `fork`.

    Attributes:
        capabilities: What the store enforces, out of the names that `supports` takes.
        concurrency: How many calls are worth making at once.
    """

    capabilities: frozenset[Capability] = frozenset({"write"})
    concurrency: int = 1

    # Required.

    @abstractmethod
    def stat(self, path: str) -> Entry:
        """Describe `path`. If its last name is a link, describe the link itself."""

    @abstractmethod
    def list(self, path: str) -> Iterable[Entry]:
        """Return the entries directly in the directory `path`, in any order, `.vfs` included."""

    @abstractmethod
    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        """Return the entry of the file `path` and a seekable reader, both of one version.

        The reader may return fewer bytes than it is asked for.
        """

    @abstractmethod
    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        """Replace or create the file `path` atomically, creating its parents.

        Args:
            content: Bytes, or an iterable of them, to be read to its end before the file changes.
            options: Raise `UnsupportedError` for one that the store cannot honour. Only `mode`,
                `parent_mode`, `content_type`, `modified_ns` and `extras` may be ignored.

        Returns:
            The new file's entry.
        """

    @abstractmethod
    def delete(self, path: str, if_version: str | None = None) -> None:
        """Remove the file or link `path`.

        Raises:
            NotFoundError: Nothing is there, whether or not `if_version` is given.
            ConflictError: `if_version` is given, and the file has another version.
        """

    @abstractmethod
    def make_directory(self, path: str, mode: int | None = None) -> None:
        """Create the directory `path` with `mode`, and its parents. Leave an existing one alone."""

    @abstractmethod
    def remove_directory(self, path: str) -> None:
        """Remove the directory `path`, or raise `NotEmptyError`."""

    # Fast paths. Each default gives the same result through the required methods.

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        """Return the entry of the file `path`, and up to `length` of its bytes from `offset`."""
        entry, reader = self.open(path)
        with reader:
            if offset:
                reader.seek(min(offset, entry.size))
            if length is None:
                return entry, reader.read()
            return entry, read_fully(reader, min(length, max(entry.size - offset, 0)))

    def scan(self, path: str, options: ScanOptions = WHOLE_TREE) -> Iterator[Entry]:
        """Yield what `options` selects below the directory `path`, lazily, in `sort_key` order.

        Reserved names are left out. A directory that disappears during the scan is skipped.
        """
        return scan_by_listing(self.list, path, options)

    def changed_since(self, mark: Mark | None) -> Changes:
        """Return a new mark, and the paths that may have changed since `mark`. By default, all.

        Ask first and look afterwards: the answer need cover only the entries of directories that
        have been listed since the first call, and of those above them.
        """
        return NOT_WATCHED

    def write_many(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        """Try all the `writes`, and return each one's entry or error."""
        attempt = outcome_of(lambda write: self.write(*write))
        return all_in_parallel(attempt, writes, self.concurrency)

    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        """Try to delete files and links, and return each one's error or `None`.

        Each of `entries` is deleted only if it still has its `version`, unless that is empty.
        """

        def delete(entry: Entry) -> None:
            self.delete(entry.path, condition_on(self, entry))

        return tuple(in_parallel(outcome_of(delete), entries, self.concurrency))

    def make_directories(self, modes: Mapping[str, int | None]) -> None:
        """Create each directory in `modes` with its mode. Parents come before their children."""
        for path, mode in modes.items():
            self.make_directory(path, mode)

    def remove_directories(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        """Try to remove the directories `entries`, deepest first. Return each error or `None`."""
        errors: dict[str, VFSError | None] = {}
        for level in deepest_first(entries):
            outcomes = in_parallel(outcome_of(self.remove_directory), level, self.concurrency)
            errors.update(zip(level, outcomes, strict=True))
        return [errors[entry.path] for entry in entries]

    def copy_from(
        self, origin: Origin, source: Entry, path: str, options: WriteOptions
    ) -> Entry | None:
        """Copy a file to `path` inside the store, without passing its bytes through this process.

        Args:
            origin: Where the file is. It may be another store, of any kind.
            source: The entry of the version to copy.
            options: As for `write`. The copy gets the source's `content_type` and `extras`, other
                than its grants, unless they are given.

        Returns:
            The copy's entry. Or `None`, with nothing done, to have the file read and written.
        """
        return None

    def move(self, source: str, path: str, overwrite: bool) -> bool:
        """Rename the file, link or tree `source` to `path` in one step, creating parents.

        An existing `path` is an `AlreadyExistsError` unless `overwrite` is true.

        Returns:
            `True`. Or `False`, with nothing done, to have it copied and deleted.
        """
        return False

    def append(self, path: str, data: bytes) -> Entry | None:
        """Add `data` to the file `path` in place, so that a program that has it open keeps it.

        If the write fails, cut the file back to its old size. Empty `data` only sets the file's
        time. Long `data` may be a read-only `memoryview`.

        Returns:
            The file's entry, whose size is where `data` ends. Or `None`, with nothing done, to
            have the file rewritten. Return that for a missing file too.
        """
        return None

    def truncate(self, path: str, size: int, if_version: str) -> Entry | None:
        """Cut the file `path` to `size` bytes in place, if it has the version `if_version`.

        Returns:
            As for `append`.
        """
        return None

    # Capabilities. Implement the methods of each one that `capabilities` claims.

    def supports(self, capability: Capability, path: str = "") -> bool:
        """Whether the store has `capability`. Override it if that depends on `path`."""
        return capability in self.capabilities

    def new_mode(self, kind: Kind, path: str) -> int:
        """Return the mode that a new entry of this `kind` at `path` gets by default."""
        return 0o700 if kind == "directory" else 0o600

    def set_mode(self, path: str, mode: int) -> None:
        """Set the permission bits of `path` to `mode`."""
        raise UnsupportedError("this store has no file modes", path=path)

    def attributes(self, entry: Entry, with_acl: bool = True) -> Attributes:
        """Return all that the store keeps about `entry`, which this adapter returned.

        If `with_acl` is false, a store where the ACL costs a request of its own leaves it out.
        """
        if entry.kind != "file":
            return Attributes(entry.mode if entry.kind == "directory" else None)
        is_public = False
        if with_acl and entry.mode is None:
            # If the visibility cannot be read, assume private, which exposes nothing.
            with suppress(UnsupportedError, AccessDeniedError):
                is_public = self.get_visibility(entry.path) == "public"
        visibility: Visibility | None = "public" if is_public else None
        extras = entry.extras if self.supports("metadata", entry.path) else None
        return Attributes(entry.mode, None, entry._content_type, visibility, extras)

    def set_attributes(self, path: str, attributes: Attributes) -> None:
        """Give the directory or link `path` the mode and extras in `attributes`, as a write would.

        A field that is `None` stays as it is.
        """
        if attributes.mode is not None and self.supports("modes", path):
            self.set_mode(path, attributes.mode)

    def get_visibility(self, path: str) -> Visibility:
        """Return whether `path` is public or private. The default goes by its mode."""
        return visibility_of(_kind_and_mode(self, path)[1])

    def set_visibility(self, path: str, visibility: Visibility) -> None:
        """Give `path` this `visibility`. The default changes its mode."""
        kind, mode = _kind_and_mode(self, path)
        self.set_mode(path, mode_with(mode, visibility, kind))

    def read_link(self, path: str) -> str:
        """Return the target of the link `path`, exactly as stored."""
        raise UnsupportedError("this store has no symbolic links", path=path)

    def make_link(self, path: str, target: str) -> Entry:
        """Create a link to `target` at `path`, and its parents, or raise `AlreadyExistsError`."""
        raise UnsupportedError("this store cannot hold a symbolic link", path=path)

    def link_met(self, path: str) -> LinkMet:
        """Build the `LinkMet` for the link `path`. Override it to resolve absolute targets."""

        def read_link(other: str) -> str | None:
            with suppress(VFSError):
                if self.stat(other).kind == "symlink":
                    return self.read_link(other)
            return None

        return LinkMet.at(path, self.read_link(path), read_link)

    def signed_url(self, path: str, expires_in: timedelta, disposition: str | None = None) -> str:
        """Return a URL from which anyone can download `path` until `expires_in` has passed.

        The file need not exist yet. `disposition` is a `Content-Disposition` to serve it with.
        """
        raise UnsupportedError("this store has no signed URLs", path=path)

    def signed_upload(
        self, path: str, expires_in: timedelta, max_bytes: int, content_type: str
    ) -> tuple[str, dict[str, str]]:
        """Return the URL and the fields of a form that writes `path` until `expires_in` has passed.

        The path is a temporary one, and `max_bytes` and `content_type` are checked again later.
        """
        raise UnsupportedError("this store has no signed uploads", path=path)

    def public_url(self, path: str) -> str:
        """Return the URL at which `path` is served if it is public."""
        raise UnsupportedError("open the filesystem with public_base_url= first", path=path)

    # Upkeep.

    def check_path(self, path: str, kind: Kind) -> None:  # noqa: B027
        """Raise if the store could never hold an entry of this `kind` at `path`.

        It lets a change to many paths be refused before its first write, such as for a long name.
        """

    def check_removal(self, entry: Entry) -> None:  # noqa: B027
        """Raise if the store could never replace or remove `entry`, such as a git submodule."""

    def is_same_name(self, path: str, other: str) -> bool:
        """Whether the store takes `path` and `other` for one path, whether or not it exists.

        It is asked only of two that differ just in letter case or Unicode form, so it may be slow.
        """
        return False

    def addresses(self, path: str) -> Sequence[str]:
        """Return `/`-separated names for the storage at and below `path`.

        Two adapters on the same storage must give the same names, so that a copy from one into
        the other is seen to overlap. The names are never shown to callers.
        """
        return [paths.join(f"object:{id(self)}", path)]

    def is_public(self) -> bool:
        """Whether anyone can read whatever is put in the store. If so, it gets no history."""
        return False

    def sweep(self, path: str) -> None:  # noqa: B027
        """Remove what crashed writers left below `path`. Leave running writers' files alone."""

    def close(self) -> None:  # noqa: B027
        """Release connections and descriptors. Only the filesystem that opened it calls this."""


def scan_by_listing(
    listing: Callable[[str], Iterable[Entry]], path: str, options: ScanOptions
) -> Iterator[Entry]:
    """As `Adapter.scan`, given a function that does what `Adapter.list` does."""

    def in_order(directory: str) -> Iterator[Entry]:
        return iter(sorted(listing(directory), key=attrgetter("sort_key")))

    recursive, after, descend, _, everything = options
    levels = [in_order(path)]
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
                    levels.append(in_order(entry.path))
                    break
        else:
            levels.pop()


def deepest_first(entries: Iterable[Entry]) -> Iterator[Sequence[str]]:
    """Yield the paths of `entries`, one depth at a time."""
    depth = methodcaller("count", "/")
    ordered = sorted((entry.path for entry in entries), key=depth, reverse=True)
    return (tuple(level) for _, level in groupby(ordered, depth))


def _kind_and_mode(store: Adapter, path: str) -> tuple[Kind, int]:
    entry = store.stat(path)
    if entry.kind == "symlink":
        raise store.link_met(path)
    if entry.mode is None or not store.supports("visibility", path):
        raise UnsupportedError("this store has no visibility", path=path)
    return entry.kind, entry.mode


def chunks_of(content: Content) -> Iterable[bytes]:
    """Return `content` as an iterable of chunks, whichever form it came in."""
    return (content,) if isinstance(content, bytes) else content


def require_replaceable(
    adapter: Adapter, path: str, found: Entry | None, options: WriteOptions
) -> None:
    """Raise the error that `adapter` owes a write with `options`, when `found` is at `path`."""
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


def url_from(store: Adapter, path: str, expires_in: timedelta, disposition: str | None) -> str:
    """Call `signed_url`. A store that cannot set a disposition need not take that argument."""
    return store.signed_url(path, expires_in, *([disposition] if disposition else []))


def find(store: Adapter, path: str) -> Entry | None:
    """Return the entry at `path`, or `None` if nothing is there."""
    try:
        return store.stat(path)
    except ABSENT:
        return None


def find_unless_behind_link(store: Adapter, path: str) -> Entry | None:
    """As `find`, but a path that leads through a link counts as missing."""
    try:
        return store.stat(path)
    except (*ABSENT, LinkMet):
        return None


def scan_readable(
    store: Adapter, path: str, options: ScanOptions, denied: Callable[[VFSError], object]
) -> Iterator[Entry]:
    """As `Adapter.scan`, but pass over a subdirectory that may not be listed.

    `denied` is called with the error of each one, after the directory itself has been yielded.
    """
    closed: set[str] = set()
    resumed = options
    while True:
        try:
            yield from store.scan(path, resumed)
            return
        except AccessDeniedError as error:
            directory = error.path
            if directory in (None, path, *closed) or not paths.is_within(directory or "", path):
                raise
            denied(error)
            closed.add(directory or "")
            resumed = options._replace(
                after=f"{directory}/",
                descend=lambda each: each not in closed and (options.descend or bool)(each),
            )


def require_no_clash(store: Adapter, new_files: Iterable[str]) -> None:
    """Raise if one of `new_files` has a directory's name, or is below a file.

    Only a store with implicit directories needs the check: its plain writes cannot tell.
    """
    listed = [path for path in new_files if store.supports("implicit_directories", path)]
    parents = paths.all_ancestors(listed)
    asked = [*parents, *listed]
    for path, found in zip(
        asked, in_parallel(lambda path: find(store, path), asked, store.concurrency), strict=True
    ):
        if found is not None and path in parents and found.kind != "directory":
            raise NotDirectoryError(path=next(e for e in listed if paths.is_within(e, path)))
        if found is not None and path not in parents and found.kind == "directory":
            raise IsDirectoryError(path=path)


def mode_for(store: Adapter, kind: Kind, path: str, asked: int | None) -> int | None:
    """Return the mode that a new entry will have, or `None` on a store without modes."""
    if not store.supports("modes", path):
        return None
    return store.new_mode(kind, path) if asked is None else asked


def condition_on(store: Adapter, entry: Entry) -> str | None:
    """Return the `if_version` that makes a change apply only to `entry`.

    On a store without conditions, check the version now instead. That leaves a short race.
    """
    if not entry.version or store.supports("conditional_write", entry.path):
        return entry.version or None
    if store.stat(entry.path).version != entry.version:
        raise ConflictError(path=entry.path)
    return None


def expecting(
    store: Adapter, path: str, found: Entry | None, options: WriteOptions
) -> WriteOptions:
    """Return `options` with the condition that `path` still holds `found`, or nothing."""
    if found is not None:
        return options._replace(if_version=condition_on(store, found))
    if store.supports("conditional_write", path):
        return options._replace(overwrite=False)
    if find(store, path) is not None:
        raise ConflictError(path=path)
    return options


def overlap(one: Adapter, one_path: str, other: Adapter, other_path: str) -> bool:
    """Whether two places are the same storage, or one holds the other."""
    return any(
        paths.is_within(a, b) or paths.is_within(b, a)
        for a in map(outer_address, one.addresses(one_path))
        for b in map(outer_address, other.addresses(other_path))
    )


def outer_address(address: str) -> str:
    """Spell a database's or a repository's address as a folder's, since a folder holds it."""
    scheme, _, place = address.partition(":")
    return ("file:" + with_slashes(place) if scheme in ("sqlite", "git") else address).rstrip("/")
