"""A path in a `Filesystem` as a `UPath`. It needs the `pathlib` extra.

`UPath` parses each name as a URL, in which `a::b` is two stores, and its `unlink` expands globs.
So here `PurePosixPath` does the parsing, and each operation is a call on the filesystem.
"""

from __future__ import annotations

import errno
import os
import posixpath
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from glob import has_magic
from itertools import takewhile
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, NamedTuple, Self, cast

from vfs_core import paths
from vfs_core._support.lazy import needing
from vfs_core.bridge.fsspec import FsspecBridge
from vfs_core.bridge.protocol import ProtocolBridge
from vfs_core.errors import (
    ABSENT,
    AccessDeniedError,
    AlreadyExistsError,
    ConfigError,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
    UnsupportedError,
)
from vfs_core.filesystem import Filesystem
from vfs_core.functions import copy_between_filesystems, mount, open_filesystem
from vfs_core.operations import links
from vfs_core.patterns import GlobPattern

with needing("pathlib", "as_path"):
    from upath import UPath

_PREFIX = "vfs://"
_TYPE_BITS = {"file": stat.S_IFREG, "directory": stat.S_IFDIR, "symlink": stat.S_IFLNK}


def _pure_value(name: str) -> Any:
    return property(lambda self: getattr(self._pure, name))


def _pure_method(name: str) -> Callable[..., Any]:
    """Return the `PurePosixPath` method `name`, taking and returning paths of this kind."""

    def method(self: VFSPath, *given: Any, **options: Any) -> Any:
        plain = (self._parsed(each) if isinstance(each, VFSPath) else each for each in given)
        result = getattr(self._pure, name)(*plain, **options)
        return self._with(result) if isinstance(result, PurePosixPath) else result

    return method


class _Info(NamedTuple):
    """What `VFSPath.info` returns. It answers from a listing where it can."""

    path: VFSPath
    listed_kind: str | None = None

    def kind(self, follow: bool) -> str | None:
        if self.listed_kind and not (follow and self.listed_kind == "symlink"):
            return self.listed_kind
        try:
            return self.path.filesystem.stat(self.path.path, follow_links=follow).kind
        except ABSENT:
            return None
        except (AccessDeniedError, InvalidPathError):
            # A link that loops or leads out of reach is broken. It must not end a loop over files.
            if follow and self.is_symlink():
                return None
            raise

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        return self.kind(follow_symlinks) is not None

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self.kind(follow_symlinks) == "directory"

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self.kind(follow_symlinks) == "file"

    def is_symlink(self) -> bool:
        return self.kind(False) == "symlink"


def _asking(name: str) -> Callable[..., bool]:
    return lambda self, **options: getattr(_Info(self), name)(**options)


class VFSPath(UPath):
    """A path from `Filesystem.as_path`, or from `UPath("vfs://...", **storage_options)`.

    The filesystem's root is both `/` and the current directory, and no name leads out of it.
    """

    __slots__ = ("_bridge", "_listed_kind", "_pure")
    _protocol = "vfs"
    _relative_base = None

    def __init__(self, *segments: Any, protocol: str | None = None, **options: Any) -> None:
        is_bound = segments and isinstance(segments[0], VFSPath) and not options
        self._bridge: FsspecBridge = segments[0].fs if is_bound else ProtocolBridge(**options)
        self._pure = PurePosixPath("/", *map(self._parsed, segments))
        self._listed_kind: str | None = None

    def _with(self, pure: PurePosixPath, listed_kind: str | None = None) -> Self:
        return cast("Self", _path_in(self._bridge, pure, listed_kind))

    def _parsed(self, segment: Any) -> Any:
        if isinstance(segment, VFSPath) and (segment.fs == self.fs or not segment.is_absolute()):
            return segment._pure
        if isinstance(segment, UPath) and segment.is_absolute():
            raise ConfigError("the two paths are in different filesystems")
        if isinstance(segment, UPath | PurePath):
            return segment.as_posix()
        if isinstance(segment, str) and segment.startswith(_PREFIX):
            return "/" + segment.removeprefix(_PREFIX).lstrip("/")
        return segment

    def _is_foreign(self, other: Any) -> bool:
        """Whether `other` is a path in another store. A string never is."""
        if isinstance(other, VFSPath):
            return other.fs != self.fs
        return isinstance(other, UPath) or hasattr(other, "stat")

    # What libraries ask of a `UPath`.

    @property
    def filesystem(self) -> Filesystem:
        """The `Filesystem` that this path is in."""
        return self._bridge.filesystem

    @property
    def fs(self) -> FsspecBridge:
        return self._bridge

    @property
    def path(self) -> str:
        """The path as `filesystem` and `fs` take it."""
        return "/".join(self.parts[bool(self.root) :])

    @property
    def storage_options(self) -> Mapping[str, Any]:
        return {"filesystem": self.filesystem}

    def __vfspath__(self) -> str:
        return str(self._pure)

    def __str__(self) -> str:
        return _PREFIX + self.path if self.root else str(self._pure)

    def __reduce__(self) -> tuple[Any, ...]:
        return _path_in, (self._bridge, self._pure)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, VFSPath):
            return False
        return self._pure == other._pure and (not self.root or self.fs == other.fs)

    def __hash__(self) -> int:
        return hash(self._pure)

    # Names.

    parser: Any = posixpath
    anchor, drive, root, parts = map(_pure_value, ("anchor", "drive", "root", "parts"))
    name, stem, suffix, suffixes = map(_pure_value, ("name", "stem", "suffix", "suffixes"))
    with_name, with_stem, with_suffix = map(_pure_method, ("with_name", "with_stem", "with_suffix"))
    match, is_absolute = map(_pure_method, ("match", "is_absolute"))
    __lt__, __le__, __gt__, __ge__ = map(_pure_method, ("__lt__", "__le__", "__gt__", "__ge__"))

    def with_segments(self, *segments: Any) -> Self:
        return self._with(PurePosixPath(*map(self._parsed, segments)))

    def joinpath(self, *segments: Any) -> Self:
        return self._with(self._pure.joinpath(*map(self._parsed, segments)))

    __truediv__ = joinpath

    def __rtruediv__(self, other: Any) -> Any:
        if isinstance(other, PurePath) and not self.root:
            return other / self._pure
        return self.with_segments(other, self)

    @property
    def parent(self) -> Self:
        return self._with(self._pure.parent)

    @property
    def parents(self) -> tuple[Self, ...]:
        return tuple(map(self._with, self._pure.parents))

    def relative_to(self, other: Any, /, *more: Any, **options: Any) -> Self:
        return self._with(self._pure.relative_to(self._parsed(other), *more, **options))

    def is_relative_to(self, other: Any) -> bool:
        return not self._is_foreign(other) and self._pure.is_relative_to(self._parsed(other))

    def absolute(self) -> Self:
        return self._with("/" / self._pure)

    def as_uri(self) -> str:
        return str(self.absolute())

    # Reading.

    exists, is_dir, is_file, is_symlink = map(
        _asking, ("exists", "is_dir", "is_file", "is_symlink")
    )

    @property
    def info(self) -> _Info:
        return _Info(self, self._listed_kind)

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        entry = self.filesystem.stat(self.path, follow_links=follow_symlinks)
        mode, time = _TYPE_BITS.get(entry.kind, 0) | (entry.mode or 0), entry.mtime or 0.0
        times = {f"st_{each}time": time for each in "amc"}
        times |= {f"{name}_ns": int(time * 1e9) for name in times}
        return os.stat_result((mode, 0, 0, 1, 0, 0, entry.size, *[int(time)] * 3), times)

    def resolve(self, strict: bool = False) -> Self:
        if strict:
            self.stat()
        store = self.filesystem._stack.files
        return self.with_segments("/", links.resolve(store, paths.normalize(self.path)))

    def samefile(self, other_path: Any) -> bool:
        ours, other = self.resolve(strict=True), self._target(other_path)
        if (there := _place_of(other.resolve(strict=True))) is None:
            return False
        return _addresses(*there) == _addresses(ours.filesystem, ours.path)

    def readlink(self) -> Self:
        return self._with(PurePosixPath(self.filesystem.read_link(self.path)))

    def iterdir(self) -> Iterator[Self]:
        # Listed whole, so that a loop that adds files does not meet them.
        entries = list(self.filesystem.list_contents(self.path, details=False))
        return (self._with(self._pure / entry.name, entry.kind) for entry in entries)

    def glob(
        self, pattern: Any, *, case_sensitive: bool | None = None, recurse_symlinks: bool = False
    ) -> Iterator[Self]:
        if case_sensitive is False or recurse_symlinks:
            raise UnsupportedError("a pattern is case-sensitive, and does not follow links")
        pure, ending = PurePosixPath(self._parsed(pattern)), "/" * str(pattern).endswith("/")
        if pure.root or not pure.parts:
            raise ConfigError("a pattern must be relative, and not empty")
        literal = list(takewhile(lambda part: not has_magic(part), pure.parts))
        top, rest = self._with(self._pure.joinpath(*literal)), pure.parts[len(literal) :]
        if not rest:
            return iter([top] if (top.is_dir() if ending else top.exists()) else [])
        return iter(top._matching(rest, ending))

    def _matching(self, parts: tuple[str, ...], ending: str) -> list[Self]:
        # In pathlib a brace is an ordinary character, and `a/**` also matches the directory `a`.
        names = [part.replace("{", "[{]") for part in parts]
        pattern = GlobPattern("/".join(names) + ending)
        while names[-1:] == ["**"]:
            names.pop()
        tops = GlobPattern("/".join(names) + "/") if 0 < len(names) < len(parts) else pattern
        base = paths.normalize(self.path)
        try:
            listing = self.filesystem.list_contents(
                base,
                recursive=True,
                descend=lambda below: pattern.may_match_below(paths.relative(below, base)),
                details=False,
            )
        except ABSENT:
            return []
        found = [] if names else [self]
        for entry in listing:
            below, is_directory = paths.relative(entry.path, base), entry.kind == "directory"
            if pattern.matches(below, is_directory) or tops.matches(below, is_directory):
                found.append(self._with(self._pure / below, entry.kind))
        return found

    def rglob(self, pattern: Any, **options: Any) -> Iterator[Self]:
        return self.glob(f"**/{pattern}", **options)

    def open(
        self,
        mode: Any = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        **options: Any,
    ) -> Any:
        return self.filesystem.open(
            self.path, mode, encoding=encoding, errors=errors, newline=newline, **options
        )

    def __open_reader__(self) -> Any:
        return self.open("rb")

    def read_bytes(self) -> bytes:
        return self.filesystem.read(self.path)

    def read_text(
        self, encoding: str | None = None, errors: str | None = None, newline: str | None = None
    ) -> str:
        with self.open("r", -1, encoding, errors, newline) as file:
            return str(file.read())

    # Changing.

    def __open_writer__(self, mode: str) -> Any:
        return self.open(mode + "b")

    def write_bytes(self, data: Any) -> int:
        return self.filesystem.write(self.path, memoryview(data)).size

    def write_text(
        self,
        data: str,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> int:
        with self.open("w", -1, encoding, errors, newline) as file:
            return int(file.write(data))

    def touch(self, mode: int = 0o666, exist_ok: bool = True) -> None:
        has_conditions = self.filesystem.supports("conditional_write")
        with suppress(AlreadyExistsError) if exist_ok else nullcontext():
            if (kind := _Info(self).kind(follow=True)) is None:
                self.filesystem.write(self.path, b"", overwrite=not has_conditions)
                self._narrow(mode)
            elif not exist_ok:
                raise AlreadyExistsError(path=self.path)
            elif kind == "file" and (has_conditions or not self.filesystem.supports("write")):
                self.filesystem.append(self.path, b"")

    def mkdir(self, mode: int = 0o777, parents: bool = False, exist_ok: bool = False) -> None:  # type: ignore[override]
        if self.exists(follow_symlinks=False):
            if exist_ok and self.is_dir():
                return
            raise AlreadyExistsError(path=self.path)
        if not parents:
            self.parent.stat()
        self.filesystem.create_directory(self.path)
        self._narrow(mode)

    def _narrow(self, mode: int) -> None:
        """Take from a new file or directory the permissions that `mode` lacks."""
        if mode & 0o666 != 0o666 and self.filesystem.supports("modes"):
            self.chmod(self.stat().st_mode & mode)

    def chmod(self, mode: int, *, follow_symlinks: bool = True) -> None:
        if not follow_symlinks and self.is_symlink():
            raise UnsupportedError("a link has no mode", path=self.path)
        self.filesystem.set_mode(self.path, stat.S_IMODE(mode))

    def symlink_to(self, target: Any, target_is_directory: bool = False) -> None:
        to = PurePosixPath(self._parsed(target))
        if to.root:  # A stored link is relative, so that it means the same in every view.
            to = PurePosixPath(*[".."] * paths.normalize(self.path).count("/"), *to.parts[1:])
        self.filesystem.create_link(self.path, str(to))

    def unlink(self, missing_ok: bool = False) -> None:
        with suppress(NotFoundError) if missing_ok else nullcontext():
            self.filesystem.delete(self.path)

    def rmdir(self, recursive: bool = False) -> None:
        self.filesystem.delete_directory(self.path, recursive=recursive)

    def replace(self, target: Any) -> Self:
        if self._is_foreign(target):
            raise OSError(errno.EXDEV, "the target is in another filesystem; use move")
        to = self.with_segments(target)
        source = self.filesystem.stat(self.path, follow_links=False)
        if source.path == paths.normalize(to.path):
            return to
        # `Filesystem.move` would merge two directories.
        if to.is_dir(follow_symlinks=False):
            if source.kind != "directory":
                raise IsDirectoryError(path=to.path)
            if any(self.filesystem.list_contents(to.path, details=False)):
                raise NotEmptyError(path=to.path)
        elif source.kind == "directory" and to.exists(follow_symlinks=False):
            raise NotDirectoryError(path=to.path)
        self.filesystem.move(self.path, to.path, overwrite=True)
        return to

    rename: Any = replace

    def _target(self, target: Any) -> Any:
        if not self._is_foreign(target):
            return self.with_segments(target)
        return target if isinstance(target, UPath) else UPath(target)

    def copy(self, target: Any, *, follow_symlinks: bool = True, **options: Any) -> Any:
        to = self._target(target)
        if not follow_symlinks and self.is_symlink():
            link = self.filesystem.read_link(self.path)
            (Path(to) if isinstance(to, os.PathLike) else to).symlink_to(link)
            return to
        if (there := _place_of(to)) is None:
            return super().copy(to, **options)
        copy_between_filesystems(self.filesystem, self.path, *there, overwrite=not self.is_dir())
        return to

    def _copy_from(self, source: Any, *others: Any, **options: Any) -> None:
        """What the `copy` and `move` of another kind of path call on their target."""
        if (there := _place_of(source)) is None:
            super()._copy_from(source, *others, **options)
        else:
            is_file = not source.is_dir()
            copy_between_filesystems(*there, self.filesystem, self.path, overwrite=is_file)

    def move(self, target: Any, **options: Any) -> Any:
        if not self._is_foreign(target):
            return self.replace(target)
        if (there := _place_of(to := self._target(target))) is None:
            raise UnsupportedError("cannot move to this store; copy, then delete", path=self.path)
        # A mount deletes only the versions that it has copied, and only once they are durable.
        both = mount({"from": self.filesystem, "to": there[0]})
        ends = f"from/{paths.normalize(self.path)}", f"to/{paths.normalize(there[1])}"
        both.move(*ends, overwrite=not self.is_dir())
        return to

    def copy_into(self, target_dir: Any, **options: Any) -> Any:
        return self.copy(self._target(target_dir) / self.name, **options)

    def move_into(self, target_dir: Any, **options: Any) -> Any:
        return self.move(self._target(target_dir) / self.name, **options)


def _place_of(path: Any) -> tuple[Filesystem, str] | None:
    """Return one of our paths, or a local one, as a filesystem and a path in it.

    `UPath` would copy a file onto itself, and so empty it, if it is reached in two ways.
    """
    if isinstance(path, VFSPath):
        return path.filesystem, path.path
    if not isinstance(path, os.PathLike):
        return None
    folder, name = os.path.split(os.path.realpath(path))
    return open_filesystem(folder, history=False, create="on_write"), name


def _addresses(filesystem: Filesystem, path: str) -> set[str]:
    return set(filesystem._stack.files.addresses(paths.normalize(path)))


def _path_in(bridge: FsspecBridge, pure: PurePosixPath, listed_kind: str | None = None) -> VFSPath:
    path = object.__new__(VFSPath)
    path._bridge, path._pure, path._listed_kind = bridge, pure, listed_kind
    return path


def root_of(filesystem: Filesystem) -> UPath:
    return _path_in(FsspecBridge(filesystem), PurePosixPath("/"))
