"""`list_revisions`, `read_revision` and `diff`."""

from __future__ import annotations

import os
import re
import time
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import Field

from vfs_actions.actions.read import EncodingName, ReadInput, ReadOutput, read_page
from vfs_actions.actions.review import OwnWork, has_own_work
from vfs_actions.definition.action import action
from vfs_actions.definition.errors import ActionError, advice, quoted
from vfs_actions.definition.models import Input, Page, VirtualPath
from vfs_actions.definition.paths import entry_at
from vfs_actions.definition.running import RunningContext
from vfs_actions.replies.pages import OutOfTime, decode_cursor, encode_cursor, fill_page
from vfs_actions.replies.wording import SHORT_ID, shown
from vfs_actions.text.diffs import describe_change
from vfs_core import Change, Filesystem, NotDirectoryError, NotFoundError

if TYPE_CHECKING:
    from vfs_core import Revision

# A shorter list of changes is recomputed for each page instead of being cached.
_LONG_LIST = 100
_TAGS = 20
_BYTES_PER_CHANGE = 200
#: In a cursor of `diff`, in place of a revision.
_OWN_WORK = "run"
_FROM_HEAD = re.compile(r"\s*(HEAD)?\s*(?=~|$)", re.IGNORECASE)


class RevisionsInput(Input):
    path: VirtualPath = ""
    limit: int = Field(default=20, ge=1)
    cursor: str | None = None


class RevisionsOutput(Page):
    revisions: list[dict[str, Any]]


@action()
def list_revisions(params: RevisionsInput, context: RunningContext) -> RevisionsOutput:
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
                "tags": [_shortened(name, width) for name in revision.tags[:_TAGS]],
            }
            for revision in revisions
        ],
        next_cursor=cursor,
    )


def _line(revision: Revision, width: int) -> str:
    note = f"({revision.author}) {revision.message}" if revision.author else revision.message
    note = f"[tag {', '.join(revision.tags)}] {note}" if revision.tags else note
    note = _shortened(shown(" ".join(note.split())), width)
    return f"{revision.id[:SHORT_ID]} {revision.timestamp:%Y-%m-%d %H:%M}Z {note}".rstrip()


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[:width] + "[…]"


class ReadRevisionInput(ReadInput):
    revision: str = Field(description="Id, tag, HEAD~1 or time")


@action()
def read_revision(params: ReadRevisionInput, context: RunningContext) -> ReadOutput:
    """Read a file as it was at a revision."""
    past = _at_revision(context, params.revision)
    question = ("read_revision", params.path, params.revision)
    with suppress(NotFoundError, NotDirectoryError):
        return read_page(past, params, context, question)
    if (was := _earlier_name(context.fs, params.path, params.revision)) is None:
        raise ActionError(
            "not_found",
            f"{quoted(params.path)} is not in that revision."
            + advice(" {list_revisions} with this path shows those that changed it."),
            [params.path],
        )
    return read_page(past, params.model_copy(update={"path": was}), context, question)


def _earlier_name(fs: Filesystem, path: str, revision: str) -> str | None:
    """Return the path in `revision` of the file `path`, which has been moved since."""
    with suppress(NotFoundError, NotDirectoryError):
        earlier = fs.path_at(path, revision)
        if earlier != path and fs.at(revision).stat(earlier, follow_links=False).kind == "file":
            return earlier
    return None


def _at_revision(context: RunningContext, revision: str) -> Filesystem:
    try:
        return context.fs.at(revision)
    except NotFoundError:
        raise ActionError(
            "not_found",
            f"No revision {quoted(revision, 80)}." + advice(" Use an id from {list_revisions}."),
        ) from None


class DiffInput(Input):
    old: str = Field(default="", description="Revision")
    new: str = Field(default="", description="Revision (default live files)")
    path: VirtualPath = ""
    encoding: EncodingName = ""
    cursor: str | None = None


class DiffOutput(Page):
    #: This page of the unified diff. The pages, joined, are the whole of it.
    diff: str
    #: The changes whose diff starts on this page.
    changes: list[dict[str, str]]


class _Piece(NamedTuple):
    change: Change
    text: str
    #: The piece's offset in its file's diff, and that diff's length and checksum.
    start: int
    total: int
    checksum: int


@action()
def diff(params: DiffInput, context: RunningContext) -> DiffOutput:
    """Show a diff of your own changes, or between revisions. This is not git."""
    question = ("diff", params.old, params.new, params.path)
    head, token, last, done, checksum = "", "", "", 0, 0
    if params.cursor:
        position = decode_cursor(params.cursor, question, str, str, str, int, int)
        head, token, last, done, checksum = position
    elif not (params.old or params.new) and has_own_work(context):
        head = _OWN_WORK
    elif _FROM_HEAD.match(params.old) or (params.new and _FROM_HEAD.match(params.new)):
        newest = context.fs.list_revisions(limit=1)
        if not newest:
            text = "There is no revision to compare with yet" + advice("; {commit} makes one.", ".")
            return DiffOutput(text=text, diff="", changes=[])
        # Held in the cursor, so that a commit between two pages does not move either side.
        head = newest[0].id[: 2 * SHORT_ID]
    comparison: _Comparison | OwnWork
    if head == _OWN_WORK:
        comparison = OwnWork(context, params.path, token, params.encoding)
    else:
        old, new = _pinned(params.old, head), params.new and _pinned(params.new, head)
        comparison = _Comparison(context, old, new, params.path, token, params.encoding)
    width = context.max_chars // 4

    def cursor_at(path: str, offset: int = 0, checksum: int = 0) -> str:
        return encode_cursor(question, head, comparison.token, path, offset, checksum)

    def cursor_after(piece: _Piece) -> str:
        end = piece.start + len(piece.text)
        return cursor_at(piece.change.path, *((end, piece.checksum) if end < piece.total else ()))

    def pieces() -> Iterator[tuple[_Piece, str]]:
        previous = None
        for change in comparison.changes_from(last):
            resumed = change.path == last
            if resumed and not done:
                continue
            if previous and time.monotonic() > context.deadline:
                raise OutOfTime(cursor_at(previous.path))
            previous = change
            text, crc = comparison.diff_of(change, resumed)
            # A file that has changed since the previous page is shown again from its start.
            start = done if resumed and crc == checksum else 0
            while start < len(text):
                end = text.rfind("\n", start, start + width) + 1 or start + width
                piece = _Piece(change, text[start:end], start, len(text), crc)
                yield piece, piece.text
                start = end

    taken, page_text, cursor = fill_page(pieces(), cursor_after, context.max_chars)
    body = "".join(piece.text for piece in taken)
    note = page_text[len(body) + len(taken) - 1 :] if taken else page_text
    text = body.removesuffix("\n") + note or ("No more changes." if last else "No changes.")
    if cursor is not None and isinstance(comparison, OwnWork):
        comparison.keep_for_next_page()
    if cursor is None and isinstance(comparison, _Comparison) and comparison.is_stale():
        text += "\n[More has changed since the first page. Repeat the call without a cursor.]"
    return DiffOutput(
        text=text,
        diff=body,
        changes=[_as_data(piece.change) for piece in taken if not piece.start],
        next_cursor=cursor,
    )


def _as_data(change: Change) -> dict[str, str]:
    return {"path": change.path, "kind": change.kind} | ({"to": change.to} if change.to else {})


def _pinned(revision: str, head: str) -> str:
    found = _FROM_HEAD.match(revision)
    return head + revision[found.end() :] if found else revision


class _Comparison:
    """The changes between two trees. A long list is cached under `token` for later pages."""

    def __init__(
        self, context: RunningContext, old: str, new: str, path: str, token: str, encoding: str
    ) -> None:
        self._context = context
        self._sides = old, new, path
        self._encoding = encoding
        self._before = _at_revision(context, old)
        self._after = _at_revision(context, new) if new else context.fs
        cached: list[Change] | None = context.recall(("changes", self._sides, token))
        self._may_be_stale = cached is not None and not new
        self._changes = self._listed() if cached is None else cached
        if not self._changes and not self._before.exists(path):
            self._after.stat(path, follow_links=False)  # A mistyped path is not "no changes".
        is_new_file = self._changes == [Change(path, "added")]
        self._was = _earlier_name(context.fs, path, old) if is_new_file else None
        self.token = token
        if cached is None and len(self._changes) >= _LONG_LIST:
            self.token = os.urandom(6).hex()
            size = sum(len(change.path) + _BYTES_PER_CHANGE for change in self._changes)
            context.remember(("changes", self._sides, self.token), self._changes, size)

    def _listed(self) -> list[Change]:
        old, new, path = self._sides
        return sorted(self._context.fs.diff(old, new or None, path=path))

    def changes_from(self, path: str) -> Iterator[Change]:
        first = bisect_left(self._changes, path, key=attrgetter("path"))
        for change in self._changes[first:]:
            if self._may_be_stale and change.kind == "deleted" and self._version(change) != "":
                change = change._replace(kind="modified")
            yield change

    def is_stale(self) -> bool:
        """Whether the live tree has a change that the cached list lacks."""
        return self._may_be_stale and not set(self._listed()) <= set(self._changes)

    def diff_of(self, change: Change, resumed: bool) -> tuple[str, int]:
        """Return a file's diff and its checksum. A diff that spans pages is cached."""
        version = self._version(change) if resumed else None
        key = None if version is None else ("diff", self._sides, change, version, self._encoding)
        known: tuple[str, int] | None = self._context.recall(key) if key else None
        if known is None:
            text = describe_change(self._before, self._after, change, self._encoding, self._was)
            known = text, zlib.crc32(text.encode("utf-8", "surrogatepass"))
            if key:
                self._context.remember(key, known, 4 * len(text))
        return known

    def _version(self, change: Change) -> str | None:
        """Return the version in the newer tree: "" if absent, `None` if not yet reliable."""
        entry = entry_at(self._after, change.path, follow_links=False)
        if entry is None:
            return ""
        return (entry.version or None) if entry.is_settled(time.time()) else None
