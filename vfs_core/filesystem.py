"""`Filesystem`: the whole API. A method checks its arguments and calls one function below."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, Self, overload

from vfs_core import history
from vfs_core._support import arguments
from vfs_core._support.arguments import Data, Duration
from vfs_core.adapter import PLAIN_WRITE, Adapter, Capability, ScanOptions
from vfs_core.draft.staging import Staging
from vfs_core.entries import Change, Entry, Usage, Visibility
from vfs_core.errors import ABSENT, ConfigError, ConflictError, NotFoundError
from vfs_core.operations import files, handles, links, trees
from vfs_core.operations.handles import BinaryReader, BinaryWriter, TextReader, TextWriter
from vfs_core.paths import PathLike, normalize
from vfs_core.patterns import GlobPattern
from vfs_core.views.stack import Stack, open_stack

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

    from vfs_core.aio import AsyncFilesystem
    from vfs_core.history import Revision, UndoRecord

Feature = Capability | Literal["revisions"]


class Filesystem:
    """Files, views and history over one `Adapter`. Thread-safe.

    `history` is where revisions and undo records go: `True` for `.vfs/` under the root, another
    filesystem or its URL, or `False` for none. `history_exclude` replaces the gitignore lines for
    what revisions leave out.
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
        if isinstance(history, bool):
            return history
        if not isinstance(history, Filesystem):
            from vfs_core.adapters import open_adapter

            self._owned.append(open_adapter(history, on_first_write=True))
            return self._owned[-1]
        return history._stack.files

    @classmethod
    def _over(cls, stack: Stack) -> Self:
        """A filesystem that shares its storage, and so closes none of it."""
        view = cls.__new__(cls)
        view._stack = stack
        view._owned = []
        return view

    # Reading.

    def read(
        self,
        path: PathLike,
        *,
        offset: int = 0,
        length: int | None = None,
        if_version: str | None = None,
    ) -> bytes:
        """The bytes of a file, or of a range of it."""
        if offset != 0 or length is not None:
            arguments.byte_range(offset, length)
        store = self._stack.files
        entry, data = links.follow(store.read, normalize(path), offset, length)
        if if_version is not None and entry.version != arguments.text("if_version", if_version):
            raise ConflictError(path=normalize(path))
        return data

    def read_with_entry(self, path: PathLike, *, length: int | None = None) -> tuple[Entry, bytes]:
        """A file's entry and its bytes, or the first `length` of them, both of one version."""
        arguments.optional_count("length", length)
        name = normalize(path)
        entry, data = links.follow(self._stack.files.read, name, 0, length)
        return entry if entry.path == name else entry.at(name), data

    def read_text(self, path: PathLike, encoding: str = "utf-8") -> str:
        """A file as text. Line ends are never translated."""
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
        """The chunks of one version of a file, in bounded memory."""
        arguments.byte_range(offset, length)
        arguments.count("chunk_size", chunk_size, minimum=1)
        arguments.optional_text("if_version", if_version)
        return files.read_stream(
            self._stack.files, normalize(path), chunk_size, offset, length, if_version
        )

    def read_many(self, paths: Iterable[PathLike]) -> dict[str, bytes]:
        """The bytes of several files by normalised path, read at once where that is faster."""
        return files.read_many(self._stack.files, arguments.path_list(paths))

    def stat(self, path: PathLike, *, follow_links: bool = True) -> Entry:
        return links.stat(self._stack.files, normalize(path), follow_links)

    def exists(self, path: PathLike) -> bool:
        """False only for "not there": a refusal or an outage raises."""
        try:
            self.stat(path)
        except ABSENT:
            return False
        return True

    def read_link(self, path: PathLike) -> str:
        """The target of a symbolic link, as stored."""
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
        """A directory's entries, lazily, in code-point order with a directory sorted as `name/`.

        `after` resumes after an entry, or its path or `sort_key`. `descend` is asked before going
        into each directory. With `details=False` only `path` and `kind` are sure to be filled in,
        which is faster on disk.
        """
        store = self._stack.files
        options = ScanOptions(
            arguments.flag("recursive", recursive),
            trees.resume_key(store, after),
            None if descend is None else arguments.function("descend", descend),
            details,
        )
        return trees.scan(store, normalize(path), options)

    def glob(self, pattern: str, *, details: bool = True) -> Iterator[Entry]:
        """Entries that match `*`, `?`, `[]`, `**` and `{a,b}`, dotfiles included, in order."""
        return trees.glob(self._stack.files, GlobPattern(pattern), details)

    def usage(self) -> Usage:
        return trees.usage(self._stack)

    def supports(self, name: Feature) -> bool:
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
    ) -> Entry:
        """Publish a whole file atomically, making its parents. A `str` is written as UTF-8."""
        if overwrite is True and if_version is visibility is content_type is None:
            options = PLAIN_WRITE
        else:
            options = files.write_options(overwrite, if_version, visibility, content_type)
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
    ) -> Entry:
        """As `write`, from an iterable or a binary file. Past `max_bytes`, nothing is written."""
        name = normalize(path)
        options = files.write_options(overwrite, if_version, visibility, content_type)
        content = files.bounded(
            arguments.as_chunks(chunks), arguments.optional_count("max_bytes", max_bytes), name
        )
        return files.write(self._stack.files, name, content, options)

    def write_many(self, mapping: Mapping[str, Data]) -> list[Entry]:
        """Write several files, at once where that is faster. Each is atomic; the batch is not."""
        return files.write_many(self._stack.files, files.writes_of(mapping))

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
        mode: Literal["wb", "xb"],
        *,
        if_version: str | None = None,
        visibility: Visibility | None = None,
        content_type: str | None = None,
    ) -> BinaryWriter: ...

    @overload
    def open(
        self,
        path: PathLike,
        mode: Literal["w", "wt", "x", "xt"],
        *,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        if_version: str | None = None,
        visibility: Visibility | None = None,
        content_type: str | None = None,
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
    ) -> BinaryReader | TextReader | BinaryWriter | TextWriter:
        """A real `io` object. A reader seeks and has `.entry`; text is UTF-8 unless told.

        A writer publishes on `close`, or inside `with` on a clean exit: never after an exception,
        after `discard()`, or when it is only collected.
        """
        purpose, text = handles.parse_mode(mode, encoding, errors, newline)
        options = files.write_options(purpose != "x", if_version, visibility, content_type)
        if purpose == "r":
            return handles.open_reader(self._stack.files, normalize(path), text, if_version)
        return handles.open_writer(self._stack.files, normalize(path), text, options)

    def append(self, path: PathLike, data: Data) -> Entry:
        """Add to the end of a file, creating it if need be. Concurrent callers lose nothing."""
        return files.append(self._stack.files, normalize(path), arguments.as_bytes(data))

    def update(
        self, path: PathLike, fn: Callable[[bytes], Data], *, default: Data | None = None
    ) -> Entry:
        """Replace a file's bytes with `fn` of them, again on conflict, so `fn` may run many times.

        A missing file is a `NotFoundError`, unless `default` gives the bytes to start from.
        """
        arguments.function("fn", fn)
        return files.update(
            self._stack.files,
            normalize(path),
            lambda old: arguments.as_bytes(fn(old)),
            None if default is None else arguments.as_bytes(default),
        )

    def delete(
        self, path: PathLike, *, missing_ok: bool = False, if_version: str | None = None
    ) -> None:
        """Remove one file or link."""
        arguments.optional_text("if_version", if_version)
        arguments.flag("missing_ok", missing_ok)
        files.delete(self._stack.files, normalize(path), missing_ok, if_version)

    def copy(self, src: PathLike, dst: PathLike, *, overwrite: bool = False) -> None:
        """Copy a file or a tree. `dst` is the final name; `overwrite` merges two trees."""
        store = self._stack.files
        arguments.flag("overwrite", overwrite)
        trees.copy(store, normalize(src), store, normalize(dst), overwrite)

    def move(self, src: PathLike, dst: PathLike, *, overwrite: bool = False) -> None:
        """Move a file, a link or a tree. `dst` is the final name; `overwrite` merges two trees."""
        arguments.flag("overwrite", overwrite)
        trees.move(self._stack.files, normalize(src), normalize(dst), overwrite)

    def create_directory(self, path: PathLike) -> None:
        """Create a directory and its parents. One that exists is left as it is."""
        links.follow(self._stack.files.make_directory, normalize(path))

    def delete_directory(
        self, path: PathLike, *, recursive: bool = False, missing_ok: bool = False
    ) -> None:
        arguments.flag("recursive", recursive)
        arguments.flag("missing_ok", missing_ok)
        try:
            trees.delete_directory(self._stack.files, normalize(path), recursive)
        except NotFoundError:
            if not missing_ok:
                raise

    def clear(self) -> None:
        """Empty the root. History, and what this view hides or protects, stay."""
        trees.clear(self._stack)

    # Visibility and URLs.

    def get_visibility(self, path: PathLike) -> Visibility:
        return files.get_visibility(self._stack.files, normalize(path))

    def set_visibility(self, path: PathLike, visibility: Visibility) -> None:
        store = self._stack.files
        links.follow(store.set_visibility, normalize(path), arguments.visibility(visibility))

    def signed_url(self, path: PathLike, *, expires_in: Duration = timedelta(hours=1)) -> str:
        """A presigned download URL, where the store has them."""
        lifetime = arguments.duration("expires_in", expires_in)
        return links.follow(self._stack.files.signed_url, normalize(path), lifetime)

    def public_url(self, path: PathLike) -> str:
        """`public_base_url` joined with the quoted path. It grants nothing."""
        return self._stack.files.public_url(normalize(path))

    # Views.

    def scoped(self, path: PathLike) -> Filesystem:
        """A view whose root is a directory, which need not exist yet. It has its own history."""
        directory = links.resolve(self._stack.files, normalize(path))
        return Filesystem._over(self._stack.scoped(directory))

    def read_only(self) -> Filesystem:
        """A view that writes nothing at all to the store."""
        return Filesystem._over(self._stack.read_only())

    def restricted(self, *, hide: Iterable[str] = (), protect: Iterable[str] = ()) -> Filesystem:
        """A view that hides some paths and refuses changes to others, by gitignore lines."""
        return Filesystem._over(self._stack.restricted(hide, protect))

    def with_quota(
        self,
        *,
        max_bytes: int | None = None,
        max_files: int | None = None,
        max_history_bytes: int | None = None,
    ) -> Filesystem:
        """A view that refuses to grow past these limits. A delete is never refused."""
        return Filesystem._over(
            self._stack.with_quota(
                arguments.optional_count("max_bytes", max_bytes),
                arguments.optional_count("max_files", max_files),
                arguments.optional_count("max_history_bytes", max_history_bytes),
            )
        )

    def draft(self) -> Draft:
        """A copy-on-write view, whose changes reach this filesystem only on `apply()`."""
        staging = Staging(self._stack)
        draft = Draft._over(staging.stack)
        draft._staging = staging
        return draft

    def private(self, name: str) -> Filesystem:
        """Durable space for a program's own state, kept with the history and out of the tree."""
        return Filesystem._over(self._stack.private(arguments.text("name", name)))

    # Revisions.

    def commit(self, message: str = "", *, author: str | None = None) -> Revision:
        """Record the whole tree. With nothing changed, return the newest revision."""
        return history.commit(
            self._stack,
            arguments.note("message", message),
            arguments.optional_note("author", author),
        )

    def list_revisions(
        self,
        path: PathLike = "",
        *,
        limit: int | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        before: Revision | str | None = None,
    ) -> list[Revision]:
        """The revisions that changed `path`, newest first. `before` resumes after a revision."""
        return history.list_revisions(
            self._stack,
            normalize(path),
            arguments.optional_count("limit", limit),
            arguments.optional_moment("since", since),
            arguments.optional_moment("until", until),
            before,
        )

    def read_revision(self, path: PathLike, revision: Revision | str) -> bytes:
        return self.at(revision).read(path)

    def at(self, revision: Revision | str) -> Filesystem:
        """A read-only filesystem of a revision, given as itself, its id or a unique prefix."""
        return Filesystem._over(history.at(self._stack, revision))

    def diff(
        self,
        old: Revision | str | None = None,
        new: Revision | str | None = None,
        *,
        path: PathLike = "",
    ) -> list[Change]:
        """What changed from `old` (the newest revision) to `new` (the live tree)."""
        return history.diff(self._stack, old, new, normalize(path))

    def rollback(self, revision: Revision | str, *, path: PathLike = "") -> Revision:
        """Commit any uncommitted work, restore `path` from `revision`, and commit the result."""
        return history.rollback(self._stack, revision, normalize(path))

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
        """Save the earlier state of each path changed through the view that this yields.

        If the block raises, its changes are put back. A `key` lets the block run to its end only
        once, across processes: later, entering raises `AlreadyRecordedError`. `group` tags the
        record for `list_undo_records`. A change that would save over `max_bytes` is refused.
        """
        with history.recording(
            self._stack,
            arguments.note("label", label),
            key=arguments.optional_text("key", key),
            actor=arguments.optional_note("actor", actor),
            group=arguments.optional_text("group", group),
            part_of=arguments.optional_note("part_of", part_of),
            max_bytes=arguments.optional_count("max_bytes", max_bytes),
        ) as (stack, journal):
            tracked = Recording._over(stack)
            tracked._journal = journal
            yield tracked

    def undo(
        self, undo_id: str | Sequence[str], *, force: bool = False, actor: str | None = None
    ) -> str:
        """Put back what one record changed, or several as one step, and return a new undo id.

        If a path no longer holds what the records left, that is a `ConflictError` and nothing
        changes. `force` overwrites it, and the new record keeps what was overwritten. On a
        `Recording`, this joins that record and returns its id.
        """
        ids = arguments.one_or_more("undo_id", undo_id)
        return history.undo_records(
            self._stack,
            ids,
            arguments.flag("force", force),
            arguments.optional_note("actor", actor),
        )

    def list_undo_records(
        self, *, limit: int | None = None, group: str | None = None
    ) -> list[UndoRecord]:
        """Finished and interrupted records, newest first. An undo has its record's `group`."""
        return history.list_undo_records(
            self._stack,
            arguments.optional_count("limit", limit),
            arguments.optional_text("group", group),
        )

    def recover(self) -> list[UndoRecord]:
        """Put back what crashed recordings left half done, and return those records."""
        return history.recover(self._stack)

    # Upkeep of history.

    def prune(self, *, keep_last: int | None = None, older_than: Duration | None = None) -> int:
        """Drop expired records, and revisions that meet every bound given, never the newest.

        Also removes what crashes left behind. Returns the number of revisions dropped.
        """
        return history.prune(
            self._stack,
            arguments.optional_count("keep_last", keep_last),
            None if older_than is None else arguments.age("older_than", older_than),
        )

    def verify(self) -> None:
        """Check every hash in the history, and raise `CorruptError` at the first that is wrong."""
        history.verify(self._stack)

    def delete_history(self) -> None:
        """Erase all revisions and records, those of scopes included. The files stay."""
        history.delete_history(self._stack)

    # Other interfaces.

    @cached_property
    def aio(self) -> AsyncFilesystem:
        """The same API with `await` and `async for`."""
        from vfs_core.aio import AsyncFilesystem

        return AsyncFilesystem(self)

    def as_fsspec(self) -> AbstractFileSystem:
        """This filesystem for pandas, pyarrow, Dask and the rest of the fsspec world."""
        from vfs_core.bridge.fsspec import FsspecBridge

        return FsspecBridge(self)

    # Lifetime.

    def close(self) -> None:
        """Release what this filesystem opened. Closing a view closes nothing that it shares."""
        for adapter in self._owned:
            adapter.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Filesystem._over, (self._stack,)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._stack.description}>"


class Recording(Filesystem):
    """The view that `Filesystem.recording` yields. It changes nothing once the block has ended."""

    _journal: history.Journal

    @property
    def undo_id(self) -> str:
        return self._journal.id

    @property
    def paths(self) -> tuple[str, ...]:
        """What has been changed so far, as `UndoRecord.paths` will give it."""
        with self._journal.lock:
            return history.summary(self._stack, self._journal.record("done")).paths

    def set_result(self, result: Any) -> None:
        """Seal a JSON value with the record, for `AlreadyRecordedError.result` to hand back."""
        self._journal.result = arguments.json_value("result", result)


class Draft(Filesystem):
    """Changes staged over another filesystem. Leaving `with` discards what was not applied."""

    _staging: Staging

    def changes(self) -> list[Change]:
        """What `apply` would change, in path order."""
        return self._staging.changes()

    def apply(
        self, label: str = "apply draft", *, actor: str | None = None, into: Recording | None = None
    ) -> str:
        """Land the changes as one recording, return its undo id, and leave the draft empty.

        If the base has changed one of these paths since the draft first read or touched it, that
        is a `ConflictError` and nothing is applied. Over a `Recording`, or with `into` a recording
        of the base, this joins that record. Over a filesystem without history the id is `""`.
        Revisions and records made inside the draft are not carried over.
        """
        if into is not None and not isinstance(into, Recording):
            raise ConfigError("into= must be the view that `recording` yields")
        return self._staging.apply(
            arguments.note("label", label),
            arguments.optional_note("actor", actor),
            None if into is None else into._stack,
        )

    def discard(self) -> None:
        """Forget every change, and leave the draft empty."""
        self._staging.discard()

    def close(self) -> None:
        self.discard()
