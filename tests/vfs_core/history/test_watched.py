"""With `watch=True`, history gives what a scan gives, and looks only at what has changed."""

import mmap
import random
import sqlite3
import sys
import time
from contextlib import closing, suppress

import pytest

from tests.vfs_core.adapters.local.test_watching import disturb, facts
from vfs_core import AccessDeniedError, IncompleteError, LocalAdapter, mount, open_filesystem
from vfs_core.adapters.local import listing

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has inotify")


@pytest.fixture
def root(tmp_path):
    for name in ("top", "a/x", "a/b/y", "c/z", "node_modules/n"):
        (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / name).write_text(name)
    return tmp_path / "root"


@pytest.fixture
def fs(root):
    with open_filesystem(root, watch=True, durable=False, history="memory://") as opened:
        yield opened


def recorded(fs):
    found = (each for each in facts(fs._stack.files).items() if "node_modules" not in each[0])
    return {path: "link" if each[0] == "symlink" else each for path, each in found}


@pytest.mark.parametrize("seed", range(6))
def test_a_random_history_agrees_with_scans(root, tmp_path, seed):
    rng, history = random.Random(seed), open_filesystem("memory://")
    watched, plain = (
        open_filesystem(root, watch=each, durable=False, history=history) for each in (True, False)
    )
    revisions = [watched.commit()]
    for _ in range(30):
        for _ in range(rng.randint(0, 4)):
            disturb(rng, root, tmp_path)
        hide = rng.choice([[], [], ["secret", "b/"]])
        fs, scanning = watched.restricted(hide=hide), plain.restricted(hide=hide)
        match rng.choice(["commit", "commit", "diff", "rollback", "capture", "other", "prune"]):
            case "commit":
                revisions.append(fs.commit())
                assert recorded(fs.at(revisions[-1])) == recorded(scanning)
            case "diff":
                path = rng.choice(["", "", "a"])
                assert fs.diff(path=path) == scanning.diff(path=path)
            case "rollback":
                before, target = recorded(plain), rng.choice(revisions)
                with suppress(IncompleteError):  # The target may have hidden what is in the way.
                    watched.rollback(target)
                    assert {each.entry_kind for each in plain.diff(target)} <= {"directory"}
                kept = (recorded(plain.at(each)) for each in plain.list_revisions(limit=2))
                assert before in kept
            case "capture":
                before = recorded(plain)
                with watched.capture("theirs") as capture:
                    disturb(rng, root, tmp_path)
                if capture.undo_id:
                    watched.undo(capture.undo_id)
                assert recorded(plain) == before
            case "other":
                revisions.append(plain.commit())
                list(watched.list_contents(recursive=True))
                (root / "node_modules/n").write_bytes(rng.randbytes(4))
            case "prune":
                plain.prune(keep_last=1)
                revisions = plain.list_revisions()
    plain.verify()


@pytest.mark.parametrize("view", [lambda fs: fs, lambda fs: mount({"": fs}, "memory://")])
def test_after_one_edit_no_directory_is_listed(fs, root, monkeypatch, view):
    fs = view(fs)
    first = fs.commit()
    monkeypatch.setattr(LocalAdapter, "scan", None)
    (root / "a/b/y").write_text("new")
    assert [change.path for change in fs.diff()] == ["a/b/y"]
    assert fs.read_revision("a/b/y", fs.commit()) == b"new"
    fs.rollback(first)
    assert (root / "a/b/y").read_text() == "a/b/y"


@pytest.mark.parametrize("name", ["a/x", "added"])
def test_a_rollback_saves_a_write_that_had_no_event(fs, root, name):
    first = fs.commit()
    (root / name).write_text("two")
    with open(root / name, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        fs.commit()
        mapped[:] = b"new"
        assert fs.diff() == []
        result = fs.rollback(first)
    assert fs.diff(first) == []
    assert fs.read_revision(name, result.parent) == b"new"


@pytest.mark.parametrize("watch", [True, False])
def test_undoing_a_rollback_restores_a_write_that_changed_no_time(root, watch):
    fs = open_filesystem(root, watch=watch)
    first = fs.commit()
    with open(root / "top", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:] = b"one"
        time.sleep(0.03)  # From then on, the file's stamp is trusted.
        fs.commit()
        open_filesystem(root).commit()
        mapped[:] = b"two"
        fs.rollback(first)
    fs.undo(fs.list_undo_records()[0].id)
    assert fs.read("top") == b"two"


def test_a_database_is_committed_with_its_log(fs, root, tmp_path):
    with closing(sqlite3.connect(root / "db", isolation_level=None)) as database:
        database.executescript("pragma journal_mode=wal; create table t(n)")
        fs.commit()
        database.execute("insert into t values (7)")
        revision = fs.commit()
    for name in ("db", "db-wal"):
        (tmp_path / name).write_bytes(fs.read_revision(name, revision))
    with closing(sqlite3.connect(tmp_path / "db")) as copy:
        assert copy.execute("select n from t").fetchall() == [(7,)]


@pytest.mark.parametrize(("watch", "call"), [(True, "stat"), (True, "read"), (False, "read")])
def test_a_database_that_closes_during_a_commit_keeps_its_rows(
    root, tmp_path, monkeypatch, watch, call
):
    fs = open_filesystem(root, watch=watch, durable=False)
    database = sqlite3.connect(root / "db", isolation_level=None, check_same_thread=False)
    database.executescript("pragma journal_mode=wal; create table t(n)")
    time.sleep(0.03)  # From then on, the file's stamp is trusted.
    fs.commit()
    database.execute("insert into t values (7)")
    original = getattr(LocalAdapter, call)

    def closing_first(self, path, *arguments):
        if path == "db-wal":
            database.close()  # This moves the log's rows into the database, and deletes the log.
        return original(self, path, *arguments)

    monkeypatch.setattr(LocalAdapter, call, closing_first)
    (tmp_path / "db").write_bytes(fs.read_revision("db", fs.commit()))
    with closing(sqlite3.connect(tmp_path / "db")) as copy:
        assert copy.execute("select n from t").fetchall() == [(7,)]


@pytest.mark.parametrize(("directory", "file"), [("data", "data-wal"), ("data-wal", "data")])
def test_a_directory_is_not_taken_for_a_database_or_its_log(fs, root, directory, file):
    fs.write(f"{directory}/kept", "kept")
    fs.commit()
    (root / file).write_bytes(b"SQLite format 3\0")
    assert [change.path for change in fs.diff()] == [file]
    assert fs.read_revision(f"{directory}/kept", fs.commit()) == b"kept"


@pytest.mark.parametrize("closed", ["a", "a/b"])
def test_an_unreadable_directory_beside_a_mount_is_not_taken_for_empty(
    fs, root, monkeypatch, closed
):
    both = mount({"": fs, "a/m": open_filesystem("memory://")}, "memory://")
    both.commit()
    entries_in = listing.entries_in

    def refusing(top, path, *arguments):  # The tests may run as root, whom no mode stops.
        if path == closed:
            raise AccessDeniedError(path=path)
        return entries_in(top, path, *arguments)

    monkeypatch.setattr(listing, "entries_in", refusing)
    (root / "a").chmod(0o700)
    assert both.diff() == []
    with pytest.raises(IncompleteError) as raised:
        both.commit()
    assert list(raised.value.causes) == [closed]
    if closed == "a/b":
        with pytest.raises(AccessDeniedError):
            list(both._stack.files.scan("a"))
