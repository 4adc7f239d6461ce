"""Finding the text nearest to an `old_text` that does not match, in bounded time."""

from __future__ import annotations

import heapq
import re
import unicodedata
from collections import Counter
from difflib import SequenceMatcher

CHARACTERS_SEARCHED = 4 * 2**20
_LINES_COMPARED = 200
_WIDTH_COMPARED = 200
_LONGEST_EXCERPT = 1200


def no_match_message(text: str, old: str, subject: str = "old_text") -> str:
    nearest = _nearest_text(text, old)
    if nearest is None:
        return f"{subject} is not in the file, nor is anything like it. Read the file again."
    line, excerpt = nearest
    cause = ""
    if excerpt.split() == old.split():
        cause = " It differs only in whitespace."
    elif unicodedata.normalize("NFC", old) in unicodedata.normalize("NFC", excerpt):
        cause = " Its accents are in another Unicode form, so try a part without them."
    return (
        f"{subject} is not in the file. The nearest text is at line {line}.{cause}"
        f" Copy it exactly:\n{excerpt}"
    )


def _nearest_text(text: str, wanted: str) -> tuple[int, str] | None:
    """Return the line number and text of the passage most like `wanted`, in bounded time."""
    lines = text[:CHARACTERS_SEARCHED].split("\n")
    wanted_lines = wanted[:CHARACTERS_SEARCHED].strip("\n").split("\n")
    start = _by_whole_lines(lines, wanted_lines)
    if start is None:
        start = _by_similarity(lines, wanted_lines)
    if start is None:
        return None
    start = max(start, 0)
    excerpt = "\n".join(lines[start : start + len(wanted_lines)])
    if len(excerpt) > _LONGEST_EXCERPT:
        column = _best_column(excerpt, wanted) if len(wanted_lines) == 1 else 0
        excerpt = excerpt[column : column + _LONGEST_EXCERPT] + "\n[cut]"
    return start + 1, excerpt


def _by_whole_lines(lines: list[str], wanted_lines: list[str]) -> int | None:
    """Return the start at which the most text lines up with `wanted_lines`, ignoring whitespace."""
    places = {"".join(line.split()): place for place, line in enumerate(wanted_lines)}
    places.pop("", None)
    votes: Counter[int] = Counter()
    for number, line in enumerate(lines):
        if (bare := "".join(line.split())) in places:
            votes[number - places[bare]] += len(bare)
    # A quarter of the text must match, since a shared brace or `else:` proves nothing.
    if not votes or 4 * max(votes.values()) < sum(map(len, places)):
        return None
    return votes.most_common(1)[0][0]


def _by_similarity(lines: list[str], wanted_lines: list[str]) -> int | None:
    """Return the start implied by the line that is most like the longest of `wanted_lines`."""
    place, longest = max(enumerate(wanted_lines), key=lambda pair: len(pair[1].strip()))
    longest = longest.strip()[:_WIDTH_COMPARED]
    words = _longest_words(longest)
    candidates = heapq.nlargest(
        _LINES_COMPARED,
        range(len(lines)),
        key=lambda number: sum(len(word) for word in words if word in lines[number]),
    )
    matcher = SequenceMatcher(b=longest)
    best, best_score = None, 0.5
    for number in candidates:
        line = lines[number].strip()
        column = _best_column(line, longest) if len(line) > _WIDTH_COMPARED else 0
        matcher.set_seq1(line[column : column + _WIDTH_COMPARED])
        shared = sum(block.size for block in matcher.get_matching_blocks() if block.size > 1)
        # Score mainly by how much of the wanted text is present: it may be only part of a line.
        score = 0.8 * shared / max(len(longest), 1) + 0.2 * matcher.ratio()
        if score > best_score:
            best, best_score = number - place, score
    return best


def _longest_words(text: str) -> list[str]:
    return sorted(dict.fromkeys(re.findall(r"\w+", text[:_WIDTH_COMPARED])), key=len)[:-9:-1]


def _best_column(line: str, wanted: str) -> int:
    found = (column for word in _longest_words(wanted) if (column := line.find(word)) >= 0)
    return max(next(found, 0) - _WIDTH_COMPARED // 3, 0)
