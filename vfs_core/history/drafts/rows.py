"""`Row` and `Head`: what is stored of one path of a draft, and of the draft as a whole."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, get_args

from vfs_core import metadata, paths
from vfs_core.entries import Entry, Kind, Visibility
from vfs_core.errors import ConflictError
from vfs_core.history import nodes
from vfs_core.history.frames import natural, optional, require, typed
from vfs_core.history.undo.records import is_id
from vfs_core.operations.edits import Node
from vfs_core.views.rules import Rules

is_part_name = re.compile(r"[0-9a-f]{8}-[0-9a-f]{20}").fullmatch


class Piece(NamedTuple):
    """Stored bytes: their size, their content id, and the parts that hold them."""

    size: int
    content: bytes
    parts: tuple[str, ...]


class Row(NamedTuple):
    """The change of one path."""

    #: What the base had here when the draft first saw it, and what it had as the parent.
    seen: Entry | None
    parent: Entry | None
    #: What the draft has here, or `None` if it has removed the path.
    entry: Entry | None = None
    #: The base's entry that this is, after a move or a change.
    origin: Entry | None = None
    #: The base's file, if the stored bytes are only what has been appended to it.
    start: Entry | None = None
    #: The attributes of `entry`, and its target if it is a link.
    node: Node | None = None
    #: The content of `seen`, if that is known.
    held: Node | None = None
    #: Whether `entry` has only been moved, so that it has the attributes of `origin`.
    is_only_moved: bool = False
    #: Whether the base's directory was removed, even if one was then made again.
    was_removed: bool = False
    visibility: Visibility | None = None
    #: The bytes of `entry`. There are several if it has been appended to.
    pieces: tuple[Piece, ...] = ()
    #: The bytes of `held`, if they are stored for a merge.
    original: Piece | None = None

    def stored(self) -> tuple[Piece, ...]:
        return (*self.pieces, self.original) if self.original else self.pieces

    def with_each_piece(self, change: Callable[[Piece], Piece]) -> Row:
        original = self.original and change(self.original)
        return self._replace(pieces=tuple(map(change, self.pieces)), original=original)

    @property
    def uses(self) -> set[str]:
        """The parts that have the stored bytes."""
        return {name for piece in self.stored() for name in piece.parts}

    def entries(self) -> Iterator[Entry]:
        return filter(None, (self.seen, self.entry, self.origin))

    def is_matched(self, rules: Rules) -> bool:
        return any(rules.matches(each.path, each.kind == "directory") for each in self.entries())

    def encode(self) -> list[Any]:
        entries = (each and _encode_entry(each, each is self.entry) for each in self[:5])
        flags = self.is_only_moved, self.original is not None, self.was_removed, self.visibility
        stored = [(size, content.hex(), parts) for size, content, parts in self.stored()]
        return [*entries, *(each and nodes.encode(each) for each in self[5:7]), *flags, stored]

    @classmethod
    def decode(cls, path: str, fields: list[Any]) -> Row:
        """Parse what `encode` returned. Call it inside `parsing`."""
        seen, parent, entry, origin, start = (e and _decode_entry(e) for e in fields[:5])
        node, held = (each and nodes.decode(each) for each in fields[5:7])
        is_only_moved, has_original, was_removed = (typed(each, bool) for each in fields[7:10])
        visibility, stored = fields[10:]
        if stored and isinstance(stored[0], str):  # The earlier form lists only the parts.
            whole = (node, held if has_original else None)
            stored = [(n.size, n.content.hex(), stored) for n in whole if n and n.content]
        pieces = [Piece(natural(n), bytes.fromhex(id), tuple(parts)) for n, id, parts in stored]
        require(all(is_part_name(name) for piece in pieces for name in piece.parts))
        require(path and paths.normalize(path) == path and (pieces or not has_original))
        require(all(each.path == path for each in (seen, entry) if each))
        require((entry is None) == (node is None) and visibility in (None, "public", "private"))
        original = pieces.pop() if has_original else None
        rest = is_only_moved, was_removed, visibility, tuple(pieces), original
        return cls(seen, parent, entry, origin, start, node, held, *rest)


def _encode_entry(entry: Entry, is_shown: bool) -> list[Any]:
    # On S3 the content type of a listed file takes a request, which a delete can do without.
    known = entry.content_type if is_shown else entry._content_type
    fields = [entry.path, entry.kind, entry.size, entry.mtime, entry.version, entry.mode, known]
    with suppress(ConflictError):  # The base's file has gone, which `apply` will report.
        if is_shown and (described := metadata.only(entry.extras)):
            return [*fields, dict(described)]
    return fields


def _decode_entry(fields: list[Any]) -> Entry:
    path, kind, size, mtime, version, mode, content_type, *more = fields
    extras = tuple(
        (name, typed(text, str)) for each in more for name, text in typed(each, dict).items()
    )
    require(paths.normalize(typed(path, str)) == path and kind in get_args(Kind))
    moment, media_type = None if mtime is None else float(mtime), optional(content_type, str)
    return Entry(
        path,
        kind,
        natural(size),
        moment,
        typed(version, str),
        optional(mode, int),
        media_type,
        extras,
    )


class Head(NamedTuple):
    """The one file of a draft that is ever replaced. Replacing it is what makes a change count."""

    name: str
    #: A part may be named for the first time only in the epoch that it was written in.
    epoch: str
    #: The parts whose rows count, oldest first.
    parts: tuple[str, ...] = ()
    #: The id of the undo record of an apply that is not known to have ended.
    applying: str | None = None
    #: The paths of that apply.
    chosen: tuple[str, ...] = ()
    #: What the action of a waiting preview returned. It goes when the draft is applied.
    note: Any = None
    #: Whether `mirror` wrote this, and nobody has changed the draft here since.
    is_copy: bool = False

    @classmethod
    def decode(cls, fields: dict[str, Any]) -> Head:
        name, epoch, parts, applying, chosen, note, is_copy = (fields[f] for f in cls._fields)
        require(is_part_name(f"{epoch}-{0:020}") and all(map(is_part_name, parts)))
        require(applying is None or is_id(applying))
        chosen = tuple(typed(path, str) for path in chosen)
        return cls(typed(name, str), epoch, tuple(parts), applying, chosen, note, bool(is_copy))
