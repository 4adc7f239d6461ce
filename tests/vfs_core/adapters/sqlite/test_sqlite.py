"""The SQLite store: its file, its schema, large files, and several processes."""

import io
import multiprocessing
import os
import pickle
import random
import re
import signal
import sqlite3
import stat
import time
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest

from tests.stores.snapshots import picture
from vfs_actions import ActionContext, Toolkit
from vfs_core import (
    ConfigError,
    ConflictError,
    CorruptError,
    IncompleteError,
    NotFoundError,
    Registry,
    StorageError,
    UnsupportedError,
    open_filesystem,
)
from vfs_core.testing import FilesystemConformance

MIB = 2**20
PAGE = (Path(__file__).parents[4] / "docs/sqlite.md").read_text()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a b?#%20" / "files.db"


@pytest.fixture
def fs(file):
    with open_filesystem(f"sqlite://{file}", create=True) as opened:
        yield opened


def sql(file, query):
    with closing(sqlite3.connect(file)) as db, db:
        return db.execute(query).fetchall()


def forked(work):
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    return process


class TestConformance(FilesystemConformance):
    stores_content_types = True

    @pytest.fixture
    def fs(self, file):
        with open_filesystem(f"sqlite://{file}", create="on_write") as opened:
            yield opened


def test_one_private_file_holds_the_tree_and_its_history(fs, file, tmp_path):
    fs.write("d/\udcff.txt", "one", metadata={"by": "me"})
    fs.create_link("link", "d")
    fs.set_mode("d", 0o750)
    first, before = fs.commit(), picture(fs)
    toolkit, context = (
        Toolkit(allow="write"),
        ActionContext(fs.restricted(hide=[".env"]), run_id="1"),
    )
    assert toolkit.run("move_file", {"source": "d", "destination": "é/e"}, context).ok
    assert pickle.loads(pickle.dumps(fs)).stat("é/e/\udcff.txt").metadata == {"by": "me"}
    assert {stat.S_IMODE(each.stat().st_mode) for each in file.parent.iterdir()} == {0o600}
    fs.close()
    assert os.listdir(file.parent) == ["files.db"]
    moved = open_filesystem(f"sqlite://{file.rename(tmp_path / 'moved.db')}")
    assert toolkit.undo_all(ActionContext(moved, run_id="1")).ok
    assert picture(moved) == picture(moved.at(first)) == before


def test_it_is_created_only_when_asked(file):
    with pytest.raises(NotFoundError, match="create=True"):
        open_filesystem(f"sqlite://{file}")
    fs = open_filesystem(f"sqlite://{file}", create="on_write")
    fs.delete("a", missing_ok=True)
    assert (picture(fs), fs.list_revisions(), file.parent.exists()) == ({}, [], False)
    open_filesystem(f"sqlite://{file}", create=True).write("a", "1")
    assert fs.read("a") == b"1"
    for url in ("sqlite://", "sqlite://:memory:", f"sqlite://{file.parent}"):
        with pytest.raises(ConfigError):
            open_filesystem(url, create=True)


def test_a_file_that_is_not_ours_or_is_newer_is_refused_and_left_alone(fs, file, tmp_path):
    (tmp_path / "text").write_text("not a database" * 100)
    sql(tmp_path / "theirs", "CREATE TABLE nodes (id)")
    fs.close()
    sql(file, "PRAGMA user_version = 2")
    refused = {
        tmp_path / "text": ConfigError,
        tmp_path / "theirs": ConfigError,
        file: UnsupportedError,
    }
    for each, error in refused.items():
        before = each.read_bytes()
        with pytest.raises(error):
            open_filesystem(f"sqlite://{each}", create=True)
        assert each.read_bytes() == before


def test_a_database_made_from_the_documented_schema_opens(fs, file, tmp_path):
    script = re.search(r"```sql\n(.*?)```", PAGE, re.DOTALL)[1]
    with closing(sqlite3.connect(by_hand := tmp_path / "by-hand.db")) as db:
        db.executescript(script)
        db.executescript("""
            INSERT INTO nodes VALUES (x'', x'61', 'file', 2, 0, 'v', 384, NULL,
                '{"meta:k": "v"}', 7, NULL);
            INSERT INTO chunks VALUES (7, 0, x'6869');
        """)
    opened = open_filesystem(f"sqlite://{by_hand}")
    assert (opened.read("a"), opened.stat("a").metadata) == (b"hi", {"k": "v"})
    columns = "SELECT m.name, c.* FROM sqlite_master m, pragma_table_info(m.name) c ORDER BY 1, 2"
    assert sql(by_hand, columns) == sql(file, columns)


def test_ranges_appends_and_streams_agree_with_bytes(fs):
    rng = random.Random(1)
    data = rng.randbytes(8 * MIB)
    fs.write_stream("big", (data[at : at + 99_999] for at in range(0, len(data), 99_999)))
    for extra in (b"", b"x" * 65_535, b"y", b"z" * 70_000):
        fs.append("big", extra)
        data += extra
    assert fs.read("big") == data
    with fs.open("big") as reader:
        for _ in range(30):
            offset = rng.choice([0, 65_535, 65_536, 4 * MIB, len(data), 2**62]) + rng.randrange(2)
            length = rng.choice([0, 1, 2, 65_536, 200_000])
            assert fs.read("big", offset=offset, length=length) == data[offset : offset + length]
            reader.seek(min(offset, len(data)))
            assert reader.read(length) == data[offset : offset + length]


def test_a_large_file_streams_in_bounded_memory_and_gives_its_space_back(fs, file):
    tracemalloc.start()
    try:
        fs.write_stream("big", (bytes(MIB) for _ in range(40)))
        assert sum(map(len, fs.read_stream("big"))) == 40 * MIB
        assert tracemalloc.get_traced_memory()[1] < 16 * MIB
    finally:
        tracemalloc.stop()
    fs.write("secret", "swordfish" * 1000)
    fs.clear()
    fs.close()
    assert file.stat().st_size < MIB and b"swordfish" not in file.read_bytes()


@pytest.mark.parametrize("history", [True, "memory://"])
def test_a_purge_leaves_no_deleted_bytes_in_the_log(tmp_path, history, monkeypatch):
    def is_on_disk():
        # Not the database itself: closing it would drop this process's locks on it.
        return b"swordfish" in (tmp_path / "files.db-wal").read_bytes()

    monkeypatch.setattr("vfs_core.adapters.database._ERASE_SECONDS", 0.01)
    with open_filesystem(f"sqlite://{tmp_path}/files.db", create=True, history=history) as base:
        fs = base.scoped("tenant")
        fs.write("secret", "swordfish" * 1000)
        fs.commit()
        with closing(sqlite3.connect(tmp_path / "files.db", isolation_level=None)) as backup:
            backup.execute("BEGIN").execute("SELECT * FROM nodes").fetchall()
            fs.write("secret", "redacted")
            fs.prune()
            with pytest.raises(IncompleteError, match="database's log"):
                fs.purge("secret")
            assert is_on_disk()
        fs.purge("secret")
        assert not is_on_disk()
    assert b"swordfish" not in (tmp_path / "files.db").read_bytes()


def test_a_reader_never_mixes_two_versions(fs):
    fs.write("big", b"a" * 2 * MIB)
    with fs.open("big") as reader, pytest.raises(ConflictError):
        fs.move("big", "moved")
        fs.append("moved", b"more")
        reader.seek(-2, io.SEEK_END)
        assert reader.read() == b"aa"
        fs.write("moved", b"b" * 2 * MIB)
        reader.seek(0)
        reader.read()


def test_a_failed_or_dead_stream_leaves_nothing_behind(fs, file):
    def chunks(ending):
        yield bytes(5 * MIB)
        ending()

    fs.write("a", "old")
    with pytest.raises(ZeroDivisionError):
        fs.write_stream("a", chunks(lambda: 1 / 0))
    forked(lambda: fs.write_stream("a", chunks(lambda: os._exit(0)))).join()
    fs.prune()
    assert sql(file, "SELECT count(*) FROM uploads") == [(1,)]

    def be_taken_for_dead():
        sql(file, "UPDATE uploads SET touched_ns = 0")
        fs.prune()

    with pytest.raises(StorageError):
        fs.write_stream("a", chunks(be_taken_for_dead))
    orphans = (
        "SELECT count(*) FROM chunks WHERE content NOT IN (SELECT content FROM nodes WHERE content)"
    )
    assert (fs.read("a"), sql(file, orphans)) == (b"old", [(0,)])


def test_damage_and_a_deleted_file_are_errors(fs, file):
    fs.write("a", bytes(200_000))
    sql(file, "DELETE FROM chunks WHERE number = 1")
    for length in (None, 70_000):
        with pytest.raises(CorruptError):
            fs.read("a", length=length)
    file.unlink()
    with pytest.raises(StorageError, match="moved or deleted"):
        fs.write("b", "lost")


def test_processes_that_create_it_at_once_lose_no_update(file):
    def count():
        fs = open_filesystem(f"sqlite://{file}", create=True)
        for _ in range(15):
            fs.update("count", lambda old: old + b"1", default=b"")
        fs.commit()

    processes = [forked(count) for _ in range(4)]
    assert [process.join() or process.exitcode for process in processes] == [0] * 4
    fs = open_filesystem(f"sqlite://{file}")
    assert fs.read("count") == b"1" * 60
    assert fs.at("HEAD").read("count") == b"1" * 60


def test_a_child_keeps_its_writes_when_its_parent_closes(fs):
    def child():
        fs.write("first", "1")
        far.send(None)
        far.recv()
        fs.write("second", "2")

    near, far = multiprocessing.Pipe()
    fs.write("parent", "0")
    process = forked(child)
    near.recv()
    assert fs.exists("first")
    fs.close()
    near.send(None)
    process.join()
    assert sorted(picture(fs)) == ["first", "parent", "second"]


def test_a_kill_at_any_moment_keeps_every_acknowledged_change_whole(fs, file):
    def work():
        while True:
            number = int(fs.read("d/n")) + 1
            with fs.recording("step") as tracked:
                tracked.move("d", "e")
                tracked.write_many({"e/n": str(number), "e/big": str(number % 10) * 100_000})
                tracked.move("e", "d")
            far.send(number)

    fs.write("d/n", "0")
    near, far = multiprocessing.Pipe()
    for round_number in range(6):
        process = forked(work)
        acknowledged = near.recv()
        time.sleep(round_number * 0.003)
        os.kill(process.pid, signal.SIGKILL)
        process.join()
        while near.poll():
            acknowledged = near.recv()
        fs.recover()
        assert (number := int(fs.read("d/n"))) in (acknowledged, acknowledged + 1)
        assert fs.read_text("d/big") == str(number % 10) * 100_000 and not fs.exists("e")
    fs.verify()
    assert sql(file, "PRAGMA integrity_check") == [("ok",)]


def test_a_registry_gives_each_tenant_a_file(tmp_path):
    config = tmp_path / "vfs.toml"
    config.write_text('[filesystems.work]\nurl = "sqlite://tenants/{tenant}.db"\n')
    with Registry.from_file(config) as registry:
        registry.get("work", tenant="acme").write("a", "swordfish")
        registry.get("work", tenant="acme").commit()
        assert picture(registry.get("work", tenant="other")) == {}
        assert registry.tenants("work") == ["acme"]
        registry.delete_tenant("acme")
        assert (
            registry.tenants("work") == [] == registry.get("work", tenant="acme").list_revisions()
        )
        assert not any(b"swordfish" in each.read_bytes() for each in tmp_path.glob("tenants/*"))
    # The tenant "a-wal" would get the log of the tenant "a".
    config.write_text('[filesystems.work]\nurl = "sqlite://tenants/{tenant}"\n')
    with pytest.raises(ConfigError, match="suffix"):
        Registry.from_file(config)
