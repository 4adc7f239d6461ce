"""Quotas, in one process and across several."""

import gc
import multiprocessing
import os
import pickle
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.stores.snapshots import on_disk, picture
from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    Filesystem,
    IsDirectoryError,
    LimitError,
    MemoryAdapter,
    NotDirectoryError,
    StorageError,
    View,
    mirror,
    open_filesystem,
)
from vfs_core.views.quota import account, lease, measure_history

FORK = multiprocessing.get_context("fork")


class Machine(View, fast_reads=True):
    """Another machine's way to a store: it shares only what is stored. Set `before` to meddle."""

    def __init__(self, store):
        super().__init__(store)
        self.calls, self.before = Counter(), lambda call, path: None
        self._address = f"machine:{os.urandom(8).hex()}"
        self.fs = Filesystem(self)

    def addresses(self, path):
        return [f"{self._address}/{path}"]

    def _see(self, call, path):
        self.calls[call, path.startswith(".vfs")] += 1
        self.before(call, path)

    def scan(self, path, *arguments):
        self._see("scan", path)
        for entry in super().scan(path, *arguments):
            self.before("listed", entry.path)
            yield entry

    def write(self, path, *arguments):
        self._see("write", path)
        return super().write(path, *arguments)

    def delete(self, path, *arguments):
        self._see("delete", path)
        return super().delete(path, *arguments)

    def once(self, call, path, act):
        def before(*asked):
            if asked == (call, path):
                self.before = lambda *_: None
                act()

        self.before = before


def machines(count=2):
    store = MemoryAdapter()
    return [Machine(store) for _ in range(count)]


def fits(view, path, size):
    try:
        return bool(view.write(path, bytes(size)))
    except LimitError:
        return False


def fill(view, prefix, size):
    return next(number for number in range(10**4) if not fits(view, f"{prefix}{number}", size))


def fail(error):
    raise error


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(lease, "USABLE_SECONDS", 0.05)
    monkeypatch.setattr(account, "_BRIEF_WAIT_SECONDS", 0)


def test_a_quota_refuses_growth_and_writes_nothing(fs):
    fs.write("old", "x" * 6)
    view = fs.with_quota(max_bytes=10, max_files=3)
    view.write("d/a", "123")
    before = picture(fs)
    for refused in (
        lambda: view.write("b", "12"),
        lambda: view.append("old", "12"),
        lambda: view.write_stream("b", iter(lambda: b"1", None)),
        lambda: view.write_many({"b": "", "c": ""}),
        lambda: view.copy("d", "e"),
    ):
        with pytest.raises(LimitError):
            refused()
        assert picture(fs) == before
    with view.recording("a move needs no room") as tracked:
        tracked.move("old", "moved")
    view.write("moved", "x" * 7)
    view.delete_directory("d", recursive=True)
    view.write("b", "123")
    fs.with_quota(max_bytes=0, max_files=0).clear()
    assert contents(fs) == {}


@pytest.mark.parametrize("history", [True, False])
def test_threads_with_views_of_their_own_use_exactly_the_quota(history):
    fs = open_filesystem("memory://", history=history)

    def attempt(number):
        return fits(fs.with_quota(max_bytes=100), f"f{number}", 10)

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(attempt, range(50))) == 10
    fs.clear()
    assert attempt(0)


def test_processes_together_use_all_of_a_quota_and_no_more(shared_store):
    url, options = shared_store
    view = open_filesystem(url, **options).with_quota(max_bytes=24_000)
    # The children inherit this process's share, which they must not spend.
    view.write("a", bytes(100)), view.write("b", bytes(900)), view.write("b", bytes(900))
    assert not fits(view, "c", 24_000)
    workers = [
        FORK.Process(target=fill, args=(each, f"{number}/", 1000))
        for number, each in enumerate([view, view, pickle.loads(pickle.dumps(view))])
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    assert view.usage().bytes == 24_000


def test_a_forked_child_does_not_spend_its_parents_share(tmp_path, short_leases, monkeypatch):
    monkeypatch.setattr(lease, "USABLE_SECONDS", 0.3)
    view = open_filesystem(tmp_path, durable=False).with_quota(max_bytes=2000)
    for number in range(10):
        view.write(f"p{number}", bytes(20))
    child = FORK.Process(target=view.write, args=("child", bytes(20)))
    child.start(), child.join()
    fill(view, "rest", 20)
    assert view.usage().bytes == 2000


def test_a_killed_processes_share_comes_back(tmp_path):
    def die_while_writing():
        yield bytes(900)
        os.kill(os.getpid(), signal.SIGKILL)

    view = open_filesystem(tmp_path).with_quota(max_bytes=1000)
    child = FORK.Process(target=view.write_stream, args=("lost", die_while_writing()))
    child.start(), child.join()
    assert child.exitcode == -signal.SIGKILL
    assert fits(view, "a", 1000)


def test_a_stalled_machine_loses_its_share_and_then_cannot_publish(short_leases, monkeypatch):
    monkeypatch.setattr(account.heartbeat, "start", lambda beat: None)
    one, other = (each.fs.with_quota(max_bytes=1000) for each in machines())

    def stalling():
        yield bytes(900)
        other.write("b", bytes(1000))

    with pytest.raises(LimitError):
        one.write_stream("a", stalling())
    assert list(contents(one)) == ["b"]


@pytest.mark.parametrize("jump", [-(10**8), 10**8])
def test_a_slow_upload_keeps_its_share_whatever_the_clock_says(jump, monkeypatch, short_leases):
    monkeypatch.setattr(lease, "USABLE_SECONDS", 0.2)
    beats = []
    monkeypatch.setattr(account.heartbeat, "start", beats.append)
    one, other = (each.fs.with_quota(max_bytes=1000) for each in machines())
    sleep, now = time.sleep, time.time

    def slow():
        yield bytes(900)
        monkeypatch.setattr(time, "time", lambda: now() + jump)
        monkeypatch.setattr(time, "sleep", lambda seconds: (sleep(seconds), beats[0]()))
        assert not fits(other, "b", 900)

    one.write_stream("a", slow())
    assert fits(other, "b", 100)


def test_a_change_in_flight_renews_its_lease_by_itself(short_leases):
    machine, renewed = machines(1)[0], threading.Event()

    def waiting():
        yield b"1"
        machine.once("write", ".vfs/quota/files", renewed.set)
        assert renewed.wait(30)

    machine.fs.with_quota(max_bytes=10**6).write_stream("a", waiting())


def test_a_large_tree_is_listed_once_however_many_views_and_machines_use_it():
    everyone = machines(4)
    everyone[0].fs.write_many({f"old/{number}": "x" for number in range(1100)})
    for machine in everyone * 2:
        # Each is a short-lived process as far as the others can tell.
        machine.fs.with_quota(max_bytes=1200).write(f"new/{os.urandom(4).hex()}", bytes(10))
    one, other = (each.fs.with_quota(max_bytes=1200) for each in everyone[:2])
    assert fill(one, "last", 10) == 2
    for _ in range(3):
        assert not fits(other, "more", 10)
        one.delete("last0")
        other.write("last0", bytes(10))
        other.write("last0", bytes(10))
    assert sum(machine.calls["scan", False] for machine in everyone) == 1


def test_a_listing_does_not_miss_what_another_machine_writes_meanwhile():
    one, other = machines()
    view, others = (each.fs.with_quota(max_bytes=1000) for each in (one, other))
    view.write("m", bytes(500)), view.write("z", bytes(100))
    one.fs.delete("m")
    one.once("listed", "z", lambda: others.write("a", bytes(400)))
    assert not fits(view, "z", 700)
    assert fits(view, "z", 600)


def test_a_busy_process_seldom_writes_the_count_to_move_or_delete():
    [machine] = machines(1)
    view = machine.fs.with_quota(max_files=1000)
    for _ in range(100):
        view.write("a", "1")
        view.move("a", "b")
        view.delete("b")
    assert machine.calls["write", True] < 30
    assert fill(view, "f", 0) == 1000


def test_a_file_that_two_machines_replace_at_once_is_subtracted_once(short_leases, monkeypatch):
    monkeypatch.setattr(lease, "USABLE_SECONDS", 0.2)
    one, other = machines()
    view, others = (each.fs.with_quota(max_bytes=1000) for each in (one, other))
    view.write("a", bytes(900))
    monkeypatch.setattr(account, "_LOCK_WAIT_SECONDS", 0.01)
    one.once("write", "a", lambda: (others.delete("a"), fits(others, "b", 900)))
    view.write("a", bytes(900))
    assert list(contents(view)) == ["a"]


@pytest.mark.parametrize("damage", [b"", b"\xff" * 9, "edit", "delete_history", "lost reply"])
def test_the_count_heals(damage):
    machine = machines(1)[0]
    store, view = machine.inner, machine.fs.with_quota(max_bytes=1000, max_history_bytes=0)
    view.write("a", bytes(777))
    path = ".vfs/quota/files"
    if damage == "edit":
        store.write(path, store.read(path)[1].replace(b"777", b"111"))
    elif damage == "delete_history":
        view.delete_history()
        assert [entry.path for entry in store.list("")] == ["a"]
    elif damage == "lost reply":
        write = store.write
        store.write = lambda *asked: (write(*asked), fail(StorageError()))
        with pytest.raises(StorageError, match="quota's count"):
            view.write("b", bytes(200))
        del store.write
    else:
        store.write(path, damage)
    assert (fits(view, "b", 224), fits(view, "b", 223)) == (False, True)


def test_an_outside_write_counts_from_the_next_listing(monkeypatch):
    fs = open_filesystem("memory://")
    view = fs.with_quota(max_bytes=1000)
    view.write("a", "1")
    fs.write("outside", bytes(999))
    monkeypatch.setattr(account, "RECOUNT_SECONDS", 0)
    assert not fits(view, "b", 1)


def test_views_with_different_limits_or_hidden_files_each_keep_their_own_rule():
    fs = open_filesystem("memory://")
    small, large = fs.with_quota(max_bytes=10), fs.with_quota(max_bytes=100)
    blind = fs.restricted(hide=["secret"]).with_quota(max_bytes=10)
    assert fits(small, "a", 2) and fits(large, "secret", 50)
    assert not fits(small, "b", 1) and fits(blind, "b", 8) and not fits(blind, "c", 1)
    fs.clear()
    for stacked in (large, large.restricted(protect=["x"])):
        view = stacked.with_quota(max_bytes=80)
        assert fits(view, "a", 80) and fits(view, "a", 80) and not fits(view, "b", 1)


def test_directories_and_links_are_bounded(tmp_path):
    view = open_filesystem(tmp_path, durable=False).with_quota(max_bytes=1000, max_files=10)
    (tmp_path / "links").mkdir(), (tmp_path / "links/a").symlink_to("../a")
    view.write("a", "")
    deep = "d/" * 1500
    for refused in (
        lambda: view.create_directory(deep),
        lambda: view.write(deep + "a", ""),
        lambda: view.move("a", deep + "a"),
        lambda: view.draft().write(deep + "a", ""),
    ):
        with pytest.raises(LimitError, match="64 directories and links"):
            refused()
    assert not view.exists("d")
    view.create_directory("d/" * 59)
    view.copy("links", "copy"), view.write("e/a", "")
    with pytest.raises(LimitError):
        view.create_directory("f")
    with view.recording("a move needs no room") as tracked:
        tracked.move("d", "moved")
    view.delete("copy/a")
    view.create_directory("f")


@pytest.mark.parametrize("kind", ["memory", "minio"])
@pytest.mark.parametrize("how", ["draft", "recording"])
def test_a_move_is_credited_only_with_the_directories_that_go(open_store, kind, how):
    def move(source, destination):
        with view.draft() if how == "draft" else view.recording("move") as staged:
            staged.move(source, destination)
            if how == "draft":
                staged.apply()

    fs = open_store(kind)
    fs.write_many(dict.fromkeys(["d/" * 60 + "full", "a/b/c/f", "a/b/c/g", "h/i"], ""))
    view = fs.with_quota(max_bytes=1000)
    with pytest.raises(LimitError, match="64 directories"):
        move("a/b/c/f", "x/y/f")
    assert not fs.exists("x")
    move("a", "x")
    if kind == "minio":
        move("h/i", "j/i")
    assert sum(each.kind == "directory" for each in fs.list_contents(recursive=True)) == 64
    view.delete_directory("d/" * 58, recursive=True), view.create_directory("d/" * 57)
    view.copy("x", "copy")


def test_what_changes_nothing_writes_no_count(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write("a", "123")
    limits, before = {"max_bytes": 5, "max_history_bytes": 10**6}, on_disk(tmp_path)
    for draft in (fs.with_quota(**limits).draft(), fs.draft().with_quota(**limits)):
        assert fits(draft, "b", 2) and not fits(draft, "c", 1)
        draft.commit(), draft.delete("a")
    for view in (fs.with_quota(**limits).read_only(), fs.read_only().with_quota(**limits)):
        for refused in (lambda v=view: v.write("b", ""), lambda v=view: v.delete("a")):
            with pytest.raises(AccessDeniedError):
                refused()
    source = open_filesystem("memory://")
    source.write("b", "12")
    assert mirror(source, fs.with_quota(**limits), dry_run=True)
    assert on_disk(tmp_path) == before
    assert fits(fs.with_quota(**limits), "b", 2)


def test_counts_are_no_part_of_the_history():
    fs = open_filesystem("memory://").with_quota(max_bytes=100, max_history_bytes=10)
    fs.scoped("a").with_quota(max_files=9).write("b", "1")
    assert measure_history(fs._stack.state) == 0
    assert fits(fs.private("notes"), "quota/files", 10) and not fits(fs.private("notes"), "b", 1)


def test_a_history_quota_holds_across_machines():
    views = [each.fs.with_quota(max_history_bytes=100).private("p") for each in machines()]
    assert sum(fits(views[number % 2], str(number), 10) for number in range(15)) == 10


def test_a_store_that_can_hold_no_history_is_still_limited():
    class Public(MemoryAdapter):
        def is_public(self):
            return True

    store = Public()
    assert [fits(Filesystem(store).with_quota(max_bytes=10), name, 6) for name in "ab"] == [1, 0]
    assert [entry.path for entry in store.list("")] == ["a"]


def test_a_slow_writer_seldom_writes_a_remote_count(monkeypatch):
    monkeypatch.setattr(lease, "USABLE_SECONDS", 0.05)
    machine, clock, skipped = machines(1)[0], time.monotonic, [0]
    machine.inner.capabilities |= {"remote"}
    monkeypatch.setattr(time, "monotonic", lambda: clock() + skipped[0])
    for number in range(10):
        machine.fs.with_quota(max_bytes=10**6).write(str(number), "1")
        skipped[0] += 5
        if number == 1:
            machine.calls.clear()
    assert machine.calls == {("write", False): 8}


def test_a_full_disk_blocks_no_delete():
    machine = machines(1)[0]
    view = machine.fs.with_quota(max_bytes=10)
    view.write_many({"a": "12345", "d/b": "12345"})
    machine.before = lambda call, path: call == "write" and fail(LimitError("the disk is full"))
    view.delete("a"), view.delete_directory("d", recursive=True)
    machine.before = lambda *_: None
    assert fits(view, "c", 10)


def test_a_directory_that_cannot_be_listed_stops_no_write():
    class Closed(View):
        def list(self, path):
            return fail(AccessDeniedError(path=path)) if path == "lost" else super().list(path)

    fs = Filesystem(Closed(MemoryAdapter()))
    fs.write_many({"a": "12", "lost/x": "1", "z": "34"})
    view = fs.with_quota(max_bytes=5)
    assert (fits(view, "b", 2), fits(view, "b", 1), fs.usage().bytes) == (False, True, 5)


def test_appending_and_renaming_keep_the_file(tmp_path):
    view = open_filesystem(tmp_path).with_quota(max_bytes=6)
    view.write("log", "12")
    inode, files = (tmp_path / "log").stat().st_ino, view._stack.files
    with open(tmp_path / "log"):
        entry = files.append("log", b"3456")
        with pytest.raises(LimitError):
            files.append("log", b"7")
        files.truncate("log", 3, entry.version)
        files.append("log", b"789")
        view.move("log", "old/log")
        assert ((tmp_path / "old/log").stat().st_ino, view.read("old/log")) == (inode, b"123789")


def test_plans_that_delete_cannot_pass_the_quota_together(short_leases):
    one, other = machines()
    views = [each.fs.with_quota(max_bytes=1000) for each in (one, other)]
    views[0].write_many({"a": bytes(10), "b": bytes(10)})
    drafts = [view.draft() for view in views]
    for draft, name in zip(drafts, "ab", strict=True):
        draft.delete(name), draft.write("new-" + name, bytes(900))
    # The second lands after the first has been admitted.
    one.once("write", ".vfs/quota/files", drafts[1].apply)
    with pytest.raises(LimitError):
        drafts[0].apply()
    assert list(contents(views[0])) == ["a", "new-b"]


def test_moves_that_fail_half_way_do_not_add_up(short_leases):
    machine = machines(1)[0]
    view = machine.fs.with_quota(max_bytes=1000)
    view.write("a", bytes(1000))
    machine.before = lambda call, path: call == "delete" and fail(StorageError())
    for name in "bcd":
        with suppress(StorageError, LimitError):
            view.move("a", name)
    assert list(contents(view)) == ["a", "b"]


def test_a_put_back_is_never_refused_but_an_undo_needs_room():
    view = open_filesystem("memory://").with_quota(max_bytes=10)
    view.write("d/a", bytes(10))
    with pytest.raises(KeyError), view.recording("fails") as tracked:
        tracked.delete_directory("d", recursive=True)
        view.write("b", bytes(10))
        raise KeyError
    assert list(contents(view)) == ["b", "d/a"]
    with view.recording("delete") as tracked:
        tracked.delete("b")
    with pytest.raises(LimitError):
        view.undo(tracked.undo_id)


def test_on_s3_a_write_costs_less_than_one_more_request_and_cannot_shadow_a_file(open_proxied):
    fs, proxy = open_proxied("minio")
    fs.write_many({"file": "1", "directory/a": "1"})
    with proxy.counting() as requests:
        for number in range(40):
            fs.with_quota(max_bytes=10**6).write(f"new/{number % 20}/a", "1")
    assert len(requests) <= 80
    view = fs.with_quota(max_bytes=10**6)
    for path in ("file/a", "file/b/c", "new/3/a/b"):
        with pytest.raises(NotDirectoryError):
            view.write(path, "1")
    for path in ("directory", "new", "new/3"):
        with pytest.raises(IsDirectoryError):
            view.write(path, "1")
    with pytest.raises(NotDirectoryError):
        view.write_many({"x": "1", "x/y": "1"})
    view.delete("file")
    view.write("file/a", "1")


def test_a_new_memory_store_never_inherits_a_count():
    for size in (10, 0) * 5:
        fs = open_filesystem("memory://", history=False)
        fs.write("a", bytes(size))
        assert fits(fs.with_quota(max_bytes=10), "b", 5) == (not size)
        del fs
        gc.collect(0)
