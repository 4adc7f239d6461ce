"""Finding the changes to a draft's base that stand in the way of applying it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import Adapter, LinkMet, ScanOptions, find_unless_behind_link
from vfs_core.draft.staged import Stage
from vfs_core.entries import Entry
from vfs_core.errors import ABSENT
from vfs_core.operations import files, spelling
from vfs_core.operations.edits import Edit, Node


def conflicts(
    stage: Stage, base: Adapter, edits: Sequence[Edit], held_before: Mapping[str, Node]
) -> list[str]:
    """Return the paths where a change to `base` conflicts with `edits`.

    `held_before` is what paths held before an apply that failed. One that has been put back since
    is no conflict, and its new version is noted in `stage`.
    """
    misspelled = spelling.misspelled(base, (edit.path for edit in edits))
    find = files.finder(base)

    def is_stale(edit: Edit) -> bool:
        path, found = edit.path, edit.found
        # A link above `path` is either replaced by the draft, or makes the write itself fail.
        now = None if path in misspelled else find(path)
        if all(each is None or each.kind == "directory" for each in (now, found, edit.after)):
            if now is None or found is None:
                return False
            return now.mode != found.mode
        if now is None or found is None:
            return now is not found
        if (now.kind, now.version) != (found.kind, found.version):
            if not _has_been_put_back(base, now, found, held_before.get(path)):
                return True
            stage.seen[path] = now
        seen = stage.seen_visibility.get(path)
        return seen is not None and seen != base.get_visibility(path)

    stale = in_parallel(is_stale, edits, files.readers(base))
    changed = (edit.path for edit, has_changed in zip(edits, stale, strict=True) if has_changed)
    return sorted({*changed, *_lost_parents(stage, base, edits), *_additions(stage, base, edits)})


def _lost_parents(stage: Stage, base: Adapter, edits: Sequence[Edit]) -> Iterator[str]:
    """Yield deleted parents. Made again with the default mode, one could be less private."""
    for parent in {paths.parent(edit.path) for edit in edits if edit.after and not edit.before}:
        seen = stage.seen.get(parent)
        if seen and seen.mode is not None and find_unless_behind_link(base, parent) is None:
            yield parent


def _additions(stage: Stage, base: Adapter, edits: Sequence[Edit]) -> Iterator[str]:
    """Yield what others have added to the directories that the draft removes.

    Even if the draft creates such a directory again, its new mode could expose the addition.
    """
    removed = stage.removed_directories & {edit.path for edit in edits if edit.before}
    for directory in removed:
        if paths.parent(directory) not in removed:
            with suppress(*ABSENT, LinkMet):
                for entry in base.scan(directory, ScanOptions(details=False)):
                    if not any(map(stage.seen.get, (entry.path, *stage.twins(entry.path)))):
                        yield entry.path


def _has_been_put_back(base: Adapter, now: Entry, found: Entry, held: Node | None) -> bool:
    from vfs_core.operations.content import content_id

    if held is None or (now.kind, now.size, now.mode) != (found.kind, found.size, found.mode):
        return False
    if now.kind == "symlink":
        return paths.encode(base.read_link(now.path)) == held.content
    # A file that was only moved or appended to was not hashed, and is not overwritten now either.
    return not held.content or content_id(files.stream(*base.open(now.path))) == held.content
