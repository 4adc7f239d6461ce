"""`Handle`: a submitted request as the host sees it. It lives on the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from vfs_actions.tasks.messages import Outcome, Request, Signal
from vfs_actions.tasks.work import Work
from vfs_core import ConflictError

if TYPE_CHECKING:
    from vfs_actions.tasks.backend import AgentBackend

#: What became of asking. None of them says that the work has stopped.
Cancellation: TypeAlias = Literal["requested", "unsupported", "too_late", "timed_out", "failed"]


class Handle:
    """`await handle` gives the `Outcome`. Giving up on that wait does nothing to the request."""

    def __init__(self, backend: AgentBackend, work: Work, digest: str) -> None:
        self.request: Request = work.request
        #: `None` until the request has ended. It never changes afterwards.
        self.outcome: Outcome | None = None
        self._backend = backend
        self._work = work
        self._digest = digest
        self._successor: Handle | None = None
        self._settled = asyncio.Event()

    async def result(self) -> Outcome:
        await self._settled.wait()
        assert self.outcome is not None
        return self.outcome

    def __await__(self) -> Generator[Any, None, Outcome]:
        return self.result().__await__()

    async def cancel(self) -> Cancellation:
        """Ask the agent to stop. Only an outcome whose status is `cancelled` confirms it."""
        return await self._backend._cancel(self)

    def send(self, signal: Signal) -> None:
        """Give a further signal to an agent that is still `working`. Thread-safe."""
        if self._work.instance.ended.is_set():
            raise ConflictError("this request has ended")
        self._work.instance.send(signal)

    def __repr__(self) -> str:
        status = "open" if self.outcome is None else self.outcome.status
        return f"<Handle {self.request.request_id!r} {status}>"
