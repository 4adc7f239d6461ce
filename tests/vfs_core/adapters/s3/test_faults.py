"""What is left after the network or the server fails."""

import json
import re
from email.utils import formatdate
from time import time

import pytest

from tests.stores.buckets import MIB, bucket_fixture
from tests.stores.proxy import cut_body, drop, lose_reply, refuse, stall
from vfs_core import AccessDeniedError, StorageError

bucket = bucket_fixture("moto_server", "minio")
moto = bucket_fixture("moto_server")
real = bucket_fixture("minio")
LARGE = bytes(range(251)) * (17 * MIB // 251)
EXPIRED = refuse(400, "ExpiredToken")
UNAVAILABLE = refuse(503, "ServiceUnavailable")


@pytest.mark.parametrize("old", [None, b"old "])
def test_an_append_whose_reply_is_lost_lands_once(bucket, old):
    if old:
        bucket.other.write("log", old)
    hit = bucket.inject("PutObject", lose_reply)
    entry = bucket.fs.append("log", b"new")
    assert hit
    assert (bucket.fs.read("log"), bucket.fs.stat("log")) == ((old or b"") + b"new", entry)


def test_a_lost_reply_and_then_another_writer_is_an_unknown_outcome(bucket):
    bucket.other.write("log", b"old ")
    bucket.inject("PutObject", lambda it: lose_reply(it, lambda: bucket.other.append("log", b"!")))
    with pytest.raises(StorageError, match="may or may not") as caught:
        bucket.fs.append("log", b"new")
    assert not caught.value.retryable
    assert bucket.fs.read("log") == b"old new!"


def test_equal_bytes_from_another_writer_are_not_taken_for_ones_own(bucket):
    def overtaken(exchange):
        bucket.other.write("lock", b"same", overwrite=False)
        drop(exchange)

    bucket.inject("PutObject", overtaken)
    with pytest.raises(StorageError):
        bucket.fs.write("lock", b"same", overwrite=False)


def test_a_completion_whose_reply_is_lost_is_recognised(bucket):
    bucket.inject("CompleteMultipartUpload", lose_reply)
    assert bucket.fs.write("large", LARGE, overwrite=False) == bucket.fs.stat("large")
    assert bucket.uploads() == []


def test_an_error_inside_a_200_is_not_success(moto):
    moto.inject("CompleteMultipartUpload", refuse(200, "InternalError"), times=None)
    moto.fs.write("a", LARGE[: 2**20])
    with pytest.raises(StorageError):
        moto.fs.move("a", "b")
    assert (moto.keys(), moto.uploads()) == (["a"], [])


def test_amazons_409_means_try_again(moto):
    moto.inject("PutObject", refuse(409, "ConditionalRequestConflict"), times=2)
    moto.fs.write("a", b"a", overwrite=False)
    assert moto.fs.read("a") == b"a"


def test_a_retried_delete_spares_what_was_written_in_between(bucket):
    version = bucket.fs.write("a", b"old").version
    bucket.inject("DeleteObject", lambda it: lose_reply(it, lambda: bucket.put("a")))
    with pytest.raises(StorageError):
        bucket.fs.delete("a", if_version=version)
    assert bucket.fs.read("a") == b"raw"


def test_a_server_that_refuses_conditional_deletes_still_deletes(moto):
    moto.other.write_many({"a": b"", "d/a": b"", "d/b": b""})
    for operation in ("DeleteObject", "DeleteObjects"):
        moto.inject(operation, refuse(501, "NotImplemented"))
    moto.fs.delete("a", if_version=moto.fs.stat("a").version)
    moto.fs.delete_directory("d", recursive=True)
    assert moto.keys() == []


def test_a_cut_download_resumes_and_a_hopeless_one_is_a_storage_error(real):
    real.other.write_many({"small": b"0123456789" * 100, "large": LARGE})
    for path, data in (("small", b"0123456789" * 100), ("large", LARGE)):
        real.inject("GetObject", cut_body, times=3)
        assert real.fs.read(path) == data
    real.inject("GetObject", cut_body, times=None)
    with real.fs.open("large") as reader:
        with pytest.raises(StorageError) as caught:
            reader.read()
        assert caught.value.retryable
        real.proxy.heal()
        reader.seek(0)
        assert reader.read() == LARGE


def test_an_outage_is_never_not_there(moto):
    impatient = moto.impatient(0.05, tries=2)
    for fault in (UNAVAILABLE, drop, stall):
        moto.proxy.heal()
        moto.proxy.inject(fault, times=None)
        with pytest.raises(StorageError) as caught:
            impatient.exists("a")
        assert caught.value.retryable


def a_day_later(exchange):
    head, body = exchange.forward()
    date = f"Date: {formatdate(time() + 25 * 3600, usegmt=True)}\r\n".encode()
    head = re.sub(rb"Date: .*\n", b"", head).replace(b"\r\n", b"\r\n" + date, 1)
    exchange.wfile.write(head + b"".join(body))


def test_an_upload_cut_off_by_expiry_is_swept_by_prune_a_day_later(bucket):
    bucket.raw.create_multipart_upload(Bucket=bucket.name, Key="root-beside/theirs")
    bucket.fs.write("large", b"old")
    bucket.proxy.inject(EXPIRED, skip=2, times=None)
    with pytest.raises(AccessDeniedError, match="expired"):
        bucket.fs.write("large", LARGE)
    with pytest.raises(AccessDeniedError, match="expired"):
        bucket.fs.exists("large")
    bucket.proxy.heal()
    bucket.fs.prune()
    assert "root/large" in bucket.uploads()
    bucket.inject("ListMultipartUploads", a_day_later, times=None)
    bucket.fs.prune()
    assert (bucket.uploads(), bucket.fs.read("large")) == (["root-beside/theirs"], b"old")


def test_a_denied_key_in_a_bulk_delete_is_named(moto):
    moto.other.write_many({f"d/{name}": b"" for name in "abcde"})
    statement = {
        "Effect": "Deny",
        "Principal": "*",
        "Action": "s3:DeleteObject",
        "Resource": f"arn:aws:s3:::{moto.name}/root/d/c",
    }
    moto.raw.put_bucket_policy(Bucket=moto.name, Policy=json.dumps({"Statement": [statement]}))
    with pytest.raises(AccessDeniedError) as caught:
        moto.fs.delete_directory("d", recursive=True)
    assert (caught.value.path, moto.keys()) == ("d/c", ["d/c"])


def test_a_whole_read_that_fails_part_way_can_be_retried_without_skipping_bytes(real):
    real.other.write("large", LARGE)
    with real.fs.open("large") as reader:
        real.inject("GetObject", refuse(400, "Broken"))
        with pytest.raises(StorageError):
            reader.read()
        assert reader.read() == LARGE


def test_a_capture_whose_seal_lands_unheard_keeps_what_it_saved(real):
    real.other.write("a", b"old")
    capture = real.fs.capture("shell")
    capture.begin()
    real.other.write("a", b"new")
    real.proxy.inject(lose_reply, when=lambda request: request.key.endswith(".end"), times=None)
    with pytest.raises(StorageError):
        capture.end()
    real.other.undo(real.other.list_undo_records()[0].id)
    assert real.other.read("a") == b"old"


def test_a_checkout_names_what_it_could_not_read_and_fetches_it_later(real):
    real.other.write_many({"a": b"1", "d/b": b"2"})
    real.proxy.inject(EXPIRED, when=lambda request: request.key.endswith("d/b"), times=None)
    with real.fs.checkout() as folder:
        assert (list(folder.left_out), folder.changes()) == (["d/b"], [])
        real.proxy.heal()
        folder.refresh()
        assert (folder.path / "d/b").read_bytes() == b"2" and not folder.left_out
