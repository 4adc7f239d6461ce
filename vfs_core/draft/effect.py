"""What the paths that a draft changes held when it first saw them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from vfs_core.adapter import Adapter, LinkMet
from vfs_core.draft.staged import Stage
from vfs_core.entries import Entry
from vfs_core.errors import ABSENT, InvalidPathError, IsDirectoryError, NotFoundError
from vfs_core.history.undo.effect import Excerpt
from vfs_core.history.undo.held import Held
from vfs_core.operations import files
from vfs_core.operations.edits import Edit, Node


def as_first_seen(stage: Stage, base: Adapter, edits: Sequence[Edit]) -> Adapter:
    """Return those paths as a store, so that a diff does not show later changes as reverted."""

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
