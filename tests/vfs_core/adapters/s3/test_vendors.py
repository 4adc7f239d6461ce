"""Servers that differ from Amazon's: real ones, and models of others."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.stores import vendors
from tests.stores.buckets import MIB, bucket_fixture
from tests.stores.proxy import lose_reply, refuse, relay
from vfs_core import (
    AlreadyExistsError,
    ConfigError,
    ConflictError,
    InvalidPathError,
    IsDirectoryError,
    LimitError,
    NotDirectoryError,
    S3Adapter,
    StorageError,
    UnsupportedError,
    WriteOptions,
    open_filesystem,
)
from vfs_core.adapters.s3 import server_copy, upload

moto = bucket_fixture("moto_server")
real = bucket_fixture("minio")
folders = bucket_fixture("seaweedfs")


def model(bucket, vendor):
    bucket.proxy.inject(vendor, times=None, trials=True)
    return bucket.fs


def test_a_server_is_tested_once_and_only_for_a_conditional_write(real):
    fs = real.fs
    fs.write("a", b"1")
    assert (fs.read("a"), len(list(fs.glob("*"))), fs.list_revisions()) == (b"1", 1, [])
    assert fs.supports("conditional_write")
    assert real.proxy.trials == []
    tenants = [open_filesystem(f"{real.url}/{number}", **real.options) for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda tenant: tenant.append("log", b"1"), tenants))
    assert [request.method for request in real.proxy.trials] == ["PUT"] * 4 + ["DELETE"]
    assert real.keys() == ["0/log", "1/log", "2/log", "3/log", "a"]


@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize("mishap", ["lost reply", "trial object deleted", "refusal"])
def test_a_disturbed_test_of_the_server_leaves_no_wrong_answer(real, position, mishap):
    def delete_first(exchange):
        real.raw.delete_object(Bucket=real.name, Key=exchange.asked.key)
        relay(exchange)

    fault = {"lost reply": lose_reply, "refusal": refuse(400, "Broken")}.get(mishap, delete_first)
    hit = real.proxy.inject(fault, skip=position, trials=True)
    try:
        real.fs.append("a", b"1")
    except StorageError:
        real.fs.append("a", b"1")
    real.fs.append("a", b"2")
    assert (len(hit), real.keys(), real.fs.read("a")) == (1, ["a"], b"12")


def test_credentials_for_one_directory_test_the_server_there(moto):
    def is_outside(request):
        return request.method == "PUT" and not request.key.startswith("root/mine/")

    moto.proxy.inject(refuse(403, "AccessDenied"), when=is_outside, times=None, trials=True)
    moto.fs.write("mine/a", b"", overwrite=False)
    assert moto.keys() == ["mine/a"]


def test_everything_works_where_if_match_takes_no_quotes(moto):
    fs = model(moto, vendors.ceph)
    stale = fs.append("a", b"1").version
    fs.append("a", b"2")
    with pytest.raises(ConflictError):
        fs.write("a", b"lost", if_version=stale)
    with fs.recording("move") as tracked:
        tracked.move("a", "b")
    fs.undo(tracked.undo_id)
    moto.put("large", bytes(MIB + 1))
    assert (fs.read("a"), fs.exists("b")) == (b"12", False)
    assert b"".join(fs.read_stream("large")) == bytes(MIB + 1)


@pytest.mark.parametrize(
    ("vendor", "cause"), [(vendors.garage, "ignores"), (vendors.backblaze, "does not implement")]
)
def test_without_conditions_only_what_needs_them_is_refused(moto, vendor, cause):
    fs = model(moto, vendor)
    version = fs.write("d/a", b"kept").version
    fs.copy("d", "e")
    fs.move("e/a", "b")
    with pytest.raises(AlreadyExistsError):
        fs.copy("b", "d/a")
    assert not fs.supports("conditional_write")
    for call in (
        lambda: fs.write("d/a", b"lost", overwrite=False),
        lambda: fs.write("d/a", b"lost", if_version=version),
        lambda: fs.append("d/a", b"lost"),
        fs.commit,
    ):
        with pytest.raises(UnsupportedError, match=r"conditional|history="):
            call()
    with pytest.raises(UnsupportedError, match=f"the server {cause} If-None-Match"):
        S3Adapter(moto.name, "root", **moto.options).write("b", b"", WriteOptions(overwrite=False))
    tracked = open_filesystem(moto.url, history="memory://", **moto.options)
    revision = tracked.commit()
    tracked.write("b", b"edited")
    tracked.rollback(revision)
    assert fs.read_many(moto.keys()) == {"b": b"kept", "d/a": b"kept"}


def test_a_condition_that_only_a_put_enforces_goes_in_one_put(moto, monkeypatch):
    monkeypatch.setattr(upload, "PART_SIZE", 1000)
    monkeypatch.setattr(upload, "LARGEST_PUT", 9000)
    monkeypatch.setattr(server_copy, "SMALL_COPY", 0)
    data = bytes(range(250)) * 30

    def overtaken():
        yield data
        moto.put("taken")

    fs = model(moto, vendors.only_put_is_conditional)
    with pytest.raises(AlreadyExistsError):
        fs.write_stream("taken", overtaken(), overwrite=False)
    fs.write("a", data, overwrite=False)
    fs.copy("a", "b")
    with pytest.raises(UnsupportedError, match="up to 5 GiB"):
        fs.write("c", data * 2, overwrite=False)
    assert fs.read_many(moto.keys()) == {"a": data, "b": data, "taken": b"raw"}
    assert moto.uploads() == []


def test_parts_stay_equal_and_tags_are_dropped_where_the_server_insists(moto, monkeypatch):
    monkeypatch.setattr(upload, "PART_SIZE", 5 * MIB)
    monkeypatch.setattr(upload, "PARTS_OF_ONE_SIZE", 1)
    model(moto, vendors.R2())
    store = S3Adapter(moto.name, "root", **moto.options)
    tagged = WriteOptions(extras=(("meta:a", "1"), ("tag:b", "2")))
    for size in (1, 15 * MIB + 1):
        assert store.write("a", bytes(size), tagged).size == moto.head("a")["ContentLength"] == size
        assert store.attributes(store.stat("a")).extras == tagged.extras[:1]
    monkeypatch.setattr(upload, "MAX_PARTS", 1)
    with pytest.raises(LimitError, match="parts of one size"):
        store.write("b", bytes(5 * MIB + 1))
    assert (moto.keys(), moto.uploads()) == (["a"], [])


def test_a_copy_in_parts_never_mixes_versions_where_the_source_is_not_pinned(moto, monkeypatch):
    def unpinned(exchange):
        exchange.set_header("x-amz-copy-source-if-match", None)
        if exchange.asked.query["partNumber"] == ["2"]:
            moto.put("a", b"n" * (5 * MIB + 1))
        relay(exchange)

    monkeypatch.setattr(server_copy, "PART_SIZE", 5 * MIB)
    monkeypatch.setattr(server_copy, "_PARTS_AT_ONCE", 1)
    moto.put("a", b"o" * (5 * MIB + 1))
    moto.inject("UploadPartCopy", unpinned, times=None)
    moto.fs.copy("a", "b", overwrite=True)
    assert moto.other.read("b").strip(b"n") == b""


def test_a_public_minio_bucket_is_recognised_behind_a_load_balancer(real):
    statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    statement["Resource"] = f"arn:aws:s3:::{real.name}/*"
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    real.raw.put_bucket_policy(Bucket=real.name, Policy=policy)
    fs = model(real, vendors.behind_a_load_balancer)
    with pytest.raises((ConfigError, UnsupportedError), match="history="):
        fs.commit()
    with pytest.raises(UnsupportedError, match="ignores"):
        fs.write("a", b"", visibility="public")
    assert not fs.supports("visibility")


@pytest.mark.parametrize("files", [1, 5])
def test_with_versioning_minio_keeps_a_write_just_before_a_moves_delete(real, files):
    def overtaken(exchange):
        real.put("d/0")
        relay(exchange)

    real.raw.put_bucket_versioning(Bucket=real.name, VersioningConfiguration={"Status": "Enabled"})
    for data in (b"older", b"old"):
        real.other.write_many({f"d/{number}": data for number in range(files)})
    real.proxy.inject(overtaken, when=lambda request: request.operation.startswith("DeleteObject"))
    with real.proxy.counting() as requests, pytest.raises(ConflictError):
        real.fs.move("d", "e")
    assert requests.count("ListObjectVersions") == 1
    assert (real.fs.read("d/0"), real.fs.read("e/0")) == (b"raw", b"old")
    assert [entry.path for entry in real.fs.list_contents("d")] == ["d/0"]


def test_with_versioning_minio_keeps_a_write_just_before_an_undos_delete(real):
    def overtaken(exchange):
        real.put("new")
        relay(exchange)

    def deletes_it(request):
        return request.operation == "DeleteObjects" or (
            request.operation == "DeleteObject" and request.key == "root/new"
        )

    real.raw.put_bucket_versioning(Bucket=real.name, VersioningConfiguration={"Status": "Enabled"})
    with real.fs.recording("create") as tracked:
        tracked.write("new", "ours")
    real.proxy.inject(overtaken, when=deletes_it)
    with pytest.raises(ConflictError):
        real.fs.undo(tracked.undo_id)
    assert real.fs.read("new") == b"raw"


def test_a_delete_brings_back_no_old_version_while_versioning_is_suspended(real):
    for status in ("Enabled", "Suspended"):
        real.raw.put_bucket_versioning(Bucket=real.name, VersioningConfiguration={"Status": status})
        version = real.fs.write("a", status).version
    real.fs.delete("a", if_version=version)
    assert real.keys() == []


def test_a_file_and_a_folder_never_replace_each_other(folders):
    fs = folders.fs
    fs.write("reports", b"file")
    fs.write("d/a", b"")
    for overwrite in (True, False):
        with pytest.raises(NotDirectoryError):
            fs.write("reports/deep/2026.pdf", b"", overwrite=overwrite)
        with pytest.raises(IsDirectoryError):
            fs.write("d", b"", overwrite=overwrite)
    assert fs.read_many(folders.keys()) == {"d/a": b"", "reports": b"file"}


def test_not_even_the_first_request_turns_a_file_into_a_folder(folders):
    folders.put("reports")
    with pytest.raises(NotDirectoryError):
        folders.fs.write("reports/deep/2026.pdf", b"")
    assert folders.keys() == ["reports"]


@pytest.mark.parametrize("overwrite", [True, False])
def test_a_folder_that_another_program_emptied_is_no_obstacle(folders, overwrite):
    folders.put("d/e/f")
    folders.raw.delete_object(Bucket=folders.name, Key="root/d/e/f")
    folders.fs.write("d", b"file", overwrite=overwrite)
    assert [(entry.path, entry.size) for entry in folders.fs.list_contents()] == [("d", 4)]


def test_a_name_that_the_server_would_misread_or_hide_is_refused(folders):
    folders.put("secrets/key")
    with pytest.raises(InvalidPathError, match="backslash"):
        folders.fs.restricted(hide=["secrets/"]).read("secrets\\key")
    for path in ("a/.uploads/b", "a.versions/b"):
        with pytest.raises(InvalidPathError):
            folders.fs.write(path, b"")


def test_a_page_that_ends_at_a_folders_marker_is_not_the_last(folders):
    for key in ("a", "b/", "b/c"):
        folders.put(key, b"")
    fs = folders.with_pages_of(2)
    assert [entry.path for entry in fs.list_contents(recursive=True)] == ["a", "b", "b/c"]
