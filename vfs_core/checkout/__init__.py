"""`Checkout`: a real directory that holds what a filesystem shows, for programs to work in."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NoReturn, Self

from vfs_core import paths as path_functions
from vfs_core._support import arguments
from vfs_core._support.concurrency import Lock
from vfs_core.adapter import overlap
from vfs_core.adapters.local import LocalAdapter
from vfs_core.checkout import pulling
from vfs_core.checkout.folder import Folder
from vfs_core.checkout.listing import Listing
from vfs_core.checkout.pushing import Push
from vfs_core.checkout.sides import Side
from vfs_core.checkout.touches import Touches
from vfs_core.checkout.unapplied import IGNORE_FILE, unapplied
from vfs_core.draft.staging import recorded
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
        self._listing = Listing(max_bytes)
        self._lock = Lock()
        self._times: dict[str, int] = {}
        #: Set by `_reserve`. The folder then changes only in `_lent`, so `_work` is remembered.
        self._touches: Touches | None = None
        self._known_work: dict[str, Entry | None] | None = None
        try:
            self._directory = Folder(directory)
        except OSError as error:
            raise ConfigError(f"cannot make a checkout's directory: {error.strerror}") from None
        self.path: Path = self._directory.path
        self.origin: Path | None = self.origin_of(fs)
        self.left_out: dict[str, str] = {}
        self._source = Side(fs._stack.files, {})
        self._folder = Side(LocalAdapter(self.path, durable=False), self._source.contents)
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
                if fs._stack.hidden != self._stack.hidden:
                    self._known_work = None
                self._stack, self._source.store = fs._stack, fs._stack.files
            return self._refresh(arguments.flag("discard", discard), is_first=False)

    def _refresh(self, discard: bool, is_first: bool) -> list[Change]:
        source = self._source
        wanted, edits = self._listing.update(source), list[Edit]()
        entries, left_out = self._listing.entries, dict(self._listing.denied)
        pull = partial(pulling.Pull, source, self._folder, self._times, is_first)
        if is_first:
            pull().fill(entries, self.path)
            wanted -= source.seen.keys()
        elif discard:
            wanted |= (work := self._work(None, False)).keys()
            # Looking for work can forget a path, to have it brought back.
            wanted |= entries.keys() - source.seen.keys()
            self._known_work = None if work else self._known_work
        elif wanted:
            wanted = pulling.sparing(wanted, entries, self._work(None, False))
        while wanted:
            known, self._known_work = self._known_work, None
            edits += (done := pull().run(wanted, entries, left_out))
            if not (shows_more := any(map(_may_show_changes, done))):
                self._known_work = known
            wanted = set(self._work(None, False)) - wanted if discard and shows_more else set()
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
            self._known_work = None
            (push := Push(self._folder, self._source, work)).check()
            if not (edits := push.edits()):
                return ""
            options = ApplyOptions(on_written=push.transfer.arrived)
            contents = dict(self._source.contents)
            forget = partial(
                self._go_back_to, *(s.copy(contents) for s in (self._source, self._folder))
            )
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
            if self._touches and paths is None:
                self._known_work = {}
            return "" if self._stack.state is None else journal.id

    def _go_back_to(self, source: Side, folder: Side) -> None:
        """Count the changes as unapplied again, since they have been put back."""
        with self._lock:
            source.store = self._source.store
            self._source, self._folder, self._known_work = source, folder, None
            self._listing.start_again()

    def _reserve(self, writable: Path | None) -> None:
        """Take the promise that this new checkout changes only within `_lent`.

        `writable` holds all the places from which a program could link to its files, if known.
        """
        self._touches, self._known_work = Touches(writable), {}

    @contextmanager
    def _lent(self) -> Iterator[list[str]]:
        """Let programs work in the folder. They must all have ended when the block does.

        Yields:
            A list that then holds the topmost paths that they touched, `""` for any.
        """
        assert self._touches is not None
        known, self._known_work, tops = self._known_work, None, list[str]()
        if known == {}:
            self._folder.whole_at = time.time()
        self._touches.start()
        yield tops
        if (touched := self._touches.since_start()) is None:
            tops.append("")
        elif not touched:
            self._known_work = known
        else:
            inside = (p.relative_to(self.path) for p in touched if p.is_relative_to(self.path))
            tops += ["/".join(path.parts) for path in inside]
            tops += [""] * (self.path.parent in touched)
        if self._directory.hides_writes:
            self._folder.distrust(tops)

    def _work(self, paths: Iterable[PathLike] | None, ignored: bool) -> dict[str, Entry | None]:
        self._require_open()
        chosen = None if paths is None else set(arguments.path_list(paths))
        ignored = arguments.flag("ignored", ignored)
        if ignored or (work := self._known_work) is None:
            if self._directory.hides_writes and not self._touches:
                self._folder.distrust([""])
            work = unapplied(self._folder, self._source, self._stack.hidden, ignored)
            if self._touches and not ignored:
                self._known_work = work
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
            if self._touches:
                self._touches.close()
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
