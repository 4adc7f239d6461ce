"""What each action that changes files does, and what it refuses."""

import base64
import os
import time

import pytest

from tests.stores.trees import contents
from vfs_actions import ActionContext, Toolkit
from vfs_actions.actions import edit, rewriting, upload
from vfs_core import Filesystem, open_filesystem


def replace(old, new, **more):
    return [{"old_text": old, "new_text": new, **more}]


def test_write_file_creates_overwrites_and_appends(fs, run):
    created = run("write_file", path="a/b.txt", content="one\n")
    assert created.text == "Created 'a/b.txt' (4 bytes)."
    assert created.data == {"path": "a/b.txt", "size": 4, "version": fs.stat("a/b.txt").version}
    refused = run("write_file", path="a/b.txt", content="two\n")
    assert refused.error.code == "already_exists"
    assert "overwrite=true" in refused.text
    assert run("write_file", path="a/b.txt", content="two\n", overwrite=True).ok
    assert run("write_file", path="a/b.txt", content="three\n", append=True).ok
    assert run("write_file", path="new.txt", content="x", append=True).ok
    assert contents(fs) == {"a/b.txt": b"two\nthree\n", "new.txt": b"x"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_changes_keep_encoding_and_line_ends(fs, run, encoding):
    fs.write("a.txt", "le café est prêt\r\nfin\r\n".encode(encoding))
    assert run("edit_file", path="a.txt", edits=replace("prêt\nfin", "servi\nvoilà")).ok
    assert fs.read("a.txt") == "le café est servi\r\nvoilà\r\n".encode(encoding)
    assert run("write_file", path="a.txt", content="déjà\n", append=True).ok
    assert fs.read("a.txt") == "le café est servi\r\nvoilà\r\ndéjà\r\n".encode(encoding)
    assert run("write_file", path="a.txt", content="thé\n", overwrite=True).ok
    assert fs.read("a.txt") == "thé\r\n".encode(encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_file_too_large_to_edit_can_still_be_overwritten(run, fs, monkeypatch, encoding):
    monkeypatch.setattr(rewriting, "MAX_EDITED_BYTES", 100)
    monkeypatch.setattr(edit, "_SAMPLE_BYTES", 64)
    fs.write("a.txt", ("le café est prêt\r\n" * 20).encode(encoding))
    assert run("edit_file", path="a.txt", edits=replace("a", "b")).error.code == "limit"
    assert run("write_file", path="a.txt", content="thé\n", overwrite=True).ok
    assert fs.read("a.txt") == "thé\r\n".encode(encoding)


def test_changes_and_their_undo_keep_the_mode(tmp_path, toolkit):
    script = tmp_path / "run.sh"
    script.write_text("echo a\n")
    script.chmod(0o755)
    context = ActionContext(open_filesystem(tmp_path))
    for name, arguments in [
        ("edit_file", {"edits": replace("a", "b")}),
        ("write_file", {"content": "echo c\n", "overwrite": True}),
    ]:
        assert toolkit.run(name, {"path": "run.sh", **arguments}, context).ok
        assert script.stat().st_mode & 0o777 == 0o755
    assert toolkit.run("delete_file", {"path": "run.sh"}, context).ok
    assert toolkit.undo_all(context).ok
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("echo a\n", 0o755)


def test_changes_keep_visibility(fs, run):
    fs.write("a.txt", "a\n", visibility="public")
    assert run("edit_file", path="a.txt", edits=replace("a", "b")).ok
    assert run("write_file", path="a.txt", content="c\n", overwrite=True).ok
    assert fs.get_visibility("a.txt") == "public"


def test_edits_land_together_or_not_at_all(fs, run):
    fs.write("a.py", "if a:\n    x = 1\n    y = 1\n")
    for edits, code in [
        (replace("x", "z") + replace("= 1", "= 2"), "ambiguous_match"),
        (replace("x", "z") + replace("if a:\nz = 1", "pass"), "no_match"),
        (replace("", "z"), "invalid_arguments"),
        ([], "invalid_arguments"),
    ]:
        assert run("edit_file", path="a.py", edits=edits).error.code == code
    assert fs.read("a.py") == b"if a:\n    x = 1\n    y = 1\n"
    result = run("edit_file", path="a.py", edits=replace("1", r"\1", replace_all=True))
    assert result.data["replacements"] == 2
    assert fs.read("a.py") == b"if a:\n    x = \\1\n    y = \\1\n"


OVERWRITES = [
    ("write_file", {"path": "a.txt", "content": "mine"}),
    ("write_stream", {"path": "a.txt", "chunk": "mine", "final": True}),
    ("copy_file", {"source": "b.txt", "destination": "a.txt"}),
    ("move_file", {"source": "b.txt", "destination": "a.txt"}),
]


@pytest.mark.parametrize(("name", "arguments"), OVERWRITES)
def test_overwriting_what_changed_since_it_was_read_is_a_conflict(fs, run, name, arguments):
    fs.write_many({"a.txt": "first", "b.txt": "mine"})
    run("read_file", path="a.txt")
    fs.write("a.txt", "a person's work")
    assert run(name, overwrite=True, **arguments).error.code == "conflict"
    assert fs.read("a.txt") == b"a person's work"
    run("read_file", path="a.txt")
    assert run(name, overwrite=True, **arguments).ok
    assert run("write_file", path="a.txt", content="again", overwrite=True).ok


def test_an_edit_does_not_count_as_reading_what_others_wrote(fs, run):
    fs.write("a.txt", "one\n")
    run("read_file", path="a.txt")
    fs.append("a.txt", "theirs\n")
    assert run("edit_file", path="a.txt", edits=replace("one", "two")).ok
    assert run("write_file", path="a.txt", content="", overwrite=True).error.code == "conflict"


@pytest.mark.parametrize("approve", [None, lambda preview: True], ids=["direct", "approved"])
def test_a_models_own_changes_are_no_conflict(fs, context, approve):
    toolkit = Toolkit(allow="all", approve=approve)
    fs.write("a.txt", "one\n")
    overwrite = ("write_file", {"path": "a.txt", "content": "one\n", "overwrite": True})
    for name, arguments in [
        ("read_file", {"path": "a.txt"}),
        ("edit_file", {"path": "a.txt", "edits": replace("one", "two")}),
        overwrite,
        ("write_file", {"path": "a.txt", "content": "three\n", "append": True}),
        ("undo", {}),
        overwrite,
    ]:
        result = toolkit.run(name, arguments, context)
        assert result.ok, result.text
    assert result.data["version"] == fs.stat("a.txt").version
    unread = toolkit.run("write_file", {"path": "log", "content": "x", "append": True}, context)
    assert unread.data["version"] == fs.stat("log").version


def test_if_version_carries_the_check_to_another_context(fs, run):
    old = fs.write("a.txt", "one").version
    new = fs.write("a.txt", "three").version
    for how in ({"overwrite": True}, {"append": True}, {}):
        assert (
            run("write_file", path="a.txt", content="x", if_version=old, **how).error.code
            == "conflict"
        )
    assert run("write_file", path="gone", content="x", if_version=new).error.code == "conflict"
    assert run("write_file", path="a.txt", content="x", if_version=new).ok
    assert contents(fs) == {"a.txt": b"x"}


@pytest.mark.parametrize("name", ["move_file", "copy_file"])
def test_a_bad_transfer_changes_nothing(fs, run, name):
    files = {"a.txt": b"a", "b.txt": b"b", "docs/c.txt": b"c"}
    fs.write_many(files)
    assert not run(name, source="a.txt", destination="./a.txt", overwrite=True).ok
    assert not run(name, source="docs", destination="docs/inner").ok
    assert run(name, source="gone.txt", destination="d.txt").error.code == "not_found"
    assert "overwrite=true" in run(name, source="a.txt", destination="b.txt").text
    assert "'docs/a.txt'" in run(name, source="a.txt", destination="docs").text
    assert "'new/a.txt'" in run(name, source="a.txt", destination="new/").error.message
    assert run("write_file", path="new/", content="").error.code == "invalid_path"
    assert run(name, source="a.txt", destination="~/a.txt").error.code == "invalid_path"
    assert contents(fs) == files


def test_deleting_says_which_call_would_work(fs, run):
    fs.write("docs/a.txt", "a")
    assert "delete_directory" in run("delete_file", path="docs").text
    assert "delete_file" in run("delete_directory", path="docs/a.txt").text
    assert "recursive=true" in run("delete_directory", path="docs").text
    assert run("delete_directory", path="/", recursive=True).error.code == "invalid_path"
    assert run("clear", confirm=False).error.code == "invalid_arguments"
    assert contents(fs) == {"docs/a.txt": b"a"}


def test_commit_and_rollback(fs, toolkit):
    context = ActionContext(fs, actor="bot")
    fs.write("a.txt", "one")
    saved = toolkit.run("commit", {"message": "first"}, context)
    assert [(r.id, r.author) for r in fs.list_revisions()] == [(saved.data["revision"], "bot")]
    assert "Nothing has changed" in toolkit.run("commit", {"message": "again"}, context).text
    fs.write_many({"a.txt": "two", "new.txt": "new", ".env": "secret"})
    shown = saved.text.split()[-1].rstrip(".")
    assert toolkit.run("rollback", {"revision": shown}, context).ok
    assert contents(fs) == {"a.txt": b"one", ".env": b"secret"}


def test_copies_between_filesystems_are_hidden_previewed_and_undone(fs, open_store, toolkit):
    archive = open_store("memory")
    archive.write(".env", "secret")
    fs.write("a.txt", "a")
    context = ActionContext(fs, filesystems={"archive": archive})

    def copy(source, destination, dry_run=False, **names):
        arguments = {"source": source, "destination": destination, **names}
        return toolkit.run("copy_between_filesystems", arguments, context, dry_run=dry_run)

    assert copy(".env", "leak", source_filesystem="archive").error.code == "access_denied"
    assert copy("a.txt", ".netrc", destination_filesystem="archive").error.code == "access_denied"
    assert "'archive'" in copy("a.txt", "b", destination_filesystem="other").text
    preview = copy("a.txt", "b.txt", dry_run=True, destination_filesystem="archive").preview
    assert [change.path for change in preview.changes] == ["archive:b.txt"]
    assert not archive.exists("b.txt")
    first = copy("a.txt", "b.txt", destination_filesystem="archive")
    assert copy("b.txt", "c.txt", source_filesystem="archive").ok
    assert toolkit.run("undo", {"undo_id": first.undo_id}, context).ok
    assert (archive.exists("b.txt"), fs.read("c.txt")) == (False, b"a")
    assert copy("a.txt", "d.txt", destination_filesystem="archive").ok
    assert toolkit.undo_all(context).ok
    assert (contents(fs), contents(archive)) == ({"a.txt": b"a"}, {".env": b"secret"})


def test_a_read_only_filesystem_can_be_copied_from(open_store, toolkit):
    handbook, out = open_store("memory"), open_store("memory")
    handbook.write("a.txt", "a")
    context = ActionContext(handbook.read_only(), filesystems={"out": out})
    arguments = {"source": "a.txt", "destination": "a.txt", "destination_filesystem": "out"}
    for replayed in (False, True):
        result = toolkit.run("copy_between_filesystems", arguments, context, request_id="r")
        assert (result.ok, result.replayed) == (True, replayed)
    assert toolkit.run("delete_file", {"path": "a.txt"}, context).error.code == "access_denied"
    assert toolkit.run("undo", {}, context).ok
    assert contents(out) == {}


@pytest.mark.parametrize("approve", [None, lambda preview: True], ids=["direct", "approved"])
def test_an_upload_appears_at_its_final_chunk(fs, approve):
    parts = [os.urandom(size) for size in (100, 50, 7)]

    def send(part, **arguments):
        arguments |= {"path": "a.bin", "chunk": base64.b64encode(part).decode(), "base64": True}
        replica = Toolkit(allow="all", approve=approve)
        return replica.run("write_stream", arguments, ActionContext(fs))

    upload_id = send(parts[0]).data["upload_id"]
    for _ in range(2):
        assert send(parts[1], upload_id=upload_id, offset=100).data["next_offset"] == 150
    assert "offset=150" in send(parts[2], upload_id=upload_id, offset=120).error.message
    assert contents(fs) == {}
    assert send(parts[2], upload_id=upload_id, final=True).ok
    assert contents(fs) == {"a.bin": b"".join(parts)}
    assert contents(fs.private("uploads")) == {}
    assert send(b"", upload_id=upload_id).error.code == "not_found"


def test_an_upload_is_refused_at_its_first_chunk(fs, run):
    fs.write("a.txt", "old")
    assert run("write_stream", path="a.txt", chunk="x").error.code == "already_exists"
    assert run("write_stream", path=".env", chunk="x").error.code == "access_denied"
    assert run("write_stream", path="b", chunk="!", base64=True).error.code == "invalid_arguments"
    upload_id = run("write_stream", path="a.txt", chunk="x", overwrite=True).data["upload_id"]
    assert run("write_stream", path="b", chunk="y", upload_id=upload_id).error.code == "not_found"
    assert run("write_stream", path="a.txt", chunk="y", upload_id=upload_id, final=True).ok
    assert contents(fs) == {"a.txt": b"xy"}


def test_an_upload_that_has_lost_its_start_is_not_published(open_store, toolkit):
    fs = open_store("memory")
    context = ActionContext(fs)
    first = toolkit.run("write_stream", {"path": "a", "chunk": "1"}, context)
    more = {"path": "a", "chunk": "2", "upload_id": first.data["upload_id"]}
    assert toolkit.run("write_stream", more, context).ok
    fs.private("uploads").delete(min(contents(fs.private("uploads"))))
    assert toolkit.run("write_stream", more | {"final": True}, context).error.code == "not_found"


def test_an_abandoned_upload_expires(open_store, toolkit, monkeypatch):
    fs = open_store("memory")
    context = ActionContext(fs)
    first = toolkit.run("write_stream", {"path": "a", "chunk": "abandoned"}, context)
    later = time.time() + upload.UPLOAD_SECONDS + 2
    monkeypatch.setattr(time, "time", lambda: later)
    monkeypatch.setattr(time, "monotonic", lambda: later)
    more = {"path": "a", "chunk": "x", "upload_id": first.data["upload_id"]}
    assert toolkit.run("write_stream", more, context).error.code == "not_found"
    assert toolkit.run("write_stream", {"path": "b", "chunk": "new"}, context).ok
    assert [data[-3:] for data in contents(fs.private("uploads")).values()] == [b"new"]


@pytest.mark.parametrize(
    ("name", "method", "arguments"),
    [
        ("move_file", "move", {"source": "new/a", "destination": "old/a"}),
        ("copy_file", "copy", {"source": "new/a", "destination": "old/a"}),
        ("move_file", "move", {"source": "new", "destination": "old"}),
        ("copy_between_filesystems", "copy", {"source": "new", "destination": "old"}),
        ("write_stream", "write_stream", {"path": "old/a", "chunk": "new", "final": True}),
    ],
)
def test_a_write_just_after_the_check_is_not_overwritten(
    fs, run, monkeypatch, name, method, arguments
):
    fs.write_many({"old/a": "old", "new/a": "new"})
    assert run("read_file", path="old/a").ok
    original = getattr(Filesystem, method)

    def overtaken(*given, **named):
        fs.write("old/a", "theirs")
        return original(*given, **named)

    with monkeypatch.context() as patched:
        patched.setattr(Filesystem, method, overtaken)
        result = run(name, overwrite=True, **arguments)
    assert result.text.startswith("'old/a' has changed since you read it")
    assert contents(fs) == {"old/a": b"theirs", "new/a": b"new"}

    assert run("read_file", path="old/a").ok
    assert run(name, overwrite=True, **arguments).ok
    assert fs.read("old/a") == b"new"
    assert run("undo").ok
    assert contents(fs) == {"old/a": b"theirs", "new/a": b"new"}
