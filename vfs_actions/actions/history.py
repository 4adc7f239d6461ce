"""`list_revisions` and `read_revision`."""

from __future__ import annotations

from typing import Any

from pydantic import Field

from vfs_actions.actions.read import ReadInput, ReadOutput, read_page
from vfs_actions.definition.action import action
from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.errors import ActionError, quoted
from vfs_actions.definition.models import Input, Page, VirtualPath
from vfs_actions.replies.cursors import decode_cursor, encode_cursor
from vfs_actions.replies.pages import fill_page
from vfs_actions.replies.wording import SHORT_ID, shown
from vfs_core import Filesystem, NotDirectoryError, NotFoundError, Revision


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
        lambda revision: encode_cursor(question, revision.id[: 2 * SHORT_ID]),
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
    return f"{revision.id[:SHORT_ID]} {revision.timestamp:%Y-%m-%d %H:%M}Z {note}".rstrip()


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[:width] + "[…]"


class ReadRevisionInput(ReadInput):
    revision: str


@action()
def read_revision(params: ReadRevisionInput, context: ActionContext) -> ReadOutput:
    """Read a file as it was at a revision."""
    past = at_revision(context, params.revision)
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


def at_revision(context: ActionContext, revision: str) -> Filesystem:
    try:
        return context.fs.at(revision)
    except NotFoundError:
        raise ActionError(
            "not_found", f"No revision {quoted(revision, 80)}. Use an id from list_revisions."
        ) from None


ACTIONS = (list_revisions, read_revision)
