"""An agent that a test can hold at any point of a request."""

import asyncio
import functools
import threading
from collections import defaultdict

from tests.stores.meddling import Meddling
from vfs_actions import ActionContext, ActionError, Input, Output, Toolkit, action
from vfs_actions.tasks import Agent, AgentBackend, AgentContext, Report, Signal, stop
from vfs_core import Filesystem

#: Reached only when a test is about to fail.
PATIENCE = 20


def on_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), 120))

    return run


class Pause:
    """Calling it holds a thread until the test lets that go on."""

    def __init__(self):
        self.arrived = threading.Event()
        self._released = threading.Event()

    def __call__(self):
        self.arrived.set()
        assert self._released.wait(PATIENCE)

    async def reached(self):
        assert await asyncio.to_thread(self.arrived.wait, PATIENCE)

    def release(self):
        self._released.set()


class Named(Input):
    input: str


class Filed(Output):
    name: str


@action(mutates=True)
def file_note(params: Named, context: AgentContext) -> Filed:
    """Write the file that the input names, and wait there if the test says so."""
    desk, name = context.deps, params.input
    desk.ran.append(name)
    context.fs.write(name, context.request.request_id)
    context.on_success(lambda: desk.effects.append(name))
    if name in desk.held:
        desk.held[name]()
    if name.startswith("bad"):
        raise ActionError("not_found", "No such order.")
    return Filed(text=f"Filed {name}.", name=name)


def cancel_signal(request):
    return Signal("cancel")


class Desk:
    """Used with `async with`, which ends by waiting for every thread of the backend."""

    def __init__(self, fs=None, *, toolkit=None, routes=None, context=None, **options):
        self.store = Meddling()
        self.fs = Filesystem(self.store) if fs is None else fs
        self.ran, self.effects, self.events = [], [], []
        self.held = defaultdict(Pause)
        self.context = ActionContext(self.fs, deps=self, **context or {})
        self.toolkit = Toolkit(on_event=self._on_event, **toolkit or {})
        routes = {"vfs.request": file_note, "cancel": stop} | (routes or {})
        state = {"state": options.pop("state")} if "state" in options else {}
        agent = Agent("desk", routes, toolkit=self.toolkit, **state)
        self.backend = AgentBackend(agent, self.context, **{"result": Report.of} | options)

    def _on_event(self, event):
        self.events.append(event)
        if event.action == "apply_request" and ("sealed", event.request_id) in self.held:
            self.held["sealed", event.request_id]()

    async def working_on(self, name, **options):
        """Submit, and return once the file is in the draft and the action is held."""
        pause = self.held[name]
        handle = self.backend.submit(name, **options)
        await pause.reached()
        return handle

    def hold_write_of(self, name):
        pause = self.held["writing", name]
        self.store.before("write", name, pause)
        return pause

    def correct(self, handle, name, **options):
        task_id, revision = handle.request.task_id, handle.request.task_revision
        return self.backend.submit(name, task_id=task_id, task_revision=revision + 1, **options)

    def files(self):
        return [entry.path for entry in self.fs.list_contents(recursive=True)]

    async def __aenter__(self):
        self._threads = set(threading.enumerate())
        return self

    async def __aexit__(self, *exception):
        self.uncertain = await self.backend.close()
        for pause in list(self.held.values()):
            pause.release()
        for thread in set(threading.enumerate()) - self._threads:
            if thread.name.startswith(("vfs-request", "vfs-cancel")):
                await asyncio.to_thread(thread.join, PATIENCE)
                assert not thread.is_alive()
