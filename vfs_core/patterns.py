"""Glob patterns and gitignore lines.

Paths are matched one name at a time, so that no pattern can cause exponential backtracking.
"""

from __future__ import annotations

import fnmatch
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from vfs_core import paths
from vfs_core.errors import ConfigError, InvalidPathError, LimitError

MAX_ALTERNATIVES = 1024
MAX_EXPANDED_CHARACTERS = 65_536

#: Gitignore lines for what version control systems keep for themselves inside a working tree.
#: Most match a file too, since `.git` is one in a worktree or submodule, and any may be a link.
VERSION_CONTROL = (
    *(".git", ".hg", ".sl", ".jj", ".svn", ".bzr", ".pijul", ".repo/"),
    *("_darcs", "_MTN", ".fslckout", "_FOSSIL_"),
    # People also name their own folders `CVS`, so only the files that CVS keeps there match.
    *(f"**/CVS/{name}" for name in ("Root", "Repository", "Entries", "Entries.*", "Tag")),
)

# The matcher for one name of a pattern. `None` stands for `**`.
_Segment: TypeAlias = "Callable[[str], object] | None"

_BRACKETS = r"\[[!^]?+\]?+(?:\[:[a-z]+:\]|[^\]/])*+\]"
_POSIX_CLASSES = {
    "[:alnum:]": "a-zA-Z0-9",
    "[:alpha:]": "a-zA-Z",
    "[:blank:]": " \t",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:space:]": " \t-\r",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9a-fA-F",
}


def _name_regex(pattern: str) -> str:
    """Translate the pattern for one name. `fnmatch` keeps matching it quadratic at worst."""

    def plain_brackets(found: re.Match[str]) -> str:
        brackets = found[0]
        for name, members in _POSIX_CLASSES.items():
            brackets = brackets.replace(name, members)
        return "[!" + brackets[2:] if brackets[1] == "^" else brackets

    return fnmatch.translate(re.sub(_BRACKETS, plain_brackets, pattern))


def _compile(names: Iterable[str]) -> list[_Segment]:
    segments: list[_Segment] = []
    for name in names:
        if name != "**":
            segments.append(re.compile(_name_regex(name)).match)
        elif not segments or segments[-1] is not None:
            segments.append(None)
    if segments and segments[-1] is None:
        # A trailing `**` matches what is inside a directory but not the directory itself, so
        # require one more name. `bool` matches any.
        segments.append(bool)
    return segments


def _positions_after(segments: Sequence[_Segment], names: Iterable[str]) -> set[int]:
    """Return each index in `segments` that matching can have reached after consuming `names`."""
    positions = {0, 1} if segments[0] is None else {0}
    for name in names:
        following: set[int] = set()
        for position in positions - {len(segments)}:
            segment = segments[position]
            if segment is None:
                following.update((position, position + 1))
            elif segment(name):
                following.add(position + 1)
                if position + 1 < len(segments) and segments[position + 1] is None:
                    following.add(position + 2)
        if not following:
            return following
        positions = following
    return positions


def _matches(segments: Sequence[_Segment], path: str) -> bool:
    if len(segments) == 2 and segments[0] is None and segments[1] is not None:
        return bool(segments[1](paths.name_of(path)))
    return len(segments) in _positions_after(segments, path.split("/"))


def _any_name_matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    """Return one regex match for all of `patterns`, to rule out most paths by their last name."""
    return re.compile("|".join({_name_regex(name) for name in patterns}) or "(?!)").match


def _expand_braces(pattern: str) -> list[str]:
    finished, waiting = [], [pattern]
    while waiting:
        text = waiting.pop()
        cuts = _first_group(text)
        if cuts is None:
            finished.append(text)
            continue
        count = len(finished) + len(waiting) + len(cuts) - 1
        if count > MAX_ALTERNATIVES:
            raise LimitError(f"the pattern has over {MAX_ALTERNATIVES:,} alternatives")
        head, tail = text[: cuts[0]], text[cuts[-1] + 1 :]
        waiting += (head + text[a + 1 : b] + tail for a, b in pairwise(cuts))
        if sum(map(len, finished + waiting)) > MAX_EXPANDED_CHARACTERS:
            raise LimitError(f"the pattern expands to over {MAX_EXPANDED_CHARACTERS:,} characters")
    return list(dict.fromkeys(finished))


def _first_group(text: str) -> list[int] | None:
    """Return the indexes of the `{`, the commas and the `}` of the first innermost group."""
    open_groups: list[list[int]] = []
    for token in re.finditer(_BRACKETS + "|[{},]", text):
        if token[0] == "{":
            open_groups.append([token.start()])
        elif open_groups and token[0] == ",":
            open_groups[-1].append(token.start())
        elif open_groups and token[0] == "}" and len(cuts := open_groups.pop()) > 1:
            return [*cuts, token.start()]
    return None


class GlobPattern:
    """A compiled glob `pattern`, which is matched against whole paths.

    `*`, `?` and `[a-z]` match within one name, dotfiles included. `**` matches any number of
    directories, and `{a,b}` either alternative. A trailing `/` matches only directories. Write a
    literal `*` as `[*]`.

    Attributes:
        root: The deepest directory that every match is below.

    Raises:
        InvalidPathError: The pattern is not a valid relative path.
        LimitError: Its braces expand to over 1,024 alternatives or 65,536 characters.
    """

    def __init__(self, pattern: str) -> None:
        if not isinstance(pattern, str):
            raise InvalidPathError(f"a pattern must be a str, not {type(pattern).__name__}")
        paths.normalize(pattern)
        self._directories_only = pattern.endswith("/")
        normalized = (paths.normalize(text) for text in _expand_braces(pattern))
        alternatives = [text.split("/") for text in normalized if text]
        self._alternatives = [_compile(names) for names in alternatives]
        self._could_end_with = _any_name_matcher(names[-1] for names in alternatives)
        shared = []
        for column in zip(*(names[:-1] for names in alternatives), strict=False):
            if len(set(column)) > 1 or any(special in column[0] for special in "*?["):
                break
            shared.append(column[0])
        self.root = "/".join(shared)
        self._starts_with_globstar = any(segments[0] is None for segments in self._alternatives)

    def matches(self, path: str, is_directory: bool = False) -> bool:
        """Whether the normalised `path` matches. `is_directory` says whether it is a directory."""
        if not self._could_end_with(path.rpartition("/")[2]):
            return False
        if self._directories_only and not is_directory:
            return False
        return any(_matches(segments, path) for segments in self._alternatives)

    def may_match_below(self, directory: str) -> bool:
        """Whether a path below `directory` could match, so that a walk has to enter it."""
        return self._starts_with_globstar or any(
            _positions_after(segments, directory.split("/")) - {len(segments)}
            for segments in self._alternatives
        )


class _IgnoreLine(NamedTuple):
    segments: list[_Segment]
    negated: bool
    directories_only: bool


def _fold(text: str) -> str:
    """Normalise letter case and Unicode form, as a case-insensitive disk does to compare names."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())


class IgnoreRules:
    """Compiled `lines` in the syntax of `.gitignore`, to match normalised paths against.

    With `folded`, letter case and Unicode form are ignored. A line that is not a `str` is a
    `ConfigError`, and one over 4,096 characters is a `LimitError`.
    """

    def __init__(self, lines: Iterable[str], *, folded: bool = False) -> None:
        if isinstance(lines, str | bytes) or not isinstance(lines, Iterable):
            raise ConfigError("give the patterns as a list of strings")
        self.lines = tuple(lines)
        self.folded = folded
        self._parsed: list[_IgnoreLine] = []
        self._last_names: list[str] = []
        for line in self.lines:
            if not isinstance(line, str):
                raise ConfigError(f"a pattern must be a str, not {type(line).__name__}")
            if len(line) > paths.MAX_PATH_BYTES:
                raise LimitError(f"a pattern is over {paths.MAX_PATH_BYTES:,} characters")
            for text in line.removeprefix("\ufeff").split("\n"):
                self._add(_fold(text).replace("[:upper:]", "[:lower:]") if folded else text)
        self._could_end_with = _any_name_matcher(self._last_names)
        # A name can match a pattern only if it contains the pattern's first run of literal
        # characters. A pattern without one gives "", which every name contains.
        literals = (re.split(r"[*?[]", name.lstrip("*?"))[0] for name in self._last_names)
        self._contains_literal = re.compile("|".join(map(re.escape, literals)) or "|").search

    def _add(self, line: str) -> None:
        text = line.rstrip("\r").rstrip(" ")
        if text.endswith("\\") and line[len(text) : len(text) + 1] == " ":
            text += " "
        if text.startswith("#"):
            return
        negated = text.startswith("!")
        text = re.sub(
            r"\\(.)", lambda m: f"[{m[1]}]" if m[1] in "*?[" else m[1], text.removeprefix("!")
        )
        names = [name for name in text.split("/") if name not in ("", ".")]
        if not names:
            return
        anchored = "/" in text.rstrip("/")
        segments = _compile(names if anchored else ["**", *names])
        self._parsed.append(_IgnoreLine(segments, negated, text.endswith("/")))
        self._last_names.append(names[-1])

    def verdict(self, path: str, is_directory: bool = False) -> bool | None:
        """Return whether the last line that matches `path` ignores it, or `None` if none matches.

        A `!` line gives `False`. Parents are not checked. `is_directory` is as for `matches`.
        """
        if self.folded:
            path = _fold(path)
        if not self._could_end_with(path.rpartition("/")[2]):
            return None
        for segments, negated, directories_only in reversed(self._parsed):
            if (is_directory or not directories_only) and _matches(segments, path):
                return not negated
        return None

    def matches(self, path: str, is_directory: bool = False) -> bool:
        """Whether `path`, or a directory above it, is ignored.

        Lines that end in `/` match `path` itself only if `is_directory` is true.
        """
        if not path or not self.mentions(path):
            return False
        return bool(self.verdict(path, is_directory)) or any(
            self.verdict(directory, True) for directory in paths.ancestors(path)
        )

    def mentions(self, path: str) -> bool:
        """Whether a line might match `path` or a parent. It is quick, and only `False` is sure."""
        if self.folded:
            path = _fold(path)
        return bool(self._contains_literal(path)) and any(
            map(self._could_end_with, path.split("/"))
        )

    def __reduce__(self) -> tuple[object, ...]:
        return partial(IgnoreRules, folded=self.folded), (self.lines,)


def unmatched_initials(rules: Iterable[IgnoreRules]) -> frozenset[str]:
    """Return ASCII characters that no name matched by a line of `rules` can start with."""
    initials = {
        unicodedata.normalize("NFD", name)[0].lower() for each in rules for name in each._last_names
    }
    if not initials.isdisjoint("*?["):
        return frozenset()
    return frozenset(each for each in map(chr, range(128)) if each.lower() not in initials)
