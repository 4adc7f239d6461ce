"""Calls made inside a LangGraph run, which is where LangChain's and deepagents' tools execute."""

from __future__ import annotations

import asyncio
from collections import Counter
from dataclasses import replace
from typing import Any

from langgraph.runtime import ExecutionInfo, get_runtime
from langgraph.types import interrupt

from vfs_actions.definition.action import Action
from vfs_actions.definition.policy import LruCache
from vfs_actions.definition.results import Result
from vfs_actions.integrations.approvals import NO_LONGER_WAITING, Approvals, Question
from vfs_actions.integrations.binding import CACHE_BYTES, Binding, ContextSource, ToolCall
from vfs_actions.runtime.toolkit import Toolkit


class GraphCalls:
    """Runs actions with the graph's context, once each, and asks by interrupt."""

    def __init__(self, toolkit: Toolkit, context: ContextSource, approval: bool) -> None:
        self._binding = Binding(toolkit, context, approval)
        self._approvals = Approvals()
        self._executions = LruCache(CACHE_BYTES)

    def run(self, action: str | Action, arguments: Any, call_id: str | None = None) -> Result:
        call, task = self._call(action, arguments, call_id)
        if not (self._binding.approval and call.mutates):
            return call.run()
        approved = self._approved_digest(call, task)
        return approved if isinstance(approved, Result) else call.run(approved)

    async def arun(
        self, action: str | Action, arguments: Any, call_id: str | None = None
    ) -> Result:
        call, task = self._call(action, arguments, call_id)
        if not (self._binding.approval and call.mutates):
            return await call.arun()
        approved = await asyncio.to_thread(self._approved_digest, call, task)
        return approved if isinstance(approved, Result) else await call.arun(approved)

    def _call(
        self, action: str | Action, arguments: Any, call_id: str | None
    ) -> tuple[ToolCall, object]:
        """The call, and its task: new at every step of a run, and the same when that is resumed."""
        try:
            runtime: Any = get_runtime()
        except (RuntimeError, KeyError):
            runtime = None
        call = self._binding.call(action, arguments, runtime and runtime.context)
        execution = runtime and runtime.execution_info
        if execution is None or not call.mutates:
            return call, None
        task = execution.thread_id, execution.checkpoint_id, execution.task_id
        repeat = self._repeat(execution, call.identity(call_id))
        return replace(call, place=(task, call_id, repeat)), task

    def _repeat(self, execution: ExecutionInfo, call: str) -> int:
        """A node may mean to make the same call twice. Executed again, it counts from one again."""
        # Holding `execution` keeps its id from being reused.
        held = self._executions.get(id(execution))
        if held is None:
            held = execution, Counter[str]()
            self._executions.put(id(execution), held, 0)
        counts: Counter[str] = held[1]
        counts[call] += 1
        return counts[call]

    def _approved_digest(self, call: ToolCall, task: object) -> str | Result:
        if task is None:
            return call.decline("There is no way to ask for approval outside a graph's run.")
        identity = call.identity(call.place)
        question = self._approvals.waiting(call, task)
        was_shown = question is not None and question.call == identity
        if question is None or not was_shown:
            asked = self._approvals.ask(call, task)
            if isinstance(asked, Result):
                return asked
            question = asked
        if question.call != identity:
            # Within a task, answers go to whichever thread asks first, so only one call may ask.
            return call.decline("Only one change in a step can be reviewed. Repeat this call.")
        answer = _verdict(interrupt(_review_request(call, question)))
        if not was_shown:
            # There was an answer already, so it is to a question that is no longer kept.
            self._approvals.forget(call, task)
            return call.decline(NO_LONGER_WAITING)
        if answer is True:
            return question.digest
        return call.decline(answer if isinstance(answer, str) else None)


def _review_request(call: ToolCall, question: Question) -> dict[str, Any]:
    """In the shape of LangChain's `HITLRequest`, which its review interfaces display."""
    return {
        "action_requests": [
            {"name": call.name, "args": call.arguments, "description": question.text}
        ],
        "review_configs": [{"action_name": call.name, "allowed_decisions": ["approve", "reject"]}],
    }


def _verdict(answer: object) -> object:
    """A `HITLResponse` as `Toolkit(approve=)` would answer, which is accepted too."""
    match answer:
        case {"decisions": [{"type": "approve"}]}:
            return True
        case {"decisions": [{"type": "reject", "message": message}]}:
            return str(message or "")
    return answer
