"""Admitting a request, running it on a fresh agent, and what its outcome says."""

import asyncio
import contextvars
import gc
import sys
import threading

import pytest

from tests.vfs_actions.tasks.desk import Desk, Named, file_note, on_a_loop
from vfs_actions import ActionContext, Input, Toolkit, action
from vfs_actions.tasks import (
    Agent,
    AgentBackend,
    AgentContext,
    AgentState,
    Outcome,
    Report,
    RequestInput,
    Signal,
)
from vfs_core import ConfigError, ConflictError, LimitError, Registry, open_filesystem


@on_a_loop
async def test_submit_returns_before_completion_and_files_land_only_then(fs):
    async with Desk(fs) as desk:
        handle = await desk.working_on("a", request_id="r1", task_id="t1")
        assert (handle.outcome, desk.files(), desk.effects) == (None, [], [])
        desk.held["a"].release()
        outcome = await handle
    (record,) = fs.list_undo_records()
    identities = "r1", "t1", 1, "desk"
    assert outcome == Outcome(
        *identities, "completed", {"name": "a"}, "Filed a.", files="applied", undo_id=record.id
    )
    assert (fs.read("a"), desk.effects, desk.uncertain) == (b"r1", ["a"], [])
    assert desk.toolkit.undo_all(desk.context).ok
    assert desk.files() == []


@on_a_loop
async def test_giving_up_on_the_wait_leaves_the_request_alone():
    async with Desk() as desk:
        handle = await desk.working_on("a")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(handle, 0.001)
        desk.held["a"].release()
        assert (await handle).status == "completed"


class Basket(AgentState):
    items: list[str] = []  # noqa: RUF012


@on_a_loop
async def test_no_state_passes_between_requests():
    @action()
    def add(params: Named, context: AgentContext) -> str:
        """Change the state in place, which is the worst that an action can do."""
        context.state.items.append(params.input)
        return f"{context.state.last_answer}"

    def result(state):
        return {"status": state.status, "facts": {"items": state.items, "saw": state.last_answer}}

    async with Desk(routes={"vfs.request": add}, state=Basket, result=result) as desk:
        for name in "ab":
            assert (await desk.backend.submit(name)).facts == {"items": [name], "saw": "None"}


@on_a_loop
async def test_the_default_signal_holds_a_copy_of_the_input_and_the_identities():
    speaker = contextvars.ContextVar("speaker")
    seen = []

    @action()
    def look(params: RequestInput, context) -> str:
        """Note the arguments."""
        seen.append((params.model_dump(), speaker.get()))
        return ""

    async with Desk(routes={"vfs.request": look}) as desk:
        given = {"order": ["1", None]}
        speaker.set("alice")
        handle = desk.backend.submit(given, request_id="r", task_id="t")
        given["order"].clear()
        await handle
    data = {"input": {"order": ["1", None]}, "request_id": "r", "task_id": "t", "task_revision": 1}
    assert seen == [(data, "alice")]


@on_a_loop
async def test_signals_chain_actions_on_one_draft_until_the_state_is_terminal():
    @action(mutates=True)
    def begin(params: Named, context: AgentContext) -> str:
        """Write, then go on to a copy by the pack's own action."""
        context.fs.write("a", params.input)
        context.update(items=["a"])
        context.send(Signal("wait"))
        return "begun"

    @action()
    def wait(params: Input, context: AgentContext) -> str:
        """Leave the rest to a signal from outside."""
        context.update(status="working", items=[*context.state.items, context.fs.read_text("a")])
        context.deps.held["wait"]()
        return "waiting"

    async def result(state):
        return Report(status=state.status, facts={"items": state.items})

    routes = {"vfs.request": begin, "wait": wait, "copy": "copy_file"}
    async with Desk(routes=routes, state=Basket, result=result, toolkit={"allow": "write"}) as desk:
        pause = desk.held["wait"]
        handle = desk.backend.submit("text")
        await pause.reached()
        assert desk.files() == []
        handle.send(Signal("copy", {"source": "a", "destination": "b"}))
        pause.release()
        assert (await handle).facts == {"items": ["a", "text"]}
        with pytest.raises(ConflictError):
            handle.send(Signal("wait"))
    assert [record.paths for record in desk.fs.list_undo_records()] == [("a", "b")]


@on_a_loop
async def test_a_failed_request_leaves_nothing():
    async with Desk() as desk:
        outcome = await desk.backend.submit("bad")
    assert (outcome.status, outcome.error, outcome.files) == ("failed", "No such order.", "none")
    assert (desk.files(), desk.effects, desk.fs.list_undo_records()) == ([], [], [])


@on_a_loop
async def test_a_signal_without_a_route_fails():
    async with Desk(signal=lambda request: Signal("other")) as desk:
        outcome = await desk.backend.submit()
    assert outcome.status == "failed" and "'other'" in outcome.error


@on_a_loop
async def test_a_filesystem_that_cannot_be_opened_fails_without_showing_the_config():
    context = ActionContext("missing", registry=Registry())
    agent = Agent("desk", {"vfs.request": file_note})
    async with AgentBackend(agent, context, result=Report.of) as backend:
        outcome = await backend.submit("a")
    assert (outcome.status, outcome.error) == ("failed", "The request failed (ConfigError).")


FORGED = {"request_id": "x", "task_id": "x", "task_revision": 9, "provider": "x"}


@pytest.mark.parametrize(
    "mapped",
    [
        {"status": "completed", "facts": FORGED},
        {"status": "completed", **FORGED},
        Outcome(**FORGED, status="completed"),
    ],
)
@on_a_loop
async def test_a_mapper_cannot_forge_identities(mapped):
    async with Desk(result=lambda state: mapped) as desk:
        outcome = await desk.backend.submit("a", request_id="r", task_id="t")
    assert [getattr(outcome, name) for name in FORGED] == ["r", "t", 1, "desk"]


def raising(argument):
    raise RuntimeError("secret")


@pytest.mark.parametrize(
    ("name", "mappers"),
    [
        ("a", {"result": raising}),
        ("a", {"result": sys.exit}),
        ("a", {"result": lambda state: None}),
        ("a", {"result": lambda state: {"status": "done"}}),
        ("a", {"result": lambda state: {"status": "completed", "facts": {"x": object()}}}),
        ("a", {"result": lambda state: {"status": "cancelled"}}),
        ("bad", {"result": lambda state: {"status": "completed"}}),
        ("a", {"signal": raising}),
        ("a", {"signal": lambda request: "vfs.request"}),
    ],
)
@on_a_loop
async def test_a_broken_mapper_is_uncertain_and_lands_nothing(name, mappers):
    async with Desk(**mappers) as desk:
        outcome = await desk.backend.submit(name)
    assert (outcome.status, outcome.files) == ("uncertain", "none")
    assert "secret" not in outcome.error
    assert (desk.files(), desk.effects, desk.uncertain) == ([], [], [outcome])


@on_a_loop
async def test_a_mapper_can_fail_a_request_that_completed():
    async with Desk(result=lambda state: {"status": "failed"}) as desk:
        assert (await desk.backend.submit("a")).status == "failed"
    assert (desk.files(), desk.effects) == ([], [])


@on_a_loop
async def test_a_repeated_request_id_runs_once():
    async with Desk() as desk:
        first = await desk.working_on("a", request_id="r")
        assert desk.backend.submit("a", request_id="r") is first
        desk.held["a"].release()
        await first
        assert desk.backend.submit("a", request_id="r") is first
        with pytest.raises(ConflictError, match="different request"):
            desk.backend.submit("b", request_id="r")
    assert desk.ran == ["a"]


@on_a_loop
async def test_an_id_runs_once_also_when_its_outcome_has_been_let_go():
    async with Desk(max_remembered=1) as desk:
        first = await desk.backend.submit("bad")
        for name in "abc":
            await desk.backend.submit(name, request_id=name)
        for name, request_id in (("bad", first.request_id), ("a", "a")):
            with pytest.raises(ConflictError, match="has run"):
                desk.backend.submit(name, request_id=request_id)
    assert desk.ran == ["bad", "a", "b", "c"]


@on_a_loop
async def test_another_backend_replays_a_request_that_has_landed(fs):
    def result(state):
        return {"status": "completed", "facts": {"long": "x" * 200_000}, "summary": "Filed."}

    options = {"context": {"run_id": "call"}, "result": result}
    async with Desk(fs, **options) as desk:
        first = await desk.backend.submit("a", request_id="r")
    async with Desk(fs, **options) as replica:
        again = await replica.backend.submit("a", request_id="r")
    assert again.replayed and (again.facts, again.undo_id) == (first.facts, first.undo_id)
    async with Desk(fs, **options) as other:
        assert (await other.backend.submit("b", request_id="r")).status == "failed"
    fs.undo(first.undo_id)
    async with Desk(fs, **options) as late:
        assert (await late.backend.submit("a", request_id="r")).files == "none"
    assert replica.ran == other.ran == late.ran == replica.effects == late.files() == []


@on_a_loop
async def test_a_purged_request_is_replayed_without_its_facts():
    async with Desk() as desk:
        await desk.backend.submit("a", request_id="r")
    desk.fs.purge("a")
    async with Desk(desk.fs) as late:
        again = await late.backend.submit("a", request_id="r")
    assert (again.status, again.replayed, again.facts, late.ran) == ("completed", True, {}, [])


@on_a_loop
async def test_two_backends_that_run_one_id_at_once_land_it_once():
    async with Desk() as desk:
        slow = await desk.working_on("a", request_id="r")
        async with Desk(desk.fs) as replica:
            first = await replica.backend.submit("a", request_id="r")
        desk.held["a"].release()
        assert (await slow).undo_id == first.undo_id
    assert (desk.effects, replica.effects) == ([], ["a"])


@on_a_loop
async def test_overload_is_refused_and_uses_up_no_id():
    async with Desk(max_running=1, max_queued=1) as desk:
        running, queued = await desk.working_on("a"), desk.backend.submit("b")
        with pytest.raises(LimitError):
            desk.backend.submit("c", request_id="c")
        with pytest.raises(LimitError):
            desk.correct(running, "c")
        corrected = desk.correct(queued, "d")
        desk.held["a"].release()
        assert [(await each).status for each in (running, corrected)] == ["completed"] * 2
        await desk.backend.submit("c", request_id="c")
    assert desk.ran == ["a", "d", "c"]


@on_a_loop
async def test_waiting_signals_are_bounded():
    async with Desk() as desk:
        handle = await desk.working_on("a")
        for _ in range(1000):
            handle.send(Signal("more"))
        with pytest.raises(LimitError):
            handle.send(Signal("more"))


@on_a_loop
async def test_closing_reports_what_is_uncertain():
    async with Desk(max_running=1) as desk:
        await desk.backend.submit("done")
        running, queued = await desk.working_on("a"), desk.backend.submit("b")
        assert await desk.backend.close() == [await running]
        assert (running.outcome.status, (await queued).status) == ("uncertain", "cancelled")
        with pytest.raises(ConfigError, match="closed"):
            desk.backend.submit("c")
    assert desk.files() == desk.effects == ["done"]


@on_a_loop
async def test_closing_with_grace_lets_requests_finish():
    async with Desk(max_running=1) as desk:
        for name in "ab":
            desk.backend.submit(name)
        assert await desk.backend.close(grace=60) == []
    assert desk.files() == ["a", "b"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"input": {1, 2}}, ConfigError),
        ({"input": "x" * 2**20}, LimitError),
        ({"request_id": ""}, ConfigError),
        ({"request_id": "x" * 257}, LimitError),
        ({"task_id": 7}, ConfigError),
        ({"task_revision": 0}, ConfigError),
        ({"task_revision": 2}, ConflictError),
        ({"timeout": 0}, ConfigError),
        ({"timeout": float("nan")}, ConfigError),
    ],
)
@on_a_loop
async def test_a_bad_request_is_refused(options, error):
    async with Desk() as desk:
        with pytest.raises(error):
            desk.backend.submit(**options)
    assert desk.ran == desk.uncertain == []


class NoDefault(AgentState):
    order: int


def test_a_bad_declaration_is_refused():
    context = ActionContext(open_filesystem("memory://"))
    agent = Agent("desk", {"vfs.request": file_note})
    for declare in (
        lambda: Agent("desk", {}),
        lambda: Agent("desk", {"go": "write_file"}),
        lambda: Agent("desk", {"go": Toolkit(allow="write").actions["write_file"]}),
        lambda: Agent("desk", {"go": print}),
        lambda: Agent("desk", {"go": "stat"}, state=NoDefault),
        lambda: Agent("desk", {"go": "stat"}, state=dict),
        lambda: AgentBackend(Agent("desk", {"go": "stat"}), context, result=Report.of),
        lambda: AgentBackend(agent, context, result=None),
        lambda: AgentBackend(agent, context, result=Report.of, max_running=0),
        lambda: AgentBackend(agent, context, result=Report.of).submit("outside a loop"),
    ):
        with pytest.raises(ConfigError):
            declare()


@on_a_loop
async def test_ten_thousand_requests_leave_no_growth():
    @action()
    def answer(params: Input, context) -> str:
        """Do nothing."""
        return "ok"

    context = ActionContext(open_filesystem("memory://"))
    agent = Agent("a", {"vfs.request": answer})
    reader = AgentBackend(agent, context, result=Report.of, max_queued=100)

    async def footprint_after(requests, first):
        for start in range(first, first + requests, 100):
            handles = [reader.submit(request_id=f"r{n}") for n in range(start, start + 100)]
            assert {(await handle).status for handle in handles} == {"completed"}
            # Drafts and corrections too, of which none lands, so that the store stays empty.
            await desk.correct(desk.backend.submit("bad"), "bad")
            desk.ran.clear()
            desk.events.clear()
        gc.collect()
        return sys.getallocatedblocks(), len(asyncio.all_tasks())

    threads = threading.active_count()
    async with Desk(max_remembered=8) as desk, reader:
        blocks, tasks = await footprint_after(500, 0)
        blocks_later, tasks_later = await footprint_after(10_000, 500)
        assert threading.active_count() <= threads + 16
        with pytest.raises(ConflictError):
            reader.submit(request_id="r0")
    assert tasks_later == tasks
    assert blocks_later - blocks < 2_000  # One object kept for each request would be 10,000.
