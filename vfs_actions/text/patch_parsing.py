"""Parsing a unified diff, as programs and models write it, or OpenAI's `*** Begin Patch`."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass, field

from vfs_actions.definition.errors import quoted
from vfs_actions.text.encoding import TextError

_NUMBERS = re.compile(r"@@ *-(\d{1,12})(?:,(\d{1,12}))? +\+\d+(?:,(\d{1,12}))? *@@")
_OPERATION = re.compile(r"\*\*\* (Add|Delete|Update) File:(.*)")
_NEXT_FILE = re.compile(r"diff |Index: |Only in |Binary files |(From|commit) [0-9a-f]{40}")
_GIT_HEADER = re.compile(
    r"(old mode|new mode|new file mode|deleted file mode|(?:rename|copy) (?:from|to)"
    r"|(?:dis)?similarity index|index) (.*)"
)
_QUOTED = re.compile(r'"((?:[^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*)"')
_TIME = re.compile(r"\s\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?( [+-]\d{4})?$")
# `diff -N` gives a missing file the time zero, in the local zone.
_TIME_ZERO = re.compile(r"\t(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)? [+-]\d{4}$")
_NO_FILE = "/dev/null"


@dataclass
class Hunk:
    #: Each line's mark (a space, `-` or `+`) and its text, without a line end.
    lines: list[tuple[str, str]] = field(default_factory=list)
    #: The indexes in `lines` of those that ended in CRLF.
    crlf: set[int] = field(default_factory=set)
    #: Where the patch says that the old lines start, counting from 0.
    start: int | None = None
    #: Whether its header counts its lines correctly, as a program's does.
    is_counted: bool = False
    #: Lines that come before it, such as its class and its method.
    anchors: list[str] = field(default_factory=list)
    is_at_end: bool = False
    #: Whether the file is to end in a line end, if the hunk says.
    final_newline: bool | None = None


@dataclass
class FilePatch:
    #: The file's name before and after. `None` means that it does not exist then.
    old: str | None
    new: str | None
    hunks: list[Hunk] = field(default_factory=list)
    #: Whether the names come from `---` and `+++`, and may have prefixes such as `a/`.
    has_prefixes: bool = False
    #: The name that `diff -N` gives to the side on which the file does not exist.
    unused_name: str = ""
    is_copy: bool = False
    is_executable: bool | None = None
    is_unified: bool = True


def parse_patch(patch: str) -> list[FilePatch]:
    """Return the patch of each file, in order. Raise `TextError` if some part makes no sense."""
    lines = patch.removeprefix("\ufeff").split("\n")
    # If even the headers end in CR, the patch itself was saved with CRLF, so drop every CR.
    marks = ("@@", "*** ", "diff --git ")
    first = next((line for line in lines if line.startswith(marks)), "")
    if first.endswith("\r") or first.startswith("*** "):
        lines = [line.removesuffix("\r") for line in lines]
    if first.startswith("*** Begin Patch") or _OPERATION.fullmatch(first):
        files = _parse_operations(lines)
    else:
        files = _UnifiedParser(lines).files()
    if not files:
        raise TextError(
            "The patch names no file. Send a unified diff, in which each file starts with"
            " '--- a/PATH' and '+++ b/PATH' and each hunk with '@@', or '*** Begin Patch'."
        )
    return files


def _bad_line(number: int, line: str, problem: str) -> TextError:
    return TextError(f"Line {number + 1} of the patch, {quoted(line or ' ', 80)}, {problem}.")


def _add_line(hunk: Hunk, line: str) -> None:
    """Add a line of a hunk's body. Models and editors often drop the space before context."""
    if line.startswith("\\ "):  # "No newline at end of file", in any language.
        if hunk.lines:
            hunk.is_at_end = True
            if hunk.lines[-1][0] != "-":
                hunk.final_newline = False
            elif hunk.final_newline is None:
                hunk.final_newline = True
        return
    if line.endswith("\r"):
        hunk.crlf.add(len(hunk.lines))
        line = line[:-1]
    hunk.lines.append((line[0], line[1:]) if line.startswith((" ", "-", "+")) else (" ", line))


def _parse_operations(lines: list[str]) -> list[FilePatch]:
    files: list[FilePatch] = []
    is_open = has_ended = False
    for number, line in enumerate(lines):
        file = files[-1] if files else None
        if line.rstrip() == "*** Begin Patch":
            is_open, has_ended = True, False
        elif line.rstrip() == "*** End Patch":
            is_open, has_ended = False, True
        elif operation := _OPERATION.fullmatch(line):
            kind, name = operation[1], operation[2].strip()
            old, new = None if kind == "Add" else name, None if kind == "Delete" else name
            files.append(FilePatch(old, new, is_unified=False))
            has_ended = False
        elif has_ended or file is None:
            if (is_open and line.strip()) or (has_ended and line.startswith("@@")):
                raise _bad_line(number, line, "needs a line such as '*** Update File: PATH' first")
        elif file.old is None or file.new is None:
            if file.new is not None and line.startswith("+"):
                file.hunks = file.hunks or [Hunk(final_newline=False)]
                _add_line(file.hunks[0], line)
            elif file.new is not None and not line and lines[number + 1 : number + 2] != []:
                if file.hunks and lines[number + 1][:1] in ("+", ""):
                    _add_line(file.hunks[0], "+")
            elif line.strip():
                raise _bad_line(number, line, "must start with +" if file.new else "is not needed")
        else:
            _add_to_update(file, number, line)
    if is_open:
        raise TextError("The patch has no '*** End Patch', so it may have been cut short.")
    for file in files:
        for hunk in file.hunks:
            while hunk.lines[-1:] == [("", "")]:
                hunk.lines.pop()
            hunk.lines = [(mark or " ", text) for mark, text in hunk.lines]
    return files


def _add_to_update(file: FilePatch, number: int, line: str) -> None:
    hunks = file.hunks
    if line.startswith("*** Move to:") and not hunks:
        file.new = line.removeprefix("*** Move to:").strip()
    elif line.rstrip() == "*** End of File" and hunks:
        hunks[-1].is_at_end = True
    elif line.startswith("***"):
        raise _bad_line(number, line, "is not a line of this format")
    elif line.startswith("@@"):
        if not hunks or hunks[-1].lines:
            hunks.append(Hunk())
        if numbers := _NUMBERS.match(line):
            hunks[-1].start = int(numbers[1]) - (numbers[2] != "0")
        elif line[2:].strip():
            hunks[-1].anchors.append(line[2:].removeprefix(" "))
    elif line or hunks:
        if not hunks:
            hunks.append(Hunk())
        if line:
            _add_line(hunks[-1], line)
        else:
            hunks[-1].lines.append(("", ""))  # Dropped later if it ends the hunk.


class _UnifiedParser:
    """Finds where a hunk ends by what follows it, since models miscount its lines."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._at = 0
        self._is_fenced = False

    def _line(self, number: int) -> str:
        return self._lines[number] if number < len(self._lines) else ""

    def files(self) -> list[FilePatch]:
        files: list[FilePatch] = []
        is_prose = False  # In a commit message or after a code block, `-` starts no change.
        while self._at < len(self._lines):
            line = self._line(self._at)
            if line.startswith("diff --git "):
                files.append(self._git_file())
            elif self._has_names(self._at):
                files.append(self._named_file())
            elif line.startswith("@@"):
                if not files:
                    raise _bad_line(self._at, line, "needs '--- a/PATH' and '+++ b/PATH' first")
                files[-1].hunks.append(self._hunk())
            elif line.startswith(("GIT binary patch", "Binary files ")):
                raise _bad_line(self._at, line, "is for a binary file, which cannot be patched")
            elif files and line.startswith(("+", "-")) and line != "-- " and not is_prose:
                raise _bad_line(self._at, line, "needs a line that starts with @@ first")
            else:
                self._is_fenced ^= line.startswith("```")
                is_prose = is_prose or line.startswith(("```", "From ", "commit "))
                self._at += 1
                continue
            is_prose = False
        return files

    def _has_names(self, number: int) -> bool:
        return self._line(number).startswith("--- ") and self._line(number + 1).startswith("+++ ")

    def _named_file(self) -> FilePatch:
        headers = [self._line(self._at + side)[4:] for side in (0, 1)]
        unused = next((_name(each) for each in headers if _TIME_ZERO.search(each)), None)
        old, new = (None if _TIME_ZERO.search(each) else _name(each) for each in headers)
        if old is new is None:
            raise _bad_line(self._at, self._line(self._at), "names no file")
        self._at += 2
        while self._at < len(self._lines) and not self._line(self._at).strip():
            self._at += 1
        # Only a deletion or a move needs no hunk.
        needs_hunk = old is None or (new is not None and old.split("/")[1:] == new.split("/")[1:])
        if needs_hunk and not self._line(self._at).startswith("@@"):
            raise _bad_line(self._at, self._line(self._at), "should be a line that starts with @@")
        return FilePatch(old, new, has_prefixes=True, unused_name=unused or "")

    def _git_file(self) -> FilePatch:
        start, first = self._at, self._line(self._at)
        headers: dict[str, str] = {}
        self._at += 1
        while header := _GIT_HEADER.fullmatch(self._line(self._at)):
            headers[header[1]] = header[2]
            self._at += 1
        modes = [value[-6:] for key, value in headers.items() if "mode" in key or key == "index"]
        if {"120000", "160000"}.intersection(modes):
            raise _bad_line(start, first, "is for a link or a submodule, which cannot be patched")
        file = self._named_file() if self._has_names(self._at) else None
        kind = "copy" if "copy to" in headers else "rename"
        if {f"{kind} from", f"{kind} to"} <= headers.keys():
            old, new = _name(headers[f"{kind} from"]), _name(headers[f"{kind} to"])
            file = FilePatch(old, new, is_copy=kind == "copy")
        elif names := _twice_named(first.removeprefix("diff --git ")):
            old, new = names
            if file is None or {file.old, file.new} <= {old, new, None}:
                # Only this line shows both prefixes of a new or deleted file.
                bare = old if old == new else new.partition("/")[2]
                file = file or FilePatch(old, new)
                file = FilePatch(file.old and bare, file.new and bare)
        if file is None:
            raise _bad_line(start, first, "needs '--- a/PATH' and '+++ b/PATH' after it")
        if "new file mode" in headers:
            file.old = None
        elif "deleted file mode" in headers:
            file.new = None
        if mode := headers.get("new mode") or headers.get("new file mode"):
            file.is_executable = mode.strip().endswith("755")
        return file

    def _hunk(self) -> Hunk:
        hunk = Hunk()
        old_left = new_left = -1
        if numbers := _NUMBERS.match(self._line(self._at)):
            old_left, new_left = int(numbers[2] or 1), int(numbers[3] or 1)
            hunk.start = max(int(numbers[1]) - (old_left > 0), 0)
        first = self._at = self._at + 1
        end, counts = first, (old_left, new_left)
        while self._at < len(self._lines) and not self._ends_hunk(old_left, new_left):
            line = self._line(self._at)
            self._at += 1
            is_context = not line.strip("\r") and old_left > 0 and self._at < len(self._lines)
            if line.startswith((" ", "-", "+", "\\")) or is_context:
                end = self._at
            old_left -= not line.startswith(("+", "\\"))
            new_left -= not line.startswith(("-", "\\"))
        if counts[0] == 0:
            self._check_additions(first, end, counts[1])
        for line in self._lines[first:end]:
            _add_line(hunk, line)
        marks = [mark for mark, _ in hunk.lines]
        hunk.is_counted = counts == (len(marks) - marks.count("+"), len(marks) - marks.count("-"))
        return hunk

    def _check_additions(self, first: int, end: int, count: int) -> None:
        """In a hunk that only adds, raise at an unmarked line: it could be new text or a remark."""
        # The lines past the count that would be added, or the one within it that would be lost.
        doubtful = range(first + count, end) if end - first >= count else [end] * (end < self._at)
        for number in doubtful:
            if (line := self._lines[number]).strip() and line[0] not in "+- \\":
                raise _bad_line(number, line, "must start with +, or be left out")

    def _ends_hunk(self, old_left: int, new_left: int) -> bool:
        line, after = self._line(self._at), self._line(self._at + 1)
        if self._has_names(self._at):
            # Removing "-- x" and adding "++ y" looks the same, so then the counts decide.
            old, new = (_name(each[4:]) or _NO_FILE for each in (line, after))
            is_one_file = _NO_FILE in (old, new) or old.split("/")[-1] == new.split("/")[-1]
            has_hunk = self._line(self._at + 2).startswith("@@")
            if old_left > 0 and new_left > 0:
                return has_hunk and (is_one_file or (old_left, new_left) != (1, 1))
            return has_hunk or is_one_file
        if line == "-- ":
            return old_left <= 0 and after[:1].isdigit()  # The signature of `git format-patch`.
        is_fence = self._is_fenced and line.startswith("```")
        return is_fence or line.startswith("@@") or _NEXT_FILE.match(line) is not None


def _name(text: str) -> str | None:
    """Return the name in a header, without quotes or a time, or `None` if it means no file."""
    time = _TIME.search(text)
    if found := _QUOTED.match(text):
        escaped = found[1].encode("utf-8", "surrogatepass").decode("latin-1")
        raw = codecs.decode(escaped.encode("latin-1"), "unicode_escape").encode("latin-1")
        return raw.decode("utf-8", "surrogateescape")
    name = (
        text.partition("\t")[0] if "\t" in text else text[: time.start() if time else None].strip()
    )
    return None if name in (_NO_FILE, f"a{_NO_FILE}", f"b{_NO_FILE}") else name


def _twice_named(names: str) -> tuple[str, str] | None:
    """Split the names after `diff --git`, which may hold spaces, if they are of one file."""
    middle = len(names) // 2
    old, new = _name(names[:middle] + "\t"), _name(names[middle + 1 :] + "\t")
    if not (old and new and names[middle] == " "):
        return None
    return (
        (old, new) if old == new or old.partition("/")[2] == new.partition("/")[2] != "" else None
    )
