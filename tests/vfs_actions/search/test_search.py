"""`glob` and `grep`."""

import os
import re
import shutil
import subprocess
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.stores.proxy import Proxy
from tests.stores.trees import contents, real_tree
from tests.vfs_actions.paging import globbed, joined, matches, pages
from vfs_actions import ActionContext, Toolkit
from vfs_actions.replies.pages import encode_cursor
from vfs_core import open_filesystem


def memory(files):
    fs = open_filesystem("memory://")
    fs.write_many(files)
    return fs


def answer(fs, name, **arguments):
    return Toolkit().run(name, arguments, ActionContext(filesystem=fs))


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return real_tree(tmp_path_factory.mktemp("tree"))


def lines_from(command, folder):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not on PATH")
    environment = os.environ | {"LC_ALL": "C"}
    done = subprocess.run(command, cwd=folder, capture_output=True, check=True, env=environment)
    return [line.removeprefix("./") for line in done.stdout.decode().split("\n")[:-1]]


def test_glob_and_grep_agree_with_find_and_grep_on_a_real_tree(fs, tree):
    fs.write_many(contents(open_filesystem(tree)))
    for pattern, test in {
        "**/*.py": [".", "-name", "*.py"],
        "email/**": ["email"],
        "**/{base,ut}*.p[xy]": [".", "(", "-name", "base*.py", "-o", "-name", "ut*.py", ")"],
    }.items():
        expected = sorted(lines_from(["find", *test, "-type", "f"], tree))
        assert globbed(fs, pattern, options={"max_chars": 2000}) == expected
    for pattern, flags, arguments in [
        ("raise ValueError", [], {}),
        (r"^class \w+\(.*Error\):$", ["-E"], {}),
        ("(SELF, other)", ["-F", "-i"], {"literal": True, "ignore_case": True}),
        ("^$", ["--include=__init__.py"], {"glob": "__init__.py"}),
    ]:
        printed = lines_from(["grep", "-rnI", *flags, "-e", pattern, "."], tree)
        fields = (line.removesuffix("\r").split(":", 2) for line in printed)
        expected = sorted((path, int(number), text) for path, number, text in fields)
        assert matches(fs, pattern, options={"max_chars": 8000}, **arguments) == expected


IGNORING = {
    ".gitignore": "\ufeff*.log\r\nbuild/\r\n/top\r\n.cache\r\n",
    ".cache/a": "",
    "-early.log": "",
    "a.log": "",
    "build/out": "",
    "src/.cache/kept": "",
    "src/.cache/no.tmp": "",
    "src/.gitignore": "!keep.log\n!.cache\n*.tmp\n",
    "src/build": "",
    "src/deep/a.log": "",
    "src/deep/a.tmp": "",
    "src/deep/keep.log": "",
    "src/top": "",
    "top": "",
    "z.tmp": "",
}
KEPT = [
    *(".gitignore", "src/.cache/kept", "src/.gitignore", "src/build", "src/deep/keep.log"),
    *("src/top", "z.tmp"),
]


def test_nested_ignore_files_hold_from_any_start_and_across_any_cut(fs):
    fs.write_many({path: text + "#x" for path, text in IGNORING.items()})
    for options in ({}, {"search_seconds": 1e-9}):
        assert globbed(fs, "**", options=options) == KEPT
        assert [path for path, _, _ in matches(fs, "#x", options=options)] == KEPT
    assert globbed(fs, "*", path="src/deep") == globbed(fs, "src/deep/*") == ["src/deep/keep.log"]
    assert globbed(fs, "**", include_ignored=True) == sorted(IGNORING)
    assert matches(fs, "#x", path="build") == [("build/out", 1, "#x")]
    assert "include_ignored" in answer(fs, "glob", pattern="**/out").text
    assert "include_ignored" in answer(fs, "grep", pattern="#x", glob="out").text


def test_ignore_files_mean_what_they_mean_to_git(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write_many(IGNORING)
    lines_from(["git", "init", "-q"], tmp_path)
    untracked = lines_from(
        ["git", "ls-files", "-o", "--exclude-per-directory=.gitignore"], tmp_path
    )
    assert globbed(fs, "**") == untracked


def test_an_ignore_file_behind_a_large_directory_is_found():
    fs = memory({f".cache/{n}": "" for n in range(1500)} | {".gitignore": ".cache\n", "a": ""})
    assert globbed(fs, "**") == [".gitignore", "a"]


def test_glob_forms_and_hints(fs, run):
    fs.write_many({"src/a.py": "", "src/pkg/b.py": "", "src/[1].py": ""})
    assert run("glob", pattern="*.py", path="src").text == "src/[1].py\nsrc/a.py"
    assert run("glob", pattern="./src/*/").text == "src/pkg/"
    assert "'**/*.py'" in run("glob", pattern="*.py").text
    assert "end the pattern with /" in run("glob", pattern="**/pkg").text
    assert run("glob", pattern="gone/*").text == "No matches."
    assert run("glob", pattern="x/*", path="gone").error.code == "not_found"
    assert run("glob", pattern="../*").error.code == "invalid_path"
    assert "'src/*'" in run("glob", pattern="/src/*").text


def test_grep_shows_context_once_and_marks_gaps(fs, run):
    fs.write_many({"a": "1\nhit\n3\nhit\nhit\n6\n7\n8\nhit", "b": "hit\n"})
    result = run("grep", pattern="hit", context_lines=1)
    assert result.text == "a\n1-1\n2:hit\n3-3\n4:hit\n5:hit\n6-6\n--\n8-8\n9:hit\n\nb\n1:hit"
    files = run("grep", pattern="hit", files_only=True)
    assert (files.text, files.data["paths"]) == ("a\nb", ["a", "b"])
    fs.write("bin", b"hit\0")
    assert "binary" in run("grep", pattern="hit", path="bin").text
    assert run("grep", pattern="hit", path="gone").error.code == "not_found"


@pytest.mark.parametrize(
    ("arguments", "paths"),
    [
        ({"glob": "*.py"}, ["a.py", "src/b.py", "src/pkg/c.py"]),
        ({"glob": "!*.py"}, ["src/d.md"]),
        ({"glob": "src/*.{py,md}"}, ["src/b.py", "src/d.md"]),
        ({"glob": "pkg/", "path": "src"}, ["src/pkg/c.py"]),
        ({"glob": "src/pkg/*", "path": "src"}, ["src/pkg/c.py"]),
        ({"path": "src/d.md"}, ["src/d.md"]),
    ],
)
def test_grep_chooses_files(arguments, paths):
    fs = memory(dict.fromkeys(["a.py", "src/b.py", "src/d.md", "src/pkg/c.py"], "x"))
    assert [path for path, _, _ in matches(fs, "x", **arguments)] == paths


@pytest.mark.parametrize(
    ("pattern", "lines"),
    [
        (r"\bслово\b", [1]),
        (r"\bcafé\b", [3]),
        (r"^\w+$", [2, 4]),
        (r"^[\w ]+$", [1, 2, 3, 4]),
        (r"(?i)СЛОВО$", [1, 2]),
        (r"\bcaf\b", []),
        (r"слово\s+присловослово", []),
    ],
)
def test_words_are_words_in_any_script(pattern, lines):
    fs = memory({"a": "одно слово\nприсловослово\nun café noir\ncafés\n"})
    assert [line for _, line, _ in matches(fs, pattern)] == lines


@pytest.mark.parametrize(
    ("pattern", "advice"),
    [("f(", "set literal"), ("a(?=b)", "Look-around"), ("a\nb", "one line at a time")],
)
def test_a_bad_pattern_says_what_to_do(pattern, advice, capfd):
    result = answer(memory({"a": "x"}), "grep", pattern=pattern)
    assert result.error.code == "invalid_arguments"
    assert advice in result.text
    assert capfd.readouterr().err == ""


@pytest.mark.timeout(20)
def test_patterns_that_backtrack_elsewhere_answer():
    fs = memory({"a" * 250: "a" * 100_000 + "!", ".gitignore": "*a*a*a*a*a*a*a*b"})
    assert matches(fs, "(a+)+$") == matches(fs, "a", glob="*a*a*a*a*a*a*a*b") == []
    assert globbed(fs, "*a*a*a*a*a*a*a*b") == []
    assert len(matches(fs, ".{1000,}")) == 1
    assert answer(fs, "grep", pattern="[ab]{900}" * 20).error.code == "limit"


def test_matches_and_context_are_exact_across_blocks_and_deadlines():
    lines = [f"{n:0999}" for n in range(1, 4001)]
    fs = memory({"a": "\n".join(lines)})
    # A block holds 1,048 of these lines.
    wanted = [1, 1048, 2097, 3144, 4000]
    pattern = f"^0*({'|'.join(map(str, wanted))})$"
    for options in ({"max_chars": 9000}, {"search_seconds": 1e-9}):
        results = pages(fs, "grep", pattern=pattern, context_lines=1, options=options)
        assert len(results) > 1
        assert [(m["line"], m["before"], m["after"]) for m in joined(results, "matches")] == [
            (n, lines[max(n - 2, 0) : n - 1], lines[n : n + 1]) for n in wanted
        ]


def test_a_next_page_sees_the_files_as_they_are_now(fs):
    fs.write_many({"a": "hit old\n" * 8, "b": "hit old\n", "c": "hit\n"})
    toolkit, context = Toolkit(max_chars=200), ActionContext(filesystem=fs)
    first = toolkit.run("grep", {"pattern": "hit"}, context)
    fs.write_many({"a": "hit new\n" * 8, "b": "hit new\n"})
    fs.delete("c")
    rest = toolkit.run("grep", {"pattern": "hit", "cursor": first.data["next_cursor"]}, context)
    assert rest.data["matches"][0]["line"] == len(first.data["matches"]) + 1
    assert {match["text"] for match in rest.data["matches"]} == {"hit new"}


def test_a_search_sees_only_its_own_tenant_and_nothing_hidden(fs):
    fs.write_many({"acme/a": "key 1", "acme-corp/a": "key 2", "acme/.env": "key 3"})
    toolkit = Toolkit()
    for tenant, text in [("acme", "key 1"), ("acme-corp", "key 2")] * 2:
        context = ActionContext(filesystem=fs.scoped(tenant))
        assert toolkit.run("grep", {"pattern": "key"}, context).text == f"a\n1:{text}"
        assert toolkit.run("glob", {"pattern": "**"}, context).text == "a"
    assert matches(fs, "key", path="acme") == [("acme/a", 1, "key 1")]


def test_links_are_listed_but_not_searched_through(tmp_path):
    fs = open_filesystem(tmp_path / "root", create=True)
    fs.write("real/a", "x\n" * 50)
    (tmp_path / "outside").write_text("x")
    (tmp_path / "root/out").symlink_to("../outside")
    (tmp_path / "root/alias").symlink_to("real")
    os.mkfifo(tmp_path / "root/pipe")
    assert globbed(fs, "**") == ["alias", "out", "pipe", "real/a"]
    assert {path for path, _, _ in matches(fs, "x")} == {"real/a"}
    assert len(matches(fs, "x", path="alias", options={"max_chars": 400})) == 50


def test_what_cannot_be_read_is_named_and_the_rest_is_searched():
    with tempfile.TemporaryDirectory() as folder:
        fs = open_filesystem(folder)
        fs.write_many(dict.fromkeys(["a", "b", "locked/c", "shut/d", "z"], "x"))
        assert len(matches(fs, "x")) == 5
        for name, mode in {
            "": 0o755,
            "a": 0o644,
            "z": 0o644,
            "b": 0,
            "locked": 0,
            "shut": 0,
        }.items():
            os.chmod(os.path.join(folder, name), mode)
        user = os.geteuid()
        os.seteuid(user or 65534)
        try:
            found = answer(fs, "grep", pattern="x")
            listed = answer(fs, "list_contents", depth=2)
            stepwise = globbed(fs, "**", options={"search_seconds": 1e-9})
        finally:
            os.seteuid(user)
    assert found.text == "[No access to 'b' and 2 more]\na\n1:x\n\nz\n1:x"
    assert listed.text == "[No access to 'locked' and 1 more]\na\t1\nb\t1\nlocked/\nshut/\nz\t1"
    assert stepwise == ["a", "b", "z"]


def test_an_accent_is_found_however_it_was_typed():
    fs = memory({"a": "caf\u00e9.\ncafe\u0301.\ncafe.\n"})
    for literal in (False, True):
        assert [line for _, line, _ in matches(fs, "caf\u00e9.", literal=literal)] == [1, 2]


def test_a_repeated_grep_on_s3_costs_only_the_listing(moto_server):
    with Proxy(moto_server.endpoint) as proxy:
        options = moto_server.options | {"endpoint_url": proxy.endpoint}
        fs = open_filesystem(moto_server.new_url(), **options)
        files = {f"d{n}/{name}": "text" for n in range(10) for name in (".a", ".gitignore", "b")}
        fs.write_many(files | {"big.bin": bytes(3 * 2**20)})
        toolkit, context = Toolkit(), ActionContext(filesystem=fs)
        assert toolkit.run("grep", {"pattern": "needle"}, context).data["matches"] == []
        with proxy.counting() as requests:
            assert len(toolkit.run("grep", {"pattern": "t.xt"}, context).data["matches"]) == 30
        assert requests == ["ListObjectsV2"]
        fs.write("d3/b", "needle")
        with proxy.counting() as requests:
            assert toolkit.run("grep", {"pattern": "needle"}, context).data["paths"] == ["d3/b"]
        assert requests == ["ListObjectsV2", "GetObject"]
        fs.write("d0/x/y/long", "hit\n" * 600)
        first = toolkit.run("grep", {"pattern": "hit"}, context)
        with proxy.counting() as requests:
            toolkit.run("grep", {"pattern": "hit", "cursor": first.data["next_cursor"]}, context)
        # The file, the listing, and the ignore file of each directory above.
        assert sorted(requests) == ["HeadObject"] + ["ListObjectsV2"] * 5


FUZZED = {"a.py": "ab\n\né(b\n", "d/b": "b a\r\n*", ".env": "secret"}
TYPED = {"invalid_arguments", "invalid_path", "limit", "not_found", "access_denied", "conflict"}
PATTERNS = st.text("ab*?+|()[]{},^$\\./!-:wQ1é\0\n\ud800", max_size=10)


@settings(max_examples=300)
@given(PATTERNS, PATTERNS, st.booleans(), st.booleans())
def test_any_pattern_gives_an_answer_or_a_typed_error(pattern, glob, literal, ignore_case):
    fs = memory(FUZZED)
    for result in (
        answer(fs, "glob", pattern=pattern),
        answer(fs, "grep", pattern=pattern, literal=literal, ignore_case=ignore_case),
        answer(fs, "grep", pattern="", glob=glob),
    ):
        assert result.ok or result.error.code in TYPED, result.text
        assert "secret" not in result.text


ATOMS = [
    "a",
    "b",
    "ab",
    "é",
    " ",
    ".",
    r"\.",
    r"\s",
    r"\w",
    r"\x61",
    "[^a]",
    "[|(]",
    "(a|bb)",
    "(?i:A)",
]
REPEATS = ["", "", "", "?", "*", "+", "{0,2}", "{2}", "+?"]
TERMS = st.tuples(st.sampled_from(ATOMS), st.sampled_from(REPEATS)).map("".join)


@settings(max_examples=400)
@given(
    st.text("abé .\n", max_size=20),
    st.lists(TERMS | st.sampled_from("^$|"), max_size=4).map("".join),
)
def test_grep_equals_a_search_of_each_line(text, pattern):
    lines = enumerate(text.splitlines(), 1)
    expected = [("a", number, line) for number, line in lines if re.search(pattern, line)]
    assert matches(memory({"a": text}), pattern, options={"max_chars": 200}) == expected


NUMBERS = st.integers(0, 5) | st.integers(0, 2**62 - 1)
PLACES = st.sampled_from([".env", "a.py", "d", "d/", "../x", "/", ".vfs/x"]) | st.text(max_size=5)


@given(st.text(max_size=30), PLACES, st.lists(NUMBERS, min_size=4, max_size=4))
def test_a_garbled_or_made_up_cursor_reveals_nothing(garbled, place, numbers):
    fs = memory(FUZZED)
    for name, arguments, question, position in [
        ("glob", {"pattern": "**"}, ("**", "", False), [place]),
        ("grep", {"pattern": "e"}, ({"pattern": "e"},), [place, *numbers, 0, *numbers[:2]]),
        ("list_contents", {}, ("", 1), [place]),
        ("read_file", {"path": "a.py"}, ("a.py",), [1, *numbers]),
    ]:
        if garbled.strip():
            result = answer(fs, name, cursor=garbled, **arguments)
            assert result.error.code == "invalid_arguments"
        result = answer(fs, name, cursor=encode_cursor((name, *question), *position), **arguments)
        assert "not from this call" not in result.text
        assert result.ok or result.error.code in TYPED, result.text
        assert "secret" not in result.text


def test_where_a_very_long_line_is_cut_makes_no_difference():
    cut = 9 * 2**20
    fs = memory({"a": "x" * (cut - 3) + "needle" + "x" * 2**20 + "y" * 2**23 + "!\nneedle\n"})
    for options in ({}, {"search_seconds": 0}):
        assert [line for _, line, _ in matches(fs, "ne+dle", options=options)] == [1, 2]
        assert matches(fs, "[xy]$|^y|^xxxxy", options=options) == []


def test_a_costly_pattern_is_stopped_inside_a_block_and_inside_a_line():
    fs = memory({"lines": ("a" * 99 + "\n") * 3000 + "b" * 900, "line": "a" * 2**20 + "b" * 900})
    hurried = {"pattern": "b[a-z]{899}", "options": {"search_seconds": 0}}
    results = pages(fs, "grep", path="lines", **hurried)
    assert len(results) > 3
    assert all("Out of time" in result.text for result in results[:-1])
    assert [match["line"] for match in joined(results, "matches")] == [3001]
    (cut_short,) = pages(fs, "grep", path="line", **hurried)
    assert cut_short.text.startswith("[Out of time: a very long line was not searched to its end]")
    assert [line for _, line, _ in matches(fs, hurried["pattern"], path="line")] == [1]


@pytest.mark.parametrize("line", ["[" * 4000, "[ -\uffff]" * 500, "*a" * 2000])
def test_ignore_files_that_are_slow_to_compile_are_cut_short_and_named(line):
    lines = "*.log\n" + "".join(f"{n}{line}\n" for n in range(10))
    fs = memory({".gitignore": lines, "d/.gitignore": lines, "d/a.log": "hit", "d/a": "hit"})
    result = answer(fs, "grep", pattern="^hit")
    assert result.text == "[Too large to apply in full: 'd/.gitignore']\nd/a\n1:hit"


def test_a_word_boundary_and_whole_word_together_match_in_any_script():
    fs = memory({"f": "é a a éa ab\n"})
    found = answer(fs, "grep", pattern=r"\ba\b", whole_word=True, only_matching=True, count=True)
    assert found.data["total"] == 2
