"""`vfs run` and `vfs capture` make another program's changes undoable."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.stores.trees import contents
from vfs_core import open_filesystem


def test_run_records_a_command_and_passes_on_its_status(vfs, place):
    root, fs = place
    fs.write_many({"a": "old\n", "d/b": "b"})
    before = contents(fs)
    script = "sed -i s/old/new/ a; rm -r d; exit 7"
    assert vfs.attempt("run", root, "--run", "night", "--", "sh", "-c", script)[0] == 7
    assert contents(fs) == {"a": b"new\n"}
    assert [each.label for each in fs.list_undo_records()] == ["run: sh"]
    vfs("undo", root, "--run", "night")
    assert contents(fs) == before
    vfs.error("run", root, "--", "no-such-program", status=127)
    vfs.error("run", root, status=2)


def test_a_pair_of_hooks_records_what_happened_between_them(vfs, folder):
    root, fs = folder
    fs.write("a", "old\n")
    vfs("capture", "begin", root, "--id", "call-1")
    fs.delete("a")
    vfs("capture", "end", root, "--id", "call-1", "-m", "rm a")
    assert "not begun" in vfs.error("capture", "end", root, "--id", "call-1")
    assert vfs("undo", root).startswith("Undid rm a") and fs.read("a") == b"old\n"


def test_a_command_that_is_terminated_is_still_recorded(tmp_path):
    (tmp_path / "a").write_text("old")
    script = "rm a; echo started; exec sleep 60"
    command = [sys.executable, "-m", "vfs_actions.cli", "run", "--json", "--", "sh", "-c", script]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as vfs:
        assert vfs.stdout.readline() == b"started\n"
        vfs.terminate()
        result = json.loads(vfs.stderr.read())
    assert vfs.returncode == 128 + signal.SIGTERM
    open_filesystem(tmp_path).undo(result["undo_id"])
    assert (tmp_path / "a").read_text() == "old"


def test_ignored_output_of_a_temporary_copy_is_named_or_landed(vfs, tmp_path):
    with open_filesystem(url := f"sqlite://{tmp_path}/files.db", create=True) as fs:
        fs.write(".gitignore", "out\n")
        assert "Dropped 1 change" in vfs.attempt("run", url, "--", "touch", "out")[2]
        assert not fs.exists("out")
        vfs.attempt("run", url, "--ignored", "--", "touch", "out")
        assert fs.exists("out")


def test_work_that_cannot_land_is_kept(vfs, tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/locked").write_text("old")
    config = tmp_path / "vfs.toml"
    config.write_text(f"[filesystems.work]\nurl = '{tmp_path / 'tree'}'\nprotect = ['locked']\n")
    status, _, said = vfs.attempt("run", "work:", "--", "sh", "-c", "echo new > locked")
    assert status == 1 and "protected" in said
    kept = Path(re.search("are in (.*)", said)[1])
    assert ((kept / "locked").read_text(), (tmp_path / "tree/locked").read_text()) == (
        "new\n",
        "old",
    )
    shutil.rmtree(kept.parent)


def test_what_can_never_land_from_a_temporary_copy_is_named(vfs, tmp_path):
    with open_filesystem(url := f"sqlite://{tmp_path}/files.db", create=True) as fs:
        fs.write("a", "old")
        assert "store: 'a'" in vfs.attempt("run", url, "--", "ln", "-sf", "../b", "a")[2]
        assert "Dropped" not in vfs.attempt("run", url, "--", "touch", "b")[2]


def test_what_a_temporary_copy_lacks_is_named(vfs, tmp_path):
    with open_filesystem(url := f"sqlite://{tmp_path}/files.db", create=True) as fs:
        fs.write("n" * 300, "too long a name for a disk")
        assert "could not be read or copied: 'nnn" in vfs.attempt("run", url, "--", "true")[2]
