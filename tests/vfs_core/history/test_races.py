"""Several processes commit, record and prune at once."""

import multiprocessing
import random
import time

import pytest

from vfs_core import (
    ConflictError,
    Filesystem,
    IncompleteError,
    MemoryAdapter,
    NotFoundError,
    View,
    open_filesystem,
)
from vfs_core.history import rollback
from vfs_core.history.revisions import committing
from vfs_core.history.revisions.store import RevisionStore
from vfs_core.operations import steady

ROUNDS = 10
KEPT = 6


def _commit(fs, name):
    acknowledged = []
    for number in range(ROUNDS):
        # Contents come round again, so commits keep counting on objects that prunes want to drop.
        content = f"{name} {number % 3}".encode() * 200
        fs.write(name, content)
        revision = fs.commit(name)
        acknowledged.append((revision, name, content))
        try:
            assert fs.read_revision(name, revision) == content
        except NotFoundError:
            assert revision.timestamp < fs.list_revisions()[-1].timestamp
    return acknowledged


def _record(fs, name):
    for number in range(ROUNDS):
        with fs.recording(name, group=name) as tracked:
            tracked.append("log", f"{name} {number}\n")
    return []


def _prune(fs, name):
    for _ in range(ROUNDS):
        fs.prune(keep_last=KEPT)
        fs.verify()
    return []


def _work(url, options, job, name):
    return job(open_filesystem(url, **options), name)


def test_every_acknowledged_revision_that_was_not_pruned_reads_back(shared_store):
    jobs = [_commit, _commit, _commit, _record, _record, _prune, _prune]
    with multiprocessing.get_context("fork").Pool(len(jobs)) as pool:
        work = [(*shared_store, job, f"worker{number}") for number, job in enumerate(jobs)]
        acknowledged = [each for result in pool.starmap(_work, work, 1) for each in result]

    fs = open_filesystem(shared_store[0], **shared_store[1])
    fs.verify()
    kept = fs.list_revisions()
    assert len(kept) >= KEPT
    assert [each.parent for each in kept[:-1]] == [each.id for each in kept[1:]]
    for revision, name, content in acknowledged:
        if revision.timestamp >= kept[-1].timestamp:
            assert fs.read_revision(name, revision) == content
    assert len(set(fs.read_text("log").splitlines())) == 2 * ROUNDS
    fs.undo([record.id for record in fs.list_undo_records()])
    assert not fs.exists("log")


def test_a_reader_that_has_followed_a_prune_does_not_take_what_it_dropped_for_damage():
    fs = open_filesystem("memory://")
    fs.write_many({"kept": b"k" * 300_000, "dropped": "old"})
    past = fs.at(fs.commit())
    assert past.exists("dropped")
    fs.write("dropped", "new")
    fs.commit()
    fs.prune(keep_last=1)
    assert past.read("kept") == b"k" * 300_000
    with pytest.raises(NotFoundError):
        past.read("dropped")


def test_a_short_listing_during_a_rollback_loses_no_revision(tmp_path, monkeypatch):
    fs, other = (open_filesystem(tmp_path, durable=False) for _ in range(2))
    fs.write("page", "old")
    first = fs.commit(random.Random(0).randbytes(32_000).hex())  # Too large to be absorbed.
    fs.write("page", "new")
    restore = rollback.restore

    def restore_while_others_work(*arguments):
        restore(*arguments)
        other.write("large", "1")
        other.commit(random.Random(1).randbytes(8_500).hex(), paths=["large"])
        other.write("small", "1")
        other.commit(paths=["small"])
        fs.list_revisions(limit=2)

    monkeypatch.setattr(rollback, "restore", restore_while_others_work)
    fs.rollback(first)
    assert open_filesystem(tmp_path).list_revisions()[-1] == first
    fs.verify()


def test_records_stay_in_order_after_all_have_been_pruned(tmp_path, monkeypatch):
    def record(fs, label):
        with fs.recording(label) as tracked:
            tracked.write("file", label)

    server = open_filesystem(tmp_path, durable=False)
    for _ in range(4):
        record(server, "old")
    later, monotonic, time_ns = 8 * 86_400, time.monotonic, time.time_ns
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + later)
    monkeypatch.setattr(time, "time_ns", lambda: time_ns() + later * 10**9)
    newcomer = open_filesystem(tmp_path, durable=False)
    newcomer.prune()
    newcomer = open_filesystem(tmp_path, durable=False)
    for fs, label in [(newcomer, "1"), (server, "2"), (newcomer, "3")]:
        record(fs, label)
    assert [each.label for each in server.list_undo_records()] == ["3", "2", "1"]


@pytest.mark.parametrize("meanwhile", ["prune", "recordings"])
def test_what_others_do_during_a_long_recording_is_no_conflict(meanwhile):
    fs = open_filesystem("memory://")
    one, other = (random.Random(seed).randbytes(1_100_000) for seed in range(2))
    fs.write_many({"one": one, "other": other, ".venv/copy": other})
    if meanwhile == "prune":
        fs.commit()
        fs.delete("other")
    else:
        with fs.recording("earlier") as tracked:
            tracked.delete("other")
    with fs.recording("long") as tracked:
        tracked.delete("one")
        if meanwhile == "prune":
            fs.commit()
            fs.prune(keep_last=1)
        for _ in range(260 if meanwhile == "recordings" else 0):
            with fs.recording("short") as short:
                short.write("note", "1")
        tracked.write(".venv/copy", "new", if_version=fs.stat(".venv/copy").version)
    fs.undo(tracked.undo_id)
    assert (fs.read("one"), fs.read(".venv/copy")) == (one, other)


def test_bytes_that_one_prune_has_moved_are_saved_from_the_next(monkeypatch):
    fs, noise = open_filesystem("memory://"), random.Random(0).randbytes
    wanted = noise(100_000)
    fs.write_many({"large": noise(1_100_000), "file": wanted, ".venv/copy": wanted})
    fs.commit()
    with fs.recording("long") as tracked:

        def delete_first(*arguments, **options):
            monkeypatch.undo()
            tracked.delete(".venv/copy")
            return RevisionStore.start_epoch(*arguments, **options)

        tracked.delete("large")
        fs.prune()
        fs.delete("file")
        fs.commit()
        monkeypatch.setattr(RevisionStore, "start_epoch", delete_first)
        fs.prune(keep_last=1)
    fs.undo(tracked.undo_id)
    assert fs.read(".venv/copy") == wanted


@pytest.mark.parametrize("paths", [None, ["d"]])
def test_head_does_not_go_back_behind_a_commit_that_has_returned(paths):
    store = MemoryAdapter()
    other = Filesystem(store)
    other.write_many({"d/a": "0", "d/b": "0"})
    other.commit()
    other.write_many({"d/a": "1", "d/b": "1", "d/gone": "1"})

    class Overtaken(View):
        def write(self, path, *arguments):
            if "/packs/" in path and other.exists("d/gone"):
                other.write_many({"d/a": "2", "d/b": "0", "d/new": "2"})
                other.delete("d/gone")
                other.commit()
            return super().write(path, *arguments)

    Filesystem(Overtaken(store)).commit(paths=paths)
    assert not other.exists("d/gone")
    assert other.diff() == []


def test_a_commit_that_waits_for_a_busy_file_is_not_overtaken_for_ever(monkeypatch):
    monkeypatch.setattr(steady, "PATIENCE_SECONDS", 0.005)
    store = MemoryAdapter()
    other = Filesystem(store)
    other.write("count", "0")
    other.commit()
    other.write_many({"busy": "0", "mine": "1"})

    class Busy(View):
        def open(self, path):
            if path != "busy":
                return super().open(path)
            count = int(other.read("count"))
            assert count < 200
            other.write("count", str(count + 1))
            other.commit(paths=["count"])
            raise ConflictError(path=path)

    with pytest.raises(IncompleteError) as raised:
        Filesystem(Busy(store)).commit()
    assert list(raised.value.causes) == ["busy"]
    assert other.read_revision("count", raised.value.result) == other.read("count")
    assert other.read_revision("mine", raised.value.result) == b"1"


def test_a_commit_lands_although_another_does_in_each_of_its_pauses(monkeypatch):
    store = MemoryAdapter()
    fs, other = Filesystem(store), Filesystem(store)
    fs.write("mine", "1")
    attempts = committing.attempts

    def overtaken(seconds):
        for attempt in range(20):
            with monkeypatch.context() as patch:
                patch.setattr(committing, "attempts", attempts)
                other.write("theirs", random.randbytes(8))
                other.commit(paths=["theirs"])
            yield attempt

    monkeypatch.setattr(committing, "attempts", overtaken)
    assert fs.read_revision("mine", fs.commit()) == b"1"
    assert other.diff() == []
