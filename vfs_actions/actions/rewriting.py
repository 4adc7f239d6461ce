"""Replacing a file with a function of its text, for every action that edits, and for hosts' own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from vfs_actions.actions.changes import changed_since_read, last_seen
from vfs_actions.definition.errors import ActionError, quoted
from vfs_actions.definition.paths import entry_at
from vfs_actions.definition.running import RunningContext
from vfs_actions.definition.seen import ALL_LINES, Seen, digest_of, shifted
from vfs_actions.text.decoding import Encoding, encoding_name
from vfs_actions.text.edits import EditableText, shared_length
from vfs_actions.text.encoding import TextError
from vfs_core import ConfigError, Entry

#: Editing holds a file in memory several times over.
MAX_EDITED_BYTES = 64 << 20

_Result = TypeVar("_Result")


def edit_text(
    context: RunningContext,
    path: str,
    change: Callable[[EditableText], object],
    *,
    encoding: str = "",
) -> bool:
    """Edit the file `path` as `edit_file` does, from inside an action that `mutates`.

    The file keeps its encoding, byte order mark, line ends and mode. If the model was up to date on
    it, it still is.

    Args:
        context: The context that the action was given.
        change: Edits the `EditableText` in place. If someone else writes the file meanwhile, it is
            called again with their text.
        encoding: The file's encoding, to correct a guess.

    Returns:
        Whether the file changed. If not, nothing was written.

    Raises:
        ActionError: The file is over 64 MiB.
        VFSError: It is missing, protected or not text, or it cannot take the change.
    """
    try:
        encoding = encoding and encoding_name(encoding)
    except ValueError as error:
        raise ConfigError(f"{encoding!r} is {error}") from None
    return rewrite_text(context, path, change, encoding).has_changed


@dataclass(frozen=True)
class Rewritten(Generic[_Result]):
    entry: Entry
    has_changed: bool
    text: EditableText
    #: What the function that changed the text returned.
    result: _Result


def rewrite_text(
    context: RunningContext,
    path: str,
    change: Callable[[EditableText], _Result],
    encoding: str = "",
    expected: str | None = None,
) -> Rewritten[_Result]:
    latest: list[tuple[EditableText, _Result]] = []  # `fs.update` starts again after a race.

    def edited(old: bytes) -> bytes:
        text = EditableText(old, encoding)
        latest[:] = [(text, change(text))]
        return text.to_bytes()

    check_size(path, context.fs.stat(path).size, "edit")
    refuse_converted(context, path, encoding)
    return Rewritten(*rewrite(context, path, edited, expected), *latest[0])


class _Unchanged(Exception):
    """Leaves `fs.update` without a write."""


def rewrite(
    context: RunningContext,
    path: str,
    change: Callable[[bytes], bytes],
    expected: str | None,
    default: bytes | None = None,
) -> tuple[Entry, bool]:
    """Call `fs.update`. With `expected`, any other version of the file is a conflict.

    Return the file's entry, and whether it changed.
    """
    seen = last_seen(context, path)
    is_up_to_date, old, new = False, b"", b""

    def checked(data: bytes) -> bytes:
        nonlocal is_up_to_date, old, new
        is_up_to_date = bool(seen and seen.digest and seen.digest == digest_of(data))
        if expected or (seen and not is_up_to_date):
            # The write succeeds only if the file has not changed since `data` was read, and then
            # this is the version of `data`.
            entry = entry_at(context.fs, path)
            version = entry.version if entry else None
            is_up_to_date = is_up_to_date or seen == version
            if expected not in (None, version):
                raise changed_since_read(path)
        old, new = data, change(data)
        if new == old and default is None:
            raise _Unchanged
        return new

    try:
        entry = context.fs.update(path, checked, default=default)
    except _Unchanged:
        return context.fs.stat(path), False
    # If the file also holds someone else's change that the model has not read, it stays stale.
    if seen is not None and is_up_to_date:
        context.note_version(path, after_edit(seen, entry.version, old, new))
    return entry, True


def after_edit(seen: Seen, version: str, old: bytes, new: bytes) -> Seen:
    """Return what the model has seen of a file, once it has changed `old` to `new`."""
    lines = seen.lines
    if lines != ALL_LINES and (added := new.count(b"\n") - old.count(b"\n")):
        lines = shifted(lines, old.count(b"\n", 0, shared_length(old, new)) + 1, added)
    return Seen.of(version, digest_of(new), lines)


def check_size(path: str, size: int, change: str) -> None:
    if size > MAX_EDITED_BYTES:
        raise ActionError(
            "limit",
            f"{quoted(path)} is over {MAX_EDITED_BYTES >> 20} MiB, too large to {change}."
            " Write to a new file instead.",
            [path],
        )


def refuse_converted(context: RunningContext, path: str, encoding: str) -> None:
    """Raise if the model reads `path` through a converter, since an edit would ruin the file."""
    if context.converter_for(path) and not encoding:
        raise TextError(
            "This file is shown through a converter, so it cannot be edited as text. If its source"
            " is text, pass an encoding to read and edit that."
        )


def guess_note(encoding: Encoding) -> str:
    return f" Its encoding was taken to be {encoding}." if encoding.is_guess else ""
