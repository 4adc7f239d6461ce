"""`Checkout`: a real directory that holds what a filesystem shows, for programs to work in."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NoReturn, Self

from vfs_core import paths as path_functions
from vfs_core._support import arguments
from vfs_core._support.concurrency import new_lock
from vfs_core.adapter import overlap
from vfs_core.adapters.local import LocalAdapter
from vfs_core.checkout import pulling
from vfs_core.checkout.folder import Folder
from vfs_core.checkout.pushing import Push
from vfs_core.checkout.sides import Side
from vfs_core.checkout.unapplied import IGNORE_FILE, unapplied
from vfs_core.draft.recorded import recorded
from vfs_core.entries import Change, Entry, kind_of
from vfs_core.errors import AccessDeniedError, ConfigError, UnsupportedError
from vfs_core.filesystem import Filesystem, Recording
from vfs_core.operations.apply import apply
from vfs_core.operations.edits import Edit, describe
from vfs_core.operations.landing import ApplyOptions
from vfs_core.paths import PathLike

_READ_DIRECTORY = os.R_OK | os.X_OK


class Checkout:
    """A filesystem's files in a real directory, as `Filesystem.checkout` returns it.

    What is done in the directory reaches the filesystem only on `apply`. Leaving `with` removes the
    directory, with all that was not applied.

    Some things stay in the directory and are no change: new git-ignored files; whatever happens
    inside `node_modules/`, `.venv/` and `__pycache__/`; hidden paths and version control's own
    files; and modes and links that the filesystem cannot hold.

    Attributes:
        path: The directory. Only its owner can enter it.
        origin: The filesystem's own directory on this machine, or `None` if it has none.
        left_out: Why each path that the last `refresh` could not bring in was left out.
    """

    def __init__(self, fs: Filesystem, directory: str | None, max_bytes: int | None) -> None:
        self._stack = fs._stack
        self._max_bytes = max_bytes
        self._lock = new_lock()
        self._times: dict[str, int] = {}
        try:
            self._directory = Folder(directory)
        except OSError as error:
            raise ConfigError(f"cannot make a checkout's directory: {error.strerror}") from None
        self.path: Path = self._directory.path
        self.origin: Path | None = self.origin_of(fs)
        self.left_out: dict[str, str] = {}
        self._source = Side(fs._stack.files)
        self._folder = Side(LocalAdapter(self.path, durable=False))
        try:
            if overlap(self._source.store, "", self._folder.store, ""):
                raise ConfigError("the checkout would be inside its own tree; pass directory=")
            self._refresh(discard=False, is_first=True)
        except BaseException:
            self.close()
            raise

    @staticmethod
    def origin_of(fs: Filesystem) -> Path | None:
        """Return the `origin` that a checkout of `fs` would have, without making one."""
        addresses = fs._stack.files.addresses("")
        if len(addresses) != 1 or not addresses[0].startswith("file:"):
            return None
        location = addresses[0].removeprefix("file:") or "/"
        return Path(location) if os.path.isdir(location) else None

    def refresh(self, fs: Filesystem | None = None, *, discard: bool = False) -> list[Change]:
        """Bring in what has changed in the filesystem, and return those changes.

        Args:
            fs: Another view of the same files, such as a draft or a recording, to show and to
                apply to from now on.
            discard: Also drop what `changes` lists. Otherwise those paths are left as they are.

        Raises:
            LimitError: The files are over the checkout's `max_bytes`, or the disk is full.
        """
        with self._lock:
            self._require_open()
            if fs is not None:
                addresses = self._source.store.addresses("")
                if not isinstance(fs, Filesystem) or fs._stack.files.addresses("") != addresses:
                    raise ConfigError("refresh takes a view of the files that were checked out")
                self._stack, self._source.store = fs._stack, fs._stack.files
            return self._refresh(arguments.flag("discard", discard), is_first=False)

    def _refresh(self, discard: bool, is_first: bool) -> list[Change]:
        source, left_out = self._source, dict[str, str]()
        entries = pulling.listing(source, self._max_bytes, left_out)
        wanted, edits = pulling.outdated(source, entries), []
        if discard:
            wanted |= self._work(None, False).keys()
            wanted |= entries.keys() - source.seen.keys()
        elif wanted and not is_first:
            wanted = pulling.sparing(wanted, entries, self._work(None, False))
        while wanted:
            pull = pulling.Pull(source, self._folder, self._times, is_first)
            edits += (done := pull.run(wanted, entries, left_out))
            shows_more = discard and any(map(_may_show_changes, done))
            wanted = set(self._work(None, False)) - wanted if shows_more else set()
        self.left_out = left_out
        return [] if is_first else describe(edits)

    def changes(
        self, *, paths: Iterable[PathLike] | None = None, ignored: bool = False
    ) -> list[Change]:
        """Return what `apply` would change with these `paths` and `ignored`, in path order."""
        with self._lock:
            return describe(Push(self._folder, self._source, self._work(paths, ignored)).edits())

    @property
    def staying(self) -> list[str]:
        """The topmost new paths that the last `changes` or `apply` found would not land."""
        folder = self._folder
        was = (kind_of(folder.seen.get(entry.path)) for entry in folder.staying)
        return sorted(
            entry.path
            for entry, kind in zip(folder.staying, was, strict=True)
            if entry.kind != kind or kind == "symlink"
        )

    def apply(
        self,
        label: str = "apply checkout",
        *,
        actor: str | None = None,
        into: Recording | None = None,
        paths: Iterable[PathLike] | None = None,
        ignored: bool = False,
    ) -> str:
        """Make the directory's changes in the filesystem, as one recording.

        Args:
            label, actor, into: As for `Draft.apply`.
            paths: Land only the changes at and below these paths.
            ignored: Land git-ignored and generated files too.

        Returns:
            The undo id, or `""` if nothing has changed or there is no history.

        Raises:
            ConflictError: Someone has changed one of the same paths since it was brought in.
            AccessDeniedError, LimitError: A view refuses one of the changes. After any error,
                nothing has been applied, and the changes are still in the directory.
        """
        label, actor = arguments.note("label", label), arguments.optional_note("actor", actor)
        if into is not None and not isinstance(into, Recording):
            raise ConfigError("into= must be the view that `recording` yields")
        with self._lock:
            if not (work := self._work(paths, ignored)):
                return ""
            for path, entry in work.items():
                # Its files' changes would be missed, and no undo could reach them.
                if kind_of(entry) == "directory" and not os.access(
                    self.path / path, _READ_DIRECTORY
                ):
                    raise AccessDeniedError("the directory can no longer be read", path=path)
            (push := Push(self._folder, self._source, work)).check()
            if not (edits := push.edits()):
                return ""
            options = ApplyOptions(on_written=push.transfer.arrived)
            forget = partial(self._go_back_to, self._source.copy(), self._folder.copy())
            try:
                with recorded(self._stack, None if into is None else into._stack, label, actor) as (
                    files,
                    journal,
                ):
                    apply(files, [*edits, *push.directories_to_keep()], options)
                    push.transfer.note_the_rest(edits)
                    journal.on_failure.append(forget)
            except BaseException:
                forget()
                raise
            return "" if self._stack.state is None else journal.id

    def _go_back_to(self, source: Side, folder: Side) -> None:
        """Count the changes as unapplied again, since they have been put back."""
        with self._lock:
            source.store = self._source.store
            self._source, self._folder = source, folder

    def _work(self, paths: Iterable[PathLike] | None, ignored: bool) -> dict[str, Entry | None]:
        self._require_open()
        chosen = None if paths is None else set(arguments.path_list(paths))
        ignored = arguments.flag("ignored", ignored)
        work = unapplied(self._folder, self._source, self._stack.hidden, ignored)
        if chosen is None or "" in chosen:
            return work
        taken = {p for p in work if not chosen.isdisjoint((p, *path_functions.ancestors(p)))}
        parents = path_functions.all_ancestors(path for path in taken if work[path])
        new = {p for p in parents if kind_of(self._folder.seen.get(p)) != "directory"}
        return {path: entry for path, entry in work.items() if path in taken or path in new}

    def _require_open(self) -> None:
        if not self._directory.remove.alive:
            raise ConfigError("the checkout has been closed")

    def close(self) -> None:
        """Remove the directory. The filesystem stays open."""
        with self._lock:
            self._folder.store.close()
            self._directory.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a checkout cannot be pickled; make one in each process")

    def __repr__(self) -> str:
        return f"<Checkout of {self._stack.description}>"


def _may_show_changes(edit: Edit) -> bool:
    """Whether `edit` brings other ignore rules, or may open a directory that could not be read."""
    is_new_mode = all(node and node.kind == "directory" for node in (edit.before, edit.after))
    return is_new_mode or path_functions.name_of(edit.path) == IGNORE_FILE
