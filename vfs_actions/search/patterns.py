"""Compiling a model's pattern with RE2, which matches in linear time."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

from vfs_actions.definition.errors import ActionError

_MAX_LENGTH = 4096
# At worst each byte searched costs one step for each instruction.
_MAX_INSTRUCTIONS = 12_000
# About half a second of matching at its slowest.
_STEPS_PER_WINDOW = 50_000_000
_WINDOWS_PER_LINE = 10
_MOST_REQUIRED = 3

_SPECIAL = frozenset(r"\.+*?()|[]{}^$")
_PUNCTUATION = re.compile(r"[ -/:-@\[-`{-~]")
_PUNCTUATION_ESCAPE = re.compile(rf"\\({_PUNCTUATION.pattern})")
_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|$)|\{[0-9,]+\}|\\w\+|\\.|\[\^?+\]?+(?:\[:\^?[a-z]+:\]|\\.|[^\]])*+\]|."
)
_WORD = r"\pL\pM\pN_"
_LOWER_CASE = bytes(range(256)).lower()
# The Kelvin sign and the long s are the only other characters that match an ASCII letter.
_FOLD_TO_ASCII = ((b"k", "\u212a".encode()), (b"s", "\u017f".encode()))
_MARKS = (b"vfs_start", b"vfs_end")


class LinePattern:
    """Finds matches in UTF-8 lines that end in LF. Unless `multiline`, no match spans lines."""

    def __init__(
        self,
        pattern: str,
        *,
        literal: bool = False,
        ignore_case: bool = False,
        whole_word: bool = False,
        multiline: bool = False,
    ) -> None:
        import stringzilla  # It finds text in bytes five times as fast as `in` does.

        self.simd = stringzilla
        if len(pattern) > _MAX_LENGTH:
            raise ActionError("limit", f"Shorten the pattern to {_MAX_LENGTH:,} characters.")
        if "\n" in pattern and not multiline:
            raise _invalid("grep matches one line at a time, unless you set multiline.")
        pattern = _PUNCTUATION.sub(r"\\\g<0>", pattern) if literal else pattern
        self._pattern = pattern = re.sub(r"\r?\n", r"\\n", pattern)
        self.is_multiline = multiline
        self._whole_word = whole_word
        self._regexes: dict[tuple[bool, bool], Any] = {}
        self._ignore_case = ignore_case
        exact = None if whole_word else _exact_text(pattern)
        has_one_spelling = not ignore_case and unicodedata.is_normalized("NFD", pattern)
        try:
            self._needle = exact.encode() if exact is not None and has_one_spelling else None
            self._regex = self._compile(pattern)
            if whole_word:
                self._regex = self._compile(_as_word(pattern, r"\w", marked=False))
        except UnicodeEncodeError:
            raise _invalid("The pattern is not valid Unicode.") from None
        if self._regex.programsize > _MAX_INSTRUCTIONS:
            raise ActionError("limit", "The pattern repeats too much. Use * or + for large counts.")
        steps_per_byte = 1 if self._needle is not None else self._regex.programsize
        #: The bytes to search between deadline checks, and the longest line to search whole.
        self.window: int = _STEPS_PER_WINDOW // steps_per_byte
        self.longest_line = self.window * _WINDOWS_PER_LINE
        plain = (part for run in _required_runs(pattern) for part in re.findall("[ -~]+", run))
        required = sorted(plain, key=len, reverse=True)[:_MOST_REQUIRED]
        #: Texts that every match contains.
        self._required = [(each.lower() if ignore_case else each).encode() for each in required]
        letters = b"".join(self._required) if ignore_case else b""
        self._lookalikes = [other for letter, other in _FOLD_TO_ASCII if letter in letters]

    def may_match(self, data: bytes) -> bool:
        """Whether the raw bytes of a file could hold a match, without decoding them.

        It relies on ASCII being the same in every encoding but UTF-16 and UTF-32.
        """
        if not data:
            return False
        contains = self.simd.contains
        folded = self.simd.translate(data, _LOWER_CASE) if self._ignore_case else data
        for text in self._required:
            if not contains(folded, text):
                return self._ignore_case and any(contains(data, x) for x in self._lookalikes)
        if self._needle or len(data) > self.window or b"\r" in data or not data.isascii():
            return True
        return self.find(data, 0, len(data), True) >= 0

    def find(self, text: bytes, start: int, end: int, is_ascii: bool) -> int:
        """Return the start of the first match in a range, or -1. Anchors see the text around it."""
        if self._needle:
            return int(self.simd.find(text, self._needle, start, end))
        if self._needle is not None:
            return start
        regex = self._regex if is_ascii else self._variant(False, False)
        found = regex.search(text, start, end)
        return -1 if found is None else int(found.start())

    def span(self, text: bytes, start: int, end: int, is_ascii: bool) -> tuple[int, int] | None:
        """As `find`, but return exactly where the match starts and ends."""
        if self._needle is not None:
            place = text.find(self._needle, start, end)
            return None if place < 0 else (place, place + len(self._needle))
        regex = self._variant(is_ascii, True)
        if (found := regex.search(text, start, end)) is None:
            return None
        first, last = found.span()
        for name, number in regex.groupindex.items():
            if name.startswith(_MARKS) and (place := found.start(number)) >= 0:
                is_start = name.startswith(_MARKS[0])
                first, last = (max(first, place), last) if is_start else (first, min(last, place))
        return first, last

    def count_lines(self, text: bytes) -> int | None:
        """Return how many lines match, if the pattern is plain text, which has a quick way."""
        if not self._needle:
            return None
        return len(re.findall(re.escape(self._needle) + b"().*", text))

    def _variant(self, is_ascii: bool, marked: bool) -> Any:
        """Return the regex for a kind of text.

        That for non-ASCII text is larger: it knows all letters, and combining accents. One that is
        `marked` has empty groups between the match and what a word boundary consumed.
        """
        if (regex := self._regexes.get((is_ascii, marked))) is None:
            pattern = self._pattern
            if not is_ascii:
                pattern = _unicode_pattern(pattern, marked, self._whole_word)
            if self._whole_word:
                pattern = _as_word(pattern, r"\w" if is_ascii else _WORD, marked)
            try:
                regex = self._compile(pattern)
            except ActionError:
                regex = self._regex
            self._regexes[is_ascii, marked] = regex
        return regex

    def _compile(self, pattern: str) -> Any:
        import re2

        options = re2.Options()
        options.log_errors = False
        options.never_capture = True  # Named groups still capture.
        options.never_nl, options.dot_nl = not self.is_multiline, self.is_multiline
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


def _boundaries(word: str, marked: bool, number: int) -> tuple[str, str]:
    """Return patterns for the start and the end of a word. Each may consume one character."""
    start, end = (f"(?P<{mark.decode()}{number}>)" * marked for mark in _MARKS)
    return f"(?:^|[^{word}]){start}", f"{end}(?:$|[^{word}])"


def _as_word(pattern: str, word: str, marked: bool) -> str:
    before, after = _boundaries(word, marked, _MAX_LENGTH)
    last = "".join(_TOKEN.findall(pattern)[-1:])
    closing = r"\E" if last.startswith(r"\Q") and not last.endswith(r"\E") else ""
    return f"{before}(?:{pattern}{closing}){after}"


def _unicode_pattern(pattern: str, marked: bool, whole_word: bool) -> str:
    tokens = ["|", *_TOKEN.findall(pattern), "|"]
    wider: list[str] = []
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if token.startswith(r"\w"):
            token = f"[{_WORD}]{token[2:]}"
        elif token == r"\W":
            token = f"[^{_WORD}]"
        elif token[0] == "[":
            token = re.sub(r"\\.", lambda m: _WORD if m[0] == r"\w" else m[0], token)
        elif len(token) == 1 and (decomposed := unicodedata.normalize("NFD", token)) != token:
            token = f"(?:{token}|{decomposed})"
        # RE2's `\b` is ASCII-only. Only at either end of an alternative can its replacement
        # consume a character without changing what matches. A whole word has that boundary already.
        elif token == r"\b" and before == "|" and _is_word(after):
            token = "" if whole_word else _boundaries(_WORD, marked, len(wider))[0]
        elif token == r"\b" and after == "|" and _is_word(before):
            token = "" if whole_word else _boundaries(_WORD, marked, len(wider))[1]
        wider.append(token)
    return "".join(wider)


def _is_word(token: str) -> bool:
    return token in (r"\w", r"\w+") or token.isalnum()
