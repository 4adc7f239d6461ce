"""Reading old revisions, summing up a root, and leaving ROOT out."""

import os
from pathlib import Path

import pytest

from tests.stores.trees import contents
from vfs_core import open_filesystem

ROOTS = {"project": "/", "sqlite://./files.db": "/", "git+file://./repo#main": "//"}


def filled(root):
    fs = open_filesystem(root, create=True)
    fs.write_many({"old": "one\n", "d/b": "b\n", "gone": "g\n"})
    fs.tag("v1", fs.commit("first"))
    fs.move("old", "new")
    fs.delete("gone")
    fs.commit("second")
    with fs.recording("edit") as tracked:
        tracked.write("new", "two\n")
    return fs, tracked.undo_id[-8:]


@pytest.mark.parametrize("root", ROOTS)
def test_the_past_of_each_kind_of_store(vfs, root):
    (fs, _), inside = filled(root), root + ROOTS[root]
    assert vfs("ls", "--at", "v1", root, "-r") == "d/\nd/b\ngone\nold\n"
    assert vfs("cat", "--at", "HEAD~1", inside + "new", inside + "gone") == "one\ng\n"
    assert "not in revision" in vfs.error("cat", "--at", "HEAD", inside + "gone")
    assert "no revision" in vfs.error("ls", "--at", "v9", root)
    assert vfs("diff", inside + "new", "v1", "--name-only") == "deleted  old\nadded    new\n"
    assert len(vfs.json("log", inside + "new")) == 3

    fs.draft("night").write("x", "1")
    assert vfs("status", root).splitlines()[1:] == ["modified new", "1 draft to review: night"]
    assert vfs.json("status", inside + "d")["changes"] == []
    sizes = vfs.json("du", root, inside + "d", inside + "new")
    assert [(each["bytes"], each["files"]) for each in sizes] == [(6, 2), (2, 1), (4, 1)]
    assert sizes[0]["history_bytes"] == fs.usage().history_bytes

    assert "--overwrite" in vfs.error("cp", "--at", "v1", inside + "new", inside + "new")
    vfs("cp", "--at", "v1", inside + "new", inside + "gone", root, "--overwrite")
    assert contents(fs) == {"new": b"one\n", "gone": b"g\n", "d/b": b"b\n"}
    vfs("undo", root)
    assert contents(fs) == {"new": b"two\n", "d/b": b"b\n"}


def test_the_past_obeys_the_config(vfs, named):
    named.fs.write_many({"billing/card": "1234", "a": "1"})
    named.fs.commit()
    assert vfs("ls", "--at", "HEAD", "workspace:") == "a\n"
    vfs.error("cat", "--at", "HEAD", "workspace:billing/card")
    vfs("cp", "--at", "HEAD", "workspace:", "out")
    assert os.listdir("out") == ["a"] and vfs.json("du", "workspace:")[0]["files"] == 1


def test_a_dry_prune_lists_what_a_real_one_drops(vfs):
    fs, _ = filled("project")
    fs.commit("third")
    assert len(vfs.json("prune", "project", "--erase-history", "-n")) == 4
    listed = vfs.json("prune", "project", "--keep-last", "1", "-n")
    assert [each["message"] for each in listed] == ["second"] and len(fs.list_revisions()) == 3
    vfs("prune", "project", "--keep-last", "1")
    assert [each.message for each in fs.list_revisions()] == ["third", "first"]


def test_root_can_be_left_out(vfs, monkeypatch):
    fs, change = filled("project")
    assert "no such" in vfs.error("undo", change) and "no such" in vfs.error("tag", "v2")
    monkeypatch.chdir("project/d")
    assert vfs("diff", change) == vfs("diff", "HEAD") == vfs("diff", "2999-01-01T10:00") != ""
    vfs("undo", change)
    vfs("tag", "v2")
    vfs("tag", "start", "HEAD~1")
    vfs("tag", "v1", "--delete")
    vfs("rollback", "start")
    assert contents(fs) == {"old": b"one\n", "d/b": b"b\n", "gone": b"g\n"}
    assert list(fs.list_tags()) == ["start", "v2"]
    for command in ("undo", "rollback", "diff", "tag"):
        assert "no such" in vfs.error(command, "mistyped", "v3")
    assert "no such" in vfs.error("tag", "../mistyped")


def test_a_word_that_is_also_a_place_is_never_guessed_at(vfs, monkeypatch):
    fs, change = filled("project")
    fs.write_many({"v1/a": "1", change: "1"})
    before = contents(fs)
    monkeypatch.chdir("project")
    for command in (["undo", change], ["rollback", "v1"], ["tag", "d"], ["tag", "d", "HEAD"]):
        assert "two things" in vfs.error(*command)
    assert contents(fs) == before and list(fs.list_tags()) == ["v1"]
    assert vfs("diff", "v1", "--name-only") == "added    v1/a\n" and "as a place" in vfs.notes

    Path(change).unlink()
    with open_filesystem(change, create=True).recording("inner") as tracked:
        tracked.write("inner", "")
    assert vfs.json("undo", change)["paths"] == ["inner"]


def test_purge_finds_its_root(vfs, monkeypatch):
    fs, _ = filled("project")
    monkeypatch.chdir("project/d")
    vfs.error("purge", status=2)
    vfs("purge", "-p", "b")
    assert not fs.at("v1").exists("d/b") and fs.at("v1").exists("old")


def test_many_files_are_read_from_one_revision(vfs, monkeypatch):
    fs, _ = filled("project")
    at = type(fs).at

    def at_then_commit(self, revision):
        then = at(self, revision)
        fs.write("d/b", "later\n")
        fs.commit()
        return then

    monkeypatch.setattr(type(fs), "at", at_then_commit)
    assert vfs("cat", "--at", "HEAD", "project/new", "project/d/b") == "one\nb\n"
