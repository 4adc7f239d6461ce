"""Finding the root that a place is in, and asking before something is lost for good."""

import io
import os
import sys

import pytest

from tests.stores.trees import contents
from vfs_core import open_filesystem


def edit(fs, path, text):
    with fs.recording(f"edit {path}") as tracked:
        tracked.write(path, text)


@pytest.fixture
def project(folder):
    folder.fs.write_many({"top": "1\n", "sub/a": "1\n"})
    folder.fs.commit("first")
    return folder.fs


def test_a_place_inside_a_root_narrows_the_command_to_it(vfs, place):
    fs = place.fs
    fs.write_many({"q1.csv": "1\n", "sub/a": "1\n", "gone": "1\n"})
    first = fs.commit("first").id
    edit(fs, "q1.csv", "2\n")
    edit(fs, "sub/a", "2\n")
    fs.delete("gone")

    logged = vfs.json("log", place / "q1.csv")
    assert [each.get("label", each.get("message")) for each in logged] == ["edit q1.csv", "first"]
    assert vfs("diff", place / "sub", "-p", "a", "--name-only") == "modified sub/a\n"
    assert place.root in vfs.notes
    assert vfs.json("undo", place / "q1.csv")["paths"] == ["q1.csv"]
    assert "no change left" in vfs.error("undo", place / "q1.csv")
    vfs("rollback", place / "gone", first)
    assert contents(fs) == {"q1.csv": b"1\n", "sub/a": b"2\n", "gone": b"1\n"}
    fs.write("new", "")
    assert vfs.json("commit", place / "sub")["id"] == fs.list_revisions()[0].id
    assert vfs("verify", place / "sub") == "The history is sound.\n"

    for command in (["log"], ["commit"], ["verify"], ["undo"], ["prune", "--erase-history", "-y"]):
        assert "no such" in vfs.error(*command, place / "mistyped")
    assert len(fs.list_revisions()) == 4


def test_in_a_subfolder_a_command_is_about_the_whole_root(vfs, project, monkeypatch):
    edit(project, "top", "2\n")
    monkeypatch.chdir("project/sub")
    assert vfs("diff", "--name-only") == "modified top\n"
    assert vfs("diff", ".") == vfs("diff", "-p", "a") == ""
    assert vfs.json("commit")["id"] == project.list_revisions()[0].id
    assert vfs.json("undo")["paths"] == ["top"]
    assert os.listdir() == ["a"]


def test_the_nearest_root_wins_and_init_starts_one(vfs, project):
    inner = vfs.json("commit", "project/sub", "--init")["id"]
    assert [each["id"] for each in vfs.json("log", "project/sub/a")] == [inner]
    assert len(project.list_revisions()) == 1


def test_a_commit_never_seems_to_save_what_its_root_leaves_out(vfs, project):
    project.write("node_modules/mine/a", "1")
    assert "--init" in vfs.error("commit", "project/node_modules/mine")


def test_someone_elses_history_above_is_not_used(vfs, project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        vfs("commit", "project/sub")
    assert (len(project.list_revisions()), os.path.exists("project/sub/.vfs")) == (1, True)


def test_an_empty_or_missing_place_is_refused(vfs, place):
    for command in (["log"], ["commit"], ["verify"], ["prune"], ["prune", "--erase-history"]):
        assert "no files and no history" in vfs.error(*command, place.root)
    vfs.error("commit", place / "mistyped")
    vfs.error("mirror", place / "mistyped", "copy")
    assert (place.fs.usage().history_bytes, os.path.exists("copy")) == (0, False)
    vfs("commit", place.root, "--init")
    assert vfs("verify", place.root) == "The history is sound.\n"


def test_a_script_never_prunes_a_history_that_it_did_not_name(vfs, project):
    project.write("top", "2\n")
    project.commit()
    for how in (["--erase-history"], ["--keep-last", "1"]):
        assert "--yes" in vfs.error("prune", "project/sub", *how)
    open_filesystem("project/sub").private("notes").write("n", "no revision, no record")
    vfs("prune", "project/sub", "--erase-history", "--yes")
    assert open_filesystem("project/sub").private("notes").exists("n")
    vfs("prune", "project/sub", "--erase-history", "--private", "--yes")
    assert len(project.list_revisions()) == 2
    assert vfs.json("prune", "project/sub", "--keep-last", "1", "--yes") == {"dropped": 1}


@pytest.fixture
def typing(monkeypatch):
    """Put the command on a terminal, at which someone types `text`."""

    def type_in(text):
        keyboard = io.StringIO(text)
        keyboard.isatty = lambda: True
        monkeypatch.setattr(sys, "stdin", keyboard)
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
        return keyboard

    return type_in


@pytest.mark.parametrize(
    "command",
    [
        "prune project --erase-history",
        "prune project --keep-last 1",
        "purge project/top",
        "rm -r plain/sub",
        "rm -r project/sub --no-undo",
        "mirror project/sub plain --delete",
    ],
)
@pytest.mark.parametrize("consent", ["typed", "flag"])
def test_a_terminal_is_asked_before_a_loss(vfs, project, typing, command, consent):
    plain = open_filesystem("plain", create=True)
    plain.write("sub/b", "only copy")
    project.write("top", "2\n")
    project.commit()

    def past():
        return [contents(project.at(revision)) for revision in project.list_revisions()]

    def everything():
        return contents(plain), contents(project), project.list_revisions(), past()

    before = everything()
    for refusal in ("n\n", "\n", ""):
        typing(refusal)
        status, _, shown = vfs.attempt(*command.split())
        assert (status, "[y/N]" in shown, everything()) == (1, True, before)
    typing("y\n" if consent == "typed" else "")
    vfs(*command.split(), *["--yes"] * (consent == "flag"))
    assert everything() != before


def test_nothing_is_asked_about_what_can_be_undone(vfs, project, typing):
    keyboard = typing("n\n")
    vfs("mirror", "project/sub", "copy", "--delete")
    vfs("prune", "project", "--keep-last", "5")
    vfs("rm", "-r", "project/sub")
    vfs("mirror", "copy", "project", "--delete")
    os.mkdir("plain")
    vfs("rm", "-rf", "plain")
    assert keyboard.tell() == 0


def test_a_sqlite_file_is_a_root_with_paths_inside_it(vfs, folder):
    root, fs = folder
    fs.write("d/a", "one\n")
    vfs("mirror", root, "sqlite://data/files.db")
    vfs("commit", "sqlite://data/files.db", "-m", "first")
    assert vfs("ls", "sqlite://data/files.db/d") == "a\n"
    vfs("rm", "sqlite://data/files.db/d/a")
    assert "first" in vfs("log", "sqlite://data/files.db/d/a")
    vfs("undo", "sqlite://data/files.db")
    assert vfs("cat", "sqlite://data/files.db/d/a") == "one\n"
    assert "missing.db" in vfs.error("ls", "sqlite://data/missing.db")
