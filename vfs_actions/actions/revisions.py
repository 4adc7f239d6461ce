"""`list_revisions`, `read_revision` and `diff`."""

from __future__ import annotations

import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import Field

from vfs_actions.action import action
from vfs_actions.actions.reading import ReadInput, ReadOutput, read_page
from vfs_actions.context import ActionContext
from vfs_actions.cursors import decode_cursor, encode_cursor
from vfs_actions.errors import ActionError, quoted
from vfs_actions.models import Input, Page, VirtualPath
from vfs_actions.pages import OutOfTime, fill_page, shown
from vfs_actions.text.changes import describe_change
from vfs_core import Change, Filesystem, NotDirectoryError, NotFoundError, Revision

_SHORT_ID = 12


class RevisionsInput(Input):
    path: VirtualPath = ""
    limit: int = Field(default=20, ge=1)
    cursor: str | None = None


class RevisionsOutput(Page):
    revisions: list[dict[str, Any]]


@action()
def list_revisions(params: RevisionsInput, context: ActionContext) -> RevisionsOutput:
    """List revisions, newest first. This is not git."""
    question = ("list_revisions", params.path)
    (before,) = decode_cursor(params.cursor, question, str) if params.cursor else (None,)
    limit = min(params.limit, context.max_chars // 30)
    width = min(500, context.max_chars // 8)
    found = context.fs.list_revisions(params.path, limit=limit + 1, before=before)
    revisions, text, cursor = fill_page(
        ((revision, _line(revision, width)) for revision in found),
        lambda revision: encode_cursor(question, revision.id[: 2 * _SHORT_ID]),
        context.max_chars,
        limit,
    )
    if not text:
        text = f"No revision changed {quoted(params.path, 80)}." if params.path else "No revisions."
    return RevisionsOutput(
        text=text,
        revisions=[
            {
                "id": revision.id,
                "parent": revision.parent,
                "message": _shortened(revision.message, width),
                "author": revision.author and _shortened(revision.author, width),
                "timestamp": revision.timestamp.isoformat(),
            }
            for revision in revisions
        ],
        next_cursor=cursor,
    )


def _line(revision: Revision, width: int) -> str:
    note = f"({revision.author}) {revision.message}" if revision.author else revision.message
    note = _shortened(shown(" ".join(note.split())), width)
    return f"{revision.id[:_SHORT_ID]} {revision.timestamp:%Y-%m-%d %H:%M}Z {note}".rstrip()


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[:width] + "[…]"


class ReadRevisionInput(ReadInput):
    revision: str


@action()
def read_revision(params: ReadRevisionInput, context: ActionContext) -> ReadOutput:
    """Read a file as it was at a revision."""
    past = _at(context, params.revision)
    try:
        output = read_page(past, params, context, ("read_revision", params.path, params.revision))
    except (NotFoundError, NotDirectoryError):
        raise ActionError(
            "not_found",
            f"{quoted(params.path)} is not in that revision."
            " list_revisions with this path shows those that changed it.",
            [params.path],
        ) from None
    if output.kind == "binary":
        output.text = output.text.partition(" read_stream")[0]
    return output


def _at(context: ActionContext, revision: str) -> Filesystem:
    try:
        return context.fs.at(revision)
    except NotFoundError:
        raise ActionError(
            "not_found", f"No revision {quoted(revision, 80)}. Use an id from list_revisions."
        ) from None


class DiffInput(Input):
    old: str = Field(default="", description="Revision (default newest)")
    new: str = Field(default="", description="Revision (default live files)")
    path: VirtualPath = ""
    cursor: str | None = None


class DiffOutput(Page):
    #: This page of the unified diff. The pages, joined, are the whole of it.
    diff: str
    #: The changes whose diff starts on this page.
    changes: list[dict[str, str]]


class _Piece(NamedTuple):
    change: Change
    text: str
    #: Where it starts in the diff of its file, and that diff's length and checksum.
    start: int
    total: int
    checksum: int


@action()
def diff(params: DiffInput, context: ActionContext) -> DiffOutput:
    """Show a unified diff between revisions. This is not git."""
    question = ("diff", params.old, params.new, params.path)
    old, last, done, checksum = params.old, "", 0, 0
    if params.cursor:
        old, last, done, checksum = decode_cursor(params.cursor, question, str, str, int, int)
    elif not old:
        newest = context.fs.list_revisions(limit=1)
        if not newest:
            text = "There is no revision to compare with yet; commit makes one."
            return DiffOutput(text=text, diff="", changes=[])
        # Held in the cursor, so that a commit between two pages does not move the base.
        old = newest[0].id[: 2 * _SHORT_ID]
    before = _at(context, old)
    after = _at(context, params.new) if params.new else context.fs
    changes = sorted(context.fs.diff(old, params.new or None, path=params.path))
    width = context.max_chars // 4

    def cursor_after(piece: _Piece) -> str:
        end = piece.start + len(piece.text)
        inside = (end, piece.checksum) if end < piece.total else (0, 0)
        return encode_cursor(question, old, piece.change.path, *inside)

    def pieces() -> Iterator[tuple[_Piece, str]]:
        previous = None
        for change in changes:
            resumed = bool(done) and change.path == last
            if change.path <= last and not resumed:
                continue
            if previous and time.monotonic() > context.deadline:
                raise OutOfTime(encode_cursor(question, old, previous.path, 0, 0))
            previous = change
            text, crc = _diff_of(context, (old, params.new), before, after, change, resumed)
            # A file that has changed since the page before is shown again from its start.
            start = done if resumed and crc == checksum else 0
            while start < len(text):
                end = text.rfind("\n", start, start + width) + 1 or start + width
                piece = _Piece(change, text[start:end], start, len(text), crc)
                yield piece, piece.text
                start = end

    taken, _, cursor = page = fill_page(pieces(), cursor_after, context.max_chars)
    body = "".join(piece.text for piece in taken)
    note = page.text[len(body) + len(taken) - 1 :] if taken else page.text
    return DiffOutput(
        text=body.removesuffix("\n") + note or ("No more changes." if last else "No changes."),
        diff=body,
        changes=[{"path": p.change.path, "kind": p.change.kind} for p in taken if not p.start],
        next_cursor=cursor,
    )


def _diff_of(
    context: ActionContext,
    revisions: tuple[str, str],
    before: Filesystem,
    after: Filesystem,
    change: Change,
    resumed: bool,
) -> tuple[str, int]:
    """A file's diff and its checksum. One that runs over several pages is remembered."""
    key = None
    if resumed:
        version = None if change.kind != "deleted" else "deleted"
        with suppress(NotFoundError, NotDirectoryError):
            entry = after.stat(change.path, follow_links=False)
            version = entry.version if entry.is_settled(time.time()) else None
        key = ("diff", revisions, change, version) if version else None
    known: tuple[str, int] | None = context.recall(key) if key else None
    if known is None:
        text = describe_change(before, after, change)
        known = text, zlib.crc32(text.encode("utf-8", "surrogatepass"))
        if key:
            context.remember(key, known, 4 * len(text))
    return known


ACTIONS = (list_revisions, read_revision, diff)
