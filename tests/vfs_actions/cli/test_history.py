"""Reviewing and taking back an agent's work from the shell."""

import io
import json
import multiprocessing
import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.stores.trees import contents
from vfs_actions import ActionContext, Toolkit


def agent(fs, run_id="run-1"):
    context = ActionContext(fs, actor="bot", run_id=run_id)

    def call(action, **arguments):
        result = Toolkit(allow="all").run(action, arguments, context)
        assert result.ok, result.text
        return result.undo_id

    return call


def changed_lines(diff):
    return [line for line in diff.splitlines() if line[0] in "+-" and line[1] not in "+-"]


def test_every_history_command_works_on_every_kind_of_root(vfs, place):
    root, fs = place
    fs.write("a.txt", "one\n")
    first = vfs.json("commit", root, "-m", "Start\n\nMore.", "--author", "ada")["id"]
    assert vfs("commit", root) == f"Nothing has changed since revision {first[:8]}.\n"
    agent(fs)("write_file", path="a.txt", content="two\n", overwrite=True)

    change, revision = (line.split() for line in vfs("log", root).splitlines())
    assert change[3:5] + change[6:] == ["bot", "run", "write_file", "a.txt"]
    assert revision[:1] + revision[3:] == [first[:8], "ada", "revision", "Start"]
    diff = "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-one\n+two\n"
    assert vfs("diff", root) == vfs("diff", root, change[0]) == diff

    second = vfs.json("commit", root)["id"]
    assert vfs("diff", root, first[:8], second[:8]) == diff
    assert vfs("undo", root, change[0]).startswith("Undid write_file: a.txt.")
    assert fs.read_text("a.txt") == "one\n"
    assert vfs("rollback", root, second[:8], "--dry-run") == diff
    assert fs.read_text("a.txt") == "one\n"
    way_back = vfs("rollback", root, second[:8]).split()[-1].rstrip(".")
    assert (fs.read_text("a.txt"), fs.read_revision("a.txt", way_back)) == ("two\n", b"one\n")
    assert vfs.json("prune", root, "--older-than", "1d") == {"dropped": 0}
    assert vfs("prune", root, "--keep-last", "1") == "Dropped 3 revisions.\n"
    assert vfs("verify", root) == "The history is sound.\n"


def test_a_whole_run_is_reviewed_and_undone_and_other_work_stays(vfs, folder):
    root, fs = folder
    fs.write_many({"a": "a1\n", "old/b": "b1\n"})
    mine, theirs = agent(fs), agent(fs, "run-2")
    mine("write_file", path="a", content="a2\n", overwrite=True)
    theirs("write_file", path="c", content="c1\n")
    mine("write_file", path="mistake", content="x\n")
    mine("undo")
    mine("move_file", source="old", destination="new")
    mine("write_file", path="a", content="a3\n", overwrite=True)
    fs.write("person", "p\n")

    run = vfs.json("log", root)[0]["run"]
    assert [(e["label"], e["undone"]) for e in vfs.json("log", root, "--run", run)] == [
        ("write_file", False),
        ("move_file", False),
        ("undo", False),
        ("write_file", True),
        ("write_file", False),
    ]
    assert changed_lines(vfs("diff", root, "--run", run)) == ["-a1", "+a3", "+b1", "-b1"]
    assert vfs("diff", root, "--run", run, "--name-only", "-p", "new") == "added    new/b\n"
    assert changed_lines(vfs("undo", root, "--run", run, "-n")) == ["-a3", "+a1", "-b1", "+b1"]
    edited = contents(fs)

    redo = vfs("undo", root, "--run", run).split()[-1].rstrip(".")
    assert contents(fs) == {"a": b"a1\n", "old/b": b"b1\n", "c": b"c1\n", "person": b"p\n"}
    assert "has been undone" in vfs.error("undo", root, "--run", run)
    vfs("undo", root, redo)
    assert contents(fs) == edited


def test_an_earlier_change_shows_its_own_diff_and_looking_writes_nothing(vfs, folder):
    root, fs = folder
    call = agent(fs)
    ids = [call("write_file", path="d/a", content=f"v{n}\n", overwrite=True) for n in range(3)]
    ids.append(call("delete_directory", path="d", recursive=True))
    stored = sorted(Path(root).rglob("*"))
    assert [changed_lines(vfs("diff", root, each)) for each in ids] == [
        ["+v0"],
        ["-v0", "+v1"],
        ["-v1", "+v2"],
        ["-v2"],
    ]
    assert (vfs.notes, sorted(Path(root).rglob("*"))) == ("", stored)


def test_undo_without_an_id_steps_back_one_change_at_a_time(vfs, folder):
    call = agent(folder.fs)
    first = call("write_file", path="a", content="1")
    call("write_file", path="b", content="2")
    call("commit", message="changes no file")
    assert [vfs.json("undo", folder.root)["paths"] for _ in range(2)] == [["b"], ["a"]]
    assert "no change left" in vfs.error("undo", folder.root)
    assert "undone already" in vfs.error("undo", folder.root, first)


def test_a_persons_later_edit_is_named_and_never_lost(vfs, folder):
    root, fs = folder
    change = agent(fs)("write_file", path="a", content="bot\n")
    fs.write("a", "person\n")
    assert vfs("diff", root, change).endswith("+bot\n") and not vfs.notes
    assert vfs.error("undo", root, change).endswith("(see --force): 'a'")
    assert json.loads(vfs.attempt("undo", root, "--json")[2])["error"]["paths"] == ["a"]
    forced = vfs.json("undo", root, change, "--force")["undo_id"]
    assert contents(fs) == {}
    vfs("undo", root, forced)
    assert contents(fs) == {"a": b"person\n"}


def crash_while_recording(fs):
    with fs.recording("refactor", actor="bot") as tracked:
        tracked.write("a", "half\n")
        os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("by_id", [True, False])
def test_what_a_crash_left_is_shown_and_put_back(vfs, folder, by_id):
    root, fs = folder
    fs.write("a", "whole\n")
    child = multiprocessing.get_context("fork").Process(target=crash_while_recording, args=(fs,))
    child.start()
    child.join()
    line = vfs("log", root)
    assert line.endswith("[interrupted] refactor  a\n")
    assert changed_lines(vfs("diff", root, line[:8])) == ["-whole", "+half"]
    which = line[:8] if by_id else "--interrupted"
    assert changed_lines(vfs("undo", root, which, "-n")) == ["-half", "+whole"]
    assert vfs("undo", root, which).startswith("Undid refactor: a.")
    assert fs.read_text("a") == "whole\n"
    assert "[interrupted] [undone] refactor" in vfs("log", root)
    assert vfs("undo", root, "--interrupted") == "Nothing was left half done.\n"


def crash_before_any_change(fs):
    with fs.recording("idle") as tracked:
        os._exit(not tracked.undo_id)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_crash_that_changed_nothing_left_nothing_half_done(vfs, folder):
    root, fs = folder
    child = multiprocessing.get_context("fork").Process(target=crash_before_any_change, args=(fs,))
    child.start()
    child.join()
    assert [record.interrupted for record in fs.list_undo_records()] == [True]
    assert "half done" not in vfs("status", root)


def test_log_says_when_it_is_cut_and_reaches_old_records(vfs, folder):
    root, fs = folder
    for number in range(40):
        with fs.recording(f"step {number}") as tracked:
            tracked.write(f"d/{number}", "x")
    assert len(vfs("log", root, "-n", "2").splitlines()) == 2
    assert "--all" in vfs.notes
    assert len(vfs.json("log", root, "--all")) == 40
    (oldest,) = vfs("log", root, "--path", "d/0", "-n", "1").splitlines()
    assert vfs.json("undo", root, oldest[:8])["paths"] == ["d/0"]
    assert len(vfs.json("log", folder / "d/1")) == 1


def test_verify_fails_on_damage_and_a_history_can_be_erased(vfs, folder):
    root, fs = folder
    fs.write("a", os.urandom(50_000))
    assert "no history" in vfs.error("verify", root)
    fs.commit()
    pack = max(Path(root, ".vfs").rglob("*"), key=lambda path: path.stat().st_size)
    pack.chmod(0o600)
    pack.write_bytes(pack.read_bytes()[:1000] + b"damage" + pack.read_bytes()[1006:])
    assert json.loads(vfs.attempt("verify", root, "--json")[2])["error"]["code"] == "corrupt"
    vfs("prune", root, "--erase-history")
    assert (vfs.json("log", root), list(contents(fs))) == ([], ["a"])


def test_nothing_from_the_store_can_drive_a_terminal(vfs, folder, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    root, fs = folder
    nasty = "x\x1b]0;title\x07\x9b2J\r\u202e\nforged"
    fs.commit(nasty, author=nasty)
    with fs.recording(nasty, actor=nasty, group=nasty) as tracked:
        tracked.write(nasty + "\udc9b", nasty)
    with monkeypatch.context() as terminal:  # A pipe gets the exact bytes, as it does from `cat`.
        terminal.setattr(sys.stdout, "isatty", lambda: True)
        diff = vfs("diff", root)
    outputs = [
        vfs("ls", root),
        vfs("log", root),
        diff,
        vfs("diff", root, "--name-only"),
        vfs("mirror", root, "copy"),
        vfs.error("cat", nasty),
        vfs.error("ls", "--" + nasty, status=2),
    ]
    assert vfs.json("ls", root)[0]["path"] == nasty + "\udc9b"
    outputs += [vfs("log", root, "--json"), vfs("undo", root)]
    for output in outputs:
        assert "title" in output and "\nforged" not in output
        assert output.replace("\n", "").isprintable()


def test_the_sessions_in_the_manual_print_what_they_show(vfs, moto_server, monkeypatch):
    """Ids, times and people differ, so each id in the page is mapped to the one really printed."""
    page = (Path(__file__).parents[3] / "docs/cli.md").read_text()
    page = page.replace("my-bucket", moto_server.new_bucket())
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_server.endpoint)
    monkeypatch.setenv("LOGNAME", "me")
    an_id, a_time, ids = r"\b[0-9a-f]{8}\b", r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "toml":
            Path("vfs.toml").write_text(block)
        elif language == "python":
            exec(block, {})
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
            *echo, arguments = re.sub(an_id, lambda found: ids[found[0]], command).split("vfs ")
            piped = shlex.split(echo[0])[1:2]
            monkeypatch.setattr(
                sys, "stdin", io.TextIOWrapper(io.BytesIO(f"{''.join(piped)}\n".encode()))
            )
            printed = vfs(*shlex.split(arguments))
            if shown:
                assert re.sub(f"{an_id}|{a_time}", "", printed) == re.sub(
                    f"{an_id}|{a_time}", "", shown
                )
                ids.update(zip(re.findall(an_id, shown), re.findall(an_id, printed), strict=True))
    assert len(ids) == 5
