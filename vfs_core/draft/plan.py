"""What a draft has staged, as edits of its base and as the files that those replace."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial

from vfs_core import metadata, paths
from vfs_core.adapter import Adapter, Content, LinkMet
from vfs_core.draft.contents import Bytes, Extended, chunks_in
from vfs_core.draft.stage import Stage, Staged
from vfs_core.entries import Attributes, Entry, kind_of
from vfs_core.errors import ABSENT, ConflictError, InvalidPathError, IsDirectoryError, NotFoundError
from vfs_core.operations import files
from vfs_core.operations.edits import Edit, Node, Source, whole_if_small


def edits_of(stage: Stage, base: Adapter, chosen: Collection[str]) -> list[Edit]:
    """Return the edits for the `chosen` paths, which include both ends of any move."""
    planned = {path: each for path, each in stage.staged.items() if path in chosen}
    # Each is looked up in `seen` again, as a file that has been put back has a new version there.
    origins = {
        path: stage.seen[each.origin.path] for path, each in planned.items() if each and each.origin
    }
    moves = {old.path: path for path, old in origins.items() if old and old.path != path}
    edits = []
    for path, staged in planned.items():
        found, origin = stage.seen[path], origins.get(path)
        if staged is None:
            edits.append(Edit(path, Node.or_none(found), None))
            continue
        moved_from = origin.path if origin and origin.path != path else None
        original = stage.originals.get(path)
        if moved_from or path in moves or not _is_unchanged(base, found, staged, original):
            replaced = found or next(filter(None, map(stage.seen.get, stage.twins(path))), None)
            wanted = _wanted(base, staged, origin, replaced)
            edits.append(Edit(path, Node.or_none(found), wanted, moved_from, _added(staged)))
    return edits


def taken_back(stage: Stage, base: Adapter, among: set[str]) -> set[str]:
    """Return the files that have been written back as they were, and that no change depends on."""
    sources = {
        s.origin.path for p, s in stage.staged.items() if s and s.origin and s.origin.path != p
    }
    written = {
        path
        for path in stage.originals.keys() & among - sources
        if stage.staged[path] and stage.staged.keys().isdisjoint(paths.ancestors(path))
    }
    return written - {edit.path for edit in edits_of(stage, base, written)}


def new_files(stage: Stage) -> set[str]:
    """Return the staged files that must not take on the owner or ACL of a file at their path."""
    return {
        path
        for path, each in stage.staged.items()
        if each and each.content and not each.origin and each.entry.mode is not None
    }


def directories_to_keep(
    stage: Stage, base: Adapter, edits: Sequence[Edit], chosen: Collection[str]
) -> Iterator[Edit]:
    """Yield edits for the directories that would vanish with their files on S3, and must not.

    They are those that were deleted and made again, and those that hold what is not `chosen`.
    """
    edited = {edit.path for edit in edits}
    remade = {p for p in chosen if (s := stage.staged[p]) and s.entry.kind == "directory"}
    needed = paths.all_ancestors(p for p, s in stage.staged.items() if s and p not in chosen)
    needed &= paths.all_ancestors(edit.path for edit in edits if not edit.after)
    for path in (remade | needed) - edited:
        found = Entry(path, "directory") if path in needed else stage.seen[path]
        if found and found.kind == "directory" and base.supports("implicit_directories", path):
            yield Edit(path, Node.of(found), Node("directory"))


def _wanted(base: Adapter, staged: Staged, origin: Entry | None, found: Entry | None) -> Node:
    """Describe `staged`, which was the base's `origin`, and is to be where the base has `found`."""
    entry, held = staged.entry, staged.content
    target = paths.encode(staged.target)
    if staged.attributes is None and origin is not None:
        # A directory may have to be made anew, if it cannot be renamed whole.
        node = Node.in_full(base, origin) if origin.kind == "directory" else Node.of(origin)
        return node._replace(content=target)
    attributes = _given(base, staged, origin, found)
    if held is None:
        return Node(entry.kind, 0, target, attributes)

    def load() -> tuple[Content, Attributes]:
        return whole_if_small(entry.size, files.stream(entry, held.open())), attributes

    return Node("file", entry.size, b"", attributes, None, Source(load))


def _given(base: Adapter, staged: Staged, origin: Entry | None, found: Entry | None) -> Attributes:
    """Return the attributes to land `staged` with, less a mode that the store would choose."""
    entry, attributes = staged.entry, staged.attributes or Attributes()
    # Metadata says nothing about access, so it leaves the mode of a new file to the store.
    is_only_described = origin is None and attributes.extras == (
        metadata.only(entry.extras) or None
    )
    if entry.mode is None or (attributes.extras is not None and not is_only_described):
        return attributes
    if origin is None:
        is_reused = entry.kind == "directory" and kind_of(found) == "directory"
        usual = None if is_reused else base.new_mode(entry.kind, entry.path)
    elif origin.path == entry.path:
        usual = origin.mode
    elif entry.kind == "file":
        return attributes
    else:
        return attributes._replace(extras=base.attributes(origin).extras)
    return attributes._replace(mode=None) if entry.mode == usual else attributes


def _is_unchanged(
    base: Adapter, found: Entry | None, staged: Staged, original: Bytes | None
) -> bool:
    entry, given = staged.entry, staged.attributes
    if found is None or (found.kind, found.mode) != (entry.kind, entry.mode):
        return False
    if given is None:
        return True  # It has been moved back to where it was.
    try:
        if staged.content is None:
            has_same_extras = given.extras is None or given.extras == base.attributes(found).extras
            return entry.kind == "directory" and has_same_extras
        if (found.size, found.content_type) != (entry.size, entry.content_type):
            return False
        if original and not _is_same(chunks_in(original), staged.content):
            return False
        now, reader = base.open(entry.path)
        with reader:
            kept = base.attributes(now)
            keeps_extras = given.extras is None and entry.mode is not None
            if not keeps_extras and (given.extras or ()) != (kept.extras or ()):
                return False
            if kept.visibility != given.visibility or not (
                original or now.version == found.version
            ):
                return False
            # An edit that was taken back stays no change, whatever others have written since.
            return original is not None or _is_same(files.stream(now, reader), staged.content)
    except (*ABSENT, IsDirectoryError, LinkMet, ConflictError):
        return False


def _is_same(chunks: Iterator[bytes], content: Bytes) -> bool:
    return all(map(bytes.__eq__, chunks, chunks_in(content)))


def _added(staged: Staged) -> Node | None:
    """Return the bytes that have been appended to the base's file, if that is the only change."""
    if not isinstance(content := staged.content, Extended):
        return None
    return Node(
        "file", content.added.size, source=Source(lambda: (content.added_chunks(), Attributes()))
    )


def as_first_seen(stage: Stage, base: Adapter, edits: Sequence[Edit]) -> Adapter:
    """Return what the paths of `edits` first held, so that a diff leaves out others' changes."""
    from vfs_core.history.undo.effect import Excerpt
    from vfs_core.history.undo.held import Held

    def chunks(entry: Entry, offset: int, length: int) -> Iterator[bytes]:
        if original := stage.originals.get(entry.path):
            yield from files.stream(entry, original.open(), offset=offset, length=length)
            return
        with suppress(*ABSENT, IsDirectoryError, LinkMet):
            now, data = base.read(entry.path, offset, length)
            if now.size == entry.size:
                yield data
                return
        raise NotFoundError("it has changed, and the draft has no copy", path=entry.path)

    def held(entry: Entry) -> Held:
        node = Node.of(entry)
        if entry.kind == "symlink":
            with suppress(*ABSENT, InvalidPathError, LinkMet):
                node = Node.in_full(base, entry)
        return Held(node, partial(chunks, entry))

    return Excerpt(base, {edit.path: held(edit.found) for edit in edits if edit.found})
