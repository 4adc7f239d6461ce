"""`mirror`: what it changes, what it leaves alone, and what it avoids reading."""

import os
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.stores.snapshots import history_in
from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    Change,
    ConfigError,
    ConflictError,
    Filesystem,
    IncompleteError,
    InvalidPathError,
    IsDirectoryError,
    LimitError,
    MemoryAdapter,
    NotDirectoryError,
    mirror,
    mount,
    open_filesystem,
)

FILES = {"a": b"1", "d/b": b"22", "d/e/large": bytes(2**20 + 1), "empty": b""}


def memory(files=(), **options):
    fs = open_filesystem("memory://", **options)
    fs.write_many(dict(files))
    return fs


def tree(fs):
    return {entry.path: None for entry in fs.list_contents(recursive=True)} | contents(fs)


def settle():
    """Local versions are trusted only once the clock that stamps files has ticked."""
    time.sleep(0.05)


def test_only_what_differs_is_changed(fs):
    source = memory(FILES | {"gone/f": b"", "emptied/f": b""})
    assert [change.kind for change in mirror(source, fs)] == ["added"] * 6
    source.write("a", b"9")
    source.write("d/b", b"22")
    source.delete_directory("gone", recursive=True)
    source.delete("emptied/f")
    untouched = fs.stat("d/b")
    assert mirror(source, fs) == [Change("a", "modified")]
    removals = [Change("emptied/f", "deleted"), Change("gone/f", "deleted")]
    assert mirror(source, fs, delete=True, dry_run=True) == removals
    assert mirror(source, fs, delete=True) == removals
    assert (tree(fs), fs.stat("d/b")) == (tree(source), untouched)


TREES = st.dictionaries(
    st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map("/".join),
    st.sampled_from([b"", b"1", b"2", None]),
)


@settings(max_examples=60)
@given(st.lists(TREES, min_size=2, max_size=3))
def test_any_tree_becomes_any_other_as_the_dry_run_said(trees):
    source, target = memory(), memory()
    for wanted in trees:
        source.clear()
        for path, data in wanted.items():
            if not any(other.startswith(path + "/") for other in wanted):
                source.create_directory(path) if data is None else source.write(path, data)
        how = {"delete": True, "allow_empty": True}
        assert mirror(source, target, dry_run=True, **how) == mirror(source, target, **how)
        assert (tree(target), mirror(source, target, **how)) == (tree(source), [])


@pytest.mark.parametrize("direction", ["up", "down", "across"])
def test_a_second_mirror_costs_the_listings_and_the_memo(open_store, open_proxied, direction):
    remote, proxy = open_proxied("minio")
    source, target = {
        "up": (open_store("local"), remote),
        "down": (remote, open_store("local")),
        "across": (remote.scoped("from"), remote.scoped("to")),
    }[direction]
    source.write_many(FILES | {f"many/{n}": b"x" for n in range(10)})
    settle()
    with proxy.counting() as first:
        mirror(source, target)
    assert ("UploadPartCopy" in first) == (direction == "across")
    for limit in (8, 3):
        settle()
        start = len(proxy.requests)
        assert mirror(source, target, delete=True) == []
        made = proxy.requests[start:]
        others = [request.key for request in made if request.operation != "ListObjectsV2"]
        assert all("/.vfs/" in "/" + key for key in others)
        assert len(made) <= limit
        settle()


class Counting(MemoryAdapter):
    reads = 0

    def read(self, path, offset=0, length=None):
        self.reads += not path.startswith(".vfs")
        return super().read(path, offset, length)


def test_an_interrupted_mirror_resumes_without_reading_what_landed(open_store):
    source, store = open_store("local"), Counting()
    source.write_many({name: name.encode() * (2**20 + 1) for name in "abc"})

    def interrupt(progress):
        if progress.files_done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mirror(source, Filesystem(store), progress=interrupt)
    assert (mirror(source, Filesystem(store)), store.reads) == ([Change("c", "added")], 0)


def test_publishing_one_revision_after_another_reads_nothing_back(open_store):
    source, store = open_store("local"), Counting()
    source.write_many(FILES)
    for data in (b"2", b"3", b"4"):
        source.write("a", data)
        mirror(source.at(source.commit()), Filesystem(store))
    assert store.reads == 0
    assert contents(Filesystem(store)) == FILES | {"a": b"4"}


def test_the_memo_is_saved_while_the_mirror_runs(open_store, monkeypatch):
    monkeypatch.setattr("vfs_core.operations.memo._SAVE_EVERY_SECONDS", 0)
    source, target, saved = memory(FILES), open_store("local"), []
    mirror(source, target, progress=lambda _: saved.append(target.usage().history_bytes))
    assert saved[-1] > 0


def test_an_edit_that_keeps_size_and_time_is_seen_on_either_side(tmp_path):
    source, target = (open_filesystem(tmp_path / name, create=True) for name in "st")
    source.write("a", b"1")
    for side in "stst":
        mirror(source, target)
        settle()
        assert mirror(source, target) == []
        file = tmp_path / side / "a"
        times = file.stat()
        file.write_bytes(bytes([file.read_bytes()[0] + 1]))
        os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
        assert mirror(source, target) == [Change("a", "modified")]


def test_a_memo_that_is_damaged_refused_or_off_changes_no_result(tmp_path):
    source, target = memory(FILES | {"secret-name": b"1"}), open_filesystem(tmp_path)
    mirror(source, target, dry_run=True)
    assert os.listdir(tmp_path) == []
    mirror(source, target)
    [memo] = (history_in(tmp_path) / "mirrors").iterdir()
    assert b"secret" not in memo.read_bytes()
    memo.write_bytes(memo.read_bytes()[:-1])
    views = (target.with_quota(max_history_bytes=0), open_filesystem(tmp_path, history=False))
    for number, view in enumerate((*views, target)):
        source.write("a", b"%d" % (number + 2))
        assert mirror(source, view) == [Change("a", "modified")]
    target.commit()
    target.verify()


def test_what_is_hidden_or_protected_is_left_alone(fs):
    kept = {".env": b"t", "old/.env": b"t", "lock": b"t", "mine/x": b"t", "old2/deep/mine": b"t"}
    fs.write_many(kept | {"old/f": b"t"})
    source = memory({".env": b"s", "lock": b"s", "mine/y": b"s", "a": b"s"})
    source, target = (
        source.restricted(hide=[".env"]),
        fs.restricted(hide=["mine"], protect=["lock"]),
    )
    assert mirror(source, target, delete=True) == [Change("a", "added"), Change("old/f", "deleted")]
    assert (contents(fs), mirror(source, target, delete=True)) == (kept | {"a": b"s"}, [])


def test_a_file_named_like_a_hidden_directory_is_mirrored():
    source, target = memory({"build": b"1"}), memory()
    for data in (b"2", b"3"):
        source.write("build", data)
        mirror(source.restricted(hide=["build/"]), target)
        assert target.read("build") == data


def test_what_a_revision_leaves_out_is_not_deleted():
    kept = {".git/HEAD": b"t", "app/node_modules/x": b"t", ".env": b"t"}
    source, target = memory(kept | {"app/a": b"s"}), memory(kept | {"old": b"t"})
    revision = source.restricted(hide=[".env"]).commit()
    mirror(source.at(revision).scoped("app"), target.scoped("app"), delete=True)
    mirror(source.at(revision), target, delete=True)
    assert contents(target) == kept | {"app/a": b"s"}


def test_a_nested_history_and_a_mount_point_stay(tmp_path):
    inner = open_filesystem(tmp_path / "inner", create=True)
    inner.write("f", b"1")
    revision = inner.commit()
    source, target = memory({"a": b""}), mount({"": open_filesystem(tmp_path), "mnt": memory()})
    mirror(source, target, delete=True)
    assert (mirror(source, target, delete=True), inner.read_revision("f", revision)) == ([], b"1")


def test_modes_and_links_are_mirrored(tmp_path, open_store):
    source, target = (open_filesystem(tmp_path / name, create=True) for name in "st")
    source.write("d/run", b"1")
    for mode, link in ((0o750, "d/run"), (0o500, "elsewhere")):
        (tmp_path / "s/link").unlink(missing_ok=True)
        (tmp_path / "s/link").symlink_to(link)
        for name in ("d/run", "d"):
            (tmp_path / "s" / name).chmod(mode)
        mirror(source, target)
        assert (target.stat("d").mode, target.stat("d/run").mode) == (mode, mode)
        assert (target.read_link("link"), mirror(source, target)) == (link, [])
    for dry_run in (True, False):
        bucket = open_store("s3")
        with pytest.raises(IncompleteError, match="link") as caught:
            mirror(source, bucket, dry_run=dry_run)
        assert (caught.value.paths, caught.value.result) == (("link",), [Change("d/run", "added")])
        assert bucket.exists("d/run") != dry_run


def test_a_refusal_changes_nothing():
    target = memory({"d/.env": b"t", "f": b"t"})
    hiding = target.restricted(hide=[".env"])
    for source, destination, how, error in (
        (memory(), target, {"delete": True}, ConfigError),
        (memory({"d": b""}), target, {}, IsDirectoryError),
        (memory({"f/x": b""}), target, {}, NotDirectoryError),
        (memory({"d": b""}), hiding, {"delete": True}, AccessDeniedError),
        (memory({"a": b""}), target.read_only(), {}, AccessDeniedError),
        (memory(FILES), target.with_quota(max_files=3), {}, LimitError),
        (target.scoped("d"), target, {"delete": True}, InvalidPathError),
        (target, target.scoped("new"), {}, InvalidPathError),
        (memory(), target, {"delete": "yes"}, ConfigError),
        ("memory://", target, {}, ConfigError),
    ):
        for dry_run in (True, False):
            with pytest.raises(error):
                mirror(source, destination, dry_run=dry_run, **how)
    assert contents(target) == {"d/.env": b"t", "f": b"t"}


def test_a_write_by_someone_else_during_the_mirror_is_not_erased(fs):
    fs.write("late", b"old")
    with pytest.raises(ConflictError):
        mirror(memory({"a": b"1"}), fs, delete=True, progress=lambda _: fs.write("late", b"theirs"))
    assert fs.read("late") == b"theirs"


def test_a_mirror_can_be_drafted_and_undone():
    target = memory({"old": b"t"})
    with target.draft() as draft:
        assert mirror(memory(FILES), draft, delete=True) == draft.changes()
        undo_id = draft.apply()
    assert contents(target) == FILES
    target.undo(undo_id)
    assert contents(target) == {"old": b"t"}


@pytest.mark.parametrize("through", ["local", "memory", "s3"])
def test_times_modes_and_holes_survive_a_round_trip(tmp_path, open_store, through):
    source, back = (open_filesystem(tmp_path / name, create=True) for name in ("source", "back"))
    with open(tmp_path / "source/run.sh", "wb") as script:
        script.truncate(4 * 2**20)
    (tmp_path / "source/run.sh").chmod(0o755)
    os.utime(tmp_path / "source/run.sh", (1e9, 1e9))
    mirror(source, between := open_store(through))
    mirror(between, back)
    restored = (tmp_path / "back/run.sh").stat()
    assert (restored.st_mtime, restored.st_mode & 0o777, restored.st_blocks) == (1e9, 0o755, 0)

    os.utime(tmp_path / "source/run.sh")
    assert mirror(source, between) == []
    (tmp_path / "source/run.sh").chmod(0o700)
    assert mirror(source, between) == [Change("run.sh", "modified")]


def test_what_is_excluded_is_neither_copied_nor_deleted():
    source, target = (
        memory({"a": b"1", "build/new": b"1"}),
        memory({"build/old": b"1", "x.log": b"1"}),
    )
    assert mirror(source, target, delete=True, exclude=["build/", "*.log"]) == [
        Change("a", "added")
    ]
    assert contents(target) == {"a": b"1", "build/old": b"1", "x.log": b"1"}
