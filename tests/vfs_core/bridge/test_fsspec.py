"""`as_fsspec`: fsspec's own suite, and the data tools through views and revisions."""

import gc
import gzip
import io
import pickle
from contextlib import suppress

import fsspec.core
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from fsspec.tests import abstract

from tests.stores.proxy import refuse
from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    AlreadyExistsError,
    InvalidPathError,
    LimitError,
    NotEmptyError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    open_filesystem,
)

SALES = pd.DataFrame({"year": [2023, 2023, 2024], "amount": [1.5, 2.5, 4.0]})


class TestFsspecsOwnSuite(
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractPutTests,
    abstract.AbstractOpenTests,
    abstract.AbstractPipeTests,
    abstract.AbstractFixtures,
):
    @pytest.fixture
    def fs(self, open_store):
        return open_store("local", durable=False).as_fsspec()

    @pytest.fixture
    def fs_path(self):
        return "top"


@pytest.fixture
def memory():
    return open_filesystem("memory://")


def amounts(filesystem, path="sales"):
    return sorted(pd.read_parquet(path, filesystem=filesystem.as_fsspec()).amount)


def test_pandas_writes_partitions_and_reads_them_from_an_old_revision(fs):
    SALES.to_parquet("sales", partition_cols=["year"], filesystem=fs.as_fsspec())
    assert [entry.name for entry in fs.list_contents("sales")] == ["year=2023", "year=2024"]
    before = fs.commit()
    fs.as_fsspec().rm("sales/year=2023", recursive=True)
    assert amounts(fs) == [4.0]
    assert amounts(fs.at(before)) == [1.5, 2.5, 4.0]


def test_pyarrow_works_through_views(memory):
    tenant = memory.scoped("acme").with_quota(max_files=4)

    def write(filesystem, **how):
        table, bridge = pa.table(SALES), filesystem.as_fsspec()
        pq.write_to_dataset(table, "sales", ["year"], filesystem=bridge, **how)

    write(tenant)
    with tenant.draft() as draft:
        write(draft)
        assert (len(amounts(draft)), len(amounts(tenant))) == (6, 3)
    write(tenant, existing_data_behavior="delete_matching")
    assert amounts(memory, "acme/sales") == [1.5, 2.5, 4.0]
    assert amounts(tenant.restricted(hide=["year=2023/"])) == [4.0]
    dataset = ds.dataset("sales", filesystem=tenant.as_fsspec(), partitioning="hive")
    assert dataset.count_rows(filter=ds.field("year") == 2023) == 2
    with pytest.raises(AccessDeniedError):
        write(tenant.read_only())
    with pytest.raises(LimitError):
        write(tenant.with_quota(max_files=2))


@pytest.mark.parametrize("path", ["sales", "sales/", "/sales", "./sales", "vfs://sales"])
def test_every_spelling_of_a_dataset_reads(memory, path):
    SALES.to_parquet("sales", partition_cols=["year"], filesystem=memory.as_fsspec())
    assert amounts(memory, path) == [1.5, 2.5, 4.0]
    assert [amounts(memory.scoped("sales"), root) for root in "/."] == [[1.5, 2.5, 4.0]] * 2


def appender(bridge):
    file = bridge.open("a", "ab")
    file.write(b"more")
    return file


def parquet_writer(bridge):
    return pq.ParquetWriter("a", pa.table(SALES).schema, filesystem=bridge)


@pytest.mark.parametrize(
    "opened",
    [
        lambda bridge: bridge.open("a", "wb"),
        lambda bridge: bridge.open("a", "w"),
        appender,
        lambda bridge: bridge.open("a", "w", compression="gzip"),
        lambda bridge: fsspec.core.OpenFile(bridge, "a", "wt", compression="gzip"),
        parquet_writer,
    ],
)
def test_a_failed_writer_publishes_nothing(memory, opened):
    memory.write("a", b"old")
    with pytest.raises(KeyError), opened(memory.as_fsspec()):
        raise KeyError
    gc.collect(1)
    assert contents(memory) == {"a": b"old"}
    with opened(memory.as_fsspec()):
        version = memory.stat("a").version
    assert memory.stat("a").version != version


def test_a_dropped_writer_publishes_nothing_and_a_deliberate_close_does(memory):
    bridge = memory.as_fsspec()
    bridge.open("dropped", "wb").write(b"1")
    bridge.open("dropped", "w").write("1")
    gc.collect(1)
    writer = bridge.open("kept", "wb")
    try:
        writer.write(b"1")
        next(iter(()))
    except StopIteration:
        writer.close()
    assert contents(memory) == {"kept": b"1"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("opened", [parquet_writer, lambda bridge: bridge.open("a", "w")])
def test_an_abandoned_writer_keeps_the_old_file_and_says_so(memory, opened, caplog):
    memory.write("a", b"old")
    writer = opened(memory.as_fsspec())
    writer.write(pa.table(SALES) if opened is parquet_writer else "half")
    del writer
    gc.collect(1)
    assert contents(memory) == {"a": b"old"}
    assert caplog.messages == ["'a' was never closed, so it was not published"]


def backups(fs):
    return sorted(contents(fs.private("fsspec")).values())


class Job:
    """Closes its log however it ends."""

    def __init__(self, log):
        self.log = log

    def __enter__(self):
        self.log.write("started")

    def __exit__(self, *error):
        self.log.close()


@pytest.mark.parametrize(
    ("before", "mode", "after", "aside"),
    [
        ({}, "w", b"started", []),
        ({}, "x", b"started", []),
        ({"log": b"old "}, "a", b"old started", []),
        ({"log": b"old"}, "w", b"old", [b"started"]),
    ],
)
def test_a_log_closed_during_an_error_is_not_lost_and_destroys_nothing(
    fs, before, mode, after, aside, caplog
):
    fs.write_many(before)
    with pytest.raises(KeyError), Job(fs.as_fsspec().open("log", mode)):
        raise KeyError
    assert (contents(fs), backups(fs)) == ({"log": after}, aside)
    assert "'log' was closed during an error" in caplog.text
    assert ('fs.private("fsspec")' in caplog.text) == bool(aside)


def test_a_close_in_finally_does_not_replace_a_file_even_without_history(caplog):
    fs = open_filesystem("memory://", history=False)
    fs.write("a", b"old")
    writer = fs.as_fsspec().open("a", "wb")
    with pytest.raises(KeyError):
        try:
            writer.write(b"half")
            raise KeyError
        finally:
            writer.close()
    assert contents(fs) == {"a": b"old"}
    assert "The new file could not be kept" in caplog.text


@pytest.mark.parametrize("mode", ["wb", "w", "a", "x"])
def test_a_failed_block_creates_no_file_and_says_so(memory, mode, caplog):
    with pytest.raises(KeyError), memory.as_fsspec().open("a", mode) as writer:
        writer.write(b"half" if "b" in mode else "half")
        raise KeyError
    assert contents(memory) == {}
    assert caplog.messages == ["'a' was not published, because its `with` block failed"]


def as_arrow(fs):
    return pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(fs.as_fsspec()))


def fail_with_a_stream_open(fs, path, data, **how):
    def job():
        stream = as_arrow(fs).open_output_stream(path, **how)
        stream.write(data)
        raise KeyError

    with suppress(KeyError):
        job()


def test_the_file_that_a_dropped_pyarrow_stream_replaces_is_kept(fs, caplog):
    with as_arrow(fs).open_output_stream("a.gz") as stream:
        stream.write(bytes(range(256)))
    good = fs.read("a.gz")
    assert (backups(fs), caplog.messages) == ([], [])
    for _ in range(4):
        fail_with_a_stream_open(fs, "a.gz", b"half!")
    assert good in backups(fs)
    assert 'fs.private("fsspec")' in caplog.messages[0]


@pytest.mark.parametrize("how", [{"compression": "zstd"}, {"buffer_size": 1000}])
@pytest.mark.parametrize(("size", "level"), [(5, "WARNING"), (200, "INFO")])
def test_it_is_kept_whatever_the_streams_name_or_size(memory, how, size, level, caplog):
    caplog.set_level("INFO", "vfs_core")
    memory.write("a.csv", b"good" * 25)
    fail_with_a_stream_open(memory, "a.csv", bytes(range(size)), **how)
    assert backups(memory) == [b"good" * 25]
    assert [record.levelname for record in caplog.records] == [level]


def test_a_replaced_file_that_cannot_be_kept_is_always_a_warning(caplog):
    fs = open_filesystem("memory://", history=False)
    fs.write("a", b"old")
    fail_with_a_stream_open(fs, "a", b"longer", buffer_size=100)
    assert "The old file could not be kept" in caplog.text


def test_backups_are_few_expire_and_are_hidden_with_their_files(memory, caplog, monkeypatch):
    bridge = memory.as_fsspec()
    with monkeypatch.context() as long_ago:
        long_ago.setattr("time.time", lambda: 1e9)
        memory.private("fsspec").write("b.gz/2001-09-09T014640.000000", b"ancient")
    for content in (b"longer", b"55555"):
        with bridge.open("secrets/a.gz", "wb") as writer:
            writer.write(content)
            writer.close()
    assert (backups(memory), caplog.messages) == ([b"ancient"], [])
    for content in (b"4444", b"333", b"22", b"1"):
        writer = bridge.open("secrets/a.gz", "wb")
        writer.write(content)
        writer.close()
    assert backups(memory) == [b"22", b"333", b"55555"]
    assert backups(memory.restricted(hide=["secrets/"])) == []


@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_a_failed_block_publishes_nothing_though_a_wrapper_closed_the_file_first(memory, mode):
    with pytest.raises(KeyError), memory.as_fsspec().open("a", mode) as f, io.TextIOWrapper(f) as t:
        t.write("half")
        raise KeyError
    assert contents(memory) == {}


def test_a_finalizer_can_write_a_file_of_its_own(memory):
    class Saving:
        def __del__(self):
            memory.as_fsspec().write_text("a", "saved")

    Saving()
    assert contents(memory) == {"a": b"saved"}


def test_compression_and_appending(memory):
    bridge = memory.as_fsspec()
    for mode in "wa":
        with bridge.open("a.gz", mode, compression="infer") as writer:
            writer.write("text")
    assert gzip.decompress(memory.read("a.gz")) == b"texttext"
    assert bridge.read_text("a.gz", compression="infer") == "texttext"
    with pytest.raises(UnsupportedError):
        bridge.open("a.gz", "r+b", compression="gzip")


def test_a_transaction_publishes_at_its_end_or_never(memory):
    bridge = memory.as_fsspec()
    with bridge.transaction:
        bridge.pipe({"a": b"1", "b": b"2"})
        assert contents(memory) == {}
    with pytest.raises(KeyError), bridge.transaction:
        bridge.write_text("a", "lost")
        raise KeyError
    assert contents(memory) == {"a": b"1", "b": b"2"}


def test_ranges_are_slices(memory):
    data = b"0123456789"
    memory.write("a", data)
    for start in (None, -20, -3, 0, 4, 20):
        for end in (None, -20, -3, 0, 4, 20):
            assert memory.as_fsspec().cat_file("a", start, end) == data[start:end]


def test_a_refusal_or_an_outage_is_never_taken_for_absence(memory, open_proxied):
    hiding = memory.restricted(hide=[".env"]).as_fsspec()
    remote, proxy = open_proxied("s3")
    proxy.inject(refuse(400, "Broken"), times=None)
    for bridge, error in ((hiding, AccessDeniedError), (remote.as_fsspec(), StorageError)):
        for call in (bridge.exists, bridge.isfile, bridge.isdir, bridge.find, bridge.walk):
            with pytest.raises(error):
                list(call(".env"))
    with pytest.raises(InvalidPathError):
        hiding.cat("../up")


def test_moving_and_removing(fs):
    bridge = fs.as_fsspec()
    bridge.pipe({"a.txt": b"1", "b.txt": b"2", "d/a.txt": b"3", "d/e/f": b"4"})
    bridge.mv("a.txt", "./a.txt")
    with pytest.raises(AlreadyExistsError):
        bridge.mv("**/a.txt", "all/")
    bridge.mv("d", "moved", recursive=True)
    bridge.mv("*.txt", "moved/e")
    assert bridge.find("") == ["moved/a.txt", "moved/e/a.txt", "moved/e/b.txt", "moved/e/f"]
    with pytest.raises(NotEmptyError):
        bridge.rm("moved")
    with pytest.raises(NotFoundError):
        bridge.rm("missing", recursive=True)
    bridge.rm("moved", recursive=True, maxdepth=1)
    bridge.rm("moved/**/*.txt")
    assert contents(fs) == {"moved/e/f": b"4"}


def test_files_have_a_name_and_a_mode_and_can_be_truncated(memory):
    bridge = memory.as_fsspec()
    for mode in ("xb", "ab", "a", "w", "wb", "rb", "r"):
        with bridge.open("/d/a", mode) as file:
            assert (file.name, file.mode) == ("d/a", mode)
            if mode == "wb":
                file.write(b"12")
                file.truncate(4)
    assert memory.read("d/a") == b"12\0\0"


def test_a_directory_has_a_time_on_every_store(fs):
    bridge = fs.as_fsspec()
    bridge.pipe({"d/a": b"", "b": b""})
    assert [type(info["mtime"]) for info in (*bridge.ls(""), bridge.info("d"))] == [float] * 3
    assert bridge.modified("d").timestamp() == pytest.approx(bridge.info("d")["mtime"])


TWINS = {"a[1].txt": b"literal", "a1.txt": b"twin", "d[1]/f": b"inner", "d1/f": b"inner twin"}


@pytest.mark.parametrize(
    ("call", "gone", "new"),
    [
        (lambda b: b.rm("a[1].txt"), ["a[1].txt"], {}),
        (lambda b: b.rm(["a[1].txt", "d[1]"], recursive=True), ["a[1].txt", "d[1]/f"], {}),
        (lambda b: b.rm("d[1]/*"), ["d[1]/f"], {}),
        (lambda b: b.rm("d[[]*", recursive=True, maxdepth=2), ["d[1]/f"], {}),
        (lambda b: b.rm("a[0-9].txt"), ["a1.txt"], {}),
        (lambda b: b.get_mapper("").pop("a[1].txt"), ["a[1].txt"], {}),
        (lambda b: as_arrow(b.filesystem).delete_file("a[1].txt"), ["a[1].txt"], {}),
        (lambda b: b.mv("a[1].txt", "b"), ["a[1].txt"], {"b": b"literal"}),
        (lambda b: b.mv("d[1]", "e", recursive=True), ["d[1]/f"], {"e/f": b"inner"}),
        (lambda b: b.cp("a[1].txt", "b"), [], {"b": b"literal"}),
        (lambda b: b.cp("a[1].txt", "e/"), [], {"e/a[1].txt": b"literal"}),
        (lambda b: b.cp("d[1]", "e", recursive=True), [], {"e/f": b"inner"}),
        (lambda b: b.cp("d[1]", "d1", recursive=True), [], {"d1/d[1]/f": b"inner"}),
        (lambda b: b.cp("d[1]/f", ""), [], {"f": b"inner"}),
    ],
)
def test_a_name_that_exists_is_changed_literally(memory, call, gone, new):
    memory.write_many(TWINS)
    call(memory.as_fsspec())
    assert contents(memory) == {path: TWINS[path] for path in TWINS if path not in gone} | new


def test_a_name_that_exists_is_read_and_transferred_literally(memory, tmp_path):
    memory.write_many(TWINS)
    bridge = memory.restricted(hide=["*.key"]).as_fsspec()
    assert bridge.cat("a[1].txt") == b"literal"
    assert bridge.cat("d[1]", recursive=True, on_error="omit") == {"d[1]/f": b"inner"}
    assert [bridge.glob(each) for each in ("a[1].txt", "d[1]/*", "d[0-9]/", "*.key")] == [
        ["a[1].txt"],
        ["d[1]/f"],
        ["d1"],
        [],
    ]
    bridge.get("", tmp_path / "all", recursive=True)
    bridge.get("a[1].txt", str(tmp_path / "one"))
    bridge.get("d[1]", str(tmp_path / "tree"), recursive=True)
    assert [(tmp_path / name).read_bytes() for name in ("one", "tree/f")] == [b"literal", b"inner"]
    bridge.put(f"{tmp_path}/all/a[1].txt", "up/one")
    bridge.put(tmp_path / "all/d[1]", "up/tree", recursive=True)
    assert contents(memory.scoped("up")) == {"one": b"literal", "tree/f": b"inner"}


def test_a_link_to_a_file_is_read_and_a_link_to_a_directory_is_only_unlinked(tmp_path):
    fs = open_filesystem(tmp_path)
    SALES.to_parquet("real/a.parquet", filesystem=fs.as_fsspec())
    fs.create_directory("sales")
    (tmp_path / "sales/a.parquet").symlink_to("../real/a.parquet")
    (tmp_path / "alias").symlink_to("real")
    assert amounts(fs) == [1.5, 2.5, 4.0]
    fs.as_fsspec().rm(["alias", "sales"], recursive=True)
    assert list(contents(fs)) == ["real/a.parquet"]


def test_bridges_are_equal_only_over_one_filesystem_and_stay_so_when_pickled(tmp_path):
    one, other = (open_filesystem(tmp_path).scoped(name) for name in "ab")
    one.write("f", b"1")
    copy = pickle.loads(pickle.dumps(one.as_fsspec()))
    assert copy == one.as_fsspec() != other.as_fsspec()
    assert copy.__dask_tokenize__() == one.as_fsspec().__dask_tokenize__()
    assert copy.__dask_tokenize__() != other.as_fsspec().__dask_tokenize__()
    assert (copy.cat("f"), other.as_fsspec().exists("f")) == (b"1", False)
