import random
import subprocess
import tracemalloc
from collections import Counter

import pytest

from vfs_core.operations.merge import MAX_MERGE_BYTES, merge

BASE, OURS, THEIRS = "é1\n2\n3\n4\n5", "é one\n2\n3\n4\n5", "é1\n2\n3\n4\nfünf\n6"
MERGED = "é one\n2\n3\n4\nfünf\n6"
ENCODINGS = [
    *((name, mark) for name in ("utf-8", "utf-16le", "utf-16be", "utf-32le") for mark in (0, 1)),
    ("cp1252", 0),
]


def saved(text, encoding="utf-8", mark=0, end="\n"):
    return ("\ufeff" * mark + text.replace("\n", end)).encode(encoding)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("encoding", "mark"), ENCODINGS)
def test_the_encoding_and_line_ends_are_kept(encoding, mark, end):
    *three, merged = (saved(text, encoding, mark, end) for text in (BASE, OURS, THEIRS, MERGED))
    assert merge(*three) == merged


@pytest.mark.parametrize("form", [("utf-8", 0, "\r\n"), ("utf-8", 1), ("utf-16le", 1, "\r\n")])
def test_one_side_may_convert_the_file(form):
    assert merge(saved(BASE), saved(OURS, *form), saved(THEIRS)) == saved(MERGED, *form)
    assert merge(saved(BASE, *form), saved(OURS, *form), saved(THEIRS)) == saved(MERGED)


def test_mixed_line_ends_stay_as_they_are():
    assert merge(b"a\r\nb\nc\r\n", b"A\r\nb\nc\r\n", b"a\r\nb\nC\n") == b"A\r\nb\nC\n"


def test_a_character_that_holds_the_byte_of_a_line_end_does_not_split_a_line():
    three = ("a 上 b 上 c\n", "A 上 b 上 c\n", "a 上 b 上 C\n")
    assert merge(*(saved(text, "utf-16le", 1) for text in three)) is None


@pytest.mark.parametrize(
    "three",
    [
        (b"a\nb\nc\n", b"a\nB\nc\n", b"a\nx\nc\n"),
        (b"a\nb\nc\n", b"A\nb\nc\n", b"a\nB\nc\n"),
        (b"a\n", b"a\nb\n", b"a\nc\n"),
        (b"", b"a\n", b"b\n"),
        (b"a\n\0\1\nc\n", b"A\n\0\1\nc\n", b"a\n\0\1\nC\n"),
        (b"a\nb\nc\n", "é\nb\nc\n".encode(), "a\nb\né\n".encode("cp1252")),
        (b"a\nb\nc\n", saved("a\nb\nc\n", "utf-16le", 1), "a\nb\né\n".encode("cp1252")),
        # One "x" is gone, and nothing says on which side of the new line it was.
        (b"x\nx\nx\nx\n", b"x\nx\nx\n", b"x\nx\nnew\nx\nx\n"),
    ],
)
def test_conflicts(three):
    base, ours, theirs = three
    assert merge(base, ours, theirs) is None
    assert merge(base, theirs, ours) is None
    assert merge(base, base, theirs) == merge(base, theirs, theirs) == theirs


@pytest.mark.parametrize(
    "middle", [b"\n" * 4_000_000, b"x" * MAX_MERGE_BYTES], ids=["lines", "size"]
)
def test_a_file_that_is_too_large_is_refused_before_it_is_split(middle):
    three = [first + middle + last for first, last in ((b"a", b"b"), (b"A", b"b"), (b"a", b"B"))]
    tracemalloc.start()
    try:
        assert merge(*three) is None
        assert tracemalloc.get_traced_memory()[1] < 2 * len(middle)
    finally:
        tracemalloc.stop()


def edited(chance, lines, new_line):
    lines = list(lines)
    for _ in range(chance.randint(1, 3)):
        at = chance.randint(0, len(lines))
        lines[at : at + chance.randint(0, 3)] = [new_line() for _ in range(chance.randint(0, 3))]
    return "".join(lines).removesuffix("\n" if chance.random() < 0.05 else "").encode()


@pytest.mark.parametrize("repeats", [0, 0.4])
def test_it_agrees_with_git(tmp_path, repeats):
    """Repeated lines allow several shortest diffs, so one tool may merge what the other refuses."""
    chance, outcomes = random.Random(1), Counter()

    def new_line():
        is_common = chance.random() < repeats
        return chance.choice(["\n", "}\n", "end\n"]) if is_common else f"{chance.random()}\n"

    for _ in range(250):
        lines = [new_line() for _ in range(chance.randint(0, 40))]
        base = "".join(lines).encode()
        ours, theirs = (edited(chance, lines, new_line) for _ in range(2))
        for name, data in {"ours": ours, "base": base, "theirs": theirs}.items():
            (tmp_path / name).write_bytes(data)
        command = ["git", "merge-file", "-p", "ours", "base", "theirs"]
        git = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
        merged = merge(base, ours, theirs)
        if merged is not None and git.returncode == 0:
            assert merged == git.stdout
        outcomes[merged is not None, git.returncode == 0] += 1
    assert min(outcomes[True, True], outcomes[False, False]) > 50
    assert outcomes[True, False] + outcomes[False, True] <= (5 if repeats else 0)
