"""`aio` has the whole API, with the same signatures, and passes the conformance suite."""

import asyncio
import inspect
import threading
from collections.abc import Iterator
from typing import get_overloads

import pytest

import vfs_core
from vfs_core import Draft, Filesystem, Recording, aio
from vfs_core.testing import FilesystemConformance

#: The parameters that take more in `aio`.
WIDER = {"chunks", "fn", "into", "src_fs", "dst_fs", "history", "mounts"}
BLOCKING_ONLY = {"aio", "as_fsspec", "as_path"}


def public(kind):
    return {name for name in dir(kind) if not name.startswith("_")}


def parameters(function):
    return [
        (each.name, each.kind, each.default, each.name in WIDER or each.annotation)
        for each in inspect.signature(function).parameters.values()
    ]


@pytest.mark.parametrize(
    ("blocking", "awaited"),
    [(Filesystem, aio.AsyncFilesystem), (Draft, aio.AsyncDraft), (Recording, aio.AsyncRecording)],
)
def test_every_method_is_there_with_the_same_parameters(blocking, awaited):
    assert public(awaited) == public(blocking) - BLOCKING_ONLY
    for name in public(awaited) - {"undo_id", "paths", "name"}:
        pair = getattr(blocking, name), getattr(awaited, name)
        ours, theirs = ([parameters(f) for f in get_overloads(m) or [m]] for m in pair)
        assert ours == theirs, name


def test_every_function_on_filesystems_is_there_with_the_same_parameters():
    functions = [
        value
        for value in vars(vfs_core).values()
        if inspect.isfunction(value) and value.__module__ == "vfs_core.functions"
    ]
    assert len(functions) >= 4
    for function in functions:
        assert parameters(getattr(aio, function.__name__)) == parameters(function)


@pytest.fixture(scope="module")
def wait():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    async def awaiting(awaitable):
        return await awaitable

    def wait(awaitable):
        return asyncio.run_coroutine_threadsafe(awaiting(awaitable), loop).result()

    yield wait
    wait(loop.shutdown_asyncgens())
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


async def trickled(chunks):
    # Some of the suite's generators call the filesystem, which would block the loop.
    while (chunk := await asyncio.to_thread(next, chunks, None)) is not None:
        yield chunk


class Blocking:
    """Any object of `aio`, with each `await` waited for."""

    def __init__(self, inner, wait):
        self._inner, self._wait = inner, wait

    def _settled(self, result):
        if inspect.isawaitable(result):
            result = self._wait(result)
        if inspect.isasyncgen(result):
            # A blocking listing raises when it is called, and an async one at its first item.
            first = self._wait(anext(result, None))
            return self._rest(first, result)
        is_async = hasattr(result, "__aenter__")
        return Blocking(result, self._wait) if is_async else result

    def _rest(self, item, items):
        while item is not None:
            yield item
            item = self._wait(anext(items, None))

    def __getattr__(self, name):
        found = getattr(self._inner, name)
        if not callable(found):
            return found
        return lambda *arguments, **options: self._settled(found(*arguments, **options))

    def write_stream(self, path, chunks, **options):
        is_chunks = isinstance(chunks, Iterator) and not hasattr(chunks, "read")
        source = trickled(chunks) if is_chunks else chunks
        return self._wait(self._inner.write_stream(path, source, **options))

    def seekable(self):
        return True

    def __iter__(self):
        return self._rest(self._wait(anext(self._inner, None)), self._inner)

    def __enter__(self):
        return self._settled(self._inner.__aenter__())

    def __exit__(self, *exception):
        return self._wait(self._inner.__aexit__(*exception))


class TestLocal(FilesystemConformance):
    forks = False  # The event loop's thread does not survive.

    @pytest.fixture
    def fs(self, open_store, wait):
        return Blocking(open_store("local", durable=False).aio, wait)
