"""`glob` and `grep`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any

from pydantic import Field

from vfs_actions.actions.read import EncodingName
from vfs_actions.definition.action import action
from vfs_actions.definition.errors import quoted
from vfs_actions.definition.models import Input, Page, VirtualPath
from vfs_actions.definition.paths import stored_spelling
from vfs_actions.definition.running import RunningContext
from vfs_actions.documents.limits import BINARY
from vfs_actions.replies.pages import (
    OutOfTime,
    decode_cursor,
    encode_cursor,
    fill_page,
    out_of_time_note,
    refusal_note,
    room_for_items,
)
from vfs_actions.replies.wording import LISTED_IN_DATA, counted, shown
from vfs_actions.search.globs import Glob
from vfs_actions.search.grep import Grep, SearchPosition
from vfs_actions.search.lines import Hit, LineSearch, SpanSearch
from vfs_actions.search.patterns import LinePattern
from vfs_actions.search.report import MatchReport
from vfs_actions.search.stretches import Stretches
from vfs_actions.search.walk import VANISHED, Walk
from vfs_core import Entry, paths

_MAX_COUNTS_IN_DATA = 1000
_MAX_TALLIED = 10_000
_TALLY_SHOWN = 50
_FILES_NAMED = 3
# The more files of a remote store are read at once, the more of them share a request.
_REMOTE_BATCH = 2000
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
    pattern = Glob(params.pattern, context)
    skip = len(params.path) + 1 if params.path else 0
    root = stored_spelling(context.fs, paths.join(params.path, pattern.root))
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
        done = after
        try:
            for stretch in Stretches(context, walk, None if is_anywhere else question):
                for entry in pattern.among(stretch.entries, skip):
                    if (key := entry.sort_key) <= done:
                        continue
                    if (key[-1] == "/") == wants_directories:
                        yield entry, shown(key)
                    else:
                        passed_over[:] = [entry]
                done = stretch.last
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
            text += spelling_advice(params.pattern) or _depth_advice(params.pattern)
        text += _IGNORED_NOTE if walk.met_ignored else ""
    text = _walk_note(walk) + text
    return SearchOutput(
        text=text,
        paths=[entry.path for entry in entries],
        unreadable=walk.unreadable,
        next_cursor=cursor,
    )


def spelling_advice(pattern: str) -> str:
    if "\\" in pattern:
        return " Separate directories with /."
    if "[" in pattern and "[[]" not in pattern:
        return " [ab] matches a or b. For a bracket in a name, write [[]."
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


class GrepInput(Input):
    pattern: str = Field(description="RE2 regex")
    path: VirtualPath = Field(default="", description="File or directory")
    glob: str = Field(default="", description="Such as *.py")
    literal: bool = False
    ignore_case: bool = False
    whole_word: bool = False
    multiline: bool = Field(default=False, description="Matches span lines, and . matches \\n")
    context_lines: int = Field(default=0, ge=0, le=100)
    files_only: bool = False
    only_matching: bool = Field(default=False, description="Each match, not its line")
    count: bool = Field(default=False, description="Only counts. With only_matching, by text too")
    include_ignored: bool = False
    encoding: EncodingName = ""
    cursor: str | None = None


class GrepOutput(SearchOutput):
    matches: list[dict[str, Any]]
    #: The files of this page that were not searched to their end, each with the reason.
    not_searched: dict[str, str]


class CountOutput(GrepOutput):
    #: Including the pages before this one.
    total: int
    counts: dict[str, int]


@action()
def grep(params: GrepInput, context: RunningContext) -> GrepOutput:
    """Find or count lines in text files and documents. Honours .gitignore."""
    question = (
        "grep",
        params.model_dump(exclude={"cursor", "context_lines", "encoding"}, exclude_defaults=True),
    )
    start, total = SearchPosition(), 0
    if params.cursor:
        *place, total = decode_cursor(params.cursor, question, str, *[int] * 7)
        start = SearchPosition(*place)
    counts: Counter[str] = Counter()

    def cursor_at(position: SearchPosition) -> str:
        return encode_cursor(question, *position, total + counts.total())

    wanted, descend = file_filter(params.glob, params.path, context)
    walk = Walk(
        context,
        params.path,
        after=start.path,
        include_ignored=params.include_ignored,
        descend=descend,
    )
    lines = _line_search(params, context)
    named = context.fs.stat(params.path) if params.path else None
    searcher = Grep(
        context,
        walk,
        lines,
        cursor_at,
        files_only=params.files_only and not params.count,
        is_counting=params.count,
        encoding=params.encoding,
        is_one_file=named is not None and named.kind != "directory",
    )
    if walk.is_remote:
        walk.batch_size = _REMOTE_BATCH

    def found() -> Generator[tuple[SearchPosition, Hit], None, None]:
        if named and named.kind != "directory":
            if start.offset_line or not start.path:
                place = start if start.path == params.path else SearchPosition(params.path)
                yield from searcher.search_file(named.at(params.path), place)
            return
        if start.offset_line and paths.is_within(start.path, params.path):
            with suppress(*VANISHED):
                resumed = context.fs.stat(start.path).at(start.path)
                yield from searcher.search_file(resumed, start)
        is_pruned = descend is not None and "/" in params.glob
        stretches = Stretches(context, walk, params.glob if is_pruned else None)
        yield from searcher.search_tree(stretches, wanted)

    with closing(found()) as hits:
        if params.count:
            matches: list[dict[str, Any]] = []
            text, cursor = _counted(hits, params, counts, total)
        else:
            report = MatchReport(lines.pattern, context.max_chars, params.files_only, lines.by_line)
            matches, text, cursor = _page_of_matches(hits, report, cursor_at)
    if not text and not params.cursor:
        text = _explain_no_matches(params, searcher, walk)
    fields: dict[str, Any] = {
        "text": _incomplete_note(lines, walk, searcher) + (text or "No more matches."),
        "image": None,
        "unreadable": walk.unreadable,
        "not_searched": dict(islice(_not_searched(searcher), LISTED_IN_DATA)),
        "matches": matches,
        "paths": list(dict.fromkeys(match["path"] for match in matches)),
        "next_cursor": cursor,
    }
    if not params.count:
        return GrepOutput.model_construct(**fields)
    listed = dict(islice(counts.items(), _MAX_COUNTS_IN_DATA))
    fields |= {"paths": list(listed), "counts": listed, "total": total + counts.total()}
    return CountOutput.model_construct(**fields)


def _line_search(params: GrepInput, context: RunningContext) -> LineSearch:
    pattern = LinePattern(
        params.pattern,
        literal=params.literal,
        ignore_case=params.ignore_case,
        whole_word=params.whole_word,
        multiline=params.multiline,
    )
    shows_lines = not (params.files_only or params.count or params.only_matching)
    context_lines = params.context_lines if shows_lines else 0
    if params.only_matching or params.multiline:
        return SpanSearch(pattern, context_lines, context.deadline, params.only_matching)
    return LineSearch(pattern, context_lines, context.deadline)


def _page_of_matches(
    hits: Iterable[tuple[SearchPosition, Hit]],
    report: MatchReport,
    cursor_at: Callable[[SearchPosition], str],
) -> tuple[list[dict[str, Any]], str, str | None]:
    def formatted() -> Iterator[tuple[tuple[SearchPosition, dict[str, Any]], str]]:
        for position, hit in hits:
            match, shown_lines = report.add(position.path, hit)
            yield (position, match), shown_lines

    items, text, cursor = fill_page(
        formatted(), lambda item: cursor_at(item[0]), report.room, report.max_matches
    )
    return [match for _, match in items], text, cursor


def _counted(
    hits: Iterable[tuple[SearchPosition, Hit]], params: GrepInput, counts: Counter[str], before: int
) -> tuple[str, str | None]:
    """Count into `counts` until the deadline. The total comes first, however long the text is."""
    tally: Counter[bytes] = Counter()
    cursor = None
    try:
        for position, hit in hits:
            counts[position.path] += hit.weight
            if params.only_matching and (len(tally) < _MAX_TALLIED or hit.text[:200] in tally):
                tally[hit.text[:200]] += 1
    except OutOfTime as stop:
        cursor = stop.cursor
    total = before + counts.total()
    if not (total or cursor or params.cursor):
        return "", None
    noun = "hit" if params.only_matching or params.multiline else "matching line"
    lines = [f"{counted(total, noun)} {'so far' if cursor else 'in all'}."]
    if params.cursor:
        lines[0] += " Those found since the last page:"
    if tally:
        common = tally.most_common(_TALLY_SHOWN)
        is_exact = len(tally) < _MAX_TALLIED
        lines.append("By text:" if is_exact else f"By text, of the first {_MAX_TALLIED:,} texts:")
        lines += (f"{count}\t{shown(text.decode(errors='ignore'))}" for text, count in common)
        if others := counts.total() - sum(count for _, count in common):
            lines.append(f"{others}\t[all others]")
        lines.append("By file:")
    lines += (f"{count}\t{shown(path)}" for path, count in counts.items())
    return "\n".join(lines) + (out_of_time_note(cursor) if cursor else ""), cursor


def file_filter(
    wanted: str, root: str, context: RunningContext
) -> tuple[Callable[[str], bool] | None, Callable[[str], bool] | None]:
    """Return two predicates: which files to search, and which directories to enter.

    A glob without a slash matches at any depth. One with a slash is relative to `root` or the top.
    """
    if not wanted:
        return None, None
    text = wanted.removeprefix("!")
    text = text + "**" if text.endswith("/") else text if "/" in text else f"**/{text}"
    pattern = Glob(text, context)
    skip = len(root) + 1 if root else 0

    def either_way(test: Callable[[str], bool]) -> Callable[[str], bool]:
        return (lambda path: test(path[skip:]) or test(path)) if skip else test

    matches = either_way(pattern.matches)
    if wanted.startswith("!"):
        return lambda path: not matches(path), None
    return matches, either_way(pattern.may_match_below)


def _explain_no_matches(params: GrepInput, searcher: Grep, walk: Walk) -> str:
    text = f"No matches in {counted(searcher.files_met - len(searcher.skipped), 'file')}."
    if params.glob and not searcher.files_met:
        text = f"No file matches the glob {quoted(params.glob, 40)}.{spelling_advice(params.glob)}"
    elif not params.literal and r"\|" in params.pattern:
        text += r" For alternatives write a|b, not a\|b."
    elif not params.literal and r"\n" in params.pattern and not params.multiline:
        text += " To match across lines, set multiline."
    elif searcher.first_guess and not params.pattern.isascii():
        path, guess = searcher.first_guess
        text += f" {quoted(path, 40)} was read as {guess}. Pass encoding if that is wrong."
    return text + (_IGNORED_NOTE if walk.met_ignored else "")


def _not_searched(searcher: Grep) -> Iterator[tuple[str, str]]:
    """Yield paths and reasons. Plain binaries come last, since they seldom matter."""
    both = searcher.skipped | searcher.unfinished
    return iter(sorted(both.items(), key=lambda item: item[1] == BINARY))


def _files_note(label: str, reasons: dict[str, str]) -> str:
    """Return a line that names the first file for each of the first few reasons."""
    by_reason: dict[str, list[str]] = {}
    for path, reason in reasons.items():
        by_reason.setdefault(reason, []).append(path)
    parts, left = [], len(reasons)
    for reason in sorted(by_reason, key=BINARY.__eq__)[:_FILES_NAMED]:
        first, *others = by_reason[reason]
        parts.append(
            f"{quoted(first, 40)} ({reason})" + f" and {len(others):,} like it" * bool(others)
        )
        left -= 1 + len(others)
    return f"[{label}: {'; '.join(parts)}{f'; {left:,} more' * bool(left)}]\n" if parts else ""


def _incomplete_note(lines: LineSearch, walk: Walk, searcher: Grep) -> str:
    note = "[A very long line was searched in pieces]\n" if lines.split_a_line else ""
    if lines.gave_up_a_line:
        note = "[Out of time: a very long line was not searched to its end]\n"
    note += _files_note("Not searched", searcher.skipped)
    return _walk_note(walk) + note + _files_note("Not all searched", searcher.unfinished)


def _walk_note(walk: Walk) -> str:
    note = refusal_note(walk.unreadable)
    if walk.oversized_ignore_file:
        note += f"[Too large to apply in full: {quoted(walk.oversized_ignore_file, 40)}]\n"
    return note
