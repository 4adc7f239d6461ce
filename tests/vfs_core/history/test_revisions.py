import os
import shutil
import subprocess
from datetime import timedelta

import pytest

from tests.stores.meddling import fail, two_users
from tests.stores.snapshots import changes, on_disk, picture
from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    Filesystem,
    IncompleteError,
    MemoryAdapter,
    NotFoundError,
    StorageError,
    UnsupportedError,
    open_filesystem,
)

MIB = 2**20


@pytest.fixture
def disk(tmp_path):
    return open_filesystem(tmp_path)


def test_commit_list_read_and_diff(fs):
    assert fs.list_revisions() == []
    fs.write_many({"a.txt": "one", "d/b.txt": "two"})
    assert changes(fs.diff()) == [("a.txt", "added"), ("d/b.txt", "added")]
    first = fs.commit("first", author="bot")
    assert (first.parent, first.message, first.author) == (None, "first", "bot")
    assert fs.commit("nothing new") == first

    written = fs.write("a.txt", "uno")
    assert fs.read_with_entry("./a.txt", length=2) == (written, b"un")
    fs.delete("d/b.txt")
    fs.create_directory("d")
    fs.create_directory("empty")
    expected = [("a.txt", "modified"), ("d/b.txt", "deleted"), ("empty", "added")]
    assert changes(fs.diff()) == expected
    assert changes(fs.diff(path="d")) == [("d/b.txt", "deleted")]
    second = fs.commit("second")

    assert second.parent == first.id
    assert changes(fs.diff(first, second.id[:10].upper())) == expected
    assert fs.read_revision("d/b.txt", first.id) == b"two"
    assert contents(fs.at(first)) == {"a.txt": b"one", "d/b.txt": b"two"}
    assert fs.list_revisions() == [second, first]
    assert fs.list_revisions("empty") == [second]
    assert fs.list_revisions(limit=1) == fs.list_revisions(since=second.timestamp) == [second]
    assert fs.list_revisions(before=second) == fs.list_revisions(until=first.timestamp) == [first]
    with pytest.raises(AccessDeniedError):
        fs.at(first).write("a.txt", "no")


def test_a_revision_must_be_named_exactly():
    fs = open_filesystem("memory://")
    ids = [fs.write("n", str(n)) and fs.commit().id for n in range(17)]
    shared = next(one[0] for one in ids if sum(other[0] == one[0] for other in ids) > 1)
    for name, error in [
        (shared, ConfigError),
        ("", ConfigError),
        (7, ConfigError),
        ("HEAD~17", NotFoundError),
        ("main", NotFoundError),
    ]:
        with pytest.raises(error):
            fs.rollback(name)
    assert len(fs.list_revisions()) == 17


def test_rollback_keeps_uncommitted_work_and_can_be_rolled_back(fs):
    fs.write_many({"keep": "1", "swap/inner": "2", "file": "3"})
    fs.create_directory("empty")
    before, first = picture(fs), fs.commit()
    fs.delete_directory("swap", recursive=True)
    fs.delete("file")
    fs.write_many({"swap": "now a file", "file/inner": "now a directory", "empty/new": "4"})
    damaged = picture(fs)

    restored = fs.rollback(first)
    assert picture(fs) == before
    assert fs.diff() == []
    fs.rollback(restored.parent)
    assert picture(fs) == damaged


def test_rollback_of_one_path_leaves_the_rest(fs):
    fs.write_many({"a/x": "1", "a/y": "1", "b": "1"})
    first = fs.commit()
    fs.write_many({"a/x": "2", "a/y": "2", "a/z": "2", "b": "2"})
    fs.rollback(first, path="a/x")
    fs.rollback(first, path="a/z")
    assert contents(fs) == {"a/x": b"1", "a/y": b"2", "b": b"2"}
    with pytest.raises(NotFoundError):
        fs.rollback(first, path="typo")


def test_a_restored_file_is_back_inside_its_private_directory(disk):
    disk.write("vault/key", "k", visibility="public")
    disk.set_visibility("vault", "private")
    first = disk.commit()
    disk.clear()
    disk.rollback(first, path="vault/key")
    assert disk.get_visibility("vault") == "private"


def test_modes_links_and_odd_names_come_back(tmp_path, disk):
    (tmp_path / "locked").mkdir()
    (tmp_path / "locked/run.sh").write_text("#!")
    (tmp_path / "locked/run.sh").chmod(0o555)
    (tmp_path / "locked").chmod(0o750)
    (tmp_path / os.fsdecode(b"caf\xe9\n")).write_text("latin-1")
    (tmp_path / "link").symlink_to("locked/run.sh")
    (tmp_path / "away").symlink_to("/nowhere")
    os.mkfifo(tmp_path / "pipe")
    before, first = picture(disk), disk.commit()

    (tmp_path / "locked/run.sh").chmod(0o600)
    (tmp_path / "link").unlink()
    (tmp_path / "link").write_text("a file now")
    (tmp_path / "away").unlink()
    (tmp_path / "away").symlink_to("elsewhere")
    (tmp_path / os.fsdecode(b"caf\xe9\n")).unlink()
    disk.rollback(first)

    assert picture(disk) == before
    assert disk.at(first).read("link") == b"#!"
    with pytest.raises(AccessDeniedError):
        disk.at(first).read("away")


@pytest.mark.skipif(shutil.which("git") is None, reason="git is not on PATH")
def test_git_ignored_files_come_back_and_repositories_are_untouched(tmp_path, disk):
    disk.write_many({".gitignore": "*.log\n", "run.log": "ignored by git", "sub/code.py": "1"})
    disk.write("node_modules/old.js", "1")
    first = disk.commit()
    for repository in (tmp_path, tmp_path / "sub"):
        subprocess.run(["git", "init", "-q", repository], check=True)
    repositories = on_disk(tmp_path / ".git"), on_disk(tmp_path / "sub/.git")
    disk.delete("run.log")
    disk.write("node_modules/new.js", "2")

    disk.rollback(first)

    assert disk.read("run.log") == b"ignored by git"
    assert disk.exists("node_modules/new.js")
    assert (on_disk(tmp_path / ".git"), on_disk(tmp_path / "sub/.git")) == repositories
    assert not disk.at(first).exists("node_modules")
    status = subprocess.check_output(["git", "-C", tmp_path, "status", "--short", "-uall"])
    assert b".vfs" not in status


def test_what_a_revision_left_out_is_never_deleted(fs):
    fs.write_many({".env": "secret", "app.py": "1"})
    first = fs.restricted(hide=[".env"]).commit()
    fs.write_many({".env": "newer", "app.py": "2"})
    fs.rollback(first)
    assert contents(fs) == {".env": b"newer", "app.py": b"1"}
    assert fs.diff(first) == []
    with pytest.raises(UnsupportedError):
        fs.rollback(first, path=".env")


def test_exclusions_are_stored_with_the_revision(tmp_path):
    first_user = open_filesystem(tmp_path, history_exclude=["build/", "!.git"])
    first_user.write_many({"build/out": "1", "node_modules/kept": "1", ".git/HEAD": "1"})
    first = first_user.commit()
    assert list(contents(first_user.at(first))) == ["node_modules/kept"]
    open_filesystem(tmp_path, history_exclude=[]).rollback(first)
    assert first_user.exists("build/out")


def test_a_commit_reads_only_changed_files_and_stores_content_once():
    store, fs, other = two_users()
    large = os.urandom(9 * MIB)
    fs.write_many({"large": large, "twin": large, "small": "1"})
    fs.commit()
    fs.delete("large")
    fs.delete("twin")
    fs.commit()
    fs.write("again", large + b"more")
    last = fs.commit()
    assert fs.usage().history_bytes < 10.1 * MIB
    with fs.at(last).open("again") as file:
        file.seek(4 * MIB - 2)
        assert file.read(4) == large[4 * MIB - 2 : 4 * MIB + 2]

    fs.write("small", "2")
    store.reads.clear()
    other.commit()
    assert [path for path in store.reads if not path.startswith(".vfs")] == ["small"]


def test_a_same_size_edit_with_its_old_timestamp_is_seen(tmp_path, disk):
    file = tmp_path / "a"
    for number in range(10):
        file.write_text(str(number))
        os.utime(file, ns=(0, 0))
        assert disk.read_revision("a", disk.commit()) == str(number).encode()


def test_history_is_made_on_first_need_and_moves_with_the_folder(tmp_path):
    fs = open_filesystem(tmp_path / "one", create=True)
    fs.write("a", "1")
    assert (fs.list_revisions(), fs.list_undo_records(), fs.prune(), fs.verify()) == (
        [],
        [],
        0,
        None,
    )
    assert os.listdir(tmp_path / "one") == ["a"]
    first = fs.commit()
    assert all(mode & 0o077 == 0 for _, mode, _ in on_disk(tmp_path / "one/.vfs").values())
    assert (tmp_path / "one/.vfs").stat().st_mode & 0o777 == 0o700

    shutil.copytree(tmp_path / "one", tmp_path / "two")
    copy = open_filesystem(tmp_path / "two")
    assert copy.commit() == first
    copy.verify()

    shutil.rmtree(tmp_path / "one/.vfs")
    assert fs.commit().parent is None
    assert (tmp_path / "one/.vfs/.gitignore").exists()


def test_history_can_be_elsewhere_or_off(tmp_path, open_store):
    keeper = open_store("s3")
    keeper.write("log/not-ours", "1")
    fs = open_filesystem(tmp_path, history=keeper)
    fs.write("a", "1")
    assert fs.read_revision("a", fs.commit()) == b"1"
    assert os.listdir(tmp_path) == ["a"]
    fs.delete_history()
    assert contents(keeper) == {"log/not-ours": b"1"}

    for inside in (tmp_path / "inner", fs, fs.scoped("inner"), f"file://{tmp_path}"):
        with pytest.raises(ConfigError):
            open_filesystem(tmp_path, history=inside)
    off = open_filesystem(tmp_path, history=False)
    assert not off.supports("revisions")
    with pytest.raises(UnsupportedError):
        off.commit()


def test_a_store_that_ignores_create_if_absent_is_refused():
    class Careless(MemoryAdapter):
        def write(self, path, content, options):
            return super().write(path, content, options._replace(overwrite=True))

    fs = Filesystem(Careless())
    for _ in range(2):
        with pytest.raises(UnsupportedError, match="create-if-absent"):
            fs.commit()


def test_another_roots_history_is_never_deleted(tmp_path, disk):
    first = disk.commit()
    inner = open_filesystem(tmp_path / "inner", create=True)
    inner.write("a", "1")
    kept = inner.commit()
    with pytest.raises(AccessDeniedError):
        disk.delete_directory("inner", recursive=True)
    assert inner.exists("a")
    disk.rollback(first)
    disk.clear()
    assert inner.read_revision("a", kept) == b"1"


@pytest.mark.parametrize(("call", "path"), [("write", "b"), ("write", "gone"), ("delete", "new")])
def test_a_write_during_a_rollback_is_never_erased(call, path):
    store, fs, other = two_users()
    fs.write_many({"a": "old", "b": "old", "gone": "old"})
    first = fs.commit()
    fs.write_many({"a": "new", "b": "new", "new": "new"})
    fs.delete("gone")
    expected = contents(fs) | {path: b"theirs"}
    store.before(call, path, lambda: other.write(path, "theirs"))
    with pytest.raises(ConflictError) as caught:
        fs.rollback(first)
    assert caught.value.path == path
    assert contents(fs) == expected


@pytest.mark.parametrize("others", [1, 40])
def test_a_slow_commit_lands_after_others_have_taken_its_place(others):
    store, fs, other = two_users()
    fs.write("a", "0")
    fs.commit()
    fs.write("a", "mine")
    store.before(
        "write",
        ".vfs/log",
        lambda: [other.write("b", str(n)) and other.commit(paths=["b"]) for n in range(others)],
    )
    mine = fs.commit("mine")
    assert other.list_revisions()[0] == mine
    assert len(other.list_revisions()) == others + 2
    assert other.diff() == []
    other.verify()


def test_a_rollback_leaves_a_directory_that_holds_what_the_revision_hid():
    fs = open_filesystem("memory://")
    fs.write_many({"a": "old", "e": "a file"})
    first = fs.restricted(hide=["secret"]).commit()
    fs.delete("e")
    fs.write_many({"a": "new", "e/secret": "1"})
    with pytest.raises(IncompleteError):
        fs.rollback(first)
    assert contents(fs) == {"a": b"old", "e/secret": b"1"}


def test_a_prune_cannot_drop_what_a_running_commit_counts_on():
    store, fs, other = two_users()
    fs.write("a", "only in the first revision")
    fs.commit()
    fs.write("a", "second")
    fs.commit()
    fs.write("a", "only in the first revision")
    store.before("write", ".vfs/log", lambda: other.prune(keep_last=1))
    assert other.read_revision("a", fs.commit()) == b"only in the first revision"
    other.verify()


def test_a_commit_during_a_prune_keeps_what_it_shares_with_dropped_revisions():
    store, fs, other = two_users()
    for text in ("first", "second"):
        fs.write("a", text)
        fs.commit()
    store.before("write", ".vfs/log", lambda: other.write("a", "first") and other.commit())
    assert fs.prune(keep_last=1) == 2
    assert fs.read_revision("a", fs.list_revisions()[0]) == b"first"
    fs.verify()


@pytest.mark.parametrize("others", [0, 1, 2])
def test_a_commit_survives_the_history_being_erased_under_it(others):
    store, fs, other = two_users()
    fs.write("a", "1")
    fs.commit()
    fs.write("b", "2")

    def start_again():
        other.delete_history()
        for number in range(others):
            other.restricted(hide=["a", "b"]).write("c", str(number))
            other.restricted(hide=["a", "b"]).commit()
        other.delete("c", missing_ok=True)

    store.before("write", ".vfs/log", start_again)
    assert contents(other.at(fs.commit())) == {"a": b"1", "b": b"2"}


def test_prune_drops_what_meets_every_bound_and_really_frees_it(fs):
    made = [fs.write("a", os.urandom(100_000)) and fs.commit() for _ in range(5)]
    newest, reader = fs.read("a"), fs.at(made[-1])
    assert fs.prune() == fs.prune(keep_last=1, older_than=timedelta(hours=1)) == 0
    assert fs.prune(keep_last=3, older_than=0) == 2
    assert fs.prune(keep_last=0) == 2
    assert fs.list_revisions() == [made[-1]]
    assert fs.usage().history_bytes < 102_000
    assert reader.read("a") == newest
    with pytest.raises(NotFoundError):
        fs.at(made[0])
    fs.verify()


def test_a_failed_commit_names_the_file_and_leaves_nothing():
    store, fs, _ = two_users()
    fs.write("a", "1")
    store.read = lambda path, *_: (
        fail(StorageError(path=path))() if path == "a" else MemoryAdapter.read(store, path, *_)
    )
    with pytest.raises(StorageError, match="'a'"):
        fs.commit()
    assert fs.usage().history_bytes == 0


def test_history_grows_by_the_edits_and_a_listing_reads_little_of_it():
    store, fs, cold = two_users()
    fs.write_many({f"d{n % 30}/f{n}": os.urandom(500) for n in range(600)})
    fs.commit()
    start = fs.usage().history_bytes
    for number in range(300):
        fs.append(f"d{number % 30}/f{number}", "x")
        fs.commit()
    edit_and_directories = 500 + 20 * 50 + 30 * 50
    assert fs.usage().history_bytes - start < 300 * edit_and_directories * 1.6
    store.reads.clear()
    assert len(cold.list_revisions(limit=10)) == 10
    assert sum(store.reads.values()) <= 3
    assert len(cold.list_revisions()) == 301
    fs.prune(keep_last=1)
    assert fs.usage().history_bytes < start * 1.05


def test_scopes_have_their_own_history_which_goes_with_the_bases(fs):
    fs.write_many({"a/b/x": "1", "a-corp/x": "2"})
    inner = fs.scoped("a/b").commit()
    assert fs.scoped("a").scoped("b").list_revisions() == [inner]
    assert fs.list_revisions() == fs.scoped("a").list_revisions() == []
    kept = fs.scoped("a-corp").commit()
    fs.scoped("a").delete_history()
    assert fs.scoped("a/b").list_revisions() == []
    assert fs.scoped("a-corp").list_revisions() == [kept]
    fs.delete_history()
    assert fs.usage() == (2, 2, 0)


def test_a_rollback_can_be_rolled_back_after_a_view_committed_last():
    fs = open_filesystem("memory://")
    fs.write(".env", "old")
    first = fs.commit()
    fs.delete(".env")
    fs.write("a", "1")
    fs.restricted(hide=[".env"]).commit()
    fs.rollback(fs.rollback(first).parent)
    assert contents(fs) == {"a": b"1"}


@pytest.mark.parametrize("kind", ["s3", "minio"])
def test_a_file_that_shadows_a_directory_is_reported_and_nothing_counts_as_deleted(
    open_store, kind
):
    fs = open_store(kind)
    fs.write_many({"reports/2026.pdf": "1", "other": "1"})
    first = fs.commit()
    fs.write_many({"reports": "2", "other": "2"})
    for _ in range(2):
        with pytest.raises(IncompleteError, match="'reports'") as caught:
            fs.commit()
        assert changes(fs.diff(first, caught.value.result)) == [("other", "modified")]
