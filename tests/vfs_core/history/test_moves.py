"""Moves and appends in recordings and drafts: what they cost, and what they must not lose."""

import errno
import os
import random
from collections import Counter
from itertools import product

import pytest

from tests.stores.buckets import bucket_fixture
from tests.stores.meddling import fail, two_users
from tests.stores.snapshots import picture
from tests.stores.trees import contents
from tests.stores.users import run_unprivileged, users_folder
from tests.vfs_core.history.test_whole_files import drafted, put_back, recorded
from vfs_core import (
    AccessDeniedError,
    ConflictError,
    IncompleteError,
    LimitError,
    StorageError,
    open_filesystem,
    paths,
)

LARGE = random.Random(0).randbytes(2**20)
bucket = bucket_fixture("minio")
makers = pytest.mark.parametrize("make", [recorded, drafted])


@makers
@pytest.mark.parametrize("start", [b"", LARGE], ids=["small", "large"])
def test_a_logger_keeps_its_file_through_a_move_an_undo_and_a_redo(tmp_path, make, start):
    fs = open_filesystem(tmp_path)
    fs.write("logs/app", start + b"0")
    with open(tmp_path / "logs/app", "ab", buffering=0) as logger:
        undo_id = fs.undo(fs.undo(make(fs, lambda it: it.move("logs", "old"))))
        logger.write(b"1")
        with pytest.raises(ConflictError):
            fs.undo(undo_id)
        fs.undo(undo_id, force=True)
        put_back(fs, lambda it: (it.move("logs", "old"), logger.write(b"2")))
        logger.write(b"3")
    assert contents(fs) == {"logs/app": start + b"0123"}


@makers
@pytest.mark.parametrize("start", [b"0", LARGE], ids=["small", "large"])
def test_a_logger_keeps_its_file_through_an_append_an_undo_and_a_redo(tmp_path, make, start):
    fs = open_filesystem(tmp_path)
    fs.write("log", start)
    with open(tmp_path / "log", "ab", buffering=0) as logger:
        undo_id = make(fs, lambda it: it.append("log", "a"))
        assert fs.usage().history_bytes < 3000
        fs.undo(fs.undo(undo_id))
        logger.write(b"1")
        put_back(fs, lambda it: it.append("log", "b"))
        logger.write(b"2")
    assert fs.read("log") == start + b"a12"


def test_a_recorded_append_leaves_other_hard_links_alone(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write("log", "1")
    os.link(tmp_path / "log", tmp_path / "backup")
    undo_id = recorded(fs, lambda it: it.append("log", "2"))
    assert contents(fs) == {"backup": b"1", "log": b"12"}
    fs.undo(undo_id)
    assert contents(fs) == {"backup": b"1", "log": b"1"}


def test_a_recorded_append_that_fails_is_cut_back(tmp_path, monkeypatch):
    def fill_up(descriptor, data):
        if bytes(data) == b" and half":
            raise OSError(errno.ENOSPC, "full")
        return write(descriptor, b"half" if bytes(data) == b"half and half" else data)

    fs, write = open_filesystem(tmp_path), os.write
    fs.write("log", "1")
    monkeypatch.setattr(os, "write", fill_up)
    with fs.recording("goes on") as tracked, pytest.raises(LimitError):
        tracked.append("log", "half and half")
    assert (fs.read("log"), tracked.paths) == (b"1", ())


@makers
def test_a_move_is_a_rename_that_saves_no_bytes(tmp_path, make):
    fs = open_filesystem(tmp_path, durable=False)
    fs.write_many({f"tree/{n % 5}/{n}": LARGE[n * 1000 :][:1000] for n in range(100)})
    os.mkfifo(tmp_path / "tree/pipe")
    with open(tmp_path / "tree/huge", "wb") as huge:
        huge.truncate(2**31)

    def inodes(name):
        top = tmp_path / name
        return {path.relative_to(top): path.stat().st_ino for path in (top, *top.rglob("*"))}

    before = inodes("tree")
    undo_id = make(fs, lambda it: it.move("tree", "new/place"))
    assert inodes("new/place") == before
    fs.undo(undo_id)
    assert (inodes("tree"), fs.exists("new")) == (before, False)
    assert fs.usage().history_bytes < 20_000


@pytest.mark.parametrize("make", [recorded, drafted, lambda fs, act: act(fs)])
def test_a_move_into_an_existing_directory_renames_each_entry(tmp_path, make):
    fs = open_filesystem(tmp_path)
    fs.write_many(before := {"new/d/a": LARGE, "new/e/b": b"1", "old/d/a": b"2", "old/kept": b"3"})
    os.mkfifo(tmp_path / "new/pipe")
    inode = (tmp_path / "new/d/a").stat().st_ino
    undo_id = make(fs, lambda it: it.move("new", "old", overwrite=True))
    assert contents(fs) == {"old/d/a": LARGE, "old/e/b": b"1", "old/kept": b"3"}
    assert ((tmp_path / "old/d/a").stat().st_ino, fs.exists("new")) == (inode, False)
    if undo_id:
        fs.undo(undo_id)
        assert contents(fs) == before
        assert fs.usage().history_bytes < 10_000


@makers
def test_on_s3_the_server_copies_what_is_moved(bucket, make):
    bucket.other.write_many(before := {"d/large": LARGE * 6, "d/small": b"1"})
    bucket.proxy.requests.clear()
    bucket.fs.undo(make(bucket.fs, lambda it: it.move("d", "e")))
    sent = Counter(r.operation for r in bucket.proxy.requests if r.key.endswith("/large"))
    assert (sent["GetObject"], sent["PutObject"], sent["UploadPart"]) == (0, 0, 0)
    assert contents(bucket.other) == before
    assert bucket.other.usage().history_bytes < 5000


@makers
def test_the_cost_of_moving_directories_one_by_one_is_linear(make, monkeypatch):
    calls = Counter()

    def counted(real):
        return lambda *arguments: calls.update([count]) or real(*arguments)

    for name in ("parent", "is_within"):
        monkeypatch.setattr(paths, name, counted(getattr(paths, name)))
    for count in (40, 160):
        fs = open_filesystem("memory://")
        fs.write_many({f"{n}/file": str(n) for n in range(count)})
        shifted = [(str(n), str(n + 1)) for n in reversed(range(count))]
        fs.undo(make(fs, lambda it, shifted=shifted: [it.move(*each) for each in shifted]))
    assert calls[160] < 4.5 * calls[40]


TANGLES = {
    "a swap of a file and a directory": "f t, d f, t d",
    "a circle": "f t, d/x f, d/e/y d/x, t d/e/y",
    "into itself": "d t, t d/e",
    "out of itself": "d/e t, d u, t d",
    "a file below its own name": "f t, t f/f",
    "below its own name twice": "f t, t f/f, f t, t f/g/f",
    "over a file in a directory that then takes its name": "f d/x, d f",
    "swapped directories that trade files": "d/e t, d u, t d, d/y v, u/x d/y, v u/x",
}


@pytest.mark.parametrize(
    ("kind", "tangle"),
    [*product(["memory", "local"], TANGLES), ("minio", "below its own name twice")],
)
def test_tangled_moves_land_and_are_taken_back(open_store, kind, tangle):
    def move(it):
        for each in TANGLES[tangle].split(", "):
            it.move(*each.split(), overwrite=True)

    fs = open_store(kind)
    fs.write_many({"f": "f", "d/x": "x", "d/e/y": "y"})
    if kind != "minio":
        fs.set_visibility("d", "public" if kind == "memory" else "private")
    before = picture(fs)
    for make in (recorded, drafted):
        undo_id = make(fs, move)
        after, draft = picture(fs), fs.draft()
        draft.undo(undo_id)
        previewed = contents(draft)
        fs.undo(undo_id)
        assert contents(fs) == previewed
        put_back(fs, move)
        assert picture(fs) == before
    move(fs)
    assert picture(fs) == after


def test_a_put_back_of_moves_that_is_cut_short_is_recovered(monkeypatch):
    store, fs, _ = two_users()
    fs.write("a", "1")
    real, moves = store.move, []

    def move(*arguments):
        if len(moves) >= 3:
            raise StorageError()
        moves.append(arguments)
        return real(*arguments)

    with monkeypatch.context() as failing, pytest.raises(StorageError):
        failing.setattr(store, "move", move)
        put_back(fs, lambda it: (it.move("a", "t"), it.move("t", "a/a")))
    fs.recover()
    assert contents(fs) == {"a": b"1"}


def test_moves_are_put_back_when_the_history_cannot_be_written():
    store, fs, _ = two_users()
    fs.write("a", "1")
    put_back(fs, lambda it: (it.move("a", "b"), store.before("write", ".vfs", fail(LimitError()))))
    assert (contents(fs), fs.list_undo_records()) == ({"a": b"1"}, [])


def test_a_move_that_is_refused_leaves_the_file_that_it_was_to_replace():
    def check():
        fs = open_filesystem(root)
        fs.write_many(before := {"closed/a": b"1", "b": b"2"})
        os.chmod(root / "closed", 0o555)
        with fs.recording("goes on") as tracked, pytest.raises(AccessDeniedError):
            tracked.move("closed/a", "b", overwrite=True)
        assert (contents(fs), tracked.paths) == (before, ())

    with users_folder() as root:
        run_unprivileged(check)


@pytest.mark.parametrize("force", [False, True])
def test_an_undo_that_something_is_in_the_way_of_touches_nothing(force):
    fs = open_filesystem("memory://")
    fs.write_many({"a": "1", "other": "1"})
    undo_id = recorded(
        fs, lambda it: (it.move("a", "t"), it.move("t", "a/a"), it.move("other", "0"))
    )
    fs.write("a/theirs", "2")
    before, records = list(fs.list_contents(recursive=True)), fs.usage().history_bytes
    with pytest.raises(ConflictError) as caught:
        fs.undo(undo_id, force=force)
    assert caught.value.paths == ("a",)
    assert (list(fs.list_contents(recursive=True)), fs.usage().history_bytes) == (before, records)


def test_a_forced_undo_does_the_rest_when_a_large_moved_file_has_gone():
    fs = open_filesystem("memory://")
    fs.write_many({"large": LARGE, "small": "1"})
    undo_id = recorded(fs, lambda it: (it.move("large", "a"), it.move("small", "b")))
    fs.clear()
    with pytest.raises(IncompleteError):
        fs.undo(undo_id, force=True)
    assert contents(fs) == {"small": b"1"}


def test_recorded_moves_cannot_pass_a_quotas_limit_on_directories():
    fs = open_filesystem("memory://").with_quota(max_files=1)
    fs.write("f", "1")
    here = "f"
    with pytest.raises(LimitError):
        for number in range(20):
            there = f"{number}/a/b/c/d/e/f/g/h/file"
            recorded(fs, lambda it, here=here, there=there: it.move(here, there))
            here = there
    assert contents(fs) == {here: b"1"}
    assert len(list(fs.list_contents(recursive=True))) <= 69


@makers
@pytest.mark.parametrize("kind", ["memory", "minio"])
def test_moves_and_their_undo_work_under_a_full_quota(open_store, kind, make):
    fs = open_store(kind).with_quota(max_files=2, max_bytes=3)
    fs.write_many(before := {"a": b"1", "d/b": b"22"})
    undo_id = make(fs, lambda it: (it.move("a", "t"), it.move("d", "a"), it.move("t", "d")))
    assert contents(fs) == {"a/b": b"22", "d": b"1"}
    fs.undo(undo_id)
    assert contents(fs) == before


def stage_everything(fs):
    fs.write_many({"edited": "1", "deleted": "1", "d/moved": "1", "log": LARGE})
    draft = fs.draft()
    draft.write_many({"edited": "2", "new": "2"})
    draft.delete("deleted")
    draft.move("d", "e")
    draft.append("log", "2")
    return draft, contents(fs), contents(draft)


@pytest.mark.parametrize("joins", [False, True])
def test_a_draft_stays_until_its_record_is_sealed(joins, monkeypatch):
    store, fs, _ = two_users()
    draft, before, after = stage_everything(fs)
    changes, real = draft.changes(), store.write

    def write(path, *arguments):
        if path.endswith(".end"):
            raise LimitError("the disk is full")
        return real(path, *arguments)

    with monkeypatch.context() as full, pytest.raises(LimitError):
        full.setattr(store, "write", write)
        recorded(fs, lambda it: draft.apply(into=it)) if joins else draft.apply()
    assert (contents(fs), draft.changes()) == (before, changes)
    draft.apply()
    assert (contents(fs), draft.changes()) == (after, [])


def test_a_draft_is_applied_again_after_recovery(tmp_path, monkeypatch):
    fs = open_filesystem(tmp_path)
    draft, before, after = stage_everything(fs)
    real, failed = os.unlink, []

    def unlink(path, **options):
        if failed or os.fsdecode(path) == "deleted":
            failed.append(path)
            raise OSError(errno.EIO, "failed")
        return real(path, **options)

    with monkeypatch.context() as failing, pytest.raises(StorageError, match="put back"):
        failing.setattr(os, "unlink", unlink)
        draft.apply()
    assert (len(fs.recover()), contents(fs)) == (1, before)
    draft.apply()
    assert contents(fs) == after


def test_a_line_of_a_huge_log_is_previewed_undone_and_redone_without_a_copy(fs):
    fs.write("log", old := os.urandom(3 * 2**20))
    with fs.draft() as draft:
        draft.append("log", "one"), draft.append("log", "two")
        assert draft.read("log") == old + b"onetwo"
        assert draft.read("log", offset=len(old) + 2) == b"etwo"
        undo_id = draft.apply()
    for expected in (old, old + b"onetwo", old):
        with fs.recording("undo", max_bytes=1000) as tracked:
            undo_id = tracked.undo(undo_id)
        assert fs.read("log") == expected
    assert fs.usage().history_bytes < 10_000


def test_a_drafted_append_reads_nothing_of_the_file():
    store, fs, _ = two_users()
    fs.write("log", "old")
    with fs.draft() as draft:
        draft.append("log", "new")
        assert [change.kind for change in draft.changes()] == ["modified"]
    assert not store.reads


def test_an_empty_append_leaves_the_file_that_a_logger_has_open(tmp_path):
    fs = open_filesystem(tmp_path)
    with open(tmp_path / "log", "ab", buffering=0) as logger:
        with fs.recording("nothing") as tracked:
            tracked.append("log", "")
        logger.write(b"later")
    assert fs.read("log") == b"later"
