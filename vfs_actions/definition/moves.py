"""Reading a list of changes that has moves in it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from vfs_core import Change, paths


def moves_in(changes: Iterable[Change]) -> dict[str, str]:
    """Return the new path of everything that is moved, by its old path."""
    return {change.path: change.to for change in changes if change.to is not None}


def carried_to(path: str, moves: dict[str, str]) -> str | None:
    """Return where `path` would be if it had gone along with its directory, if that is moved."""
    directory = moves.get(paths.parent(path))
    return None if directory is None else paths.join(directory, paths.name_of(path))


def summarised(changes: Sequence[Change]) -> list[Change]:
    """Leave out what a move implies: its added destination, and the contents of a directory."""
    moves = moves_in(changes)
    destinations = set(moves.values())
    return [
        change
        for change in changes
        if not (change.kind == "added" and change.path in destinations)
        and not (change.kind == "moved" and change.to == carried_to(change.path, moves))
    ]


def inverted(changes: Sequence[Change]) -> list[Change]:
    """Return the changes that lead back from the newer tree to the older one."""
    moves = moves_in(changes)
    destinations = set(moves.values())
    refilled = {c.path for c in changes if c.kind == "added"} - destinations
    parents = set(map(paths.parent, moves))
    back = []
    for path, kind, entry_kind, to in changes:
        if to is not None:
            back.append(Change(to, "moved", entry_kind, path))
            if path not in parents:
                back.append(Change(path, "modified" if path in refilled else "added", entry_kind))
        elif kind == "added":
            if path in refilled and (path not in moves or path in parents):
                back.append(Change(path, "deleted", entry_kind))
        elif kind == "deleted" or path in destinations:
            back.append(Change(path, "added", entry_kind))
        else:
            back.append(Change(path, kind, entry_kind))
    return sorted(back, key=lambda change: change.path)
