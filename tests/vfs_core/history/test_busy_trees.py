"""Commits, rollbacks and mirrors in a folder that other programs use, or that is partly closed."""

import multiprocessing
import os
import socket
import sqlite3
from contextlib import closing

import pytest

from tests.stores.snapshots import changes
from tests.stores.trees import contents
from tests.stores.users import as_ordinary_user, users_folder
from vfs_core import IncompleteError, mirror, open_filesystem

GOOD = {f"good/{number}": b"%d" % number for number in range(5)}


@pytest.fixture
def root():
    with users_folder() as folder:
        yield folder


def left_out(call):
    with pytest.raises(IncompleteError) as caught:
        call()
    return caught.value.paths, caught.value.result


def with_closed_entries(root):
    fs = open_filesystem(root / "tree", create=True)
    fs.write_many(GOOD | {"lost+found/x": "1", "odd [*] name ": "1"})
    whole = fs.commit()
    for name in ("lost+found", "odd [*] name "):
        (root / "tree" / name).chmod(0)
    os.mkfifo(root / "tree/pipe")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(root / "tree/socket"))
    return fs, whole


CLOSED = ("lost+found", "odd [*] name ")


@as_ordinary_user
def test_a_commit_records_the_rest_and_nothing_deletes_what_it_left_out(root):
    fs, whole = with_closed_entries(root)
    fs.write("good/0", "changed")
    paths, partial = left_out(fs.commit)
    assert (paths, changes(fs.diff(whole, partial))) == (CLOSED, [("good/0", "modified")])
    assert (left_out(fs.commit), fs.diff()) == ((CLOSED, partial), [])
    for name in CLOSED:
        (root / "tree" / name).chmod(0o700)
    fs.rollback(partial)
    assert fs.read("lost+found/x") == fs.read("odd [*] name ") == b"1"


@as_ordinary_user
def test_a_new_unreadable_file_is_unknown_though_nothing_else_has_changed(root):
    fs = open_filesystem(root)
    fs.commit()
    fs.write("new", "1") and (root / "new").chmod(0)
    _, revision = left_out(fs.commit)
    (root / "new").chmod(0o600)
    fs.rollback(revision)
    assert fs.read("new") == b"1"


@as_ordinary_user
def test_a_rollback_restores_the_rest_and_an_unrelated_path_is_no_obstacle(root):
    fs, whole = with_closed_entries(root)
    fs.write_many({"good/0": "changed", "good/1": "changed"})
    fs.rollback(whole, path="good/0")
    fs.delete("good/2")
    os.mkfifo(root / "tree/good/2")
    paths, restored = left_out(lambda: fs.rollback(whole))
    assert paths == ("good/2", *CLOSED)
    assert (fs.read("good/0"), fs.read_revision("good/1", restored)) == (b"0", b"1")


@as_ordinary_user
def test_a_mirror_copies_the_rest_and_keeps_its_copies_of_what_it_cannot_read(root):
    fs, _ = with_closed_entries(root)
    backup = open_filesystem(root / "backup", create=True)
    backup.write_many({"lost+found/x": "kept", "odd [*] name ": "kept", "stale": "1"})
    paths, copied = left_out(lambda: mirror(fs, backup, delete=True))
    assert paths == CLOSED
    assert changes(copied) == [*((path, "added") for path in GOOD), ("stale", "deleted")]
    assert contents(backup) == GOOD | {"lost+found/x": b"kept", "odd [*] name ": b"kept"}


def _transfer_for_ever(file, mode, started):
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.executescript(
            f"PRAGMA journal_mode={mode}; PRAGMA synchronous=OFF; PRAGMA cache_size=5;"
            "PRAGMA wal_autocheckpoint=50; CREATE TABLE accounts (id PRIMARY KEY, sum, note);"
        )
        rows = [(number, 0, "x" * 500) for number in range(400)]
        database.executemany("INSERT INTO accounts VALUES (?, ?, ?)", rows)
        started.set()
        while True:
            database.execute(
                "UPDATE accounts SET sum = sum + 1 - 2 * (id % 2), note = hex(randomblob(250))"
            )


@pytest.mark.parametrize("mode", ["DELETE", "WAL"])
def test_a_database_in_use_is_stored_sound_or_reported(tmp_path, mode, monkeypatch):
    monkeypatch.setattr("vfs_core.operations.steady.PATIENCE_SECONDS", 0.02)
    fs = open_filesystem(tmp_path / "tree", create=True, durable=False)
    fs.write_many(GOOD)
    context = multiprocessing.get_context("fork")
    started = context.Event()
    writer = context.Process(target=_transfer_for_ever, args=(tmp_path / "tree/db", mode, started))
    writer.start()
    revisions = []
    try:
        assert started.wait(60)
        for _ in range(8):
            try:
                revisions.append(fs.commit())
            except IncompleteError as error:
                assert "db" in error.paths and not fs.at(error.result).exists("db")
                assert contents(fs.at(error.result)).items() >= GOOD.items()
    finally:
        writer.kill()
        writer.join()
    with closing(sqlite3.connect(tmp_path / "tree/db")) as database:
        database.execute("SELECT count(*) FROM accounts")
    for number, revision in enumerate([*revisions, fs.commit()]):
        mirror(fs.at(revision), open_filesystem(tmp_path / str(number), create=True, durable=False))
        with closing(sqlite3.connect(tmp_path / str(number) / "db")) as copy:
            assert copy.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert copy.execute(
                "SELECT count(DISTINCT abs(sum)), sum(sum) FROM accounts"
            ).fetchall() == [(1, 0)]


@pytest.mark.parametrize("store", ["commit", "mirror"])
def test_a_database_that_holds_half_a_transaction_is_reported(tmp_path, store, monkeypatch):
    monkeypatch.setattr("vfs_core.operations.steady.PATIENCE_SECONDS", 0.001)
    fs, backup = open_filesystem(tmp_path), open_filesystem("memory://")
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.executescript("PRAGMA cache_size=1; CREATE TABLE t (x)")
        database.executemany("INSERT INTO t VALUES (?)", [("x" * 2000,)] * 100)
        paths, result = left_out(fs.commit if store == "commit" else lambda: mirror(fs, backup))
        assert "db" in paths
        assert contents(fs.at(result) if store == "commit" else backup) == {}


@pytest.fixture
def database(tmp_path):
    """An open database at `tree/db`, whose one row is only in its write-ahead log."""
    (tmp_path / "tree").mkdir()
    with closing(sqlite3.connect(tmp_path / "tree/db", isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF")
        connection.executescript("CREATE TABLE t (x); INSERT INTO t VALUES (1)")
        yield connection


def rows_in(file):
    with closing(sqlite3.connect(file)) as connection:
        return [x for (x,) in connection.execute("SELECT x FROM t")]


def test_a_mirror_removes_the_log_of_a_database_that_it_replaces(tmp_path, database):
    fs, backup = open_filesystem(tmp_path / "tree"), open_filesystem(tmp_path / "b", create=True)
    fs.write("notes", "1") and backup.write("notes-journal", "not a database's")
    mirror(fs, backup)
    database.execute("INSERT INTO t VALUES (2)")
    database.close()
    planned = mirror(fs, backup, dry_run=True)
    assert mirror(fs, backup) == planned
    assert rows_in(tmp_path / "b/db") == [1, 2]
    assert backup.exists("notes-journal")


def test_a_mirror_keeps_the_log_of_a_database_that_it_leaves_out(tmp_path, database, monkeypatch):
    monkeypatch.setattr("vfs_core.operations.steady.PATIENCE_SECONDS", 0.001)
    fs, backup = open_filesystem(tmp_path / "tree"), open_filesystem(tmp_path / "b", create=True)
    mirror(fs, backup)
    database.executescript("PRAGMA journal_mode=DELETE; PRAGMA synchronous=FULL")
    database.executescript("PRAGMA cache_size=1; BEGIN")
    database.executemany("INSERT INTO t VALUES (?)", [("x" * 2000,)] * 100)
    assert "db" in left_out(lambda: mirror(fs, backup, delete=True))[0]
    assert rows_in(tmp_path / "b/db") == [1]


def test_the_path_of_a_database_stands_for_its_log_too(tmp_path, database):
    fs = open_filesystem(tmp_path / "tree")
    first = fs.commit(paths=["db"])
    database.execute("INSERT INTO t VALUES (2)")
    database.close()
    second = fs.commit(paths=["db"])
    assert not fs.at(second).exists("db-wal")
    fs.delete("db")
    fs.rollback(first, path="db")
    fs.rollback(second, path="db")
    assert rows_in(tmp_path / "tree/db") == [1, 2]
    fs.rollback(first, path="db")
    assert rows_in(tmp_path / "tree/db") == [1]


def test_a_rollback_leaves_the_log_of_a_database_that_it_leaves_alone(tmp_path, database):
    fs = open_filesystem(tmp_path / "tree", history_exclude=["db"])
    first = fs.commit()
    database.execute("INSERT INTO t VALUES (2)")
    before = contents(fs)
    fs.rollback(first)
    assert contents(fs) == before


def _log_for_ever(file):
    with open(file, "ab", buffering=0) as log:
        for number in range(10**9):
            log.write(b"%09d\n" % number)


def test_a_growing_log_is_committed_as_far_as_it_had_got(tmp_path):
    (tmp_path / "log").write_bytes(b"")
    writer = multiprocessing.get_context("fork").Process(
        target=_log_for_ever, args=(tmp_path / "log",)
    )
    writer.start()
    fs = open_filesystem(tmp_path, durable=False)
    try:
        stored = b""
        while len(stored) < 1_100_000:
            stored = fs.read_revision("log", fs.commit())
            assert fs.read("log", length=len(stored)) == stored
    finally:
        writer.kill()
        writer.join()


def test_a_rollback_goes_on_past_a_directory_that_it_may_not_empty():
    fs = open_filesystem("memory://")
    fs.write_many({"app": "a file", "page": "old"})
    first = fs.commit()
    fs.delete("app")
    later = {"app/main.js": b"1", "app/node_modules/x": b"1"}
    fs.write_many(later | {"page": b"new"})
    assert left_out(lambda: fs.rollback(first))[0] == ("app",)
    assert contents(fs) == later | {"page": b"old"}
