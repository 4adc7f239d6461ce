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
