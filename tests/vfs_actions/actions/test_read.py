"""`read_file` and `read_stream`."""

import base64
import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.vfs_actions.documents.samples import PNG
from tests.vfs_actions.paging import joined, matches, pages
from vfs_actions import ActionContext, Toolkit
from vfs_core import open_filesystem

MIB = 2**20


def test_lines_are_numbered(fs, run):
    entry = fs.write("a.txt", "one\n\nthree\x0cstill three\n")
    result = run("read_file", path="a.txt")
    assert result.text == "1\tone\n2\t\n3\tthree\x0cstill three"
    assert result.data["content"] == "one\n\nthree\x0cstill three\n"
    assert result.data["version"] == entry.version
    assert result.data["next_cursor"] is None


def test_a_range_of_lines(fs, run):
    fs.write("a", "".join(f"line {n}\n" for n in range(1, 6)))
    first = run("read_file", path="a", start_line=2, max_lines=2)
    assert first.text.startswith("2\tline 2\n3\tline 3\n[Lines in the file: 5]\n[Cut.")
    last = run("read_file", path="a", start_line=2, max_lines=2, cursor=first.data["next_cursor"])
    assert (last.text, last.data["next_cursor"]) == ("4\tline 4\n5\tline 5", None)


@pytest.mark.parametrize(
    ("content", "start_line", "text"),
    [
        (b"", 1, "[The file is empty]"),
        (codecs.BOM_UTF8, 1, "[The file is empty]"),
        (b"a\nb\n", 3, "[The file ends at line 2]"),
        (b"a\nb\n", 9, "[The file ends at line 2]"),
        (b"a\nb", 3, "[The file ends at line 2]"),
        (b"a\rb\r", 2, "2\tb"),
        (
            "Très bien, à Noël".encode("cp1252"),
            1,
            "[Read as windows-1252, a guess. Pass encoding if it looks wrong]\n"
            "1\tTrès bien, à Noël",
        ),
    ],
)
def test_edges_are_spelled_out(content, start_line, text):
    fs = open_filesystem("memory://")
    fs.write("a", content)
    assert pages(fs, "read_file", path="a", start_line=start_line)[0].text == text


@given(
    st.lists(st.sampled_from(["\n", "\r\n", "é", "😀", "\t", "x" * 70, "y" * 400]), max_size=30),
    st.integers(200, 500),
    st.none() | st.integers(1, 4),
    st.integers(1, 4),
)
def test_cursors_reach_every_character_once(parts, max_chars, max_lines, start_line):
    fs = open_filesystem("memory://")
    fs.write("a", "".join(parts))
    lines = "".join(parts).replace("\r\n", "\n").splitlines(keepends=True)
    options = {"max_chars": max_chars}
    results = pages(
        fs, "read_file", path="a", options=options, max_lines=max_lines, start_line=start_line
    )
    assert joined(results, "content") == "".join(lines[start_line - 1 :])
    shown = {}
    for line in (line for result in results for line in result.text.split("\n")):
        if not line.startswith("["):
            margin, _, text = line.partition("\t")
            number = int(margin.rstrip("+"))
            assert margin.endswith("+") == (number in shown)
            shown[number] = shown.get(number, "") + text
    assert shown == {n: line.rstrip("\n") for n, line in enumerate(lines, 1) if n >= start_line}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_of_several_blocks_reads_and_searches_exactly(encoding):
    fs = open_filesystem("memory://")
    # As UTF-16, U+0A05 U+0100 holds the bytes of a line end, out of step.
    odd = "très bon à Noël" if encoding == "cp1252" else "\u0a05\u0100😀"
    lines = [f"{n} le café où j’ai déjeuné {odd}" for n in range(1, 50_001)]
    lines[25_000] = f"{odd}{'é' if encoding != 'cp1252' else ' '}" * 100_000 + "needle"
    fs.write("a", "\r\n".join(lines).encode(encoding))
    results = pages(fs, "read_file", path="a", options={"max_chars": 400_000}, replicas=True)
    assert joined(results, "content") == "\n".join(lines)
    assert [line for _, line, _ in matches(fs, "^49999 |needle$")] == [25_001, 49_999]
    late = pages(fs, "read_file", path="a", start_line=49_999, options={"search_seconds": 1e-9})
    assert "Out of time" in late[0].text
    assert late[-1].text.endswith(f"49999\t{lines[-2]}\n50000\t{lines[-1]}")


def test_a_long_line_without_ascii_is_never_split_inside_a_character():
    fs = open_filesystem("memory://")
    for encoding in ("utf-8", "utf-16"):
        fs.write("a", (text := "界😀" * 400_000).encode(encoding))
        results = pages(fs, "read_file", path="a", options={"max_chars": 300_000})
        assert joined(results, "content") == text


def test_a_page_never_mixes_two_versions(fs, run):
    fs.write("a", "old\n" * 10)
    cursor = run("read_file", path="a", max_lines=3).data["next_cursor"]
    fs.write("a", "newer\n" * 10)
    result = run("read_file", path="a", cursor=cursor)
    assert result.error.code == "conflict"
    assert "start_line=4" in result.text


def test_images_are_shown_and_other_binaries_described(fs, run):
    fs.write_many({"photo": PNG, "big.png": PNG + bytes(4 * MIB), "a.bin": b"\1\2\3\4\0\0" * 9})
    fs.write_many({"not.png": "GIF89a is a format", "wide": "hello".encode("utf-16-le")})
    assert run("read_file", path="photo").image == (PNG, "image/png")
    assert len(run("read_file", path="big.png").image.content) < MIB
    assert run("read_file", path="a.bin").text.startswith("Binary: application/octet-stream, 54 ")
    assert run("read_file", path="not.png").text == "1\tGIF89a is a format"
    assert run("read_file", path="wide").data["content"] == "hello"


def test_what_cannot_be_read(fs, run):
    fs.write_many({"dir/a": "", ".env": "secret"})
    for name in ("read_file", "read_stream"):
        assert run(name, path="dir").error.code == "is_directory"
        assert run(name, path="gone").error.code == "not_found"
        assert run(name, path=".env").error.code == "access_denied"


def test_read_stream_reaches_every_byte(fs):
    data = bytes(range(256)) * 8
    entry = fs.write("a", data)
    toolkit, context = Toolkit(max_chars=1000), ActionContext(filesystem=fs)
    offset, received = 0, b""
    while offset is not None:
        result = toolkit.run("read_stream", {"path": "a", "offset": offset}, context)
        assert len(result.text) <= 1000
        assert result.data["version"] == entry.version
        received += base64.b64decode(result.data["content"])
        offset = result.data["next_offset"]
    assert received == data
    part = toolkit.run("read_stream", {"path": "a", "offset": 65, "length": 3}, context)
    assert part.text == "QUJD\n[3 of 2048 bytes, from 65. Cut: for more, use offset=68]"
    beyond = toolkit.run("read_stream", {"path": "a", "offset": 10**30}, context)
    assert (beyond.data["content"], beyond.data["next_offset"]) == ("", None)


@given(st.text("a\n\r\t\ufeffé", max_size=120), st.sampled_from([None, 1, 2, 30]))
def test_naming_utf8_changes_nothing_for_a_utf8_file(text, max_lines):
    fs, toolkit = open_filesystem("memory://"), Toolkit(max_chars=200)
    fs.write("f", text)
    arguments = {"path": "f", "max_lines": max_lines}
    plain = toolkit.run("read_file", arguments, ActionContext(fs))
    named = toolkit.run("read_file", arguments | {"encoding": "utf-8"}, ActionContext(fs))
    assert bool(plain.data["next_cursor"]) == bool(named.data["next_cursor"])
    assert plain.data["next_cursor"] or (plain.text, plain.data) == (named.text, named.data)
