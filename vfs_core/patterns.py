"""Glob patterns and gitignore lines.

Paths are matched one name at a time, so that no pattern can cause exponential backtracking.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import groupby, pairwise
from typing import NamedTuple, TypeAlias

from vfs_core import paths
from vfs_core.errors import ConfigError, InvalidPathError, LimitError

MAX_ALTERNATIVES = 1024
MAX_EXPANDED_CHARACTERS = 65_536
MAX_BRACKETS = 256
#: The `compile_cost` that takes about half a second.
MAX_COMPILE_COST = 250_000

#: Gitignore lines for what version control systems keep for themselves inside a working tree.
#: Most match a file too, since `.git` is one in a worktree or submodule, and any may be a link.
VERSION_CONTROL = (
    *(".git", ".hg", ".sl", ".jj", ".svn", ".bzr", ".pijul", ".repo/"),
    *("_darcs", "_MTN", ".fslckout", "_FOSSIL_"),
    # People also name their own folders `CVS`, so only the files that CVS keeps there match.
    *(f"**/CVS/{name}" for name in ("Root", "Repository", "Entries", "Entries.*", "Tag")),
)

_MOST_IGNORE_LINES = 5000

# The matcher for one name of a pattern. `None` stands for `**`.
_Segment: TypeAlias = "Callable[[str], object] | None"

_GLOB_BRACKETS = r"\[[!^]?+\]?+(?>(?:[^\]/[]+|\[:[a-z]+:\]|\[)*)\]"
_GLOB_TOKEN = re.compile(rf"{_GLOB_BRACKETS}|\*+|[^*?[]+|.", re.DOTALL)
_GLOB_MEMBER = re.compile(r"(\[:[a-z]+:\])|(.)(?:-(.))?", re.DOTALL)
# Unlike a glob, a gitignore line has backslash escapes.
_GIT_MEMBER = re.compile(r"(\[:[^\]]*:\])|(\\.|[^\\])(?:-(\\.|[^\]\\]))?", re.DOTALL)
_ANY_GIT_MEMBER = r"(?>\[:[^\]]*:\]|(?:\\.|[^\\])(?:-(?:\\.|[^\]\\]))?)"
_GIT_BRACKETS = rf"\[[!^]?+(?>{_ANY_GIT_MEMBER}(?:(?!\]){_ANY_GIT_MEMBER})*)\]"
_GIT_TOKEN = re.compile(rf"{_GIT_BRACKETS}|\*+|\\.|[^*?[\\/]+|.", re.DOTALL)
# Each pair of characters is a range.
_POSIX_CLASSES = {
    "[:alnum:]": "azAZ09",
    "[:alpha:]": "azAZ",
    "[:blank:]": "  \t\t",
    "[:cntrl:]": "\0\x1f\x7f\x7f",
    "[:digit:]": "09",
    "[:graph:]": "!~",
    "[:lower:]": "az",
    "[:print:]": " ~",
    "[:punct:]": "!/:@[`{~",
    "[:space:]": "  \t\n\r\r",
    "[:upper:]": "AZ",
    "[:xdigit:]": "09afAF",
}
_LAST_CASED_CHARACTER = 0x1E943


class _Wildcard(NamedTuple):
    regex: str


class _Brackets(NamedTuple):
    negated: bool
    ranges: tuple[tuple[str, str], ...]
    #: Characters that match whatever `ranges` says.
    also: str = ""

    @property
    def regex(self) -> str:
        members = "".join(f"{re.escape(low)}-{re.escape(high)}" for low, high in self.ranges)
        if not members:
            return "." if self.negated else "(?!)"
        regex = f"[{'^' * self.negated}{members}]"
        return f"(?:{regex}|[{self.also}])" if self.also else regex

    def in_either_case(self) -> _Brackets:
        """Return brackets that match a lower-case letter if these match it in either case."""
        listed = {
            chr(code)
            for low, high in self.ranges
            for code in range(ord(low), min(ord(high), _LAST_CASED_CHARACTER) + 1)
        }
        if self.negated:
            also = {c for c in listed if c.upper() not in listed and _lower(c.upper()) == c}
        else:
            also = set(map(_lower, listed)) - listed
        return self._replace(also="".join(sorted(also)))


_STAR, _ONE, _GLOBSTAR = _Wildcard(".*"), _Wildcard("."), _Wildcard("**")
# The pattern for one name. A `str` in it is literal text. `_GLOBSTAR` is only ever alone.
_Name: TypeAlias = "tuple[str | _Wildcard | _Brackets, ...]"


def compile_cost(pattern: str) -> int:
    """Estimate the work of compiling and matching a pattern, so that a caller can bound it."""
    wildcards = sum(map(pattern.count, "*?["))
    parsing = 1 + 5 * pattern.count("/") + 2 * pattern.count("\\")
    if not wildcards:
        return parsing + len(pattern) // 16
    # `re` visits every character of a range.
    wide_ranges = len(re.findall(r"-\\?[^\0-\xff]", pattern)) if "[" in pattern else 0
    return parsing + len(pattern) + 20 * wildcards + 2000 * wide_ranges


def _name(parts: Iterable[str | _Wildcard | _Brackets]) -> _Name:
    """Join adjacent literal parts, and adjacent stars."""
    joined: list[str | _Wildcard | _Brackets] = []
    for is_literal, run in groupby(parts, lambda part: isinstance(part, str)):
        if is_literal:
            joined.append("".join(map(str, run)))
        else:
            for part in run:
                if not (part is _STAR and joined and joined[-1] is _STAR):
                    joined.append(part)
    return tuple(joined)


def _brackets(token: str, *, as_git: bool) -> _Brackets:
    negated = token[1] in "!^"
    ranges: list[tuple[str, str]] = []
    member = _GIT_MEMBER if as_git else _GLOB_MEMBER
    for posix_class, low, high in member.findall(token[1 + negated : -1]):
        if posix_class:
            ends = _POSIX_CLASSES.get(posix_class)
            if ends is None:
                return _Brackets(False, ())
            ranges += zip(ends[::2], ends[1::2], strict=True)
        elif low[-1] <= (high or low)[-1]:
            ranges.append((low[-1], (high or low)[-1]))
        elif as_git:  # To git, `[z-a]` matches `z`.
            ranges.append((low[-1], low[-1]))
    return _Brackets(negated, tuple(ranges))


def _part(token: str, *, as_git: bool) -> str | _Wildcard | _Brackets:
    if token[0] in "*?":
        return _STAR if token[0] == "*" else _ONE
    if token[0] == "[" and len(token) > 1:
        return _brackets(token, as_git=as_git)
    return token[1] if as_git and token[0] == "\\" else token


def _glob_name(text: str) -> _Name:
    if text == "**":
        return (_GLOBSTAR,)
    return _name(_part(token, as_git=False) for token in _GLOB_TOKEN.findall(text))


def _regex(name: _Name) -> str:
    """Translate one name. Only its last star can backtrack, so matching is quadratic at worst."""
    runs = [""]
    for part in name:
        if part is _STAR or part is _GLOBSTAR:
            runs.append("")
        else:
            runs[-1] += re.escape(part) if isinstance(part, str) else part.regex
    if len(runs) == 1:
        return runs[0]
    return runs[0] + "".join(f"(?>.*?{run})" for run in runs[1:-1]) + ".*" + runs[-1]


def _literal(name: _Name) -> str | None:
    return name[0] if len(name) == 1 and isinstance(name[0], str) else None


def _any_name_matcher(names: Iterable[_Name]) -> Callable[[str], object]:
    """Return one test for all of `names`."""
    distinct = set(names)
    literals = frozenset(text for name in distinct if (text := _literal(name)))
    if len(literals) == len(distinct):
        return literals.__contains__
    # One regex is quickest to match, but a long list of plain names is slow to compile.
    is_long = sum(map(len, literals)) > 2000
    regexes = sorted(_regex(name) for name in distinct if not (is_long and _literal(name)))
    matches = re.compile("|".join(regexes), re.DOTALL).fullmatch
    return (lambda name: name in literals or matches(name)) if is_long else matches


def _compile(names: Iterable[_Name]) -> list[_Segment]:
    segments: list[_Segment] = []
    for name in names:
        if name != (_GLOBSTAR,):
            segments.append(_any_name_matcher([name]))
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
    for token in re.finditer(_GLOB_BRACKETS + "|[{},]", text):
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
        LimitError: Its braces expand to over 1,024 alternatives or 65,536 characters, or it has
            over 256 `[` or thousands of wildcards.
    """

    def __init__(self, pattern: str) -> None:
        if not isinstance(pattern, str):
            raise InvalidPathError(f"a pattern must be a str, not {type(pattern).__name__}")
        paths.normalize(pattern)
        self._directories_only = pattern.endswith("/")
        if pattern.count("[") > MAX_BRACKETS:
            raise LimitError(f"the pattern has over {MAX_BRACKETS} brackets")
        normalized = [paths.normalize(text) for text in _expand_braces(pattern)]
        if sum(map(compile_cost, normalized)) > MAX_COMPILE_COST:
            raise LimitError("the pattern has too many wildcards")
        alternatives = [text.split("/") for text in normalized if text]
        parsed = [list(map(_glob_name, names)) for names in alternatives]
        self._alternatives = list(map(_compile, parsed))
        self._could_end_with = _any_name_matcher(names[-1] for names in parsed)
        shared = []
        for column in zip(*(names[:-1] for names in alternatives), strict=False):
            if len(set(column)) > 1 or any(special in column[0] for special in "*?["):
                break
            shared.append(column[0])
        self.root = "/".join(shared)
        self._starts_with_globstar = any(segments[0] is None for segments in self._alternatives)
        self._name_decides = all(len(names) == 2 and names[0] == "**" for names in alternatives)

    def matches(self, path: str, is_directory: bool = False) -> bool:
        """Whether the normalised `path` matches. `is_directory` says whether it is a directory."""
        if not self._could_end_with(path.rpartition("/")[2]):
            return False
        if self._directories_only and not is_directory:
            return False
        return self._name_decides or any(_matches(each, path) for each in self._alternatives)

    def may_match_below(self, directory: str) -> bool:
        """Whether a path below `directory` could match, so that a walk has to enter it."""
        return self._starts_with_globstar or any(
            _positions_after(segments, directory.split("/")) - {len(segments)}
            for segments in self._alternatives
        )


def _lower(character: str) -> str:
    """Return the lower case of a letter that has exactly two cases, or else `character`."""
    lower = character.lower()
    return lower if len(lower) == 1 and lower.upper() == character else character


def _lower_each(text: str) -> str:
    return text if text.lower() == text else "".join(map(_lower, text))


def _fold(text: str) -> str:
    """Normalise letter case and Unicode form, as a case-insensitive disk does to compare names."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())


@lru_cache(maxsize=1024)
def _folded_spellings(path: str) -> frozenset[str]:
    """Return the forms of `path` that folded lines are matched against.

    `_fold` alone would miss matches, because it changes lengths: `key?` matches `keyß` but not
    `keyss`. The first form keeps every character in its place.
    """
    composed = unicodedata.normalize("NFC", path)
    return frozenset((_lower_each(path), _lower_each(composed), _fold(path)))


def _folded_name(name: _Name, fold: Callable[[str], str]) -> _Name:
    return tuple(
        fold(part)
        if isinstance(part, str)
        else part.in_either_case()
        if isinstance(part, _Brackets)
        else part
        for part in name
    )


def _git_tokens(text: str) -> Iterator[str]:
    return (found[0] for found in _GIT_TOKEN.finditer(text))


def _without_trailing_spaces(line: str) -> str:
    line = line.removesuffix("\r")
    text = line.rstrip(" ")
    is_escaped = (len(text) - len(text.rstrip("\\"))) % 2
    return line[: len(text) + is_escaped]


def forgiving(line: str) -> str:
    """Rewrite a line in which git would match nothing, such as `./a` or `a[`, as it was meant."""
    text = _without_trailing_spaces(line)
    if text.startswith("#"):
        return line
    sign = "!" * text.startswith("!")
    tokens = _git_tokens(text[len(sign) :])
    text = "".join("\\" + token if token in ("[", "\\") else token for token in tokens)
    return sign + re.sub(r"(?:^\.|/\.?)(?:/\.?(?=/))*/|/\.$", "/", text)


def _git_patterns(text: str) -> list[tuple[_Name, ...]]:
    """Parse a line without its `!` and last `/`. It matches where any returned pattern does."""
    tokens = []
    for token in _git_tokens(text.removeprefix("/")):
        if token in ("[", "\\"):
            return []
        tokens.append(token)
    if "/" not in text:
        return [((_GLOBSTAR,), _name(_part(token, as_git=True) for token in tokens))]
    first = next((i for i, token in enumerate(tokens) if token[0] in "*?[\\"), 0)
    head, rest = tokens[:first], tokens[first:]
    if not (head and head[-1] != "/" and _starts_with_globstar(rest)):
        return [_git_names(tokens)]
    # Git before 2.52 compares the literal start of a line first, and then takes a `**` that
    # follows it for a whole name. So `a**/c` matches `ac` and `ab/d/c` as well as `ab/c`.
    deeper = _git_names([*head, "*", "/", *rest])
    while rest[1:2] == ["/"] and _starts_with_globstar(rest):
        rest = rest[2:]
    if _starts_with_globstar(rest):
        return [deeper, _git_names([*head, "*", *rest[1:]]), _git_names([*head, "*", "/", *rest])]
    return [deeper, _git_names(head + rest)]


def _starts_with_globstar(tokens: Sequence[str]) -> bool:
    return bool(tokens) and tokens[0][:2] == "**" and tokens[1:2] in ([], ["/"], ["\\/"])


def _git_names(tokens: Sequence[str]) -> tuple[_Name, ...]:
    names: list[_Name] = []
    pending: list[str] = []
    for token in (*tokens, "/"):
        if token not in ("/", "\\/"):
            pending.append(token)
            continue
        if len(pending) == 1 and pending[0][:2] == "**":
            # Before an escaped slash, `**` needs at least one directory.
            names += [(_GLOBSTAR,)] if token == "/" else [(_STAR,), (_GLOBSTAR,)]
        else:
            names.append(_name(_part(each, as_git=True) for each in pending))
        pending = []
    return tuple(names)


class _IgnoreLine:
    def __init__(self, names: Sequence[_Name], negated: bool, directories_only: bool) -> None:
        self.names = names
        self.negated = negated
        self.directories_only = directories_only
        self.literal = _longest_literal(names[-1])

    @cached_property
    def segments(self) -> list[_Segment]:
        return _compile(self.names)


def _longest_literal(name: _Name) -> str:
    """Return text that every match of `name` contains."""
    return max((part for part in name if isinstance(part, str)), key=len, default="")


def _any_text_finder(texts: Iterable[str]) -> Callable[[str], object]:
    """Return a test for whether a string contains one of `texts`."""
    needed: list[str] = []
    for text in sorted(set(texts), key=len):
        # Finding `.pem` finds `.pem.bak` too. The slice keeps a long list from being quadratic.
        if not any(shorter in text for shorter in needed[:100]):
            needed.append(text)
    # `re` tries alternatives one by one, so group them by their first character.
    groups = (
        re.escape(initial) + "(?:" + "|".join(re.escape(text[1:]) for text in group) + ")"
        for initial, group in groupby(sorted(needed), lambda text: text[:1])
    )
    return re.compile("|".join(groups) or "(?!)").search


class IgnoreRules:
    """Compiled `lines` in the syntax of `.gitignore`, to match normalised paths against.

    They match as in git, except that `?` and `[...]` take one character where git takes one byte.

    With `folded`, a line also matches in any other letter case or Unicode form. A `!` line still
    matches only as it is spelled, so folding never makes fewer paths match.

    Raises:
        ConfigError: A line is not a `str`.
        LimitError: A line is over 4,096 characters.
    """

    def __init__(self, lines: Iterable[str], *, folded: bool = False) -> None:
        if isinstance(lines, str | bytes) or not isinstance(lines, Iterable):
            raise ConfigError("give the patterns as a list of strings")
        self.lines = tuple(lines)
        self.folded = folded
        self._parsed: list[_IgnoreLine] = []
        # The last name of each line, folded if lines are. Most paths are ruled out by these.
        self._last_names: list[_Name] = []
        for line in self.lines:
            if not isinstance(line, str):
                raise ConfigError(f"a pattern must be a str, not {type(line).__name__}")
            if len(line) > paths.MAX_PATH_BYTES:
                raise LimitError(f"a pattern is over {paths.MAX_PATH_BYTES:,} characters")
            for text in line.removeprefix("\ufeff").split("\n"):
                self._add(_without_trailing_spaces(text))

    def _add(self, line: str) -> None:
        if line.startswith("#"):
            return
        negated, text = line.startswith("!"), line.removeprefix("!").removesuffix("/")
        exact = patterns = [names for names in _git_patterns(text) if all(names)]
        if self.folded and not (text.isascii() and text.islower() and "[" not in text):
            composed = filter(all, _git_patterns(unicodedata.normalize("NFC", text)))
            spellings = (
                tuple(_folded_name(name, fold) for name in names)
                for names in dict.fromkeys((*exact, *composed))
                for fold in (_lower_each, _fold)
            )
            patterns = list(dict.fromkeys(spellings))
        self._last_names += (names[-1] for names in patterns)
        for names in exact if negated else patterns:
            self._parsed.append(_IgnoreLine(names, negated, line.endswith("/")))

    @cached_property
    def _could_end_with(self) -> Callable[[str], object]:
        return _any_name_matcher(self._last_names)

    @cached_property
    def _contains_literal(self) -> Callable[[str], object]:
        # A line's first literal is its rarest as a rule: `.kube` in `**/.kube/config`.
        literals = (filter(None, map(_longest_literal, line.names)) for line in self._ignoring)
        return _any_text_finder(next(each, "") for each in literals)

    @property
    def _ignoring(self) -> Iterator[_IgnoreLine]:
        return (line for line in self._parsed if not line.negated)

    def verdict(self, path: str, is_directory: bool = False) -> bool | None:
        """Return whether the last line that matches `path` ignores it, or `None` if none matches.

        A `!` line gives `False`. Parents are not checked. `is_directory` is as for `matches`.
        """
        name = path.rpartition("/")[2]
        if self.folded:
            if not any(map(self._could_end_with, _folded_spellings(name))):
                return None
        elif not self._could_end_with(name):
            return None
        exact = (path,)
        spellings = _folded_spellings(path) if self.folded else exact
        for line in reversed(self._parsed):
            if is_directory or not line.directories_only:
                for spelling in exact if line.negated else spellings:
                    if line.literal in spelling and _matches(line.segments, spelling):
                        return not line.negated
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
        """Whether `path` or a parent might be ignored. It is quick, and only `False` is sure."""
        if not self.folded or path.isascii():
            path = path.lower() if self.folded else path
            return bool(self._contains_literal(path)) and self._could_match_a_name(path)
        for spelling in _folded_spellings(path):
            if self._contains_literal(spelling) and self._could_match_a_name(spelling):
                return True
        return False

    def _could_match_a_name(self, path: str) -> bool:
        return any(map(self._could_end_with, path.split("/")))

    def __reduce__(self) -> tuple[object, ...]:
        return partial(IgnoreRules, folded=self.folded), (self.lines,)


def name_filter(rules: Sequence[IgnoreRules]) -> Callable[[str], object]:
    """Return a quick test of a name, which is false only if no line of `rules` can ignore it."""
    names = [line.names[-1] for each in rules for line in each._ignoring]
    if not any(each.folded for each in rules):
        return _any_name_matcher(names)
    contains_literal = _any_text_finder(_longest_literal(name).lower() for name in names)
    return lambda name: contains_literal(name.lower()) or not name.isascii()


def parse_ignore_file(text: str, room: int) -> tuple[IgnoreRules, int, bool]:
    """Compile the lines of a `.gitignore` that fit in `room`, a cost as from `compile_cost`.

    Return them, the room that is left, and whether all of them did fit.
    """
    lines = [line for line in re.split("\r\n?|\n", text) if line and not line.startswith("#")]
    room -= len(text) // 32
    taken = []
    for line in lines[:_MOST_IGNORE_LINES]:
        if len(line) <= paths.MAX_PATH_BYTES:
            if (cost := compile_cost(line)) > room:
                break
            taken.append(line)
            room -= cost
    return IgnoreRules(taken), room, len(taken) == len(lines)
