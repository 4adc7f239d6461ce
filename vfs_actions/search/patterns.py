"""Compiling a model's pattern with RE2, which matches in linear time."""

from __future__ import annotations

import re
import unicodedata
from functools import cached_property
from typing import Any

from vfs_actions.definition.errors import ActionError
from vfs_actions.text.decoding import BINARY_SAMPLE, WIDE_MARKS, wide_readings

_MAX_LENGTH = 4096
# At worst each byte searched costs one step for each instruction.
_MAX_INSTRUCTIONS = 12_000
# About half a second of matching at its slowest.
_STEPS_PER_STRETCH = 50_000_000
_STRETCHES_PER_LINE = 10

_SPECIAL = frozenset(r"\.+*?()|[]{}^$")
_PUNCTUATION = re.compile(r"[ -/:-@\[-`{-~]")
_PUNCTUATION_ESCAPE = re.compile(rf"\\({_PUNCTUATION.pattern})")
_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|$)|\{[0-9,]+\}|\\w\+|\\.|\[\^?+\]?+(?:\[:\^?[a-z]+:\]|\\.|[^\]])*+\]|."
)
_WORD = r"\pL\pM\pN_"


class LinePattern:
    """Finds the first match in UTF-8 lines that end in LF. No match spans lines."""

    def __init__(self, pattern: str, *, literal: bool = False, ignore_case: bool = False) -> None:
        if len(pattern) > _MAX_LENGTH:
            raise ActionError("limit", f"Shorten the pattern to {_MAX_LENGTH:,} characters.")
        if "\n" in pattern:
            raise _invalid("grep matches one line at a time. Search for one of these lines.")
        self._pattern = pattern = _PUNCTUATION.sub(r"\\\g<0>", pattern) if literal else pattern
        self._ignore_case = ignore_case
        exact = _exact_text(pattern)
        has_one_spelling = not ignore_case and unicodedata.is_normalized("NFD", pattern)
        try:
            self._needle = exact.encode() if exact is not None and has_one_spelling else None
            self._regex = self._compile(pattern)
        except UnicodeEncodeError:
            raise _invalid("The pattern is not valid Unicode.") from None
        if self._regex.programsize > _MAX_INSTRUCTIONS:
            raise ActionError("limit", "The pattern repeats too much. Use * or + for large counts.")
        steps_per_byte = 1 if self._needle is not None else self._regex.programsize
        #: The bytes to search between deadline checks, and the longest line to search whole.
        self.stretch: int = _STEPS_PER_STRETCH // steps_per_byte
        self.longest_line = self.stretch * _STRETCHES_PER_LINE
        runs = [] if ignore_case else _required_runs(pattern)
        plain = (part for run in runs for part in re.findall("[ -~]+", run))
        self._required = max(plain, key=len, default="").encode()

    def may_match(self, data: bytes) -> bool:
        """Whether a file's raw bytes could hold a match: a quick test that avoids decoding.

        It relies on ASCII being the same in every encoding but UTF-16 and UTF-32.
        """
        if data.find(0, 0, BINARY_SAMPLE) >= 0:
            return data.startswith(WIDE_MARKS) or bool(wide_readings(data))
        if self._required not in data or not data:
            return data.startswith(WIDE_MARKS)
        if self._needle or len(data) > self.stretch or b"\r" in data or not data.isascii():
            return True
        return self.find(data, 0, len(data), True) >= 0

    def find(self, text: bytes, start: int, end: int, is_ascii: bool) -> int:
        """Return the start of the first match in a range, or -1. Anchors see the text around it."""
        if self._needle is not None:
            return text.find(self._needle, start, end)
        found = (self._regex if is_ascii else self._unicode_regex).search(text, start, end)
        return -1 if found is None else int(found.start())

    @cached_property
    def _unicode_regex(self) -> Any:
        """The larger regex for non-ASCII text. It knows all letters, and combining accents."""
        try:
            return self._compile(_unicode_pattern(self._pattern))
        except ActionError:
            return self._regex

    def _compile(self, pattern: str) -> Any:
        import re2

        options = re2.Options()
        options.log_errors = False
        options.never_nl = options.never_capture = True
        options.case_sensitive = not self._ignore_case
        try:
            return re2.compile(f"(?m){pattern}".encode(), options)
        except re2.error as error:
            cause = error.args[0]
            cause = cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)
            if re.search(r"\(\?<?[=!]|\\[1-9]", pattern):
                advice = "Look-around and backreferences are not supported."
            else:
                advice = "Fix it, or set literal to search for the exact text."
            raise _invalid(f"Bad pattern ({cause.replace('(?m)', '')[:100]}). {advice}") from None


def _invalid(message: str) -> ActionError:
    return ActionError("invalid_arguments", message)


def _exact_text(pattern: str) -> str | None:
    if _SPECIAL.isdisjoint(_PUNCTUATION_ESCAPE.sub("", pattern)):
        return _PUNCTUATION_ESCAPE.sub(r"\1", pattern)
    return None


def _required_runs(pattern: str) -> list[str]:
    """Return literal substrings that every match contains, or none if the syntax is unusual."""
    if re.search(r"\(\?[^:]|\\[0-9xpPQ]", pattern):
        return []
    runs, depth = [""], 0
    for token in _TOKEN.findall(pattern):
        depth += (token == "(") - (token == ")")
        if depth == 0 and token == "|":
            return []
        if depth == 0 and token[0] in "*?{":
            runs[-1] = runs[-1][:-1]
        exact = None if depth else _exact_text(token)
        if exact is None:
            runs.append("")
        else:
            runs[-1] += exact
    return runs


def _unicode_pattern(pattern: str) -> str:
    tokens = ["|", *_TOKEN.findall(pattern), "|"]
    wider = []
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if token.startswith(r"\w"):
            token = f"[{_WORD}]{token[2:]}"
        elif token == r"\W":
            token = f"[^{_WORD}]"
        elif token[0] == "[":
            token = re.sub(r"\\.", lambda m: _WORD if m[0] == r"\w" else m[0], token)
        elif len(token) == 1 and (decomposed := unicodedata.normalize("NFD", token)) != token:
            token = f"(?:{token}|{decomposed})"
        # RE2's `\b` is ASCII-only. At either end of an alternative, its replacement may consume a
        # character, because grep reports whole lines.
        elif token == r"\b" and before == "|" and _is_word(after):
            token = f"(?:^|[^{_WORD}])"
        elif token == r"\b" and after == "|" and _is_word(before):
            token = f"(?:$|[^{_WORD}])"
        wider.append(token)
    return "".join(wider)


def _is_word(token: str) -> bool:
    return token in (r"\w", r"\w+") or token.isalnum()
