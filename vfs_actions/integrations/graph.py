"""Calls made inside a LangGraph run, which is where LangChain's and deepagents' tools execute."""

from __future__ import annotations

from collections import Counter
from typing import Any

from langgraph.runtime import ExecutionInfo, get_runtime
from langgraph.types import interrupt

from vfs_actions.definition.action import Action
from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.policy import LruCache
from vfs_actions.definition.results import Result
from vfs_actions.integrations.approvals import NO_LONGER_WAITING, Approvals, Question, StoredPause
from vfs_actions.integrations.binding import CACHE_BYTES, Binding, ContextSource, identity
from vfs_actions.runtime.call import Call, Pause
from vfs_actions.runtime.toolkit import Toolkit


class GraphCalls:
    """Runs actions with the graph's context. Changes are idempotent, and approved by interrupt."""

    def __init__(self, toolkit: Toolkit, context: ContextSource, approval: bool) -> None:
        self._binding = Binding(toolkit, context, approval)
        self._approvals = Approvals()
        self._executions = LruCache(CACHE_BYTES)

    def run(self, action: str | Action, arguments: Any, call_id: str | None = None) -> Result:
        call, pause = self._call(action, arguments, call_id)
        return call.run(pause=pause)

    async def arun(
        self, action: str | Action, arguments: Any, call_id: str | None = None
    ) -> Result:
        call, pause = self._call(action, arguments, call_id)
        return await call.arun(pause=pause)

    def context(self) -> ActionContext:
        return self._binding.context((runtime := _runtime()) and runtime.context)

    def _call(
        self, action: str | Action, arguments: Any, call_id: str | None
    ) -> tuple[Call, Pause | None]:
        runtime = _runtime()
        call = self._binding.call(action, arguments, runtime and runtime.context)
        if not call.mutates:
            return call, None
        task = place = None
        if execution := runtime and runtime.execution_info:
            # These ids differ at every step of a run, and repeat when that step is resumed.
            task = execution.thread_id, execution.checkpoint_id, execution.task_id
            place = task, call_id, self._occurrence(execution, identity(call, call_id))
        self._binding.act_once(call, place)
        if not self._binding.approval:
            return call, None
        return call, _Interrupt(self._approvals, call, task, place)

    def _occurrence(self, execution: ExecutionInfo, call: str) -> int:
        """Count identical calls, which a node may make on purpose. A retry restarts the count."""
        # Holding `execution` keeps its id from being reused.
        held = self._executions.get(id(execution))
        if held is None:
            held = execution, Counter[str]()
            self._executions.put(id(execution), held, 0)
        counts: Counter[str] = held[1]
        counts[call] += 1
        return counts[call]


def _runtime() -> Any:
    try:
        return get_runtime()
    except (RuntimeError, KeyError):
        return None


class _Interrupt(StoredPause):
    """Pauses with LangGraph's `interrupt`, which raises, and on resume returns the answer."""

    def __init__(self, approvals: Approvals, call: Call, task: object, place: object) -> None:
        super().__init__(approvals, call, task)
        self._is_in_graph = task is not None
        self.asker = identity(call, place)

    def show(self, question: Question) -> object:
        if question.call != self.asker:
            # Within a task, answers go to whichever thread asks first, so only one call may ask.
            return "Only one change in a step can be reviewed. Repeat this call."
        self._interrupt(question)
        # `interrupt` returned, so it already had an answer: one to a question that has expired.
        self.forget()
        return NO_LONGER_WAITING

    def resume(self) -> tuple[object, str | None] | None:
        if not self._is_in_graph:
            return "There is no way to ask for approval outside a graph's run.", None
        question = self.waiting()
        if question is None or question.call != self.asker:
            return None
        return _plain_answer(self._interrupt(question)), question.digest

    def finish(self) -> None:
        """Keep the question: if the task is retried, it must find it again."""

    def _interrupt(self, question: Question) -> object:
        """Interrupt in the format of LangChain's `HITLRequest`, which its review UIs display."""
        name, arguments = self.call.name, self.call.arguments
        request = {"name": name, "args": arguments, "description": question.text}
        review = {"action_name": name, "allowed_decisions": ["approve", "reject"]}
        return interrupt({"action_requests": [request], "review_configs": [review]})


def _plain_answer(answer: object) -> object:
    """Convert a `HITLResponse` to `True` or a reason to decline. Pass other answers through."""
    match answer:
        case {"decisions": [{"type": "approve"}]}:
            return True
        case {"decisions": [{"type": "reject", "message": message}]}:
            return str(message or "")
    return answer
