"""Histories that the last release wrote, and processes of that release that are still running."""

import multiprocessing
import os
import shutil

import pytest

from tests.stores.released import Refused, Released
from tests.stores.snapshots import on_disk
from tests.stores.stored import Mortal, after_each_crash, holding, noise, raw_files
from tests.stores.trees import contents
from vfs_core import AlreadyRecordedError, CorruptError, Filesystem, mirror, open_filesystem

HUGE = noise(1000) * 4300
WHOLE = "f" * 28
FIRST = {"a": b"text one", "d/b": b"text bee", "d/gone": b"text gone", "t/x": b"text x"}
FILL = """
import os, random
fs = open_filesystem(url, **options, history_exclude=["*.log"])
fs.write("a", "text dropped")
fs.commit("dropped")
fs.write_many({"a": "text one", "d/b": "text bee", "d/gone": "text gone", "t/x": "text x"})
fs.write("skip.log", "left out")
if huge:
    fs.write("huge", random.Random(0).randbytes(1000) * 4300)
if fs.supports("links"):
    os.symlink("text target", url + "/link")
    os.chmod(url + "/d/b", 0o750)
fs.commit("text first " + "long " * 3000, author="bot")
fs.prune(keep_last=1)
fs.scoped("t").commit("text scoped")
fs.private("notes").write("n", "kept")
with fs.recording("text edit", key="request", actor="bot", group="run") as tracked:
    tracked.write("a", "text between")
    tracked.write("a", "text two")
    tracked.delete("d/gone")
    if huge:
        tracked.write("huge", "small")
    tracked.set_result(["text answer"])
with fs.recording("move_file, part of " + "f" * 28) as tracked:
    tracked.move("d/b", "e/b")
    if fs.supports("links"):
        tracked.delete("link")
fs.commit("text second")
dying.append(fs.recording("text cut short", key="cut"))
dying[-1].__enter__().write("a", "text three")
"""


@pytest.fixture(scope="module")
def old(released_tree, tmp_path_factory, minio):
    """The url and the options of a history on each store. Their writer has been killed."""
    folder = tmp_path_factory.mktemp("old")
    stores = {name: (str(folder / name), {"create": True}) for name in ("local", "small")}
    stores["minio"] = minio.new_url(), minio.options
    process = Released(released_tree)
    process("dying = []")
    for kind, (url, options) in stores.items():
        process(FILL + "None", url=url, options=options, huge=kind != "small")
    process.close()
    return stores


@pytest.fixture
def copy_of(old, tmp_path, minio):
    def copy(kind):
        url, options = old[kind]
        if kind != "minio":
            return shutil.copytree(url, tmp_path / kind, symlinks=True), {"durable": False}
        new, client = minio.new_url(), minio.client()
        for key in keys_in(client, url):
            origin, to = (f"{each[5:]}/{key}".split("/", 1) for each in (url, new))
            client.copy_object(CopySource="/".join(origin), Bucket=to[0], Key=to[1])
        return new, options

    return copy


def keys_in(client, url):
    bucket, _, prefix = f"{url[5:]}/".partition("/")
    listed = client.list_objects_v2(Bucket=bucket, Prefix=prefix)["Contents"]
    return {item["Key"].removeprefix(prefix): item["ETag"] for item in listed}


def opened(url, options):
    return open_filesystem(url, **options, history_exclude=["*.log"])


def without_huge(files):
    assert files.pop("huge", HUGE) == HUGE
    return files


def assert_readable(fs):
    fs.verify()
    second, first = fs.list_revisions()[-2:]
    assert (first.author, second.parent, second.message) == ("bot", first.id, "text second")
    assert without_huge(contents(fs.at(first))) == FIRST
    cut, move, edit = fs.list_undo_records()[-3:]
    assert (cut.interrupted, move.part_of, edit.actor, edit.group) == (True, WHOLE, "bot", "run")
    assert {"d/b", "e/b"} <= set(move.paths) and edit.timestamp < move.timestamp
    assert fs.list_undo_records(group="run") == [edit]
    assert fs.scoped("t").read_revision("x", "HEAD") == b"text x"
    assert fs.private("notes").read("n") == b"kept"


def assert_undoable(fs):
    with pytest.raises(AlreadyRecordedError) as done, fs.recording("again", key="request"):
        pass
    assert done.value.result == ["text answer"]
    with fs.recording("again", key="cut") as tracked:
        assert tracked.read("a") == b"text two"
        tracked.append("a", " and more")
        tracked.move("e/b", "f")
    fs.undo([tracked.undo_id, *(each.id for each in fs.list_undo_records()[-2:])])
    assert without_huge(contents(fs)) == FIRST | {"skip.log": b"left out"}


@pytest.mark.parametrize("kind", ["local", "minio"])
def test_it_opens_whole_without_a_write(old, minio, kind):
    url, options = old[kind]

    def look():
        return on_disk(url) if kind == "local" else keys_in(minio.client(), url)

    before, fs = look(), opened(url, options)
    assert_readable(fs.read_only())
    assert [change.path for change in fs.diff()] == ["a"]
    assert len(fs.list_revisions("a")) == 2
    with fs.at("HEAD~1").open("huge", "rb") as reader:
        reader.seek(4 * 2**20 - 5)
        assert reader.read(10) == HUGE[4 * 2**20 - 5 :][:10]
    assert kind != "local" or fs.at("HEAD~1").read_link("link") == "text target"
    assert look() == before


@pytest.mark.parametrize(
    ("kind", "is_pruned"), [("local", False), ("local", True), ("minio", False)]
)
def test_old_and_new_records_and_revisions_work_together(copy_of, kind, is_pruned):
    fs = opened(*(store := copy_of(kind)))
    second, first = fs.list_revisions()
    if is_pruned:
        assert fs.prune() == fs.scoped("t").prune() == 0
        assert_readable(fs := opened(*store))
        if kind == "local":
            assert [p for p, data in raw_files(store[0]).items() if b"text" in data] == []
    assert_undoable(fs)
    assert fs.diff(first) == [] and fs.read("huge") == HUGE
    fs.rollback(second)
    assert fs.diff(second) == [] and fs.read("skip.log") == b"left out"
    fs.prune(keep_last=1)
    fs.verify()


@pytest.mark.parametrize("kind", ["local", "minio"])
def test_an_unchanged_tree_makes_no_new_revision(copy_of, kind):
    fs = opened(*copy_of(kind))
    newest = fs.list_revisions()[0]
    assert [record.label for record in fs.recover()] == ["text cut short"]
    assert fs.diff() == []
    assert fs.commit() == fs.commit(paths=["e"]) == newest


def test_an_old_revision_keeps_the_headers_that_it_does_not_know(copy_of, minio):
    fs, client = opened(*(store := copy_of("minio"))), minio.client()
    bucket, key = f"{store[0][5:]}/a".split("/", 1)
    headers = {"CacheControl": "no-store", "Metadata": {"by": "me"}}
    client.put_object(Bucket=bucket, Key=key, Body=b"text three", ContentType="a/b", **headers)

    def live(*names):
        head = client.head_object(Bucket=bucket, Key=key)
        head["Metadata"].pop("vfs-write", None)
        return {name: head.get(name) for name in names}

    fs.rollback("HEAD", path="a")
    assert fs.read("a") == b"text two"
    assert live(*headers, "ContentType") == headers | {"ContentType": "a/b"}


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="needs extended attributes")
def test_old_revisions_and_records_keep_the_attributes_that_they_do_not_know(copy_of):
    root, _ = store = copy_of("small")
    fs = opened(*store)
    os.setxattr(root / "a", "user.origin", b"me")
    fs.rollback("HEAD", path="a")
    assert (fs.read("a"), os.getxattr(root / "a", "user.origin")) == (b"text two", b"me")
    fs.undo(fs.list_undo_records()[-1].id)
    assert (fs.read("a"), os.getxattr(root / "a", "user.origin")) == (b"text one", b"me")


@pytest.fixture
def flat(copy_of):
    """In memory, where the history lies as it does on S3."""
    return Mortal(copy_of("small")[0])


def first_writes(fs):
    fs.commit()
    fs.prune()
    fs.scoped("t").prune()


def test_a_crash_at_any_step_of_the_first_writes_loses_nothing(flat):
    for crashed in after_each_crash(flat, first_writes):
        assert_readable(fs := Filesystem(crashed))
        first_writes(fs)
        assert [path for path, data in raw_files(crashed).items() if b"text" in data] == []
        fs.undo([each.id for each in fs.list_undo_records() if "link" not in each.paths])
        assert fs.read("a") + fs.read("d/gone") == b"text onetext gone"


def test_a_purge_on_disk_covers_it_where_it_lies(copy_of):
    fs = opened(*(store := copy_of("local")))
    fs.purge("huge")
    fs.purge("link")
    assert not holding(store[0], HUGE[:100], b"text target", b"text target".hex().encode())
    assert_readable(fs)


def test_a_damaged_old_record_is_cleared_by_a_prune(flat):
    fs = Filesystem(flat)
    saving = next(p for p, data in raw_files(flat).items() if "undo" in p and b"text gone" in data)
    flat.write(saving, b"")
    with pytest.raises(CorruptError):
        fs.verify()
    fs.prune()
    fs.verify()
    assert [each.label[:4] for each in fs.list_undo_records()] == ["text", "move"]


def test_a_purge_covers_it_even_after_a_crash(flat):
    for crashed in after_each_crash(flat, lambda fs: fs.purge("e/b")):
        fs = Filesystem(crashed)
        fs.verify()
        fs.purge("e/b")
        assert not holding(crashed, b"text bee")
        assert contents(fs.at("HEAD~1")).keys() == FIRST.keys() - {"d/b"}
    fs.purge("a")
    assert not holding(crashed, b"text one", b"text two", b"text answer")
    fs.undo(fs.list_undo_records()[-1].id)
    assert (fs.read("a"), fs.read("d/gone")) == (b"text three", b"text gone")


def test_a_mirror_carries_it_into_the_new_format(copy_of, tmp_path):
    source = opened(*copy_of("minio"))
    source.recover()
    target = opened(tmp_path / "copy", {"create": True, "durable": False})
    mirror(source, target, history=True)
    assert_readable(target)
    assert not [path for path, data in raw_files(tmp_path / "copy").items() if b"text" in data]
    assert_undoable(target)


@pytest.mark.parametrize("kind", ["small", "minio"])
def test_several_processes_upgrade_it_at_once(copy_of, kind):
    store, fork = copy_of(kind), multiprocessing.get_context("fork")
    start = fork.Barrier(3)

    def work(number):
        fs = opened(*store)
        start.wait()
        fs.commit(str(number))
        fs.prune()
        fs.verify()

    workers = [fork.Process(target=work, args=[number]) for number in range(3)]
    for worker in workers:
        worker.start()
    assert [worker.join() or worker.exitcode for worker in workers] == [0] * 3
    assert_readable(fs := opened(*store))
    assert_undoable(fs)


# A released process on a bucket, where only the version in each file stops it.

START = """
old = open_filesystem(url, **options)
old.write_many({"a": "one", "b": "one"})
first = old.commit("first")
with old.recording("early", key="early") as early:
    early.write("b", "two")
"""


@pytest.fixture
def beside(released, new_store):
    """A filesystem on a bucket that `released` has open as `old`."""
    url, options = new_store("minio")
    released(START, url=url, options=options)
    return open_filesystem(url, **options)


def recorded(fs, path, data, **options):
    with fs.recording("new", **options) as tracked:
        tracked.write(path, data)
    return tracked.undo_id


def test_its_revisions_count_until_a_new_one_is_made(beside, released):
    fs, large = beside, noise(1_100_000)
    fs.write("large", large)
    recorded(fs, "a", "new")
    released("old.commit('late')")
    undo_id = recorded(fs, "large", "")
    released("old.rollback(first, path='a'); old.prune(keep_last=1)")
    assert fs.read("a") == fs.read_revision("a", "HEAD") == b"one"
    fs.undo(undo_id)
    assert fs.read("large") == large

    fs.write("a", "newest")
    fs.commit("new")
    revisions = fs.list_revisions()
    for call in ("commit()", "rollback(first)", "prune(keep_last=1)", "prune()"):
        with pytest.raises(Refused, match="upgrade vfs-core"):
            released(f"old.{call}")
    assert (fs.list_revisions(), fs.read("a")) == (revisions, b"newest")
    fs.verify()


def test_its_records_count_and_a_key_is_never_used_twice(beside, released):
    fs = beside
    mine = recorded(fs, "a", "two", key="mine")
    with pytest.raises(Refused):
        released("with old.recording('again', key='mine') as late: late.write('a', 'again')")
    theirs = released(
        "with old.recording('late', key='late') as late: late.write('a', 'three')\nlate.undo_id"
    )
    for key in ("early", "late"):
        with pytest.raises(AlreadyRecordedError):
            recorded(fs, "a", "again", key=key)
    last = recorded(fs, "a", "four")
    for name in (mine, theirs):
        with pytest.raises(Refused):
            released("old.undo(name)", name=name)
    released("old.undo(early.undo_id)")
    assert [each.undone for each in fs.list_undo_records() if each.label == "early"] == [True]
    fs.undo([mine, theirs, last])
    assert contents(fs) == {"a": b"one", "b": b"one"}
    fs.verify()


def test_its_recovery_and_expiry_leave_new_records_alone(beside, released):
    fs = beside
    released("running = old.recording('running'); running.__enter__().write('c', 'c'); None")
    with fs.recording("open") as tracked:
        tracked.write("a", "two")
        assert released("old.recover()") == []
        released("from unittest import mock; import time")
        later = "with mock.patch('time.time_ns', lambda: int(time.time() + 1e8) * 10**9): "
        released(later + "old.prune()")
        assert fs.list_undo_records() == []
    fs.prune()
    released("running.__exit__(None, None, None)")
    assert [each.label for each in fs.list_undo_records()] == ["open", "running"]
    fs.undo([each.id for each in fs.list_undo_records()])
    assert contents(fs) == {"a": b"one", "b": b"two"}
    fs.verify()
