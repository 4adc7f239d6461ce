"""Undo records as they are stored: their ids, and finding and reading them.

A record is a few files named after its id: numbered steps, each written before the changes that it
lists, and an `end` that seals it. Ids sort newest first.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from itertools import groupby, takewhile
from typing import Any, NamedTuple

from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import Adapter, ScanOptions
from vfs_core.entries import Entry
from vfs_core.errors import ABSENT, IsDirectoryError
from vfs_core.history import clock, storage
from vfs_core.history.frames import (
    damaged,
    frame,
    natural,
    optional,
    parsing,
    require,
    typed,
    unframe,
)
from vfs_core.history.undo import liveness
from vfs_core.history.undo.liveness import Owner
from vfs_core.history.undo.states import State, Transition
from vfs_core.operations import files
from vfs_core.operations.apply import SMALL_FILE

DIRECTORY = "undo"
END, BEAT = "end", "beat"
ID_LENGTH = 28
is_id = re.compile(f"[0-9a-f]{{{ID_LENGTH}}}").fullmatch
is_key_name = re.compile("[0-9a-f]{64}").fullmatch
_LAST_MOMENT = 16**13 - 1
#: Ids that share this many characters, about an hour's worth, share a directory.
_SHARD_LENGTH = 5


class UndoRecord(NamedTuple):
    """A summary of one recording, as `Filesystem.list_undo_records` returns it.

    Attributes:
        id: The id to pass to `Filesystem.undo`.
        label: The label given to `recording`.
        actor: Who made the change, if that was given.
        timestamp: When the recording began, in UTC.
        paths: The changed paths that the view can see, sorted. A directory is listed only if
            nothing in it is.
        undoes: The ids of the records that it reversed, if it is an undo.
        interrupted: Whether its process died, or it failed and could not put everything back.
        group: The group given to `recording`. An undo inherits that of its records.
        undone: Whether it was reversed by an undo that has not itself been undone.
        part_of: The id of a record in another filesystem that belongs to the same change.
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


def new_id(group: str | None) -> str:
    return moment_prefix(clock.now()) + group_tag(group) + os.urandom(4).hex()[:7]


def moment_prefix(moment: int) -> str:
    return f"{_LAST_MOMENT - max(moment, 0):013x}"


def moment_of(name: str) -> int:
    return _LAST_MOMENT - int(name[:13], 16)


def group_tag(group: str | None) -> str:
    """Return the hash of `group` that goes in an id, so that a listing can filter by group."""
    return sha256((group or "").encode("utf-8", "surrogatepass")).hexdigest()[:8]


def shard_of(name: str) -> str:
    return f"{DIRECTORY}/{name[:_SHARD_LENGTH]}"


def part_path(name: str, part: str) -> str:
    return f"{shard_of(name)}/{name}.{part}"


class Header(NamedTuple):
    """The fields of a record that are repeated in each step, the seal and the key's claim."""

    label: str
    actor: str | None
    group: str | None
    #: The file name of its key's claim, if it has a key.
    key: str | None
    expires: int
    owner: Owner

    @classmethod
    def decode(cls, fields: Any) -> Header:
        label, actor, group, key, expires, (machine, pid, process) = fields
        require((key is None or is_key_name(key)) and natural(pid) > 0)
        return cls(
            typed(label, str),
            optional(actor, str),
            optional(group, str),
            key,
            natural(expires),
            Owner(typed(machine, str), pid, typed(process, str)),
        )


class Record(NamedTuple):
    id: str
    header: Header
    #: "done", "interrupted" or "put back" once sealed; "open" until then.
    outcome: str
    transitions: Sequence[Transition] = ()
    undoes: Sequence[str] = ()
    result: Any = None
    part_of: str | None = None
    #: Not stored: `current` works it out from the newer records.
    undone: bool = False

    @property
    def is_expired(self) -> bool:
        return self.header.expires <= clock.now()

    def encode(self) -> bytes:
        return frame({name: value for name, value in self._asdict().items() if name != "undone"})

    def summary(self, shown: Iterable[str]) -> UndoRecord:
        named = set(shown)
        named -= {path.rpartition("/")[0] for path in named} - {
            each.path for each in self.transitions if not _is_about_a_directory(each)
        }
        label, actor, group = self.header[:3]
        when = clock.to_datetime(moment_of(self.id))
        stopped = self.outcome != "done"
        return UndoRecord(
            self.id,
            label,
            actor,
            when,
            tuple(sorted(named)),
            tuple(self.undoes),
            stopped,
            group,
            self.undone,
            self.part_of,
        )


def _is_about_a_directory(transition: Transition) -> bool:
    return all(each.kind == "directory" for each in (transition.before, transition.after) if each)


def _part_of(fields: dict[str, Any]) -> str | None:
    if "part_of" in fields:
        return optional(fields["part_of"], str)
    # Version 0.1.0 had no such field, and wrote the id at the end of an action's label.
    released = re.fullmatch(r"[\w-]+, part of ([0-9a-f]{28})", fields["header"][0])
    return released[1] if released else None


def read_sealed(state: Adapter, name: str) -> Record | None:
    path = part_path(name, END)
    if (found := storage.read_if_there(state, path)) is None:
        return None
    fields = unframe(found[1], path)[0]
    with parsing(path):
        require(fields["id"] == name and fields["outcome"] in ("done", "interrupted", "put back"))
        return Record(
            name,
            Header.decode(fields["header"]),
            fields["outcome"],
            [Transition.decode(each) for each in fields["transitions"]],
            [typed(each, str) for each in fields["undoes"]],
            fields["result"],
            _part_of(fields),
        )


def read(state: Adapter, name: str, header: Header | None = None) -> Record | None:
    """Read a record, sealed or not. Unsealed, it is "open" while it runs, then "interrupted".

    `header` is used for a recording that has claimed a key but not yet written a step.
    """
    if sealed := read_sealed(state, name):
        return sealed
    parts = {e.name[ID_LENGTH + 1 :]: e for e in _parts_in_shard(state, name)}
    numbered: dict[int, Transition] = {}
    part_of = None
    for number in sorted(int(part) for part in parts if re.fullmatch("[0-9]{1,12}", part)):
        path = part_path(name, str(number))
        if (found := storage.read_if_there(state, path)) is None:
            continue
        fields = unframe(found[1], path)[0]
        with parsing(path):
            header, part_of = Header.decode(fields["header"]), _part_of(fields)
            for index, each in enumerate(fields["transitions"], natural(fields["first"])):
                numbered[index] = Transition.decode(each)._replace(uncertain=True)
            for index in fields["void"]:
                numbered.pop(natural(index), None)
    if header is None:
        return None

    def last_heard() -> float:
        return max([moment_of(name) / 1e6, *(entry.mtime or 0 for entry in parts.values())])

    if liveness.is_running(name, header.owner, last_heard):
        return Record(name, header, "open")
    # The owner may have sealed or written another step after the listing, just before it ended.
    if (
        parts.keys() != {e.name[ID_LENGTH + 1 :] for e in _parts_in_shard(state, name)}
        or END in parts
    ):
        return read_sealed(state, name) or Record(name, header, "open")
    return Record(name, header, "interrupted", list(numbered.values()), part_of=part_of)


def _parts_in_shard(state: Adapter, name: str) -> list[Entry]:
    start = part_path(name, "")
    with suppress(*ABSENT):
        entries = state.scan(shard_of(name), ScanOptions(recursive=False, after=start))
        return list(takewhile(lambda entry: entry.path.startswith(start), entries))
    return []


def stored(state: Adapter, older_than: int | None = None) -> Iterator[tuple[str, list[str]]]:
    """Yield the id of each record with the paths of its parts, newest first."""
    after = None
    if older_than is not None:
        prefix = moment_prefix(older_than)
        after = f"{shard_of(prefix)}/{prefix}"
    with suppress(*ABSENT):
        entries = state.scan(DIRECTORY, ScanOptions(after=after, details=False))
        parts = (entry.path for entry in entries if entry.kind == "file")
        start = len(shard_of("0" * ID_LENGTH)) + 1
        for name, found in groupby(parts, lambda path: path[start : start + ID_LENGTH]):
            if is_id(name):
                yield name, list(found)


def current(state: Adapter, group: str | None = None, at_once: int = 1000) -> Iterator[Record]:
    """Yield every record that can be undone, newest first."""
    tag = group_tag(group)
    names = (name for name, _ in stored(state) if group is None or name[13:21] == tag)
    undone: set[str] = set()
    workers = min(files.readers(state), at_once)
    for record in in_parallel(lambda name: read(state, name), names, workers):
        if record is None or record.outcome not in ("done", "interrupted") or record.is_expired:
            continue
        if group is None or record.header.group == group:
            if record.id not in undone:
                undone.update(record.undoes)
            yield record._replace(undone=record.id in undone)


def saved_content(state: Adapter, name: str, saved: State) -> Iterator[bytes]:
    """Yield a saved file's chunks. A bad checksum raises before a write of them can publish."""
    if saved.saved is None:
        raise damaged(part_path(name, END), "lacks a file's earlier bytes")
    path, offset = part_path(name, saved.saved[0]), saved.saved[1]
    chunks: Iterable[bytes]
    try:
        if saved.size <= SMALL_FILE:
            chunks = [state.read(path, offset, saved.size)[1]]
        else:
            chunks = files.stream(*state.open(path), offset=offset, length=saved.size)
    except (*ABSENT, IsDirectoryError):
        raise damaged(path, "is missing") from None
    hasher = sha256()
    for chunk in chunks:
        hasher.update(chunk)
        yield chunk
    if hasher.hexdigest() != saved.content:
        raise damaged(path, "fails its checksum")
