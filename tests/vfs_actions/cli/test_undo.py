"""Inside a root that has a history, what a command deletes or replaces can be put back."""

import io
import os
import sys
from pathlib import Path

import pytest

from tests.stores.snapshots import history_in, unpack
from tests.stores.trees import contents
from vfs_actions import ActionContext, Toolkit
from vfs_actions.cli import records
from vfs_core import open_filesystem

FILES = {"d/a": b"1", "d/b": b"2", "d/e/c": b"3"}


@pytest.fixture
def outside(vfs):
    fs = open_filesystem("outside", create=True)
    fs.write_many({"a": "new", "z": "new"})
    return fs


@pytest.fixture
def project(folder):
    folder.fs.write_many(FILES)
    folder.fs.commit()
    return folder.fs


def test_each_command_is_one_record(vfs, place, outside, monkeypatch):
    root, fs = place
    fs.commit()
    fs.write_many(FILES)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"piped")))
    for command in [
        ("cp", "outside/.", place / "d", "--overwrite"),
        ("cp", "-", place / "d/a", "--overwrite"),
        ("mv", place / "d/a", place / "d/b", "--overwrite"),
        ("rm", "-r", place / "d/a", place / "d/e"),
        ("mirror", "outside", place / "d", "--delete"),
        ("mirror", "outside", root, "--delete"),
    ]:
        vfs(*command)
        assert contents(fs) != FILES
        undo_id = vfs.notes.split()[5]
        assert vfs("undo", root, undo_id).startswith(f"Undid {command[0]}:")
        assert contents(fs) == FILES


def test_the_nearest_root_takes_the_record(vfs, project):
    inner = open_filesystem("project/d/e")
    inner.commit()
    vfs("rm", "project/d/a", "project/d/e/c")
    assert [r.paths for r in project.list_undo_records()] == [("d/a",)]
    assert [r.paths for r in inner.list_undo_records()] == [("c",)]


def test_no_history_is_started_and_none_is_used_unasked(vfs, project, outside):
    vfs("rm", "outside/a")
    assert (os.listdir("outside"), vfs.notes) == (["z"], "")
    vfs("rm", "project/d/a", "--no-undo")
    assert project.list_undo_records() == []


def test_someone_elses_history_is_not_given_a_deleted_file(vfs, project, monkeypatch):
    other = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other)
    vfs("rm", "project/d/a")
    monkeypatch.undo()
    assert project.list_undo_records() == []


def test_a_move_that_replaces_nothing_is_a_rename(vfs, project):
    before = os.stat("project/d").st_ino
    vfs("mv", "project/d", "project/moved", "--overwrite")
    assert (os.stat("project/moved").st_ino, project.list_undo_records()) == (before, [])


def test_what_cannot_be_saved_is_refused_whole(vfs, project):
    os.mkfifo("project/d/pipe")
    assert "--no-undo" in vfs.error("rm", "-r", "project/d")
    assert sorted(os.listdir("project/d")) == ["a", "b", "e", "pipe"]


def test_a_damaged_history_names_the_way_past_it(vfs, project):
    os.unlink(history_in("project") / "format")
    (history_in("project") / "format").write_text("damage")
    assert "--no-undo" in vfs.error("rm", "project/d/a")
    vfs("rm", "project/d/a", "--no-undo")
    assert not project.exists("d/a")


def test_what_is_too_large_to_save_is_refused_whole(vfs, project, monkeypatch):
    monkeypatch.setattr(records, "_MAX_SAVED_BYTES", 1)
    assert vfs.error("rm", "project/d/a", "project/d/b").endswith("--no-undo): 'project/d/b'")
    assert contents(project) == FILES


def test_a_move_into_or_out_of_a_root_never_costs_the_only_copy(vfs, project, outside):
    assert "--no-undo" in vfs.error("mv", "outside/a", "project/d/a", "--overwrite")
    assert contents(project) == FILES
    vfs("mv", "outside/z", "project/z")
    vfs("mv", "project/d/b", "outside/")
    assert "no change left" in vfs.error("undo", "project")
    vfs("mv", "outside/a", "project/d/a", "--overwrite", "--no-undo")
    assert contents(project) == {"d/a": b"new", "d/e/c": b"3", "z": b"new"}


def test_a_run_is_found_by_the_hosts_own_run_id(vfs, folder):
    def write(path, **run):
        context = ActionContext(folder.fs, **run)
        Toolkit(allow="write").run("write_file", {"path": path, "content": "1\n"}, context)

    write("a", run_id="Conversation-17")
    write("b", run_id="other", tenant="acme")
    assert "b/a" in vfs("diff", folder.root, "--run", "Conversation-17")
    assert "b/b" in vfs("diff", folder.root, "--run", "other")
    write("c", run_id="other", tenant="globex")
    assert "several tenants" in vfs.error("undo", folder.root, "--run", "other")


def test_a_run_that_version_0_1_0_recorded_is_found_by_its_run_id(vfs, tmp_path):
    unpack(Path(__file__).parents[1] / "runtime/format_1_run.json", tmp_path)
    vfs("undo", "one", "--run", "run")
    assert not (tmp_path / "one/a").exists()
