"""Appending and cutting back in place, and files with several names."""

import errno
import fcntl
import multiprocessing
import os
import signal

import pytest

from tests.stores.users import as_ordinary_user, users_folder
from vfs_core import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    IsDirectoryError,
    LimitError,
    LocalAdapter,
    MemoryAdapter,
    StorageError,
    WriteOptions,
    open_filesystem,
)
from vfs_core.adapter import LinkMet


@pytest.fixture
def root():
    with users_folder() as folder:
        yield folder


@pytest.fixture
def store(root):
    return LocalAdapter(root, durable=False)


@pytest.mark.parametrize("on", ["disk", "memory"])
def test_append_and_truncate(store, on):
    store = store if on == "disk" else MemoryAdapter()
    first = store.write("d/log", b"1", WriteOptions(mode=0o640))
    store.make_link("link", "d/log")
    entry = store.append("d/log", b"23")
    assert entry == store.stat("d/log") and (entry.size, entry.mode) == (3, 0o640)
    with pytest.raises(ConflictError):
        store.truncate("d/log", 1, first.version)
    with pytest.raises(ConfigError):
        store.truncate("d/log", 4, entry.version)
    assert store.truncate("d/log", 1, entry.version) == store.stat("d/log")
    assert store.append("d/log", b"45").version != entry.version
    assert store.read("d/log")[1] == b"145"
    for change in (lambda path: store.append(path, b"1"), lambda path: store.truncate(path, 0, "")):
        assert change("missing") is change("missing/too") is None
        for path, error in {"link": LinkMet, "link/a": LinkMet, "d": IsDirectoryError}.items():
            with pytest.raises(error):
                change(path)


def test_a_logger_keeps_its_file(store, root):
    with open(root / "log", "ab", buffering=0) as logger:
        logger.write(b"1")
        store.truncate("log", 2, store.append("log", b"2x").version)
        logger.write(b"3")
    assert store.read("log")[1] == b"123"


@as_ordinary_user
def test_a_hard_link_is_left_to_a_rewrite_and_a_read_only_file_is_refused(store, root):
    store.write("a", b"1")
    os.link(root / "a", root / "b")
    assert store.append("a", b"2") is store.truncate("a", 0, store.stat("a").version) is None
    store.write("a", b"1", WriteOptions(mode=0o444))
    with pytest.raises(AccessDeniedError, match="read-only"):
        store.append("a", b"2")
    assert store.read("a")[1] == store.read("b")[1] == b"1"


def test_appends_and_updates_from_many_processes_lose_nothing(store, root):
    def work(letter):
        fs = open_filesystem(root, durable=False)
        for _ in range(25):
            store.append("log", letter)
            fs.update("log", lambda old: old + letter)

    store.write("log", b"")
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=work, args=(letter,)) for letter in (b"a", b"b", b"c")]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert sorted(store.read("log")[1]) == sorted(b"abc" * 50)


@pytest.mark.parametrize(
    ("logged", "error", "left"), [(b"", LimitError, b"1"), (b"!", StorageError, b"12!")]
)
def test_a_failed_append_is_cut_back_unless_others_wrote_after_it(
    store, root, monkeypatch, logged, error, left
):
    def full(descriptor, data):
        with open(root / "log", "ab") as logger:
            logger.write(logged)
        raise OSError(errno.ENOSPC, "")

    def short(descriptor, data, write=os.write):
        monkeypatch.setattr(os, "write", full)
        return write(descriptor, data[:1])

    store.write("log", b"1")
    monkeypatch.setattr(os, "write", short)
    with pytest.raises(error):
        store.append("log", b"23")
    assert store.read("log")[1] == left


def test_the_entry_of_an_append_does_not_cover_a_line_logged_just_after_it(
    store, root, monkeypatch
):
    def followed(descriptor, data, write=os.write):
        written = write(descriptor, data)
        with open(root / "log", "ab") as logger:
            logger.write(b"3")
        return written

    store.write("log", b"1")
    monkeypatch.setattr(os, "write", followed)
    entry = store.append("log", b"2")
    assert entry.size == 2
    with pytest.raises(ConflictError):
        store.truncate("log", 1, entry.version)


def die_halfway_through_an_append(store, path, data):
    def write(descriptor, part, real=os.write):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND:
            real(descriptor, part[: len(part) // 2])
            os.kill(os.getpid(), signal.SIGKILL)
        return real(descriptor, part)

    def work():
        os.write = write
        store.append(path, data)

    writer = multiprocessing.get_context("fork").Process(target=work)
    writer.start()
    writer.join()
    assert writer.exitcode == -signal.SIGKILL


@pytest.mark.parametrize("logged", [b"", b"a logger's line"])
@pytest.mark.parametrize("tidy", ["append", "write", "prune"])
def test_half_an_append_is_removed_after_a_crash_unless_others_wrote_after_it(
    store, root, tidy, logged
):
    store.write("log", b"1")
    die_halfway_through_an_append(store, "log", b"2" * 8000)
    with open(root / "log", "ab") as logger:
        logger.write(logged)
    fs = open_filesystem(root, durable=False)
    assert [entry.path for entry in fs.list_contents()] == ["log"]
    if tidy == "append":
        store.append("log", b"")
    elif tidy == "write":
        fs.write("other", b"")
    else:
        fs.prune()
    assert fs.read("log") == b"1" + (logged and b"2" * 4000 + logged)
    assert list(root.glob("*.tmp")) == []


@pytest.mark.parametrize(("size", "count"), [(10, 1), (10_000, 2)])
def test_an_append_is_flushed_last_and_at_most_twice(root, monkeypatch, size, count):
    store, flushed = LocalAdapter(root), []
    store.write("log", b"1")
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append(os.fstat(descriptor)))
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", -1, raising=False)
    store.append("log", bytes(size))
    assert len(flushed) == count and flushed[-1] == (root / "log").stat()
    assert os.listdir(root) == ["log"]


def linked(store, root, *names):
    store.write(names[0], b"1")
    for name in names[1:]:
        os.link(root / names[0], root / name)
    return {name: store.stat(name).version for name in names}


def test_changing_one_hard_link_is_no_conflict_for_the_others(store, root):
    seen = linked(store, root, *"abcdef")
    store.delete("a", seen["a"])
    store.write("b", b"2", WriteOptions(if_version=seen["b"]))
    store.move("c", "moved", False)
    store.move("b", "d", True)
    store.write("e", b"2", WriteOptions(if_version=seen["e"]))
    store.delete("f", seen["f"])


def test_another_programs_change_to_a_hard_link_is_still_a_conflict(store, root):
    seen = linked(store, root, *"abc")
    store.delete("a")
    then = (root / "c").stat()
    while (root / "c").stat().st_ctime_ns == then.st_ctime_ns:
        (root / "c").write_bytes(b"2")
        os.utime(root / "c", ns=(then.st_atime_ns, then.st_mtime_ns))
    with pytest.raises(ConflictError):
        store.delete("c", seen["c"])
    store.delete("b")
    with pytest.raises(ConflictError):
        store.delete("c", seen["c"])


@pytest.mark.parametrize("change", ["delete", "clear", "rollback", "move"])
def test_a_tree_of_hard_links_can_be_removed(store, root, change):
    fs = open_filesystem(root, durable=False)
    empty = fs.commit()
    linked(store, root, "h/a", "h/b", "h/c")
    if change == "move":
        with fs.recording("move") as tracked:
            tracked.move("h", "moved")
    elif change == "delete":
        fs.delete_directory("h", recursive=True)
    elif change == "clear":
        fs.clear()
    else:
        fs.rollback(empty)
    assert not fs.exists("h")
