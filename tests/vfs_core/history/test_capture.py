"""A capture records what other programs do to the tree, so that it can be undone."""

import asyncio
import os
import subprocess

import pytest

from tests.stores.snapshots import changes, on_disk, picture
from vfs_core import (
    AccessDeniedError,
    ConflictError,
    Filesystem,
    LocalAdapter,
    NotFoundError,
    StorageError,
    UnsupportedError,
    View,
    open_filesystem,
)


@pytest.fixture
def disk(tmp_path):
    fs = open_filesystem(tmp_path, durable=False)
    fs.write_many({"a.txt": "one\n", "src/b.py": "b", "big": bytes(range(256)) * 9000})
    return fs


def sh(folder, script):
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)


def test_what_a_shell_did_is_one_record_and_no_revision(disk, tmp_path):
    before = picture(disk)
    with disk.capture("shell", actor="agent", group="run") as captured:
        sh(tmp_path, "sed -i s/one/two/ a.txt; chmod 600 a.txt; rm -r src big; echo > src")
        sh(tmp_path, "mkdir -p big/empty; ln -s a.txt link; mkdir .git node_modules")
    after = picture(disk)
    assert ("a.txt", "modified") in changes(captured.changes) and disk.list_revisions() == []
    (record,) = disk.list_undo_records(group="run")
    assert (record.id, record.label, record.actor) == (captured.undo_id, "shell", "agent")
    disk.prune()
    disk.verify()
    redo_id = disk.undo(captured.undo_id)
    assert picture(disk) == before | {p: after[p] for p in (".git", "node_modules")}
    disk.undo(redo_id)
    assert picture(disk) == after


def test_it_works_on_every_store_and_keeps_the_changes_of_a_block_that_raises(fs):
    fs.write_many({"a": "1", "d/b": "2"})
    before = picture(fs)
    with fs.capture("nothing") as idle:
        pass
    assert (idle.undo_id, fs.list_undo_records()) == ("", [])
    with pytest.raises(KeyError), fs.capture("fails") as captured:
        fs.write_many({"a": "3", "e/c": "4"})
        fs.delete_directory("d", recursive=True)
        raise KeyError
    assert fs.read("a") == b"3"
    fs.undo(captured.undo_id)
    assert picture(fs) == before


def test_a_later_edit_is_a_conflict(disk):
    with disk.capture("shell") as captured:
        disk.write("a.txt", "two")
    disk.write("a.txt", "a person's")
    with pytest.raises(ConflictError):
        disk.undo(captured.undo_id)


@pytest.mark.parametrize("order", ["T", "TS", "ST", "STS", "TST", "MS", "SM", "AS", "SA"])
def test_changes_with_records_of_their_own_are_not_recorded_twice(disk, order):
    """T is a tool's write, M its move, A its append, and S a shell's write."""
    before, path = picture(disk), "a.txt"
    with disk.capture("turn", group="run") as captured:
        for number, step in enumerate(order):
            if step == "S":
                disk.write(path, f"shell {number}")
                continue
            with disk.recording("tool", group="run") as tracked:
                if step == "M":
                    tracked.move(path, path := "moved/a.txt")
                else:
                    (tracked.append if step == "A" else tracked.write)(path, f"tool {number}")
    assert bool(captured.undo_id) == ("S" in order)
    disk.undo([record.id for record in disk.list_undo_records(group="run")])
    assert picture(disk) == before


def test_another_process_ends_it_even_after_a_prune(disk, tmp_path):
    before = picture(disk)
    disk.capture("begin", key="call-1").begin()
    sh(tmp_path, "rm -r src big")
    disk.commit()
    disk.prune(keep_last=1)
    other = open_filesystem(tmp_path, durable=False)
    undo_id = other.capture("rm", key="call-1").end()
    with pytest.raises(NotFoundError):
        other.capture("rm", key="call-1").end()
    disk.prune(keep_last=1)
    disk.undo(undo_id)
    assert picture(disk) == before


def test_one_that_never_ended_is_recorded_outside_the_run(disk):
    disk.capture("first", key="hook", group="run").begin()
    disk.write("a.txt", "by anyone")
    with disk.capture("second", key="hook", group="run"):
        disk.write("src/b.py", "by the run")
    found = [(each.group, each.paths) for each in disk.list_undo_records()]
    assert found == [("run", ("src/b.py",)), (None, ("a.txt",))]


def test_hidden_files_are_not_saved_and_protected_ones_do_not_block_the_undo(disk):
    disk.write(".env", "KEY")
    view = disk.restricted(hide=[".env"], protect=["src/"])
    with view.capture("shell", group="run") as captured:
        disk.write_many({".env": "2", "src/b.py": "2", "a.txt": "2"})
    assert changes(captured.changes) == [("a.txt", "modified"), ("src/b.py", "modified")]
    view.undo(captured.undo_id)
    disk.undo(next(each.id for each in disk.list_undo_records() if each.group is None))
    assert [disk.read(path) for path in ("a.txt", "src/b.py", ".env")] == [b"one\n", b"b", b"2"]


def test_a_failure_to_record_does_not_put_the_changes_back(tmp_path):
    class NoSeals(View):
        is_broken = True

        def write(self, path, content, options):
            if self.is_broken and path.endswith(".end"):
                raise StorageError("the disk failed")
            return self.inner.write(path, content, options)

    fs = Filesystem(store := NoSeals(LocalAdapter(tmp_path, durable=False)))
    fs.write("a", "1")
    with pytest.raises(StorageError), fs.capture("shell") as captured:
        fs.write("a", "2")
    store.is_broken = False
    fs.recover()
    assert fs.read("a") == b"2"
    fs.undo(captured.end())
    assert fs.read("a") == b"1"


def test_purge_and_prune_free_what_it_saved(disk, tmp_path):
    def history_bytes():
        return sum(len(data or b"") for path, (data, *_) in on_disk(tmp_path / ".vfs").items())

    for erase in (disk.prune, lambda: disk.purge("secret")):
        disk.write("secret", os.urandom(200_000))
        with disk.capture("nothing"):
            pass
        assert history_bytes() > 200_000
        erase()
        assert history_bytes() < 50_000
    with pytest.raises(NotFoundError, match="purged"), disk.capture("shell"):
        disk.delete("secret")
        disk.purge("secret")


def test_it_needs_a_writable_history_and_works_from_asyncio(disk):
    async def main():
        async with disk.aio.capture("shell") as captured:
            disk.delete("a.txt")
        return captured.undo_id

    disk.undo(asyncio.run(main()))
    assert disk.exists("a.txt")
    with pytest.raises(AccessDeniedError):
        disk.read_only().capture("shell")
    with pytest.raises(UnsupportedError), disk.recording("outer") as tracked:
        tracked.capture("shell")
