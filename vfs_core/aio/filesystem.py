"""`AsyncFilesystem`: an async method for each method of `Filesystem`."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import asynccontextmanager, suppress
from functools import partial, wraps
from typing import (
    Any,
    BinaryIO,
    Concatenate,
    Literal,
    ParamSpec,
    Self,
    TypeAlias,
    TypeVar,
    overload,
)

from vfs_core._support import arguments
from vfs_core._support.arguments import Data
from vfs_core._support.thread_calls import OnCancel, ThreadCall, change, finish, look
from vfs_core.aio.handles import AsyncEditor, AsyncReader, AsyncWriter, Opening
from vfs_core.aio.streams import AsyncReadable, Feed, iterate
from vfs_core.checkout import Checkout
from vfs_core.entries import Entry, Visibility
from vfs_core.errors import ConfigError
from vfs_core.filesystem import Draft, Filesystem, Recording
from vfs_core.history import Capture, RevisionName
from vfs_core.paths import PathLike

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_Method: TypeAlias = Callable[Concatenate[Any, _Arguments], _Result]


def _on_thread(
    method: _Method[_Arguments, _Result], on_cancel: OnCancel
) -> _Method[_Arguments, Coroutine[Any, Any, _Result]]:
    """Wrap a blocking method as a coroutine that runs it on a worker thread."""
    name = method.__name__

    @wraps(method)
    async def call(self: Any, /, *arguments: Any, **options: Any) -> Any:
        work = partial(getattr(self.sync, name), *arguments, **options)
        return await ThreadCall[Any](on_cancel).run(work)

    return call


def _async_iterator(
    method: _Method[_Arguments, Iterator[_Result]],
) -> _Method[_Arguments, AsyncGenerator[_Result, None]]:
    @wraps(method)
    def call(self: Any, /, *arguments: Any, **options: Any) -> AsyncGenerator[_Result, None]:
        return iterate(partial(getattr(self.sync, method.__name__), *arguments, **options))

    return call


def _direct(method: _Method[_Arguments, _Result]) -> _Method[_Arguments, _Result]:
    """Wrap a method that never touches the store, and so needs no thread and no `await`."""

    @wraps(method)
    def call(self: Any, /, *arguments: Any, **options: Any) -> Any:
        return getattr(self.sync, method.__name__)(*arguments, **options)

    return call


def _view(method: _Method[_Arguments, Filesystem]) -> _Method[_Arguments, AsyncFilesystem]:
    @wraps(method)
    def view(self: Any, /, *given: Any, **options: Any) -> AsyncFilesystem:
        return AsyncFilesystem(getattr(self.sync, method.__name__)(*given, **options))

    return view


class AsyncFilesystem:
    """The API of a `filesystem` for asyncio, usable from any event loop. Get one from `fs.aio`.

    Methods have the arguments and errors of `Filesystem`'s, and are awaited. `list_contents`,
    `glob` and `read_stream` are for `async for`, and raise at their first item. `read_only`,
    `restricted`, `with_quota`, `private`, `draft` and `public_url` are plain calls.

    A cancelled read raises at once. A cancelled change that has started raises only when it has
    ended, so it may have been made, but is never made later.

    Attributes:
        sync: The blocking `Filesystem`.

    Example:
        >>> import asyncio
        >>> asyncio.run(fs.aio.write("a.txt", "hello")).size
        5
    """

    def __new__(cls, filesystem: Filesystem) -> Self:
        # Choose the subclass, so that `draft.aio` and `recording.aio` keep their extra methods.
        if isinstance(filesystem, Draft | Recording) and cls is AsyncFilesystem:
            kind: Any = AsyncDraft if isinstance(filesystem, Draft) else AsyncRecording
            return object.__new__(kind)  # type: ignore[no-any-return]
        return object.__new__(cls)

    def __init__(self, filesystem: Filesystem) -> None:
        if not isinstance(filesystem, Filesystem):
            raise ConfigError(f"give a Filesystem, not {type(filesystem).__name__}")
        self.sync = filesystem

    # Reading.

    read = _on_thread(Filesystem.read, "abandon")
    read_with_entry = _on_thread(Filesystem.read_with_entry, "abandon")
    read_text = _on_thread(Filesystem.read_text, "abandon")
    read_stream = _async_iterator(Filesystem.read_stream)
    read_many = _on_thread(Filesystem.read_many, "abandon")
    stat = _on_thread(Filesystem.stat, "abandon")
    exists = _on_thread(Filesystem.exists, "abandon")
    read_link = _on_thread(Filesystem.read_link, "abandon")
    list_contents = _async_iterator(Filesystem.list_contents)
    glob = _async_iterator(Filesystem.glob)
    usage = _on_thread(Filesystem.usage, "abandon")
    supports = _on_thread(Filesystem.supports, "abandon")

    # Writing.

    write = _on_thread(Filesystem.write, "wait")
    write_many = _on_thread(Filesystem.write_many, "wait")
    append = _on_thread(Filesystem.append, "wait")
    delete = _on_thread(Filesystem.delete, "wait")
    copy = _on_thread(Filesystem.copy, "wait")
    move = _on_thread(Filesystem.move, "wait")
    create_directory = _on_thread(Filesystem.create_directory, "wait")
    delete_directory = _on_thread(Filesystem.delete_directory, "wait")
    clear = _on_thread(Filesystem.clear, "wait")

    async def write_stream(
        self,
        path: PathLike,
        chunks: AsyncIterable[Data] | AsyncReadable | Iterable[Data] | BinaryIO,
        *,
        max_bytes: int | None = None,
        overwrite: bool = True,
        if_version: str | None = None,
        visibility: Visibility | None = None,
        content_type: str | None = None,
        metadata: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Entry:
        """As `Filesystem.write_stream`, but `chunks` may also be async, or have an async `read`.

        If this is cancelled before all the data has arrived, nothing is published.
        """
        call = ThreadCall[Entry]()
        feed = Feed(call, chunks)
        try:
            return await call.run(
                lambda: self.sync.write_stream(
                    path,
                    feed.chunks(),
                    max_bytes=max_bytes,
                    overwrite=overwrite,
                    if_version=if_version,
                    visibility=visibility,
                    content_type=content_type,
                    metadata=metadata,
                    headers=headers,
                )
            )
        finally:
            await feed.close()

    async def update(
        self,
        path: PathLike,
        fn: Callable[[bytes], Data | Awaitable[Data]],
        *,
        default: Data | None = None,
        metadata: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Entry:
        """As `Filesystem.update`. A plain `fn` runs on a thread, an async one in this task."""
        arguments.function("fn", fn)
        call = ThreadCall[Entry]()

        def changed(old: bytes) -> Data:
            call.stop_if_cancelled()
            new = fn(old)
            try:
                data: Data = call.run_in_task(lambda: new) if inspect.isawaitable(new) else new
            finally:
                # Close a coroutine that cancellation kept from starting, or Python warns of it.
                if inspect.iscoroutine(new) and inspect.getcoroutinestate(new) == "CORO_CREATED":
                    new.close()
            call.stop_if_cancelled()
            return data

        update = partial(self.sync.update, default=default, metadata=metadata, headers=headers)
        return await call.run(partial(update, path, changed))

    @overload
    def open(
        self, path: PathLike, mode: Literal["rb"] = "rb", *, if_version: str | None = None
    ) -> Opening[AsyncReader[bytes]]: ...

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
    ) -> Opening[AsyncReader[str]]: ...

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
    ) -> Opening[AsyncWriter[bytes]]: ...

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
    ) -> Opening[AsyncWriter[str]]: ...

    @overload
    def open(
        self,
        path: PathLike,
        mode: Literal["r+b", "rb+"],
        *,
        if_version: str | None = None,
        metadata: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Opening[AsyncEditor[bytes]]: ...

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
    ) -> Opening[AsyncEditor[str]]: ...

    def open(self, path: PathLike, mode: Any = "rb", **options: Any) -> Opening[Any]:
        """As `Filesystem.open`. `async with` or `await` gives an `AsyncReader` or `AsyncWriter`."""
        return Opening(partial(self.sync.open, path, mode, **options))

    # Visibility and URLs.

    get_visibility = _on_thread(Filesystem.get_visibility, "abandon")
    set_mode = _on_thread(Filesystem.set_mode, "wait")
    create_link = _on_thread(Filesystem.create_link, "wait")
    set_visibility = _on_thread(Filesystem.set_visibility, "wait")
    signed_url = _on_thread(Filesystem.signed_url, "abandon")
    signed_upload = _on_thread(Filesystem.signed_upload, "wait")
    finish_upload = _on_thread(Filesystem.finish_upload, "wait")
    public_url = _direct(Filesystem.public_url)

    # Views.

    read_only = _view(Filesystem.read_only)
    restricted = _view(Filesystem.restricted)
    with_quota = _view(Filesystem.with_quota)
    private = _view(Filesystem.private)

    async def scoped(self, path: PathLike) -> AsyncFilesystem:
        """As `Filesystem.scoped`. It is awaited because `path` may lead through a link."""
        return AsyncFilesystem(await look(partial(self.sync.scoped, path)))

    def draft(self, name: str | None = None) -> AsyncDraft:
        """As `Filesystem.draft`, with its `name`. Use it in `async with`."""
        return AsyncDraft(self.sync.draft(name))

    list_drafts = _on_thread(Filesystem.list_drafts, "abandon")

    @asynccontextmanager
    async def checkout(
        self, *, directory: PathLike | None = None, max_bytes: int | None = None
    ) -> AsyncIterator[AsyncCheckout]:
        """As `Filesystem.checkout`, for `async with`."""
        make = partial(self.sync.checkout, directory=directory, max_bytes=max_bytes)
        folder = await ThreadCall[Checkout]("wait", Checkout.close).run(make)
        try:
            yield AsyncCheckout(folder)
        finally:
            await finish(folder.close)

    # Revisions.

    commit = _on_thread(Filesystem.commit, "wait")
    list_revisions = _on_thread(Filesystem.list_revisions, "abandon")
    read_revision = _on_thread(Filesystem.read_revision, "abandon")
    path_at = _on_thread(Filesystem.path_at, "abandon")
    diff = _on_thread(Filesystem.diff, "abandon")
    rollback = _on_thread(Filesystem.rollback, "wait")
    tag = _on_thread(Filesystem.tag, "wait")
    list_tags = _on_thread(Filesystem.list_tags, "abandon")
    delete_tag = _on_thread(Filesystem.delete_tag, "wait")

    async def at(self, revision: RevisionName) -> AsyncFilesystem:
        """As `Filesystem.at`, but return an `AsyncFilesystem`."""
        return AsyncFilesystem(await look(partial(self.sync.at, revision)))

    # Undo.

    undo = _on_thread(Filesystem.undo, "wait")
    effect_of = _on_thread(Filesystem.effect_of, "abandon")
    list_undo_records = _on_thread(Filesystem.list_undo_records, "abandon")
    recover = _on_thread(Filesystem.recover, "wait")

    @asynccontextmanager
    async def recording(
        self,
        label: str,
        *,
        key: str | None = None,
        actor: str | None = None,
        group: str | None = None,
        part_of: str | None = None,
        max_bytes: int | None = None,
    ) -> AsyncIterator[AsyncRecording]:
        """As `Filesystem.recording`, for `async with`. A cancelled block is put back too."""
        block = self.sync.recording(
            label, key=key, actor=actor, group=group, part_of=part_of, max_bytes=max_bytes
        )

        def put_back(_: Recording) -> None:
            with suppress(Exception):
                block.__exit__(asyncio.CancelledError, asyncio.CancelledError(), None)

        def enter() -> Recording:
            if key is not None:
                call.release_slot()
            return block.__enter__()

        # With a key, entering waits while another recording holds it. Cancellation must not wait.
        call = ThreadCall[Recording]("wait" if key is None else "abandon", put_back)
        tracked = await call.run(enter)
        try:
            yield AsyncRecording(tracked)
        except BaseException as error:
            await finish(partial(block.__exit__, type(error), error, error.__traceback__))
            raise
        await finish(partial(block.__exit__, None, None, None))

    @asynccontextmanager
    async def capture(
        self,
        label: str,
        *,
        key: str | None = None,
        actor: str | None = None,
        group: str | None = None,
    ) -> AsyncIterator[Capture]:
        """As `Filesystem.capture`, for `async with`. A cancelled block is recorded too."""
        captured = self.sync.capture(label, key=key, actor=actor, group=group)
        await change(captured.begin)
        try:
            yield captured
        finally:
            await finish(captured.end)

    # Upkeep of history.

    list_prunable = _on_thread(Filesystem.list_prunable, "abandon")
    prune = _on_thread(Filesystem.prune, "wait")
    push = _on_thread(Filesystem.push, "wait")
    pull = _on_thread(Filesystem.pull, "wait")
    verify = _on_thread(Filesystem.verify, "abandon")
    purge = _on_thread(Filesystem.purge, "wait")
    delete_history = _on_thread(Filesystem.delete_history, "wait")

    # Lifetime.

    close = _on_thread(Filesystem.close, "finish")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return AsyncFilesystem, (self.sync,)

    def __repr__(self) -> str:
        return f"<Async{repr(self.sync)[1:]}"


class AsyncRecording(AsyncFilesystem):
    """A `Recording` for asyncio, as `AsyncFilesystem.recording` yields it."""

    sync: Recording
    set_result = _direct(Recording.set_result)

    @property
    def undo_id(self) -> str:
        """The id to pass to `undo`. Before the first change, reading it blocks on a write."""
        return self.sync.undo_id

    @property
    async def paths(self) -> tuple[str, ...]:
        """The paths changed so far. Await it: it waits for any change in progress."""
        return await look(lambda: self.sync.paths)


class AsyncDraft(AsyncFilesystem):
    """A `Draft` for asyncio, as `AsyncFilesystem.draft` returns it."""

    sync: Draft
    effect = _on_thread(Draft.effect, "abandon")
    changes = _on_thread(Draft.changes, "abandon")
    discard = _on_thread(Draft.discard, "finish")

    @property
    def name(self) -> str | None:
        """As `Draft.name`."""
        return self.sync.name

    async def apply(
        self,
        label: str = "apply draft",
        *,
        actor: str | None = None,
        into: AsyncRecording | Recording | None = None,
        paths: Iterable[PathLike] | None = None,
        merge: bool = False,
    ) -> str:
        """As `Draft.apply`. `into` may be an async or a blocking recording."""
        tracked = into.sync if isinstance(into, AsyncRecording) else into
        return await change(
            partial(self.sync.apply, label, actor=actor, into=tracked, paths=paths, merge=merge)
        )


class AsyncCheckout:
    """A `Checkout` for asyncio, as `AsyncFilesystem.checkout` yields it.

    Attributes:
        path: The directory.
        sync: The blocking checkout. Its methods' `fs` and `into` take blocking filesystems.
    """

    def __init__(self, sync: Checkout) -> None:
        self.sync, self.path = sync, sync.path

    refresh = _on_thread(Checkout.refresh, "wait")
    changes = _on_thread(Checkout.changes, "wait")
    apply = _on_thread(Checkout.apply, "wait")
