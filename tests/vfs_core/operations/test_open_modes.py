"""`open` in the modes that keep a file's content: "a" and "r+"."""

import asyncio
import io
import logging
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vfs_core import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    IsDirectoryError,
    LimitError,
    NotFoundError,
    UnsupportedError,
    open_filesystem,
)

OPENERS = {
    "filesystem": lambda fs: fs.open,
    "bridge": lambda fs: fs.as_fsspec().open,
    "path": lambda fs: lambda path, *mode, **text: (fs.as_path() / path).open(*mode, **text),
}
STEPS = st.one_of(
    st.tuples(st.sampled_from(["read", "readline", "seek", "truncate"]), st.integers(0, 12)),
    st.tuples(st.just("write"), st.sampled_from(["", "x", "new\nline"])),
    st.tuples(st.sampled_from(["read", "readlines", "tell"])),
)


@pytest.fixture
def memory():
    return open_filesystem("memory://")


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("mode", ["r+", "r+b"])
@settings(max_examples=25)
@given(steps=st.lists(STEPS, max_size=8))
def test_r_plus_acts_as_the_built_in_does(tmp_path_factory, opener, mode, steps):
    fs, real = open_filesystem("memory://"), tmp_path_factory.getbasetemp() / "edited"
    fs.write("a", b"one\r\ntwo\n")
    real.write_bytes(fs.read("a"))
    buffering = 0 if "b" in mode else -1
    with OPENERS[opener](fs)("a", mode) as ours, open(real, mode, buffering) as theirs:
        assert ours.mode == theirs.mode
        for name, *values in steps:
            values = [values[0].encode()] if name == "write" and "b" in mode else values
            assert getattr(ours, name)(*values) == getattr(theirs, name)(*values)
            ours.flush(), theirs.flush()
        assert fs.read("a") == b"one\r\ntwo\n"
    assert fs.read("a") == real.read_bytes()


@pytest.mark.parametrize("opener", OPENERS)
def test_a_write_made_meanwhile_is_never_lost(fs, opener):
    opened = OPENERS[opener](fs)
    with opened("log", "a") as file:
        file.write("ours\n")
        fs.write("log", "theirs\n", metadata={"by": "them"}, content_type="text/x-log")
    with pytest.raises(ConflictError), opened("log", "r+") as file:
        file.write("OURS")
        fs.append("log", "more\n")
    with opened("log", "r+") as file:
        assert file.readline() == "theirs\n"
        fs.append("log", "last\n")
    with opened("log", "r+b") as file:
        file.write(b"T")
    for mode in ("a", "r+"):
        with pytest.raises(KeyError), opened("log", mode) as file:
            file.write("half")
            raise KeyError
    entry, data = fs.read_with_entry("log")
    assert data == b"Theirs\nours\nmore\nlast\n"
    assert (entry.metadata, entry.content_type) == ({"by": "them"}, "text/x-log")


def test_large_changes_race_in_bounded_memory(open_store):
    fs, size = open_store("local", durable=False), 2**20

    def add(letter):
        with fs.open("big", "ab") as file:
            file.writelines(letter * size for _ in range(9))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(add, [b"a", b"b", b"c"]))
    tracemalloc.start()
    try:
        add(b"d")
        with fs.open("big", "r+b") as file:
            file.seek(0, io.SEEK_END)
            file.write(b"!")
        assert tracemalloc.get_traced_memory()[1] < 16 * size
    finally:
        tracemalloc.stop()
    parts = [(part[0], part.count(part[0])) for part in fs.read_stream("big", chunk_size=9 * size)]
    assert sorted(parts) == [(ord("!"), 1), *((letter, 9 * size) for letter in b"abcd")]


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_a_byte_order_mark_is_written_once(memory, opener, encoding):
    for text in "ab":
        with OPENERS[opener](memory)("a", "a", encoding=encoding) as file:
            file.write(text)
    assert memory.read("a") == "ab".encode(encoding)


def test_a_zip_gains_a_member_and_undo_takes_it_out(memory):
    with memory.open("a.zip", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("one", "1")
    with (
        memory.recording("add") as tracked,
        tracked.open("a.zip", "r+b") as file,
        zipfile.ZipFile(file, "a") as archive,
    ):
        archive.writestr("two", "2")
    assert zipfile.ZipFile(memory.open("a.zip")).namelist() == ["one", "two"]
    memory.undo(tracked.undo_id)
    assert zipfile.ZipFile(memory.open("a.zip")).namelist() == ["one"]


@pytest.mark.parametrize("mode", ["ab", "r+b"])
def test_refusals_change_nothing(memory, mode):
    memory.write("d/a", "1")
    for error, attempt in [
        (AccessDeniedError, lambda: memory.read_only().open("d/a", mode)),
        (AccessDeniedError, lambda: memory.restricted(protect=["a"]).open("d/a", mode)),
        (IsDirectoryError, lambda: memory.open("d", mode)),
        (ConfigError, lambda: memory.open("d/a", mode, visibility="public")),
        (ConfigError, lambda: memory.open("d/a", mode + "t")),
        (NotFoundError, lambda: memory.open("missing", "r+")),
        (ConflictError, lambda: memory.open("d/a", "r+", if_version="old")),
        (ConfigError, lambda: memory.open("d/a", "a", if_version="old")),
        (UnsupportedError, lambda: memory.open("d/a", "ab").seek(0)),
        (UnsupportedError, lambda: memory.open("d/a", "ab").truncate(0)),
    ]:
        with pytest.raises(error):
            attempt()
    with pytest.raises(LimitError), memory.with_quota(max_bytes=5).open("d/a", mode) as file:
        file.write(b"123456")
    assert memory.read("d/a") == b"1"


def test_both_modes_are_async_too(memory):
    async def change():
        async with memory.aio.open("a", "a", metadata={"by": "us"}) as file:
            await file.write("one\ntwo\nthree\n")
        async with memory.aio.open("a", "r+b") as file:
            await file.write(b"O")
            assert (await file.read(1), await file.readline()) == (b"n", b"e\n")
            assert [line async for line in file] == [b"two\n", b"three\n"]
            await file.truncate(8)
        return file.entry

    assert asyncio.run(change()).metadata == {"by": "us"}
    assert memory.read("a") == b"One\ntwo\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_logger_saves_each_line_without_closing(memory, encoding):
    logger = logging.Logger("app")
    logger.addHandler(logging.StreamHandler(file := memory.open("log", "a", encoding=encoding)))
    logger.error("one")
    logger.error("two")
    assert memory.read("log") == "one\ntwo\n".encode(encoding)
    file.write("unfinished")
    file.discard()
    with pytest.raises(KeyError), memory.open("log", "a") as file:
        print("half", file=file, flush=True)
        raise KeyError
    assert memory.read("log") == "one\ntwo\n".encode(encoding)


def test_a_refused_flush_keeps_its_bytes_and_adding_nothing_changes_nothing(memory):
    limited = memory.with_quota(max_bytes=4)
    limited.write("other", "123")
    file = limited.open("log", "ab")
    file.write(b"ab")
    with pytest.raises(LimitError):
        file.flush()
    limited.delete("other")
    file.write(b"c")
    file.flush()
    saved = memory.stat("log")
    file.close()
    memory.open("log", "a").close()
    assert memory.read("log") == b"abc"
    assert memory.stat("log").version == file.entry.version == saved.version


def test_a_long_append_keeps_the_file_that_another_program_has_open(tmp_path):
    fs, long = open_filesystem(tmp_path, durable=False), bytes(9 * 2**20)

    def add(to):
        with to.open("log", "ab") as file:
            file.write(long)

    with open(tmp_path / "log", "ab", buffering=0) as theirs:
        add(fs)
        with fs.recording("more") as tracked:
            add(tracked)
        fs.undo(tracked.undo_id)
        with fs.draft() as draft:
            add(draft)
            assert draft.read("log") == long * 2
        theirs.write(b"theirs")
    assert fs.read("log") == long + b"theirs"
