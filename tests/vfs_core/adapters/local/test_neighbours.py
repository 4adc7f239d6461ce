"""Sharing a folder with other programs, with a database in this process, and with Ctrl-C."""

import contextlib
import errno
import gc
import itertools
import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from vfs_core import (
    ConflictError,
    InvalidPathError,
    LocalAdapter,
    WriteOptions,
    open_filesystem,
)
from vfs_core.adapters.local import reader

MIB = 2**20


@pytest.fixture(params=["auto", "walk"])
def fs(request, tmp_path):
    return open_filesystem(tmp_path, durable=False, confinement=request.param)


def rewrite(path, *changes):
    with open(path, "r+b") as file:
        for offset, data in changes:
            file.seek(offset)
            file.write(data)


@pytest.mark.parametrize(
    ("read", "changed"),
    [(1, (5, b"x")), (6, (4 * MIB + 5, b"x" * 1024))],
    ids=["first chunk", "far in"],
)
def test_a_stream_notices_a_rewrite_that_keeps_the_end_and_adds_to_it(tmp_path, read, changed):
    fs = open_filesystem(tmp_path, durable=False)
    fs.write("a", bytes(8 * MIB))
    stream = fs.read_stream("a", chunk_size=MIB)
    list(itertools.islice(stream, read))
    rewrite(tmp_path / "a", changed, (7 * MIB, b"x"), (8 * MIB, b"longer"))
    with pytest.raises(ConflictError):
        list(stream)


def test_a_log_that_grows_at_every_step_is_read_in_linear_time(fs, tmp_path, monkeypatch):
    def pread(descriptor, length, offset, real=os.pread):
        log.write(b"line\n")
        lengths.append(length)
        return real(descriptor, length, offset)

    lengths = []
    fs.write("log", b"line\n" * 40_000)
    with open(tmp_path / "log", "ab", buffering=0) as log:
        monkeypatch.setattr(os, "pread", pread)
        for data in (b"".join(fs.read_stream("log", chunk_size=1000)), fs.read("log")):
            assert len(data) >= 200_000 and data == b"line\n" * (len(data) // 5)
    assert sum(lengths) < 12 * 200_000


@pytest.mark.parametrize("size", [1000, 300_000])
@pytest.mark.parametrize("longer", [0, 10])
def test_a_read_that_overlaps_a_rewrite_gives_one_version(fs, tmp_path, monkeypatch, size, longer):
    def overlapped(descriptor, length, offset, real=os.pread):
        monkeypatch.setattr(os, "pread", real)
        first = real(descriptor, length // 2, offset)
        while (tmp_path / "a").stat().st_ctime_ns == before.st_ctime_ns:
            rewrite(tmp_path / "a", (0, b"n" * (size + longer)))
        return first + real(descriptor, length - len(first), offset + len(first))

    (tmp_path / "a").write_bytes(b"o" * size)
    before = (tmp_path / "a").stat()
    monkeypatch.setattr(reader, "_RECENT_SECONDS", 60)
    monkeypatch.setattr(os, "pread", overlapped)
    assert fs.read("a") == b"n" * (size + longer)


@pytest.mark.skipif(sys.platform != "linux", reason="other kernels lock files in other ways")
def test_a_reader_sees_all_of_an_append_or_none(tmp_path):
    store, record = LocalAdapter(tmp_path, durable=False), bytes(1_000_003)
    store.write("log", b"")
    with ThreadPoolExecutor(1) as pool:
        appends = [pool.submit(store.append, "log", record) for _ in range(20)]
        while not appends[-1].done():
            entry, file = store.open("log")
            file.close()
            assert entry.size % len(record) == store.read("log", 0, 1)[0].size % len(record) == 0
    assert appends[-1].result().size == 20 * len(record)


def test_no_call_asks_for_two_gibibytes(monkeypatch):
    def as_on_macos(descriptor, length, offset):
        if length >= 2**31:
            raise OSError(errno.EINVAL, "")
        return b"ab"[offset : offset + 1]

    monkeypatch.setattr(os, "pread", as_on_macos)
    assert reader.read_range(0, 0, 2**32) == b"ab"


def open_descriptors():
    return len(os.listdir("/dev/fd"))


def is_locked(database):
    script = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 0).execute('begin immediate')"
    other = subprocess.run([sys.executable, "-IS", "-c", script, database], capture_output=True)
    return b"locked" in other.stderr


@pytest.mark.parametrize("state", ["delete", "wal", "empty"])
def test_reading_a_database_leaves_its_transaction_locked(tmp_path, state):
    fs, before = open_filesystem(tmp_path, durable=False), open_descriptors()
    with contextlib.closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as database:
        if state != "empty":
            database.executescript(f"pragma journal_mode={state}; create table t (a)")
        database.execute("begin immediate")
        counts = []
        for _ in range(3):
            for entry in fs.list_contents():
                fs.read(entry.path)
                with fs.open(entry.path) as file:
                    file.read(1)
                LocalAdapter(tmp_path).read(entry.path, 200, 10)
                fs.set_visibility(entry.path, "private")
            counts.append(open_descriptors())
        fs.commit()
        assert is_locked(tmp_path / "db") and len(set(counts)) == 1
    fs.read("db")
    assert not is_locked(tmp_path / "db") and open_descriptors() <= before


def test_an_interrupt_at_any_step_leaks_no_descriptor(fs, tmp_path):
    store = LocalAdapter(tmp_path, durable=False)
    calls = [
        lambda: fs.write("d/e/a", b"1"),
        lambda: store.write("d/e/a", b"1", WriteOptions(extras=())),
        lambda: store.append("d/e/a", bytes(5000)),
        lambda: (fs.read("d/e/a"), fs.stat("d/e/a"), list(fs.read_stream("d/e/a"))),
        lambda: (fs.move("d/e/a", "d/e/b", overwrite=True), fs.delete("d/e/b")),
    ]

    def interrupt(frame, event, argument):
        nonlocal steps
        # The moments at which Python runs a signal handler.
        if event in ("call", "c_return"):
            steps -= 1
            if steps == 0:
                signal.default_int_handler(signal.SIGINT, frame)

    fs.write("d/e/a", b"1")
    gc.collect()
    before = open_descriptors()
    for call in calls:
        for step in itertools.count(1):
            (tmp_path / "d/e/a").write_bytes(b"1")
            steps = step
            try:
                sys.setprofile(interrupt)
                call()
            except KeyboardInterrupt:
                pass
            finally:
                sys.setprofile(None)
            assert open_descriptors() <= before, step
            if steps > 0:
                break
        assert step > 10


@pytest.mark.parametrize("number", [errno.ENOENT, errno.EINVAL], ids=["FUSE", "kernel"])
def test_a_name_that_the_disk_forbids_is_a_final_error(fs, tmp_path, monkeypatch, number):
    def as_on_exfat(real):
        def call(*arguments, **options):
            if any(isinstance(each, bytes) and b":" in each for each in arguments):
                raise OSError(number, "")
            return real(*arguments, **options)

        return call

    fs.write("a", b"1")
    monkeypatch.setattr(os, "rename", as_on_exfat(os.rename))
    monkeypatch.setattr(os, "mkdir", as_on_exfat(os.mkdir))
    for call in (
        lambda: fs.write("new/a:b", b""),
        lambda: fs.write("a:b/c", b""),
        lambda: fs.create_directory("a:b"),
        lambda: fs.move("a", "a:b", overwrite=True),
    ):
        with pytest.raises(InvalidPathError, match="cannot hold the name"):
            call()
    assert os.listdir(tmp_path) == ["a"]


@pytest.mark.skipif(sys.platform != "linux", reason="bind mounts")
def test_a_mounted_file_takes_appends_and_refuses_the_rest_for_good(tmp_path):
    script = """if True:
        import sys, vfs_core
        store = vfs_core.LocalAdapter(sys.argv[1])
        store.append("a", b"2")
        for call, *rest in [(store.write, b""), (store.delete,), (store.move, "b", True)]:
            try:
                call("a", *rest)
            except vfs_core.UnsupportedError as error:
                print(error)
    """
    (tmp_path / "root").mkdir()
    for name in ("real", "root/a"):
        (tmp_path / name).write_bytes(b"1")
    # The mount is in a namespace of its own, and ends with the process.
    shell = 'mount --bind "$1/real" "$1/root/a" && echo mounted && exec "$2" -c "$3" "$1/root"'
    command = ["unshare", "-rm", "sh", "-c", shell, "sh", tmp_path, sys.executable, script]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    if not printed:
        pytest.skip("this user cannot make a mount namespace")
    assert printed.count("a mount point cannot") == 3
    assert (tmp_path / "real").read_bytes() == b"12"
