"""A correction, a cancellation or a deadline, at each point of a request's life."""

import asyncio
import threading
import time

import pytest

from tests.stores.meddling import Meddling, fail
from tests.vfs_actions.tasks.desk import Desk, Named, Pause, cancel_signal, file_note, on_a_loop
from vfs_actions import ActionError, Input, action
from vfs_actions.tasks import AgentContext, AgentState, Report, Signal
from vfs_core import ConflictError, Filesystem, StorageError


@on_a_loop
async def test_a_superseded_request_that_finishes_late_leaves_nothing(fs):
    async with Desk(fs) as desk:
        old = await desk.working_on("old")
        new = await desk.correct(old, "new")
        assert (new.status, new.task_revision, new.current) == ("completed", 2, True)
    assert (old.outcome.status, old.outcome.current, old.outcome.facts) == ("superseded", False, {})
    assert desk.files() == desk.effects == ["new"]


@action()
def announce(params: Named, context: AgentContext) -> str:
    """Have an effect, and change no file."""
    context.on_success(lambda: context.deps.effects.append(params.input))
    return params.input


@pytest.mark.parametrize(("work", "files"), [(file_note, ["new"]), (announce, [])])
@on_a_loop
async def test_a_correction_while_the_result_is_being_mapped_wins(work, files):
    def result(state):
        if "old" in state.last_answer:
            desk.held["mapping"]()
        return Report.of(state)

    async with Desk(result=result, routes={"vfs.request": work}) as desk:
        pause = desk.held["mapping"]
        old = desk.backend.submit("old")
        await pause.reached()
        await desk.correct(old, "new")
    assert (old.outcome.status, desk.files(), desk.effects) == ("superseded", files, ["new"])


@on_a_loop
async def test_a_correction_during_the_apply_has_it_put_back_before_the_next_starts():
    async with Desk() as desk:
        desk.fs.write("note", "before")
        writing = desk.hold_write_of("note")
        old = desk.backend.submit("note", request_id="old")
        await writing.reached()
        new = desk.correct(desk.correct(old, "skipped"), "note", request_id="new")
        await desk.backend.submit("bad")
        assert (old.outcome, desk.ran) == (None, ["note", "bad"])
        writing.release()
        assert ((await old).status, (await new).status) == ("superseded", "completed")
    assert (desk.fs.read("note"), desk.effects) == (b"new", ["note"])
    (record,) = desk.fs.list_undo_records()
    desk.fs.undo(record.id)
    assert desk.fs.read("note") == b"before"


@on_a_loop
async def test_a_correction_after_the_commit_is_refused_and_the_result_stands():
    async with Desk() as desk:
        sealed = desk.held["sealed", "r"]
        old = desk.backend.submit("old", request_id="r")
        await sealed.reached()
        with pytest.raises(ConflictError, match="completed"):
            desk.correct(old, "new")
        sealed.release()
        assert ((await old).status, old.outcome.current) == ("completed", True)
    assert desk.ran == desk.files() == ["old"]


@on_a_loop
async def test_without_a_record_to_put_back_the_commit_comes_before_the_writes():
    store = Meddling()
    async with Desk(Filesystem(store, history=False), toolkit={"undo": False}) as desk:
        store.before("write", "old", writing := desk.held["writing"])
        old = desk.backend.submit("old", request_id="r")
        await writing.reached()
        with pytest.raises(ConflictError):
            desk.correct(old, "new")
        writing.release()
        assert ((await old).files, old.outcome.undo_id) == ("applied", None)
    assert desk.files() == ["old"]


@pytest.mark.parametrize("cause", ["the store fails", "someone else writes"])
@on_a_loop
async def test_a_superseded_request_that_cannot_be_put_back_says_so(cause):
    async with Desk() as desk:
        writing = desk.hold_write_of("old")
        if cause == "the store fails":
            desk.store.before("delete", "old", fail(StorageError()))
        else:
            desk.store.before("delete", "old", lambda: desk.fs.write("old", "theirs"))
        old = desk.backend.submit("old")
        await writing.reached()
        new = desk.correct(old, "new")
        writing.release()
        outcome, _ = await old, await new
    assert (outcome.status, outcome.files, outcome.current) == ("uncertain", "unknown", False)
    assert (desk.files(), desk.effects, desk.uncertain) == (["new", "old"], ["new"], [outcome])
    desk.fs.recover()
    assert desk.files() == (["new"] if cause == "the store fails" else ["new", "old"])


@on_a_loop
async def test_only_the_next_revision_supersedes():
    async with Desk() as desk:
        first = await desk.working_on("a", task_id="t")
        for revision in (1, 3):
            with pytest.raises(ConflictError, match="revision 1"):
                desk.backend.submit("b", task_id="t", task_revision=revision)
        assert first.outcome is None


@on_a_loop
async def test_a_change_by_someone_else_fails_the_request_and_is_kept():
    async with Desk() as desk:
        handle = await desk.working_on("a")
        desk.fs.write("a", "theirs")
        desk.held["a"].release()
        assert ((await handle).status, handle.outcome.files) == ("failed", "none")
    assert (desk.fs.read("a"), desk.effects) == (b"theirs", [])


@on_a_loop
async def test_a_store_that_fails_during_the_apply_is_uncertain():
    async with Desk() as desk:
        desk.store.before("write", "a", fail(StorageError()))
        outcome = await desk.backend.submit("a")
    assert (outcome.status, outcome.files, desk.effects) == ("uncertain", "unknown", [])


def pass_deadline(monkeypatch):
    """Move the clock of both the loop and the threads, in place of waiting."""
    monotonic = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 50)


@pytest.mark.parametrize(
    ("point", "files", "landed"),
    [("a", "none", []), (("writing", "a"), "unknown", []), (("sealed", "r"), "unknown", ["a"])],
)
@on_a_loop
async def test_a_missed_deadline_is_uncertain_at_once(point, files, landed, monkeypatch):
    async with Desk(timeout=40, max_running=1) as desk:
        pause = desk.hold_write_of("a") if point[0] == "writing" else desk.held[point]
        handle, queued = desk.backend.submit("a", request_id="r"), desk.backend.submit("b")
        await pause.reached()
        pass_deadline(monkeypatch)
        assert ((await handle).status, handle.outcome.files) == ("uncertain", files)
        assert ((await queued).status, queued.outcome.files) == ("uncertain", "none")
    assert desk.files() == desk.effects == landed


@on_a_loop
async def test_a_request_cannot_land_late_while_the_loop_is_too_busy_to_notice(monkeypatch):
    async with Desk(timeout=40) as desk:
        writing, ended = desk.hold_write_of("a"), desk.held["sealed", "r"]
        handle = desk.backend.submit("a", request_id="r")
        await writing.reached()
        pass_deadline(monkeypatch)
        writing.release()
        assert ended.arrived.wait(20)
        assert (await handle).status == "uncertain"
    assert desk.files() == []


@on_a_loop
async def test_a_cancelled_request_leaves_nothing_though_its_action_runs_on(fs):
    async with Desk(fs, cancel_signal=cancel_signal) as desk:
        handle = await desk.working_on("a")
        assert await handle.cancel() == "requested"
        assert (await handle).status == "cancelled"
        assert await handle.cancel() == "too_late"
    assert desk.files() == desk.effects == desk.uncertain == []


@on_a_loop
async def test_a_queued_request_is_cancelled_without_running():
    async with Desk(cancel_signal=cancel_signal, max_running=1) as desk:
        await desk.working_on("a")
        queued = desk.backend.submit("b")
        assert (await queued.cancel(), (await queued).status) == ("requested", "cancelled")
    assert desk.ran == ["a"]


@action()
def shrug(params: Input, context) -> str:
    """Hear a cancellation, and do nothing about it."""
    return "Cancelled!"


@action()
def finish(params: Input, context: AgentContext) -> str:
    """Try to complete work that is half done."""
    context.update(status="completed")
    return ""


@action()
def refuse(params: Input, context: AgentContext) -> str:
    """Agree, and then fail."""
    context.update(status="cancelled")
    raise ActionError("conflict", "It has shipped.")


@action(mutates=True)
def scribble(params: Input, context) -> str:
    """Write while cancelling."""
    return context.fs.write("scribble", "").path


async def never(request):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("options", "answer"),
    [
        ({"cancel_signal": None}, "unsupported"),
        ({"cancel_signal": lambda request: 1 / 0}, "failed"),
        ({"cancel_signal": lambda request: None}, "failed"),
        ({"cancel_signal": lambda request: Signal("no route")}, "failed"),
        ({"cancel_signal": never, "cancel_timeout": 0.01}, "timed_out"),
        ({"routes": {"cancel": shrug}}, "requested"),
        ({"routes": {"cancel": finish}}, "requested"),
        ({"routes": {"cancel": refuse}}, "failed"),
        ({"routes": {"cancel": scribble}}, "failed"),
    ],
)
@on_a_loop
async def test_short_of_a_terminal_cancelled_the_work_goes_on(options, answer):
    async with Desk(**{"cancel_signal": cancel_signal} | options) as desk:
        handle = await desk.working_on("a")
        assert (await handle.cancel(), handle.outcome) == (answer, None)
        desk.held["a"].release()
        assert (await handle).status == "completed"
    assert desk.files() == ["a"]


@on_a_loop
async def test_a_slow_mapping_is_bounded_and_its_signal_is_never_delivered():
    mapping = Pause()

    def slow(request):
        mapping()
        return Signal("cancel")

    async with Desk(cancel_signal=slow, cancel_timeout=0.01) as desk:
        handle = await desk.working_on("a")
        assert await handle.cancel() == "timed_out"
        mapping.release()
        desk.held["a"].release()
        assert (await handle).status == "completed"
    assert "stop" not in [event.action for event in desk.events]


@on_a_loop
async def test_a_cancellation_during_the_apply_is_too_late():
    async with Desk(cancel_signal=cancel_signal) as desk:
        writing = desk.hold_write_of("a")
        handle = desk.backend.submit("a")
        await writing.reached()
        assert await handle.cancel() == "too_late"
        writing.release()
        assert (await handle).files == "applied"


@on_a_loop
async def test_an_agent_can_confirm_a_cancellation_at_a_point_of_its_own():
    class Stoppable(AgentState):
        asked_to_stop: bool = False

    @action()
    def note(params: Input, context: AgentContext) -> str:
        """Pass the wish on to the work."""
        context.update(asked_to_stop=True)
        context.on_success(lambda: context.deps.effects.append("told the carrier"))
        return ""

    @action()
    def work(params: Input, context: AgentContext) -> str:
        """Stop after a step."""
        context.deps.held["a"]()
        context.update(status="cancelled" if context.state.asked_to_stop else "completed")
        return ""

    routes = {"vfs.request": work, "cancel": note}
    async with Desk(routes=routes, state=Stoppable, cancel_signal=cancel_signal) as desk:
        handle = await desk.working_on("a")
        assert (await handle.cancel(), handle.outcome) == ("requested", None)
        assert desk.effects == ["told the carrier"]
        desk.held["a"].release()
        assert (await handle).status == "cancelled"


@pytest.mark.parametrize(
    "mapper",
    [
        lambda request, why: Signal("cancel", {"input": why}),
        lambda request, *, reason=None: Signal("cancel", {"input": reason}),
        lambda request, bound="Too dear.": Signal("cancel", {"input": bound}),
    ],
)
@on_a_loop
async def test_the_cancel_mapper_gets_the_reason_if_it_takes_one(mapper):
    @action()
    def stop_because(params: Named, context: AgentContext) -> str:
        """Stop, and say why."""
        context.update(status="cancelled")
        return params.input

    async with Desk(routes={"cancel": stop_because}, cancel_signal=mapper, max_running=1) as desk:
        handle, queued = await desk.working_on("a"), desk.backend.submit("b")
        assert await queued.cancel("Not now.") == await handle.cancel("Too dear.") == "requested"
        assert (await handle).summary == "Too dear." and "Not now." in (await queued).summary


@on_a_loop
async def test_undo_all_after_closing_finds_a_request_that_was_being_sealed():
    async with Desk() as desk:
        sealing = desk.held["sealing"]
        desk.store.before("write", "a", lambda: desk.store.before("write", ".vfs", sealing))
        handle = desk.backend.submit("a")
        await sealing.reached()
        assert await desk.backend.close() == [await handle]
        threading.Timer(0.05, sealing.release).start()
        assert desk.toolkit.undo_all(desk.context).ok and desk.files() == []
