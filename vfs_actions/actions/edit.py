"""Actions that change a file's text."""

from __future__ import annotations

from collections.abc import Callable

from pydantic import Field

from vfs_actions.actions.changes import (
    TargetPath,
    Written,
    changed_since_read,
    file_path,
    suggesting_overwrite,
)
from vfs_actions.actions.read import EncodingName
from vfs_actions.definition.action import action
from vfs_actions.definition.errors import ActionError, quoted
from vfs_actions.definition.models import Input, VirtualPath
from vfs_actions.definition.paths import entry_at
from vfs_actions.definition.running import RunningContext
from vfs_actions.replies.wording import counted
from vfs_actions.text.decoding import Encoding, encoding_from_start
from vfs_actions.text.edits import Edit, EditedText, apply_edits
from vfs_actions.text.encoding import addition, encode_like
from vfs_core import ConflictError, Entry, Filesystem

#: Editing holds a file in memory several times over.
MAX_EDITED_BYTES = 64 << 20
_SAMPLE_BYTES = 1 << 20
_LINES_SHOWN = 10


class WriteFile(Input):
    path: TargetPath
    content: str
    overwrite: bool = False
    append: bool = False
    encoding: EncodingName = Field("", description="Default: the file's own, or UTF-8")
    if_version: str | None = Field(None, description="Write only if the file has this version")


@action(mutates=True, paged=False)
def write_file(params: WriteFile, context: RunningContext) -> Written:
    """Create a text file and its parent directories. An existing file needs overwrite or append;
    to change part of one, use edit_file."""
    path = file_path(params.path)
    if params.append and params.overwrite:
        raise ActionError("invalid_arguments", "Pass either overwrite or append, not both.")
    expected = params.if_version or None
    existing = None
    if params.overwrite or params.append or expected:
        existing = entry_at(context.fs, path)
    if expected and (existing is None or existing.version != expected):
        raise changed_since_read(path)
    used = Encoding(params.encoding)

    def encoded(old: bytes) -> bytes:
        nonlocal used
        data, used = (addition if params.append else encode_like)(
            old, params.content, params.encoding
        )
        return data

    if params.append and existing is not None and not expected:
        verb, entry = "Appended to", _append(context, path, encoded, existing, params.content)
    elif params.append:
        # Only a whole write can be conditional: on a version, or on there being no file.
        _check_size(path, existing.size if existing else 0, "append to with if_version")
        verb = "Appended to"
        entry = _update(context, path, lambda old: old + encoded(old), expected, b"")
    elif existing is not None:
        expected = expected or context.known_version(path)
        verb, entry = "Overwrote", _overwrite(context, path, encoded, existing, expected)
    else:
        with suggesting_overwrite(params.overwrite, ", or use edit_file"):
            content = encoded(b"")
            verb, entry = "Created", context.fs.write(path, content, overwrite=params.overwrite)
    if not params.append:
        context.note_version(path, entry.version)
    return Written(
        text=f"{verb} {quoted(path)} ({counted(entry.size, 'byte')}).{_guess_note(used)}",
        path=path,
        size=entry.size,
        version=entry.version,
    )


def _guess_note(encoding: Encoding) -> str:
    return f" Its encoding was taken to be {encoding}." if encoding.is_guess else ""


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
        # The encoding matters for this text, and nothing has shown it yet.
        start = _start_of(fs, path, existing.size, MAX_EDITED_BYTES)
    data = encoded(start)
    entry = fs.append(path, data)
    if entry.size == existing.size + len(data):
        context._transaction.appends[entry.version] = existing.version
        # The model's version stays stale if the file also holds another's change.
        is_known = context.known_version(path) == existing.version
        if is_known and fs.read(path, length=len(start)) == start:
            context.note_version(path, entry.version)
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
) -> Entry:
    fs = context.fs
    if expected not in (None, existing.version):
        raise changed_since_read(path)
    if existing.size <= MAX_EDITED_BYTES:
        return _update(context, path, encoded, expected)
    sample = _start_of(fs, path, existing.size, _SAMPLE_BYTES)
    try:
        return fs.write(
            path,
            encoded(sample),
            if_version=expected,
            visibility=fs.get_visibility(path) if fs.supports("visibility") else None,
            content_type=existing.content_type,
        )
    except ConflictError:
        raise changed_since_read(path) from None


class Replacement(Input):
    old_text: str
    new_text: str
    replace_all: bool = False


class EditFile(Input):
    path: VirtualPath
    edits: list[Replacement] = Field(min_length=1, max_length=1000)
    encoding: EncodingName = ""


class Edited(Written):
    replacements: int


@action(mutates=True, paged=False)
def edit_file(params: EditFile, context: RunningContext) -> Edited:
    """Replace exact text in a file. Each old_text must match once, without line numbers, unless
    replace_all. Edits apply in order, all or none."""
    path = params.path
    edits = [Edit(edit.old_text, edit.new_text, edit.replace_all) for edit in params.edits]
    latest: list[EditedText] = []  # `fs.update` calls `edited` again after a race.

    def edited(old: bytes) -> bytes:
        latest[:] = [apply_edits(old, edits, params.encoding)]
        return latest[0].data

    _check_size(path, context.fs.stat(path).size, "edit")
    entry = _update(context, path, edited, None)
    lines = list(dict.fromkeys(latest[0].lines))
    where = ", ".join(map(str, lines[:_LINES_SHOWN])) + ", ..." * (len(lines) > _LINES_SHOWN)
    replacements = latest[0].replacements
    start = "at line" if replacements == 1 else "starting at line" + "s" * (len(lines) > 1)
    return Edited(
        text=f"Edited {quoted(path)}: {counted(replacements, 'replacement')} {start} {where}."
        + _guess_note(latest[0].encoding),
        path=path,
        size=entry.size,
        version=entry.version,
        replacements=replacements,
    )


def _update(
    context: RunningContext,
    path: str,
    change: Callable[[bytes], bytes],
    expected: str | None,
    default: bytes | None = None,
) -> Entry:
    """Call `fs.update`. With `expected`, any other version of the file is a conflict."""
    known = context.known_version(path)
    changed_from = None

    def checked(old: bytes) -> bytes:
        nonlocal changed_from
        if expected or known:
            # The write succeeds only if the file has not changed since `old` was read, and then
            # this is the version of `old`.
            entry = entry_at(context.fs, path)
            changed_from = entry.version if entry else None
            if expected not in (None, changed_from):
                raise changed_since_read(path)
        return change(old)

    entry = context.fs.update(path, checked, default=default)
    # Keep the stale version if the file also holds another's change that the model has not seen.
    if known is not None and known == changed_from:
        context.note_version(path, entry.version)
    return entry


def _check_size(path: str, size: int, change: str) -> None:
    if size > MAX_EDITED_BYTES:
        raise ActionError(
            "limit",
            f"{quoted(path)} is over {MAX_EDITED_BYTES >> 20} MiB, too large to {change}."
            " Write to a new file instead.",
            [path],
        )
