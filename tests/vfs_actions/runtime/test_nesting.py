"""A call that an action makes with its own context is a part of that action's call."""

import asyncio
from copy import copy

import pytest

from tests.stores.trees import contents
from vfs_actions import ActionContext, ActionError, Input, RunningContext, Toolkit, action
from vfs_core import open_filesystem

EDIT = ("edit_file", {"path": "a", "edits": [{"old_text": "old", "new_text": "new"}]})
WRITE = Toolkit(allow="all")


@pytest.fixture
def fs():
    fs = open_filesystem("memory://")
    fs.write("a", "old")
    return fs


def doing(work, mutates=True):
    """Return an action that calls `work(context)`, and fails if that returns a failed result."""

    @action(mutates=mutates)
    def outer(params: Input, context: RunningContext) -> str:
        """Call other actions."""
        if error := getattr(work(context), "error", None):
            raise error
        return "Done."

    return outer


def prepared(toolkit, context):
    return toolkit.land(*EDIT, context, if_preview=toolkit.prepare(*EDIT, context).digest)


def previewed(toolkit, context):
    call = toolkit.call(*EDIT, context)
    assert "+new" in call.preview().diff
    return call.run()


def staged(toolkit, context):
    with context.fs.draft() as draft:
        toolkit.run(*EDIT, context.over(draft))
        return toolkit.apply(draft, context)


WAYS = {
    "run": lambda toolkit, context: toolkit.run(*EDIT, context),
    "arun": lambda toolkit, context: asyncio.run(toolkit.arun(*EDIT, context)),
    "call": previewed,
    "prepare": prepared,
    "apply": staged,
    "another toolkit": lambda toolkit, context: WRITE.run(*EDIT, context),
    "a copy": lambda toolkit, context: toolkit.run(*EDIT, copy(context)),
    "over its fs": lambda toolkit, context: toolkit.run(*EDIT, context.over(context.fs)),
    "over the host's": lambda toolkit, context: toolkit.run(*EDIT, context.over(context.resolve())),
    "two deep": lambda toolkit, context: toolkit.run(
        doing(lambda inner: toolkit.run(*EDIT, inner)), {}, context
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_an_inner_change_is_previewed_approved_and_undone_with_the_outer(fs, context, way):
    outer = doing(lambda running: WAYS[way](toolkit, running))
    toolkit = Toolkit(allow="write")
    assert "+new" in toolkit.run(outer, {}, context, dry_run=True).preview.diff
    toolkit = Toolkit(allow="write", approve=lambda preview: preview.action != "outer")
    assert toolkit.run(outer, {}, context).error.code == "not_approved"
    assert contents(fs) == {"a": b"old"} and fs.list_undo_records() == []

    for toolkit in (Toolkit(allow="write", approve=lambda preview: True), Toolkit(allow="write")):
        before = len(fs.list_undo_records())
        result = toolkit.run(outer, {}, context)
        assert contents(fs) == {"a": b"new"} and len(fs.list_undo_records()) == before + 1
        assert toolkit.run("undo", {}, context).data["undone"] == [result.undo_id]
        assert contents(fs) == {"a": b"old"}


@pytest.mark.parametrize("way", WAYS)
def test_an_action_that_only_reads_cannot_change_files_through_a_call(fs, context, way):
    outer = doing(lambda running: WAYS[way](WRITE, running), mutates=False)
    WRITE.run(outer, {}, context)
    assert contents(fs) == {"a": b"old"}


def test_the_path_rules_of_both_toolkits_apply(fs, context):
    fs.write_many({"outer.txt": "1", "inner.txt": "2", "kept": "3"})
    inner, seen = Toolkit(allow="write", hide=["inner.txt"]), []

    def work(running):
        seen.extend(
            inner.run("read_file", {"path": p}, running) for p in ("outer.txt", "inner.txt")
        )
        seen.append(inner.run("delete_file", {"path": "kept"}, running))
        seen.append(inner.run("read_file", {"path": "outer.tx"}, running))

    assert Toolkit(hide=["outer.txt"], protect=["kept"]).run(doing(work), {}, context).ok
    assert [result.error.code for result in seen] == ["access_denied"] * 3 + ["not_found"]
    assert "outer.txt" not in seen[-1].text


def test_each_call_sees_the_others_changes_and_a_failure_takes_back_only_its_own(fs, context):
    def half(running):
        running.fs.write("half", "")
        raise ActionError("conflict", "No.")

    def work(running):
        running.fs.write("a", "very old")
        assert WRITE.run(doing(half), {}, running).error.code == "conflict"
        assert WRITE.run(*EDIT, running).ok and running.fs.read("a") == b"very new"

    assert WRITE.run(doing(lambda running: work(running) or half(running)), {}, context).error
    assert contents(fs) == {"a": b"old"}
    assert WRITE.run(doing(work), {}, context).ok and contents(fs) == {"a": b"very new"}


def test_an_approver_is_asked_once_and_another_toolkits_is_not_skipped(fs, context):
    asked = []

    def approve(preview):
        asked.append(preview.action)
        return True

    strict = Toolkit(allow="write", approve=lambda preview: False)
    refused = WRITE.run(doing(lambda running: strict.run(*EDIT, running)), {}, context)
    assert refused.error.code == "not_approved" and contents(fs) == {"a": b"old"}
    one, two = (Toolkit(allow="write", approve=approve) for _ in range(2))
    assert one.run(doing(lambda running: two.run(*EDIT, running)), {}, context).ok
    assert asked == ["outer"]


@pytest.mark.parametrize("approve", [None, lambda preview: True])
def test_named_filesystems_join_too(fs, approve):
    two = open_filesystem("memory://")
    context = ActionContext(fs, filesystems={"two": two})
    toolkit = Toolkit(allow="all", approve=approve)

    def work(running):
        copying = {"source": "a", "destination": "a", "destination_filesystem": "two"}
        assert toolkit.run("copy_between_filesystems", copying, running).ok
        return toolkit.run(*EDIT, running.over(running.resolve("two")))

    preview = toolkit.run(doing(work), {}, context, dry_run=True).preview
    assert [change.path for change in preview.changes] == ["two:a"] and contents(two) == {}
    assert toolkit.run(doing(work), {}, context).ok and contents(two) == {"a": b"new"}
    assert toolkit.run("undo", {}, context).ok and contents(two) == {}


def test_an_inner_calls_effects_wait_for_the_outer_one(fs, context):
    events, ran = [], []
    toolkit = Toolkit(allow="write", approve=lambda preview: True, on_event=events.append)

    def work(running):
        toolkit.run(doing(lambda inner: inner.on_success(lambda: ran.append(1))), {}, running)
        return toolkit.run(*EDIT, running)

    toolkit.run("read_file", {"path": "a"}, context)
    toolkit.run(doing(work), {}, context, dry_run=True)
    assert ran == [] and context.versions == {"a": fs.stat("a").version}
    assert [event.outcome for event in events] == ["ok", "nested", "nested", "dry_run"]
    assert toolkit.run(doing(work), {}, context).ok
    assert ran == [1] and context.versions == {"a": fs.stat("a").version}


def test_an_inner_undo_reaches_the_history_after_approval(fs, context):
    toolkit = Toolkit(allow="write", approve=lambda preview: True)
    toolkit.run(*EDIT, context)
    assert toolkit.run(doing(toolkit.undo_all), {}, context).ok
    assert contents(fs) == {"a": b"old"} and fs.list_undo_records()[-1].undone


def test_an_inner_call_cannot_have_a_request_id(fs, context):
    outer = doing(lambda running: WRITE.run(*EDIT, running, request_id="r1"))
    assert WRITE.run(outer, {}, context).error.code == "unsupported"


def test_a_context_outlives_its_action_only_if_the_call_succeeded(fs, context):
    kept = []
    WRITE.run(doing(kept.append), {}, context, dry_run=True)
    assert WRITE.run(*EDIT, kept[0]).error.code == "access_denied"
    later = doing(lambda running: running.on_success(lambda: WRITE.run(*EDIT, running)))
    assert Toolkit(approve=lambda preview: True).run(later, {}, context).ok
    assert contents(fs) == {"a": b"new"}
