"""A model's glob, which also matches the names that it was copied from."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from unicodedata import normalize

from vfs_actions.definition.errors import ActionError
from vfs_actions.definition.paths import relative_path, spellings
from vfs_actions.definition.running import RunningContext
from vfs_core import GlobPattern, LimitError

_composed = partial(normalize, "NFC")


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
