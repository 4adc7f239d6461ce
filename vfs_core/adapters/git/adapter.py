"""`GitAdapter`: the store for a branch of a git repository."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO, TypeVar

from vfs_core import paths
from vfs_core._support import arguments
from vfs_core._support.concurrency import outcome_of
from vfs_core._support.lazy import needing
from vfs_core._support.readers import in_blocks
from vfs_core.adapter import (
    PLAIN_WRITE,
    WHOLE_TREE,
    Adapter,
    Content,
    ScanOptions,
    Write,
    WriteOptions,
    chunks_of,
    require_replaceable,
    scan_by_listing,
)
from vfs_core.adapters.git import names
from vfs_core.adapters.git.branch import LiveTree, Place
from vfs_core.adapters.git.failures import translated
from vfs_core.adapters.git.objects import EMPTY, FILE, LINK, Item, file_mode, object_id
from vfs_core.adapters.git.staging import BLOCK_SIZE
from vfs_core.entries import Entry, Kind
from vfs_core.errors import (
    AccessDeniedError,
    AlreadyExistsError,
    ConfigError,
    ConflictError,
    InvalidPathError,
    IsDirectoryError,
    LimitError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
    UnsupportedError,
    VFSError,
)

#: git may store a file as a delta, and reading one takes its whole size in memory.
_MOST_BYTES = 2 * 2**30

_Result = TypeVar("_Result")


class GitAdapter(Adapter):
    """The store for a branch of a git repository. Writes are staged until `Filesystem.commit`.

    Args:
        location: A repository's folder, or a `git+file://`, `git+https://` or `git+http://` URL.
            A URL may end in `#` and the `ref`.
        ref: A branch, by default the one that `HEAD` names. A tag or a SHA opens read-only, and so
            does a branch that is checked out in a work tree.
        create: Make the branch if it is missing, starting from `HEAD`. In a missing or empty
            folder, make a bare repository.
        token: The password or access token for a server.
        username: The name that goes with `token`. GitHub, GitLab and Gitea take any.
        cache: The folder for the clones of servers' repositories, by default
            `~/.local/share/vfs/git`. It holds the work that has not been pushed.
        fetch: `False` opens the clone as it is, without asking the server.

    Raises:
        NotFoundError: There is no such repository or `ref`, and `create` is false.
        AccessDeniedError: The server refuses the token, or wants one.
        ConfigError: An argument is not valid.
    """

    #: `Filesystem` takes the revisions from `branch`, and keeps undo records in its folder.
    keeps_revisions = True

    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        ref: str | None = None,
        create: bool = False,
        token: str | None = None,
        username: str = "x-access-token",
        cache: str | os.PathLike[str] | None = None,
        fetch: bool = True,
    ) -> None:
        with needing("git", "a git repository"):
            from vfs_core.adapters.git import opening
            from vfs_core.adapters.git.remote import Remote, default_cache

        place, is_server, ref = opening.split_location(
            _as_text("location", location), arguments.optional_text("ref", ref)
        )
        create, fetch = arguments.flag("create", create), arguments.flag("fetch", fetch)
        self.remote = Remote(place, username, token) if is_server else None
        if self.remote is not None:
            folder = default_cache() if cache is None else _as_text("cache", cache)
            self.branch = opening.open_clone(self.remote, folder, ref, create, fetch)
        elif token is not None or cache is not None:
            raise ConfigError("token and cache are for a repository on a server")
        else:
            self.branch = opening.open_local(place, ref, create)
        #: Why nothing can be changed, if that is so.
        self.read_only_because = ""
        if not self.branch.name:
            self.read_only_because = "a tag or a commit is read-only; open a branch"
        elif self.branch.repository.is_checked_out(self.branch.name):
            self.read_only_because = (
                "the branch is checked out in a work tree, so it is read-only; open that folder, "
                "or another branch with create=True"
            )
        self.capabilities = frozenset({"modes", "links"})
        if not self.read_only_because:
            self.capabilities |= {"write", "conditional_write"}

    # Reading.

    @contextmanager
    def _reading(self) -> Iterator[LiveTree]:
        with self.branch.staging.reading():
            yield LiveTree(self.branch)

    def _way_to(self, tree: LiveTree, path: str) -> list[Place]:
        """As `LiveTree.way_to`, but raise if something other than a directory is on the way."""
        way = tree.way_to(path)
        for place in way[:-1]:
            if place.item is not None and place.item.kind == "symlink":
                raise self.link_met(place.path)
            if place.item is not None and place.item.kind != "directory":
                raise NotDirectoryError(path=path)
        return way

    def _existing(self, tree: LiveTree, path: str, follow: bool) -> tuple[list[Place], Kind]:
        way = self._way_to(tree, path)
        if (item := way[-1].item) is None:
            raise NotFoundError(path=path)
        if follow and item.kind == "symlink":
            raise self.link_met(path)
        return way, item.kind

    def stat(self, path: str) -> Entry:
        with self._reading() as tree:
            return tree.entry(self._existing(tree, path, False)[0][-1])

    def list(self, path: str) -> Iterable[Entry]:
        with self._reading() as tree:
            way, kind = self._existing(tree, path, True)
            if kind != "directory":
                raise NotDirectoryError(path=path)
            return [tree.entry(place) for place in tree.inside(way[-1])]

    def scan(self, path: str, options: ScanOptions = WHOLE_TREE) -> Iterator[Entry]:
        if options.recursive:
            with self._reading() as tree:
                way, kind = self._existing(tree, path, True)
                if kind == "directory" and tree.detach(path):
                    return scan_by_listing(tree.lister(way[-1]), path, options)
        return super().scan(path, options)

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        with self._reading() as tree:
            way, kind = self._existing(tree, path, True)
            if kind == "directory":
                raise IsDirectoryError(path=path)
            if kind == "other":
                raise UnsupportedError("a submodule; open its own repository", path=path)
            return tree.entry(way[-1]), self.branch.open(way[-1])

    def read_link(self, path: str) -> str:
        with self._reading() as tree:
            way, kind = self._existing(tree, path, False)
            if kind != "symlink":
                raise InvalidPathError("not a symbolic link", path=path)
            return paths.decode(self.branch.open(way[-1]).read(paths.MAX_PATH_BYTES))

    # Changing. Each step makes all its checks before it stages anything.

    @contextmanager
    def _writing(self) -> Iterator[LiveTree]:
        if self.read_only_because:
            raise AccessDeniedError(self.read_only_because)
        with self.branch.staging.writing():
            yield LiveTree(self.branch)

    def _each(
        self, step: Callable[..., _Result], calls: Sequence[Sequence[object]]
    ) -> Sequence[_Result | VFSError]:
        """Run `step` for each of `calls`, with one flush for them all."""
        if not calls:
            return []
        with self._writing() as tree:
            return [outcome_of(step)(tree, *each) for each in calls]

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        if isinstance(content, bytes):
            with self._writing() as tree:
                return self._write_bytes(tree, path, content, options)
        with self._reading() as tree:
            self._replaceable(tree, path, options)
        # The caller's chunks may be slow, so other writers are not kept waiting for them.
        with _spooled(path, content) as (size, blocks):
            oid = object_id("blob", size, blocks())
            with self._writing() as tree:
                return self._write(tree, path, options, oid, size, blocks())

    def write_many(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        return self._each(self._write_bytes, writes)

    def _write_bytes(self, tree: LiveTree, path: str, data: bytes, options: WriteOptions) -> Entry:
        oid = object_id("blob", len(data), _checked(path, [data]))
        return self._write(tree, path, options, oid, len(data), in_blocks([data], BLOCK_SIZE))

    def _write(
        self,
        tree: LiveTree,
        path: str,
        options: WriteOptions,
        oid: bytes,
        size: int,
        blocks: Iterable[bytes],
    ) -> Entry:
        way = self._replaceable(tree, path, options)
        old = way[-1].item
        mode = (old.mode if old else FILE) if options.mode is None else file_mode(options.mode)
        return tree.entry(tree.stage(way, Item(mode, oid), size, blocks))

    def _replaceable(self, tree: LiveTree, path: str, options: WriteOptions) -> Sequence[Place]:
        if options.visibility is not None:
            raise UnsupportedError("this store has no visibility", path=path)
        way = self._way_to(tree, path)
        item = way[-1].item
        require_replaceable(self, path, item and item.entry(path, 0, None), options)
        names.require_storable(path, item.kind if item else "file")
        return way

    def delete(self, path: str, if_version: str | None = None) -> None:
        with self._writing() as tree:
            self._delete(tree, path, if_version)

    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        return self._each(self._delete, [(each.path, each.version or None) for each in entries])

    def _delete(self, tree: LiveTree, path: str, if_version: str | None) -> None:
        way, kind = self._existing(tree, path, False)
        if kind == "directory":
            raise IsDirectoryError(path=path)
        # What could not be written back must not go, or the delete could not be undone.
        names.require_storable(path, kind)
        if if_version is not None and Item.in_version(if_version) != way[-1].item:
            raise ConflictError(path=path)
        tree.stage(way, None)

    def make_directory(self, path: str, mode: int | None = None) -> None:
        self.make_directories({path: mode})

    def make_directories(self, modes: Mapping[str, int | None]) -> None:
        with self._writing() as tree:
            for path in modes:
                way = self._way_to(tree, path)
                if (item := way[-1].item) is None:
                    names.require_storable(path, "directory")
                    tree.stage(way, EMPTY)
                elif item.kind == "symlink":
                    raise self.link_met(path)
                elif item.kind != "directory":
                    raise AlreadyExistsError(path=path)

    def remove_directory(self, path: str) -> None:
        with self._writing() as tree:
            self._remove_directory(tree, path)

    def remove_directories(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        order = sorted(((entry.path,) for entry in entries), reverse=True)
        errors = dict(zip(order, self._each(self._remove_directory, order), strict=True))
        return [errors[entry.path,] for entry in entries]

    def _remove_directory(self, tree: LiveTree, path: str) -> None:
        way, kind = self._existing(tree, path, False)
        if kind != "directory":
            raise NotDirectoryError(path=path)
        if not path or any(tree.inside(way[-1])):
            raise NotEmptyError(path=path)
        tree.stage(way, None)

    def make_link(self, path: str, target: str) -> Entry:
        data = paths.encode(target)
        with self._writing() as tree:
            if (way := self._way_to(tree, path))[-1].item is not None:
                raise AlreadyExistsError(path=path)
            names.require_storable(path, "symlink")
            link = Item(LINK, object_id("blob", len(data), [data]))
            return tree.entry(tree.stage(way, link, len(data), [data]))

    # Modes. Git keeps one bit: whether a file is a program.

    def new_mode(self, kind: Kind, path: str) -> int:
        return 0o755 if kind == "directory" else 0o644

    def set_mode(self, path: str, mode: int) -> None:
        with self._writing() as tree:
            way, kind = self._existing(tree, path, True)
            item = way[-1].item
            if kind == "file" and item is not None and item.mode != file_mode(mode):
                names.require_storable(path, kind)
                with self.branch.open(way[-1]) as reader:
                    chunks = iter(partial(reader.read, BLOCK_SIZE), b"")
                    with _spooled(path, chunks) as (size, blocks):
                        tree.stage(way, item._replace(mode=file_mode(mode)), size, blocks())

    # Upkeep.

    def check_path(self, path: str, kind: Kind) -> None:
        names.require_storable(path, kind)

    def check_removal(self, entry: Entry) -> None:
        if entry.kind != "directory":
            names.require_storable(entry.path, entry.kind)

    def addresses(self, path: str) -> Sequence[str]:
        branch = self.branch
        name = branch.home.name if branch.name else (branch.tip() or b"").hex()
        return [paths.join(f"git:{branch.repository.folder}/{name}", path)]

    def close(self) -> None:
        self.branch.staging.database.close()

    def __repr__(self) -> str:
        return f"GitAdapter(ref={self.branch.name or (self.branch.tip() or b'').hex()!r})"


def _as_text(name: str, value: object) -> str:
    return arguments.text(name, os.fsdecode(value) if isinstance(value, os.PathLike) else value)


def _checked(path: str, content: Content) -> Iterator[bytes]:
    size = 0
    for chunk in names.checked_content(path, chunks_of(content)):
        if (size := size + len(chunk)) > _MOST_BYTES:
            raise LimitError("a file in git has at most 2 GiB", path=path)
        yield chunk


@contextmanager
def _spooled(path: str, content: Content) -> Iterator[tuple[int, Callable[[], Iterator[bytes]]]]:
    """Yield the size of `content`, and a function that reads it from the start in blocks."""
    with tempfile.SpooledTemporaryFile(BLOCK_SIZE) as file:
        for chunk in _checked(path, content):
            try:
                file.write(chunk)
                file.flush()
            except OSError as error:
                raise translated(error, "stage the file") from None

        def blocks() -> Iterator[bytes]:
            file.seek(0)
            return iter(partial(file.read, BLOCK_SIZE), b"")

        yield file.tell(), blocks
