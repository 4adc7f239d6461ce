"""`Agent`, the `Instance` of it that each request gets, and the context of its actions."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from queue import SimpleQueue
from types import MappingProxyType
from typing import Any

from pydantic import ValidationError

from vfs_actions.definition.action import Action, action
from vfs_actions.definition.models import Input
from vfs_actions.definition.running import RunningContext
from vfs_actions.definition.transaction import Transaction
from vfs_actions.runtime.toolkit import Toolkit, hosted
from vfs_actions.tasks.messages import AgentState, Request, Signal
from vfs_core import ConfigError, LimitError
from vfs_core._support import arguments

_MAX_WAITING_SIGNALS = 1000


class RequestInput(Input):
    """The default signal's data: the `input`, `request_id`, `task_id` and `task_revision`.

    An action can instead declare its own model, with only the fields that it needs.
    """

    input: Any = None
    request_id: str
    task_id: str
    task_revision: int


class Agent:
    """Declares which action handles each type of signal. It holds nothing of any request.

    Args:
        name: The `provider` of each outcome.
        routes: Maps a signal type to an action, or to the name of one that `toolkit` allows. By
            default, a request arrives as the signal `"vfs.request"`.
        state: The class of the state. Each request gets a fresh instance.
        toolkit: The rules that the actions run under. By default, `Toolkit()`.

    Raises:
        ConfigError: An argument is invalid, or a routed action is not allowed or writes history.
    """

    def __init__(
        self,
        name: str,
        routes: Mapping[str, str | Action],
        *,
        state: type[AgentState] = AgentState,
        toolkit: Toolkit | None = None,
    ) -> None:
        self.name = arguments.text("name", name)
        self.state = _checked_state(state)
        self.toolkit = Toolkit() if toolkit is None else hosted(toolkit)
        if not isinstance(routes, Mapping) or not routes:
            raise ConfigError("routes must be a mapping from signal types to actions")
        self.routes: Mapping[str, Action] = MappingProxyType(
            {arguments.text("a signal type", k): self._routable(to) for k, to in routes.items()}
        )
        self.mutates = any(routed.mutates for routed in self.routes.values())

    def _routable(self, target: str | Action) -> Action:
        selection = self.toolkit._selection
        name, routed = selection.find(selection.as_offered(target))
        if routed is None:
            raise ConfigError(f"the agent's toolkit does not allow an action {name!r}")
        if routed.writes_history:
            raise ConfigError(
                f"{name} cannot be routed to: what it writes to the history would end with the"
                " request's draft. Run it through the toolkit once the request has completed"
            )
        return routed

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"


def _checked_state(state: type[AgentState]) -> type[AgentState]:
    if not (isinstance(state, type) and issubclass(state, AgentState)):
        raise ConfigError("state must be a subclass of AgentState")
    try:
        status = state().status
    except ValidationError:
        raise ConfigError(f"every field of {state.__name__} needs a default") from None
    if status != "working":
        raise ConfigError(f"{state.__name__} must start with the status 'working'")
    return state


class Instance:
    """One request's agent state and signal queue. The state is frozen once `ended` is set."""

    def __init__(self, agent: Agent, request: Request) -> None:
        self.request = request
        self.state = agent.state()
        self.ended = threading.Event()
        #: `end` puts `None` here, to wake the request's thread.
        self.signals: SimpleQueue[Signal | None] = SimpleQueue()
        self._lock = threading.Lock()

    def send(self, signal: Signal) -> None:
        if not isinstance(signal, Signal):
            raise ConfigError("send takes a Signal")
        if self.signals.qsize() >= _MAX_WAITING_SIGNALS:
            raise LimitError(f"{_MAX_WAITING_SIGNALS:,} signals are already waiting for this agent")
        self.signals.put(signal)

    def state_with(self, fields: Mapping[str, Any]) -> AgentState:
        return self.state.model_validate({**vars(self.state), **fields})

    def advance(self, fields: Mapping[str, Any]) -> bool:
        """Update the state unless it has ended. Return whether this update made it terminal."""
        with self._lock:
            if self.ended.is_set():
                return False
            self.state = self.state_with(fields)
            if self.state.status == "working":
                return False
            self.end()
            return True

    def end(self) -> None:
        self.ended.set()
        self.signals.put(None)


@dataclass(slots=True)
class ActionEffects:
    """The state updates, signals and callbacks of one action. Filled in only if it succeeds."""

    fields: dict[str, Any] = field(default_factory=dict)
    signals: list[Signal] = field(default_factory=list)
    callbacks: list[Callable[[], object]] = field(default_factory=list)


class AgentContext(RunningContext):
    """The context of an action that runs for a request. It can change only the request's draft."""

    def __init__(
        self, instance: Instance, effects: ActionEffects, transaction: Transaction
    ) -> None:
        super().__init__(transaction)
        self._instance = instance
        self._effects = effects

    @property
    def request(self) -> Request:
        """The request that this action is working on."""
        return self._instance.request

    @property
    def state(self) -> Any:
        """The agent's state as it is now, without this action's own `update`."""
        return self._instance.state

    @property
    def ended(self) -> threading.Event:
        """Set once this action's work would be discarded. A long action should check it."""
        return self._instance.ended

    def update(self, **fields: Any) -> None:
        """Set `fields` of the state once this action has succeeded. They are validated at once.

        An action that succeeds completes the request, unless it sets `status` or sends a signal.
        """
        self._instance.state_with(fields)
        super().on_success(lambda: self._effects.fields.update(fields))

    def send(self, signal: Signal) -> None:
        """Run the action for `signal`, on the same draft, once this action has succeeded."""
        if not isinstance(signal, Signal):
            raise ConfigError("send takes a Signal")
        super().on_success(lambda: self._effects.signals.append(signal))

    def on_success(self, callback: Callable[[], object]) -> None:
        """Run `callback` once the whole request has completed and its files have landed."""
        super().on_success(lambda: self._effects.callbacks.append(callback))


@action(paged=False)
def stop(params: Input, context: RunningContext) -> str:
    """Agree to a cancellation."""
    if not isinstance(context, AgentContext):
        raise ConfigError("stop is for the routes of an Agent")
    context.update(status="cancelled")
    return "Cancelled."
