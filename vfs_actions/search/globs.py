"""A model's glob, which also matches the names that it was copied from."""

from __future__ import annotations

import string
from contextlib import suppress
from functools import partial
from itertools import takewhile
from unicodedata import normalize

from vfs_actions.definition.errors import ActionError
from vfs_actions.definition.paths import relative_path, spellings
from vfs_actions.definition.running import RunningContext
from vfs_core import Entry, GlobPattern, LimitError

# No other character composes to one of these, as the Kelvin sign does to K.
_PLAIN = frozenset(string.ascii_letters + string.digits + "._-") - {"K"}
_composed = partial(normalize, "NFC")


def _ending(pattern: str) -> str:
    """Return plain text that every match ends with."""
    plain = "".join(takewhile(_PLAIN.__contains__, reversed(pattern.rstrip("/"))))[::-1]
    # A last name of `.` or `..` is not in the paths that match.
    return plain if plain.strip(".") else ""


class Glob:
    """As `GlobPattern`, but `[slug]` also matches itself, and `é` either of its Unicode forms."""

    def __init__(self, text: str, context: RunningContext) -> None:
        relative = relative_path(text, context.absolute_root)
        if not relative:
            message = "The pattern is empty. For every file, use '**/*'."
            raise ActionError("invalid_arguments", message)
        first = GlobPattern(relative)
        others = {_composed(each) for each in spellings(relative)}
        others |= {each.replace("[", "[[]") for each in others}
        self._patterns = [first]
        for other in others - {relative}:
            with suppress(LimitError):
                self._patterns.append(GlobPattern(other))
        #: The deepest directory that every match is below, as the model spelled it.
        self.root = first.root
        self._endings = tuple({_ending(each) for each in (relative, *others)})
        self._ending_decides = relative == "**/*" + _ending(relative)

    def among(self, entries: list[Entry], skip: int) -> list[Entry]:
        """Return the entries, of any kind, that match without their first `skip` characters."""
        endings, matches = self._endings, self.matches
        likely = [entry for entry in entries if entry.path.endswith(endings)]
        if self._ending_decides:
            return likely
        return [entry for entry in likely if matches(entry.path[skip:], True)]

    def matches(self, path: str, is_directory: bool = False) -> bool:
        for pattern in self._patterns:
            if pattern.matches(path, is_directory):
                return True
        return (
            not path.isascii()
            and path != (other := _composed(path))
            and self.matches(other, is_directory)
        )

    def may_match_below(self, directory: str) -> bool:
        forms = {directory, _composed(directory)}
        return any(each.may_match_below(form) for each in self._patterns for form in forms)
