"""The functions that open, mount, copy between and mirror filesystems."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, Literal

from vfs_core._support import arguments
from vfs_core._support.arguments import Duration
from vfs_core.adapter import overlap
from vfs_core.adapters import open_adapter
from vfs_core.entries import Change, Progress
from vfs_core.errors import (
    ConfigError,
    IncompleteError,
    InvalidPathError,
    UnsupportedError,
)
from vfs_core.filesystem import Filesystem
from vfs_core.operations import trees
from vfs_core.paths import PathLike, normalize
from vfs_core.stack import Stack, mount_stacks
from vfs_core.views.rules import Rules


def open_filesystem(
    location: PathLike,
    /,
    *,
    history: Filesystem | PathLike | bool = True,
    history_exclude: Iterable[str] | None = None,
    undo_ttl: Duration = timedelta(days=7),
    public_base_url: str | None = None,
    **options: Any,
) -> Filesystem:
    """Open the store at `location`, and return its `Filesystem`.

    Args:
        location: A folder, `memory://` for a new empty store, `s3://bucket/prefix`, a `git+file://`
            or `git+https://` URL, or any URL that a plugin or fsspec knows.
        history, history_exclude, undo_ttl, public_base_url: As for `Filesystem`. A `history` URL
            with the scheme of `location` is opened with the same `options`, credentials included.
        options: The store's own: those of `LocalAdapter`, `S3Adapter`, `GitAdapter` or the
            fsspec driver.

    Raises:
        ConfigError: An option or the scheme is unknown, or a package is not installed.

    Example:
        >>> open_filesystem("./workspace", create=True).write("a.txt", "hello").size
        5
    """
    shared = []
    if isinstance(history, str) and _scheme(history) and _scheme(history) == _scheme(location):
        shared.append(open_adapter(history, on_first_write=True, **options))
        history = Filesystem(shared[0], history=False)
    filesystem = Filesystem(
        open_adapter(location, **options),
        history=history,
        history_exclude=history_exclude,
        undo_ttl=undo_ttl,
        public_base_url=public_base_url,
    )
    filesystem._owned += shared
    return filesystem


def _scheme(location: object) -> str:
    scheme, separator, _ = str(location).partition("://")
    return scheme.lower() if separator else ""


def mount(
    mounts: Mapping[str, Filesystem], history: Filesystem | PathLike | bool | None = None
) -> Filesystem:
    """Return one filesystem that shows several others. Closing it closes none of them.

    Args:
        mounts: The filesystem for each mount point, where `""` is the root. A path belongs to the
            longest mount point above it.
        history: A filesystem, folder or URL to keep revisions and undo records in. By default
            there is no history.

    Example:
        >>> both = mount({"": fs, "scratch": open_filesystem("memory://")})
        >>> [entry.path for entry in both.list_contents()]
        ['scratch']
    """
    if not isinstance(mounts, Mapping) or not mounts:
        raise ConfigError("mount takes a mapping from paths to filesystems")
    members = {}
    for point, member in mounts.items():
        if not isinstance(member, Filesystem):
            raise ConfigError("only a Filesystem can be mounted", path=normalize(point))
        if normalize(point) in members:
            raise ConfigError("two filesystems are mounted at one path", path=normalize(point))
        members[normalize(point)] = member._stack
    if history is True:
        raise ConfigError("a mount has no root of its own; give history= a filesystem or a URL")
    # The first stack is a placeholder: the filesystem has to exist to own the history's adapter.
    mounted = Filesystem._over(next(iter(members.values())))
    store = mounted._history_store(False if history is None else history)
    mounted._stack = mount_stacks(members, None if isinstance(store, bool) else store)
    return mounted


def copy_between_filesystems(
    src_fs: Filesystem,
    src: PathLike,
    dst_fs: Filesystem,
    dst: PathLike,
    *,
    overwrite: bool = False,
    progress: Callable[[Progress], object] | None = None,
) -> None:
    """As `Filesystem.copy`, but from `src` in `src_fs` to `dst` in `dst_fs`.

    Within one S3 service the server copies, and otherwise files are streamed. Private files stay
    private, and nothing becomes public on S3. `progress` is as for `mirror`.
    """
    trees.copy(
        _stack_of("src_fs", src_fs).files,
        src_fs._current(src),
        _stack_of("dst_fs", dst_fs).files,
        normalize(dst),
        arguments.flag("overwrite", overwrite),
        purpose="copy between",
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
    exclude: Iterable[str] = (),
    history: bool | Literal["only"] = False,
) -> list[Change]:
    """Make `dst_fs` hold what `src_fs` holds, copying only what differs, and return the changes.

    What the source hides, and what the destination hides or protects, is left alone.

    Args:
        delete: Also remove what the source lacks. It is needed too for a file to replace a
            directory, or a directory a file.
        dry_run: Return the changes, or raise the refusal, and write nothing.
        progress: Called with a `Progress` as files are written, possibly from another thread. An
            exception from it stops the transfer.
        allow_empty: Let `delete` act when the source has no files, otherwise a `ConfigError`.
        exclude: Gitignore lines for paths that are neither copied nor deleted.
        history: Also copy the revisions, tags, undo records and private files that `dst_fs` lacks.
            With `"only"`, copy those and leave the files of both alone, as for a backup.

    Raises:
        IncompleteError: Some paths could not be read, or cannot be stored there. All others were
            copied, and its `result` lists them.
        InvalidPathError: The two filesystems overlap.
        ConflictError: Someone else changed a path in the destination meanwhile.

    Example:
        >>> entry = fs.write("a.txt", "hello")
        >>> mirror(fs, open_filesystem("memory://"))
        [Change(path='a.txt', kind='added', entry_kind='file', to=None)]
    """
    from vfs_core.operations.mirror import mirror_trees

    source, target = _stack_of("src_fs", src_fs), _stack_of("dst_fs", dst_fs)
    excluded = Rules.of(exclude, folded=False)
    histories = None
    if history != "only" and not isinstance(history, bool):
        raise arguments.refusal("history", 'True, False or "only"', history)
    if history:
        histories = source.history(), target.writable_history()
        if any(each.supplier for each in histories):
            raise UnsupportedError("history=True cannot copy to or from git's commits; use git")
    changes: list[Change] = []
    left_out: dict[str, str] = {}
    if history != "only":
        if delete and _holds_history_of(target, source):
            raise InvalidPathError("the destination holds the source's history", path="")
        src_fs._current("")
        changes, left_out = mirror_trees(
            source.tree,
            target.tree,
            target.state,
            delete=arguments.flag("delete", delete),
            dry_run=arguments.flag("dry_run", dry_run),
            progress=None if progress is None else arguments.function("progress", progress),
            allow_empty=arguments.flag("allow_empty", allow_empty),
            excluded=excluded,
        )
    elif delete:
        raise ConfigError('delete is for files, so it cannot go with history="only"')
    elif histories and overlap(histories[0].state, "", histories[1].state, ""):
        raise InvalidPathError("the two histories overlap", path="")
    if histories is not None and not dry_run:
        from vfs_core.history import copy_history

        copy_history(source.tree, *histories, excluded.plus(source.hidden, target.hidden))
    if left_out:
        raise IncompleteError("all else was mirrored", causes=left_out, result=changes)
    return changes


def _holds_history_of(folder: Stack, other: Stack) -> bool:
    """Whether `other` was opened with a `history=` that is a database in `folder`."""
    if other.state is None or overlap(other.files, "", folder.files, ""):
        return False
    in_database = any(each.startswith("sqlite:") for each in other.state.addresses(""))
    in_folder = any(each.startswith("file:") for each in folder.files.addresses(""))
    return in_database and in_folder and overlap(other.state, "", folder.files, "")


def _stack_of(name: str, filesystem: object) -> Stack:
    if not isinstance(filesystem, Filesystem):
        raise ConfigError(f"{name} must be a Filesystem, not {type(filesystem).__name__}")
    return filesystem._stack
