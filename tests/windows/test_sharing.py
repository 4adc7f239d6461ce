"""Other programs that have a file open, and other processes that use this library."""

import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from vfs_core import ConflictError, NotEmptyError, StorageError, open_filesystem
from vfs_core._support import nt


def start(code, root):
    prelude = "import sys, time, vfs_core\nfs = vfs_core.open_filesystem(sys.argv[1])\n"
    command = [sys.executable, "-c", prelude + code, str(root)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def on_first_refusal(monkeypatch, step):
    """Call `step` once, at the moment that a call is refused because a file is in use."""
    real, steps = nt.InUse.error, [step]

    def error():
        while steps:
            steps.pop()()
        return real()

    monkeypatch.setattr(nt.InUse, "error", error)
    return steps


CHANGES = {
    "write": lambda fs, version: fs.write("a", b"ours", if_version=version),
    "delete": lambda fs, version: fs.delete("a", if_version=version),
    "move": lambda fs, _: fs.move("a", "c"),
    "move over": lambda fs, _: fs.move("b", "a", overwrite=True),
}


@pytest.mark.usefixtures("either_disk")
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_waits_for_a_program_that_has_the_file_open(fs, root, change, monkeypatch):
    version = fs.write_many({"a": b"old", "b": b"ours"})[0].version
    with open(root / "a") as held:
        waiting = on_first_refusal(monkeypatch, held.close)
        CHANGES[change](fs, version)
    assert not waiting
    assert not fs.exists("a") or fs.read("a") == b"ours"


@pytest.mark.usefixtures("either_disk")
@pytest.mark.parametrize("change", ["write", "delete"])
def test_what_that_program_saves_meanwhile_is_not_lost(fs, root, change, monkeypatch):
    version = fs.write("a", b"old").version
    with open(root / "a", "ab") as editor, pytest.raises(ConflictError):
        editor.write(b" and new")
        on_first_refusal(monkeypatch, editor.close)
        CHANGES[change](fs, version)
    assert fs.read("a") == b"old and new"


@pytest.mark.usefixtures("either_disk", "impatient")
def test_a_file_that_stays_open_is_a_retryable_error_and_nothing_changes(fs, root):
    version = fs.write_many({"a": b"old", "b": b"ours"})[0].version
    with open(root / "a"):
        for change in CHANGES.values():
            with pytest.raises(StorageError, match="another program has it open") as caught:
                change(fs, version)
            assert caught.value.retryable and str(root) not in str(caught.value)
        with pytest.raises(StorageError), fs.recording("two changes") as recording:
            recording.write("b", b"changed")
            recording.write("a", b"changed")
        assert fs.append("a", b"er").size == 5
    assert sorted(os.listdir(root)) == [".vfs", "a", "b"]
    assert fs.read_many(["a", "b"]) == {"a": b"older", "b": b"ours"}


@pytest.mark.usefixtures("impatient")
def test_a_file_that_is_open_to_nobody_else_is_still_listed(fs, root):
    fs.write("d/locked", b"123")
    with nt.create(None, f"\\??\\{root}\\d\\locked", nt.FILE_READ_DATA, share=0):
        assert [each.size for each in fs.list_contents("d")] == [3]
        with pytest.raises(StorageError, match="has it open"):
            fs.read("d/locked")
    with (
        nt.create(None, f"\\??\\{root}\\d", nt.FILE_READ_DATA, share=3),
        pytest.raises(NotEmptyError),
    ):
        fs.delete_directory("d")


@pytest.mark.usefixtures("impatient")
def test_on_ntfs_a_reader_keeps_its_version_but_holds_up_a_move_of_its_folder(ntfs, fs):
    fs.write("d/a", b"old" * 9999)
    with fs.open("d/a") as reader:
        with pytest.raises(StorageError, match="has it open"):
            fs.move("d", "e")
        fs.write("d/a", b"new")
        fs.delete_directory("d", recursive=True)
        assert reader.read() == b"old" * 9999
    assert not ntfs.handles


def test_elsewhere_a_reader_holds_up_nothing_and_notices_a_change(older_disk, fs):
    for change in (lambda: fs.write("a", b"new"), lambda: fs.delete("a")):
        fs.write("a", b"old")
        with fs.open("a") as reader, pytest.raises(ConflictError):
            change()
            reader.read()


@pytest.mark.usefixtures("either_disk")
def test_a_hard_link_is_replaced_without_touching_the_others(fs, root):
    fs.write("d/a", b"old")
    for name in "bc":
        os.link(root / "d/a", root / "d" / name)
    fs.append("d/a", b"er")
    assert list(fs.read_many(["d/a", "d/b"]).values()) == [b"older", b"old"]
    fs.delete_directory("d", recursive=True)


def test_processes_and_threads_lose_no_update_and_no_line(fs, root):
    work = (
        "for _ in range(25):\n"
        "    fs.update('count', lambda old: b'%d' % (int(old) + 1), default=b'0')\n"
        "    fs.append('log', b'x' * 2999 + b'\\n')\n"
    )
    children = [start(f"print(flush=True)\ninput()\n{work}", root) for _ in range(2)]
    threads = [threading.Thread(target=exec, args=(work, {"fs": fs})) for _ in range(2)]
    for child in children:
        child.stdout.readline()
    for child, thread in zip(children, threads, strict=True):
        child.stdin.write(b"\n")
        child.stdin.flush()
        thread.start()
    for child, thread in zip(children, threads, strict=True):
        thread.join()
        child.communicate()
    assert fs.read("count") == b"100"
    assert fs.read("log") == (b"x" * 2999 + b"\n") * 100


def test_a_killed_process_leaves_no_lock_no_file_and_no_half_recording(fs, root, monkeypatch):
    fs.write("a", b"old")
    code = """
from vfs_core.adapters.local import syscalls
with fs.recording("doomed") as recording:
    recording.write("a", b"new")
    # From here on it stops while it holds the directory's lock and a temporary file.
    syscalls.rename = lambda *_, **__: (print(flush=True), input())
    fs.write("b", b"never")
"""
    monkeypatch.setattr("vfs_core.adapters.local.directories._LOCK_WAIT_SECONDS", 0.1)
    with start(code, root) as child:
        child.stdout.readline()
        with pytest.raises(StorageError, match="locked"):
            open_filesystem(root).write("c", b"")
        assert len(os.listdir(root)) == 3 and fs.read("a") == b"new"
        child.kill()
        child.wait()
    assert [record.interrupted for record in fs.list_undo_records()] == [True]
    open_filesystem(root).write("c", b"")
    fs.recover()
    assert fs.read("a") == b"old"
    assert sorted(os.listdir(root)) == [".vfs", "a", "c"]


def test_a_sweep_spares_a_write_that_is_under_way(fs, root):
    def chunks():
        yield b"1"
        open_filesystem(root).prune()
        yield b"2"

    (root / f".vfs-{'0' * 24}.tmp").touch()
    fs.write_stream("a", chunks())
    assert (os.listdir(root), fs.read("a")) == (["a"], b"12")


def test_a_share_that_refuses_a_rename_relative_to_a_handle(ntfs, older_disk, fs):
    ntfs.is_share = True
    fs.write("d/a", b"old")
    fs.write("d/a", b"new")
    fs.move("d/a", "b")
    assert fs.read("b") == b"new"


def test_waiting_for_a_directory_on_the_way_does_not_multiply(fs, root, monkeypatch, impatient):
    fs.write("d/a", b"1")
    refusals, real = [], nt.InUse.error
    monkeypatch.setattr(nt.InUse, "error", lambda: refusals.append(1) or real())
    monkeypatch.setattr(nt, "attempts", lambda _: range(20))
    monkeypatch.setattr(nt, "time", SimpleNamespace(monotonic=lambda: len(refusals) * 0.01))
    with (
        nt.create(None, f"\\??\\{root}\\d", nt.FILE_READ_DATA, share=0),
        pytest.raises(StorageError, match="has it open"),
    ):
        fs.delete("d/a")
    assert len(refusals) < 10


def test_a_read_waits_for_a_locked_range(fs, monkeypatch):
    fs.write("a", b"1")
    real, refusals = nt._call, [nt.failure(0xC0000054)]

    def call(name, *arguments, **options):
        if name == "NtReadFile" and refusals:
            raise refusals.pop()
        return real(name, *arguments, **options)

    monkeypatch.setattr(nt, "_call", call)
    assert (fs.read("a"), refusals) == (b"1", [])


def test_a_write_into_a_directory_that_is_removed_just_before_it(ntfs, fs, monkeypatch):
    fs.create_directory("d")
    removals = [lambda: fs.delete_directory("d")]
    monkeypatch.setattr(
        "vfs_core.adapters.local.temporary.Sweeper.visit", lambda *_: removals and removals.pop()()
    )
    fs.write("d/a", b"1")
    assert fs.read("d/a") == b"1"
