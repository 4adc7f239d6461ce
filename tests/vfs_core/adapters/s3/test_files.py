"""Keys, conditions, large files and copies."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.stores.buckets import MIB, bucket_fixture
from tests.stores.proxy import relay
from vfs_core import (
    AlreadyExistsError,
    ConfigError,
    ConflictError,
    InvalidPathError,
    LimitError,
    copy_between_filesystems,
    open_filesystem,
)
from vfs_core.adapters.s3 import server_copy, upload

bucket = bucket_fixture("moto_server", "minio")
moto = bucket_fixture("moto_server")
real = bucket_fixture("minio")
LARGE = random.Random(0).randbytes(17 * MIB + 5)
NOT_SMALL = LARGE[: server_copy.SMALL_COPY + 1]
WAYS_TO_COPY = pytest.mark.parametrize(
    ("data", "last_request"),
    [(b"a", "PutObject"), (NOT_SMALL, "CompleteMultipartUpload")],
    ids=["small", "on the server"],
)


def preceded_by(action):
    """A fault: another program acts just before the request arrives."""

    def fault(exchange):
        action()
        relay(exchange)

    return fault


@pytest.mark.parametrize("path", ["x" * 1020, "é" * 510, "bad\udcff"], ids=["long", "wide", "raw"])
def test_a_path_that_fits_no_key_is_refused_before_any_request(moto, path):
    with pytest.raises(InvalidPathError):
        moto.fs.write(path, b"")
    assert moto.proxy.requests == []


def test_a_tree_with_one_such_path_is_not_half_copied(moto):
    source = open_filesystem("memory://")
    source.write_many({"tree/a": b"", "tree/" + "/".join(["z" * 200] * 6): b""})
    with pytest.raises(InvalidPathError):
        copy_between_filesystems(source, "tree", moto.fs, "tree")
    assert moto.keys() == []


@pytest.mark.parametrize("content_type", ["text/plain\r\nx-amz-acl: public-read", "a\nb", "é"])
def test_a_content_type_cannot_add_a_header(moto, content_type):
    with pytest.raises(ConfigError):
        moto.fs.write("a", b"", content_type=content_type)
    assert moto.proxy.requests == []


def test_only_the_exact_version_meets_a_condition(bucket):
    version = bucket.fs.write("a", b"old").version
    for other in ("*", f'x", "{version}', "a\r\nb: c", "é"):
        with pytest.raises(ConflictError):
            bucket.fs.write("a", b"new", if_version=other)
        with pytest.raises(ConflictError):
            bucket.fs.delete("a", if_version=other)
    for data in (b"new", LARGE):
        with pytest.raises(ConflictError):
            bucket.fs.write("missing", data, if_version=version)
    assert (bucket.keys(), bucket.fs.read("a")) == (["a"], b"old")


@pytest.mark.parametrize("how", ["write", "copy"])
def test_of_writers_with_equal_bytes_exactly_one_creates_a_file(real, how):
    fs = real.other
    fs.write("source", b"same")

    def create(path):
        try:
            fs.copy("source", path) if how == "copy" else fs.write(path, b"same", overwrite=False)
        except AlreadyExistsError:
            return 0
        return 1

    with ThreadPoolExecutor(6) as pool:
        assert [sum(pool.map(create, [path] * 6)) for path in "abcde"] == [1] * 5


def test_one_refusal_after_another_is_never_taken_for_a_lost_reply(real):
    real.other.write("a", b"first")
    for _ in range(150):
        with pytest.raises(AlreadyExistsError):
            real.other.write("a", b"later", overwrite=False)


def test_a_large_file_goes_in_parts_and_reads_back_every_way(bucket):
    fs = bucket.fs
    with bucket.proxy.counting() as requests:
        entry = fs.write_stream(
            "large", (LARGE[n : n + 999_999] for n in range(0, 18 * MIB, 999_999))
        )
    assert requests.count("UploadPart") == 3
    assert entry == fs.stat("large") == next(fs.list_contents())
    assert fs.read("large") == b"".join(fs.read_stream("large")) == LARGE
    assert fs.read("large", offset=3, length=13 * MIB) == LARGE[3 : 13 * MIB + 3]
    assert fs.read("large", offset=len(LARGE)) == fs.read("large", length=0) == b""
    choose = random.Random(1)
    with fs.open("large") as reader:
        for _ in range(40):
            start = choose.choice([reader.tell(), reader.tell() + 9, choose.randrange(len(LARGE))])
            size = choose.choice([1, 70_000, MIB, 5 * MIB])
            reader.seek(start)
            assert reader.read(size) == LARGE[start : start + size]


@pytest.mark.parametrize("change", ["shrink", "delete"])
def test_a_reader_never_mixes_two_versions(bucket, change):
    bucket.other.write("large", LARGE)
    with bucket.fs.open("large") as reader:
        assert reader.read(10) == LARGE[:10]
        bucket.other.delete("large") if change == "delete" else bucket.other.write("large", b"new")
        with pytest.raises(ConflictError):
            reader.read()


def test_a_users_client_carries_large_files_too(bucket):
    fs = bucket.through_client()
    fs.write("large", LARGE, overwrite=False)
    assert fs.read("large") == LARGE


def test_a_stream_that_fails_leaves_the_old_file_and_no_upload(bucket):
    def chunks():
        yield LARGE
        raise KeyError("the caller's own")

    bucket.fs.write("a", b"old")
    with pytest.raises(KeyError):
        bucket.fs.write_stream("a", chunks())
    assert (bucket.fs.read("a"), bucket.uploads()) == (b"old", [])


@pytest.mark.parametrize("exists", [False, True])
def test_a_condition_is_held_against_a_write_during_the_upload(bucket, exists):
    condition = (
        {"if_version": bucket.fs.write("a", b"").version} if exists else {"overwrite": False}
    )
    # It goes in one PutObject if the server would ignore the condition on a completion.
    bucket.proxy.inject(
        preceded_by(lambda: bucket.put("a")),
        when=lambda request: request.operation in ("UploadPart", "PutObject"),
    )
    with pytest.raises(ConflictError if exists else AlreadyExistsError):
        bucket.fs.write("a", LARGE, **condition)
    assert (bucket.fs.read("a"), bucket.uploads()) == (b"raw", [])


def test_parts_grow_so_that_a_long_stream_fits(moto, monkeypatch):
    monkeypatch.setattr(upload, "PART_SIZE", 5 * MIB)
    monkeypatch.setattr(upload, "PARTS_OF_ONE_SIZE", 1)
    monkeypatch.setattr(upload, "MAX_PARTS", 2)
    moto.fs.write("a", LARGE[: 15 * MIB])
    parts = [request for request in moto.proxy.requests if request.operation == "UploadPart"]
    sizes = {part.query["partNumber"][0]: int(part.headers["content-length"]) for part in parts}
    assert sizes == {"1": 5 * MIB, "2": 10 * MIB}
    with pytest.raises(LimitError):
        moto.fs.write("b", LARGE)
    assert (moto.keys(), moto.uploads()) == (["a"], [])


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("size", [0, 10, len(NOT_SMALL), 11 * MIB])
def test_a_copy_keeps_the_headers_and_all_but_a_small_one_stays_on_the_server(
    bucket, monkeypatch, size, overwrite
):
    monkeypatch.setattr(server_copy, "PART_SIZE", 5 * MIB)
    headers = {"ContentType": "x/y", "CacheControl": "max-age=5"}
    bucket.put("d/a b+%41?é", LARGE[:size], Metadata={"owner": "me"}, **headers)
    with bucket.proxy.counting() as requests:
        bucket.fs.copy("d", "e", overwrite=overwrite)
    assert "UploadPart" not in requests
    assert ("GetObject" in requests) == (size < len(NOT_SMALL) and not overwrite)
    copied = bucket.head("e/a b+%41?é")
    assert headers.items() <= copied.items()
    assert copied["Metadata"]["owner"] == "me"
    assert bucket.other.read("e/a b+%41?é") == LARGE[:size]


def test_a_copy_between_buckets_is_streamed_only_for_other_credentials(moto):
    moto.fs.write("a", b"a")
    for key, streamed in (("dummykey", False), ("another", True)):
        target = open_filesystem(moto.server.new_url(), **moto.options | {"access_key_id": key})
        with moto.proxy.counting() as requests:
            copy_between_filesystems(moto.fs, "a", target, "b")
        assert ("GetObject" in requests, target.read("b")) == (streamed, b"a")


@WAYS_TO_COPY
def test_a_copy_does_not_replace_a_file_that_appears_meanwhile(bucket, data, last_request):
    bucket.fs.write("a", data)
    bucket.inject(last_request, preceded_by(lambda: bucket.put("b")))
    with pytest.raises(AlreadyExistsError):
        bucket.fs.move("a", "b")
    assert (bucket.fs.read("a"), bucket.fs.read("b"), bucket.uploads()) == (data, b"raw", [])


@WAYS_TO_COPY
@pytest.mark.parametrize("files", [1, 20])
def test_a_move_does_not_erase_a_source_rewritten_meanwhile(bucket, files, data, last_request):
    bucket.other.write_many({f"d/{n}": data for n in range(files)})
    rewrite = preceded_by(lambda: bucket.put("d/0"))
    bucket.inject(last_request, rewrite, skip=files - 1)
    with pytest.raises(ConflictError):
        bucket.fs.move("d", "e")
    assert bucket.fs.read("d/0") == b"raw"


@pytest.mark.slow
def test_a_gibibyte_streams_in_and_out_in_150_mib(minio):
    script = f"""
import re, resource, sys, zlib
from vfs_core import open_filesystem
fs = open_filesystem({minio.new_url()!r}, **{minio.options!r})
sent = received = 0
def chunks():
    global sent
    for number in range(1024):
        chunk = number.to_bytes(4) * (1 << 18)
        sent = zlib.crc32(chunk, sent)
        yield chunk
assert fs.write_stream("large", chunks()).size == 1 << 30
fs.write_stream("again", fs.read_stream("large", length=1 << 28))
for chunk in fs.read_stream("large"):
    received = zlib.crc32(chunk, received)
assert received == sent
fs.clear()
if sys.platform == "linux":  # There, ru_maxrss starts from the parent's.
    print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024)
else:
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 150 * MIB
