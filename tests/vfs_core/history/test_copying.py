"""`mirror(history=True)` carries revisions, undo records, keys, scopes and private files along."""

import itertools
import time
from contextlib import suppress

import pytest

from tests.stores.stored import Crash, Mortal, after_each_crash, holding, noise, raw_files
from tests.stores.trees import contents
from vfs_core import AlreadyRecordedError, Filesystem, mirror, open_filesystem
from vfs_core.history import clock
from vfs_core.history.undo import records

LARGE = noise(150_000)
FIRST = {"a": b"one", "d/large": LARGE, "t/x": b"old x"}


def recorded(fs, files, **options):
    with fs.recording("edit", **options) as tracked:
        tracked.write_many(files)
        tracked.set_result("answer")
    return tracked.undo_id


def fill(fs):
    fs.write_many(FIRST)
    fs.tag("v1", fs.commit("first", author="bot"))
    recorded(fs, {"a": b"two", "d/large": b"head" + LARGE}, key="request", group="run")
    fs.undo(recorded(fs, {"a": b"undone"}))
    with fs.recording("more") as tracked:
        tracked.append("d/large", "tail")
        tracked.move("a", "b")
    fs.scoped("t").commit("scoped")
    fs.commit("second")
    fs.private("notes").write("n", "kept")
    return fs


def assert_copied(source, target):
    target.verify()
    assert target.list_revisions() == source.list_revisions()
    assert target.list_tags() == source.list_tags()
    assert target.list_undo_records() == source.list_undo_records()
    assert contents(target.at("v1")) == FIRST
    assert target.scoped("t").read_revision("x", "HEAD") == b"old x"
    assert target.private("notes").read("n") == b"kept"
    with pytest.raises(AlreadyRecordedError) as done, target.recording("again", key="request"):
        pass
    assert done.value.result == "answer"
    target.undo([record.id for record in target.list_undo_records()])
    assert contents(target) == FIRST


@pytest.mark.parametrize("kind", ["local", "memory", "minio"])
def test_it_works_between_all_stores(open_store, kind):
    source = fill(open_store(kind))
    for other in ("local", "memory", "minio"):
        mirror(source.read_only(), target := open_store(other), history=True)
        assert_copied(source, target)


def test_a_later_run_costs_only_what_is_new(open_proxied):
    (source, reads), (target, writes) = open_proxied("minio"), open_proxied("minio")
    mirror(fill(source), target, history=True)
    mirror(source, target, history=True)

    def requests():
        with reads.counting() as read, writes.counting() as written:
            mirror(source, target, history=True)
        return read + written

    idle = requests()
    assert "PutObject" not in idle and len(idle) <= 23
    size = target.usage().history_bytes
    recorded(source, {"d/large": b"other" + LARGE})
    source.commit()
    busy = requests()
    assert len(busy) <= len(idle) + 17
    assert target.usage().history_bytes - size < len(LARGE)
    target.verify()


def test_a_dry_run_and_a_plain_mirror_copy_no_history():
    source, target = fill(Filesystem(Mortal())), Filesystem(Mortal())
    mirror(source, target, history=True, dry_run=True)
    mirror(source, target)
    assert target.list_revisions() == target.list_undo_records() == []


def test_what_the_source_has_pruned_stays_in_the_target():
    source, target, late = (Filesystem(Mortal()) for _ in range(3))
    for number in range(4):
        source.write("a", str(number))
        source.commit(str(number))
        if number == 1:
            mirror(source, target, history=True)
    source.prune(keep_last=1)
    for each, wanted in ((target, "310"), (late, "3")):
        mirror(source, each, history=True)
        assert "".join(each.at(e).read_text("a") for e in each.list_revisions()) == wanted
        each.verify()


@pytest.mark.parametrize("tokens", ["random", "equal"])
def test_a_target_keeps_its_own_history(monkeypatch, tokens):
    source, target = Filesystem(Mortal()), Filesystem(Mortal())
    own = [recorded(target, {"own": text}) for text in (b"1", b"2")]
    mine = target.commit("mine")
    if tokens == "equal":
        ends = itertools.cycle(["0" * 7, "1" * 7, "2" * 7])
        monkeypatch.setattr(records, "new_token", lambda of: records.group_tag(of) + next(ends))
    fill(source)
    for text in (b"3", b"4"):
        recorded(source, {"b": text})
        mirror(source, target, history=True)
        mirror(source, target, history=True)

    def gist(fs):
        return [(each.timestamp, each.paths, each.undone) for each in fs.list_undo_records()]

    assert gist(target)[:-2] == gist(source)
    assert target.list_revisions() == [*source.list_revisions(), mine]
    copied = [record.id for record in target.list_undo_records()]
    assert copied[-2:] == own[::-1]
    target.undo(copied[:-2])
    assert contents(target) == FIRST | {"own": b"2"}
    target.verify()


def test_new_records_of_the_target_come_after_the_copies(monkeypatch):
    store, copy = Mortal(), Mortal()
    source, running = Filesystem(store), Filesystem(copy)
    recorded(running, {"own": b""})
    for ttl in (10, 10, 10_000):
        recorded(Filesystem(store, undo_ttl=ttl), {"a": b"%d" % ttl})
    monkeypatch.setattr(clock, "now", lambda: time.time_ns() // 1000 + 20 * 10**6)
    mirror(source, Filesystem(copy), history=True)
    newest = recorded(running, {"a": b"newest"})
    assert [record.id for record in running.list_undo_records()][::3] == [newest]


def test_an_interrupted_record_is_copied_once_it_is_final_and_a_damaged_one_never():
    store, target = Mortal(), Filesystem(Mortal())
    source = Filesystem(store)
    source.write_many({"a": b"one", "b": b"one"})
    recorded(source, {"b": b"two"})
    store.write(next(path for path in raw_files(store) if path.endswith(".0")), b"")
    with suppress(Crash), source.recording("cut short") as tracked:
        tracked.write("a", "two")
        store.lives = 0
    store.lives = None
    mirror(source, target, history=True)
    source.recover()
    mirror(source, target, history=True)
    assert target.list_undo_records() == source.list_undo_records()[:2]
    assert target.recover() == []
    target.verify()


def test_a_crash_at_any_step_damages_nothing_and_a_second_run_finishes():
    source, start = fill(Filesystem(Mortal())), Mortal()
    mirror(source, Filesystem(start))
    for crashed in after_each_crash(start, lambda fs: mirror(source, fs, history=True)):
        target = Filesystem(crashed)
        target.verify()
        mirror(source, target, history=True)
        assert_copied(source, target)


@pytest.mark.parametrize("how", ["exclude", "source hides", "target hides"])
def test_what_is_left_out_reaches_no_part_of_the_target(how):
    source, store = Filesystem(Mortal()), Mortal()
    lines, numbers = ["*.key", "vault/", "odd", "!odd/"], itertools.count()

    def secrets(*names):
        return {name: b"hunter2 %d" % next(numbers) for name in names}

    source.write_many(secrets("a.key", "vault/x", "t/d/b.key", "odd") | {"t/d/ok": b"one"})
    for root in ("", "t", "t/d", "vault"):
        source.scoped(root).commit()
        source.scoped(root).private("notes").write("n", "hunter2")
    source.scoped("t/gone").write("c.key", "hunter2")
    source.scoped("t/gone").commit()
    source.delete_directory("t/gone", recursive=True)
    source.delete("odd")
    source.write_many(secrets("odd/inner.key"))
    recorded(source, secrets("a.key") | {"plain": b"1"})
    recorded(source.scoped("t"), secrets("d/b.key"))
    visible = recorded(source, {"t/d/ok": b"two"})
    source.commit()

    target = Filesystem(store)
    mirror(
        source.restricted(hide=lines) if how == "source hides" else source,
        target.restricted(hide=lines) if how == "target hides" else target,
        exclude=lines if how == "exclude" else (),
        history=True,
    )

    assert not holding(store, b"hunter2", b"a.key", b"b.key", b"inner.key")
    assert target.list_revisions() == source.list_revisions()
    assert contents(target.scoped("t/d").at("HEAD")) == {"ok": b"one"}
    target.verify()
    target.undo(visible)
    target.write("a.key", "the target's own")
    target.rollback("HEAD~1")
    assert contents(target) == {"a.key": b"the target's own", "t/d/ok": b"one"}


def test_a_history_kept_elsewhere_is_copied_too(tmp_path):
    source = fill(Filesystem(Mortal(), history="memory://"))
    target = open_filesystem(tmp_path / "root", create=True, history=tmp_path / "kept")
    mirror(source, target, history=True)
    assert_copied(source, target)
