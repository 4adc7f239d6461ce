"""History costs about the size of the change, and a prune can always give space back."""

import os
import random
import threading
import time
from contextlib import suppress

import pytest

from tests.stores.meddling import two_users
from tests.stores.trees import contents
from vfs_core import Filesystem, LimitError, MemoryAdapter, NotFoundError, open_filesystem

MIB = 2**20


def lines(count, seed=0):
    chance = random.Random(seed)
    return [b"%d,%s\n" % (number, chance.randbytes(16).hex().encode()) for number in range(count)]


def recorded(fs, act):
    with fs.recording("test") as tracked:
        act(tracked)
    return tracked.undo_id


def size(fs):
    return fs.usage().history_bytes


def test_appends_cost_what_they_add():
    fs, rows = open_filesystem("memory://"), lines(6300)
    fs.write("log", b"".join(rows[:6000]))
    ids = [recorded(fs, lambda tracked, row=row: tracked.append("log", row)) for row in rows[6000:]]
    assert size(fs) < 300 * 1000
    fs.undo(ids)
    assert fs.read("log") == b"".join(rows[:6000])


def test_edits_of_a_large_file_cost_the_lines_around_them_in_any_process(shared_store):
    def newly_opened():
        return open_filesystem(shared_store[0], **shared_store[1])

    rows = lines(23_000)
    fs, original = newly_opened(), b"".join(rows)
    fs.write("data", original)
    ids, sizes = [], []
    for number in range(6):
        rows[number * 3000] = b"edited\n"
        ids.append(recorded(newly_opened(), lambda tracked: tracked.write("data", b"".join(rows))))
        sizes.append(size(fs))
    assert sizes[0] < 0.6 * len(original) and sizes[-1] - sizes[0] < 5 * 25_000
    fs.verify()
    fs.undo(ids)
    assert fs.read("data") == original


def test_bytes_that_are_saved_again_are_whole_though_their_pieces_lie_in_several_records():
    fs, rows = open_filesystem("memory://"), lines(8000)
    fs.write("data", b"".join(rows))
    for number in range(3):
        rows[number * 3000] = b"edited\n"
        undo_id = recorded(fs, lambda tracked: tracked.write("data", b"".join(rows)))
    for _ in range(3):
        undo_id = fs.undo(fs.undo(undo_id))
    fs.verify()
    assert fs.read("data") == b"".join(rows)


def test_a_row_inserted_at_the_top_costs_one_piece():
    fs, text = open_filesystem("memory://"), b"".join(lines(150_000))
    fs.write("rows.csv", text)
    first, before = fs.commit(), size(fs)
    fs.write("rows.csv", b"new row\n" + text)
    second = fs.commit()
    assert size(fs) - before < 60_000
    assert (fs.read_revision("rows.csv", first), fs.at(second).read("rows.csv", offset=8)) == (
        text,
        text,
    )


@pytest.mark.parametrize("file_size", [50_000, MIB])
def test_deleting_and_undoing_in_a_loop_stores_the_content_once(file_size):
    fs = open_filesystem("memory://").with_quota(max_history_bytes=2 * file_size)
    fs.write("a", data := os.urandom(file_size))
    for _ in range(15):
        fs.undo(recorded(fs, lambda tracked: tracked.delete("a")))
    assert (fs.read("a"), size(fs) < 2 * file_size) == (data, True)


@pytest.mark.parametrize("prune", ["afterwards", "just before the step", "just after it looked"])
def test_an_undo_record_shares_committed_content_and_no_prune_takes_that_away(prune):
    store, fs, other = two_users()
    for count in (1, 2):  # Its pieces then lie in two packs.
        fs.write("a", data := random.Random(0).randbytes(2 * MIB)[: count * MIB])
        fs.commit()
    other.restricted(hide=["a"]).write("b", "1") and other.restricted(hide=["a"]).commit()
    ids = []

    def delete():
        ids.append(recorded(fs, lambda tracked: tracked.delete("a")))

    if prune == "just before the step":
        store.before("write", ".vfs/undo", lambda: other.prune(keep_last=1))
    if prune == "just after it looked":
        store.before("write", ".vfs/log", delete)
    else:
        delete()
    if prune == "afterwards":
        assert size(fs) < 2.15 * MIB
    for _ in range(2):
        other.prune(keep_last=1)
    other.verify()
    other.undo(ids)
    assert fs.read("a") == data


def test_an_expired_record_stays_while_a_later_one_uses_its_bytes(tmp_path):
    hasty, patient = (open_filesystem(tmp_path, undo_ttl=ttl, durable=False) for ttl in (1, 60))
    hasty.write("a", data := os.urandom(200_000))
    recorded(hasty, lambda tracked: tracked.write("a", data + b"1"))
    undo_id = recorded(patient, lambda tracked: tracked.delete("a"))
    time.sleep(1)
    recorded(hasty, lambda tracked: None)
    hasty.prune()
    patient.undo(undo_id)
    assert patient.read("a") == data + b"1"


def test_nothing_is_borrowed_from_a_history_that_has_been_erased():
    _, fs, other = two_users()
    fs.write("a", data := os.urandom(200_000))
    fs.undo(recorded(fs, lambda tracked: tracked.delete("a")))
    other.delete_history()
    version = fs.stat("a").version
    other.undo(recorded(fs, lambda tracked: tracked.write("a", "1", if_version=version)))
    assert fs.read("a") == data


class Disk(MemoryAdapter):
    """A store with room for `blocks` blocks of 4 KiB."""

    blocks = 10**9

    def used(self):
        return sum(-(-entry.size // 4096) for entry in self._files())

    def _files(self):
        waiting = [""]
        while waiting:
            for entry in self.list(waiting.pop()):
                waiting += [entry.path] * (entry.kind == "directory")
                yield entry

    def write(self, path, content, *options):
        content = content if isinstance(content, bytes) else b"".join(content)
        if self.used() + -(-len(content) // 4096) > self.blocks:
            raise LimitError("the disk is full", path=path)
        return super().write(path, content, *options)


@pytest.mark.parametrize("shared_pack", [False, True])
def test_a_prune_frees_space_on_a_full_disk(shared_pack):
    disk = Disk()
    fs = Filesystem(disk)
    fs.write_many({f"d/{number}": os.urandom(100) for number in range(300 * shared_pack)})
    for _ in range(4):
        fs.write("large", os.urandom(300_000))
        newest = fs.commit()
    before, disk.blocks = contents(fs), disk.used()
    assert fs.prune(keep_last=1) == 3
    assert (size(fs) < 400_000, fs.list_revisions()) == (True, [newest])
    assert contents(fs.at(newest)) == before
    fs.verify()


def test_a_commit_after_a_prune_was_cut_short_on_a_full_disk_stores_everything_again():
    disk = Disk()
    fs, versions = Filesystem(disk), [os.urandom(100_000) for _ in range(2)]
    for data in versions:
        fs.write("a", data) and fs.commit()
    disk.blocks, delete = disk.used(), disk.delete

    def fill_up_again(path, *arguments):
        delete(path, *arguments)
        disk.blocks = disk.used() if "/packs/" in path else disk.blocks

    disk.delete = fill_up_again
    with pytest.raises(LimitError):
        fs.prune(keep_last=1)
    disk.blocks, disk.delete = 10**9, delete
    fs.write("a", versions[0])
    assert fs.read_revision("a", fs.commit()) == versions[0]
    fs.verify()
    assert (fs.prune(), len(fs.list_revisions())) == (0, 2)
    fs.verify()


def test_prunes_and_checks_that_run_at_once_raise_no_false_alarm(tmp_path):
    failures = []

    def work(name):
        fs = open_filesystem(tmp_path, durable=False)
        try:
            for number in range(8):
                fs.write(name, str(number))
                revision = fs.commit()
                fs.prune(keep_last=1)
                fs.verify()
                with suppress(NotFoundError):
                    assert fs.read_revision(name, revision) == b"%d" % number
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=work, args=(name,)) for name in "abcdefgh"]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert failures == []


def test_erasing_the_history_keeps_private_files_unless_asked(fs):
    for view in (fs, fs.scoped("tenant")):
        view.write("a", "1") and view.commit()
        view.private("notes").write("n", "durable")
    fs.delete_history()
    for view in (fs, fs.scoped("tenant")):
        assert (view.list_revisions(), view.private("notes").read("n")) == ([], b"durable")
    fs.delete_history(private=True)
    assert (size(fs), fs.private("notes").exists("n")) == (0, False)


def test_a_long_backlog_expires_a_part_at_a_time_and_spares_what_is_borrowed(monkeypatch):
    store, true = MemoryAdapter(), time.time_ns
    fs = Filesystem(store, undo_ttl=1000)

    def skip(seconds):
        monkeypatch.setattr(time, "time_ns", lambda: true() + seconds * 10**9)
        monkeypatch.setattr(time, "time", lambda: true() / 1e9 + seconds)

    fs.write("a", data := os.urandom(100_000))
    for number in range(520):
        recorded(fs, lambda tracked, number=number: tracked.write("n", str(number)))
    recorded(fs, lambda tracked: tracked.write("a", data + b"1"))
    skip(400)
    borrower = recorded(fs, lambda tracked: tracked.delete("a"))
    full = size(fs)
    skip(1100)
    later = Filesystem(store, undo_ttl=1000)
    recorded(later, lambda tracked: None)
    assert 0.85 * full < size(fs) < 0.95 * full
    for _ in range(10):
        recorded(later, lambda tracked: None)
    assert size(fs) < 150_000
    later.undo(borrower)
    assert fs.read("a") == data + b"1"
