"""Paths, globs and gitignore lines, against fuzzed input and against git."""

import random
import re
import shutil
import subprocess
from contextlib import suppress
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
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
    for pattern in ("[" * 4000, "[ -\uffff]" * 200, "{a,b}" * 30, "{a,b}" * 9 + "c" * 4000):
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


def ignored_by_git(root, cases):
    """For each `(lines, paths)`, the paths that git ignores. One directory holds each case."""
    asked = []
    for number, (lines, paths) in enumerate(cases):
        (root / str(number)).mkdir()
        (root / f"{number}/.gitignore").write_text("\n".join(lines) + "\n")
        asked += (f"{number}/{path}" for path in paths)
    subprocess.run(["git", "init", "-q", root], check=True)
    settings = ["-c", "core.ignoreCase=false", "-c", "core.excludesFile=/dev/null"]
    command = ["git", *settings, "check-ignore", "--no-index", "-z", "--stdin"]
    done = subprocess.run(command, cwd=root, input="\0".join(asked).encode(), capture_output=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.decode().split("\0"))


@pytest.mark.skipif(shutil.which("git") is None, reason="git is not on PATH")
def test_random_lines_agree_with_git_check_ignore(tmp_path, seed=0, count=700):
    choose = random.Random(seed)
    classes = "alnum alpha blank cntrl digit graph lower print punct space upper xdigit odd".split()  # noqa: SIM905
    members = [*"ac]-^!/[:B", "\\]", "\\\\", "a-c", "c-a", "+-\\]", "[:punct:]", "[:", ":]"]
    parts = [*"aaacc///***?.!# \\[]-", "**", "**", "**/", "***", "\\/", "\\ ", "\\*", "./"]

    def part():
        if choose.random() < 0.15:
            return "[" + "".join(choose.choices(members, k=choose.randint(1, 3))) + "]"
        return choose.choice(parts)

    def line():
        return "!" * (choose.random() < 0.2) + "".join(part() for _ in range(choose.randint(1, 5)))

    names = ["a", "c", "ac", "aa", "b", "B", "]", "[", "-", "!", "a ", "\\", "*", "a]", "^", "#"]
    paths = names + ["/".join(each) for n in (2, 3) for each in product(names[:3], repeat=n)]
    paths += ["ab/c", "ab/b/c", "a/b", "a/]", "a/a/a/c"]
    known = ["./a", "a//b", "a/./b", "a**/c", "[a\\]]", "a[", "a\\", "a\\\\ ", "**\\/c", "/a**"]
    cases = [([each], paths) for each in known]
    cases += [
        ([f"x[[:{each}:]]"], [f"x{chr(n)}" for n in range(1, 128) if n != 47]) for each in classes
    ]
    cases += [([line() for _ in range(choose.randint(1, 3))], paths) for _ in range(count)]
    version = re.findall(r"\d+", subprocess.check_output(["git", "version"], text=True))
    if (int(version[0]), int(version[1])) >= (2, 52):  # It reads `a**/c` as `a*/c`.
        cases = [case for case in cases if not re.search(r"[^/*]\*\*", "/".join(case[0]))]
    ignored = ignored_by_git(tmp_path, cases)
    for number, (lines, asked) in enumerate(cases):
        rules = IgnoreRules(lines)
        expected = [path for path in asked if f"{number}/{path}" in ignored]
        assert list(filter(rules.matches, asked)) == expected, lines


LETTERS = [*"aAkKsSßẞéÉİıǅΣς", "\u212a", "e\u0301", "\u0301", "1"]
WILD = ["*", "?", "/", "[!a-z]", "[A-Z]", "[!A-Za-z]", "[Z-a]", "[!é]", "[ßÉ]", "[![:upper:]]"]


@settings(max_examples=200)
@given(st.data())
def test_folding_only_ever_hides_more(data):
    letters = data.draw(st.lists(st.sampled_from([*LETTERS, "/a"]), min_size=1, max_size=4))
    path = "".join(letters).lstrip("/")
    # Each line is a variation of the path, so that many of them match it.
    line = st.tuples(
        st.sampled_from(["", "", "!"]),
        *(
            st.sampled_from([c, c.swapcase(), c.casefold(), "?"]) | st.sampled_from(WILD)
            for c in path
        ),
    )
    lines = data.draw(st.lists(line.map("".join), min_size=1, max_size=4))
    if IgnoreRules(lines).matches(path):
        assert IgnoreRules(lines, folded=True).matches(path)
        fs = open_filesystem("memory://")
        fs.write(path, "")
        if not any("//" in each for each in lines):
            assert not contents(fs.restricted(hide=lines))


@pytest.mark.parametrize(
    ("lines", "hidden", "visible"),
    [
        (["key?"], ["keyß", "KEYß", "keye\u0301"], ["keyab"]),
        # On a disk that ignores case, `prod.key` would open `Prod.key`.
        (["[!a-z]*.key"], ["Prod.key", "prod.key"], ["a.txt"]),
        (["[!a-zA-Z]*"], ["1a"], ["Prod", "prod"]),
        (["*.key", "!public.key"], ["PUBLIC.key"], ["public.key"]),
        (["Straße", "[É]t[é]"], ["STRASSE", "e\u0301tÉ"], ["ete"]),
        # Git would match nothing for these.
        (["./a", "b//c", "d/./e/", "f[", "g\\"], ["a", "b/c", "d/e/x", "f[", "g\\"], ["x/a"]),
    ],
)
def test_what_hide_lines_match(lines, hidden, visible):
    fs = open_filesystem("memory://")
    fs.write_many(dict.fromkeys(hidden + visible, ""))
    view = fs.restricted(hide=lines)
    assert sorted(contents(view)) == sorted(visible)
    for path in hidden:
        with pytest.raises(AccessDeniedError):
            view.read(path)
