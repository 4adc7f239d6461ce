"""`UndoLog`: finding, reading and sealing the undo records of one history."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import groupby, takewhile
from typing import NamedTuple

from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import ScanOptions, find
from vfs_core.entries import Entry
from vfs_core.errors import ABSENT, AlreadyExistsError, CorruptError
from vfs_core.history import migration, storage
from vfs_core.history.frames import frame, natural, optional, parsing, require, typed
from vfs_core.history.revisions.store import RevisionStore
from vfs_core.history.undo import liveness, records
from vfs_core.history.undo.parts import Tally
from vfs_core.history.undo.records import (
    END,
    FIRST,
    INTERRUPTED,
    NUMBER_LENGTH,
    Header,
    Record,
    part_path,
)
from vfs_core.operations.edits import Edit
from vfs_core.operations.files import readers

_CACHED_RECORDS, _CACHED_BYTES = 256, 4096
_is_part_name = re.compile(r"(0[0-9a-f]{12}|[0-9a-f]{28})\..+").fullmatch


class Stored(NamedTuple):
    """The files of one record, as listed."""

    stem: str
    parts: list[Entry]

    @property
    def sealed_id(self) -> str | None:
        names = (part.name.removesuffix("." + END) for part in self.parts)
        return next(filter(records.is_id, names), None)

    @property
    def last_written(self) -> float:
        # Whoever finds a recording dead writes the mark, so it is no sign of life.
        written = (part for part in self.parts if not part.path.endswith(INTERRUPTED))
        return max((part.mtime or 0 for part in written), default=0)

    @property
    def may_be_interrupted(self) -> bool:
        """Whether the names leave that open. Format 1 did not mark such a record."""
        is_marked = any(part.path.endswith(INTERRUPTED) for part in self.parts)
        return is_marked or self.sealed_id is None or migration.is_record_id(self.stem)


class UndoLog:
    """The undo records of one history. They may borrow saved bytes from `revisions`."""

    def __init__(self, revisions: RevisionStore, ttl: timedelta) -> None:
        self.revisions = revisions
        self.state = revisions.state
        self.cache = revisions.cache
        self.ttl = ttl

    def stored(
        self, directory: str = records.DIRECTORY, *, details: bool = False
    ) -> Iterator[Stored]:
        """Yield the files of each record, newest first."""
        with suppress(*ABSENT):
            yield from self._grouped(self.state.scan(directory, ScanOptions(details=details)))

    def _grouped(self, entries: Iterable[Entry]) -> Iterator[Stored]:
        parts = (entry for entry in entries if entry.kind == "file" and _is_part_name(entry.name))
        for stem, found in groupby(parts, lambda entry: records.stem_of(entry.name)):
            self.cache.newest_record = max(self.cache.newest_record, records.number_of(stem))
            yield Stored(stem, list(found))

    def next_number(self) -> int:
        """Return the number that a new record should try first."""
        newest = self.cache.newest_record
        # If someone has erased the history, others start again from 1. Asking costs a request.
        can_ask = newest and not self.state.supports("remote")
        if can_ask and find(self.state, part_path(records.id_of(newest, ""), FIRST)) is None:
            self.cache.newest_record = 0
            next(self.stored(), None)
        return self.cache.newest_record + 1

    def files_of(self, name: str) -> Stored:
        stem = records.stem_of(name)
        start = f"{records.shard_of(name)}/{stem}"
        with suppress(*ABSENT):
            entries = self.state.scan(records.shard_of(name), ScanOptions(False, after=start))
            return Stored(stem, list(takewhile(lambda e: e.path.startswith(start), entries)))
        return Stored(stem, [])

    def read_sealed(self, name: str) -> Record | None:
        path = part_path(name, END)
        if (found := storage.read_if_there(self.state, path)) is None:
            return None
        with parsing(path):
            record = Record.decode(records.fields_in(found[1], path, name))
            require(record.id == name)
        return record

    def read(self, name: str) -> Record | None:
        """Read a record. Unsealed, it is "open" while it runs, and then "interrupted"."""
        record = self.read_sealed(name) or self._read_unsealed(self.files_of(name))
        return record if record is not None and record.id == name else None

    def read_listed(self, stored: Stored) -> Record | None:
        if name := stored.sealed_id:
            return self.read_sealed(name)
        return self._read_unsealed(self.files_of(stored.stem))

    def read_if_sound(self, stored: Stored) -> Record | None:
        """As `read_listed`, but a damaged record counts as missing."""
        with suppress(CorruptError):
            return self.read_listed(stored)
        return None

    def _read_cached(self, stored: Stored) -> Record | None:
        """As `read_if_sound`, without a request for a record that the listing shows unchanged."""
        end = next((part for part in stored.parts if part.name.endswith("." + END)), None)
        if not (
            end and end.version and end.size <= _CACHED_BYTES and self.state.supports("remote")
        ):
            return self.read_if_sound(stored)
        cached = self.cache.sealed
        if (record := cached.get(key := (end.path, end.version))) is None:
            if len(cached) >= _CACHED_RECORDS:
                cached.clear()
            record = cached[key] = self.read_if_sound(stored)
        return record

    def _read_unsealed(self, stored: Stored) -> Record | None:
        if name := stored.sealed_id:
            return self.read_sealed(name)
        if (record := self._read_steps(stored)) is None:
            return None
        last_heard = stored.last_written or record.header.began / 1e6
        if liveness.is_running(record.id[NUMBER_LENGTH:], record.header.owner, last_heard):
            return record
        # The owner may have sealed or written another step after the listing, just before it ended.
        if (now := self.files_of(stored.stem)).parts != stored.parts:
            return (now.sealed_id and self.read_sealed(now.sealed_id)) or record
        return record._replace(outcome="interrupted")

    def _read_steps(self, stored: Stored) -> Record | None:
        parts = (part.name.partition(".")[2] for part in stored.parts)
        numbered: dict[int, Edit] = {}
        record = None
        for number in sorted(int(part) for part in parts if re.fullmatch("[0-9]{1,12}", part)):
            path = part_path(stored.stem, str(number))
            if (found := storage.read_if_there(self.state, path)) is None:
                continue
            with parsing(path):
                fields = records.fields_in(found[1], path, stored.stem)
                if "id" not in fields:
                    return None
                require(records.is_id(fields["id"]) and fields["id"].startswith(stored.stem))
                edits = records.decode_edits(fields["edits"])
                for index, edit in enumerate(edits, natural(fields["first"])):
                    numbered[index] = edit._replace(uncertain=True)
                for index in fields["void"]:
                    numbered.pop(natural(index), None)
                record = Record(
                    fields["id"],
                    Header.decode(fields["header"]),
                    "open",
                    part_of=optional(fields["part_of"], str),
                    uses=[*(record.uses if record else ()), *records.decode_uses(fields["uses"])],
                    saved_at={
                        **(record.saved_at if record else {}),
                        **typed(fields.get("saved_at", {}), dict),
                    },
                )
        return record and record._replace(edits=list(numbered.values()))

    def current(self, group: str | None = None, at_once: int = 1000) -> Iterator[Record]:
        """Yield every record that can be undone, newest first. A damaged one cannot."""
        return map(Tally().marked, self._undoable(self.stored(), group, at_once))

    def interrupted(self, group: str | None = None) -> list[Record]:
        """As `current`, for the interrupted records. Any other is read only if it may undo one."""
        listed = list(self.stored())
        suspects = (each for each in listed if each.may_be_interrupted)
        found = [each for each in self._undoable(suspects, group, 1000) if each.outcome != "done"]
        if not found:
            return []
        oldest = records.stem_of(found[-1].id)
        since = self._undoable(takewhile(lambda each: each.stem <= oldest, listed), group, 1000)
        return [each for each in map(Tally().marked, since) if each.outcome != "done"]

    def newer(self, chosen: Sequence[Record], group: str | None = None) -> Iterator[Record]:
        """Yield the other records since the oldest of `chosen`, newest first and not marked."""
        stems = {records.stem_of(record.id) for record in chosen}
        oldest = max(stems)
        listed = takewhile(lambda each: each.stem < oldest, self.stored())
        return self._undoable((each for each in listed if each.stem not in stems), group, 1000)

    def _undoable(
        self, stored: Iterable[Stored], group: str | None, at_once: int
    ) -> Iterator[Record]:
        tag = records.group_tag(group)
        listed = (
            each
            for each in stored
            if group is None or (each.sealed_id or "")[NUMBER_LENGTH:21] in (tag, "")
        )
        for record in in_parallel(self._read_cached, listed, min(readers(self.state), at_once)):
            if record is None or record.outcome not in ("done", "interrupted") or record.is_expired:
                continue
            if group is None or record.header.group == group:
                yield record

    def seal(self, record: Record) -> bool:
        """Seal `record`, or return `False` if it is sealed. Its owner and recovery may race."""
        if record.outcome == "interrupted" and not migration.is_record_id(record.id):
            self._create(part_path(record.id, INTERRUPTED), b"")
        return self._create(part_path(record.id, END), frame(record.fields()))

    def fenced(self, record: Record) -> Record:
        """Seal an interrupted record so that its owner cannot finish it. Return what is sealed."""
        return record if self.seal(record) else self.read_sealed(record.id) or record

    def spend_number(self, name: str) -> bool:
        """Take the number in `name`, so that the recording that meant to have it cannot begin."""
        return self._create(part_path(name, FIRST), frame({}))

    def _create(self, path: str, data: bytes) -> bool:
        try:
            storage.write(self.state, path, data, storage.CREATE_FOR_UPKEEP)
        except AlreadyExistsError:
            return False
        return True
