"""Decisions, and the rules over every order of starting, correcting, cancelling and finishing."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.vfs_actions.tasks.desk import Desk, cancel_signal, on_a_loop
from vfs_actions.tasks import (
    ContextChange,
    Conversation,
    Task,
    Utterance,
    no_action,
    request_clarification,
    start_task,
    supersede_task,
)
from vfs_core import ConfigError, LimitError, NotFoundError


class Policy:
    def __init__(self, interpret=lambda snapshot, trigger: []):
        self.interpret = interpret


async def delegated(conversation):
    await conversation.delegate()
    return conversation.snapshot().delegations[-1].id


@on_a_loop
async def test_a_policy_reads_transcripts_application_context_and_tasks():
    seen = []

    def interpret(snapshot, trigger):
        seen.append((snapshot, trigger))
        for delegation in snapshot.delegations:
            yield start_task(delegation.id, delegation.hint)

    async with Desk() as desk:
        pause = desk.held["a"]
        conversation = Conversation(desk.backend, Policy(interpret), application={"page": "home"})
        await conversation.hear("Hello", speaker="desk")
        (verdict,) = await conversation.delegate("a")
        await conversation.update(page="orders")
        pause.release()
        outcome = await verdict.handle
    (before, heard), (_, delegation), (after, change) = seen
    assert (heard, change) == (Utterance("Hello", "desk"), ContextChange(("page",)))
    assert (before.application, before.tasks) == ({"page": "home"}, ())
    assert (after.application, after.transcripts) == ({"page": "orders"}, (heard,))
    assert (after.delegations, after.open_tasks) == ((), (Task(delegation.id, 1, "a", None),))
    assert conversation.snapshot().tasks == (Task(delegation.id, 1, "a", outcome),)


@on_a_loop
async def test_a_delegation_is_claimed_once_and_stays_pending_until_then():
    async with Desk(max_running=1, max_queued=0) as desk:
        conversation, pause = Conversation(desk.backend, Policy()), desk.held["a"]
        first, second = await delegated(conversation), await delegated(conversation)
        decisions = [
            (request_clarification("Which?", first), None),
            (start_task(first, "a"), None),
            (start_task(first, "b"), "not_pending"),
            (request_clarification("Which?", first), "not_pending"),
            (start_task("made up", "b"), "not_pending"),
            (supersede_task(second, 1, "b"), "unknown_task"),
            (start_task(second, "b"), "overloaded"),
            (no_action(), None),
            (no_action(second), None),
            (start_task(second, "b"), "not_pending"),
        ]
        assert [(d, conversation.decide(d).rejection) for d, _ in decisions] == decisions
        pause.release()
        await conversation.result(first)
        with pytest.raises(NotFoundError):
            await conversation.cancel(second)
    assert desk.ran == ["a"]


@on_a_loop
async def test_a_decision_that_was_overtaken_while_the_policy_thought_is_rejected():
    thinking, go_on = asyncio.Event(), asyncio.Event()

    async def interpret(snapshot, trigger):
        if not snapshot.tasks:
            return []
        thinking.set()
        await go_on.wait()
        return [supersede_task(snapshot.tasks[0].id, snapshot.tasks[0].revision, "slow")]

    async with Desk() as desk:
        conversation = Conversation(desk.backend, Policy(interpret))
        task, _, pause = await delegated(conversation), desk.held["a"], desk.held["b"]
        conversation.decide(start_task(task, "a"))
        result = asyncio.create_task(conversation.result(task))
        verdicts = asyncio.create_task(conversation.hear("No, the other one."))
        await thinking.wait()
        assert conversation.decide(supersede_task(task, 1, "b")).accepted
        go_on.set()
        assert [verdict.rejection for verdict in await verdicts] == ["stale"]
        pause.release()
        assert ((await result).task_revision, result.result().facts) == (2, {"name": "b"})
        assert conversation.decide(supersede_task(task, 2, "c")).rejection == "too_late"
    assert desk.files() == ["b"]


@pytest.mark.parametrize(
    ("decide", "error"),
    [
        (lambda task: 1 / 0, ZeroDivisionError),
        (lambda task: start_task(task, "a"), ConfigError),
        (lambda task: [start_task(task, "a"), "no_action"], ConfigError),
        (lambda task: [start_task(task, "a"), start_task(None)], ConfigError),
        (lambda task: [start_task(task, "x" * 2**20)], LimitError),
        (lambda task: asyncio.Event().wait(), TimeoutError),
    ],
)
@on_a_loop
async def test_a_broken_policy_changes_nothing(decide, error):
    async with Desk() as desk:
        policy = Policy(lambda snapshot, trigger: decide(trigger.id))
        timeout = 0.05 if error is TimeoutError else 30
        conversation = Conversation(desk.backend, policy, timeout=timeout)
        with pytest.raises(error):
            await conversation.delegate()
        assert (len(conversation.snapshot().delegations), conversation.snapshot().tasks) == (1, ())


@on_a_loop
async def test_a_conversation_is_bounded():
    async with Desk() as desk:
        conversation = Conversation(desk.backend, Policy())
        for _ in range(110):
            await conversation.decide(start_task(await delegated(conversation), "bad")).handle
        assert len(conversation.snapshot().tasks) <= 101
        with pytest.raises(LimitError):
            for _ in range(101):
                await conversation.delegate()


class Modelled:
    """A request, held at one stage after another, and the status that the rules give it."""

    def __init__(self, desk, conversation, decision):
        self.name, self.stage, self.expected = decision.input, 0, None
        self.pauses = [desk.held[self.name], desk.hold_write_of(self.name)]
        self.verdict = conversation.decide(decision)
        if self.verdict.accepted:
            self.pauses.append(desk.held["sealed", self.verdict.handle.request.request_id])

    async def advance(self):
        self.pauses[self.stage].release()
        self.stage += 1
        if self.name.startswith("bad") or self.stage == 3:
            self.expected = "failed" if self.name.startswith("bad") else "completed"
            await self.verdict.handle
        else:
            await self.pauses[self.stage].reached()

    def let_go(self):
        for pause in self.pauses:
            pause.release()


STEPS = st.tuples(
    st.sampled_from(["start", "supersede", "stale", "cancel", "advance", "advance", "advance"]),
    st.integers(0, 1),
    st.sampled_from(["good", "good", "good", "bad"]),
)


@settings(max_examples=80)
@given(st.lists(STEPS, min_size=4, max_size=16))
@on_a_loop
async def test_every_interleaving_keeps_the_rules(steps):
    requests, tasks = [], []
    async with Desk(cancel_signal=cancel_signal, cancel_timeout=20, max_running=20) as desk:
        conversation = Conversation(desk.backend, Policy())
        for number, (step, which, kind) in enumerate(steps):
            name = f"{kind}{number:02}"
            if step == "start" or not tasks:
                tasks.append(None)
                index, decision = -1, start_task(await delegated(conversation), name)
            else:
                index = -1 - which % len(tasks)
                old = tasks[index]
                task_id = old.verdict.handle.request.task_id
                revision = old.verdict.handle.request.task_revision
                if step == "advance" and old.expected is None:
                    await old.advance()
                elif step == "cancel":
                    in_time = old.expected is None and old.stage == 0
                    answer = await conversation.cancel(task_id)
                    assert answer == ("requested" if in_time else "too_late")
                    old.expected = "cancelled" if in_time else old.expected
                elif step == "stale":
                    stale = supersede_task(task_id, revision - 1, name)
                    assert conversation.decide(stale).rejection == "stale"
                    assert conversation.decide(start_task(task_id, name)).rejection == "not_pending"
                if step != "supersede":
                    continue
                decision = supersede_task(task_id, revision, name)

            new, old = Modelled(desk, conversation, decision), tasks[index]
            if old is not None and (old.expected is not None or old.stage == 2):
                assert new.verdict.rejection == "too_late"
                continue
            if old is not None:
                old.expected = "superseded"
                old.let_go()
            tasks[index] = new
            requests.append(new)
            await new.pauses[0].reached()
            assert set(desk.files()) == {r.name for r in requests if r.stage >= 2}

        for request in requests:
            request.let_go()
            expected = request.expected or ("failed" if "bad" in request.name else "completed")
            outcome = await request.verdict.handle
            assert (outcome.status, outcome.current) == (expected, expected != "superseded")
            assert (outcome.files == "applied") == (expected == "completed")
        for task in tasks:
            handle = task.verdict.handle
            assert await conversation.result(handle.request.task_id) is handle.outcome

    completed = [r for r in requests if r.verdict.handle.outcome.status == "completed"]
    assert desk.files() == sorted(desk.effects) == sorted(r.name for r in completed)
    assert (sorted(desk.ran), desk.uncertain) == (sorted(r.name for r in requests), [])
    undo_ids = {r.verdict.handle.outcome.undo_id for r in completed}
    assert {record.id for record in desk.fs.list_undo_records()} == undo_ids
