"""Parts of undo records: which edits belong to some paths, and which an undo has left in effect.

A partial undo lists, in its own record, the tags of the parts that it reversed. A tag is a hash, so
it does not give away a path that is hidden, or purged later.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import groupby, pairwise
from typing import NamedTuple

from vfs_core import paths
from vfs_core.history.undo.records import Record, touched
from vfs_core.operations.edits import Edit


class Part(NamedTuple):
    """The least that can be undone: an edit, or one end of the move of a directory."""

    record_id: str
    tag: str
    edit: Edit
    #: The recorded edit that `edit` is, or is half of.
    whole: Edit


def _is_about_directories(edit: Edit) -> bool:
    return all(node is None or node.kind == "directory" for node in (edit.before, edit.after))


def parts_of(record: Record) -> Iterator[Part]:
    seen = Counter[object]()
    for whole in record.edits:
        halves = [whole]
        if whole.moved_from is not None and _is_about_directories(whole):
            # When only some files go back, the directory has to be in both places.
            halves = [Edit(whole.moved_from, whole.after, None), whole._replace(moved_from=None)]
        for edit in halves:
            # Not the edit's index, since a purge removes edits.
            seen[name := (edit.path, *touched(whole))] += 1
            tag = sha256(ascii((*name, seen[name])).encode()).hexdigest()[:16]
            yield Part(record.id, tag, edit, whole)


def parts_left(record: Record) -> list[Part]:
    return [part for part in parts_of(record) if part.tag not in record.reversed_tags]


def edits_of(parts: Iterable[Part]) -> list[Edit]:
    groups = ([*group] for _, group in groupby(parts, lambda part: id(part.whole)))
    return [group[0].whole if len(group) > 1 else group[0].edit for group in groups]


class Tally:
    """Works out how much of each record is undone. It must see the records newest first."""

    def __init__(self) -> None:
        self._whole: set[str] = set()
        #: For each record, the undos that are in effect only in part, or were of only a part: the
        #: tags that each reversed (`None` for all), and the paths at which it was undone in turn.
        self._partial: dict[str, list[tuple[Sequence[str] | None, set[str]]]] = {}

    def marked(self, record: Record) -> Record:
        """Return `record` with the fields that say what is left of it."""
        if record.id in self._whole:
            return record._replace(undone=True)
        redone: set[str] = set()
        if undos := self._partial.pop(record.id, None):
            parts, gone = list(parts_of(record)), set[str]()
            for tags, spared in undos:
                reached = {part.tag for part in parts} if tags is None else set(tags)
                back = chosen(parts, spared - paths.all_ancestors(spared)) if spared else []
                back += (part for part in parts if part.edit.path in spared)
                gone |= reached - {part.tag for part in back}
            # A directory that the record made is there again if a file in it has been redone.
            in_use = paths.all_ancestors(
                p.edit.path for p in parts if p.tag not in gone and p.edit.after
            )
            made = (p for p in parts if p.edit.before is None and _is_about_directories(p.edit))
            gone -= {part.tag for part in made if part.edit.path in in_use}
            if not (left := edits_of(part for part in parts if part.tag not in gone)):
                return record._replace(undone=True)
            record = record._replace(reversed_tags=frozenset(gone), left=left)
            redone = {p for e in edits_of(p for p in parts if p.tag in gone) for p in touched(e)}
        for name in record.undoes:
            if name in record.undoes_parts or redone:
                self._partial.setdefault(name, []).append((record.undoes_parts.get(name), redone))
            else:
                self._whole.add(name)
        return record


def unasked(parts: Iterable[Part], tops: Collection[str]) -> list[str]:
    """Return where `parts` leave a file that has never been at or below `tops`."""
    is_asked: dict[str, bool] = {}
    for _, _, edit, _ in parts:
        was_asked = is_asked.pop(edit.moved_from or edit.path, False)
        if edit.after is not None and edit.after.kind != "directory":
            is_asked[edit.path] = was_asked or any(
                paths.is_within_any(path, tops) for path in touched(edit)
            )
    return sorted(path for path in is_asked if not is_asked[path])


def chosen(parts: Sequence[Part], tops: Collection[str]) -> list[Part]:
    """Return those of `parts`, oldest first, that an undo of all at or below `tops` reverses.

    Both ends of a move go together. So does a directory above that has to come back, or that was
    made for these paths and holds no others.
    """
    by_path: dict[str, list[int]] = {}
    for number, part in enumerate(parts):
        for path in touched(part.edit):
            by_path.setdefault(path, []).append(number)

    def is_there(path: str, number: int, *, afterwards: bool) -> bool:
        edit = parts[number].edit
        if path == edit.moved_from:
            return not afterwards
        return (edit.after if afterwards else edit.before) is not None

    def ends(path: str) -> tuple[bool, bool]:
        first, last = by_path[path][0], by_path[path][-1]
        return is_there(path, first, afterwards=False), is_there(path, last, afterwards=True)

    # Each part leads to the next at the same path. But a temporary name, which is free before and
    # after, does not tie together the files that had it in turn.
    links: dict[int, list[int]] = {number: [] for number in range(len(parts))}
    for path, numbers in by_path.items():
        is_temporary = not any(ends(path))
        for one, other in pairwise(numbers):
            if not is_temporary or is_there(path, one, afterwards=True):
                links[one].append(other)
                links[other].append(one)
    halves = [n for n in range(1, len(parts)) if parts[n].whole is parts[n - 1].whole]
    other_half = {n: n - 1 for n in halves} | {n - 1: n for n in halves}

    def was_replaced(directory: str) -> bool:
        """Whether a directory has been removed for good, and a file has had its name since."""
        first, last = (parts[by_path[directory][end]].edit for end in (0, -1))
        is_back = last.path == directory and last.after and last.after.kind == "directory"
        was_one = first.path == directory and first.before and first.before.kind == "directory"
        had_file = not all(_is_about_directories(parts[n].edit) for n in by_path[directory])
        return bool(was_one and had_file and not is_back)

    waiting = [
        number for path in by_path if paths.is_within_any(path, tops) for number in by_path[path]
    ]
    found, looked_at = set(waiting), set[str]()
    while waiting:
        number = waiting.pop()
        new = {*links[number], other_half.get(number, number)}
        for path in paths.all_ancestors(touched(parts[number].edit)) - looked_at:
            looked_at.add(path)
            if path in by_path and was_replaced(path):
                new.update(by_path[path])
        waiting += new - found
        found |= new

    above = paths.all_ancestors(path for n in found for path in touched(parts[n].edit))
    in_use = paths.all_ancestors(
        path for path, numbers in by_path.items() if path not in above and numbers[-1] not in found
    )
    for path in sorted(above & by_path.keys(), reverse=True):
        was_there, is_still_there = ends(path)
        is_needed = not is_still_there if was_there else path not in in_use
        if is_needed and all(_is_about_directories(parts[n].edit) for n in by_path[path]):
            found.update(by_path[path])
        else:
            in_use.update(paths.ancestors(path))
    return [parts[number] for number in sorted(found)]
