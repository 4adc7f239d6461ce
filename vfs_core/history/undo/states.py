"""What a path held before and after a recorded change."""

from __future__ import annotations

import re
from hashlib import sha256
from typing import Any, NamedTuple

from vfs_core import paths
from vfs_core.adapter import Adapter, LinkMet
from vfs_core.entries import Entry, Kind, Visibility
from vfs_core.errors import ABSENT
from vfs_core.history.frames import natural, optional, require, typed
from vfs_core.operations import files

_is_part_name = re.compile(r"[0-9]{1,12}(\.data)?").fullmatch


class State(NamedTuple):
    kind: Kind
    #: The SHA-256 in hex of a file's bytes, or a link's target.
    content: str = ""
    size: int = 0
    mode: int | None = None
    visibility: Visibility | None = None
    content_type: str | None = None
    #: The part of the record that a file's bytes are saved in, and where in it they start. `None`
    #: for bytes that the record itself wrote.
    saved: tuple[str, int] | None = None

    @property
    def access(self) -> tuple[int | None, Visibility | None]:
        return self.mode, self.visibility

    def with_access_of(self, other: State | None) -> State:
        return (
            self if other is None else self._replace(mode=other.mode, visibility=other.visibility)
        )

    def no_more_open_than(self, other: State) -> State:
        mode = (
            self.mode
            if self.mode is None or other.mode is None
            else self.mode & (other.mode | 0o700)
        )
        return self._replace(mode=mode, visibility=other.visibility and self.visibility)

    def looks_like(self, other: State) -> bool:
        mine, theirs = ((content_of(s), s.access, s.content_type) for s in (self, other))
        return mine == theirs

    @classmethod
    def decode(cls, fields: Any) -> State:
        kind, content, size, mode, visibility, content_type, saved = typed(fields, list)
        require(kind in ("file", "directory", "symlink") and visibility in (None, "public"))
        require(mode is None or natural(mode) <= 0o7777)
        require(b"\0" not in paths.encode(typed(content, str)) and (content or kind == "directory"))
        require((optional(content_type, str) or "").isprintable())
        if saved is not None:
            part, offset = saved
            require(_is_part_name(part))
            saved = part, natural(offset)
        return cls(kind, content, natural(size), mode, visibility, content_type, saved)


DIRECTORY = State("directory")


def content_of(state: State | None) -> tuple[Kind, str] | None:
    """Return the kind and content, which alone decide whether a path has changed since."""
    return None if state is None else (state.kind, state.content)


class Transition(NamedTuple):
    """One change to one path. `None` means that nothing was there."""

    path: str
    before: State | None
    after: State | None
    #: The change was started, and may or may not have landed.
    uncertain: bool = False

    @classmethod
    def decode(cls, fields: Any) -> Transition:
        path, before, after, uncertain = typed(fields, list)
        old, new = (None if each is None else State.decode(each) for each in (before, after))
        require(paths.normalize(typed(path, str)) == path)
        return cls(path, old, new, typed(uncertain, bool))


def observe(store: Adapter, path: str) -> tuple[Entry | None, State | None]:
    """Return the entry and the state at `path` now, without following a link."""
    try:
        entry = store.stat(path)
        if entry.kind == "symlink":
            return entry, State("symlink", store.read_link(path))
        if entry.kind != "file":
            return entry, State(entry.kind, mode=entry.mode)
        entry, reader = store.open(path)
    except (*ABSENT, LinkMet):
        return None, None
    hasher = sha256()
    for chunk in files.stream(entry, reader):
        hasher.update(chunk)
    visibility = files.visibility_to_restate(store, path)
    return entry, State("file", hasher.hexdigest(), 0, entry.mode, visibility, entry.content_type)
