import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from types import SimpleNamespace

import pytest

from tests.stores.meddling import fail, two_users
from tests.stores.snapshots import picture
from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    AlreadyRecordedError,
    ConflictError,
    InvalidPathError,
    IsDirectoryError,
    LimitError,
    NotFoundError,
    StorageError,
    open_filesystem,
)
from vfs_core.history.undo import liveness

LARGE = os.urandom(3 * 2**20)


def recorded(fs, act, **options):
    with fs.recording("test", **options) as tracked:
        act(tracked)
    return tracked.undo_id


def everything(tracked):
    tracked.write("a", "changed")
    tracked.write_stream("deep/er/large", [LARGE, b"!"])
    tracked.append("large", "more")
    tracked.move("d", "moved")
    tracked.copy("moved/x", "d")
    tracked.delete("b")
    tracked.write("b/now-a-directory", "1")
    tracked.create_directory("new/empty")
    tracked.delete_directory("empty")


@pytest.fixture
def filled(fs):
    fs.write("a", "1", content_type="text/x-own", visibility="public")
    fs.write_many({"b": "2", "d/x": "3", "d/e/y": "4", "large": LARGE})
    fs.create_directory("empty")
    return fs


def test_undo_puts_back_every_kind_of_change_and_can_be_undone(filled):
    before, content_type = picture(filled), filled.stat("a").content_type
    undo_id = recorded(filled, everything, actor="bot")
    after = picture(filled)

    redo_id = filled.undo(undo_id)
    assert picture(filled) == before
    assert (filled.get_visibility("a"), filled.stat("a").content_type) == ("public", content_type)
    newest, first = filled.list_undo_records()
    assert (newest.id, newest.undoes, first.id, first.actor) == (
        redo_id,
        (undo_id,),
        undo_id,
        "bot",
    )
    assert {"a", "d/e/y", "moved/x", "new/empty"} <= set(first.paths)
    assert (first.undone, newest.undone) == (True, False)
    filled.undo(redo_id, actor="person")
    listed = [(record.actor, record.undone) for record in filled.list_undo_records()]
    assert listed == [("person", False), (None, True), ("bot", False)]
    assert picture(filled) == after
    filled.verify()


def test_a_block_that_raises_is_put_back_and_leaves_no_record(filled):
    before = picture(filled)
    with pytest.raises(KeyboardInterrupt), filled.recording("fails") as tracked:
        everything(tracked)
        raise KeyboardInterrupt
    assert picture(filled) == before
    assert filled.list_undo_records() == []
    assert filled.usage().history_bytes < 1000
    with pytest.raises(AccessDeniedError):
        tracked.write("late", "1")


def test_undo_changes_nothing_on_conflict_unless_forced(fs):
    fs.write_many({"a": "1", "b": "1"})
    undo_id = recorded(fs, lambda tracked: tracked.write_many({"a": "2", "b": "2", "d/c": "2"}))
    fs.write_many({"a": "2", "b": "theirs", "d/theirs": "3"})
    with pytest.raises(ConflictError) as caught:
        fs.undo(undo_id)
    assert caught.value.paths == ("b",)
    assert fs.read("a") == b"2"

    forced = fs.undo(undo_id, force=True)
    assert contents(fs) == {"a": b"1", "b": b"1", "d/theirs": b"3"}
    fs.undo(forced)
    assert fs.read("b") == b"theirs"


def test_a_run_is_undone_one_by_one_or_all_at_once(fs):
    ids = [recorded(fs, lambda t, n=n: t.write("d/a", str(n % 2)), group="run") for n in range(4)]
    recorded(fs, lambda tracked: tracked.write("other", "1"), group="another")
    assert [record.id for record in fs.list_undo_records(group="run")] == ids[::-1]
    fs.undo(fs.undo(ids))
    for undo_id in reversed(ids):
        fs.undo(undo_id)
    assert list(picture(fs)) == ["other"]
    assert len(fs.list_undo_records(group="run")) == 10
    assert len(fs.list_undo_records(limit=3)) == 3


def test_records_that_overlapped_are_undone_in_the_order_they_landed(fs):
    fs.write("a", "")
    with fs.recording("began first") as first:
        second = recorded(fs, lambda tracked: tracked.append("a", "2"))
        first.append("a", "1")
    fs.undo([first.undo_id, second])
    assert fs.read("a") == b""


def test_a_write_between_two_of_a_recordings_own_is_not_erased(fs):
    with fs.recording("two appends") as tracked:
        tracked.append("a", "1")
        fs.append("a", "theirs")
        tracked.append("a", "2")
    with pytest.raises(ConflictError):
        fs.undo(tracked.undo_id)


def test_undo_keeps_a_visibility_that_someone_set_since(open_store):
    fs = open_store("local")
    fs.write("a", "1", visibility="public")
    undo_id = recorded(fs, lambda tracked: tracked.write("a", "2"))
    fs.set_visibility("a", "private")
    fs.undo(undo_id)
    assert (fs.read("a"), fs.get_visibility("a")) == (b"1", "private")


def test_visibility_is_undone(fs):
    fs.write("a", "1", visibility="private")
    fs.undo(recorded(fs, lambda tracked: tracked.set_visibility("a", "public")))
    assert fs.get_visibility("a") == "private"


def test_links_and_excluded_paths_are_recorded(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write("node_modules/x", "1")
    (tmp_path / "link").symlink_to("node_modules/x")
    before = picture(fs)
    fs.undo(recorded(fs, lambda tracked: (tracked.write("link", "2"), tracked.clear())))
    assert picture(fs) == before


@pytest.mark.parametrize(("call", "path"), [("write", "b"), ("delete", "new")])
def test_a_write_during_an_undo_is_never_erased(call, path):
    store, fs, other = two_users()
    fs.write_many({"a": "1", "b": "1"})
    undo_id = recorded(fs, lambda tracked: tracked.write_many({"a": "2", "b": "2", "new": "2"}))
    expected = contents(fs) | {path: b"theirs"}
    store.before(call, path, lambda: other.write(path, "theirs"))
    with pytest.raises(ConflictError):
        fs.undo(undo_id)
    assert contents(fs) == expected


def test_a_write_just_before_a_recorded_one_is_what_undo_restores():
    store, fs, other = two_users()
    fs.write("a", "1")
    store.before("write", "a", lambda: other.write("a", "theirs"))
    fs.undo(recorded(fs, lambda tracked: tracked.write("a", "mine")))
    assert fs.read("a") == b"theirs"


def test_putting_back_leaves_what_someone_else_has_written():
    _, fs, other = two_users()
    fs.write_many({"a": "1", "b": "1"})
    with pytest.raises(ConflictError) as caught, fs.recording("fails") as tracked:
        tracked.write_many({"a": "2", "b": "2"})
        other.write("b", "theirs")
        raise RuntimeError
    assert isinstance(caught.value.__cause__, RuntimeError)
    assert contents(fs) == {"a": b"1", "b": b"theirs"}
    fs.undo(fs.list_undo_records()[0].id, force=True)
    assert fs.read("b") == b"1"


def test_a_recording_that_cannot_be_sealed_is_put_back():
    store, fs, _ = two_users()
    with pytest.raises(StorageError), fs.recording("unsealed") as tracked:
        tracked.write("a", "1")
        store.before("write", ".vfs/undo", fail(StorageError()))
    assert contents(fs) == {}


def test_a_change_too_large_to_record_is_refused_before_it_starts(fs):
    fs.write_many({"d/a": "x" * 60, "d/b": "x" * 60})
    before = picture(fs)
    with fs.recording("limited", max_bytes=100) as tracked:
        for act in (tracked.clear, lambda: tracked.delete_directory("d", recursive=True)):
            with pytest.raises(LimitError):
                act()
            assert picture(fs) == before


def test_a_key_runs_once_and_a_failure_frees_it(fs):
    with pytest.raises(RuntimeError), fs.recording("fails", key="k") as tracked:
        tracked.append("log", "lost")
        raise RuntimeError

    def attempt(_):
        try:
            with fs.recording("once", key="k") as tracked:
                tracked.append("log", "x")
                tracked.set_result({"answer": 42})
        except AlreadyRecordedError as done:
            return done.record.id, done.result
        return tracked.undo_id, {"answer": 42}

    # moto's conditional writes are not atomic, so its tries go one after another.
    with ThreadPoolExecutor(1 if fs.supports("remote") else 4) as pool:
        first, *others = pool.map(attempt, range(4))
    assert others == [first] * 3
    assert fs.read("log") == b"x"


def _die_while_recording(url, options):
    with open_filesystem(url, **options).recording("dies", key="k") as tracked:
        tracked.append("log", "half")
        tracked.delete("other")
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("way", ["recover", "undo", "key", "overtaken"])
def test_a_killed_recording_is_recovered(shared_store, way):
    fs = open_filesystem(shared_store[0], **shared_store[1])
    fs.write_many({"log": "", "other": "1"})
    child = multiprocessing.get_context("fork").Process(
        target=_die_while_recording, args=shared_store
    )
    child.start()
    child.join()
    (record,) = fs.list_undo_records()
    assert (record.interrupted, record.paths) == (True, ("log", "other"))

    if way == "overtaken":
        fs.append("log", ", built on")
        for _ in range(2):
            with pytest.raises(ConflictError):
                recorded(fs, lambda tracked: tracked.append("log", "half"), key="k")
        assert contents(fs) == {"log": b"half, built on", "other": b"1"}
        return
    if way == "recover":
        assert (fs.recover(), fs.recover()) == ([record], [])
    elif way == "undo":
        fs.undo(record.id)
        assert fs.recover() == []
    else:
        recorded(fs, lambda tracked: None, key="k")
    assert contents(fs) == {"log": b"", "other": b"1"}


def test_recovery_reads_only_the_records_that_it_must():
    store, fs, _ = two_users()
    for number in range(5):
        recorded(fs, lambda tracked, number=number: tracked.write("earlier", str(number)))
    read = []
    store.read = lambda path, *more: read.append(path) or type(store).read(store, path, *more)
    assert (fs.recover(), fs.list_undo_records(interrupted=True)) == ([], [])
    assert not [path for path in read if "/undo/" in path]

    # A put-back that someone has overtaken leaves a record that is sealed, and yet interrupted.
    with pytest.raises(ConflictError), fs.recording("overtaken") as tracked:
        tracked.write("a", "1")
        fs.write("a", "2")
        raise RuntimeError
    fs.write("a", "1")
    recorded(fs, lambda tracked: tracked.write("later", "1"))
    read.clear()
    assert [record.label for record in fs.list_undo_records(interrupted=True)] == ["overtaken"]
    assert len({path for path in read if path.endswith(".end")}) == 2
    assert [record.label for record in fs.recover()] == ["overtaken"] and not fs.exists("a")
    assert [record.undone for record in fs.list_undo_records(interrupted=True)] == [True]


def test_making_a_directory_that_is_there_leaves_nothing_for_undo_to_miss(fs):
    made = recorded(fs, lambda tracked: tracked.write("d/a", "1"))
    fs.undo([made, recorded(fs, lambda tracked: tracked.create_directory("d"))])
    assert picture(fs) == {}


@pytest.mark.parametrize("leave", [lambda fs: fs.delete("d/a"), lambda fs: fs.move("d/a", "b")])
def test_a_directory_that_a_recording_asked_for_outlasts_its_last_file(fs, leave):
    made = recorded(fs, lambda tracked: tracked.write("d/a", "1"))
    emptied = recorded(fs, lambda tracked: (tracked.create_directory("d"), leave(tracked)))
    assert fs.stat("d").kind == "directory"
    fs.undo([made, emptied])
    assert picture(fs) == {}


def test_a_live_recording_is_never_disturbed(fs):
    with fs.recording("running") as tracked:
        tracked.write("a", "1")
        assert (fs.recover(), fs.list_undo_records(), fs.prune()) == ([], [], 0)
        with pytest.raises(ConflictError):
            fs.undo(tracked.undo_id)
    assert fs.read("a") == b"1"


def test_two_macs_with_one_host_name_are_two_machines(monkeypatch):
    def machine(boot_id):
        with monkeypatch.context() as mac:
            mac.setattr("sys.platform", "darwin")
            mac.setattr("subprocess.run", lambda *_, **__: SimpleNamespace(stdout=boot_id))
            return liveness.this_process.__wrapped__().machine

    assert machine("A") == machine("A") != machine("B")
    assert machine("") == ""


def test_a_recording_given_up_for_dead_cannot_finish(monkeypatch):
    _, fs, other = two_users()
    with pytest.raises(ConflictError), fs.recording("paused", key="k") as tracked:
        tracked.append("log", "x")
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr(liveness, "this_process", lambda: liveness.Owner("far", 1, "other"))
            assert other.recover() == []
            elsewhere.setattr(liveness, "LEASE_SECONDS", 0)
            recorded(other, lambda again: again.append("log", "x"), key="k")
        tracked.write("late", "1")
    assert contents(fs) == {"log": b"x"}


def test_a_long_recording_keeps_beating(monkeypatch):
    store, fs, _ = two_users()
    monkeypatch.setattr(liveness, "_BEAT_SECONDS", 0.01)
    beaten = threading.Event()
    with fs.recording("long"):
        store.before("write", ".vfs/undo", beaten.set)
        assert beaten.wait(30)


def test_records_and_their_keys_expire_by_themselves(open_store):
    fs = open_store("local", undo_ttl=timedelta(milliseconds=50))
    fs.write("a", "x" * 10_000)
    undo_id = recorded(fs, lambda tracked: tracked.delete("a"), key="k")
    time.sleep(0.06)
    assert fs.list_undo_records() == []
    with pytest.raises(NotFoundError):
        fs.undo(undo_id)
    recorded(fs, lambda tracked: None, key="k")
    assert fs.usage().history_bytes < 2000
    time.sleep(0.06)
    fs.prune()
    assert fs.usage().history_bytes < 100


def test_a_shorter_limit_does_not_expire_anothers_records(tmp_path):
    undo_id = recorded(open_filesystem(tmp_path), lambda tracked: tracked.write("a", "1"))
    hasty = open_filesystem(tmp_path, undo_ttl=1e-6)
    hasty.prune()
    assert [record.id for record in hasty.list_undo_records()] == [undo_id]


def test_a_recording_costs_only_what_it_touches():
    store, fs, _ = two_users()
    for number in range(50):
        recorded(fs, lambda tracked, number=number: tracked.write(f"d/{number}", "1"))
    store.reads.clear()
    recorded(fs, lambda tracked: tracked.update("d/7", bytes.upper))
    assert dict(store.reads) == {"d/7": 1}


def test_undo_never_brings_bytes_back_more_open_than_they_were(fs):
    fs.write("secret", "SECRET", visibility="private")
    fs.write("page", "1", visibility="public")
    ids = [recorded(fs, lambda tracked: tracked.update("secret", lambda old: b"redacted"))]
    ids.append(recorded(fs, lambda tracked: tracked.append("page", "2")))
    fs.set_visibility("secret", "public")
    fs.set_visibility("page", "private")
    ids.append(recorded(fs, lambda tracked: tracked.append("page", "3")))
    fs.undo(ids)
    assert contents(fs) == {"page": b"1", "secret": b"SECRET"}
    assert fs.get_visibility("secret") == fs.get_visibility("page") == "private"


@pytest.mark.parametrize("remade_by", ["the record", "a later one", "someone else", "nobody"])
def test_files_come_back_inside_a_directory_as_private_as_it_was(open_store, remade_by):
    fs = open_store("local")
    fs.write("vault/key", "SECRET", visibility="public")
    fs.set_visibility("vault", "private")
    with fs.recording("delete") as tracked:
        tracked.delete("vault/key")
        (fs if remade_by == "nobody" else tracked).delete_directory("vault")
        if remade_by == "the record":
            tracked.write("vault/new", "1")
    ids = [tracked.undo_id]
    if remade_by == "a later one":
        ids.append(recorded(fs, lambda later: later.write("vault/new", "1")))
    if remade_by == "someone else":
        fs.create_directory("vault")
    fs.undo(ids)
    assert (contents(fs), fs.get_visibility("vault")) == ({"vault/key": b"SECRET"}, "private")


def test_an_empty_directory_comes_back_though_the_record_wrote_into_it(fs):
    fs.create_directory("inbox")
    fs.undo(recorded(fs, lambda t: (t.delete_directory("inbox"), t.write("inbox/a", "1"))))
    assert list(picture(fs)) == ["inbox"]


def test_a_recording_saves_a_file_once_however_often_it_writes_it():
    fs = open_filesystem("memory://")
    fs.write("log", "x" * 100_000)
    with fs.recording("many") as tracked:
        for _ in range(50):
            tracked.append("log", "y")
        draft = tracked.draft()
        draft.write_many({"log": "drafted", "other": "1"})
        draft.apply()
    assert fs.usage().history_bytes < 250_000
    fs.undo(tracked.undo_id)
    assert contents(fs) == {"log": b"x" * 100_000}


def test_a_failed_apply_inside_a_recording_puts_back_only_its_own_changes():
    store, fs, _ = two_users()
    with fs.recording("outer") as tracked:
        tracked.write("a", "kept")
        draft = tracked.draft()
        draft.write_many({"a": "drafted", "b": "drafted"})
        store.before("write", "b", fail(StorageError()))
        with pytest.raises(StorageError):
            draft.apply()
    assert contents(fs) == {"a": b"kept"}


def test_views_over_a_recording_can_use_threads(open_store):
    fs = open_store("s3")
    made = recorded(fs, lambda tracked: [tracked.create_directory(name) for name in "ab"])
    with fs.recording("outer") as tracked:
        tracked.restricted(hide=[".env"]).undo(made)
        draft = tracked.with_quota(max_files=9).draft()
        draft.write_many({"c": "1", "d": "2"})
        draft.apply()
    assert list(picture(fs)) == ["c", "d"]


def test_a_put_back_that_fails_says_so_and_is_left_to_recover():
    store, fs, _ = two_users()
    with pytest.raises(StorageError, match="could not be put back"), fs.recording("x") as tracked:
        tracked.write("a", "1")
        store.before("delete", "a", fail(AccessDeniedError()))
        raise RuntimeError
    assert len(fs.recover()) == 1
    assert contents(fs) == {}


def test_a_move_cannot_make_a_path_that_no_record_could_hold():
    fs = open_filesystem("memory://")
    fs.write("d/" + "/".join(["n" * 200] * 20), "precious")
    before = picture(fs)
    with pytest.raises(InvalidPathError):
        recorded(fs, lambda tracked: tracked.move("d", "e" * 200))
    assert picture(fs) == before


def test_a_key_tells_a_view_nothing_of_a_hidden_change():
    fs = open_filesystem("memory://")
    recorded(fs, lambda tracked: tracked.write(".env", "1"), key="k")
    with pytest.raises(AccessDeniedError):
        recorded(fs.restricted(hide=[".env"]), lambda tracked: None, key="k")


@pytest.mark.parametrize("fails", [False, True])
def test_a_recording_that_comes_back_to_earlier_bytes_is_taken_back_exactly(fs, fails):
    fs.write_many({"a": "A", "b": "A"})
    fs.set_visibility("a", "private")
    before = picture(fs)
    with suppress(InterruptedError), fs.recording("round trips") as tracked:
        tracked.set_visibility("a", "public")
        tracked.write("a", "B")
        tracked.write("a", "A", visibility="private")
        for content in "ABAC":
            tracked.write("b", content)
        if fails:
            raise InterruptedError
    if not fails:
        fs.undo(tracked.undo_id)
    assert (picture(fs), fs.get_visibility("a")) == (before, "private")


def test_deleting_the_top_of_a_scope_says_that_it_is_a_directory():
    fs = open_filesystem("memory://")
    fs.write("top/a", b"1")
    with pytest.raises(IsDirectoryError), fs.scoped("top").recording("delete") as recording:
        recording.delete("")
    assert contents(fs) == {"top/a": b"1"}
