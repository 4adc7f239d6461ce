"""Previews that wait for an answer: the action runs once, wherever and however late it lands."""

import asyncio
import itertools
import os
import time

import pytest

from tests.stores.snapshots import history_in
from tests.stores.trees import contents
from vfs_actions import ActionContext, Image, Input, Output, Pause, Toolkit, action
from vfs_core import open_filesystem

LINES = "".join(f"line {number}\n" for number in range(9))
runs = []


class Stamped(Output):
    number: int


@action(mutates=True)
def stamp(params: Input, context: ActionContext) -> Stamped:
    """Write something that differs every time."""
    runs.append(number := len(runs))
    context.fs.write("stamp", f"run {number}\n")
    if "other" in context.filesystems:
        context.named("other", writing=True).write("copy", str(number))
    return Stamped(text="Stamped.", number=number, image=Image(b"\xff", "image/png"))


@pytest.fixture(autouse=True)
def _no_runs_yet():
    runs.clear()


def edit(old, new, **more):
    return "edit_file", {"path": "a", "edits": [{"old_text": old, "new_text": new}], **more}


def test_a_prepared_action_runs_once_and_lands_once(fs, open_store):
    other = open_store("memory")

    def replica():
        context = ActionContext(fs.restricted(hide=["x"]), filesystems={"other": other})
        return Toolkit(extra=[stamp]), context

    toolkit, context = replica()
    digest = toolkit.prepare("stamp", {}, context).digest
    assert (contents(fs), fs.list_drafts()) == ({}, [])
    fs.prune()
    toolkit, context = replica()
    result = toolkit.land("stamp", {}, context, if_preview=digest)
    assert (result.text, result.data, result.image[0]) == ("Stamped.", {"number": 0}, b"\xff")
    assert isinstance(result.output, Stamped)
    assert (contents(fs), contents(other)) == ({"stamp": b"run 0\n"}, {"copy": b"0"})
    assert "has been used" in toolkit.land("stamp", {}, context, if_preview=digest).text
    assert toolkit.undo_all(context).ok
    assert (contents(fs), contents(other), runs) == ({}, {}, [0])


class Later(Pause):
    def __init__(self, answer=None):
        self.answer, self.digest = answer, None

    def ask(self, preview):
        self.digest = preview.digest
        raise InterruptedError

    def resume(self):
        return self.answer


@pytest.mark.parametrize("approves", [True, False])
@pytest.mark.parametrize("is_async", [True, False])
def test_a_host_that_cannot_wait_gets_the_same_change_back(tmp_path, approves, is_async):
    shown = []

    def run(pause):
        toolkit = Toolkit(extra=[stamp], approve=lambda preview: shown.append(preview.diff) or True)
        call = toolkit.call("stamp", {}, ActionContext(open_filesystem(tmp_path)))
        return asyncio.run(call.arun(pause=pause)) if is_async else call.run(pause=pause)

    with pytest.raises(InterruptedError):
        run(first := Later())
    assert run(Later((approves, first.digest))).ok == approves == (tmp_path / "stamp").exists()
    assert runs == [0] and ["+run 0" in diff for diff in shown] == [True] * approves
    assert [path.name for path in _saved(tmp_path)] == ["head"]


def _saved(root):
    return [path for path in (history_in(root) / "drafts").rglob("*") if path.is_file()]


def test_approved_edits_to_different_lines_both_land_and_others_conflict(fs, toolkit, context):
    version = fs.write("a", LINES).version
    pinned = {"path": "a", "content": LINES + "end\n", "overwrite": True, "if_version": version}
    calls = [edit("line 1", "one"), edit("line 5", "five"), edit("line 1", "1")]
    calls.append(("write_file", pinned))
    digests = [toolkit.prepare(*call, context).digest for call in calls]
    results = [toolkit.land(*c, context, if_preview=d) for c, d in zip(calls, digests, strict=True)]
    assert [each.error and each.error.code for each in results] == [None, None, *["conflict"] * 2]
    assert fs.read_text("a") == LINES.replace("line 1", "one").replace("line 5", "five")


def test_the_same_change_approved_in_two_runs_is_not_merged_into_one(open_store, toolkit):
    fs = open_store("memory")
    fs.write("a", "0\n")
    calls = [(*edit("0", "1"), ActionContext(fs, run_id=run)) for run in "ab"]
    digests = [toolkit.prepare(*call).digest for call in calls]
    landed = [toolkit.land(*c, if_preview=d).ok for c, d in zip(calls, digests, strict=True)]
    assert landed == [True, False]


def test_a_digest_lands_only_its_own_call_and_only_within_the_rules(open_store, toolkit):
    fs = open_store("memory")
    fs.write_many({"a": LINES, "d/secret": "1", "d/open": "1"})
    context, call = ActionContext(fs), ("delete_directory", {"path": "d", "recursive": True})
    digest = toolkit.prepare(*call, context).digest
    before = contents(fs)
    assert toolkit.land(*edit("line 1", "1"), context, if_preview=digest).error.code == "conflict"
    for rule in ("hide", "protect"):
        narrow = Toolkit(allow="all", **{rule: ["secret"]})
        assert narrow.land(*call, context, if_preview=digest).error.code == "access_denied"
    assert contents(fs) == before
    assert toolkit.land(*call, context, if_preview=digest).ok


@pytest.mark.parametrize("ending", ["expiry", "purge"])
def test_a_preview_that_has_gone_is_checked_by_running_again(tmp_path, toolkit, ending):
    fs = open_filesystem(tmp_path)
    fs.write("a", LINES)
    call = (*edit("line 1", "one"), ActionContext(fs))
    digest = toolkit.prepare(*call).digest
    assert not any(b"line" in path.read_bytes() for path in _saved(tmp_path))
    for path in _saved(tmp_path) if ending == "expiry" else ():
        os.utime(path, (time.time() - 8 * 86400,) * 2)
    fs.prune() if ending == "expiry" else fs.purge("a")
    assert _saved(tmp_path) == []
    assert toolkit.land(*call, if_preview=digest).ok


def test_an_effect_outside_the_files_is_not_lost_by_waiting(open_store):
    sent, numbers = [], itertools.count()

    @action(mutates=True)
    def notify(params: Input, context: ActionContext) -> str:
        """Write, and then tell someone."""
        context.fs.write("a", "1")
        context.on_success(lambda: sent.append(next(numbers)))
        return "Done."

    toolkit, context = Toolkit(extra=[notify]), ActionContext(open_store("memory"))
    digest = toolkit.prepare("notify", {}, context).digest
    assert toolkit.land("notify", {}, context, if_preview=digest).ok and sent == [0]


@pytest.mark.parametrize("is_same_deps", [True, False])
def test_an_action_with_callbacks_runs_once_where_it_was_prepared(open_store, is_same_deps):
    @action(mutates=True)
    def notify(params: Input, context: ActionContext) -> str:
        """Write, and then tell someone."""
        runs.append(1)
        context.fs.write("a", "1")
        context.on_success(lambda: context.deps.append("sent"))
        return "Done."

    fs, toolkit, first = open_store("memory"), Toolkit(extra=[notify]), []
    digest = toolkit.prepare("notify", {}, ActionContext(fs, run_id="r", deps=first)).digest
    later = ActionContext(fs, run_id="r", deps=first if is_same_deps else [])
    assert toolkit.land("notify", {}, later, if_preview=digest).ok
    assert (later.deps, len(runs), fs.read("a")) == (["sent"], 2 - is_same_deps, b"1")


@pytest.mark.parametrize("way", ["call", "digest", "approve", "pause"])
@pytest.mark.parametrize("name", ["write_file", "stamp"])
def test_a_declined_preview_cannot_be_landed(tmp_path, name, way):
    arguments = {"path": "a", "content": "1"} if name == "write_file" else {}
    call = name, arguments, ActionContext(fs := open_filesystem(tmp_path))
    toolkit = Toolkit(allow="write", extra=[stamp], approve=lambda preview: False)
    digest = toolkit.prepare(*call).digest
    declined = {
        "call": lambda: toolkit.decline(*call),
        "digest": lambda: toolkit.decline(*call, if_preview=digest),
        "approve": lambda: toolkit.run(*call, if_preview=digest),
        "pause": lambda: toolkit.call(*call).run(pause=Later((False, digest))),
    }[way]()
    assert declined.error.code == "not_approved"
    assert "was declined" in toolkit.land(*call, if_preview=digest).text
    assert (contents(fs), [path.name for path in _saved(tmp_path)]) == ({}, ["head"])
    assert toolkit.land(*call, if_preview=toolkit.prepare(*call).digest).ok


def test_a_full_history_does_not_keep_a_declined_preview_alive(open_store):
    fs, toolkit = open_store("memory"), Toolkit(extra=[stamp])
    digest = toolkit.prepare("stamp", {}, ActionContext(fs)).digest
    toolkit.decline("stamp", {}, ActionContext(fs.with_quota(max_history_bytes=1)))
    assert not toolkit.land("stamp", {}, ActionContext(fs), if_preview=digest).ok


def test_a_toolkit_applies_part_of_a_saved_draft_and_merges(open_store, toolkit):
    fs = open_store("memory")
    fs.write("a", LINES)
    draft, context = fs.draft("night"), ActionContext(fs)
    assert toolkit.run(*edit("line 1", "one"), context.over(draft)).ok
    draft.write("b", "1")
    fs.write("a", theirs := LINES.replace("line 5", "five"))
    assert toolkit.apply(draft, context).error.mergeable
    assert toolkit.apply(draft, context, paths=["a"], merge=True).text == "Changed 'a'."
    assert contents(fs) == {"a": theirs.replace("line 1", "one").encode()}
    assert [change.path for change in fs.draft("night").changes()] == ["b"]
    assert toolkit.undo_all(context).ok and fs.read_text("a") == theirs
