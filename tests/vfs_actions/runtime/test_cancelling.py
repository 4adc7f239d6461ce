"""`arun` treats a cancellation as `fs.aio` does."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.stores.trees import contents
from vfs_actions import ActionContext, Input, RunningContext, Toolkit, action
from vfs_actions.definition import runs
from vfs_core import open_filesystem
from vfs_core._support.threads import SLOTS


class Held:
    """An action that stops until it is released, and then writes if it may."""

    def __init__(self, mutates=True):
        self.started, self.released = threading.Event(), threading.Event()

        @action(mutates=mutates)
        def held(params: Input, context: RunningContext) -> str:
            """Wait, then write."""
            self.started.set()
            assert self.released.wait(60)
            context.note_version("seen", "1")
            if mutates:
                context.fs.write("late", "1")
            return "Done."

        self.action = held

    async def cancel(self, awaitable):
        """Cancel `awaitable` while the action runs, and release the action a moment later."""
        task = asyncio.ensure_future(awaitable)
        assert await asyncio.to_thread(self.started.wait, 60)
        task.cancel()
        asyncio.get_running_loop().call_later(0.05, self.released.set)
        with pytest.raises(asyncio.CancelledError):
            await task


@pytest.fixture
def fs():
    return open_filesystem("memory://")


def test_a_change_has_ended_when_its_cancellation_arrives(fs, toolkit, context):
    async def main():
        held = Held()
        await held.cancel(toolkit.arun(held.action, {}, context))
        assert fs.exists("late")
        assert toolkit.undo_all(context).data["paths"] == ["late"]

    asyncio.run(main())
    assert contents(fs) == {}


def test_a_change_that_is_cancelled_in_its_preview_never_lands(fs, context):
    held = Held()
    asyncio.run(held.cancel(Toolkit(approve=lambda preview: True).arun(held.action, {}, context)))
    assert contents(fs) == {}


def test_undo_all_fails_rather_than_miss_a_change_that_does_not_end(toolkit, context, monkeypatch):
    monkeypatch.setattr(runs, "_WAIT_SECONDS", 0)
    held = Held()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(toolkit.run, held.action, {}, context)
        assert held.started.wait(60)
        own, other = toolkit.undo_all(context), toolkit.undo_all(ActionContext(context.fs))
        held.released.set()
    assert own.error.code == "conflict" and other.ok


def test_a_read_is_not_waited_for_and_does_not_count_as_seen(context):
    held, ended = Held(mutates=False), threading.Event()
    toolkit = Toolkit(on_event=lambda event: ended.set())

    async def main():
        reading = asyncio.ensure_future(toolkit.arun(held.action, {}, context))
        assert await asyncio.to_thread(held.started.wait, 60)
        reading.cancel()
        await asyncio.wait([reading])
        held.released.set()

    asyncio.run(main())
    assert ended.wait(60) and context.versions == {}


def test_actions_that_fill_the_pool_can_still_wait_for_calls_of_their_own(fs, toolkit):
    all_running = threading.Barrier(SLOTS)

    @action()
    def outer(params: Input, context: RunningContext) -> str:
        """Make an async call."""
        all_running.wait(60)
        inner = toolkit.arun("file_exists", {"path": "a"}, context)
        return asyncio.run_coroutine_threadsafe(inner, context.deps).result(60).text

    async def main():
        context = ActionContext(fs, deps=asyncio.get_running_loop())
        return await asyncio.gather(*(toolkit.arun(outer, {}, context) for _ in range(SLOTS)))

    assert {result.text for result in asyncio.run(main())} == {"No."}
