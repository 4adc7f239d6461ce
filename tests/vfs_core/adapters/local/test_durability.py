"""Flushes, full disks, crashes, locks and forks."""

import errno
import fcntl
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from vfs_core import (
    LimitError,
    NotEmptyError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    open_filesystem,
)
from vfs_core.adapters.local import directories

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def fs(tmp_path):
    return open_filesystem(tmp_path)


def on_disk(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*"))


def failing_with(number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number), "/a/host/path")

    return fail


class Flushes:
    """What had which name at each flush, and so what a power cut would leave."""

    def __init__(self, root):
        self.root = root
        self.seen = []

    def __call__(self, descriptor):
        names = {".": self.root.stat().st_ino}
        for name in on_disk(self.root):
            with suppress(FileNotFoundError):
                names[name] = (self.root / name).stat().st_ino
        self.seen.append((os.fstat(descriptor).st_ino, names))

    def of(self, name):
        inode = (self.root / name).stat().st_ino
        return [names for flushed, names in self.seen if flushed == inode]

    def is_lasting(self, name):
        """Its data was flushed before it had the name, and each directory afterwards."""
        inode = (self.root / name).stat().st_ino
        return any(names.get(name) != inode for names in self.of(name)) and self.is_named(name)

    def is_named(self, name):
        parent = os.path.dirname(name)
        inode = (self.root / name).stat().st_ino
        flushed = any(names.get(name) == inode for names in self.of(parent))
        return flushed and (not parent or self.is_named(parent))


@pytest.fixture
def flushes(tmp_path, monkeypatch):
    watcher = Flushes(tmp_path)
    monkeypatch.setattr(os, "fsync", watcher)
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", -1, raising=False)
    return watcher


def test_data_is_flushed_then_renamed_then_its_directories_are_flushed(fs, flushes):
    for write in (
        lambda: fs.write("a/b/c", b"new"),
        lambda: fs.write("a/b/c", b"overwritten"),
        lambda: fs.write("x/y", b"new", overwrite=False),
        lambda: fs.write_stream("s/t", iter([b"streamed"])),
    ):
        assert flushes.is_lasting(write().path)


def test_a_batch_is_as_durable_and_flushes_each_directory_once(fs, flushes):
    names = [f"d{number % 2}/{number}" for number in range(12)]
    fs.write_many(dict.fromkeys(names, b"1"))
    assert all(map(flushes.is_lasting, names))
    assert len(flushes.of("d0")) == 1


def test_moves_deletes_and_directories_are_flushed(fs, flushes):
    fs.write_many({"a/moved": b"1", "b/deleted": b"2", "c/d/deleted": b"3"})
    flushes.seen.clear()
    fs.move("a/moved", "new/moved")
    fs.delete("b/deleted")
    fs.delete_directory("c/d", recursive=True)
    fs.create_directory("e/f")
    assert flushes.is_named("new/moved") and flushes.is_named("e/f")
    for gone in ("a/moved", "b/deleted", "c/d"):
        assert gone not in flushes.of(os.path.dirname(gone))[-1]


def test_durable_false_skips_flushes_but_not_for_saved_state(tmp_path, flushes):
    fs = open_filesystem(tmp_path, durable=False)
    fs.write("d/a", b"the only copy")
    fs.write_many({"d/b": b"1", "c": b"2"})
    assert flushes.seen == []
    with fs.recording("delete") as tracked:
        tracked.delete("d/a")
        saved = [name for name in on_disk(tmp_path) if name.startswith(".vfs/")]
        saved = [name for name in saved if (tmp_path / name).is_file()]
        assert saved and all(map(flushes.is_lasting, saved))
        assert all("d/a" in flushes.of(name)[0] for name in saved)


@pytest.mark.parametrize("step", ["write", "fsync", "rename"])
def test_a_full_disk_is_a_limit_and_leaves_everything_as_it_was(fs, tmp_path, monkeypatch, step):
    fs.write("a", b"old")
    with monkeypatch.context() as patch:
        patch.setattr(os, step, failing_with(errno.ENOSPC))
        patch.setattr(fcntl, "F_FULLFSYNC", -1, raising=False)
        for path in ("a", "new/b"):
            with pytest.raises(LimitError, match="full") as caught:
                fs.write(path, b"new")
            assert caught.value.path == path and "host" not in str(caught.value)
    assert on_disk(tmp_path) == ["a"] and fs.read("a") == b"old"


def test_short_writes_lose_nothing(fs, monkeypatch):
    write = os.write
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:3]))
        fs.write("a", b"0123456789")
    assert fs.read("a") == b"0123456789"


def test_a_failure_after_the_rename_does_not_claim_that_nothing_happened(fs, tmp_path, monkeypatch):
    def fsync(descriptor):
        if os.path.samestat(os.fstat(descriptor), tmp_path.stat()):
            failing_with(errno.ENOSPC)()

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", -1, raising=False)
    for change in (
        lambda: fs.write("a", b"1"),
        lambda: fs.write_many({"b": b"2"}),
        lambda: fs.move("a", "c"),
        lambda: fs.delete("b"),
    ):
        with pytest.raises(StorageError, match="was made"):
            change()
    assert on_disk(tmp_path) == ["c"]


def test_a_move_across_devices_copies_durably_then_deletes(tmp_path, flushes, monkeypatch):
    rename = os.rename

    def within_a_device(source, name, **directories):
        if source == b"f":
            failing_with(errno.EXDEV)()
        rename(source, name, **directories)

    fs = open_filesystem(tmp_path, durable=False)
    fs.write_many({"a/f": b"1", "b/c/other": b""})
    monkeypatch.setattr(os, "rename", within_a_device)
    fs.move("a/f", "b/c/f", overwrite=True)
    assert fs.read("b/c/f") == b"1" and not fs.exists("a/f")
    assert flushes.is_lasting("b/c/f") and "a/f" in flushes.of("b/c")[0]


def crash_while_writing(fs, path):
    def chunks():
        yield b"torn"
        os.kill(os.getpid(), signal.SIGKILL)

    writer = FORK.Process(target=lambda: fs.write_stream(path, chunks()))
    writer.start()
    writer.join()
    assert writer.exitcode == -signal.SIGKILL


@pytest.mark.parametrize(
    "tidy",
    [
        lambda fs: fs.write("d/a", b"old"),
        lambda fs: fs.prune(),
        lambda fs: fs.delete_directory("d", recursive=True),
    ],
    ids=["write", "prune", "delete_directory"],
)
def test_what_a_crash_leaves_is_unseen_and_goes_by_itself(fs, tmp_path, tidy):
    fs.write("d/a", b"old")
    crash_while_writing(fs, "d/a")
    later = open_filesystem(tmp_path)
    assert [entry.path for entry in later.glob("**")] == ["d", "d/a"]
    assert later.read("d/a") == b"old" and later.usage().bytes == 3
    assert len(list(tmp_path.glob("d/*.tmp"))) == 1
    tidy(later)
    assert list(tmp_path.glob("d/*.tmp")) == []


def test_a_live_writer_is_never_disturbed(fs, tmp_path):
    def chunks():
        yield b"1"
        other = open_filesystem(tmp_path)
        other.write("d/b", b"")
        other.delete("d/b")
        other.prune()
        with pytest.raises(NotEmptyError):
            other.delete_directory("d")
        yield b"2"

    fs.create_directory("d")
    fs.write_stream("d/a", chunks())
    assert fs.read("d/a") == b"12"


def test_writes_land_while_their_empty_directory_keeps_being_removed(tmp_path):
    fs = open_filesystem(tmp_path, durable=False)

    def churn(name):
        for _ in range(150):
            fs.write(f"d/e/{name}", b"1")
            fs.move(f"d/e/{name}", f"d/m/{name}")
            fs.delete(f"d/m/{name}")
            for directory in ("d/e", "d/m", "d"):
                with suppress(NotEmptyError, NotFoundError):
                    fs.delete_directory(directory)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(churn, "abc"))
    assert fs.usage().files == 0


def test_a_directory_that_stays_locked_is_an_error_and_not_a_hang(fs, tmp_path, monkeypatch):
    monkeypatch.setattr(directories, "_LOCK_WAIT_SECONDS", 0.02)
    fs.write("a", b"1")
    holder = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(holder, fcntl.LOCK_EX)
    for change in (lambda: fs.write("a", b"2"), lambda: fs.delete("a"), lambda: fs.move("a", "b")):
        with pytest.raises(StorageError, match="locked") as caught:
            change()
        assert caught.value.retryable
    os.close(holder)
    assert on_disk(tmp_path) == ["a"] and fs.read("a") == b"1"


def test_a_disk_without_locks_refuses_conditions(fs, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", failing_with(errno.ENOLCK))
    version = fs.write("a", b"1").version
    with pytest.raises(UnsupportedError, match="locks"):
        fs.write("a", b"2", if_version=version)


def test_a_child_forked_while_the_lock_is_held_does_not_keep_it(fs, monkeypatch):
    rename, holding, forked = os.rename, threading.Event(), threading.Event()

    def slow_rename(*arguments, **options):
        monkeypatch.setattr(os, "rename", rename)
        holding.set()
        forked.wait()
        rename(*arguments, **options)

    monkeypatch.setattr(os, "rename", slow_rename)
    monkeypatch.setattr(directories, "_LOCK_WAIT_SECONDS", 5)
    with ThreadPoolExecutor(1) as pool:
        parents_write = pool.submit(fs.write, "a", b"parent")
        holding.wait()
        child = FORK.Process(target=fs.write, args=("a", b"child"))
        child.start()
        forked.set()
        parents_write.result()
    child.join()
    assert child.exitcode == 0 and fs.read("a") == b"child"
