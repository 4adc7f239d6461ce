"""The values that describe a filesystem's contents: `Entry`, `Change`, `Usage` and `Progress`."""

from __future__ import annotations

from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from vfs_core.metadata import Extras as Extras
from vfs_core.metadata import headers_in, metadata_in

if TYPE_CHECKING:
    from mimetypes import MimeTypes

Kind: TypeAlias = Literal["file", "directory", "symlink", "other"]
Visibility: TypeAlias = Literal["public", "private"]

#: The extras that decide who can read an entry. On disk they are the numeric owner and group, and
#: the POSIX ACLs in hex. `own:grants` is an S3 ACL that `visibility` alone does not describe.
ACCESS_EXTRAS = frozenset({"owner", "group", "acl", "default-acl", "own:grants"})
#: An extra whose name starts with this is valid only in the store that it came from.
OWN_EXTRA = "own:"


class Attributes(NamedTuple):
    """Everything that a store keeps about an entry, besides its name and content.

    Attributes:
        mode: The permission bits. On S3, those that a copy from disk left in the metadata.
        modified_ns: The time of the last change, in nanoseconds since the epoch, if a write can
            set it again.
        content_type: The media type that is stored, not one guessed from the name.
        visibility: `"public"` for a public file on a store without modes. Otherwise `None`.
        extras: All the rest, such as the owner, an ACL, metadata or headers. `None` if not known.
    """

    mode: int | None = None
    modified_ns: int | None = None
    content_type: str | None = None
    visibility: Visibility | None = None
    extras: Extras | None = None


class Entry:
    """An immutable description of one file, directory or link, at one moment.

    Two entries are equal if their `path`, `kind`, `size` and `version` are. An adapter also passes
    the `mtime`, `mode` and `content_type` that it knows, and the `extras` that hold the metadata
    and headers. Or it subclasses this to compute `mtime`, `version` and `extras` on demand.
    """

    __slots__ = (
        "_content_type",
        "_extras",
        "_kind",
        "_mode",
        "_mtime",
        "_path",
        "_size",
        "_version",
    )

    def __init__(
        self,
        path: str,
        kind: Kind,
        size: int = 0,
        mtime: float | None = None,
        version: str = "",
        mode: int | None = None,
        content_type: str | None = None,
        extras: Extras = (),
    ) -> None:
        self._path = path
        self._kind = kind
        self._size = size
        self._mtime = mtime
        self._version = version
        self._mode = mode
        self._content_type = content_type
        self._extras = extras

    @property
    def path(self) -> str:
        """The path from the root of the filesystem that returned this entry."""
        return self._path

    @property
    def name(self) -> str:
        """The last component of `path`."""
        return self._path.rpartition("/")[2]

    @property
    def kind(self) -> Kind:
        """`"file"`, `"directory"`, `"symlink"`, or `"other"` for a socket, a FIFO and the like."""
        return self._kind

    @property
    def size(self) -> int:
        """A file's size in bytes. It is 0 for a directory."""
        return self._size

    @property
    def mtime(self) -> float | None:
        """`modified`, in seconds since the epoch."""
        return self._mtime

    @property
    def modified(self) -> datetime | None:
        """The time of the last change, in UTC, or `None` if the store does not give one."""
        mtime = self.mtime
        return None if mtime is None else datetime.fromtimestamp(mtime, UTC)

    @property
    def version(self) -> str:
        """An opaque string that changes when the content does, for use as `if_version`.

        Versions from different stores cannot be compared.
        """
        return self._version

    @property
    def stamp(self) -> str:
        """An opaque string that changes when the content or the `Attributes` do, or `""`.

        History uses it to skip unchanged entries. The default adds the time to `version`.
        """
        return self._version and f"{self._version}@{self._mtime or 0:.0f}"

    @property
    def mode(self) -> int | None:
        """The permission bits, or `None` on a store without them."""
        return self._mode

    @property
    def content_type(self) -> str | None:
        """A file's media type, or `None` for any other kind.

        It is the stored type, if any, or else a guess from the name. An entry from a folder or an
        S3 listing looks it up on first use.
        """
        if self._kind != "file":
            return None
        return self._content_type or guess_content_type(self._path)

    @property
    def metadata(self) -> dict[str, str]:
        """The `metadata` that the file was written with.

        An entry from a folder or an S3 listing looks it up on first use, and raises
        `ConflictError` if the file has since been replaced, moved or deleted.
        """
        return metadata_in(self.extras)

    @property
    def headers(self) -> dict[str, str]:
        """As `metadata`, for its `headers`. Their names can be looked up in any letter case."""
        return headers_in(self.extras)

    @property
    def extras(self) -> Extras:
        """For adapters: `Attributes.extras`, or at least those behind `metadata` and `headers`."""
        return self._extras

    @property
    def sort_key(self) -> str:
        """The key that listings are ordered by: `path`, with a `/` added for a directory."""
        return self._path + "/" if self._kind == "directory" else self._path

    def at(self, path: str) -> Entry:
        """Return a copy of this entry with another `path`, as a view or a link shows it."""
        return Entry(
            path,
            self._kind,
            self._size,
            self._mtime,
            self._version,
            self._mode,
            self._content_type,
            self._extras,
        )

    def is_settled(self, read_started: float) -> bool:
        """Whether any edit after the Unix time `read_started` is sure to change `version`.

        Override it if versions are made from timestamps: a second edit in the same clock tick
        keeps such a version, so it must not be trusted as a cache key yet.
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
    """One difference between two trees.

    Attributes:
        path: What differs. An added or deleted directory is listed only if nothing in it is.
        kind: `"added"`, `"modified"`, `"deleted"` or `"moved"`. The path that something was moved
            to has a change of its own, `"added"` or `"modified"`.
        entry_kind: What is at the path, or what was there if it was deleted or moved.
        to: Where it was moved to.
    """

    path: str
    kind: Literal["added", "modified", "deleted", "moved"]
    entry_kind: Kind = "file"
    to: str | None = None


class Usage(NamedTuple):
    """The space that a filesystem takes, from `Filesystem.usage`.

    Attributes:
        bytes: The total size of the files.
        files: The number of files, without directories and links.
        history_bytes: The size of the history.
    """

    bytes: int
    files: int
    history_bytes: int


class Progress(NamedTuple):
    """How far a transfer has come.

    Attributes:
        path: The file being written.
        files_done, files_total: How many files have been written, and how many there are to write.
        bytes_done, bytes_total: The same in bytes.
    """

    path: str
    files_done: int
    files_total: int
    bytes_done: int
    bytes_total: int


class SignedUpload(NamedTuple):
    """A form with which a browser can upload one file, from `Filesystem.signed_upload`.

    Attributes:
        url: Where to post it, as `multipart/form-data`.
        fields: The form's fields. The file goes after them, in one named `file`.
        id: What to pass to `Filesystem.finish_upload`. It is no secret from whoever has the form.
    """

    url: str
    fields: dict[str, str]
    id: str


def kind_of(entry: Entry | None) -> Kind | None:
    return None if entry is None else entry.kind


def visibility_of(mode: int) -> Visibility:
    return "public" if mode & 0o004 else "private"


def mode_with(mode: int, visibility: Visibility | None, kind: Kind = "file") -> int:
    """Return `mode`, changed just enough to have `visibility`."""
    if visibility is None:
        return mode
    if visibility == "private":
        return mode & ~0o077
    return mode | (0o055 if kind == "directory" else 0o044)


def mode_without_acl(mode: int, extras: Extras | None) -> int:
    """Return the mode that is safe on a store that cannot keep the ACL in `extras`, if it has one.

    With an ACL, the bits for group and others do not say who has access.
    """
    return mode & 0o700 if any(name == "acl" for name, _ in extras or ()) else mode


def guess_content_type(path: str) -> str:
    # The "./" keeps a name such as "data:x" from being read as a URL.
    content_type, compression = _known_types().guess_type("./x" + path[path.rfind(".") :])
    return content_type if content_type and not compression else "application/octet-stream"


@cache
def _known_types() -> MimeTypes:
    import mimetypes

    # A new table has only Python's built-in types, so the guess is the same on every machine.
    types = mimetypes.MimeTypes()
    # These are the common ones that some versions of Python lack, or name differently.
    office = "application/vnd.openxmlformats-officedocument."
    for suffix, content_type in {
        ".docx": office + "wordprocessingml.document",
        ".epub": "application/epub+zip",
        ".flac": "audio/flac",
        ".js": "text/javascript",
        ".m4a": "audio/mp4",
        ".md": "text/markdown",
        ".mjs": "text/javascript",
        ".odp": "application/vnd.oasis.opendocument.presentation",
        ".ods": "application/vnd.oasis.opendocument.spreadsheet",
        ".odt": "application/vnd.oasis.opendocument.text",
        ".ogg": "audio/ogg",
        ".otf": "font/otf",
        ".pptx": office + "presentationml.presentation",
        ".toml": "application/toml",
        ".ttf": "font/ttf",
        ".webp": "image/webp",
        ".woff": "font/woff",
        ".woff2": "font/woff2",
        ".xlsx": office + "spreadsheetml.sheet",
        ".yaml": "application/yaml",
        ".yml": "application/yaml",
    }.items():
        types.add_type(content_type, suffix)
    return types
