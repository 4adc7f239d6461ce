"""`Filesystem`: the public API. Each method validates its arguments and calls a lower layer."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple, Self, overload

from vfs_core import history
from vfs_core._support import arguments
from vfs_core._support.arguments import Data, Duration
from vfs_core.adapter import PLAIN_WRITE, Adapter, Capability, ScanOptions, url_from
from vfs_core.entries import Change, Entry, SignedUpload, Usage, Visibility
from vfs_core.errors import ABSENT, ConfigError, ConflictError, NotFoundError, UnsupportedError
from vfs_core.metadata import attachment
from vfs_core.operations import awaited, files, handles, links, trees
from vfs_core.operations.handles import BinaryReader, BinaryWriter, TextReader, TextWriter
from vfs_core.paths import PathLike, normalize
from vfs_core.patterns import GlobPattern
from vfs_core.stack import Stack, open_stack

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem
    from upath import UPath

    from vfs_core.aio import AsyncFilesystem
    from vfs_core.checkout import Checkout
    from vfs_core.draft.saved_staging import PreviewStaging
    from vfs_core.draft.staging import Staging
    from vfs_core.history import Capture, Revision, RevisionName, UndoRecord

Feature = Capability | Literal["revisions", "git"]


class Filesystem:
    """Files, views, revisions and undo over one store. It is thread-safe, and a context manager.

    `open_filesystem` makes one from a folder or a URL. Paths are relative and `/`-separated, and
    `""` is the root. Each file changes atomically, and missing parent directories are created.

    Any method may raise `ConfigError` for a bad argument, `InvalidPathError` for a bad path,
    `AccessDeniedError` or `LimitError` if a view refuses, and `StorageError` if the store fails.
    Without a history, the methods for revisions and undo raise `UnsupportedError`.

    Args:
        adapter: The store. It is closed with this filesystem.
        history: Where revisions and undo records are kept: `True` for `.vfs/` under the root; a
            filesystem, folder or URL outside the tree; or `False` for no history.
        history_exclude: Gitignore lines for what revisions leave out besides version control's own
            files. The default is `node_modules/`, `.venv/` and `__pycache__/`.
        undo_ttl: How long undo records are kept, as a `timedelta` or in seconds.
        public_base_url: The URL at which the root is served, for `public_url`.
    """

    def __init__(
        self,
        adapter: Adapter,
        *,
        history: Filesystem | PathLike | bool = True,
        history_exclude: Iterable[str] | None = None,
        undo_ttl: Duration = timedelta(days=7),
        public_base_url: str | None = None,
    ) -> None:
        if not isinstance(adapter, Adapter):
            raise ConfigError("Filesystem takes an Adapter; for a path or URL use open_filesystem")
        self._owned = [adapter]
        self._stack = open_stack(
            adapter,
            self._history_store(history),
            history_exclude,
            arguments.duration("undo_ttl", undo_ttl),
            arguments.optional_text("public_base_url", public_base_url),
        )

    def _history_store(self, history: Filesystem | PathLike | bool) -> Adapter | bool:
        """Return the adapter that `history` names. One that is opened here is closed by `close`."""
        if isinstance(history, bool):
            return history
        if not isinstance(history, Filesystem):
            from vfs_core.adapters import open_adapter

            self._owned.append(open_adapter(history, on_first_write=True))
            return self._owned[-1]
        return history._stack.files

    @classmethod
    def _over(cls, stack: Stack) -> Self:
        """Wrap `stack` in a filesystem that owns no adapter, so that `close` releases nothing."""
        view = cls.__new__(cls)
        view._stack = stack
        view._owned = []
        return view

    def _current(self, path: PathLike) -> str:
        """Normalize `path`, and finish this process's signed uploads at or below it."""
        name = normalize(path)
        if awaited.forms:
            awaited.finish_within(self._stack.files, name)
        return name

    # Reading.

    def read(
        self,
        path: PathLike,
        *,
        offset: int = 0,
        length: int | None = None,
        if_version: str | None = None,
    ) -> bytes:
        """Return the bytes of the file `path`: all of them, or up to `length` from `offset`.

        Raises:
            NotFoundError: There is no such file.
            IsDirectoryError: `path` is a directory.
            ConflictError: `if_version` is given, and the file has another version.

        Example:
            >>> entry = fs.write("a.txt", "hello world")
            >>> fs.read("a.txt", offset=6)
            b'world'
        """
        if offset != 0 or length is not None:
            arguments.byte_range(offset, length)
        store = self._stack.files
        entry, data = links.follow(store.read, self._current(path), offset, length)
        if if_version is not None and entry.version != arguments.text("if_version", if_version):
            raise ConflictError(path=normalize(path))
        return data

    def read_with_entry(self, path: PathLike, *, length: int | None = None) -> tuple[Entry, bytes]:
        """Return the entry of the file `path` and its bytes, or the first `length` of them.

        Both are of one version, so `entry.version` is safe to pass as `if_version` to a write.
        """
        arguments.optional_count("length", length)
        name = self._current(path)
        entry, data = links.follow(self._stack.files.read, name, 0, length)
        return entry if entry.path == name else entry.at(name), data

    def read_text(self, path: PathLike, encoding: str = "utf-8") -> str:
        """Return the file `path` decoded with `encoding`. Line ends are never translated.

        Raises as `read` does, and `ConfigError` if the bytes are not valid in that encoding.
        """
        return arguments.decoded(self.read(path), encoding, normalize(path))

    def read_stream(
        self,
        path: PathLike,
        *,
        chunk_size: int = files.CHUNK_SIZE,
        offset: int = 0,
        length: int | None = None,
        if_version: str | None = None,
    ) -> Iterator[bytes]:
        """As `read`, but return an iterator over chunks of up to `chunk_size` bytes.

        Memory use is bounded, and every chunk comes from the same version of the file.
        """
        arguments.byte_range(offset, length)
        arguments.count("chunk_size", chunk_size, minimum=1)
        arguments.optional_text("if_version", if_version)
        return files.read_stream(
            self._stack.files, self._current(path), chunk_size, offset, length, if_version
        )

    def read_many(self, paths: Iterable[PathLike]) -> dict[str, bytes]:
        """Return the bytes of the files `paths`, by normalised path, or raise as `read` does.

        On a remote store they are read concurrently.
        """
        names = arguments.path_list(paths)
        for name in names if awaited.forms else ():
            self._current(name)
        return files.read_many(self._stack.files, names)

    def stat(self, path: PathLike, *, follow_links: bool = True) -> Entry:
        """Return the `Entry` of `path`, or raise `NotFoundError`.

        If `follow_links` is false and `path` is a symbolic link, describe the link itself.
        """
        return links.stat(self._stack.files, self._current(path), follow_links)

    def exists(self, path: PathLike) -> bool:
        """Whether anything is at `path`. A refusal or a failure of the store raises instead."""
        try:
            self.stat(path)
        except ABSENT:
            return False
        return True

    def read_link(self, path: PathLike) -> str:
        """Return the stored target of the link `path`. A non-link is an `InvalidPathError`."""
        return links.read_link(self._stack.files, normalize(path))

    def list_contents(
        self,
        path: PathLike = "",
        *,
        recursive: bool = False,
        after: PathLike | Entry | None = None,
        descend: Callable[[str], bool] | None = None,
        details: bool = True,
    ) -> Iterator[Entry]:
        """Iterate over the entries in the directory `path`, lazily.

        They come in code-point order of their paths, with a directory sorted as `name/`.

        Args:
            recursive: Whether to list subdirectories too. Links are listed, but not followed.
            after: Resume after this entry, given as itself, its path or its `sort_key`.
            descend: Called with each subdirectory's path. If it returns false, the directory is
                listed but not entered.
            details: If false, only `path` and `kind` are sure to be set, which is faster on disk.

        Raises:
            NotFoundError: There is no such directory.
            NotDirectoryError: `path` is a file.

        Example:
            >>> entry = fs.write("docs/a.md", "")
            >>> [each.path for each in fs.list_contents(recursive=True)]
            ['docs', 'docs/a.md']
        """
        store = self._stack.files
        options = ScanOptions(
            arguments.flag("recursive", recursive),
            trees.resume_key(store, after),
            None if descend is None else arguments.function("descend", descend),
            details,
        )
        return trees.scan(store, self._current(path), options)

    def glob(self, pattern: str, *, details: bool = True) -> Iterator[Entry]:
        """Iterate over the entries whose paths match `pattern`, dotfiles included.

        `GlobPattern` has the syntax. The order and `details` are as for `list_contents`.

        Example:
            >>> entries = fs.write_many({"a.md": "", "docs/b.md": "", "c.py": ""})
            >>> [each.path for each in fs.glob("**/*.md")]
            ['a.md', 'docs/b.md']
        """
        self._current("")
        return trees.glob(self._stack.files, GlobPattern(pattern), details)

    def usage(self) -> Usage:
        """Return the size and number of the files, and the size of the history. It lists both."""
        from vfs_core.views.quota import measure, measure_history

        self._current("")
        state = self._stack.state
        return Usage(*measure(self._stack.files), measure_history(state) if state else 0)

    def supports(self, name: Feature) -> bool:
        """Whether this filesystem has the feature `name`. An unknown name is a `ConfigError`.

        The features are `"write"`, `"conditional_write"`, `"visibility"`, `"revisions"`,
        `"signed_url"`, `"modes"`, `"links"`, `"attributes"`, `"metadata"`,
        `"signed_upload"`, `"implicit_directories"`, `"remote"`, and `"git"` if the revisions are
        git's commits.
        """
        return self._stack.supports(name)

    # Writing.

    def write(
        self,
        path: PathLike,
        data: Data,
        *,
        overwrite: bool = True,
        if_version: str | None = None,
        visibility: Visibility | None = None,
        content_type: str | None = None,
        metadata: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Entry:
        """Create or replace the file `path` atomically, and return its new entry.

        Args:
            data: The whole content. A `str` is written as UTF-8.
            overwrite: If false, an existing file is an `AlreadyExistsError`.
            if_version: Write only over this `Entry.version`, or else raise `ConflictError`.
            visibility: `"public"` or `"private"`. Without it, a replaced file keeps its mode, but
                on S3 becomes private.
            content_type: The media type to store, if the store can.
            metadata: Names and values of any text, for `Entry.metadata`.
            headers: HTTP headers to serve it with, such as `Cache-Control`, for `Entry.headers`.
                A replaced file's content type, metadata and headers are never kept.

        Raises:
            IsDirectoryError: `path` is a directory.
            UnsupportedError: The store cannot honour an option other than `content_type`.

        Example:
            >>> entry = fs.write("notes/today.md", "draft")
            >>> fs.write("notes/today.md", "final text", if_version=entry.version).size
            10
        """
        if (
            overwrite is True
            and if_version is visibility is content_type is None
            and metadata is headers is None
        ):
            options = PLAIN_WRITE
        else:
            options = files.write_options(
                overwrite, if_version, visibility, content_type, metadata, headers
            )
        content = data if type(data) is bytes else arguments.as_bytes(data)
        return files.write(self._stack.files, normalize(path), content, options)

    def write_stream(
        self,
        path: PathLike,
        chunks: Iterable[Data] | BinaryIO,
        *,
        max_bytes: int | None = None,
        overwrite: bool = True,
        if_version: str | None = None,
        visibility: Visibility | None = None,
        content_type: str | None = None,
        metadata: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Entry:
        """As `write`, but take the content from `chunks`, an iterable or a binary file.

        More than `max_bytes` is a `LimitError`. Then, or if `chunks` raises, nothing is written.
        """
        name = normalize(path)
        options = files.write_options(
            overwrite, if_version, visibility, content_type, metadata, headers
        )
        content = files.bounded(
            arguments.as_chunks(chunks), arguments.optional_count("max_bytes", max_bytes), name
        )
        return files.write(self._stack.files, name, content, options)

    def write_many(
        self,
        mapping: Mapping[str, Data],
        *,
        metadata: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> list[Entry]:
        """Write each file in `mapping`, from path to data, and return their entries in order.

        They are written concurrently where that is faster. Each write is atomic and the batch is
        not, but a batch that a view or a quota would refuse writes nothing. Every file gets the
        same `metadata` and `headers`.
        """
        options = PLAIN_WRITE
        if metadata is not None or headers is not None:
            options = files.write_options(True, None, None, None, metadata, headers)
        return files.write_many(self._stack.files, files.writes_of(mapping, options))

    @overload
    def open(
        self, path: PathLike, mode: Literal["rb"] = "rb", *, if_version: str | None = None
    ) -> BinaryReader: ...

    @overload
    def open(
        self,
        path: PathLike,
        mode: Literal["r", "rt"],
        *,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        if_version: str | None = None,
    ) -> TextReader: ...

    @overload
    def open(
        self,
        path: PathLike,
        mode: Literal["wb", "xb", "ab"],
        *,
        if_version: str | None = None,
        visibility: Visibility | None = None,
        content_type: str | None = None,
        metadata: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> BinaryWriter: ...

    @overload
    def open(
        self,
        path: PathLike,
        mode: Literal["w", "wt", "x", "xt", "a", "at"],
        *,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        if_version: str | None = None,
        visibility: Visibility | None = None,
        content_type: str | None = None,
        metadata: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> TextWriter: ...

    @overload
    def open(
        self,
        path: PathLike,
        mode: Literal["r+b", "rb+"],
        *,
        if_version: str | None = None,
        metadata: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> BinaryWriter: ...

    @overload
    def open(
        self,
        path: PathLike,
        mode: Literal["r+"],
        *,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        if_version: str | None = None,
        metadata: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> TextWriter: ...

    def open(
        self,
        path: PathLike,
        mode: str = "rb",
        *,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        if_version: str | None = None,
        visibility: Visibility | None = None,
        content_type: str | None = None,
        metadata: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> BinaryReader | TextReader | BinaryWriter | TextWriter:
        """Open the file `path` as a seekable `io` object.

        A reader's `entry` describes the version that it reads. A writer publishes the whole file
        on `close`, or inside `with` on a clean exit. It publishes nothing if the block raises,
        after `discard()`, or when it is garbage-collected. Errors are those of `read` and `write`.

        Args:
            mode: `"r"`; `"w"`; `"x"` to refuse an existing file; `"a"` to add to the end, as one
                `append` (outside `with`, one for each `flush`); or `"r+"` to read and change one
                version, which is a `ConflictError` on closing if someone else has changed the
                file. Add `"b"` for binary.
            encoding, errors, newline: As for the built-in `open`, but the default is UTF-8.
            if_version: Read or replace only this version, or else raise `ConflictError`.
            visibility, content_type, metadata, headers: As for `write`. `"a"` and `"r+"` keep the
                file's own, and take only the last two.

        Example:
            >>> with fs.open("report.csv", "w") as file:
            ...     print("id,total", file=file)
        """
        purpose, text = handles.parse_mode(mode, encoding, errors, newline)
        options = files.write_options(
            purpose != "x", if_version, visibility, content_type, metadata, headers
        )
        store, name = self._stack.files, self._current(path)
        if purpose == "r":
            return handles.open_reader(store, name, text, if_version)
        if purpose in ("w", "x"):
            return handles.open_writer(store, name, text, options)
        publish = files.describing(metadata, headers)
        return handles.open_changer(store, name, purpose, text, options, publish)

    def append(
        self,
        path: PathLike,
        data: Data,
        *,
        metadata: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Entry:
        """Add `data` to the end of the file `path`, creating it if need be, and return its entry.

        Concurrent appends lose nothing. On disk the file grows in place. On S3 it is rewritten, so
        the cost grows with its size. A store without conditional writes raises `UnsupportedError`.
        The file keeps its `metadata` and `headers`, unless they are given, which rewrites it.
        """
        publish = files.describing(metadata, headers)
        return files.append(
            self._stack.files, self._current(path), arguments.as_bytes(data), publish
        )

    def update(
        self,
        path: PathLike,
        fn: Callable[[bytes], Data],
        *,
        default: Data | None = None,
        metadata: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Entry:
        """Replace the bytes of the file `path` with `fn(old_bytes)`, and return its entry.

        If someone else changes the file meanwhile, this retries, so `fn` may run more than once.
        The file keeps its `metadata` and `headers`, unless they are given.

        Raises:
            NotFoundError: The file is missing, and no `default` gives the bytes to start from.
            ConflictError: Other writers kept getting in first, for two minutes.
            UnsupportedError: The store has no conditional writes.

        Example:
            >>> entry = fs.update("counter", lambda old: str(int(old) + 1), default="0")
            >>> fs.read("counter")
            b'1'
        """
        arguments.function("fn", fn)
        return files.update(
            self._stack.files,
            self._current(path),
            lambda old: arguments.as_bytes(fn(old)),
            None if default is None else arguments.as_bytes(default),
            files.describing(metadata, headers),
        )

    def delete(
        self, path: PathLike, *, missing_ok: bool = False, if_version: str | None = None
    ) -> None:
        """Delete the file or link `path`.

        Raises:
            NotFoundError: Nothing is there, and `missing_ok` is false.
            IsDirectoryError: `path` is a directory. Use `delete_directory`.
            ConflictError: `if_version` is given, and the file has another version.
        """
        arguments.optional_text("if_version", if_version)
        arguments.flag("missing_ok", missing_ok)
        files.delete(self._stack.files, self._current(path), missing_ok, if_version)

    def copy(self, src: PathLike, dst: PathLike, *, overwrite: bool = False) -> None:
        """Copy the file or tree `src` to `dst`, which is the copy's own path and not its parent.

        With `overwrite`, files are replaced and two trees are merged. A tree copy that fails
        part-way leaves the files that it had copied, unless it runs in a `recording`.

        Raises:
            NotFoundError: Nothing is at `src`.
            AlreadyExistsError: `dst` exists, and `overwrite` is false.
            InvalidPathError: The two are the same, or one is inside the other.
        """
        store = self._stack.files
        arguments.flag("overwrite", overwrite)
        trees.copy(store, self._current(src), store, normalize(dst), overwrite)

    def move(self, src: PathLike, dst: PathLike, *, overwrite: bool = False) -> None:
        """As `copy`, but move the file, link or tree `src` to `dst`.

        Where the store cannot rename it, the originals are deleted once every copy is durable.
        """
        arguments.flag("overwrite", overwrite)
        trees.move(self._stack.files, self._current(src), normalize(dst), overwrite)

    def create_directory(self, path: PathLike) -> None:
        """Create the directory `path` and its parents, unless it exists already.

        A file at `path` is an `AlreadyExistsError`.
        """
        links.follow(self._stack.files.make_directory, normalize(path))

    def delete_directory(
        self, path: PathLike, *, recursive: bool = False, missing_ok: bool = False
    ) -> None:
        """Delete the directory `path`, and with `recursive` everything in it.

        Raises:
            NotFoundError: Nothing is there, and `missing_ok` is false.
            NotDirectoryError: `path` is a file or a link.
            NotEmptyError: The directory is not empty, and `recursive` is false.
            InvalidPathError: `path` is the root. Use `clear`.
        """
        arguments.flag("recursive", recursive)
        arguments.flag("missing_ok", missing_ok)
        try:
            trees.delete_directory(self._stack.files, self._current(path), recursive)
        except NotFoundError:
            if not missing_ok:
                raise

    def clear(self) -> None:
        """Delete everything in the root, except the history and what is hidden or protected."""
        self._current("")
        trees.clear(self._stack.files, self._stack.protected)

    # Visibility and URLs.

    def get_visibility(self, path: PathLike) -> Visibility:
        """Return whether `path` is `"public"` or `"private"`. Raises as `set_visibility` does."""
        return files.get_visibility(self._stack.files, self._current(path))

    def set_visibility(self, path: PathLike, visibility: Visibility) -> None:
        """Give `path` this `visibility`, `"public"` or `"private"`, by its mode or its S3 ACL.

        Raises:
            NotFoundError: Nothing is there.
            UnsupportedError: The store has no visibility.
        """
        store = self._stack.files
        links.follow(store.set_visibility, self._current(path), arguments.visibility(visibility))

    def set_mode(self, path: PathLike, mode: int) -> None:
        """Set the permission bits of the file or directory `path` to `mode`, such as `0o755`.

        Raises:
            NotFoundError: Nothing is there.
            UnsupportedError: The store has no modes.
        """
        if arguments.count("mode", mode) > 0o777:
            raise ConfigError("mode must be at most 0o777; write it in octal, as in 0o644")
        store, path = self._stack.files, normalize(path)
        if not store.supports("modes", path):
            raise UnsupportedError("this store has no file modes", path=path)
        links.follow(store.set_mode, path, mode)

    def create_link(self, path: PathLike, target: str) -> Entry:
        """Create a symbolic link at `path`, and return its entry.

        `target` is stored as given, and is relative to the link's directory. It need not exist.

        Raises:
            AlreadyExistsError: Something is at `path`.
            AccessDeniedError: `target` is absolute, outside the root, or hidden.
            UnsupportedError: The store has no links.
        """
        return links.create(self._stack.files, normalize(path), arguments.text("target", target))

    def signed_url(
        self,
        path: PathLike,
        *,
        expires_in: Duration = timedelta(hours=1),
        filename: str | None = None,
    ) -> str:
        """Return a URL from which anyone can download `path` until `expires_in` has passed.

        It makes no request, so it does not check that the file exists. A store without signed URLs
        raises `UnsupportedError`.

        Args:
            expires_in: A `timedelta` or seconds, on S3 at most seven days.
            filename: Have a browser save the file under this name, which may be any text.
        """
        lifetime = arguments.duration("expires_in", expires_in)
        name = arguments.optional_text("filename", filename)
        sign = partial(url_from, self._stack.files)
        return links.follow(sign, self._current(path), lifetime, name and attachment(name))

    def signed_upload(
        self,
        path: PathLike,
        *,
        max_bytes: int,
        content_type: str | None = None,
        expires_in: Duration = timedelta(hours=1),
        overwrite: bool = False,
    ) -> SignedUpload:
        """Return a form with which a browser can post one file straight to the store.

        After the post, `finish_upload` makes the file appear. Without that call, it appears when
        this process next looks for it, or else at a later `signed_upload` or `prune`.

        Args:
            max_bytes: The largest file to take. A quota holds this much room until the upload is
                finished or expires.
            content_type: The media type to store. The default is a guess from `path`.
            expires_in: A `timedelta` or seconds, on S3 at most seven days.
            overwrite: Whether it may replace a file.

        Raises:
            AlreadyExistsError: There is a file at `path`, and `overwrite` is false.
            UnsupportedError: The store has no signed uploads, or this is a draft.
        """
        from vfs_core.operations import uploads

        return uploads.sign(
            self._stack.files,
            normalize(path) if overwrite else self._current(path),
            arguments.count("max_bytes", max_bytes),
            arguments.duration("expires_in", expires_in),
            files.write_options(overwrite, None, None, content_type),
        )

    def finish_upload(
        self,
        path: PathLike,
        upload_id: str,
        *,
        metadata: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Entry:
        """Write the file that was posted for `path`, and return its entry. The store copies it.

        Any process may call this, until an hour after the form has expired.

        Args:
            upload_id: The `id` from `signed_upload`. It may come back from the browser: one that
                was altered, or signed for another path, finds nothing.
            metadata, headers: As for `write`.

        Raises:
            NotFoundError: Nothing has been posted, or the upload is finished or expired.
            AlreadyExistsError: There is now a file at `path`, and `overwrite` was false.
        """
        from vfs_core.operations import uploads

        options = files.write_options(True, None, None, None, metadata, headers)
        name = arguments.text("upload_id", upload_id)
        return uploads.finish(self._stack.files, normalize(path), name, options)

    def public_url(self, path: PathLike) -> str:
        """Return `public_base_url` joined with the quoted `path`. It does not make a file public.

        If the filesystem was opened without that option, this raises `UnsupportedError`.
        """
        return self._stack.files.public_url(normalize(path))

    # Views.

    def scoped(self, path: PathLike) -> Filesystem:
        """Return a view whose root is the directory `path`, which need not exist yet.

        No path or link leads out of it. It has a separate history, kept inside this one's.

        Example:
            >>> entry = fs.scoped("tenants/acme").write("plan.md", "ours")
            >>> fs.read("tenants/acme/plan.md")
            b'ours'
        """
        directory = links.resolve(self._stack.files, normalize(path))
        return Filesystem._over(self._stack.scoped(directory))

    def read_only(self) -> Filesystem:
        """Return a view that refuses every change, to history too, with `AccessDeniedError`."""
        return Filesystem._over(self._stack.read_only())

    def restricted(self, *, hide: Iterable[str] = (), protect: Iterable[str] = ()) -> Filesystem:
        """Return a view that hides some paths and refuses changes to others.

        Both arguments are gitignore lines, matched without regard to letter case or Unicode form.

        Args:
            hide: Paths to leave out of listings, diffs and new revisions. Any use of one is an
                `AccessDeniedError`, whether or not it exists.
            protect: Paths that can be read. Changing one is an `AccessDeniedError`.

        Example:
            >>> entries = fs.write_many({".env": "KEY=1", "app.py": ""})
            >>> [each.path for each in fs.restricted(hide=[".env"]).list_contents()]
            ['app.py']
        """
        return Filesystem._over(self._stack.restricted(hide, protect))

    def with_quota(
        self,
        *,
        max_bytes: int | None = None,
        max_files: int | None = None,
        max_history_bytes: int | None = None,
    ) -> Filesystem:
        """Return a view that raises `LimitError` rather than grow past a limit.

        `max_bytes` and `max_files` limit the files, and in proportion the directories and links.
        `max_history_bytes` limits the history. A delete is never refused. The count is kept with
        the history, so the limits hold across all views, processes and machines; without history,
        within this process. A write that bypasses the quota counts from the next listing.
        """
        return Filesystem._over(
            self._stack.with_quota(
                arguments.optional_count("max_bytes", max_bytes),
                arguments.optional_count("max_files", max_files),
                arguments.optional_count("max_history_bytes", max_history_bytes),
            )
        )

    def draft(self, name: str | None = None) -> Draft:
        """Return a copy-on-write view, whose changes reach this filesystem only on `apply()`.

        Args:
            name: Open the saved draft of this name, which starts empty. It is kept with the
                history, so it outlasts `with` and a crash, and any process can open it at any time.

        Raises:
            UnsupportedError: A `name` is given, and this is a draft or has no history.

        Example:
            >>> with fs.draft("overnight") as draft:
            ...     entry = draft.write("plan.md", "step one")
            >>> undo_id = fs.draft("overnight").apply()
        """
        if name is None:
            from vfs_core.draft.staging import Staging

            return Draft._of(Staging(self._stack))
        from vfs_core.draft.saved_staging import named_draft

        return Draft._of(named_draft(self._stack, arguments.text("name", name)))

    def list_drafts(self) -> list[str]:
        """Return the names of the saved drafts that hold a change, in sorted order."""
        return history.list_drafts(self._stack.history().state, self._stack.hidden)

    def checkout(
        self, *, directory: PathLike | None = None, max_bytes: int | None = None
    ) -> Checkout:
        """Copy what this view shows into a real, private directory, for programs to work in.

        Args:
            directory: Where to make it. The default is the system's temporary directory.
            max_bytes: If the files are larger than this in all, raise `LimitError`.

        Example:
            >>> with fs.checkout() as folder:
            ...     size = (folder.path / "plan.md").write_text("step one")
            ...     undo_id = folder.apply()
            >>> fs.read("plan.md")
            b'step one'
        """
        from vfs_core.checkout import Checkout

        if not isinstance(directory, str | os.PathLike | None):
            raise arguments.refusal("directory", "a path", directory)
        parent = None if directory is None else os.fspath(directory)
        return Checkout(self, parent, arguments.optional_count("max_bytes", max_bytes))

    def private(self, name: str, *, ttl: Duration | None = None) -> Filesystem:
        """Return the small filesystem called `name`, for a program's own durable state.

        It is kept with the history, outside the tree, so without one this is an `UnsupportedError`.
        With `ttl`, a `timedelta` or seconds, a write now and then deletes files older than that.
        """
        lifetime = None if ttl is None else arguments.duration("ttl", ttl)
        return Filesystem._over(self._stack.private(arguments.text("name", name), lifetime))

    # Revisions.

    def commit(
        self,
        message: str = "",
        *,
        author: str | None = None,
        paths: Iterable[PathLike] | None = None,
    ) -> Revision:
        """Record the tree as a revision with this `message` and `author`, and return it.

        If nothing has changed, return the newest revision instead. A revision leaves out version
        control's own files, `history_exclude` and what this view hides.

        Args:
            paths: Record only these files and directories, and take the rest from the newest
                revision. The cost then follows these paths, not the tree.

        Raises:
            IncompleteError: Some paths could not be read, or kept changing. Its `result` is the
                revision, which leaves them out.
            NotFoundError: One of `paths` is in neither the live tree nor the newest revision.

        Example:
            >>> entry = fs.write("index.html", "<h1>Hello</h1>")
            >>> fs.commit("First page", author="deploy").message
            'First page'
        """
        if (within := None if paths is None else arguments.path_list(paths)) == []:
            raise ConfigError("paths is empty; to commit the whole tree, leave it out")
        note = history.Note(
            arguments.note("message", message), arguments.optional_note("author", author)
        )
        for path in within or [""]:
            self._current(path)
        return history.commit(
            self._stack.tree, self._stack.writable_history().timeline(), note, within
        )

    def list_revisions(
        self,
        path: PathLike = "",
        *,
        limit: int | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        before: RevisionName | None = None,
    ) -> list[Revision]:
        """Return the revisions that changed `path`, by default all of them, newest first.

        A file is followed back through a move, to a deleted file with the same bytes or like lines.

        Args:
            limit: The most revisions to return.
            since, until: The earliest and the latest time, inclusive. A naive time is UTC.
            before: Return only revisions older than this one, to get the next page.
        """
        chosen = (
            normalize(path),
            arguments.optional_count("limit", limit),
            arguments.optional_moment("since", since),
            arguments.optional_moment("until", until),
        )
        stack = self._stack
        return history.list_revisions(stack.tree, stack.history().timeline(), *chosen, before)

    def read_revision(self, path: PathLike, revision: RevisionName) -> bytes:
        """Return the bytes of the file `path` in `revision`, as `at(revision).read(path)` does.

        If the file had another name then, as `list_revisions` finds, that one is read.
        """
        then = self.at(revision)
        try:
            return then.read(path)
        except NotFoundError:
            if (earlier := self.path_at(path, revision)) == normalize(path):
                raise
        return then.read(earlier)

    def path_at(self, path: PathLike, revision: RevisionName) -> str:
        """Return the path that the file `path` had in `revision`, following it back through moves.

        If it has not been moved, or did not exist then, that is `path` itself.

        Raises:
            NotFoundError: There is no such revision.
        """
        stack, path = self._stack, normalize(path)
        stack.tree.require_visible(path)
        return history.name_in(stack.tree, stack.history().timeline(), path, revision)

    def at(self, revision: RevisionName) -> Filesystem:
        """Return a read-only filesystem of the tree as it was at `revision`.

        Here and elsewhere, a revision is given as a `Revision`, its id or a unique prefix of it, a
        tag, or `"HEAD"` for the newest. Any of those with `~2` after it means two revisions before.
        A `datetime`, or one in ISO format, means the newest revision at that time.

        Raises:
            NotFoundError: There is no such revision, or it has been pruned.
            ConfigError: Several ids have that prefix.
        """
        return Filesystem._over(self._stack.at(revision))

    def diff(
        self,
        old: RevisionName | None = None,
        new: RevisionName | None = None,
        *,
        path: PathLike = "",
    ) -> list[Change]:
        """Return what changed at or below `path` from the revision `old` to `new`, in path order.

        By default `old` is the newest revision, and `new` is the live tree. Paths that either side
        leaves out are not compared. An unknown revision is a `NotFoundError`.
        """
        stack = self._stack
        return history.diff(stack.tree, stack.history().timeline(), old, new, normalize(path))

    def rollback(
        self, revision: RevisionName, *, path: PathLike = "", author: str | None = None
    ) -> Revision:
        """Restore `path`, by default the whole tree, from `revision`, and return a new revision.

        Uncommitted work within `path` is committed first, so a rollback can itself be rolled back.
        Both revisions get this `author`. It also leaves an undo record. Paths that are hidden,
        protected or left out of the revision stay as they are.

        Raises:
            NotFoundError: There is no such revision, or `path` is in neither it nor the live tree.
            UnsupportedError: `path` itself is left out of the revision.
            ConflictError: Someone wrote to a path meanwhile. Their change stays, and the rollback
                is reversed.
            IncompleteError: Some paths could not be read or written, and all others were restored.
                Its `result` is the new revision.

        Example:
            >>> first = fs.commit("Empty")
            >>> entry = fs.write("oops.txt", "")
            >>> restored = fs.rollback(first)
            >>> fs.exists("oops.txt")
            False
        """
        stack, by = self._stack, arguments.optional_note("author", author)
        kept = stack.writable_history()
        return history.roll_back(stack.tree, kept, stack.journal, revision, normalize(path), by)

    def tag(
        self, name: str, revision: RevisionName | None = None, *, overwrite: bool = False
    ) -> Revision:
        """Give `revision`, by default the newest, the tag `name`, and return it.

        A tagged revision is never pruned.

        Raises:
            AlreadyExistsError: Another revision has this tag, and `overwrite` is false.
            NotFoundError: There is no such revision.

        Example:
            >>> first = fs.commit("Ready")
            >>> fs.tag("v1") == first
            True
        """
        timeline = self._stack.writable_history().timeline()
        return history.tag(
            timeline, arguments.text("name", name), revision, arguments.flag("overwrite", overwrite)
        )

    def list_tags(self) -> dict[str, Revision]:
        """Return each tag's revision, by name in sorted order."""
        return history.list_tags(self._stack.history().timeline())

    def delete_tag(self, name: str) -> None:
        """Delete the tag `name`, or raise `NotFoundError`. Its revision stays until a prune."""
        history.delete_tag(self._stack.writable_history().timeline(), arguments.text("name", name))

    def push(self, *, tags: Iterable[str] = ()) -> None:
        """Send the branch's commits, and these `tags`, to the git server. It is never forced.

        Raises:
            ConflictError: The server has commits that this branch lacks, so `pull` first. Or it has
                one of `tags` on another commit.
            AccessDeniedError: The server refuses, or this view hides, protects or scopes anything.
            UnsupportedError: The filesystem was not opened from a git server.
        """
        self._stack.whole_branch().push(arguments.one_or_more("tags", tags) if tags else [])

    def pull(self, *, author: str | None = None) -> None:
        """Fetch from the git server, and add its commits to the branch. Staged changes stay.

        If both sides have new commits, a merge commit by `author` joins them. It raises as `push`
        does, and `ConflictError` if both changed the same lines, in which case the branch stays.
        """
        self._stack.whole_branch().pull(arguments.optional_note("author", author))

    # Undo.

    @contextmanager
    def recording(
        self,
        label: str,
        *,
        key: str | None = None,
        actor: str | None = None,
        group: str | None = None,
        part_of: str | None = None,
        max_bytes: int | None = None,
    ) -> Iterator[Recording]:
        """Open a `with` block whose changes can be undone, and are put back if it raises.

        Args:
            label, actor: What the change is and who made it, for `list_undo_records`.
            key: An idempotency key. The block runs to its end only once for it, in any process,
                until the record expires. A second caller waits for the first.
            group: A tag that `list_undo_records` can filter by.
            part_of: The undo id of a record in another filesystem that is part of the same change.
            max_bytes: A change that would have to save more old content is a `LimitError`.

        Yields:
            A `Recording`. Only the changes made through it are recorded.

        Raises:
            AlreadyRecordedError: A block with this `key` has already finished.
            ConflictError: The holder of `key` is taking too long, or a failed block cannot be put
                back because someone has since changed what it wrote.

        Example:
            >>> with fs.recording("add a page") as tracked:
            ...     entry = tracked.write("new.html", "")
            >>> redo_id = fs.undo(tracked.undo_id)
        """
        with history.recording(
            self._stack.tree,
            self._stack.writable_history().undo,
            arguments.note("label", label),
            key=arguments.optional_text("key", key),
            actor=arguments.optional_note("actor", actor),
            group=arguments.optional_text("group", group),
            part_of=arguments.optional_note("part_of", part_of),
            max_bytes=arguments.optional_count("max_bytes", max_bytes),
        ) as (recorder, journal):
            tracked = Recording._over(
                self._stack.viewed("recording", files=recorder, journal=journal)
            )
            tracked._journal = journal
            yield tracked

    def capture(
        self,
        label: str,
        *,
        key: str | None = None,
        actor: str | None = None,
        group: str | None = None,
    ) -> Capture:
        """Return a `with` block that records whatever any program changes in the tree meanwhile.

        It covers what a revision would, and leaves one undo record but no revision.

        Args:
            label, actor, group: As for `recording`.
            key: A name by which one process can `begin` the capture and another can `end` it.

        Example:
            >>> with fs.capture("build") as captured:
            ...     entry = fs.write("out.txt", "")
            >>> [change.path for change in captured.changes]
            ['out.txt']
        """
        if self._stack.journal is not None:
            raise UnsupportedError("a recording cannot capture; use the filesystem that it is of")
        return history.Capture(
            self._stack.tree,
            self._stack.writable_history().undo,
            arguments.note("label", label),
            arguments.optional_text("key", key),
            arguments.optional_note("actor", actor),
            arguments.optional_text("group", group),
        )

    def undo(
        self,
        undo_id: str | Sequence[str],
        *,
        paths: Iterable[PathLike] | None = None,
        merge: bool = False,
        force: bool = False,
        actor: str | None = None,
    ) -> str:
        """Reverse the changes of the undo record `undo_id`, or of a list of them as one step.

        Of a record that is partly undone, it reverses what is left.

        Args:
            paths: Reverse only the changes at or below these. Both ends of a move go together.
            merge: In a text file that has changed since, keep the later changes to other lines.
            force: Overwrite paths that have changed since. The new record keeps what they held.
            actor: Who is undoing, for `list_undo_records`.

        Returns:
            The id of a new record, which undoes this undo. On a `Recording`, that recording's id.

        Raises:
            NotFoundError: There is no such record, it has expired, or it has no change left at one
                of `paths`.
            ConflictError: A path no longer holds what the record left, or the recording is still
                running. Nothing is changed. Its `mergeable` says whether `merge` would succeed.
            ConfigError: A move ties another file to `paths`, and it is not among them.
            IncompleteError: With `force`, a file that was moved or appended to without a copy has
                since been deleted or replaced. All else is undone.
        """
        ids = arguments.one_or_more("undo_id", undo_id)
        if (within := None if paths is None else arguments.path_list(paths)) == []:
            raise ConfigError("paths is empty; to undo everything, leave it out")
        return history.undo_records(
            self._stack.tree,
            self._stack.writable_history().undo,
            self._stack.journal,
            ids,
            within,
            force=arguments.flag("force", force),
            merge=arguments.flag("merge", merge),
            actor=arguments.optional_note("actor", actor),
        )

    def effect_of(self, undo_id: str | Sequence[str]) -> Effect:
        """Return the net effect of the undo record `undo_id`, or of a list of them.

        It leaves out what this view hides, what others have changed since or in between, and the
        undone part of a record that is partly undone.

        Raises:
            NotFoundError: There is no such record, or it has expired.

        Example:
            >>> with fs.recording("add a page") as tracked:
            ...     entry = tracked.write("about.html", "ours")
            >>> fs.effect_of(tracked.undo_id).after.read_text("about.html")
            'ours'
        """
        stack, ids = self._stack, arguments.one_or_more("undo_id", undo_id)
        net = history.effect_of(stack.tree, stack.history().undo, ids)
        before, after = (
            Filesystem._over(stack.excerpt(history.Excerpt(stack.files, held), description))
            for held, description in (
                (net.before, "before a change"),
                (net.after, "after a change"),
            )
        )
        return Effect(before, after, net.changes, net.moves, net.mixed)

    def list_undo_records(
        self, *, limit: int | None = None, group: str | None = None, interrupted: bool = False
    ) -> list[UndoRecord]:
        """Return up to `limit` finished or interrupted undo records, newest first.

        With `group`, return only the records of that group. An undo inherits its record's group.
        With `interrupted`, return only the interrupted ones, which spares reading most others.
        """
        return history.list_undo_records(
            self._stack.tree,
            self._stack.history().undo,
            arguments.optional_count("limit", limit),
            arguments.optional_text("group", group),
            arguments.flag("interrupted", interrupted),
        )

    def recover(self) -> list[UndoRecord]:
        """Put back the changes of recordings that crashed, and return their records."""
        return history.recover(self._stack.tree, self._stack.writable_history().undo)

    # Upkeep of history.

    def prune(self, *, keep_last: int | None = None, older_than: Duration | None = None) -> int:
        """Drop old revisions, and return how many. Also remove expired records and crash leftovers.

        A revision is dropped if it meets every bound given: it is not among the newest `keep_last`,
        and its age is over `older_than`. With neither, none is dropped. The newest and the tagged
        always stay. What stays is repacked, which makes it smaller.
        """
        from vfs_core.operations import uploads

        kept, bounds = self._stack.writable_history(), _bounds(keep_last, older_than)
        uploads.sweep(self._stack.files)
        return history.prune(self._stack.tree, kept, *bounds)

    def list_prunable(
        self, *, keep_last: int | None = None, older_than: Duration | None = None
    ) -> list[Revision]:
        """Return the revisions that `prune` would drop with `keep_last` and `older_than`.

        They come newest first.
        """
        stack = self._stack
        return history.list_prunable(stack.tree, stack.history(), *_bounds(keep_last, older_than))

    def verify(self) -> None:
        """Check every hash in the history, and raise `CorruptError` at the first that is wrong."""
        history.verify(self._stack.history())

    def purge(self, path: PathLike) -> None:
        """Erase the past of the file or directory `path` from revisions, undo records and drafts.

        Use it for a leaked secret or an erasure request. It cannot be undone. The live file stays,
        as do revision ids. It covers the names that the file had earlier, and scopes' histories.

        Raises:
            AccessDeniedError: It is, or once held, something that this view hides or protects.
            ConflictError: A recording that has changed it is still running.
            IncompleteError: A git commit holds it. Those are never rewritten.
        """
        kept = self._stack.writable_history()
        history.purge_path(self._stack.tree, kept, normalize(path))
        if kept.supplier is not None:
            kept.supplier.purge(normalize(path))

    def delete_history(self, *, private: bool = False) -> None:
        """Erase all revisions and undo records, those of scopes included. The files stay.

        So do saved drafts and the files of `private`, unless the argument `private` is true.
        """
        stack = self._stack
        history.delete_history(
            stack.tree, stack.writable_history(), arguments.flag("private", private)
        )

    # Other interfaces.

    @cached_property
    def aio(self) -> AsyncFilesystem:
        """This filesystem for asyncio: the same methods, with `await` and `async for`."""
        from vfs_core.aio import AsyncFilesystem

        return AsyncFilesystem(self)

    def as_fsspec(self) -> AbstractFileSystem:
        """Return this filesystem as an fsspec filesystem, for pandas, pyarrow, Dask and others."""
        from vfs_core.bridge.fsspec import FsspecBridge

        return FsspecBridge(self)

    def as_path(self) -> UPath:
        """Return the root as a `UPath`, for code written for `pathlib`. Needs the `pathlib` extra.

        Example:
            >>> size = (fs.as_path() / "notes/a.txt").write_text("hello")
            >>> [path.name for path in fs.as_path().rglob("*.txt")]
            ['a.txt']
        """
        from vfs_core.bridge.path import root_of

        return root_of(self)

    # Lifetime.

    def close(self) -> None:
        """Close the stores that this filesystem opened. Closing a view leaves its base open."""
        for adapter in self._owned:
            adapter.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Filesystem._over, (self._stack,)

    def __repr__(self) -> str:
        # Unique, since fsspec caches a driver such as "simplecache" by the `repr` of its options.
        return f"<{type(self).__name__} {self._stack.description} at {id(self):#x}>"


def _bounds(keep_last: object, older_than: Duration | None) -> tuple[int | None, timedelta | None]:
    age = None if older_than is None else arguments.age("older_than", older_than)
    return arguments.optional_count("keep_last", keep_last), age


class Effect(NamedTuple):
    """The net effect of some undo records or of a draft, from `effect_of` or `Draft.effect`.

    Attributes:
        before, after: Read-only filesystems of the two sides. They may lack the other paths.
        changes: What differs between the two, in path order.
        moves: The new path of all that was moved, by its old path. A file that was also edited is
            here too, although `changes` has it as deleted and added.
        mixed: The paths whose difference also holds someone else's changes, because they overlap
            the records' own or because the history has no copy of what the records wrote.
    """

    before: Filesystem
    after: Filesystem
    changes: list[Change]
    moves: dict[str, str]
    mixed: tuple[str, ...]


class Recording(Filesystem):
    """The view that `Filesystem.recording` yields, which saves each path before changing it.

    Once the block has ended, a change through it is an `AccessDeniedError`.
    """

    _journal: history.Journal

    @property
    def undo_id(self) -> str:
        """The id to pass to `Filesystem.undo` once the block has ended."""
        journal = self._journal
        return journal.id if journal.is_open else journal.planned_id

    @property
    def paths(self) -> tuple[str, ...]:
        """The paths changed so far, as `UndoRecord.paths` will list them."""
        with self._journal.lock:
            return self._journal.record("done").summary(self._stack.hidden).paths

    def set_result(self, result: Any) -> None:
        """Store `result` with the record. A repeat of its key gets `AlreadyRecordedError.result`.

        A value that is not JSON is a `ConfigError`, and one over 16 MiB a `LimitError`.
        """
        self._journal.result = arguments.json_value("result", result)


class Draft(Filesystem):
    """Changes staged over a base filesystem, as `Filesystem.draft` returns them.

    Reads see the base with the changes on top. Leaving `with` discards what was not applied, unless
    the draft is a saved one.
    """

    _staging: Staging

    @classmethod
    def _of(cls, staging: Staging) -> Self:
        draft = cls._over(staging.stack)
        draft._staging = staging
        return draft

    @property
    def name(self) -> str | None:
        """The name that the draft is saved under, or `None`."""
        return self._staging.name

    def changes(self) -> list[Change]:
        """Return what `apply` would change, in path order."""
        return self._staging.changes()

    def effect(self) -> Effect:
        """Return the changes with both their sides. `before` is as the draft first saw it."""
        before, changes = self._staging.effect()
        moves = {change.path: change.to for change in changes if change.to is not None}
        return Effect(Filesystem._over(before), self.read_only(), changes, moves, ())

    def apply(
        self,
        label: str = "apply draft",
        *,
        actor: str | None = None,
        into: Recording | None = None,
        paths: Iterable[PathLike] | None = None,
        merge: bool = False,
    ) -> str:
        """Make the staged changes in the base as one recording, and take them out of the draft.

        A failure part-way is put back. Revisions and undo records made in the draft are not kept.

        Args:
            label, actor: As for `Filesystem.recording`.
            into: A running recording of the base, to join instead of starting one. A draft of a
                `Recording` joins it anyway.
            paths: Apply only the changes at or below these, and leave the rest staged. The other
                end of a move, and the directories that they need, go along.
            merge: Merge a text file that has changed in the base too, if the two do not overlap.

        Returns:
            The undo id, or `""` if the base has no history.

        Raises:
            ConflictError: One of the paths has changed in the base since the draft first read or
                changed it. Nothing is applied. `mergeable` says whether `merge` would succeed.
            NotFoundError: The draft has no change at one of `paths`.
            ConfigError: One of `paths` depends on a write or a delete that is not among them.
        """
        if into is not None and not isinstance(into, Recording):
            raise ConfigError("into= must be the view that `recording` yields")
        return self._staging.apply(
            arguments.note("label", label),
            arguments.optional_note("actor", actor),
            None if into is None else into._stack,
            None if paths is None else arguments.path_list(paths),
            arguments.flag("merge", merge),
        )

    def discard(self, *, paths: Iterable[PathLike] | None = None) -> None:
        """Drop every staged change, or those of `paths` as in `apply`. The draft stays usable."""
        self._staging.discard(None if paths is None else arguments.path_list(paths))

    def close(self) -> None:
        """Discard what was not applied, unless the draft is saved. The base stays open."""
        self._staging.close()


class WaitingDraft(Draft):
    """A saved draft that waits a week for approval, with a note. It is applied whole and once."""

    _staging: PreviewStaging

    @classmethod
    def open_in(cls, base: Filesystem, key: str) -> Self:
        """Return the one that `key` identifies in the history of `base`. It may be unfilled."""
        from vfs_core.draft.saved_staging import PreviewStaging

        return cls._of(PreviewStaging(base._stack, key))

    def fill(self, source: Draft | None, note: object) -> None:
        """Make it hold the changes of `source`, a draft of the same base, and the JSON `note`."""
        self._staging.fill(None if source is None else source._staging, note)

    def is_filled(self) -> bool:
        """Whether it was filled, and has not expired. It may have been applied or discarded."""
        return self._staging.exists()

    def is_current(self) -> bool:
        """Whether it could be applied now, without a merge."""
        return self._staging.is_current()

    def note(self) -> Any:
        """Return the note, or `None` once it has been applied or discarded."""
        return self._staging.note
