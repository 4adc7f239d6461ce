"""Encodings, line ends, edits and diffs."""

import codecs
import random
import re
import tracemalloc

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.vfs_actions.paging import joined, matches, pages
from vfs_actions import ActionContext, Toolkit
from vfs_actions.text.decoding import UTF8, decode
from vfs_actions.text.diffs import describe_change
from vfs_actions.text.edits import AmbiguousMatchError, EditableText, NoMatchError, TextEdit
from vfs_actions.text.encoding import TextError, addition, encode_like
from vfs_core import Change, LimitError, open_filesystem

SAVED_AS = {
    "utf-8": (b"", "utf-8"),
    "utf-8 with BOM": (codecs.BOM_UTF8, "utf-8"),
    "utf-16le": (codecs.BOM_UTF16_LE, "utf-16-le"),
    "utf-16be": (codecs.BOM_UTF16_BE, "utf-16-be"),
    "windows-1252": (b"", "cp1252"),
}
FRENCH = "Le café où j’ai déjeuné à Noël coûte 5 €, et c’est très bon."
PHRASES = [FRENCH, "Die Größe der Tür für Müller", "    return total", "", "\tx = [1]", "$1 \\1"]


def apply_edits(data, edits):
    text = EditableText(data)
    text._apply(edits)
    return text.to_bytes()


def unified_diff(path, old, new):
    before, after = open_filesystem("memory://"), open_filesystem("memory://")
    before.write(path, old or b"")
    after.write(path, new)
    return describe_change(before, after, Change(path, "added" if old is None else "modified"))


def saved(text, form):
    bom, encoding = SAVED_AS[form]
    return bom + text.encode(encoding)


def check_read_grep_and_edit(fs, form, lines, ends, target):
    """`lines[target]` is "TARGET"; there is one end for each line, and the last may be empty."""
    original = "".join(line + end for line, end in zip(lines, ends, strict=True))
    fs.write("a.txt", saved(original, form))
    read = pages(fs, "read_file", path="a.txt", options={"max_chars": 300})
    assert joined(read, "content") == original.replace("\r\n", "\n")
    assert matches(fs, "^TARGET$") == matches(fs, "TARGET") == [("a.txt", target + 1, "TARGET")]
    assert matches(fs, "déjeuné") == [
        ("a.txt", number, line) for number, line in enumerate(lines, 1) if line == FRENCH
    ]
    # The edit spans a line end, which it must leave as it is.
    edit = {"old_text": lines[target - 1] + "\nTARGET", "new_text": lines[target - 1] + "\nété \\1"}
    arguments = {"path": "a.txt", "edits": [edit]}
    result = Toolkit(allow="write").run("edit_file", arguments, ActionContext(filesystem=fs))
    assert result.ok, result.text
    assert fs.read("a.txt") == saved(original.replace("TARGET", "été \\1"), form)


@settings(max_examples=120)
@given(st.data(), st.sampled_from(list(SAVED_AS)), st.sampled_from(["\n", "\r\n", None]))
def test_every_encoding_and_line_end_reads_searches_and_edits_alike(data, form, line_end):
    line = st.sampled_from(PHRASES)
    if form != "windows-1252":
        line |= st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n"), max_size=20)
    lines = [FRENCH, *data.draw(st.lists(line, max_size=8))]
    target = data.draw(st.integers(1, len(lines)))
    lines.insert(target, "TARGET")
    end = st.just(line_end) if line_end else st.sampled_from(["\n", "\r\n"])
    ends = [data.draw(end) for _ in lines]
    if data.draw(st.booleans()):
        ends[-1] = ""
    check_read_grep_and_edit(open_filesystem("memory://"), form, lines, ends, target)


@pytest.mark.parametrize("form", SAVED_AS)
def test_the_same_holds_on_every_store(fs, form):
    check_read_grep_and_edit(fs, form, [FRENCH, "TARGET", "end"], ["\r\n", "\n", "\r\n"], 1)


@pytest.mark.parametrize(
    "text",
    [
        "\x1b[31mred\x1b[0m\n" * 5,
        "\x1b$B looks like ISO-2022 \x1b(B",
        "# coding: latin-1\né",
        '<?xml version="1.0" encoding="koi8-r"?>é',
        "%PDF-1 is how such a file starts",
        "a+AOk-b",
        "a" * 300_000 + "é",
        "",
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_valid_utf8_is_never_misread(text, caplog):
    assert decode(text.encode()) == (text, UTF8, False)
    assert not caplog.records


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "café\n"),
        ("cp1252", "price: 5 €\n"),
        ("cp1252", "½ cup\n"),
        ("cp1252", "5 µm\n"),
        ("cp1252", "Price: £5\n"),
        ("cp1252", "# © 2020\nx = 1\n"),
        ("cp1250", "Zażółć gęślą jaźń. Proszę wpisać poprawną wartość, którą można sprawdzić.\n"),
        ("cp1251", "Введите правильное значение. Это поле обязательно для заполнения.\n"),
        ("cp932", "このフィールドは必須です。正しい値を入力してください。\n"),
        ("gbk", "这个字段是必填项。请输入一个有效的值，然后再试一次。\n"),
    ],
)
def test_windows_code_pages(encoding, text):
    data = text.encode(encoding)
    assert decode(data).text == text
    assert apply_edits(data, [TextEdit("\n", "!\n", True)]) == data.replace(b"\n", b"!\n")


@pytest.mark.parametrize(
    ("before", "edit", "after"),
    [
        (b"a\r\nb\r\n", TextEdit("a", "x\ny"), b"x\r\ny\r\nb\r\n"),
        (b"a\r\nb\r\n", TextEdit("a\r\nb", "c\r\nd"), b"c\r\nd\r\n"),
        (b"a\r\nb\r\n", TextEdit("\nb", ""), b"a\r\n"),
        (b"a\r\nb\nc\r\n", TextEdit("a\nb\nc", "x\ny\nz"), b"x\r\ny\nz\r\n"),
        (b"a\rb\r", TextEdit("a\nb", "a\nx\nb"), b"a\rx\rb\r"),
        (b"50%\r99%\nb", TextEdit("b", "c"), b"50%\r99%\nc"),
        (b"caf\xe9\r\n", TextEdit("\n", " crème\n"), b"caf\xe9 cr\xe8me\r\n"),
        (b"aaaa", TextEdit("aa", "b", True), b"bb"),
    ],
)
def test_an_edit_keeps_line_ends(before, edit, after):
    assert apply_edits(before, [edit]) == after


@given(
    st.binary(max_size=40).filter(lambda data: 0 not in data and b"Z" not in data),
    st.binary(max_size=40).filter(lambda data: 0 not in data and b"Z" not in data),
)
def test_an_edit_of_any_bytes_changes_only_its_own_or_is_refused(head, tail):
    try:
        edited = apply_edits(head + b" ZZZ " + tail, [TextEdit("ZZZ", "YY")])
    except TextError:
        return
    assert edited == head + b" YY " + tail


def test_edits_build_on_each_other_and_the_one_that_fails_is_named():
    text = EditableText(b"a\nb\n")
    count = text._apply([TextEdit("b", "c"), TextEdit("c", "d")])
    assert (text.to_bytes(), count, text.lines_changed) == (b"a\nd\n", 2, [2, 2])
    with pytest.raises(NoMatchError, match="Edit 2 of 2"):
        apply_edits(b"a\nb\n", [TextEdit("b", "c"), TextEdit("b", "d")])


def test_an_ambiguous_edit_gives_the_line_of_each_match():
    with pytest.raises(AmbiguousMatchError, match=r"lines 1, 3\."):
        apply_edits(b"x\r\ny\r\nx\r\n", [TextEdit("x", "z")])
    with pytest.raises(AmbiguousMatchError):
        apply_edits(b"aaa", [TextEdit("aa", "b")])


@pytest.mark.parametrize(
    ("old_text", "line", "shown"),
    [
        ("if ready:\nstart(engine)", 2, "    if ready:\n        start(engine)"),
        ("return totl_price", 4, "    return total_price"),
    ],
)
def test_a_near_miss_is_shown_and_never_applied(old_text, line, shown):
    source = b"def f():\n    if ready:\n        start(engine)\n    return total_price\n"
    with pytest.raises(NoMatchError) as caught:
        apply_edits(source, [TextEdit(old_text, "x")])
    assert f"line {line}." in str(caught.value)
    assert str(caught.value).endswith(":\n" + shown)


@pytest.mark.parametrize(
    ("data", "edit", "cause"),
    [
        (b"a", TextEdit("", "b"), "empty"),
        (b"a\0", TextEdit("a", "b"), "binary"),
        (FRENCH.encode("cp1252"), TextEdit("bon", "→"), r"cannot hold '→' \(U\+2192\)"),
        (b"a", TextEdit("a", "\ud800"), "half of a character"),
    ],
)
def test_refused_edits_name_the_cause(data, edit, cause):
    with pytest.raises(TextError, match=cause):
        apply_edits(data, [edit])


def test_edits_cannot_blow_a_file_up():
    with pytest.raises(LimitError):
        apply_edits(b"a" * 100_000, [TextEdit("a", "b" * 100_000, True)])


def test_the_work_of_one_call_is_bounded():
    data = b"a\r\nb\n" * 1_000_000
    with pytest.raises(LimitError, match="at most 858 edits"):
        apply_edits(data, [TextEdit("a", "a", True)] * 1000)
    with pytest.raises(LimitError, match="too much work"):
        apply_edits(b"\r\n" + b"\n" * 9_000_000, [TextEdit("\n", "", True)])


def test_replacing_everywhere_needs_only_a_few_copies_of_the_file():
    data = "a 😀\r\n".encode() * 500_000
    tracemalloc.start()
    try:
        edited = apply_edits(data, [TextEdit("a", "b", True), TextEdit("\nb", "\nc", True)])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (edited.count(b"b"), edited.count(b"c")) == (1, 499_999)
    assert peak < 4 * len(data)


@given(
    st.lists(st.sampled_from(["a", "b", "\n", "\r\n"]), max_size=12),
    *[st.text("ab\n", min_size=size, max_size=3) for size in (1, 0)],
)
def test_replacing_everywhere_leaves_other_line_ends_alone(parts, old, new):
    # `|` is in no match, so whatever the line ends beside it were, they must stay.
    original = "\r\n|\n|" + "".join(parts) + old + "|\n|\r\n"
    assume(old != "\n")
    edited = apply_edits(original.encode(), [TextEdit(old, new, True)]).decode()
    assert edited.replace("\r\n", "\n") == original.replace("\r\n", "\n").replace(old, new)
    assert edited.startswith("\r\n|\n|") and edited.endswith("|\n|\r\n")


@pytest.mark.parametrize("form", SAVED_AS)
def test_new_content_is_saved_like_the_old(form):
    old = saved(FRENCH + "\r\n", form)
    assert encode_like(old, "é\nb\r\n").data == saved("é\r\nb\r\n", form)
    assert old + addition(old, "é\n").data == saved(FRENCH + "\r\né\r\n", form)


def test_new_content_with_nothing_to_follow_is_utf8_as_given():
    for old in (None, b"", b"\0\r\n", b"one line"):
        assert encode_like(old, "é\r\n\n").data == "é\r\n\n".encode()
    assert encode_like(codecs.BOM_UTF16_LE, "é").data == saved("é", "utf-16le")


def patched(old, diff):
    source, result, taken = old.splitlines(keepends=True), [], 0
    body = diff.replace("\n\\ No newline at end of file\n", "\0")
    for line in re.findall(r"[^\n\0]*[\n\0]", body)[2:]:
        line = line.rstrip("\0")
        if hunk := re.match(r"@@ -(\d+)(,0)?", line):
            start = int(hunk[1]) - (not hunk[2])
            result += source[taken:start]
            taken = start
            continue
        if line[0] in " -":
            assert source[taken] == line[1:]
            taken += 1
        if line[0] in " +":
            result.append(line[1:])
    return "".join(result + source[taken:])


TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "d\n", "e\n", "\n", "f"]), max_size=40)


@given(TEXTS.map("".join), TEXTS.map("".join))
def test_a_diff_turns_the_old_text_into_the_new(old, new):
    assert patched(old, unified_diff("a", old.encode(), new.encode())) == new


@pytest.mark.parametrize("kinds_of_line", [2, 1000, 10**9])
def test_diffs_of_large_unlike_files_are_right(kinds_of_line):
    choose = random.Random(0).randrange
    old, new = ("".join(f"{choose(kinds_of_line)}\n" for _ in range(30_000)) for _ in range(2))
    assert patched(old, unified_diff("a", old.encode(), new.encode())) == new


def test_small_changes_to_a_repetitive_file_give_a_small_diff():
    old = b"a\nb\n" * 25_000
    new = b"first\n" + old[:50_000] + b"middle\n" + old[50_000:] + b"last\n"
    assert re.findall(r"(?m)^[-+]\w+", unified_diff("a", old, new)) == [
        "+first",
        "+middle",
        "+last",
    ]


def test_a_diff_says_what_lines_cannot_show():
    assert unified_diff("a", b"x\n", b"x\n") == "--- a/a\n+++ b/a\n[same content]\n"
    assert unified_diff("a", None, b"") == "--- /dev/null\n+++ b/a\n[empty file]\n"
    assert "binary file: 1 -> 2 bytes" in unified_diff("a", b"\0", b"\0\0")
    assert "saved as utf-8, CRLF; was utf-8, LF" in unified_diff("a", b"x\n", b"x\r\n")
    assert unified_diff("a\nb", None, b"x\n").startswith('--- /dev/null\n+++ "b/a\\nb"\n')
