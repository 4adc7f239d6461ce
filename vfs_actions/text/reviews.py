"""`Review`: a set of changes as a person goes through them, file by file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from vfs_actions.definition.paths import entry_at
from vfs_actions.text.diffs import MAX_DIFF_BYTES, describe_change
from vfs_core import Change, Effect, Filesystem, Kind, NotFoundError, paths
from vfs_core._support.concurrency import in_parallel

_READERS = 8
_MOST_BYTES_HELD = 64 << 20


@dataclass(frozen=True)
class ReviewedFile:
    """The net change to one path.

    Attributes:
        path: What has changed. One in another of the context's filesystems is `name:path`.
        kind: `"added"`, `"modified"`, `"deleted"` or `"moved"`. A moved file may be edited too.
        to: Where it was moved to.
        entry_kind: As in `Change`. A directory is listed only if nothing in it is.
        mixed: Whether the difference also holds someone else's changes, as in `Effect`.
    """

    path: str
    kind: Literal["added", "modified", "deleted", "moved"]
    to: str | None
    entry_kind: Kind
    mixed: bool
    _effect: Effect = field(repr=False, compare=False)
    _change: Change = field(repr=False, compare=False)
    _encoding: str = field(repr=False, compare=False)
    #: Whether it was moved and nothing more.
    _is_intact: bool = field(repr=False, compare=False)

    @cached_property
    def before(self) -> bytes | None:
        """The file's bytes before, or `None` if there was no file or the history has no copy."""
        return None if self.kind == "added" else _content(self._effect.before, self._change.path)

    @cached_property
    def after(self) -> bytes | None:
        """The file's bytes afterwards, at `to` if it was moved. `None` is as for `before`."""
        path = self._change.to or self._change.path
        return None if self.kind == "deleted" else _content(self._effect.after, path)

    @cached_property
    def diff(self) -> str:
        """Its unified diff, for reading."""
        old, new, change, was = self._effect.before, self._effect.after, self._change, None
        if change.to is not None and not self._is_intact:
            change, was = Change(change.to, "added", change.entry_kind), change.path
        text = describe_change(old, new, change, self._encoding, was)
        text += "[this includes what someone else has changed]\n" * self.mixed
        prefix = self.path.removesuffix(self._change.path)
        return f"In {prefix}\n{text}" if prefix else text

    @property
    def lines_added(self) -> int:
        """The number of lines that `diff` adds. A binary file has none."""
        return self._hunks.count("\n+")

    @property
    def lines_removed(self) -> int:
        """The number of lines that `diff` removes."""
        return self._hunks.count("\n-")

    @property
    def _hunks(self) -> str:
        return self.diff.partition("\n@@ ")[2]


def _content(fs: Filesystem, path: str) -> bytes | None:
    with suppress(NotFoundError):
        if fs.stat(path, follow_links=False).kind == "file":
            return fs.read(path)
    return None


@dataclass(frozen=True)
class Review:
    """The net effect of a run, as `Toolkit.review` returns it.

    Attributes:
        files: A `ReviewedFile` for each changed path, in path order.
    """

    files: list[ReviewedFile]

    @property
    def diff(self) -> str:
        """The unified diff of all the files, for reading. Its text is not escaped."""
        return "".join(file.diff for file in self.files)


def reviewed(effect: Effect, prefix: str = "", encoding: str = "") -> Iterator[ReviewedFile]:
    """Yield the changes of `effect`, with each move as one. Nothing is read yet."""
    intact = {change.path: change for change in effect.changes if change.to is not None}
    moves = effect.moves | {path: change.to or "" for path, change in intact.items()}
    arrivals, mixed = set(moves.values()), set(effect.mixed)
    changes = [intact.get(old) or _move(effect, old, new) for old, new in moves.items()]
    for change in effect.changes:
        path, kind = change[:2]
        if kind == "moved" or (kind == "deleted" and path in moves):
            continue
        if path not in arrivals:
            changes.append(change._replace(kind="added") if path in moves else change)
        elif kind != "added" and path not in moves:
            changes.append(change._replace(kind="deleted"))  # The move has replaced this one.
    above = paths.all_ancestors(path for c in changes for path in (c.path, c.to or ""))
    for change in sorted(changes, key=lambda change: (change.path, change.kind == "added")):
        path, kind, entry_kind, to = change
        if entry_kind != "directory" or kind == "modified" or path not in above:
            yield ReviewedFile(
                prefix + path,
                kind,
                to and prefix + to,
                entry_kind,
                (to or path) in mixed,
                effect,
                change,
                encoding,
                to is not None and path in intact,
            )


def _move(effect: Effect, old: str, new: str) -> Change:
    return Change(old, "moved", effect.before.stat(old, follow_links=False).kind, new)


def loaded(files: Iterable[ReviewedFile], room: int = _MOST_BYTES_HELD) -> list[ReviewedFile]:
    """Read the diffs now, and the contents up to `room` bytes, since the files may change."""
    files = list(files)

    def load(file: ReviewedFile) -> None:
        nonlocal room
        if file.diff and room and not (file.to and file._is_intact):
            sizes = [_size(fs, file._change) for fs in file._effect[:2]]
            if max(sizes) <= MAX_DIFF_BYTES and sum(sizes) <= room:
                room -= len(file.before or b"") + len(file.after or b"")

    for _ in in_parallel(load, files, _READERS):
        pass
    return files


def _size(fs: Filesystem, change: Change) -> int:
    found = (entry_at(fs, path, follow_links=False) for path in (change.path, change.to) if path)
    return max((entry.size for entry in found if entry), default=0)
