"""A model's pattern, as a search that takes linear time."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any

from vfs_actions.errors import ActionError

MAX_PATTERN_LENGTH = 4096

_SPECIAL = frozenset(r"\.+*?()|[]{}^$")
_PUNCTUATION_ESCAPE = re.compile(r"\\([ -/:-@\[-`{-~])")
_TOKEN = re.compile(r"\\Q.*?(?:\\E|$)|\\w\+|\\.|\[\^?+\]?+(?:\[:\^?[a-z]+:\]|\\.|[^\]])*+\]|.")
_WORD = r"\pL\pM\pN_"


class LinePattern:
    """Finds the first match in UTF-8 lines that end in LF. No match spans lines."""

    def __init__(self, pattern: str, *, literal: bool = False, ignore_case: bool = False) -> None:
        if len(pattern) > MAX_PATTERN_LENGTH:
            raise ActionError("limit", f"Shorten the pattern to {MAX_PATTERN_LENGTH:,} characters.")
        if "\n" in pattern:
            raise _refusal("grep matches one line at a time. Search for one of these lines.")
        self._pattern = pattern
        self._ignore_case = ignore_case
        exact = pattern if literal else _exact_text(pattern)
        self._is_literal = literal
        try:
            #: The bytes to look for, when that is all there is to the pattern.
            self.needle = None if exact is None or ignore_case else exact.encode()
            self._regex = None if self.needle is not None else self._compile(pattern)
        except UnicodeEncodeError:
            raise _refusal("The pattern is not valid Unicode.") from None

    def find(self, text: bytes, start: int = 0, *, is_ascii: bool = False) -> int:
        """Where the first match at or after `start` begins, or -1."""
        if self.needle is not None:
            return text.find(self.needle, start)
        found = (self._regex if is_ascii else self._any_script).search(text, start)  # type: ignore[union-attr]
        return -1 if found is None else int(found.start())

    @cached_property
    def _any_script(self) -> Any:
        """RE2's word characters are ASCII. Other text gets a larger program that knows them all."""
        if self._is_literal:
            return self._regex
        try:
            return self._compile(_for_any_script(self._pattern))
        except ActionError:
            return self._regex

    def _compile(self, pattern: str) -> Any:
        import re2

        options = re2.Options()
        options.log_errors = False
        options.never_nl = options.never_capture = True
        options.case_sensitive = not self._ignore_case
        options.literal = self._is_literal
        try:
            return re2.compile(
                (pattern if self._is_literal else f"(?m){pattern}").encode(), options
            )
        except re2.error as error:
            cause = error.args[0]
            cause = cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)
            if re.search(r"\(\?<?[=!]|\\[1-9]", pattern):
                advice = "Look-around and backreferences are not supported."
            else:
                advice = "Fix it, or set literal to search for the exact text."
            raise _refusal(f"Bad pattern ({cause.replace('(?m)', '')[:100]}). {advice}") from None


def _refusal(message: str) -> ActionError:
    return ActionError("invalid_arguments", message)


def _exact_text(pattern: str) -> str | None:
    if _SPECIAL.isdisjoint(_PUNCTUATION_ESCAPE.sub("", pattern)):
        return _PUNCTUATION_ESCAPE.sub(r"\1", pattern)
    return None


def _for_any_script(pattern: str) -> str:
    tokens = ["|", *_TOKEN.findall(pattern), "|"]
    wider = []
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if token.startswith(r"\w"):
            token = f"[{_WORD}]{token[2:]}"
        elif token == r"\W":
            token = f"[^{_WORD}]"
        elif token[0] == "[":
            token = re.sub(r"\\.", lambda m: _WORD if m[0] == r"\w" else m[0], token)
        # A boundary at either end of an alternative can take a character, since only lines count.
        elif token == r"\b" and before == "|" and _is_word(after):
            token = f"(?:^|[^{_WORD}])"
        elif token == r"\b" and after == "|" and _is_word(before):
            token = f"(?:$|[^{_WORD}])"
        wider.append(token)
    return "".join(wider)


def _is_word(token: str) -> bool:
    return token in (r"\w", r"\w+") or token.isalnum()
