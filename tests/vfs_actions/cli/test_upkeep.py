"""Tags, purges, mirrors of history, and commands that end incomplete or are interrupted."""

import json
import os
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from tests.stores.trees import contents
from tests.vfs_actions.cli.test_history import agent, changed_lines
from vfs_core import open_filesystem


def test_tags_distances_and_times_name_revisions(vfs, folder):
    root, fs = folder
    fs.write("a", "1\n")
    first = fs.commit()
    vfs("tag", root, "v1")
    fs.write("a", "2\n")
    second = fs.commit()
    assert "--overwrite" in vfs.error("tag", root, "v1")
    vfs("tag", root, "same", "HEAD~1")
    assert [(t["tag"], t["id"]) for t in vfs.json("tag", root)] == [
        ("same", first.id),
        ("v1", first.id),
    ]
    vfs("tag", root, "same", "--delete")
    assert vfs("tag", root).endswith("  v1\n") and "[tag v1]" in vfs("log", root)
    for name in ("v1", "HEAD~1", first.timestamp.isoformat()):
        assert vfs("diff", root, name, "HEAD").endswith("-1\n+2\n")
    assert "no revision 'v2'" in vfs.error("diff", root, "v2")
    earlier = (first.timestamp - timedelta(seconds=2)).astimezone()
    assert "no revision" in vfs.error("diff", root, f"{earlier:%Y-%m-%d %H:%M:%S}")
    assert vfs("diff", root, f"{second.timestamp.astimezone():%Y-%m-%d %H:%M:%S}") == ""

    assert vfs.json("rollback", root, "v1", "--author", "ada")["author"] == "ada"
    assert vfs("undo", root).startswith("Undid rollback to ") and fs.read("a") == b"2\n"


def test_commit_takes_paths_relative_to_the_place(vfs, folder):
    root, fs = folder
    vfs("commit", root, "--init")
    fs.write_many({"d/a": "", "d/b": "", "d/c": "", "top": ""})
    vfs("commit", folder / "d", "-p", "a", "-p", "b")
    assert list(contents(fs.at("HEAD"))) == ["d/a", "d/b"]


def test_the_log_of_a_file_follows_its_moves(vfs, folder):
    root, fs = folder
    call = agent(fs)
    call("write_file", path="d/a", content="text\n")
    call("write_file", path="d/other", content="other\n")
    call("commit", message="born")
    folder_move = call("move_file", source="d", destination="e")
    call("move_file", source="e/a", destination="b")
    call("commit", message="moved")
    log = [each.get("label") or each["message"] for each in vfs.json("log", folder / "b")]
    assert log == ["moved", "move_file", "move_file", "born", "write_file"]
    assert vfs("diff", root, folder_move, "--name-only").splitlines() == [
        "moved    d/ -> e/",
        "moved    d/a -> e/a",
        "moved    d/other -> e/other",
        "added    e/a",
        "added    e/other",
    ]


def test_the_diff_of_a_move_over_a_file_shows_what_was_lost(vfs, folder):
    root, fs = folder
    fs.write_many({"a": "winner\n", "b": "loser\n"})
    change = agent(fs)("move_file", source="a", destination="b", overwrite=True)
    assert vfs("diff", root, change, "--name-only") == "moved    a -> b\nmodified b\n"
    assert changed_lines(vfs("diff", root, change)) == ["-winner", "-loser", "+winner"]
    redo = vfs.json("undo", root)["undo_id"]
    assert changed_lines(vfs("diff", root, redo)) == ["+winner", "-winner", "+loser"]


def test_purge_erases_the_past_of_one_path(vfs, folder):
    root, fs = folder
    fs.write_many({"secret": "key", "kept": "x"})
    first = fs.commit()
    vfs("rm", folder / "secret")
    vfs.error("purge", root, status=2)
    vfs.error("purge", folder / "secert")
    vfs.error("purge", root, "-p", "secert")
    vfs("purge", folder / "secret")
    assert contents(open_filesystem(root).at(first)) == {"kept": b"x"}
    assert "secret" not in vfs("log", root)


def test_mirror_carries_history_and_spares_what_is_excluded(vfs, folder):
    root, fs = folder
    for n in range(2):
        fs.write_many({"a": str(n), "cache/x": "x"})
        fs.commit()
        agent(fs)("write_file", path=f"new{n}", content="")
        vfs("mirror", root, "copy", "--history", "--exclude", "cache/", "--delete")
    copy = open_filesystem("copy")
    assert list(contents(copy)) == ["a", "new0", "new1"]
    assert copy.list_revisions() == fs.list_revisions()
    assert copy.list_undo_records() == fs.list_undo_records()


def test_an_incomplete_mirror_is_kept_recorded_and_reported(vfs, folder, bucket):
    root, fs = folder
    fs.write("a", "1")
    os.symlink("a", Path(root, "link"))
    vfs("commit", bucket.root, "--init")
    status, out, err = vfs.attempt("mirror", root, bucket.root)
    assert (status, out, contents(bucket.fs)) == (3, "added    a\n", {"a": b"1"})
    assert "vfs: 1 path left out; all else was mirrored\n  link: " in err
    vfs("undo", bucket.root)
    status, out, err = vfs.attempt("mirror", root, bucket.root, "--json")
    error = json.loads(err)["error"]
    assert (status, json.loads(out)[0]["path"]) == (3, "a")
    assert (error["code"], error["paths"], list(error["causes"])) == ("incomplete", *[["link"]] * 2)


def test_an_incomplete_rollback_or_forced_undo_does_the_rest(vfs, folder):
    root, fs = folder
    fs.write_many({"a": "1", "p": "file", "big": "x" * 20_000})
    first = fs.commit().id
    fs.write("a", "2")
    fs.delete("p")
    os.mkfifo(Path(root, "p"))
    status, out, err = vfs.attempt("rollback", root, first)
    assert (status, fs.read("a")) == (3, b"1") and "\n  p: " in err
    assert out.startswith("Restored the other files.")
    with fs.recording("two things") as tracked:
        tracked.move("big", "moved")
        tracked.write("a", "3")
    fs.delete("moved")
    assert changed_lines(vfs("diff", root, tracked.undo_id)) == ["-1", "+3"]
    assert "a patch cannot hold the change to big, moved" in vfs.notes
    status, out, err = vfs.attempt("undo", root, "--force")
    assert (status, fs.read("a")) == (3, b"1") and "\n  big: " in err


# Gets a real signal half-way through the rollback, and another half-way through putting it back.
SIGNALLED = """
import os, sys
from vfs_actions.cli import main
from vfs_core import LocalAdapter

signals, write_many = [int(each) for each in sys.argv[2:]], LocalAdapter.write_many

def signalled(self, writes):
    if signals and not writes[0].path.startswith(".vfs"):
        write_many(self, writes[: len(writes) // 2])
        os.kill(os.getpid(), signals.pop(0))
    return write_many(self, writes)

LocalAdapter.write_many = signalled
main(["rollback", "project", sys.argv[1]])
"""


@pytest.mark.parametrize("signals", [[signal.SIGINT] * 2, [signal.SIGHUP], [signal.SIGHUP] * 2])
def test_an_interrupted_rollback_is_put_back(vfs, folder, signals):
    root, fs = folder
    fs.write_many(dict.fromkeys("abcd", "old"))
    first = fs.commit().id
    fs.write_many(edited := dict.fromkeys("abcd", b"new"))
    command = [sys.executable, "-c", SIGNALLED, first, *(str(int(each)) for each in signals)]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ended.returncode == 128 + signals[0], ended.stderr
    if len(signals) == 2:
        assert contents(fs) != edited and "[interrupted]" in vfs("log", root)
        assert ("--interrupted" in ended.stderr) == (signals[0] == signal.SIGINT)
        vfs("undo", root, "--interrupted")
    assert contents(fs) == edited
