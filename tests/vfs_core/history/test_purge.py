"""`purge` erases one path's past, and nothing else."""

import os
import time
from contextlib import suppress

import pytest

from tests.stores.meddling import fail, two_users
from tests.stores.stored import Crash, Mortal, after_each_crash, holding, noise, raw_files
from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    AlreadyRecordedError,
    ConflictError,
    Filesystem,
    InvalidPathError,
    StorageError,
    mirror,
    open_filesystem,
)
from vfs_core.history import clock
from vfs_core.history.undo import liveness

SECRET = b"hunter2"
LARGE = noise(200_000)


@pytest.fixture
def store():
    return Mortal()


@pytest.fixture
def fs(store):
    return Filesystem(store)


def recorded(fs, files, **options):
    with fs.recording("edit", **options) as tracked:
        tracked.write_many(files)
        tracked.set_result([data.decode("latin-1")[:20] for data in files.values()])
    return tracked.undo_id


def moved(fs, source, path):
    with fs.recording("move") as tracked:
        tracked.move(source, path)
    return tracked.undo_id


def fill(fs):
    fs.write_many({"d/key": SECRET + b" 1", "d/other": b"one", "a": b"one"})
    first = fs.tag("v1", fs.commit("first"))
    both = recorded(fs, {"d/key": SECRET + b" 2", "a": b"two"}, key="request")
    with fs.recording("append") as tracked:
        tracked.append("d/key", SECRET)
    fs.commit("second")
    return first, both


@pytest.mark.parametrize("kind", ["local", "minio"])
def test_all_else_stays(new_store, kind):
    url, options = new_store(kind)
    fs = open_filesystem(url, **options)
    first, both = fill(fs)
    revisions, live = fs.list_revisions(), fs.read("d/key")
    assert kind != "local" or holding(url, SECRET)

    fs.purge("d/key")

    assert kind != "local" or not holding(url, SECRET)
    fs = open_filesystem(url, **options)
    fs.verify()
    assert (fs.list_revisions(), fs.list_tags()) == (revisions, {"v1": first})
    assert contents(fs.at("v1")) == {"a": b"one", "d/other": b"one"}
    assert fs.list_revisions("d/key") == []
    with pytest.raises(AlreadyRecordedError) as done, fs.recording("again", key="request"):
        pass
    assert (done.value.result, done.value.record.paths) == (None, ("a",))
    fs.undo(both)
    assert (fs.read("a"), fs.read("d/key")) == (b"one", live)


@pytest.mark.parametrize("path", ["new", "new/key"])
@pytest.mark.parametrize("how", ["recorded", "committed"])
def test_earlier_names_go_and_no_rollback_deletes_the_live_file(fs, store, how, path):
    fs.write("a", "one")
    before = fs.commit()
    fs.write("old/key", SECRET + b" 1")
    fs.commit()
    recorded(fs, {"old/key": SECRET + b" 2"})
    named_old = fs.commit()
    if how == "recorded":
        moved(fs, "old", "new")
        fs.write("new/key", "rotated")
    else:
        fs.move("old", "new")
    fs.commit()
    live = fs.read("new/key")

    fs.purge(path)

    assert not holding(store, SECRET)
    fs.verify()
    for revision in (named_old, before):
        fs.rollback(revision)
        assert contents(fs) == {"a": b"one", "new/key": live}


def test_an_earlier_name_goes_from_a_revision_that_a_wrong_clock_dated(fs, store, monkeypatch):
    fs.write("old", SECRET)
    with monkeypatch.context() as patched:
        patched.setattr(clock, "now", lambda: time.time_ns() // 1000 + 10**13)
        fs.commit()
    fs.move("old", "new")
    fs.commit()
    fs.purge("new")
    assert not holding(store, SECRET)


def test_a_file_that_took_an_earlier_name_later_keeps_its_past(fs, store):
    fs.write_many({"a": SECRET, "x": b"innocent"})
    first = fs.commit()
    moved(fs, "a", "b")
    fs.commit()
    later = moved(fs, "x", "a")
    last = fs.commit()
    fs.purge("b")
    assert not holding(store, SECRET)
    assert fs.read_revision("x", first) == fs.read_revision("a", last) == b"innocent"
    fs.undo(later)
    assert contents(fs) == {"b": SECRET, "x": b"innocent"}


def test_the_rest_of_a_moved_directory_can_still_go_back(fs):
    fs.write_many({"old/key": SECRET, "old/other": b"other"})
    undo_id = moved(fs, "old", "new")
    fs.purge("new/key")
    fs.undo(undo_id)
    assert fs.read("old/other") == b"other"
    assert SECRET in contents(fs).values()


@pytest.mark.parametrize("lender", ["record", "revision"])
def test_a_record_that_borrowed_from_the_file_keeps_what_it_needs(fs, store, lender):
    large = LARGE if lender == "record" else noise(1_200_000)
    fs.write("key", SECRET + large)
    recorded(fs, {"key": b""}) if lender == "record" else fs.commit()
    fs.write("like", b"harmless" + large)
    size = fs.usage().history_bytes
    borrower = recorded(fs, {"like": b""})
    assert fs.usage().history_bytes < size + len(large) / 2
    fs.purge("key")
    assert not holding(store, SECRET)
    fs.undo(borrower)
    assert fs.read("like") == b"harmless" + large


@pytest.mark.parametrize("moment", ["before", "during"])
def test_a_running_recording_may_borrow_from_a_part_that_is_being_purged(moment):
    store, fs, other = two_users()
    fs.write_many({"key": LARGE, "copy": LARGE, "first": noise(70_000, 1)})
    recorded(fs, {"key": b""})
    with other.recording("running") as tracked:
        tracked.write("first", b"")
        if moment == "during":
            (part,) = (e.path for e in store.scan(".vfs/undo") if e.size > len(LARGE))
            store.before("write", part, lambda: tracked.write("copy", b""))
        fs.purge("key")
        tracked.write("copy", b"")
    fs.undo(tracked.undo_id)
    assert fs.read("copy") == LARGE


def test_scopes_and_backups_are_covered(fs, store):
    for root in ("t", "t/d", "t/d/inner", "u"):
        scope, path = fs.scoped(root), "d/old" if root == "t" else "f"
        scope.write(path, b"kept" if root == "u" else SECRET)
        scope.commit()
        scope.private("fsspec").write(f"{path}/2027", scope.read(path))
        scope.private("notes").write("n", "kept")
    fs.scoped("t").write("stays", "kept")
    fs.scoped("t").write("early", SECRET + b" early")
    kept = fs.scoped("t").commit()
    fs.commit()
    moved(fs.scoped("t"), "early", "d/late")

    fs.purge("t/d")

    assert not holding(store, SECRET)
    assert contents(fs.scoped("t").at(kept)) == {"stays": b"kept"}
    assert fs.scoped("u").read_revision("f", "HEAD") == b"kept"
    assert fs.scoped("u").private("fsspec").read("f/2027") == b"kept"
    assert fs.scoped("t/d").private("notes").read("n") == b"kept"


def test_the_scope_of_an_earlier_name_is_covered(fs, store):
    scope = fs.scoped("old")
    scope.write_many({"gone": SECRET, "inner/key": SECRET})
    scope.commit()
    scope.scoped("inner").commit()
    scope.delete("gone")
    moved(fs, "old", "new")
    fs.purge("new")
    assert not holding(store, SECRET)


def test_what_a_mirror_that_crashed_has_copied_is_covered(fs, monkeypatch):
    fs.write("key", SECRET)
    recorded(fs, {"key": b"rotated"})
    store, target, _ = two_users()
    store.before("write", f".vfs/undo/0ffffffffff/{fs.list_undo_records()[0].id}", fail(Crash()))
    with pytest.raises(Crash):
        mirror(fs, target, history=True)
    with pytest.raises(ConflictError, match="try again"):
        target.purge("key")
    monkeypatch.setattr(liveness, "LEASE_SECONDS", 0)
    target.purge("key")
    assert not holding(store, SECRET)


def test_a_link_target_goes_too(tmp_path):
    fs = open_filesystem(tmp_path, durable=False)
    os.symlink(SECRET, tmp_path / "link")
    fs.commit()
    with fs.recording("delete") as tracked:
        tracked.delete("link")
    assert holding(tmp_path, SECRET.hex().encode())
    fs.purge("link")
    assert not holding(tmp_path, SECRET, SECRET.hex().encode())


@pytest.mark.parametrize("rule", ["hide", "protect"])
def test_a_view_cannot_erase_what_it_guards(fs, store, rule):
    fill(fs)
    fs.scoped("s").write("guarded", SECRET)
    fs.scoped("s").commit()
    fs.write("was", b"once guarded")
    moved(fs, "was", "free")
    view, before = fs.restricted(**{rule: ["key", "guarded", "was"]}), raw_files(store)
    for path in ("d/key", "d", "s", "free"):
        with pytest.raises(AccessDeniedError):
            view.purge(path)
    with pytest.raises(AccessDeniedError):
        fs.read_only().purge("a")
    with pytest.raises(InvalidPathError):
        fs.purge("")
    assert raw_files(store) == before
    view.purge("a")
    assert fs.read_revision("d/key", "v1") == SECRET + b" 1"


def test_a_path_without_a_past_starts_no_history(fs, store):
    fs.purge("d/never")
    assert raw_files(store) == {}


def test_expired_interrupted_and_damaged_records_are_covered(fs, store, monkeypatch):
    fs.write_many({"key": SECRET + LARGE, "like": LARGE, "a": b"one"})
    recorded(Filesystem(store, undo_ttl=1000), {"key": SECRET + b" 2"})
    borrower = recorded(fs, {"like": b""})
    damaged = recorded(fs, {"key": SECRET + b" 3"})
    store.write(next(path for path in raw_files(store) if damaged in path), b"")
    with suppress(Crash), fs.recording("cut short") as tracked:
        tracked.write_many({"key": b"rotated", "a": b"two"})
        store.lives = 0
    store.lives = None
    monkeypatch.setattr(clock, "now", lambda: time.time_ns() // 1000 + 2000 * 10**6)

    fs.purge("key")

    assert not holding(store, SECRET)
    fs.verify()
    assert [record.paths for record in fs.recover()] == [("a",)]
    fs.undo(borrower)
    assert contents(fs) == {"key": b"rotated", "like": LARGE, "a": b"one"}


def test_the_pack_of_a_commit_that_failed_is_covered():
    store, fs, _ = two_users()
    fs.write("key", SECRET)
    store.before("write", ".vfs/log/", fail(StorageError()))
    with pytest.raises(StorageError):
        fs.commit()
    assert holding(store, SECRET)
    fs.purge("key")
    assert not holding(store, SECRET)


def test_it_is_refused_while_a_recording_that_changed_the_path_runs(fs, store):
    fs.write("key", SECRET)
    with fs.recording("running") as tracked:
        tracked.write("key", "rotated")
        with pytest.raises(ConflictError, match="still running"):
            fs.purge("key")
    fs.purge("key")
    assert not holding(store, SECRET)


def test_a_crash_at_any_step_damages_nothing_and_a_second_purge_finishes(fs, store):
    first, both = fill(fs)
    moved(fs, "d/key", "key")
    fs.write("key", "rotated")
    for crashed in after_each_crash(store, lambda fs: fs.purge("key")):
        fs = Filesystem(crashed)
        fs.verify()
        fs.purge("key")
        assert not holding(crashed, SECRET)
        assert contents(fs.at(first)) == {"a": b"one", "d/other": b"one"}
        fs.undo(both)
        assert contents(fs) == {"a": b"one", "d/other": b"one", "key": b"rotated"}


@pytest.mark.parametrize("moment", [("write", ".vfs/packs/"), ("write", ".vfs/log/")])
@pytest.mark.parametrize("first", ["commit", "purge"])
def test_a_commit_at_the_same_time_counts(first, moment):
    store, fs, other = two_users()
    fill(fs)
    fs.write_many({"d/key": b"rotated", "new": b"new"})
    calls = {"commit": lambda: other.commit("meanwhile"), "purge": lambda: fs.purge("d/key")}
    outer = calls.pop(first)
    store.before(*moment, *calls.values())
    outer()
    assert not holding(store, SECRET)
    assert [each.message for each in fs.list_revisions()] == ["meanwhile", "second", "first"]
    assert fs.read_revision("new", "HEAD") == b"new"
    fs.verify()
