"""`Call`, the `Pause` that a host adds to it, and the two kinds of context."""

import asyncio
import gc
import threading
import tracemalloc
from pathlib import Path

import pytest

from tests.stores.snapshots import unpack
from tests.stores.trees import contents
from vfs_actions import ActionContext, Input, Pause, RunningContext, Toolkit, action
from vfs_actions.integrations.mcp import create_server
from vfs_actions.tasks import Agent
from vfs_core import ConfigError, open_filesystem

WRITE = ("write_file", {"path": "a", "content": "1"})


@pytest.fixture
def fs():
    return open_filesystem("memory://")


@pytest.fixture(params=["run", "arun"])
def run_call(request):
    if request.param == "run":
        return lambda call, **options: call.run(**options)
    return lambda call, **options: asyncio.run(call.arun(**options))


def test_a_previewed_call_lands_its_draft_without_running_again(fs, context, run_call):
    runs = []

    @action(mutates=True)
    def stamp(params: Input, context: RunningContext) -> str:
        """Write something different each time."""
        runs.append(context)
        context.fs.write("a", f"run {len(runs)}")
        return "Stamped."

    events = []
    toolkit = Toolkit(extra=[stamp], approve=lambda preview: True, on_event=events.append)
    call = toolkit.call("stamp", {}, context)
    preview = call.preview()
    assert "+run 1" in preview.diff and contents(fs) == {} and events == []
    assert run_call(call).preview is preview
    assert contents(fs) == {"a": b"run 1"} and len(runs) == 1
    assert [event.outcome for event in events] == ["ok"]


def test_a_previewed_call_lands_nothing_under_another_digest_or_once_declined(fs, toolkit, context):
    for finish, code in (
        (lambda call: call.land("another"), "conflict"),
        (lambda call: call.decline("Later."), "not_approved"),
    ):
        call = toolkit.call(*WRITE, context)
        call.preview()
        assert finish(call).error.code == code
    assert contents(fs) == {}


@pytest.mark.parametrize("end", ["run", "land", "decline", "dry_run"])
def test_a_call_that_has_ended_takes_no_further_step(fs, toolkit, context, end):
    call = toolkit.call("write_file", {"path": "a", "content": "1", "append": True}, context)
    call.preview()
    getattr(call, end)()
    before = contents(fs)
    for step in (call.run, call.land, call.preview, call.decline, call.dry_run):
        with pytest.raises(ConfigError, match="has ended"):
            step()
    assert contents(fs) == before


def test_a_closed_call_still_lands_only_what_it_previewed(fs, toolkit, context):
    fs.write("d/a", "1")
    call = toolkit.call("delete_directory", {"path": "d", "recursive": True}, context)
    call.preview()
    call.close()
    fs.write("d/never-shown", "2")
    assert call.run().error.code == "conflict" and len(contents(fs)) == 2


def test_a_failed_result_does_not_keep_its_draft(fs, toolkit, context):
    @action(mutates=True)
    def large(params: Input, context: RunningContext) -> str:
        """Stage most of a mebibyte."""
        context.fs.write("a", bytes(900_000))
        return "Written."

    tracemalloc.start()
    try:
        kept = [toolkit.land(large, {}, context, if_preview="stale") for _ in range(10)]
        gc.collect(1)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert {result.error.code for result in kept} == {"conflict"} and held < 3_000_000


class Answering(Pause):
    def __len__(self):
        """Like an empty inbox, it is false. It must be asked all the same."""
        return 0

    def __init__(self, answer, asked):
        self.answer, self.asked = answer, asked

    async def ask(self, preview):
        self.asked.append("host")
        return self.answer


@pytest.mark.parametrize(
    ("host", "own", "expected"),
    [(True, True, ["host", "toolkit"]), (True, "No.", ["host", "toolkit"]), (1, True, ["host"])],
)
def test_the_host_is_asked_and_then_the_toolkit(fs, context, run_call, host, own, expected):
    asked = []
    toolkit = Toolkit(allow="write", approve=lambda preview: asked.append("toolkit") or own)
    result = run_call(toolkit.call(*WRITE, context), pause=Answering(host, asked))
    assert asked == expected
    assert result.ok == fs.exists("a") == (host is own is True)


def test_nobody_is_asked_about_a_read_or_a_change_that_would_fail(toolkit, context, run_call):
    asked = []
    for name, ok in (("file_exists", True), ("delete_file", False)):
        call = toolkit.call(name, {"path": "a"}, context)
        assert run_call(call, pause=Answering(True, asked)).ok == ok
    assert asked == []


class Leaving(Pause):
    """Stops the call to ask, and is given the answer when the call is repeated."""

    digest = answer = None
    is_finished = False

    def ask(self, preview):
        self.digest = preview.digest
        raise InterruptedError

    def resume(self):
        return None if self.answer is None else (self.answer, self.digest)

    def finish(self):
        self.is_finished = True


@pytest.mark.parametrize(
    ("answer", "meanwhile", "code", "left"),
    [
        (True, {}, None, {"a": b"1"}),
        ("No.", {}, "not_approved", {}),
        (True, {"a": b"theirs"}, "conflict", {"a": b"theirs"}),
    ],
)
def test_a_host_can_leave_and_come_back_with_the_answer(
    fs, toolkit, context, run_call, answer, meanwhile, code, left
):
    pause = Leaving()
    with pytest.raises(InterruptedError):
        run_call(toolkit.call(*WRITE, context), pause=pause)
    assert contents(fs) == {} and not pause.is_finished
    fs.write_many(meanwhile)
    pause.answer = answer
    result = run_call(toolkit.call(*WRITE, context), pause=pause)
    assert (result.error and result.error.code, contents(fs)) == (code, left)
    assert pause.is_finished


def test_if_preview_also_binds_a_resumed_call(fs, toolkit, context, run_call):
    pause = Leaving()
    pause.answer = True
    result = run_call(toolkit.call(*WRITE, context), if_preview="another", pause=pause)
    assert result.error.code == "conflict" and contents(fs) == {}


def test_a_failure_to_finish_does_not_lose_the_result(toolkit, context, run_call, caplog):
    class Broken(Leaving):
        answer = True

        async def finish(self):
            raise KeyError

    assert run_call(toolkit.call(*WRITE, context), pause=Broken()).ok
    assert caplog.messages == ["Pause.finish failed"]


def test_a_call_that_is_cancelled_while_it_resumes_lands_nothing(fs, toolkit, context):
    started, cancelled = threading.Event(), threading.Event()

    class Slow(Pause):
        def resume(self):
            started.set()
            cancelled.wait()
            return True, None

    async def main():
        task = asyncio.create_task(toolkit.call(*WRITE, context).arun(pause=Slow()))
        await asyncio.to_thread(started.wait)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()

    asyncio.run(main())  # It waits for the threads.
    assert contents(fs) == {}


def test_only_an_action_gets_what_a_running_action_needs(fs):
    @action()
    def look(params: Input, context: ActionContext) -> str:
        """Report on the context."""
        assert isinstance(context, RunningContext) and type(context.over(fs)) is ActionContext
        return f"{context.deps} {context.max_chars} {context.fs.supports('write')}"

    host = ActionContext(fs, deps="ours")
    assert Toolkit(max_chars=500).run(look, {}, host).text == "ours 500 False"
    assert not hasattr(host, "on_success")


@action(mutates=True)
def both(params: Input, context: RunningContext) -> str:
    """Write to two filesystems."""
    context.fs.write("a", "1")
    context.named("two", writing=True).write("b", "2")
    return "Wrote both."


def test_the_records_of_one_change_are_linked_by_a_field(fs, toolkit):
    two = open_filesystem("memory://")
    context = ActionContext(fs, filesystems={"two": two})
    result = toolkit.run(both, {}, context)
    [record] = two.list_undo_records()
    assert (record.label, record.part_of) == ("both", result.undo_id)
    assert toolkit.run("undo", {}, context).ok and contents(fs) == contents(two) == {}


@pytest.mark.parametrize("label", ["x, part of batch 7", "x, part of " + "0" * 28])
def test_a_label_never_links_two_records(fs, toolkit, context, label):
    for path in "ab":
        with fs.recording(label, group=context.undo_group) as tracked:
            tracked.write(path, "1")
    assert toolkit.undo_all(context).ok and contents(fs) == {}


def test_a_change_that_version_0_1_0_made_in_two_stores_replays_and_undoes_whole(tmp_path):
    unpack(Path(__file__).with_name("format_1_run.json"), tmp_path)
    one, two = open_filesystem(tmp_path / "one"), open_filesystem(tmp_path / "two")
    context = ActionContext(one, filesystems={"two": two}, run_id="run")
    toolkit = Toolkit(allow="write", extra=[both])
    assert toolkit.run("both", {}, context, request_id="r1").replayed
    assert toolkit.run("undo", {}, context).ok and contents(one) == contents(two) == {}


def test_a_run_that_version_0_1_0_began_goes_on_and_is_undone_once(tmp_path, toolkit):
    unpack(Path(__file__).with_name("format_1_run.json"), tmp_path)
    one, two = open_filesystem(tmp_path / "one"), open_filesystem(tmp_path / "two")
    context = ActionContext(one, filesystems={"two": two}, run_id="run")
    assert toolkit.run("write_file", {"path": "a", "content": "2", "append": True}, context).ok
    assert len(toolkit.undo_all(context).data["undone"]) == 2
    assert contents(one) == contents(two) == {}
    assert toolkit.run("undo", {}, context).error.code == "not_found"
    assert toolkit.run(both, {}, context, request_id="r1").data["undone"]


def test_undo_records_are_grouped_by_the_hosts_run_id_and_tenants_stay_apart(fs, toolkit):
    runs = [(None, "b/c"), ("a", "b/c"), ("a/b", "c"), ("a%2Fb", "c")]
    contexts = [ActionContext(fs, tenant=tenant, run_id=run_id) for tenant, run_id in runs]
    for number, context in enumerate(contexts):
        toolkit.run("write_file", {"path": str(number), "content": ""}, context)
    assert [record.paths for record in fs.list_undo_records(group="b/c")] == [("0",)]
    assert [record.paths for record in fs.list_undo_records(group="tenant=a/b/c")] == [("1",)]
    for number, context in enumerate(contexts):
        assert toolkit.undo_all(context).data["paths"] == [str(number)]


@pytest.mark.parametrize("label", ["apply draft", "rollback", "Größe ändern"])
def test_any_text_can_label_an_applied_draft(fs, context, label):
    events, draft = [], fs.draft()
    draft.write("a", "1")
    assert Toolkit(on_event=events.append).apply(draft, context, label=label).ok
    assert fs.list_undo_records()[0].label == events[0].action == label


def langchain_tools(toolkit, context):
    from vfs_actions.integrations.langchain import file_tools

    return file_tools(toolkit, context=context)


@pytest.mark.parametrize(
    "host",
    [
        langchain_tools,
        create_server,
        lambda toolkit, context: Agent("a", {"vfs.request": "stat"}, toolkit=toolkit),
    ],
)
def test_a_host_refuses_a_toolkit_whose_own_run_it_would_skip(host, context):
    class Careful(Toolkit):
        def run(self, *arguments, **options):
            return self.decline(*arguments)

    with pytest.raises(ConfigError, match="override call"):
        host(Careful(), context)
