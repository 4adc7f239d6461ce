"""`list_contents`, `stat`, `file_exists` and `get_visibility`."""

import json
import os

from tests.vfs_actions.paging import globbed, joined, matches, pages
from vfs_core import open_filesystem


def test_a_listing_goes_as_deep_as_asked(fs, run):
    fs.write_many({"a.txt": "12345", "d/b": "", "d/e/c": "", "d/e/f/g": "", ".env": "secret"})
    result = run("list_contents")
    assert result.text == "a.txt\t5\nd/"
    assert result.data["entries"] == [
        {"path": "a.txt", "kind": "file", "size": 5},
        {"path": "d", "kind": "directory", "size": 0},
    ]
    assert run("list_contents", depth=2).text == "a.txt\t5\nd/\nd/b\t0\nd/e/"
    assert run("list_contents", path="d", depth=2).text == "d/b\t0\nd/e/\nd/e/c\t0\nd/e/f/"


def test_cursors_reach_every_entry_once(fs):
    fs.write_many({f"d{n % 3}{'/e' * (n % 4)}/file-{n}": "" for n in range(60)} | {"d0.txt": ""})
    everything = [entry.path for entry in fs.list_contents(recursive=True)]
    for depth in (2, 3, 99):
        results = pages(fs, "list_contents", depth=depth, options={"max_chars": 200}, replicas=True)
        assert len(results) > 1
        listed = [entry["path"] for entry in joined(results, "entries")]
        assert listed == [path for path in everything if path.count("/") < depth]


def test_empty_missing_and_not_a_directory(fs, run):
    assert run("list_contents").text == "The directory is empty."
    fs.write("a", "")
    assert run("list_contents", path="gone").error.code == "not_found"
    assert run("list_contents", path="a").error.code == "not_directory"


def test_odd_names_cannot_pass_for_other_lines(tmp_path):
    names = ["a\nb\t9", os.fsdecode(b"caf\xe9")]
    for name in names:
        (tmp_path / name).write_text("x")
    fs = open_filesystem(tmp_path)
    (listing,) = pages(fs, "list_contents")
    assert [json.loads(line.split("\t")[0]) for line in listing.text.split("\n")] == names
    sendable = ["a\nb\t9", "caf\\udce9"]
    assert [entry["path"] for entry in listing.data["entries"]] == sendable
    assert globbed(fs, "*") == [path for path, _, _ in matches(fs, "x")] == sendable
    for path in sendable:
        assert joined(pages(fs, "read_file", path=path), "content") == "x"


def test_stat_exists_and_visibility(fs, run):
    entry = fs.write("d/a.txt", "12345", visibility="private")
    result = run("stat", path="d/a.txt")
    assert result.text.startswith("file, 5 bytes, text/plain, modified 20")
    assert result.text.endswith(f"version {entry.version}")
    assert (result.data["size"], result.data["version"]) == (5, entry.version)
    assert run("stat", path="/").data["kind"] == "directory"
    assert run("stat", path="gone").error.code == "not_found"
    answers = [
        run("file_exists", path=p).data["exists"] for p in ("d", "d/a.txt", "d/a.txt/b", "x")
    ]
    assert answers == [True, True, False, False]
    assert run("file_exists", path=".env").error.code == "access_denied"
    assert run("get_visibility", path="d/a.txt").data["visibility"] == "private"
