"""Unified diffs for reading: of decoded text, and of one path in two filesystems."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from vfs_actions.definition.moves import carried_to, moves_in, summarised
from vfs_actions.definition.paths import entry_at
from vfs_actions.replies.wording import shown
from vfs_actions.text.decoding import (
    BINARY_SAMPLE,
    Decoded,
    decode,
    encoding_from_start,
    is_binary,
    line_end_of,
    with_plain_line_ends,
)
from vfs_core import Change, Entry, Filesystem, NotFoundError
from vfs_core._support.differ import MAX_DIFF_BYTES as MAX_DIFF_BYTES
from vfs_core._support.differ import Difference, differences
from vfs_core._support.differ import is_too_large as is_too_large

_CONTEXT = 3
_LINE_END_NAMES = {"\n": "LF", "\r\n": "CRLF", "\r": "CR", None: "LF"}


def for_reading(changes: Sequence[Change]) -> list[tuple[Change, str | None]]:
    """Return the changes that a person needs to see, each with the `was` for `describe_change`.

    A file that is changed inside a moved directory is listed as deleted and added. Here the two
    become one change.
    """
    moves = moves_in(changes)
    brief = summarised(changes)
    added = {c.path for c in brief if c.kind == "added" and c.entry_kind == "file"}
    gone = (c.path for c in brief if c.kind == "deleted" and c.entry_kind == "file")
    was = {new: old for old in gone if (new := carried_to(old, moves)) in added}
    paired = set(was.values())
    return [
        (change, was.get(change.path) if change.kind == "added" else None)
        for change in brief
        if not (change.kind == "deleted" and change.path in paired)
    ]


def describe_change(
    old: Filesystem | None,
    new: Filesystem,
    change: Change,
    encoding: str = "",
    was: str | None = None,
) -> str:
    """Return a unified diff, or a one-line summary if none is possible. Links are not followed.

    `encoding` takes the place of any guess. `was` is the file's path in `old`, if it had another.
    """
    path = change.path
    if change.to is not None:
        return f"{diff_header(path, change.to)}[moved]\n"
    is_new = change.kind == "added" and was is None
    before = entry_at(old, was or path, follow_links=False) if old and not is_new else None
    after = None if change.kind == "deleted" else entry_at(new, path, follow_links=False)
    entries = [entry for entry in (before, after) if entry]
    if not entries:
        return ""
    header = diff_header((was or path) if before else None, path if after else None)
    header += "" if was is None else "[moved]\n"
    if any(entry.kind != "file" for entry in entries):
        return f"{header}[{_kind(old, before)} -> {_kind(new, after)}]\n"
    if any(entry.size > MAX_DIFF_BYTES for entry in entries):
        sizes = (entry.size if entry else 0 for entry in (before, after))
        return header + _summary("too large to compare", *sizes)
    try:
        contents = _content(old, before), _content(new, after)
    except NotFoundError:
        return f"{header}[changed since, and no copy was kept]\n"
    body = "" if contents[0] == contents[1] else "".join(_diff_lines(*contents, encoding))
    if before and after and before.mode and after.mode and before.mode != after.mode:
        return f"{header}[mode {before.mode:o} -> {after.mode:o}]\n{body}"
    return header + (body or "[same content]\n")


def describe_append(new: Filesystem, path: str, old_size: int) -> str:
    """Show what follows the first `old_size` bytes of a file, without reading those."""
    entry, start = new.read_with_entry(path, length=BINARY_SAMPLE)
    header = diff_header(path, path) + _summary("appended", old_size, entry.size)
    added = new.read(path, offset=old_size, length=MAX_DIFF_BYTES + 1)
    encoding = encoding_from_start(start)
    return header + "".join(_diff_lines(None, added, encoding.name if encoding else ""))


def _content(fs: Filesystem | None, entry: Entry | None) -> bytes | None:
    return fs.read(entry.path, length=MAX_DIFF_BYTES + 1) if fs and entry else None


def _kind(fs: Filesystem | None, entry: Entry | None) -> str:
    if fs is None or entry is None:
        return "nothing"
    if entry.kind == "symlink":
        target = fs.read_link(entry.path)
        # An absolute target would reveal a path on the host.
        return "link" if target.startswith("/") else f"link to {target!r}"
    return entry.kind


def diff_header(old_path: str | None, new_path: str | None) -> str:
    old = "/dev/null" if old_path is None else shown(f"a/{old_path}")
    new = "/dev/null" if new_path is None else shown(f"b/{new_path}")
    return f"--- {old}\n+++ {new}\n"


def _summary(kind: str, old_size: int, new_size: int) -> str:
    return f"[{kind}: {old_size:,} -> {new_size:,} bytes]\n"


def _diff_lines(old: bytes | None, new: bytes | None, encoding: str) -> Iterator[str]:
    old, new = old or b"", new or b""
    if any(is_binary(data, encoding, forced=False) for data in (old, new)):
        yield _summary("binary file", len(old), len(new))
        return
    if is_too_large(old) or is_too_large(new):
        yield _summary("too large to compare", len(old), len(new))
        return
    before, after = (decode(data, encoding, forced=False) for data in (old, new))
    if after.encoding.name in before.encoding.rivals:
        # Two guesses for one file would show changes in lines that are the same.
        before = decode(old, after.encoding.name)
    elif before.encoding.name in after.encoding.rivals:
        after = decode(new, before.encoding.name)
    old_lines, new_lines = (split_lines(with_plain_line_ends(d.text)) for d in (before, after))
    for guess in dict.fromkeys(str(d.encoding) for d in (before, after) if d.encoding.is_guess):
        yield f"[read as {guess}]\n"
    if old and new and _style(before) != _style(after):
        yield f"[saved as {_style(after)}; was {_style(before)}]\n"
    elif old_lines == new_lines and (before.is_damaged or after.is_damaged):
        yield "[only invalid bytes or line ends differ]\n"
    elif old_lines == new_lines:
        yield "[only line ends differ]\n" if old_lines else "[empty file]\n"
    yield from hunks(old_lines, new_lines)


def hunks(old_lines: list[str], new_lines: list[str]) -> Iterator[str]:
    """Yield the lines of a unified diff, without its header, for two results of `split_lines`."""
    hunk: list[Difference] = []
    for difference in differences(old_lines, new_lines):
        if hunk and difference.old_start - hunk[-1].old_end > 2 * _CONTEXT:
            yield from _hunk(old_lines, new_lines, hunk)
            hunk = []
        hunk.append(difference)
    if hunk:
        yield from _hunk(old_lines, new_lines, hunk)


def _style(saved: Decoded) -> str:
    mark = " with BOM" if saved.encoding.bom else ""
    return f"{saved.encoding.name}{mark}, {_LINE_END_NAMES[line_end_of(saved.text)]}"


def split_lines(text: str) -> list[str]:
    """Split `text` into lines without ends. An unterminated last line gets diff's usual note."""
    lines = text.split("\n")
    if last := lines.pop():
        lines.append(last + "\n\\ No newline at end of file")
    return lines


def _hunk(old: list[str], new: list[str], found: list[Difference]) -> Iterator[str]:
    first, last = found[0], found[-1]
    lead, trail = min(_CONTEXT, first.old_start), min(_CONTEXT, len(old) - last.old_end)
    old_range = _range(first.old_start - lead, last.old_end + trail)
    new_range = _range(first.new_start - lead, last.new_end + trail)
    yield f"@@ -{old_range} +{new_range} @@\n"
    done = first.old_start - lead
    for old_start, old_end, new_start, new_end in found:
        yield from (f" {line}\n" for line in old[done:old_start])
        yield from (f"-{line}\n" for line in old[old_start:old_end])
        yield from (f"+{line}\n" for line in new[new_start:new_end])
        done = old_end
    yield from (f" {line}\n" for line in old[done : done + trail])


def _range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"
