"""Transfers from one filesystem to another."""

from __future__ import annotations

from collections.abc import Callable

from vfs_core._support import arguments
from vfs_core.entries import Change, Progress
from vfs_core.errors import ConfigError
from vfs_core.filesystem import Filesystem
from vfs_core.operations import trees
from vfs_core.paths import PathLike, normalize
from vfs_core.views.stack import Stack


def copy_between_filesystems(
    src_fs: Filesystem,
    src: PathLike,
    dst_fs: Filesystem,
    dst: PathLike,
    *,
    overwrite: bool = False,
    progress: Callable[[Progress], object] | None = None,
) -> None:
    """Copy a file or a tree: on the server where that is possible, else streamed.

    Private files stay private, and nothing becomes public on S3.
    """
    trees.copy(
        _stack_of("src_fs", src_fs).files,
        normalize(src),
        _stack_of("dst_fs", dst_fs).files,
        normalize(dst),
        arguments.flag("overwrite", overwrite),
        between_filesystems=True,
        progress=None if progress is None else arguments.function("progress", progress),
    )


def mirror(
    src_fs: Filesystem,
    dst_fs: Filesystem,
    *,
    delete: bool = False,
    dry_run: bool = False,
    progress: Callable[[Progress], object] | None = None,
    allow_empty: bool = False,
) -> list[Change]:
    """Make `dst_fs` hold what `src_fs` holds, copying only what differs, and return the changes.

    `delete` also removes what the source lacks; if it has no files at all, that needs
    `allow_empty`. What the source hides, and what the destination hides or protects, is left alone.
    """
    from vfs_core.operations.mirror import mirror_stacks

    return mirror_stacks(
        _stack_of("src_fs", src_fs),
        _stack_of("dst_fs", dst_fs),
        delete=arguments.flag("delete", delete),
        dry_run=arguments.flag("dry_run", dry_run),
        progress=None if progress is None else arguments.function("progress", progress),
        allow_empty=arguments.flag("allow_empty", allow_empty),
    )


def _stack_of(name: str, filesystem: object) -> Stack:
    if not isinstance(filesystem, Filesystem):
        raise ConfigError(f"{name} must be a Filesystem, not {type(filesystem).__name__}")
    return filesystem._stack
