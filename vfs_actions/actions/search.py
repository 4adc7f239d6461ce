"""`glob` and `grep`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from typing import Any

from pydantic import Field

from vfs_actions.actions.read import EncodingName
from vfs_actions.definition.action import action
from vfs_actions.definition.errors import ActionError, quoted
from vfs_actions.definition.models import Input, Page, VirtualPath
from vfs_actions.definition.paths import relative_path
from vfs_actions.definition.running import RunningContext
from vfs_actions.replies.pages import (
    OutOfTime,
    decode_cursor,
    encode_cursor,
    fill_page,
    refusal_note,
    room_for_items,
)
from vfs_actions.replies.wording import counted, shown
from vfs_actions.search.grep import Grep, MatchReport, SearchPosition
from vfs_actions.search.lines import LineSearch
from vfs_actions.search.patterns import LinePattern
from vfs_actions.search.walk import VANISHED, Walk
from vfs_actions.text.decoding import BINARY_SAMPLE, is_binary
from vfs_core import Entry, GlobPattern, paths

_IGNORED_NOTE = " Paths in .gitignore were skipped: set include_ignored to search them."


class GlobInput(Input):
    pattern: str = Field(description="Such as **/*.{js,ts}")
    path: VirtualPath = Field(default="", description="Start directory")
    include_ignored: bool = False
    cursor: str | None = None


class SearchOutput(Page):
    paths: list[str]
    #: What the search was not allowed to read. `text` says so too.
    unreadable: list[str] = Field(exclude=True)


@action()
def glob(params: GlobInput, context: RunningContext) -> SearchOutput:
    """Find files by name. End the pattern with / for directories. Honours .gitignore."""
    question = ("glob", params.pattern, params.path, params.include_ignored)
    (after,) = decode_cursor(params.cursor, question, str) if params.cursor else ("",)
    pattern = _glob_pattern(params.pattern, context)
    skip = len(params.path) + 1 if params.path else 0
    root = paths.join(params.path, pattern.root)
    is_anywhere = params.pattern.startswith("**/")
    walk = Walk(
        context,
        root,
        after=after,
        include_ignored=params.include_ignored,
        descend=None if is_anywhere else lambda path: pattern.may_match_below(path[skip:]),
    )
    wants_directories = params.pattern.endswith("/")
    passed_over: list[Entry] = []

    def found() -> Iterator[tuple[Entry, str]]:
        try:
            for entry in walk:
                if pattern.matches(entry.path[skip:], True):
                    if (entry.kind == "directory") == wants_directories:
                        yield entry, shown(entry.sort_key)
                    else:
                        passed_over[:] = [entry]
        except VANISHED:
            # A missing directory is an error in `path`, but in the pattern it only means no match.
            if root == params.path or not _is_directory(context, params.path):
                raise
        if walk.stopped_at:
            raise OutOfTime(encode_cursor(question, walk.stopped_at))

    entries, text, cursor = fill_page(
        found(),
        lambda entry: encode_cursor(question, entry.sort_key),
        room_for_items(context.max_chars),
    )
    if not text:
        text = "No more matches." if after else "No matches."
        if passed_over and not wants_directories and not after:
            text += " To match directories, end the pattern with /."
        elif not after:
            text += _spelling_advice(params.pattern) or _depth_advice(params.pattern)
        text += _IGNORED_NOTE if walk.met_ignored else ""
    text = _walk_note(walk) + text
    return SearchOutput(
        text=text,
        paths=[entry.path for entry in entries],
        unreadable=walk.contents.unreadable,
        next_cursor=cursor,
    )


def _spelling_advice(pattern: str) -> str:
    if "\\" in pattern:
        return " Separate directories with /."
    if "," in pattern and "{" not in pattern:
        return " For alternatives write {a,b}."
    return ""


def _depth_advice(pattern: str) -> str:
    if "/" in pattern.rstrip("/") or pattern.rstrip("/") == "**":
        return ""
    anywhere = "**/" + pattern.replace("**", "*")
    return f" To look in subdirectories too, use {quoted(anywhere, 40)}."


def _is_directory(context: RunningContext, path: str) -> bool:
    return not path or context.fs.stat(path).kind == "directory"


def _glob_pattern(text: str, context: RunningContext) -> GlobPattern:
    relative = relative_path(text, context.absolute_root)
    if not relative:
        raise ActionError("invalid_arguments", "The pattern is empty. For every file, use '**/*'.")
    return GlobPattern(relative)


class GrepInput(Input):
    pattern: str = Field(description="RE2 regex, within one line")
    path: VirtualPath = Field(default="", description="File or directory")
    glob: str = Field(default="", description="Such as *.py")
    literal: bool = False
    ignore_case: bool = False
    context_lines: int = Field(default=0, ge=0, le=100)
    files_only: bool = False
    include_ignored: bool = False
    encoding: EncodingName = ""
    cursor: str | None = None


class GrepOutput(SearchOutput):
    matches: list[dict[str, Any]]


@action()
def grep(params: GrepInput, context: RunningContext) -> GrepOutput:
    """Find lines in text files. Honours .gitignore."""
    question = (
        "grep",
        *params.model_dump(exclude={"cursor", "context_lines", "encoding"}).values(),
    )
    start = SearchPosition()
    if params.cursor:
        start = SearchPosition(
            *decode_cursor(params.cursor, question, str, int, int, int, int, int)
        )

    def cursor_at(position: SearchPosition) -> str:
        return encode_cursor(question, *position)

    pattern = LinePattern(params.pattern, literal=params.literal, ignore_case=params.ignore_case)
    wanted, descend = _file_filter(params, context)
    walk = Walk(
        context,
        params.path,
        after=start.path,
        include_ignored=params.include_ignored,
        descend=descend,
    )
    context_lines = 0 if params.files_only else params.context_lines
    lines = LineSearch(pattern, context_lines, context.deadline)
    report = MatchReport(pattern, context.max_chars, params.files_only)
    named = context.fs.stat(params.path) if params.path else None
    searcher = Grep(
        context,
        walk.contents,
        lines,
        cursor_at,
        files_only=params.files_only,
        encoding=params.encoding,
        is_one_file=named is not None and named.kind != "directory",
    )
    files: Iterable[Entry]
    if named and named.kind != "directory":
        files = [named.at(params.path)] if start.offset_line or not start.path else []
    else:
        below = (e for e in walk if e.kind == "file" and (wanted is None or wanted(e.path)))
        files = chain(_resumed_file(context, params.path, start), below)

    def found() -> Iterator[tuple[tuple[SearchPosition, dict[str, Any]], str]]:
        for position, hit in hits:
            match, shown_lines = report.add(position.path, hit)
            yield (position, match), shown_lines
        if walk.stopped_at:
            raise OutOfTime(cursor_at(SearchPosition(walk.stopped_at)))

    with closing(searcher.search(files, start)) as hits:
        items, text, cursor = fill_page(
            found(), lambda item: cursor_at(item[0]), report.room, report.max_matches
        )
    if not text and not params.cursor:
        text = _explain_no_matches(params, context, searcher, walk, named)
    matches = [match for _, match in items]
    return GrepOutput.model_construct(
        text=_incomplete_note(lines, walk) + (text or "No more matches."),
        image=None,
        unreadable=walk.contents.unreadable,
        matches=matches,
        paths=list(dict.fromkeys(match["path"] for match in matches)),
        next_cursor=cursor,
    )


def _resumed_file(context: RunningContext, root: str, start: SearchPosition) -> Iterator[Entry]:
    if start.offset_line and paths.is_within(start.path, root):
        with suppress(*VANISHED):
            yield context.fs.stat(start.path).at(start.path)


def _file_filter(
    params: GrepInput, context: RunningContext
) -> tuple[Callable[[str], bool] | None, Callable[[str], bool] | None]:
    """Return two predicates: which files to search, and which directories to enter.

    A glob without a slash matches at any depth. One with a slash is relative to `path` or the root.
    """
    if not params.glob:
        return None, None
    text = params.glob.removeprefix("!")
    text = text + "**" if text.endswith("/") else text if "/" in text else f"**/{text}"
    pattern = _glob_pattern(text, context)
    skip = len(params.path) + 1 if params.path else 0

    def either_way(test: Callable[[str], bool]) -> Callable[[str], bool]:
        return (lambda path: test(path[skip:]) or test(path)) if skip else test

    matches = either_way(pattern.matches)
    if params.glob.startswith("!"):
        return lambda path: not matches(path), None
    return matches, either_way(pattern.may_match_below)


def _explain_no_matches(
    params: GrepInput, context: RunningContext, searcher: Grep, walk: Walk, named: Entry | None
) -> str:
    count = searcher.files_searched
    text = f"No matches in {counted(count, 'file')}."
    is_one_file = named and named.kind == "file" and not walk.contents.unreadable
    if is_one_file and is_binary(
        context.fs.read(params.path, length=BINARY_SAMPLE), params.encoding
    ):
        text = "Not searched: this file is binary. read_stream gives its bytes."
    elif params.glob and not count:
        text = f"No file matches the glob {quoted(params.glob, 40)}.{_spelling_advice(params.glob)}"
    elif not params.literal and r"\|" in params.pattern:
        text += r" For alternatives write a|b, not a\|b."
    elif not params.literal and r"\n" in params.pattern:
        text += " A match cannot span lines."
    elif searcher.first_guess and not params.pattern.isascii():
        path, guess = searcher.first_guess
        text += f" {quoted(path, 40)} was read as {guess}. Pass encoding if that is wrong."
    return text + (_IGNORED_NOTE if walk.met_ignored else "")


def _incomplete_note(lines: LineSearch, walk: Walk) -> str:
    note = "[A very long line was searched in pieces]\n" if lines.split_a_line else ""
    if lines.gave_up_a_line:
        note = "[Out of time: a very long line was not searched to its end]\n"
    return _walk_note(walk) + note


def _walk_note(walk: Walk) -> str:
    note = refusal_note(walk.contents.unreadable)
    if walk.oversized_ignore_file:
        note += f"[Too large to apply in full: {quoted(walk.oversized_ignore_file, 40)}]\n"
    return note
