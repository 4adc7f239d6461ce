"""What a filesystem says about its contents."""

from __future__ import annotations

from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from mimetypes import MimeTypes

Kind: TypeAlias = Literal["file", "directory", "symlink", "other"]
Visibility: TypeAlias = Literal["public", "private"]


class Entry:
    """One file, directory or link, at one moment. Immutable.

    An adapter may subclass it to work out `modified` and `version` only when asked.
    """

    __slots__ = ("_content_type", "_kind", "_mode", "_mtime", "_path", "_size", "_version")

    def __init__(
        self,
        path: str,
        kind: Kind,
        size: int = 0,
        mtime: float | None = None,
        version: str = "",
        mode: int | None = None,
        content_type: str | None = None,
    ) -> None:
        self._path = path
        self._kind = kind
        self._size = size
        self._mtime = mtime
        self._version = version
        self._mode = mode
        self._content_type = content_type

    @property
    def path(self) -> str:
        return self._path

    @property
    def name(self) -> str:
        return self._path.rpartition("/")[2]

    @property
    def kind(self) -> Kind:
        return self._kind

    @property
    def size(self) -> int:
        """Bytes in a file; 0 for a directory."""
        return self._size

    @property
    def mtime(self) -> float | None:
        """`modified`, in seconds since the epoch."""
        return self._mtime

    @property
    def modified(self) -> datetime | None:
        mtime = self.mtime
        return None if mtime is None else datetime.fromtimestamp(mtime, UTC)

    @property
    def version(self) -> str:
        """Opaque. Changes when the content does; versions of two stores never compare."""
        return self._version

    @property
    def mode(self) -> int | None:
        """Permission bits, on a store that has them."""
        return self._mode

    @property
    def content_type(self) -> str | None:
        """For a file from `stat` or a read, the stored type; otherwise a guess from the name."""
        if self._kind != "file":
            return None
        return self._content_type or guess_content_type(self._path)

    @property
    def sort_key(self) -> str:
        """The entry's place in a listing, and the exact value for `after=`."""
        return self._path + "/" if self._kind == "directory" else self._path

    def at(self, path: str) -> Entry:
        """The same entry under another path, as a view shows it."""
        return Entry(
            path, self._kind, self._size, self._mtime, self._version, self._mode, self._content_type
        )

    def is_settled(self, read_started: float) -> bool:
        """Whether any edit after `read_started` is sure to change `version`.

        A version made from timestamps is not, until the clock that stamps files has ticked.
        """
        return True

    def _identity(self) -> tuple[object, ...]:
        return self._path, self._kind, self._size, self.version

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entry) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return f"Entry(path={self._path!r}, kind={self._kind!r}, size={self._size})"


class Change(NamedTuple):
    """One path that differs between two trees. A directory is named only if nothing below it is."""

    path: str
    kind: Literal["added", "modified", "deleted"]
    entry_kind: Kind = "file"


class Usage(NamedTuple):
    bytes: int
    files: int
    history_bytes: int


class Progress(NamedTuple):
    """How far a transfer has come. `path` is the file being written."""

    path: str
    files_done: int
    files_total: int
    bytes_done: int
    bytes_total: int


def kind_of(entry: Entry | None) -> Kind | None:
    return None if entry is None else entry.kind


def visibility_of(mode: int) -> Visibility:
    return "public" if mode & 0o004 else "private"


def mode_with(mode: int, visibility: Visibility | None, kind: Kind = "file") -> int:
    """`mode`, changed just enough to have `visibility`."""
    if visibility is None:
        return mode
    if visibility == "private":
        return mode & ~0o077
    return mode | (0o055 if kind == "directory" else 0o044)


def guess_content_type(path: str) -> str:
    # The "./" keeps a name such as "data:x" from being read as a URL.
    content_type, compression = _known_types().guess_type("./x" + path[path.rfind(".") :])
    return content_type if content_type and not compression else "application/octet-stream"


@cache
def _known_types() -> MimeTypes:
    import mimetypes

    # A fresh table holds Python's own types only, so every machine guesses alike.
    types = mimetypes.MimeTypes()
    for content_type, suffix in (
        ("text/markdown", ".md"),
        ("application/yaml", ".yaml"),
        ("application/yaml", ".yml"),
        ("application/toml", ".toml"),
        ("image/webp", ".webp"),
    ):
        types.add_type(content_type, suffix)
    return types
