"""Changes to many entries share their flushes, and are as durable and as exact as single ones."""

import errno
import io
import os
import resource
import threading
import time

import pytest

from tests.stores.trees import contents
from vfs_core import (
    AlreadyExistsError,
    ConflictError,
    LimitError,
    LocalAdapter,
    StorageError,
    Write,
    WriteOptions,
    open_filesystem,
)
from vfs_core.adapters.local import batches, syscalls

FILES = {f"tree/d{number % 40}/e/{number}": b"%d" % number for number in range(80)}


class Flushes:
    """The inode that each name had at each flush of the whole disk, and a count of the others."""

    def __init__(self, root):
        self.root, self.whole, self.single, self.error = root, [], 0, None

    def now(self):
        return {
            str(path.relative_to(self.root)): path.stat().st_ino for path in self.root.rglob("*")
        }

    def syncfs(self, descriptor):
        if self.error and self.error[0] <= len(self.whole):
            raise OSError(self.error[1], "failed")
        self.whole.append(self.now())

    def fsync(self, descriptor):
        self.single += 1


@pytest.fixture
def flushes(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_BYTES_PER_FLUSH", 2**50)
    if not batches.Disk.if_cheaper(LocalAdapter(tmp_path)._root, 100):
        pytest.skip("this disk is not flushed whole")
    watcher = Flushes(tmp_path)
    monkeypatch.setattr(syscalls, "syncfs", watcher.syncfs)
    monkeypatch.setattr(os, "fsync", watcher.fsync)
    return watcher


def test_data_is_flushed_before_it_has_its_name_and_the_name_afterwards(tmp_path, flushes):
    open_filesystem(tmp_path).write_many(FILES)
    assert flushes.whole[-1] == (now := flushes.now()) and flushes.single < 10
    for path in FILES:
        assert any(now[path] in then.values() and path not in then for then in flushes.whole)


def test_a_tree_is_deleted_and_put_back_through_views_with_few_flushes(tmp_path, flushes):
    whole = open_filesystem(tmp_path, history="memory://")
    whole.write_many(FILES)
    fs = whole.restricted(hide=[".env"]).scoped("tree")
    flushes.single = 0
    with fs.recording("clear") as tracked:
        tracked.clear()
    assert list(flushes.whole[-1]) == ["tree"]
    fs.undo(tracked.undo_id)
    assert flushes.whole[-1] == flushes.now() and contents(whole) == FILES
    assert flushes.single < 20


def test_a_busy_disk_is_not_flushed_whole(tmp_path, flushes, monkeypatch):
    monkeypatch.setattr(batches, "_BYTES_PER_FLUSH", -1)
    open_filesystem(tmp_path).write_many(FILES)
    assert not flushes.whole and flushes.single >= len(FILES)


def test_data_that_is_being_written_out_makes_a_disk_busy(tmp_path, flushes, monkeypatch):
    memory = b"MemFree: 1 kB\nDirty: 0 kB\nWriteback: %d kB\n" % 2**60
    monkeypatch.setattr(batches, "open", lambda *_: io.BytesIO(memory), raising=False)
    open_filesystem(tmp_path).write_many(FILES)
    assert not flushes.whole


@pytest.mark.parametrize("quiet_flushes", [1, 2])
def test_a_disk_that_gets_busy_is_not_flushed_whole_again(
    tmp_path, flushes, monkeypatch, quiet_flushes
):
    def memory(*_):
        dirty = 2**60 * (len(flushes.whole) >= quiet_flushes)
        return io.BytesIO(b"MemFree: 1 kB\nDirty: %d kB\nWriteback: 0 kB\n" % dirty)

    fs, singly = open_filesystem(tmp_path), set()
    monkeypatch.setattr(batches, "open", memory, raising=False)
    monkeypatch.setattr(batches, "files_at_once", lambda: 40)
    monkeypatch.setattr(os, "fsync", lambda descriptor: singly.add(os.fstat(descriptor).st_ino))
    fs.write_many(FILES)
    assert len(flushes.whole) == quiet_flushes and contents(fs) == FILES
    for path, inode in flushes.now().items():
        assert inode in singly or (path in FILES and inode in flushes.whole[-1].values())
    assert tmp_path.stat().st_ino in singly


def test_directories_made_before_a_refusal_are_flushed(tmp_path, flushes):
    (tmp_path / "taken").touch()
    with pytest.raises(AlreadyExistsError):
        LocalAdapter(tmp_path).make_directories({"made": None, "taken": None})
    assert (tmp_path / "made").is_dir() and flushes.single == 1


def test_each_write_keeps_its_own_condition_and_outcome(tmp_path, flushes):
    store = LocalAdapter(tmp_path)
    store.write("taken", b"old")
    writes = [Write(path, data) for path, data in FILES.items()]
    writes[5] = Write("taken", b"new", WriteOptions(overwrite=False))
    writes[6] = Write("taken", b"new", WriteOptions(if_version="stale"))
    outcomes = store.write_many(writes)
    assert [type(each) for each in outcomes[5:7]] == [AlreadyExistsError, ConflictError]
    assert [each.path for each in outcomes[7:]] == list(FILES)[7:]
    assert store.read("taken")[1] == b"old" and not list(tmp_path.rglob("*.tmp"))


def test_a_failed_flush_publishes_nothing_unflushed(tmp_path, flushes, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "full")

    flushes.error = 0, errno.ENOSPC
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(LimitError):
        open_filesystem(tmp_path).write_many(FILES)
    assert flushes.now() == {}


def test_a_failed_last_flush_does_not_claim_that_nothing_happened(tmp_path, flushes):
    flushes.error = 1, errno.EIO
    with pytest.raises(StorageError, match="was made"):
        open_filesystem(tmp_path).write_many(FILES)


@pytest.mark.parametrize("free", range(20, 24))
def test_a_process_that_is_short_of_descriptors_writes_every_file(
    tmp_path, flushes, monkeypatch, free
):
    monkeypatch.setattr(syscalls, "syncfs", lambda descriptor: None)
    monkeypatch.setattr(batches, "files_at_once", lambda: 256)
    limits, fs = resource.getrlimit(resource.RLIMIT_NOFILE), open_filesystem(tmp_path)
    highest = max(map(int, os.listdir("/proc/self/fd")))
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest + free, limits[1]))
    try:
        fs.write_many(FILES)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert contents(fs) == FILES


def test_a_slow_disk_deletes_on_threads_and_spares_a_changed_file(tmp_path, monkeypatch):
    fs, store = open_filesystem(tmp_path, durable=False), LocalAdapter(tmp_path, durable=False)
    entries, unlink, threads = fs.write_many(FILES), os.unlink, set()
    fs.write(entries[70].path, "changed")

    def slowly(*arguments, **options):
        threads.add(threading.get_ident())
        time.sleep(0.002)
        unlink(*arguments, **options)

    monkeypatch.setattr(os, "unlink", slowly)
    outcomes = store.delete_many(entries)
    assert [index for index, error in enumerate(outcomes) if error] == [70] and len(threads) > 2
    assert contents(fs) == {entries[70].path: b"changed"}


def test_directories_made_on_another_mount_are_flushed(tmp_path, flushes, monkeypatch):
    store, singly = LocalAdapter(tmp_path), set()
    elsewhere = batches.Disk(store._root, tmp_path.stat().st_dev + 1, len(FILES))
    monkeypatch.setattr(batches.Disk, "if_cheaper", lambda root, count: elsewhere)
    monkeypatch.setattr(os, "fsync", lambda descriptor: singly.add(os.fstat(descriptor).st_ino))
    options = WriteOptions(parent_mode=0o700)
    store.write_many([Write(path, data, options) for path, data in FILES.items()])
    assert singly >= set(flushes.now().values())
