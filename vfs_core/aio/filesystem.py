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
from vfs_core.aio.calls import OnCancel, ThreadCall, change, finish, look
from vfs_core.aio.handles import AsyncReader, AsyncWriter, Opening, opened
from vfs_core.aio.streams import AsyncReadable, Feed, iterate
from vfs_core.entries import Entry, Visibility
from vfs_core.errors import ConfigError
from vfs_core.filesystem import Draft, Filesystem, Recording
from vfs_core.history import Revision
from vfs_core.paths import PathLike

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

Method: TypeAlias = Callable[Concatenate[Any, _Arguments], _Result]
Awaited: TypeAlias = Coroutine[Any, Any, _Result]


def _on_thread(method: Callable[..., Any], on_cancel: OnCancel) -> Any:
    name = method.__name__

    @wraps(method)
    async def call(self: Any, /, *arguments: Any, **options: Any) -> Any:
        work = partial(getattr(self.sync, name), *arguments, **options)
        return await ThreadCall[Any](on_cancel).run(work)

    return call


def looking(method: Method[_Arguments, _Result]) -> Method[_Arguments, Awaited[_Result]]:
    return _on_thread(method, "leave")  # type: ignore[no-any-return]


def changing(method: Method[_Arguments, _Result]) -> Method[_Arguments, Awaited[_Result]]:
    return _on_thread(method, "wait")  # type: ignore[no-any-return]


def closing(method: Method[_Arguments, _Result]) -> Method[_Arguments, Awaited[_Result]]:
    return _on_thread(method, "finish")  # type: ignore[no-any-return]


def iterating(
    method: Method[_Arguments, Iterator[_Result]],
) -> Method[_Arguments, AsyncGenerator[_Result, None]]:
    @wraps(method)
    def call(self: Any, /, *arguments: Any, **options: Any) -> AsyncGenerator[_Result, None]:
        return iterate(partial(getattr(self.sync, method.__name__), *arguments, **options))

    return call


def immediate(method: Method[_Arguments, _Result]) -> Method[_Arguments, _Result]:
    """For what never touches the store."""

    @wraps(method)
    def call(self: Any, /, *arguments: Any, **options: Any) -> Any:
        return getattr(self.sync, method.__name__)(*arguments, **options)

    return call


def _view(method: Method[_Arguments, Filesystem]) -> Method[_Arguments, AsyncFilesystem]:
    @wraps(method)
    def view(self: Any, /, *given: Any, **options: Any) -> AsyncFilesystem:
        return AsyncFilesystem(getattr(self.sync, method.__name__)(*given, **options))

    return view


class AsyncFilesystem:
    """The API of `Filesystem` for asyncio. It belongs to no one loop.

    Cancelling a read returns at once. Cancelling a change returns when the change has been
    dropped or has ended, so that nothing lands afterwards.
    """

    def __new__(cls, filesystem: Filesystem) -> Self:
        # So that the `aio` of a draft or a recording has its methods too.
        if isinstance(filesystem, Draft | Recording) and cls is AsyncFilesystem:
            kind: Any = AsyncDraft if isinstance(filesystem, Draft) else AsyncRecording
            return object.__new__(kind)  # type: ignore[no-any-return]
        return object.__new__(cls)

    def __init__(self, filesystem: Filesystem) -> None:
        if not isinstance(filesystem, Filesystem):
            raise ConfigError(f"give a Filesystem, not {type(filesystem).__name__}")
        #: The same filesystem, blocking.
        self.sync = filesystem

    # Reading.

    read = looking(Filesystem.read)
    read_with_entry = looking(Filesystem.read_with_entry)
    read_text = looking(Filesystem.read_text)
    read_stream = iterating(Filesystem.read_stream)
    read_many = looking(Filesystem.read_many)
    stat = looking(Filesystem.stat)
    exists = looking(Filesystem.exists)
    read_link = looking(Filesystem.read_link)
    list_contents = iterating(Filesystem.list_contents)
    glob = iterating(Filesystem.glob)
    usage = looking(Filesystem.usage)
    supports = looking(Filesystem.supports)

    # Writing.

    write = changing(Filesystem.write)
    write_many = changing(Filesystem.write_many)
    append = changing(Filesystem.append)
    delete = changing(Filesystem.delete)
    copy = changing(Filesystem.copy)
    move = changing(Filesystem.move)
    create_directory = changing(Filesystem.create_directory)
    delete_directory = changing(Filesystem.delete_directory)
    clear = changing(Filesystem.clear)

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
    ) -> Entry:
        """As `write`, from an iterable or a binary file, async or not."""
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
    ) -> Entry:
        """As `Filesystem.update`. A plain `fn` runs on a thread, an async one in this task."""
        arguments.function("fn", fn)
        call = ThreadCall[Entry]()

        def changed(old: bytes) -> Data:
            call.stop_if_cancelled()
            new = fn(old)
            try:
                data: Data = call.ask(lambda: new) if inspect.isawaitable(new) else new
            finally:
                if inspect.iscoroutine(new) and inspect.getcoroutinestate(new) == "CORO_CREATED":
                    new.close()
            call.stop_if_cancelled()
            return data

        return await call.run(partial(self.sync.update, path, changed, default=default))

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
        mode: Literal["wb", "xb"],
        *,
        if_version: str | None = None,
        visibility: Visibility | None = None,
        content_type: str | None = None,
    ) -> Opening[AsyncWriter[bytes]]: ...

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
    ) -> Opening[AsyncWriter[str]]: ...

    def open(self, path: PathLike, mode: Any = "rb", **options: Any) -> Opening[Any]:
        """An async file object, for `async with` or `await`."""
        return Opening(partial(opened, partial(self.sync.open, path, mode, **options)))

    # Visibility and URLs.

    get_visibility = looking(Filesystem.get_visibility)
    set_visibility = changing(Filesystem.set_visibility)
    signed_url = looking(Filesystem.signed_url)
    public_url = immediate(Filesystem.public_url)

    # Views.

    read_only = _view(Filesystem.read_only)
    restricted = _view(Filesystem.restricted)
    with_quota = _view(Filesystem.with_quota)
    private = _view(Filesystem.private)

    async def scoped(self, path: PathLike) -> AsyncFilesystem:
        """A view whose root is a directory. Awaited, since the path may lead through a link."""
        return AsyncFilesystem(await look(partial(self.sync.scoped, path)))

    def draft(self) -> AsyncDraft:
        """A copy-on-write view. Leaving `async with` discards what was not applied."""
        return AsyncDraft(self.sync.draft())

    # Revisions.

    commit = changing(Filesystem.commit)
    list_revisions = looking(Filesystem.list_revisions)
    read_revision = looking(Filesystem.read_revision)
    diff = looking(Filesystem.diff)
    rollback = changing(Filesystem.rollback)

    async def at(self, revision: Revision | str) -> AsyncFilesystem:
        """A read-only filesystem of a revision, given as itself, its id or a unique prefix."""
        return AsyncFilesystem(await look(partial(self.sync.at, revision)))

    # Undo.

    undo = changing(Filesystem.undo)
    list_undo_records = looking(Filesystem.list_undo_records)
    recover = changing(Filesystem.recover)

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
        """As `Filesystem.recording`. If the block raises or is cancelled, its changes go back."""
        block = self.sync.recording(
            label, key=key, actor=actor, group=group, part_of=part_of, max_bytes=max_bytes
        )

        def give_up(_: Recording) -> None:
            with suppress(Exception):
                block.__exit__(asyncio.CancelledError, asyncio.CancelledError(), None)

        def enter() -> Recording:
            if key is not None:
                call.unseat()
            return block.__enter__()

        # With a key, entering waits for as long as another recording holds it.
        call = ThreadCall[Recording]("wait" if key is None else "leave", give_up)
        tracked = await call.run(enter)
        try:
            yield AsyncRecording(tracked)
        except BaseException as error:
            await finish(partial(block.__exit__, type(error), error, error.__traceback__))
            raise
        await finish(partial(block.__exit__, None, None, None))

    # Upkeep of history.

    prune = changing(Filesystem.prune)
    verify = looking(Filesystem.verify)
    delete_history = changing(Filesystem.delete_history)

    # Lifetime.

    close = closing(Filesystem.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return AsyncFilesystem, (self.sync,)

    def __repr__(self) -> str:
        return f"<Async{repr(self.sync)[1:]}"


class AsyncRecording(AsyncFilesystem):
    """The view that `AsyncFilesystem.recording` yields."""

    sync: Recording
    set_result = immediate(Recording.set_result)

    @property
    def undo_id(self) -> str:
        return self.sync.undo_id

    @property
    async def paths(self) -> tuple[str, ...]:
        """What has been changed so far. Awaited, since it waits for any change in progress."""
        return await look(lambda: self.sync.paths)


class AsyncDraft(AsyncFilesystem):
    """Changes staged over another filesystem."""

    sync: Draft
    changes = looking(Draft.changes)
    discard = closing(Draft.discard)

    async def apply(
        self,
        label: str = "apply draft",
        *,
        actor: str | None = None,
        into: AsyncRecording | Recording | None = None,
    ) -> str:
        """Land the changes as one recording and return its undo id, as `Draft.apply` does."""
        tracked = into.sync if isinstance(into, AsyncRecording) else into
        return await change(partial(self.sync.apply, label, actor=actor, into=tracked))
