"""The library for asyncio. Each operation runs the blocking code, whole, on a worker thread."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from functools import partial
from typing import Any, Literal

from vfs_core import functions
from vfs_core._support import arguments
from vfs_core._support.arguments import Duration
from vfs_core._support.thread_calls import ThreadCall
from vfs_core.aio.filesystem import AsyncCheckout, AsyncDraft, AsyncFilesystem, AsyncRecording
from vfs_core.aio.handles import AsyncEditor, AsyncReader, AsyncWriter
from vfs_core.entries import Change, Progress
from vfs_core.filesystem import Filesystem
from vfs_core.paths import PathLike

__all__ = [
    "AsyncCheckout",
    "AsyncDraft",
    "AsyncEditor",
    "AsyncFilesystem",
    "AsyncReader",
    "AsyncRecording",
    "AsyncWriter",
    "copy_between_filesystems",
    "mirror",
    "mount",
    "open_filesystem",
]


async def open_filesystem(
    location: PathLike,
    /,
    *,
    history: AsyncFilesystem | Filesystem | PathLike | bool = True,
    history_exclude: Iterable[str] | None = None,
    undo_ttl: Duration = timedelta(days=7),
    public_base_url: str | None = None,
    **options: Any,
) -> AsyncFilesystem:
    """As `vfs_core.open_filesystem`, but connect on a thread and return an `AsyncFilesystem`."""
    work = partial(
        functions.open_filesystem,
        location,
        history=_blocking(history),
        history_exclude=history_exclude,
        undo_ttl=undo_ttl,
        public_base_url=public_base_url,
        **options,
    )
    return (await ThreadCall[Filesystem]("abandon", Filesystem.close).run(work)).aio


async def mount(
    mounts: Mapping[str, AsyncFilesystem | Filesystem],
    history: AsyncFilesystem | Filesystem | PathLike | bool | None = None,
) -> AsyncFilesystem:
    """As `vfs_core.mount`, for async or blocking filesystems. Return an `AsyncFilesystem`."""
    members: Any = mounts
    if isinstance(mounts, Mapping):
        members = {point: _blocking(member) for point, member in mounts.items()}
    work = partial(functions.mount, members, _blocking(history))
    return (await ThreadCall[Filesystem]("abandon", Filesystem.close).run(work)).aio


async def copy_between_filesystems(
    src_fs: AsyncFilesystem | Filesystem,
    src: PathLike,
    dst_fs: AsyncFilesystem | Filesystem,
    dst: PathLike,
    *,
    overwrite: bool = False,
    progress: Callable[[Progress], object] | None = None,
) -> None:
    """As `vfs_core.copy_between_filesystems`, for async or blocking filesystems.

    `progress` and cancellation work as they do for `vfs_core.aio.mirror`.
    """
    call = ThreadCall[None]()
    await call.run(
        partial(
            functions.copy_between_filesystems,
            _blocking(src_fs),
            src,
            _blocking(dst_fs),
            dst,
            overwrite=overwrite,
            progress=_reporter(call, progress),
        )
    )


async def mirror(
    src_fs: AsyncFilesystem | Filesystem,
    dst_fs: AsyncFilesystem | Filesystem,
    *,
    delete: bool = False,
    dry_run: bool = False,
    progress: Callable[[Progress], object] | None = None,
    allow_empty: bool = False,
    exclude: Iterable[str] = (),
    history: bool | Literal["only"] = False,
) -> list[Change]:
    """As `vfs_core.mirror`, for async or blocking filesystems.

    `progress` runs in the calling task, and may be async. A cancelled transfer stops at its next
    progress report, and the files already copied stay.
    """
    call = ThreadCall[list[Change]]()
    return await call.run(
        partial(
            functions.mirror,
            _blocking(src_fs),
            _blocking(dst_fs),
            delete=delete,
            dry_run=dry_run,
            progress=_reporter(call, progress),
            allow_empty=allow_empty,
            exclude=exclude,
            history=history,
        )
    )


def _blocking(given: object) -> Any:
    return given.sync if isinstance(given, AsyncFilesystem) else given


def _reporter(
    call: ThreadCall[Any], progress: Callable[[Progress], object] | None
) -> Callable[[Progress], object]:
    """Return the callback for the thread. It reports progress, and stops a cancelled transfer."""
    if progress is None:
        return lambda _: call.stop_if_cancelled()
    arguments.function("progress", progress)
    return lambda report: call.run_in_task(partial(progress, report))
