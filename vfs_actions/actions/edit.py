"""Actions that change a file's text."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from pydantic import Field, model_validator

from vfs_actions.actions import rewriting
from vfs_actions.actions.changes import (
    TargetPath,
    Written,
    changed_since_read,
    check_unchanged,
    file_path,
    last_seen,
    suggesting_overwrite,
)
from vfs_actions.actions.read import EncodingName
from vfs_actions.actions.rewriting import (
    Rewritten,
    check_size,
    guess_note,
    refuse_converted,
    rewrite,
    rewrite_text,
)
from vfs_actions.definition.action import action
from vfs_actions.definition.errors import ActionError, advice, quoted
from vfs_actions.definition.models import Input, VirtualPath
from vfs_actions.definition.paths import entry_at
from vfs_actions.definition.running import RunningContext
from vfs_actions.definition.seen import ALL_LINES, Lines, Seen, digest_of, unread
from vfs_actions.documents.kinds import kind_of
from vfs_actions.replies.wording import counted
from vfs_actions.text.decoding import Encoding, decode, encoding_from_start, is_binary
from vfs_actions.text.edits import EditableText, TextEdit, line_ends_advice
from vfs_actions.text.encoding import addition, encode_like
from vfs_core import ConflictError, Entry, Filesystem

_SAMPLE_BYTES = 1 << 20
_LINES_SHOWN = 10
_NOT_TEXT = (".pdf", ".docx", ".xlsx", ".pptx", ".zip", ".gz")


class WriteFile(Input):
    path: TargetPath
    content: str
    overwrite: bool = False
    append: bool = False
    encoding: EncodingName = Field("", description="Default: the file's own, or UTF-8")
    if_version: str | None = Field(None, description="Write only if the file has this version")


@action(mutates=True, paged=False)
def write_file(params: WriteFile, context: RunningContext) -> Written:
    """Create a text file and its parent directories. An existing file needs overwrite or append.
    To change part of one, use edit_file."""
    path = file_path(params.path)
    if params.append and params.overwrite:
        raise ActionError("invalid_arguments", "Pass either overwrite or append, not both.")
    expected = params.if_version or None
    existing = None
    if params.overwrite or params.append or expected:
        existing = entry_at(context.fs, path)
    if existing is not None and existing.size:
        refuse_converted(context, path, params.encoding)
    seen = last_seen(context, path) if existing else None
    if seen is not None and (expected == seen or not (expected or params.append)):
        expected = context.known_version(path)
    if expected and (existing is None or existing.version != expected):
        raise changed_since_read(path)
    used, replaced, data = Encoding(params.encoding), b"", b""

    def encoded(old: bytes) -> bytes:
        nonlocal used, replaced, data
        encode = addition if params.append else encode_like
        # A file stored with `Content-Encoding: gzip` is not an archive, so it may be overwritten.
        is_packed = existing and kind_of(old) == "gzip" and "content-encoding" in existing.headers
        like = b"" if is_packed and not params.append else old
        replaced, (data, used) = old, encode(like, params.content, params.encoding)
        return data

    note = ""
    if params.append and existing is not None and not params.content:
        return _unchanged(path, existing, "the content is empty.")
    if params.append and existing is not None and not expected:
        verb, entry = "Appended to", _append(context, path, encoded, existing, params.content)
    elif params.append:
        # Only a whole write can be conditional: on a version, or on there being no file.
        check_size(path, existing.size if existing else 0, "append to with if_version")
        verb = "Appended to"
        entry, _ = rewrite(context, path, lambda old: old + encoded(old), expected, default=b"")
    elif existing is not None:
        verb = "Overwrote"
        entry, has_changed = _overwrite(context, path, encoded, existing, expected)
        if not has_changed:
            hint = line_ends_advice() * (b"\r" in data or "\r" in params.content)
            return _unchanged(path, entry, f"it already holds this content.{hint}")
        # With `if_version` and no note, the file was read in another context. Assume that all of it
        # was.
        lines = seen.lines if seen is not None else ALL_LINES if expected else ()
        note = _unread_note(replaced, existing.size, lines)
    else:
        with suggesting_overwrite(params.overwrite, advice(", or use {edit_file}")):
            content = encoded(b"")
            verb, entry = "Created", context.fs.write(path, content, overwrite=params.overwrite)
    if path.lower().endswith(_NOT_TEXT) and kind_of(data) is None:
        note += " It holds plain text, so programs will not open it as the format in its name."
    if not params.append:
        context.note_version(path, Seen.of(entry.version, digest_of(data)))
    return Written(
        text=f"{verb} {quoted(path)} ({counted(entry.size, 'byte')}).{guess_note(used)}{note}",
        path=path,
        size=entry.size,
        version=entry.version,
    )


def _unchanged(path: str, entry: Entry, why: str) -> Written:
    text = f"Nothing changed in {quoted(path)}: {why}"
    return Written(text=text, path=path, size=entry.size, version=entry.version)


def _unread_note(old: bytes, size: int, lines: Lines) -> str:
    """Say how much of an overwritten file the model never read. `old` may be only its start."""
    if lines == ALL_LINES or not size:
        return ""
    if len(old) < size or is_binary(old):
        lost = f"{'most' if lines else 'any'} of the {counted(size, 'byte')}"
    else:
        text = decode(old).text
        total = text.count("\n" if "\n" in text else "\r", 0, -1) + 1
        if not (count := unread(lines, total)):
            return ""
        lost = f"{count:,} of the {counted(total, 'line')}"
    way_back = advice(" If that was a mistake, {undo} restores it.")
    return f" You had not read {lost} that it held.{way_back}"


def _append(
    context: RunningContext,
    path: str,
    encoded: Callable[[bytes], bytes],
    existing: Entry,
    content: str,
) -> Entry:
    fs = context.fs
    start = _start_of(fs, path, existing.size, _SAMPLE_BYTES)
    if len(start) < existing.size and start.isascii() and not content.isascii():
        # The new text is not ASCII but the sample is, so read on to learn the file's encoding.
        start = _start_of(fs, path, existing.size, rewriting.MAX_EDITED_BYTES)
    data = encoded(start)
    is_known = context.known_version(path) == existing.version
    entry = fs.append(path, data)
    if entry.size == existing.size + len(data):
        context._transaction.appends[entry.version] = existing.version
        # Note the new version only if the model had read the old one, and nobody has replaced it.
        if is_known and fs.read(path, length=len(start)) == start:
            seen = last_seen(context, path) or Seen()
            digest = digest_of(start + data) if len(start) == existing.size else ""
            context.note_version(path, Seen.of(entry.version, digest, seen.lines))
    return entry


def _start_of(fs: Filesystem, path: str, size: int, limit: int) -> bytes:
    """Return about `limit` bytes of a file of `size`, from which to tell how its text is stored."""
    # UTF-16 or UTF-32 that ends inside a character must do so in the sample too.
    sample = fs.read(path, length=limit + size % 4)
    if len(sample) >= size or ((encoding := encoding_from_start(sample)) and encoding.is_wide):
        return sample
    return sample if 0 in sample else sample[: sample.rfind(b"\n") + 1] or sample


def _overwrite(
    context: RunningContext,
    path: str,
    encoded: Callable[[bytes], bytes],
    existing: Entry,
    expected: str | None,
) -> tuple[Entry, bool]:
    fs = context.fs
    if existing.size <= rewriting.MAX_EDITED_BYTES:
        return rewrite(context, path, encoded, expected)
    sample = _start_of(fs, path, existing.size, _SAMPLE_BYTES)
    try:
        entry = fs.write(
            path,
            encoded(sample),
            if_version=expected,
            visibility=fs.get_visibility(path) if fs.supports("visibility") else None,
            content_type=existing.content_type,
            metadata=existing.metadata,
            headers=existing.headers,
        )
    except ConflictError:
        raise changed_since_read(path) from None
    return entry, True


class Replacement(Input):
    old_text: str = ""
    new_text: str
    replace_all: bool = False
    insert_line: int | None = Field(
        None, description="Insert after this line instead; 0 is the top"
    )

    @model_validator(mode="after")
    def _one_kind(self) -> Replacement:
        if self.insert_line is None and "old_text" not in self.model_fields_set:
            raise ValueError("give old_text, or insert_line")
        if self.insert_line is not None and self.old_text:
            raise ValueError("give either old_text or insert_line, not both")
        return self


class EditFile(Input):
    path: VirtualPath
    edits: list[Replacement] = Field(default=[], max_length=1000)
    line_ends: Literal["lf", "crlf"] | None = Field(None, description="Only to convert them all")
    encoding: EncodingName = ""

    @model_validator(mode="after")
    def _has_work(self) -> EditFile:
        if not (self.edits or self.line_ends):
            raise ValueError("give at least one item in 'edits'")
        return self


class Edited(Written):
    replacements: int


@action(mutates=True, paged=False)
def edit_file(params: EditFile, context: RunningContext) -> Edited:
    """Replace exact text in a file, or insert lines. Each old_text must match once, without line
    numbers, unless replace_all. Edits apply in order, all or none."""
    path = params.path
    edits = [TextEdit(e.old_text, e.new_text, e.replace_all, e.insert_line) for e in params.edits]
    insertions = sum(edit.insert_line is not None for edit in edits)

    def change(text: EditableText) -> int:
        count = text._apply(edits)
        if params.line_ends:
            text.set_line_ends(params.line_ends)
        return count

    # A line number is right only for the version that the model read, so require that version.
    expected = check_unchanged(context, path) if insertions else None
    done = rewrite_text(context, path, change, params.encoding, expected)
    if done.has_changed:
        text = f"Edited {quoted(path)}: {_summary(done, insertions, params.line_ends)}."
        text += guess_note(done.text.encoding)
    else:
        text = f"Nothing changed in {quoted(path)}: {_why_unchanged(edits, params.line_ends)}"
    return Edited(
        text=text,
        path=path,
        size=done.entry.size,
        version=done.entry.version,
        replacements=done.result * done.has_changed,
    )


def _summary(done: Rewritten[int], insertions: int, line_ends: str | None) -> str:
    counts = (done.result - insertions, "replacement"), (insertions, "insertion")
    parts = []
    if lines := list(dict.fromkeys(done.text.lines_changed)):
        what = " and ".join(counted(*each) for each in counts if each[0])
        where = ", ".join(map(str, lines[:_LINES_SHOWN])) + ", ..." * (len(lines) > _LINES_SHOWN)
        start = "at line" if done.result == 1 else "starting at line" + "s" * (len(lines) > 1)
        parts.append(f"{what} {start} {where}")
    if line_ends:
        parts.append(f"every line end is now {line_ends.upper()}")
    return "; ".join(parts)


def _why_unchanged(edits: list[TextEdit], line_ends: str | None) -> str:
    if line_ends and not edits:
        return f"it has no line end other than {line_ends.upper()}."
    if any("\r" in edit.old_text + edit.new_text for edit in edits):
        return "an edit keeps the file's line ends." + line_ends_advice()
    return "the new text is the same as the old."
