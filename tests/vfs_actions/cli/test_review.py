"""`vfs review`, with flags and with a person's answers."""

import io
import json
import sys

import pytest

from tests.stores.trees import contents
from tests.vfs_actions.runtime.test_review import Agent
from tests.vfs_core.history.test_partial_undo import text
from vfs_actions.cli.session import Session

OLD = {"a": text(), "gone": b"old\n"}
NEW = {"a": text(l1="ours"), "d/b": b"b\n", "d/c": b"c\n"}


def work(fs, kind):
    """Make the changes from `OLD` to `NEW`, and return the option that names them."""
    fs.write_many(OLD)
    agent = Agent(fs.draft("night") if kind == "--draft" else fs)
    for path, content in NEW.items():
        agent.write(path, content)
    agent("delete_file", path="gone")
    return kind, "night"


@pytest.fixture(params=["--run", "--draft"])
def kind(request):
    return request.param


@pytest.fixture
def answer(vfs, monkeypatch):
    """Run `vfs review` for a person who types these keys. A function among them is called."""

    class Keyboard(io.StringIO):
        def readline(self):
            while self.keys and callable(self.keys[0]):
                self.keys.pop(0)()
            return self.keys.pop(0) + "\n" if self.keys else ""

    def review(*keys):
        monkeypatch.setattr(Session, "asks", True)
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        monkeypatch.setenv("NO_COLOR", "1")
        monkeypatch.setattr(sys, "stdin", Keyboard())
        sys.stdin.keys = list(keys)
        return vfs.attempt("review", "project")

    return review


def test_flags_keep_and_reject(vfs, place, kind):
    chosen = place.root, *work(place.fs, kind)
    files = vfs.json("review", *chosen)
    counts = [(f["path"], f["kind"], f["lines_added"], f["lines_removed"]) for f in files]
    assert counts == [
        ("a", "modified", 1, 1),
        ("d/b", "added", 1, 0),
        ("d/c", "added", 1, 0),
        ("gone", "deleted", 0, 1),
    ]
    assert "4 files, +3 -2" in (shown := vfs("review", *chosen))
    assert all(file["diff"] in shown for file in files)

    done = vfs.json("review", *chosen, "--reject", "d", "--keep", "d/c", "--keep", "a")
    assert (done["kept"], done["rejected"], done["undecided"]) == (["a", "d/c"], ["d/b"], ["gone"])
    assert "d/b" not in vfs("review", *chosen, "--stat")
    vfs("review", *chosen, "--reject", "gone")
    assert contents(place.fs) == {"a": NEW["a"], "d/c": b"c\n", "gone": b"old\n"}
    assert place.fs.list_drafts() == []


def test_a_person_answers_for_each_file(folder, kind, answer):
    work(folder.fs, kind)
    before = contents(folder.fs)
    for leaving in (["n", "y", "q"], ["n", "y"]):
        assert answer(*leaving)[1].endswith("Nothing was changed.\n")
        assert contents(folder.fs) == before
    status, out, err = answer("y", "b", "n", "what?", "y", "r")
    assert status == 0 and "1 kept, 3 rejected" in out and "go back one file" in err
    assert contents(folder.fs) == OLD | {"d/b": b"b\n"}


def test_a_later_edit_is_not_shown_and_can_be_merged(vfs, folder, kind, answer):
    work(folder.fs, kind)
    folder.fs.update("a", lambda old: old.replace(b"line 9", b"theirs"))
    assert "theirs" not in vfs("review", "project")
    flag, key = ("--keep-all", "a") if kind == "--draft" else ("--reject-all", "r")
    status, _, err = vfs.attempt("review", "project", flag, "--json")
    assert status == 1 and json.loads(err)["error"]["mergeable"]
    assert answer(key, "y")[0] == 0
    first = "ours" if kind == "--draft" else "line 1"
    assert folder.fs.read("a") == text(l1=first, l9="theirs")


def test_one_overlap_does_not_cost_the_other_answers(folder, answer):
    work(folder.fs, "--run")
    folder.fs.write("a", "theirs")
    assert "3 rejected, 1 undecided" in answer("r", "y", "y")[1]
    assert contents(folder.fs) == OLD | {"a": b"theirs"}


def test_what_an_agent_adds_during_the_review_is_not_applied_unseen(folder, answer):
    work(folder.fs, "--draft")
    status, _, err = answer("y", lambda: folder.fs.draft("night").write("a", "unseen"), "a")
    assert status == 1 and "the draft has changed" in err and contents(folder.fs) == OLD


def test_a_kept_file_is_never_undone_along_with_a_move(vfs, folder):
    folder.fs.write("a", "old")
    agent = Agent(folder.fs)
    agent("move_file", source="a", destination="b")
    agent.write("a", "new")
    assert "cannot be decided alone" in vfs.error("review", "project", "--reject", "b")
    assert contents(folder.fs) == {"a": b"new", "b": b"old"}


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (["--reject", "typo"], 1),
        (["--draft", "typo"], 1),
        (["--keep", "a", "--reject", "a"], 2),
        (["--keep-all", "--reject-all"], 2),
    ],
)
def test_a_wrong_flag_changes_nothing(vfs, folder, flags, status):
    work(folder.fs, "--run")
    vfs.error("review", "project", *flags, status=status)
    assert contents(folder.fs) == NEW


def test_names_and_contents_cannot_control_the_terminal(folder, answer):
    trick = "\x1b]0;title\x07\x9b2J\u202e"
    with folder.fs.draft("night") as draft:
        draft.write(f"name{trick}\r\n", f"text{trick}\rover\n")
    _, out, err = answer("y")
    assert "title" in out and "title" in err and not set("\x1b\x07\x9b\u202e\r") & set(out + err)
