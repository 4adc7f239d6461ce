"""What only the async interface has to get right: the loop, the threads and cancellation."""

import asyncio
import contextvars
import io
import itertools
import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import wraps

import pytest

from tests.stores.proxy import relay
from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    AlreadyExistsError,
    AlreadyRecordedError,
    ConfigError,
    Filesystem,
    LimitError,
    MemoryAdapter,
    StorageError,
    aio,
    open_filesystem,
)
from vfs_core._support.threads import SLOTS

MIB = 2**20


def on_a_loop(test):
    @wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 60))

    return run


class Watched(MemoryAdapter):
    """A store that keeps its readers, notes who calls it, and can be held up."""

    def __init__(self):
        super().__init__()
        self.readers, self.threads = [], set()
        self.entered, self.may_go = threading.Event(), threading.Event()
        self.may_go.set()

    def hold(self):
        self.entered.clear()
        self.may_go.clear()

    def _pass(self):
        self.threads.add(threading.current_thread())
        self.entered.set()
        assert self.may_go.wait(30)

    def stat(self, path):
        self.threads.add(threading.current_thread())
        return super().stat(path)

    def read(self, *arguments):
        self._pass()
        return super().read(*arguments)

    def open(self, path):
        self._pass()
        entry, reader = super().open(path)
        self.readers.append(reader)
        return entry, reader

    def write(self, *arguments):
        self._pass()
        return super().write(*arguments)


@pytest.fixture
def store():
    watched = Watched()
    yield watched
    watched.may_go.set()


@pytest.fixture
def afs(store):
    return Filesystem(store).aio


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


async def cancelled(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def once(chunk):
    yield chunk


@on_a_loop
async def test_views_drafts_and_recordings_are_async_and_never_run_on_the_loop(afs, store):
    await afs.write("d/a", "1")
    first = await afs.commit()
    scope = (await afs.scoped("d")).restricted(hide=["x"]).with_quota(max_files=9)
    async with scope.recording("both", key="k") as tracked, scope.draft() as draft:
        await draft.write("a", "2")
        assert [change.path for change in await draft.changes()] == ["a"]
        assert await draft.apply(into=tracked) == tracked.undo_id
        assert await tracked.paths == ("a",)
        tracked.set_result(7)
        await draft.write("dropped", "")
    assert await draft.changes() == []
    with pytest.raises(AlreadyRecordedError) as again:
        async with scope.recording("both", key="k"):
            pass
    with pytest.raises(AccessDeniedError):
        await afs.read_only().delete("d/a")
    past = await afs.at(first)
    assert (again.value.result, await afs.read("d/a"), await past.read("d/a")) == (7, b"2", b"1")
    await scope.undo(tracked.undo_id)
    await scope.private("notes").write("n", "")
    assert [entry.path async for entry in afs.glob("**/a")] == ["d/a"]
    assert await afs.diff() == []
    assert threading.current_thread() not in store.threads
    assert isinstance(afs.sync.draft().aio, aio.AsyncDraft)


@on_a_loop
async def test_streams_come_from_async_iterables_and_files(afs):
    async def reusing():
        buffer = bytearray(1)
        for buffer[0] in b"abc":
            yield buffer

    socket = asyncio.StreamReader()
    socket.feed_data(b"x" * (3 * MIB))
    socket.feed_eof()
    await afs.write_stream("reused", reusing())
    await afs.write_stream("one long line", socket)
    await afs.write_stream("copy", afs.read_stream("one long line", chunk_size=1000))
    assert await afs.read("reused") == b"abc"
    assert await afs.read("copy") == b"x" * (3 * MIB)
    with pytest.raises(ConfigError):
        await afs.write_stream("bad", once(5))


@on_a_loop
async def test_a_refused_stream_is_left_unread_and_an_endless_one_is_closed(open_store):
    afs = open_store("local").aio
    await afs.write("a", "")
    source = once(b"kept")
    with pytest.raises(AlreadyExistsError):
        await afs.write_stream("a", source, overwrite=False)
    assert (await afs.write_stream("b", source)).size == 4

    async def endless():
        while True:
            yield b"x"

    source = endless()
    with pytest.raises(LimitError):
        await afs.write_stream("c", source, max_bytes=10)
    assert source.ag_frame is None


@on_a_loop
async def test_more_streams_than_threads_can_each_wait_for_other_calls(afs):
    await afs.write("source", "data")
    everyone = asyncio.Barrier(3 * SLOTS)

    async def source():
        await everyone.wait()
        yield await afs.read("source")

    entries = await asyncio.gather(*(afs.write_stream(f"{n}", source()) for n in range(3 * SLOTS)))
    assert {entry.size for entry in entries} == {4}


@on_a_loop
async def test_writers_queued_on_a_streams_lock_do_not_starve_its_source(afs):
    limited = afs.with_quota(max_bytes=MIB)
    await afs.write("source", "data")
    rivals = []

    async def source():
        rivals.extend(asyncio.create_task(limited.write("a", "rival")) for _ in range(SLOTS))
        await asyncio.sleep(0)
        yield await afs.read("source")

    assert (await limited.write_stream("a", source())).size == 4
    await asyncio.gather(*rivals)


@on_a_loop
async def test_recordings_waiting_for_a_key_do_not_starve_its_holder(afs):
    async def send():
        async with afs.recording("send", key="once") as tracked:
            await asyncio.sleep(0.01)
            await tracked.append("log", "x")

    ends = await asyncio.gather(*(send() for _ in range(SLOTS + 2)), return_exceptions=True)
    assert {type(end) for end in ends} == {type(None), AlreadyRecordedError}
    assert await afs.read("log") == b"x"


@on_a_loop
async def test_update_takes_plain_and_async_functions_in_the_callers_context(afs):
    step = contextvars.ContextVar("step")
    step.set(1)

    def add(old):
        return str(int(old) + step.get())

    async def add_later(old):
        await afs.exists("n")
        return add(old)

    await asyncio.gather(*(afs.update("n", fn, default="0") for fn in (add, add_later) * 10))
    assert await afs.read("n") == b"20"


@on_a_loop
async def test_200_s3_calls_run_many_at_once_while_the_loop_goes_on(open_proxied):
    fs, proxy = open_proxied("minio")
    fs.write("a", "data")
    arrived, may_go = [], threading.Event()

    def held(exchange):
        arrived.append(exchange)
        may_go.wait(30)
        relay(exchange)

    proxy.inject(held, times=200)
    reads = asyncio.gather(*(fs.aio.read("a") for _ in range(200)))
    # No request is answered until the loop, and its own executor, have shown that they run.
    await until(lambda: len(arrived) >= SLOTS)
    await asyncio.to_thread(may_go.set)
    assert await reads == [b"data"] * 200


@pytest.mark.parametrize("kind", ["local", "memory", "minio"])
@pytest.mark.parametrize("is_async", [True, False])
@on_a_loop
async def test_a_cancelled_stream_publishes_nothing(open_store, kind, is_async):
    fs = open_store(kind)
    fs.write("a", "old")
    is_midway, may_end = threading.Event(), threading.Event()

    def blocking():
        yield bytes(9 * MIB)
        is_midway.set()
        may_end.wait(30)

    async def awaited():
        yield bytes(9 * MIB)
        is_midway.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(fs.aio.write_stream("a", awaited() if is_async else blocking()))
    await until(is_midway.is_set)
    asyncio.get_running_loop().call_later(0.01, may_end.set)
    await cancelled(task)
    assert contents(fs) == {"a": b"old"}


@on_a_loop
async def test_a_cancelled_change_has_ended_or_never_starts(afs, store):
    store.hold()
    tasks = [asyncio.create_task(afs.write(f"{n}", "x")) for n in range(SLOTS + 1)]
    await until(lambda: len(store.threads) == SLOTS)
    await cancelled(tasks.pop())
    for _ in range(3):
        tasks[0].cancel()
        await asyncio.sleep(0.001)
    assert not tasks[0].done()
    store.may_go.set()
    await asyncio.wait(tasks)
    assert tasks[0].cancelled()
    assert set(contents(afs.sync)) == {f"{n}" for n in range(SLOTS)}


@on_a_loop
async def test_a_cancelled_read_returns_at_once_and_its_reader_is_closed(afs, store):
    await afs.write("a", bytes(3 * MIB))
    for count, start in enumerate((lambda: afs.open("a"), lambda: anext(afs.read_stream("a"))), 1):
        store.hold()
        task = asyncio.ensure_future(start())
        await until(store.entered.is_set)
        await cancelled(task)
        store.may_go.set()
        await until(lambda n=count: len(store.readers) == n and store.readers[-1].closed)


@on_a_loop
async def test_a_stream_that_is_closed_or_dropped_closes_its_reader(afs, store):
    await afs.write("a", bytes(3 * MIB))
    async with aclosing(afs.read_stream("a")) as chunks:
        await anext(chunks)
        assert not store.readers[0].closed
    assert store.readers[0].closed
    async for _ in afs.read_stream("a"):
        break
    await until(lambda: store.readers[1].closed)


@on_a_loop
async def test_cancelling_at_any_step_leaves_all_of_a_recording_or_none(afs):
    async def work(key):
        async with afs.recording("work", key=key) as tracked:
            await tracked.write("a", key)
            async with tracked.open("b", "w") as file:
                await file.write(key)
            await tracked.write_stream("c", once(key))

    await work("first")
    for steps in itertools.count():
        task = asyncio.create_task(work(key := f"key {steps}"))
        for _ in range(steps):
            await asyncio.sleep(0.0001)
        while not task.done():
            task.cancel()
            await asyncio.sleep(0)
        found = contents(afs.sync)
        assert len(found) == 3 and len(set(found.values())) == 1
        # A recording left open would hold its key.
        if found["a"] != key.encode():
            await work(key)
        if not task.cancelled():
            break
    assert await afs.recover() == []


@on_a_loop
async def test_a_writer_publishes_nothing_once_cancelled(afs, store):
    async def closing_in_finally():
        file = await afs.open("a", "w")
        try:
            await file.write("half")
            started.set()
            await asyncio.Event().wait()
        finally:
            await file.close()
            note = await afs.open("note", "w")
            await note.write("cancelled")
            await note.close()

    started = asyncio.Event()
    task = asyncio.create_task(closing_in_finally())
    await started.wait()
    await cancelled(task)
    with pytest.raises(StorageError, match="nothing was published"):
        async with afs.open("b", "wb") as file:
            task = asyncio.create_task(file.write(bytes(MIB)))
            await asyncio.sleep(0)
            await cancelled(task)
    with pytest.raises(UnicodeEncodeError):
        async with afs.open("c", "w", encoding="ascii") as file:
            await file.write("\u00e9")
    assert contents(afs.sync) == {"note": b"cancelled"}


@on_a_loop
async def test_lines_mix_with_reads_and_seeks(afs):
    lines = [b"line %d\n" % n for n in range(30_000)]
    async with afs.open("a", "wb") as writer:
        for line in lines:
            await writer.write(line)
    assert writer.entry.size == sum(map(len, lines))
    async with afs.open("a") as reader:
        assert (await anext(reader), await reader.tell()) == (lines[0], 7)
        assert (await reader.read(9), await reader.readline()) == (b"line 1\nli", b"ne 2\n")
        assert await reader.seek(7, io.SEEK_CUR) == 28
        assert await anext(reader) + await reader.read() == b"".join(lines[4:])
        await reader.seek(0)
        assert await reader.readlines() == lines
    with pytest.raises(ValueError, match="closed"):
        await reader.read()


@on_a_loop
async def test_a_listing_is_lazy_and_gives_what_came_before_an_error(afs):
    await afs.write_many({f"{n:04}/f": "" for n in range(500)})
    asked, seen = [], []

    def descend(path):
        asked.append(path)
        return path < "0400" or 1 / 0

    with pytest.raises(ZeroDivisionError):
        async for entry in afs.list_contents(recursive=True, descend=descend):
            assert seen or len(asked) < 100
            seen.append(entry.path)
    assert "0399/f" in seen


@on_a_loop
async def test_transfers_report_on_the_loop_and_stop_when_cancelled(afs, tmp_path):
    await afs.write_many({f"d/{n}": "x" for n in range(2000)})
    disk, threads = await aio.open_filesystem(tmp_path, durable=False), set()

    async def stall(progress):
        threads.add(threading.current_thread())
        await asyncio.Event().wait()

    task = asyncio.create_task(aio.mirror(afs, disk, progress=stall))
    await until(lambda: threads)
    await cancelled(task)
    assert threads == {threading.current_thread()}
    left = 2000 - (await disk.usage()).files
    assert 0 < left == len(await aio.mirror(afs, disk.sync, dry_run=True))
    both = await aio.mount({"disk": disk, "memory": afs.sync})
    await aio.copy_between_filesystems(both, "memory/d/7", disk, "seven")
    assert await both.read("disk/seven") == b"x"


def append_on_a_new_loop(afs):
    async def main():
        await asyncio.gather(*(afs.append("log", "x") for _ in range(5)))

    asyncio.run(main())


def test_one_filesystem_serves_many_loops_and_survives_fork_and_pickle(tmp_path):
    afs = open_filesystem(tmp_path, durable=False).aio
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(append_on_a_new_loop, [afs, afs, pickle.loads(pickle.dumps(afs))]))
    child = multiprocessing.get_context("fork").Process(target=append_on_a_new_loop, args=(afs,))
    child.start()
    child.join(30)
    child.kill()
    assert afs.sync.read("log") == b"x" * 20


def test_a_loop_that_ends_mid_stream_publishes_nothing(afs):
    async def main():
        async def source():
            yield bytes(MIB)
            started.set()
            await asyncio.Event().wait()

        started = asyncio.Event()
        task = asyncio.create_task(afs.write_stream("a", source()))
        await started.wait()
        return task

    assert asyncio.run(main()).cancelled()
    assert contents(afs.sync) == {}
