"""Error messages that tell a model what to do next."""

from __future__ import annotations

import difflib
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice

from vfs_actions.definition.errors import ActionError, advice, listed, quoted
from vfs_actions.definition.paths import entry_at
from vfs_core import (
    ConflictError,
    Filesystem,
    IncompleteError,
    NotFoundError,
    StorageError,
    VFSError,
    paths,
)
from vfs_core.errors import RevisionNotFoundError

_ENTRIES_SEARCHED = 5000
_SECONDS_SEARCHED = 0.25
_LEVELS_SEARCHED = 8
_CAUSES_LISTED = 10
_SKIPPED_DIRECTORIES = ("node_modules", ".venv", "__pycache__")

_ADVICE = {
    "already_exists": "Choose another name.",
    "is_directory": "Name a file; {list_contents} shows what is inside.",
    "not_directory": "Check each part of the path with {stat}.",
    "access_denied": "Trying again will not help.",
    "conflict": "Read it again before you change it.",
}


def explain(error: VFSError, fs: Filesystem | None) -> ActionError:
    """Convert a storage error into an `ActionError` with advice.

    `fs` is searched for the path that was meant, so it must hide what the model may not see.
    """
    if isinstance(error, IncompleteError):
        # Its own reason says that all else was done, but a call that fails is put back.
        message = f"The call failed, because it could not handle {with_causes(error)}."
        return ActionError(error.code, message, error.paths)
    named = error.paths if isinstance(error, ConflictError) else ()
    if not named and error.path is not None:
        named = (error.path,)
    message = error.reason
    if "_" not in message.partition(" ")[0]:  # Do not capitalise an argument's name.
        message = message[:1].upper() + message[1:]
    if named:
        message += f": {listed(named)}"
    if "\n" not in message and not message.endswith((".", "?")):
        message += "."
    hint = advice(_ADVICE.get(error.code, "")) if named else None
    if mergeable := isinstance(error, ConflictError) and error.mergeable:
        hint = "The changes do not overlap, so merging would succeed."
    elif isinstance(error, StorageError) and error.retryable:
        hint = "Try again."
    elif error.code == "invalid_path" and error.path and error.path.startswith("/"):
        hint = f"Try {quoted(error.path.lstrip('/'))}."
    elif isinstance(error, RevisionNotFoundError):
        hint = advice("{list_revisions} shows their ids.")
    elif isinstance(error, NotFoundError) and error.path and fs is not None:
        with suppress(VFSError):
            hint = _where_to_look(fs, error.path)
    elif error.code == "not_directory" and error.path and fs is not None:
        with suppress(VFSError):
            hint = _file_in_the_way(fs, error.path) or hint
    return ActionError(error.code, f"{message} {hint}" if hint else message, named, mergeable)


def with_causes(error: IncompleteError) -> str:
    """List the first few paths that were left out, each with its cause."""
    first = list(islice(error.causes.items(), _CAUSES_LISTED))
    others = len(error.causes) - len(first)
    text = ", ".join(f"{quoted(path)} ({cause})" for path, cause in first)
    return f"{text} and {others:,} more" if others else text


def no_such_action(name: str, allowed: Collection[str], is_built_in: bool) -> ActionError:
    """Build the error for an action that is not among those `allowed`."""
    available = f"Available: {', '.join(allowed)}."
    if is_built_in:
        return ActionError("not_enabled", f"{name} is not enabled here. {available}")
    meant = nearest(name, allowed)
    hint = f"Did you mean {meant}?" if meant else available
    return ActionError("unknown_action", f"There is no action {quoted(name, 60)}. {hint}")


def nearest(name: str, candidates: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the candidate that `name` is most likely a typo of, if any is close."""
    by_folded = {candidate.casefold(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name[:255].casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def _file_in_the_way(fs: Filesystem, path: str) -> str | None:
    for candidate in islice((path, *paths.ancestors(path)), _LEVELS_SEARCHED):
        if entry := entry_at(fs, candidate):
            is_file = entry.kind == "file"
            return f"{quoted(candidate)} is a file, so nothing is inside it." if is_file else None
    return None


def _where_to_look(fs: Filesystem, path: str) -> str | None:
    if (entry := entry_at(fs, path, follow_links=False)) is not None:
        return "It is a link to nothing." if entry.kind == "symlink" else None
    names = [name for name in path.replace("\\", "/").split("/") if name] or [path]
    meant = _nearest_path(fs, names)
    if meant is None or paths.name_of(meant).casefold() != names[-1].casefold():
        meant = _same_name_elsewhere(fs, names[-1], path) or meant
    if meant:
        return f"Did you mean {quoted(meant)}?"
    return advice(
        "Find it with {glob} or {list_contents}.",
        "Find it with {glob}.",
        "Find it with {list_contents}.",
    )


def _nearest_path(fs: Filesystem, names: list[str]) -> str | None:
    """Return the path reached by taking the most similar name at each level."""
    reached = ""
    for depth, name in enumerate(names, 1):
        is_last = depth == len(names)
        entries = islice(fs.list_contents(reached, details=False), _ENTRIES_SEARCHED)
        choices = [entry.name for entry in entries if is_last or entry.kind == "directory"]
        found = name if not is_last and name in choices else nearest(name, choices, 0.75)
        if found is None:
            return None
        reached = paths.join(reached, found)
    return reached


def _same_name_elsewhere(fs: Filesystem, name: str, path: str) -> str | None:
    """Search briefly for an entry called `name` in another directory."""
    found = list(islice((p for p in _some_paths(fs) if paths.name_of(p) == name and p != path), 50))
    return nearest(path, found) or min(found, key=len, default=None)


def _some_paths(fs: Filesystem) -> Iterator[str]:
    deadline = time.monotonic() + _SECONDS_SEARCHED
    entries = fs.list_contents(
        recursive=True,
        details=False,
        descend=lambda d: paths.name_of(d) not in _SKIPPED_DIRECTORIES,
    )
    for entry in islice(entries, _ENTRIES_SEARCHED):
        yield entry.path
        if time.monotonic() > deadline:
            return
