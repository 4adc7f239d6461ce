"""Inserting, replacing across files, the text API, and answers that say what really happened."""

import os

import pytest

from tests.stores.trees import contents
from vfs_actions import (
    ActionContext,
    EditableText,
    Input,
    RunningContext,
    Toolkit,
    action,
    edit_text,
)
from vfs_core import open_filesystem

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
GREETING = "Grüße aus Zürich"


@pytest.fixture
def fs(tmp_path):
    return open_filesystem(tmp_path, durable=False)


@pytest.fixture(params=[None, lambda preview: True], ids=["direct", "approved"])
def either(request, context):
    toolkit = Toolkit(allow="all", approve=request.param)
    return lambda name, /, **arguments: toolkit.run(name, arguments, context)


@pytest.mark.parametrize(
    ("before", "line", "text", "after"),
    [
        ("a\r\nb\r\n", 0, "x", "x\r\na\r\nb\r\n"),
        ("a\rb\r", 1, "x\ny\n", "a\rx\ry\rb\r"),
        ("a\r\nb\nc\nd", 4, "x\n", "a\r\nb\nc\nd\nx"),
        ("a\n", 1, "", "a\n\n"),
        ("", 0, "x", "x\n"),
    ],
)
def test_an_edit_inserts_whole_lines(fs, run, before, line, text, after):
    fs.write("f", before.encode("utf-16"))
    result = run("edit_file", path="f", edits=[{"insert_line": line, "new_text": text}])
    assert result.text == f"Edited 'f': 1 insertion at line {line + 1}."
    assert fs.read("f") == after.encode("utf-16")


def test_an_insertion_needs_a_line_that_is_still_where_it_was_read(fs, run):
    fs.write("f", "a\n")
    assert "from 0 to 1" in run("edit_file", path="f", insert_line=2, new_text="x").text
    assert "from 0 to 1" in run("edit_file", path="f", insert_line=-1, new_text="x").text
    assert "not both" in run("edit_file", path="f", insert_line=1, old_text="a", new_text="").text
    run("read_file", path="f")
    fs.write("f", "theirs\na\n")
    assert run("edit_file", path="f", insert_line=1, new_text="x").error.code == "conflict"


@pytest.mark.parametrize(
    ("name", "arguments", "names_line_ends"),
    [
        ("edit_file", {"old_text": "a", "new_text": "a"}, False),
        ("edit_file", {"old_text": "\r\n", "new_text": "\n"}, True),
        ("edit_file", {"edits": [{"old_text": o, "new_text": n} for o, n in ("az", "za")]}, False),
        ("edit_file", {"line_ends": "crlf"}, False),
        ("write_file", {"content": "a\nb\n", "overwrite": True}, True),
        ("write_file", {"content": "", "append": True}, False),
        ("replace_text", {"glob": "*", "old_text": "\r\n", "new_text": "\n"}, True),
        ("apply_patch", {"patch": "--- f\n+++ f\n@@\n-a\n+a\n"}, False),
    ],
)
def test_a_change_that_changes_nothing_says_so(fs, run, name, arguments, names_line_ends):
    version = fs.write("f", "a\r\nb\r\n").version
    result = run(name, **arguments, **{"path": "f"} if name.endswith("_file") else {})
    assert result.ok and result.text.startswith("Nothing changed")
    assert ("pass line_ends" in result.text) == names_line_ends
    assert fs.stat("f").version == version and not run("undo").ok


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_line_ends_are_converted_on_request(fs, run, encoding):
    fs.write("f", f"{GREETING}\r\nb\nc".encode(encoding))
    assert "line_ends" in run("edit_file", path="f", old_text="\r", new_text="").text
    for kind, end in (("lf", "\n"), ("crlf", "\r\n")):
        assert f"is now {kind.upper()}" in run("edit_file", path="f", line_ends=kind).text
        assert fs.read("f") == end.join([GREETING, "b", "c"]).encode(encoding)


def test_an_overwrite_says_how_much_was_never_read(fs, either):
    def overwritten(*steps):
        fs.write("f", "".join(f"line {n} {os.urandom(2).hex()}\n" for n in range(1, 5001)))
        for name, arguments in steps:
            assert either(name, path="f", **arguments).ok
        return either("write_file", path="f", content="new", overwrite=True).text

    def page(start, count):
        return "read_file", {"start_line": start, "max_lines": count}

    assert "not read 5,000 of the 5,000 lines" in overwritten()
    assert "not read 4,850 of the 5,000 lines" in overwritten(page(1, 100), page(51, 100))
    insertion = "edit_file", {"insert_line": 10, "new_text": "x\ny\n"}
    assert "not read 4,900 of the 5,002 lines" in overwritten(page(1, 100), insertion)
    pages = [page(start, 500) for start in range(1, 5001, 500)]
    assert overwritten(*pages, insertion) == "Overwrote 'f' (3 bytes)."
    assert either("write_file", path="f", content="2", overwrite=True).text.endswith("byte).")


@pytest.mark.parametrize(
    "first",
    [
        ("read_file", {}),
        ("read_stream", {}),
        ("write_file", {"content": "mine\n", "overwrite": True}),
        ("edit_file", {"old_text": "old", "new_text": "new"}),
        ("write_file", {"content": "more\n", "append": True}),
    ],
)
def test_a_touch_is_no_change_but_other_bytes_are(fs, tmp_path, either, first):
    overwrites = [
        ("write_file", {"path": "f", "content": "last", "overwrite": True}),
        ("copy_file", {"source": "other", "destination": "f", "overwrite": True}),
    ]
    fs.write("other", "other")
    for name, arguments in overwrites:
        for is_touch in (True, False):
            fs.write("f", "old\n")
            either("read_file", path="f")
            assert either(first[0], path="f", **first[1]).ok
            data = (tmp_path / "f").read_bytes()
            (tmp_path / "f").write_bytes(data if is_touch else data.upper())
            os.utime(tmp_path / "f", (1e9, 1e9))
            assert either(name, **arguments).ok == is_touch


def test_replacing_across_files_keeps_each_as_it_was_saved(fs, either):
    text = f"{GREETING}\r\nget(get_id, forget, éget)\r\nget"
    saved = {f"src/{name}.py": text.encode(name) for name in ENCODINGS}
    alone = {".env.py": b"get", "notes.txt": b"get", "build/a.py": b"get", "b.py": b"\0\0\1get"}
    fs.write_many(saved | alone | {".gitignore": "build/\n"})
    before = contents(fs)
    result = either("replace_text", glob="*.py", old_text="get", new_text="sè\nt", whole_word=True)
    assert result.text.startswith("Made 8 replacements in 4 files:\nsrc/cp1252.py: 2")
    assert "'b.py'" in result.text and ".gitignore" in result.text and ".env" not in result.text
    new = f"{GREETING}\r\nsè\r\nt(get_id, forget, éget)\r\nsè\r\nt"
    assert contents(fs) == before | {f"src/{name}.py": new.encode(name) for name in ENCODINGS}
    assert either("undo").ok and contents(fs) == before


@pytest.mark.parametrize(
    ("options", "new_text", "code"),
    [
        ({"protect": ["z"]}, "b", "access_denied"),
        ({}, "日本", "invalid_arguments"),
        ({"search_seconds": 0}, "b", "limit"),
    ],
)
def test_replacing_across_files_is_all_or_none(fs, context, options, new_text, code):
    fs.write_many({"a": "aus", "z": GREETING.encode("cp1252")})
    before = contents(fs)
    arguments = {"glob": "*", "old_text": "aus", "new_text": new_text}
    result = Toolkit(allow="write", undo=False, **options).run("replace_text", arguments, context)
    assert (result.error.code, contents(fs)) == (code, before)


def test_a_document_is_named_and_left_alone(fs, run):
    notebook = '{"cells": [{"cell_type": "code", "source": ["get"]}], "nbformat": 4}'
    fs.write_many({"a.ipynb": notebook, "b.pdf": "%PDF-1.4\nget\n", "c.txt": "get"})
    result = run("replace_text", glob="*", old_text="get", new_text="put")
    assert (result.data["changed"], result.data["skipped"]) == (1, ["a.ipynb", "b.pdf"])
    assert "document" in run("apply_patch", patch="--- b.pdf\n+++ b.pdf\n@@\n-get\n").text
    assert run("replace_text", glob="*.ipynb", old_text="get", new_text="put", encoding="utf-8").ok


def test_a_stale_file_is_still_stale_after_a_patch_has_moved_and_edited_it(fs, run):
    fs.write("f", "a\n")
    run("read_file", path="f")
    fs.write("f", "a\ntheirs\n")
    assert run("apply_patch", patch="--- a/f\n+++ b/g\n@@\n-a\n+b\n").ok
    assert run("write_file", path="g", content="b\n", overwrite=True).error.code == "conflict"


def test_replacing_what_is_nowhere_is_an_error(fs, run):
    fs.write_many({"a.py": "forget", "b.py": ""})
    result = run("replace_text", glob="*.py", old_text="get", new_text="x", whole_word=True)
    assert result.error.code == "no_match" and "2 files" in result.text


@action(mutates=True)
def shout(params: Input, context: RunningContext) -> str:
    """Put the second line of `f` in capitals."""

    def change(text: EditableText) -> None:
        first, second, rest = text.content.split("\n", 2)
        text.content = "\n".join([first, second.upper(), rest])

    return str(edit_text(context, "f", change))


@pytest.mark.parametrize(
    "data",
    [f"{GREETING}\r\nquiet\nend\r\n".encode(name) for name in ENCODINGS]
    + [GREETING.encode() + b"\nquiet \xe9\n\xff"],
)
def test_a_hosts_action_edits_as_the_built_in_ones_do(fs, toolkit, data):
    context = ActionContext(fs)
    fs.write("f", data)
    toolkit.run("read_file", {"path": "f"}, context)
    assert [toolkit.run(shout, {}, context).text for _ in range(2)] == ["True", "False"]
    wide = "quiet".encode("utf-16le")
    assert fs.read("f") == data.replace(b"quiet", b"QUIET").replace(wide, wide.upper())
    assert toolkit.run("write_file", {"path": "f", "content": "", "overwrite": True}, context).ok


def test_other_tools_names_for_arguments_are_taken(fs, run):
    assert run("write_file", file_path="f", file_text="a\nb\na\n").ok
    assert run("edit_file", file_path="f", old_string="a", new_string="c", replace_all=True).ok
    assert run("edit_file", path="f", edits=[{"oldText": "b", "newText": "d"}]).ok
    assert run("read_file", file_path="f", offset=2, limit=1).data["content"] == "d\n"
    assert run("read_stream", file_path="f", offset=2).data["offset"] == 2
    assert run("move_file", old_path="f", new_path="g").ok
    assert run("grep", pattern="D", include="g", **{"-i": True}).data["paths"] == ["g"]
    assert run("read_file", path="g", file_path="h").error.code == "invalid_arguments"


def test_what_was_seen_is_shared_by_the_replicas_of_an_http_server(fs, tmp_path, toolkit):
    from vfs_actions.integrations.mcp.versions import StoredVersions

    def replica():
        return ActionContext(fs, versions=StoredVersions(ActionContext(fs), "run", fs))

    fs.write("f", "1\n2\n3\n")
    toolkit.run("read_file", {"path": "f", "max_lines": 1}, replica())
    os.utime(tmp_path / "f", (1e9, 1e9))
    result = toolkit.run("write_file", {"path": "f", "content": "", "overwrite": True}, replica())
    assert result.ok and "2 of the 3 lines" in result.text
