"""Undo records: their ids, and how their parts are encoded.

A record has a number, which it takes by creating its first step, so the numbers are in the order in
which records began to change things. Each step is written before the changes that it lists, and an
`end` seals the record. Names sort newest first.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple

from vfs_core import paths
from vfs_core.errors import AccessDeniedError
from vfs_core.history import clock, migration, nodes
from vfs_core.history.frames import natural, optional, require, typed, unframe
from vfs_core.history.undo.liveness import Owner
from vfs_core.operations.edits import Edit, Node
from vfs_core.views.rules import Rules

DIRECTORY = "undo"
FIRST, END, BEAT, INTERRUPTED = "0", "end", "beat", "interrupted"
ID_LENGTH, NUMBER_LENGTH = 28, 13
is_id = re.compile(f"[0-9a-f]{{{ID_LENGTH}}}").fullmatch
is_key_name = re.compile("[0-9a-f]{64}").fullmatch
_STEM = "[0-9a-f]{11}/[0-9a-f]{13}|[0-9a-f]{5}/[0-9a-f]{28}"
_is_usable = re.compile(rf"packs/[0-9a-f]{{32}}|undo/({_STEM})\.[0-9]{{1,20}}(\.data)?").fullmatch
_LAST_NUMBER = 16**12 - 1


class UndoRecord(NamedTuple):
    """A summary of one recording, as `Filesystem.list_undo_records` returns it.

    Attributes:
        id: The id to pass to `Filesystem.undo`.
        label: The label given to `recording`.
        actor: Who made the change, if that was given.
        timestamp: When the recording began, in UTC, by its own machine's clock.
        paths: The changed paths that the view can see, sorted. A directory is listed only if
            nothing in it is.
        undoes: The ids of the records that it reversed, in whole or in part, if it is an undo.
        interrupted: Whether its process died, or it failed and could not put everything back.
        group: The group given to `recording`. An undo inherits that of its records.
        undone: Whether all of it was reversed, by undos that have not themselves been undone.
        part_of: The id of a record in another filesystem that belongs to the same change.
        remaining: The paths whose changes are still in effect: `paths`, until some are undone.
    """

    id: str
    label: str
    actor: str | None
    timestamp: datetime
    paths: tuple[str, ...]
    undoes: tuple[str, ...] = ()
    interrupted: bool = False
    group: str | None = None
    undone: bool = False
    part_of: str | None = None
    remaining: tuple[str, ...] = ()


def id_of(number: int, token: str) -> str:
    return f"{_LAST_NUMBER - number:013x}{token}"


def new_token(group: str | None) -> str:
    """Return the part of an id that follows its number."""
    return group_tag(group) + os.urandom(4).hex()[:7]


def number_of(name: str) -> int:
    """Return the number in a record's id, or in the name of one of its parts. Format 1 has 0."""
    return 0 if migration.is_record_id(name) else _LAST_NUMBER - int(name[:NUMBER_LENGTH], 16)


def group_tag(group: str | None) -> str:
    """Return the hash of `group` that goes in an id, so that a listing can filter by group."""
    return sha256((group or "").encode("utf-8", "surrogatepass")).hexdigest()[:8]


def stem_of(name: str) -> str:
    """Return what the names of all of a record's parts begin with."""
    return name[: ID_LENGTH if migration.is_record_id(name) else NUMBER_LENGTH]


def shard_of(name: str) -> str:
    """Return a record's directory, which it shares with up to 255 others."""
    return f"{DIRECTORY}/{name[: 5 if migration.is_record_id(name) else 11]}"


def part_path(name: str, part: str) -> str:
    return f"{shard_of(name)}/{name if part == END else stem_of(name)}.{part}"


class Header(NamedTuple):
    """The fields of a record that are repeated in each step, the seal and the key's claim."""

    label: str
    actor: str | None
    group: str | None
    #: The file name of its key's claim, if it has a key.
    key: str | None
    expires: int
    owner: Owner
    began: int

    @classmethod
    def decode(cls, fields: Any) -> Header:
        label, actor, group, key, expires, (machine, pid, process), began = fields
        require((key is None or is_key_name(key)) and natural(pid) > 0)
        clock.to_datetime(natural(began))
        return cls(
            typed(label, str),
            optional(actor, str),
            optional(group, str),
            key,
            natural(expires),
            Owner(typed(machine, str), pid, typed(process, str)),
            began,
        )


def encode_edits(edits: Iterable[Edit]) -> list[Any]:
    def row(node: Node | None) -> str | None:
        return node and nodes.encode(node)

    return [
        (path, row(before), row(after), moved_from, row(appended), uncertain, saved)
        for path, before, after, moved_from, appended, uncertain, saved in edits
    ]


def decode_edits(encoded: Any) -> Iterator[Edit]:
    for path, before, after, moved_from, appended, uncertain, saved in typed(encoded, list):
        old, new, added = (
            None if e is None else nodes.decode(e) for e in (before, after, appended)
        )
        for each in (path, path if moved_from is None else moved_from):
            require(paths.normalize(typed(each, str)) == each)
        require(new or moved_from is None)
        require(not added or (old and new and abs(new.size - old.size) == added.size))
        yield Edit(path, old, new, moved_from, added, typed(uncertain, bool), typed(saved, bool))


def decode_uses(encoded: Any) -> list[str]:
    require(all(map(_is_usable, typed(encoded, list))))
    return list(encoded)


def fields_in(data: bytes, path: str, name: str | None = None) -> dict[str, Any]:
    """Return the header of a step, a seal or a claim, as of format 2. Call it in `parsing`."""
    version, fields, _ = unframe(data, path)
    return migration.record_fields(name or fields["id"], fields) if version == 1 else fields


def saved_nodes(edit: Edit) -> Iterator[Node]:
    """Yield the files of `edit` whose bytes the record has."""
    node = edit.after if edit.moved_from else edit.before
    if edit.saved and node is not None and node.kind == "file":
        yield node
    if edit.appended is not None:
        yield edit.appended


def touched(edit: Edit) -> tuple[str, ...]:
    return (edit.path,) if edit.moved_from is None else (edit.moved_from, edit.path)


def _kinds(edit: Edit) -> set[bool]:
    """Return whether the path is a directory, both before and after the edit."""
    return {node.kind == "directory" for node in (edit.before, edit.after) if node}


def is_matched(rules: Rules, edit: Edit) -> bool:
    kinds = _kinds(edit)
    return any(
        rules.mentions(path) and any(rules.matches(path, each) for each in kinds)
        for path in touched(edit)
    )


def visible(edits: Iterable[Edit], hidden: Rules) -> list[Edit]:
    return [edit for edit in edits if not (hidden and is_matched(hidden, edit))]


def _named(edits: Iterable[Edit], hidden: Rules) -> tuple[str, ...]:
    shown = visible(edits, hidden)
    named = {path for edit in shown for path in touched(edit)}
    not_directories = {p for edit in shown if False in _kinds(edit) for p in touched(edit)}
    return tuple(sorted(named - ({paths.parent(path) for path in named} - not_directories)))


class Record(NamedTuple):
    id: str
    header: Header
    #: "done", "interrupted" or "put back" once sealed; "open" until then.
    outcome: str
    edits: Sequence[Edit] = ()
    undoes: Sequence[str] = ()
    result: Any = None
    part_of: str | None = None
    #: The files that hold its saved bytes: its own parts, other records', and packs of the log.
    uses: Sequence[str] = ()
    #: In format 1: the part and the offset of each saved file, by its id in hex.
    saved_at: Mapping[str, tuple[str, int]] = {}
    #: For each of `undoes` that it reversed only in part, the tags of those parts.
    undoes_parts: Mapping[str, Sequence[str]] = {}
    #: The rest is not stored: `parts.Tally` works it out from the newer records.
    undone: bool = False
    #: If it is partly undone: the tags of those parts, and the edits that are left.
    reversed_tags: frozenset[str] = frozenset()
    left: Sequence[Edit] | None = None

    @property
    def is_expired(self) -> bool:
        return self.header.expires <= clock.now()

    def fields(self) -> dict[str, Any]:
        fields = self._asdict() | {"edits": encode_edits(self.edits)}
        del fields["undone"], fields["reversed_tags"], fields["left"]
        if not self.undoes_parts:
            del fields["undoes_parts"]
        return fields

    @classmethod
    def decode(cls, fields: dict[str, Any]) -> Record:
        require(is_id(fields["id"]) and fields["outcome"] in ("done", "interrupted", "put back"))
        return cls(
            fields["id"],
            Header.decode(fields["header"]),
            fields["outcome"],
            list(decode_edits(fields["edits"])),
            [typed(each, str) for each in fields["undoes"]],
            fields["result"],
            optional(fields["part_of"], str),
            decode_uses(fields["uses"]),
            typed(fields["saved_at"], dict),
            {
                name: [typed(tag, str) for tag in typed(tags, list)]
                for name, tags in fields.get("undoes_parts", {}).items()
            },
        )

    def require_visible(self, hidden: Rules) -> None:
        if hidden and any(is_matched(hidden, edit) for edit in self.edits):
            raise AccessDeniedError("the record changed something that this view cannot reach")

    def summary(self, hidden: Rules) -> UndoRecord:
        named = _named(self.edits, hidden)
        remaining = named if self.left is None else _named(self.left, hidden)
        label, actor, group = self.header[:3]
        return UndoRecord(
            self.id,
            label,
            actor,
            clock.to_datetime(self.header.began),
            named,
            tuple(self.undoes),
            self.outcome != "done",
            group,
            self.undone,
            self.part_of,
            () if self.undone else remaining,
        )
