"""Finding the changes to a draft's base that stand in the way of applying it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import Adapter, LinkMet, ScanOptions, find_unless_behind_link
from vfs_core.draft.contents import Bytes, chunks_in
from vfs_core.draft.stage import Stage
from vfs_core.entries import Entry
from vfs_core.errors import ABSENT, IsDirectoryError
from vfs_core.operations import files, spelling
from vfs_core.operations.edits import Edit, Node, Source


def conflicts(stage: Stage, base: Adapter, edits: Sequence[Edit]) -> list[str]:
    """Return the paths where a change to `base` conflicts with `edits`.

    One that has a new version of the same content is no conflict, and that is noted in `stage`.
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
            if not _has_been_put_back(base, now, found, stage.held.get(path)):
                return True
            stage.seen[path] = now
        seen = stage.seen_visibility.get(path)
        return seen is not None and seen != base.get_visibility(path)

    stale = in_parallel(is_stale, edits, files.readers(base))
    changed = (edit.path for edit, has_changed in zip(edits, stale, strict=True) if has_changed)
    return sorted({*changed, *_lost_parents(stage, base, edits), *_additions(stage, base, edits)})


def merged(stage: Stage, base: Adapter, edit: Edit) -> Edit | None:
    """Return `edit` with the base's later changes to the text merged in, or `None`."""
    from vfs_core.operations.merge import MAX_MERGE_BYTES, merge

    path, found, wanted = edit.path, edit.found, edit.after
    staged, original = stage.staged[path], stage.originals.get(path)
    if not (found and wanted and staged and staged.content and original) or edit.moved_from:
        return None
    try:
        now, theirs = base.read(path, 0, MAX_MERGE_BYTES + 1)
    except (*ABSENT, IsDirectoryError, LinkMet):
        return None
    # Who may read the file is never merged.
    seen = stage.seen_visibility.get(path)
    if now.mode != found.mode or (seen is not None and seen != base.get_visibility(path)):
        return None
    if max(now.size, wanted.size) > MAX_MERGE_BYTES:
        return None
    if (data := merge(_whole(original), _whole(staged.content), theirs)) is None:
        return None
    held, attributes = stage.spool.hold([data]), wanted.attributes._replace(modified_ns=None)
    source = Source(lambda: (_whole(held), attributes))
    return Edit(path, Node.of(now), Node("file", len(data), b"", attributes, None, source))


def _whole(content: Bytes) -> bytes:
    return b"".join(chunks_in(content))


def held_before(recorded: Sequence[Edit]) -> dict[str, Node]:
    """Return what each path held before the `recorded` edits of an apply."""
    held: dict[str, Node] = {}
    for edit in recorded:
        if node := edit.after if edit.moved_from else edit.before:
            held.setdefault(edit.moved_from or edit.path, node)
    return held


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
