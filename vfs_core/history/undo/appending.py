"""Recording an append as the bytes that it adds, and a truncation as those that it cuts off."""

from __future__ import annotations

from itertools import chain

from vfs_core._support.concurrency import attempts, outcome_of
from vfs_core._support.readers import read_fully
from vfs_core.entries import Entry
from vfs_core.errors import ConflictError, NotFoundError
from vfs_core.history.undo.saving import KEPT_ANYWAY
from vfs_core.history.undo.steps import Steps, or_raise
from vfs_core.operations import files
from vfs_core.operations.content import content_id
from vfs_core.operations.edits import Edit, Node, whole_if_small
from vfs_core.operations.steady import changes_in_place
from vfs_core.views.protocol import Intent, admit


def append(steps: Steps, path: str, data: bytes) -> Entry | None:
    """As `Adapter.append`, but rewrite the file if the store cannot add to it in place."""
    data = bytes(data)
    for _ in attempts(files.CONTENTION_SECONDS):
        try:
            return _try_to_append(steps, path, data) if data else steps.store.append(path, data)
        except NotFoundError:
            return None
        except ConflictError:
            continue
    raise ConflictError("others kept changing the file first", path=path)


def _try_to_append(steps: Steps, path: str, data: bytes) -> Entry:
    store, journal = steps.store, steps.journal
    entry, reader = store.open(path)
    with reader:
        admit(store, [Intent(path, entry, "file", entry.size + len(data))])
        before = Node("file", entry.size, b"", store.attributes(entry))
        after = before._replace(size=entry.size + len(data))
        old = read_fully(reader, entry.size) if entry.size <= KEPT_ANYWAY else None
        content, size = journal.save(data, len(data), False)
        edit = unsaved = Edit(path, before, after, appended=Node("file", size, content))
        if old is not None:
            edit = edit._replace(
                before=before._replace(content=journal.save(old, len(old), False)[0]),
                after=after._replace(content=content_id(old + data)),
                saved=True,
            )

        def extend() -> Entry:
            if extended := store.append(path, data):
                return extended
            chunks = chain(files.stream(entry, reader) if old is None else [old], [data])
            options = files.rewriting(store, entry, before.attributes)
            return store.write(path, whole_if_small(after.size, chunks), options)

        numbers = steps.announce([edit], False)
        steps.settle(numbers, [outcome := outcome_of(extend)()])
    result = or_raise(outcome)
    if result.size != after.size:
        # Another program added to the file first.
        before, after = (before._replace(size=result.size - each) for each in (len(data), 0))
        journal.landed(numbers[0], result, unsaved._replace(before=before, after=after))
    return result


def truncate(steps: Steps, path: str, size: int, if_version: str) -> Entry:
    """As `Adapter.truncate`, but rewrite the file if the store cannot cut it in place."""
    store, journal = steps.store, steps.journal
    entry, reader = store.open(path)
    with reader:
        if entry.size <= size or (entry.version != if_version and not changes_in_place(entry)):
            raise ConflictError(path=path)
        admit(store, [Intent(path, entry, "file", size)])
        before = Node("file", entry.size, b"", store.attributes(entry))
        if entry.size <= KEPT_ANYWAY:
            old = read_fully(reader, entry.size)
            saved = before._replace(content=journal.save(old, len(old), False)[0])
            edit = Edit(
                path, saved, before._replace(size=size, content=content_id(old[:size])), saved=True
            )
        else:
            journal.require_room(length := entry.size - size, path)
            tail = whole_if_small(length, files.stream(entry, reader, offset=size))
            cut = Node("file", length, journal.save(tail, length, False)[0])
            edit = Edit(path, before, before._replace(size=size), appended=cut)

    def shorten() -> Entry:
        if shortened := store.truncate(path, size, if_version):
            return shortened
        kept = whole_if_small(size, files.stream(*store.open(path), length=size))
        options = files.rewriting(store, entry, before.attributes)._replace(if_version=if_version)
        return store.write(path, kept, options)

    return steps.land_one(edit, shorten)
