"""`grep`'s counts, single matches, words and spans; tails; hashes; and names that look alike."""

import hashlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.vfs_actions.paging import globbed, joined, matches, pages
from tests.vfs_actions.search.test_search import answer, memory
from vfs_actions import ActionContext, Toolkit
from vfs_actions.actions import read
from vfs_core import open_filesystem

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"
TERMS = st.sampled_from(["a", "b+", "é", " ", ".", r"\w+", r"\s", "(a|bé)", "a?b", r"\n", "^", "$"])


@settings(max_examples=200)
@given(
    st.text("abé .\n", max_size=30),
    st.lists(TERMS, min_size=1, max_size=3).map("".join),
    st.booleans(),
    st.sampled_from([{"max_chars": 300}, {"search_seconds": 0}]),
)
def test_single_matches_and_counts_equal_those_of_re(text, pattern, multiline, options):
    fs, flags = memory({"a": text}), re.MULTILINE | re.DOTALL
    parts = enumerate([text] if multiline else text.split("\n"), 1)
    expected = [
        ("a", number + part.count("\n", 0, found.start()), found[0].removesuffix("\n"))
        for number, part in parts
        for found in re.finditer(pattern, part, flags)
        if found[0]
    ]
    arguments = {"only_matching": True, "multiline": multiline}
    found = matches(fs, pattern, options=options | {"max_chars": 2000}, **arguments)
    assert found == expected
    counts = pages(fs, "grep", pattern=pattern, count=True, options=options, **arguments)
    assert counts[-1].data["total"] == len(expected)


def test_counts_give_the_total_first_and_add_up_across_deadlines(fs, run):
    fs.write_many({"a": "E1 E2\nok\nE1\n", "b": "ok", "c": "E1"})
    for pattern in ("E", r"E\d"):
        result = run("grep", pattern=pattern, count=True)
        assert result.text == "3 matching lines in all.\n2\ta\n1\tc"
        assert (result.data["total"], result.data["counts"]) == (3, {"a": 2, "c": 1})
    by_text = run("grep", pattern=r"E\d", count=True, only_matching=True)
    assert by_text.text == "4 hits in all.\nBy text:\n3\tE1\n1\tE2\nBy file:\n3\ta\n1\tc"
    assert run("grep", pattern="zz", count=True).text == "No matches in 3 files."
    fs.write("b", "E and more\n" * 300_000)
    steps = pages(fs, "grep", pattern="E", count=True, options={"search_seconds": 0})
    assert "so far" in steps[0].text and steps[-1].text.startswith("300,003 matching lines in all")


def test_the_total_is_on_the_first_page_of_many_files():
    fs = memory({f"file-{n}": "x" for n in range(300)})
    results = pages(fs, "grep", pattern="x", count=True, options={"max_chars": 1000}, replicas=True)
    assert results[0].text.startswith("300 matching lines in all.")
    assert joined(results, "text").count("1\tfile-") == 300


@pytest.mark.parametrize(
    ("pattern", "arguments", "found"),
    [
        ("id", {"whole_word": True}, ["id", "id", "id"]),
        ("ID|слово", {"whole_word": True, "ignore_case": True}, ["id", "id", "id", "слово"]),
        ("f(x)", {"whole_word": True, "literal": True}, ["f(x)"]),
        (r"\Qf(x)", {"whole_word": True}, ["f(x)"]),
        (r"\bслово\b", {}, ["слово"]),
    ],
)
def test_a_whole_word_is_matched_without_its_neighbours(pattern, arguments, found):
    fs = memory({"a": "id id,id\nvalid id_2 idé\n«слово» условот\nelf(x) f(x)"})
    assert [text for *_, text in matches(fs, pattern, only_matching=True, **arguments)] == found
    assert 2 not in [line for _, line, _ in matches(fs, pattern, **arguments)]


def test_a_match_may_span_lines_and_blocks():
    fs = memory({"a": "0\r\ntry:\r\n  x\r\nexcept: pass\r\n5\r\n"})
    result = answer(fs, "grep", pattern="try.*?except", multiline=True, context_lines=1)
    assert result.text == "a\n1-0\n2:try:\n3:  x\n4:except: pass\n5-5"
    assert matches(fs, ":\n  x", multiline=True, literal=True) == [("a", 2, "try:\n  x")]
    assert "set multiline" in answer(fs, "grep", pattern=r"try:\n").text
    # A block holds 1,048 of these lines.
    fs.write("a", "".join(f"{n:0999}\n" for n in range(1, 3001)))
    for options in ({}, {"search_seconds": 0}):
        found = matches(fs, r"104\d\n0+10\d\d$", multiline=True, options=options)
        assert [line for _, line, _ in found] == [1040, 1042, 1044, 1046, 1048]
    whole = answer(fs, "grep", pattern="^0+1$.*^0+900$", multiline=True)
    assert whole.data["matches"][0]["truncated"] and "more lines]" in whole.text


def test_every_match_in_a_long_line_is_counted_and_can_be_reached():
    fs = memory({"a.json": "".join(f'{{"id":{n},"x":"{"y" * 2000}"}},' for n in range(10))})
    first = answer(fs, "grep", pattern=r'"id":\d')
    assert first.text.endswith("[…] [9 more in this line: set only_matching]")
    each = matches(fs, r'"id":\d', only_matching=True, options={"max_chars": 200})
    assert each == [("a.json", 1, f'"id":{n}') for n in range(10)]
    assert "in this line" not in answer(fs, "grep", pattern='"id":3').text


def test_single_matches_are_exact_in_a_line_that_is_searched_in_pieces():
    fs = memory({"a": ("x" * (2**19 - 7) + "needle,") * 22})
    for options in ({}, {"search_seconds": 0}):
        assert len(matches(fs, "needle,x?", only_matching=True, options=options)) == 22


def test_a_stray_nul_hides_no_source_file_and_a_binary_is_named(fs, run):
    fs.write_many({"a.ts": "const needle = 'a\0b';\n", "b.bin": b"needle\0\1\2"})
    result = run("grep", pattern="needle")
    assert result.text.startswith("[Not searched: 'b.bin' (it is binary)]\na.ts\n1:const")
    assert run("grep", pattern="other").text.endswith("No matches in 1 file.")
    assert run("read_file", path="a.ts").data["kind"] == "text"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_negative_start_line_reads_the_tail(encoding, monkeypatch):
    fs = memory({"a": "1\r\n2\r\n3".encode(encoding), "empty": ""})
    assert answer(fs, "read_file", path="a", start_line=-2).text == "2\t2\n3\t3"
    assert answer(fs, "read_file", path="a", start_line=-9).text == "1\t1\n2\t2\n3\t3"
    assert answer(fs, "read_file", path="empty", start_line=-1).text == "[The file is empty]"
    lines = [f"{n} é{'x' * 500}\n" for n in range(9000)]
    fs.write("a", "".join(lines).encode(encoding))
    for counted, first in ((2**30, 6501), (2**20, -2500)):
        monkeypatch.setattr(read, "_MAX_BYTES_COUNTED", counted)
        results = pages(fs, "read_file", path="a", start_line=-2500, options={"max_chars": 500_000})
        assert joined(results, "content") == "".join(lines[-2500:])
        assert results[0].data["start_line"] == first
    last = answer(fs, "read_file", path="a", start_line=-3, max_lines=1)
    assert last.text.startswith("[Lines are numbered from the end]\n-3\t8997 ")


def test_stat_gives_a_hash_on_request(fs, run):
    fs.write("d/a", data := bytes(range(256)) * 5000)
    digest, result = hashlib.sha256(data).hexdigest(), run("stat", path="d/a", hash=True)
    assert result.data["sha256"] == digest and result.text.endswith(f"sha256 {digest}")
    assert run("stat", path="d/a").data["sha256"] is None
    assert run("stat", path="d", hash=True).data["sha256"] is None


def test_brackets_in_a_glob_also_match_themselves():
    names = ["app/[[...all]]/page.tsx", "app/[slug]/page.tsx", "lib/a1.ts"]
    fs = memory(dict.fromkeys(names, "x"))
    for name in names[:2]:
        pattern = name.replace("page", "*")
        assert (
            globbed(fs, pattern) == [path for path, *_ in matches(fs, "x", glob=pattern)] == [name]
        )
    assert globbed(fs, "lib/a[0-9].ts") == ["lib/a1.ts"]
    assert "write [[]" in answer(fs, "glob", pattern="app/[slug]/[a-z]*").text
    assert globbed(fs, "app/[[]slug]/[a-z]*") == [names[1]]


@pytest.mark.parametrize(("stored", "typed"), [(DECOMPOSED, COMPOSED), (COMPOSED, DECOMPOSED)])
def test_the_two_spellings_of_an_accent_find_each_other(fs, run, stored, typed):
    fs.write(f"{stored}/{typed}.txt", "menu")
    path = f"{typed}/{stored}.txt"
    assert run("read_file", path=path).text == "1\tmenu"
    assert run("write_file", path=path, content="x").error.code == "already_exists"
    assert run("write_file", path=f"{typed}/new", content="x").ok
    assert globbed(fs, path) == globbed(fs, f"**/{stored}*") == [f"{stored}/{typed}.txt"]
    assert run("apply_patch", patch=f"--- {path}\n+++ {path}\n@@ -0,0 +1 @@\n+tea\n").ok
    assert matches(fs, "menu", path=typed) == [(f"{stored}/{typed}.txt", 2, "menu")]
    assert [entry.path for entry in fs.list_contents()] == [stored]
    assert run("move_file", source=stored, destination=typed).ok
    assert [entry.path for entry in fs.list_contents()] == [typed]


def test_a_respelled_path_is_hidden_previewed_audited_and_replayed_as_it_is_stored():
    fs, events = memory({DECOMPOSED: "x", f"{DECOMPOSED}.key": "secret"}), []
    toolkit = Toolkit(allow="write", hide=[f"{DECOMPOSED}.key"], on_event=events.append)
    context, delete = ActionContext(fs), ("delete_file", {"path": COMPOSED})
    assert (
        toolkit.run("read_file", {"path": f"{COMPOSED}.key"}, context).error.code == "access_denied"
    )
    preview = toolkit.prepare(*delete, context)
    assert [change.path for change in preview.changes] == [DECOMPOSED]
    assert toolkit.land(*delete, context, request_id="1", if_preview=preview.digest).ok
    assert events[-1].paths == (DECOMPOSED,)
    assert toolkit.run(*delete, context, request_id="1").replayed


def test_a_name_that_looks_like_an_escape_can_be_reached(tmp_path):
    fs = open_filesystem(tmp_path, durable=False)
    fs.write("\\udcff", "six characters")
    assert answer(fs, "read_file", path="\\udcff").text == "1\tsix characters"
    assert globbed(fs, "\\udc*") == globbed(fs, "\\udcff") == ["\\udcff"]
    fs.write("\udcff", "one byte")
    listed = [name.strip('"') for name in answer(fs, "glob", pattern="*").text.split("\n")]
    texts = [answer(fs, "read_file", path=name).data["content"] for name in listed]
    assert texts == ["six characters", "one byte"]
