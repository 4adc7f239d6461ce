"""Paths, globs and gitignore lines, against fuzzed input and against git."""

import shutil
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.stores.trees import contents
from vfs_core import (
    GlobPattern,
    IgnoreRules,
    InvalidPathError,
    LimitError,
    VFSError,
    normalize_path,
    open_filesystem,
)

pieces = [
    *"ab/.*?[]{},!^-\\# \0\n",
    "**",
    "..",
    ".vfs",
    "\udcc3\udca9",
    "\ud800",
    "[:alpha:]",
    "&&",
    "É",
]
tricky = st.lists(st.sampled_from(pieces), max_size=12).map("".join)


@settings(max_examples=400)
@given(tricky)
def test_a_path_has_one_spelling_or_a_typed_error(text):
    with suppress(InvalidPathError):
        path = normalize_path(text)
        assert normalize_path(path) == path
        assert not {"", ".", "..", ".vfs"} & set(path.split("/") if path else [])


@pytest.mark.filterwarnings("error")
@settings(max_examples=400)
@given(tricky, tricky)
def test_any_pattern_matches_or_gives_a_typed_error(pattern, path):
    assert isinstance(IgnoreRules([pattern], folded=True).matches(path), bool)
    with suppress(VFSError):
        glob = GlobPattern(pattern)
        path = normalize_path(path)
        if "/" in path and glob.matches(path):
            assert glob.may_match_below(path.rpartition("/")[0])


def test_hard_patterns_end():
    assert not GlobPattern("*a" * 30 + "*b").matches("a" * 250)
    assert not GlobPattern("**/a/" * 30 + "b").matches("a/" * 1000 + "c/b")
    assert not IgnoreRules(["**/a/" * 30 + "*a*a*a*a*b"]).matches("a/" * 200 + "a" * 200)
    for pattern in ("{a,b}" * 30, "{a,b}" * 9 + "c" * 4000):
        with pytest.raises(LimitError):
            GlobPattern(pattern)


FILES = [
    "a",
    "b.py",
    "ab",
    "#a",
    "a b",
    "[a]",
    "d/a",
    "d/b.py",
    "d/e/a",
    "d/e/f/b.py",
    "e/d/a",
    "B1",
]
LINES = [
    "a", "/a", "d/", "d/a", "*.py", "!*.py", "d/*", "!d/e", "**/e", "d/**", "d/**/a", "?b", "[ab]",
    "[!a]*", "[^a].py", "\\#a", "#a", "a b ", "\\[a\\]", "e/", "*/", "*", "!a",
    "[[:upper:]][0-9]", "**/d/a",
]  # fmt: skip


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    if shutil.which("git") is None:
        pytest.skip("git is not on PATH")
    root = tmp_path_factory.mktemp("repository")
    open_filesystem(root).write_many(dict.fromkeys(FILES, ""))
    subprocess.run(["git", "init", "-q", root], check=True)
    return root


@given(st.lists(st.sampled_from(LINES), min_size=1, max_size=4))
def test_ignore_rules_agree_with_git(repository, lines):
    (repository / ".git/lines").write_text("\n".join(lines))
    command = ["git", "ls-files", "-z", "--others", "--exclude-from=.git/lines"]
    kept = subprocess.check_output(command, cwd=repository, text=True).split("\0")[:-1]
    assert sorted(path for path in FILES if not IgnoreRules(lines).matches(path)) == sorted(kept)
    fs = open_filesystem("memory://", history_exclude=lines)
    fs.write_many(dict.fromkeys(FILES, ""))
    assert sorted(contents(fs.at(fs.commit()))) == sorted(kept)
