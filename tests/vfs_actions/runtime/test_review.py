"""`Toolkit.review`, the model's `diff` of its own work, and undo of a part of a run."""

from pathlib import Path

import pytest

from tests.stores.snapshots import unpack
from tests.stores.trees import contents
from tests.vfs_core.history.test_partial_undo import text
from vfs_actions import ActionContext, ActionError, Toolkit
from vfs_core import open_filesystem


class Agent:
    def __init__(self, fs, filesystems=None, **options):
        self.fs, self.toolkit = fs, Toolkit(allow="all", **options)
        self.context = ActionContext(fs, run_id="night", filesystems=filesystems)

    def __call__(self, name, **arguments):
        result = self.toolkit.run(name, arguments, self.context)
        assert result.ok, result.text
        return result

    def write(self, path, content):
        content = content if isinstance(content, str) else content.decode()
        return self("write_file", path=path, content=content, overwrite=True).undo_id

    def undo_all(self, **options):
        return self.toolkit.undo_all(self.context, **options)

    def review(self):
        return self.toolkit.review(self.context)

    def summary(self):
        return [(f.path, f.kind, f.to, f.lines_added, f.lines_removed) for f in self.review().files]


@pytest.fixture
def agent():
    return Agent(open_filesystem("memory://"))


def test_a_review_is_the_net_effect_of_the_run_alone(fs):
    fs.write_many({"edited": text(), "gone": "1\n2\n", "old/name": text(), "d/x": "x", "same": "1"})
    agent = Agent(fs)
    agent.write("edited", text(l1="ours"))
    agent.write("new/file", "-- a\n++ b\n")
    agent("delete_file", path="gone")
    agent("move_file", source="old/name", destination="name")
    agent.write("name", text(l9="ours"))
    agent("move_file", source="d", destination="e")
    agent.write("same", "2"), agent.write("same", "1")
    agent.write("undone", "1"), agent("undo")
    fs.write_many({"edited": text(l1="formatted"), "new/file": "theirs", "theirs": ""})
    expected = [
        ("d/x", "moved", "e/x", 0, 0),
        ("edited", "modified", None, 1, 1),
        ("gone", "deleted", None, 0, 2),
        ("new/file", "added", None, 2, 0),
        ("old/name", "moved", "name", 1, 1),
    ]
    assert agent.summary() == Agent(fs).summary() == expected
    review = agent.review()
    assert [(file.before, file.after) for file in review.files] == [
        (b"x", b"x"),
        (text(), text(l1="ours")),
        (b"1\n2\n", None),
        (None, b"-- a\n++ b\n"),
        (text(), text(l9="ours")),
    ]
    assert "formatted" not in review.diff and "theirs" not in review.diff
    assert agent("diff").data["diff"] == review.diff
    assert agent("diff", path="name").data["diff"] == review.files[-1].diff

    assert agent.undo_all(paths=["gone", "name"]).data["paths"] == ["gone", "name", "old/name"]
    assert agent.summary() == [expected[0], expected[1], expected[3]]


def test_a_move_over_a_file_and_a_new_file_in_its_place(agent):
    agent.fs.write_many({"a": "a\n", "b": "b\n"})
    agent("move_file", source="a", destination="b", overwrite=True)
    agent.write("a", "new\n")
    assert agent.summary() == [
        ("a", "moved", "b", 0, 0),
        ("a", "added", None, 1, 0),
        ("b", "deleted", None, 0, 1),
    ]
    assert agent("diff").data["diff"] == agent.review().diff


def test_a_review_keeps_its_contents_and_copes_without_a_copy(agent):
    with agent.fs.recording("upload", group="night") as tracked:
        tracked.write_many({"kept.png": b"\0one", "lost.png": b"\0two"})
    agent.fs.delete("lost.png")
    kept, lost = agent.review().files
    agent.fs.write("kept.png", b"\0new")
    assert (kept.after, lost.after) == (b"\0one", None) and "no copy was kept" in lost.diff


@pytest.mark.parametrize("draft", [None, "night"])
def test_a_hidden_file_is_never_shown(agent, draft):
    fs = agent.fs.draft(draft) if draft else agent.fs
    fs.write("moved.txt", "text\n")
    wide = Agent(fs, default_hide=False)
    wide.write("config/.env", "secret\n"), wide.write("open.txt", "open\n")
    wide("move_file", source="moved.txt", destination="x.key")
    narrow = Agent(agent.fs.draft(draft) if draft else fs)
    for shown in (narrow.review().diff, narrow("diff").text):
        assert "+open" in shown and not any(word in shown for word in ("secret", ".env", "x.key"))


def test_the_models_diff_comes_in_pages_on_any_replica(agent):
    for number in range(5):
        agent.write(f"file{number}", text(60))
    diff, arguments = "", {}
    while arguments.get("cursor", "") is not None:
        page = Agent(agent.fs, max_chars=500)("diff", **arguments)
        diff, arguments = diff + page.data["diff"], {"cursor": page.data["next_cursor"]}
    assert diff == agent.review().diff


def test_the_models_diff_uses_revisions_if_one_is_named_or_it_has_changed_nothing(agent):
    agent.fs.commit()
    agent.fs.write("theirs", "1\n")
    assert "theirs" in agent("diff").text
    agent.write("ours", "1\n")
    assert "theirs" not in agent("diff").text and "theirs" in agent("diff", old="HEAD").text
    assert agent.undo_all().ok and agent("diff").text == "No changes."


def test_a_review_does_not_pass_off_a_lost_history_as_no_change(agent):
    agent.write("a", "1")
    agent.fs.delete_history()
    with pytest.raises(ActionError, match="no longer holds"):
        agent.review()


def test_without_undo_there_is_nothing_to_review(agent):
    with pytest.raises(ActionError, match="turned off"):
        Agent(agent.fs, undo=False).review()


def test_what_a_capture_recorded_is_reviewed_and_merged_like_any_change(tmp_path):
    agent = Agent(open_filesystem(tmp_path))
    agent.fs.write("a", text())
    with agent.fs.capture("script", group="night"):
        (tmp_path / "a").write_bytes(text(l1="ours"))
        (tmp_path / "b").write_bytes(b"new\n")
    agent.fs.write("a", text(l1="ours", l9="theirs"))
    assert agent.summary() == [("a", "modified", None, 1, 1), ("b", "added", None, 1, 0)]
    assert agent.undo_all(paths=["a"], merge=True).ok
    assert contents(agent.fs) == {"a": text(l9="theirs"), "b": b"new\n"}


@pytest.mark.parametrize("undo", ["undo", "take_back"])
def test_undo_all_rewinds_to_a_turn(fs, undo):
    agent = Agent(fs, rename={"undo": undo})
    agent.write("rejected", "1"), agent.write("a", "1")
    turn = agent.write("b", "1")
    agent(undo)
    agent.write("a", "2"), agent.write("c", "2")
    assert agent.undo_all(paths=["rejected"]).ok
    assert agent.undo_all(after=turn).ok
    assert contents(fs) == {"a": b"1", "b": b"1"}
    assert [path for path, *_ in agent.summary()] == ["a", "b"]
    assert agent.undo_all().ok and contents(fs) == {}


@pytest.mark.parametrize("options", [{"after": "0" * 28}, {"paths": ["typo"]}, {"paths": []}])
def test_a_wrong_or_empty_choice_undoes_nothing(agent, options):
    agent.write("a", "1")
    result = agent.undo_all(**options)
    assert result.ok if options == {"paths": []} else result.error.code == "not_found"
    assert contents(agent.fs) == {"a": b"1"}


def test_a_conflict_says_that_a_merge_would_succeed(fs):
    fs.write_many({"a": text(), "b": text()})
    agent = Agent(fs)
    agent.write("a", text(l1="ours")), agent.write("b", text(l1="ours"))
    fs.write_many(dict.fromkeys("ab", text(l1="ours", l9="formatted")))
    for refused in (agent.undo_all(), agent.toolkit.run("undo", {}, agent.context)):
        assert refused.error.mergeable and refused.data["mergeable"]
        assert "merging would succeed" in refused.text
    agent("undo", merge=True)
    assert "-ours\n+line 1" in agent.undo_all(merge=True, dry_run=True).preview.diff
    assert agent.undo_all(merge=True).ok
    assert contents(fs) == dict.fromkeys("ab", text(l9="formatted"))


def test_other_filesystems_are_named(agent):
    agent.fs.write("a", "1\n")
    agent = Agent(agent.fs, {"out": (out := open_filesystem("memory://"))})
    agent("copy_between_filesystems", source="a", destination="a", destination_filesystem="out")
    agent.write("b", "1\n")
    assert [path for path, *_ in agent.summary()] == ["b", "out:a"]
    assert agent.undo_all(paths=["out:a"]).data["paths"] == ["out:a"]
    assert contents(out) == {} and agent.fs.exists("b")


def test_the_model_lists_its_changes_in_pages_without_asking_anyone(agent):
    made = [agent.write(f"file{number}", "1") for number in range(20)]
    lister = Agent(agent.fs, max_chars=400, approve=lambda preview: False)
    listed, arguments = [], {"undo_id": "?"}
    while arguments.get("cursor", "") is not None:
        page = lister("undo", **arguments)
        assert len(page.text) <= 400 and page.undo_id is None
        listed += (change["undo_id"] for change in page.data["changes"])
        arguments["cursor"] = page.data["next_cursor"]
        agent("undo", undo_id=listed[-1])
    assert listed == made[::-1]


def test_an_undo_in_a_reopened_draft_says_what_it_cannot_take_back(agent):
    agent.write("landed", "the same run, before it had a draft")
    Agent(agent.fs.draft("night")).write("early", "1")
    agent.fs.draft("night").write(".env", "hidden")
    restarted = Agent(agent.fs.draft("night"))
    for refused in (restarted.toolkit.run("undo", {}, restarted.context), restarted.undo_all()):
        assert refused.error.code == "not_found" and "changes to 'early' were" in refused.text
    restarted.write("late", "1")
    assert restarted("undo").data["paths"] == ["late"]
    restarted.write("late", "1")
    assert "keeps its other changes, to 'early'" in restarted.undo_all().text
    assert "a restart forgets" in restarted("commit", message="checkpoint").text


def test_making_a_directory_that_exists_leaves_nothing_behind_an_undo(fs):
    agent = Agent(fs)
    agent.write("d/a", "1")
    agent("create_directory", path="d")
    assert agent.undo_all().ok and not fs.exists("d")


def test_a_moved_file_that_someone_took_away_and_the_run_wrote_anew_is_added(agent):
    agent.fs.write("a", "old")
    agent("move_file", source="a", destination="b")
    agent.fs.delete("b")
    agent.write("b", "new\n")
    assert agent.summary() == [("b", "added", None, 1, 0)]


def test_the_rest_of_a_change_by_version_0_1_0_outlasts_a_partial_undo(tmp_path):
    unpack(Path(__file__).with_name("format_1_delete.json"), tmp_path)
    agent = Agent(open_filesystem(tmp_path))
    assert agent.undo_all(paths=["d/a"]).ok
    assert agent.summary() == [("d/b", "deleted", None, 0, 1)]
    assert agent.undo_all().ok and contents(agent.fs) == {"d/a": b"a\n", "d/b": b"b\n"}
