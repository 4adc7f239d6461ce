"""Directories from flat keys, page by page, whoever wrote them."""

import pickle
import random
import threading

import pytest

from tests.stores.buckets import bucket_fixture
from tests.stores.proxy import relay
from vfs_core import ConflictError, NotDirectoryError, NotFoundError, StorageError, open_filesystem

bucket = bucket_fixture("moto_server", "minio")
moto = bucket_fixture("moto_server")
anywhere = bucket_fixture("moto_server", "minio", "seaweedfs")
NAMES = ["a b", "a+b", "a-b/c", "a.b", "a/%41", "a/b/c", "a/b0", "a/é/<&>", "a0", "b\x01\r", "😀/x"]
UNSPELLABLE = ["d//x", "d/./y", "d/../keep", "d//", "d/e/../../keep"]


def listed(fs, path="", **options):
    return [entry.sort_key for entry in fs.list_contents(path, **options)]


@pytest.mark.parametrize("page_size", [2, 1000])
def test_listings_agree_with_memory_from_every_starting_point(anywhere, page_size):
    bucket = anywhere
    fs, model = bucket.with_pages_of(page_size), open_filesystem("memory://")
    for store in (fs, model):
        store.write_many(dict.fromkeys(NAMES, b""))
        for directory in ("a/b", "a/empty", "a/empty-too"):
            store.create_directory(directory)
    bucket.put("a/.VFS/hidden")
    bucket.raw.put_object(Bucket=bucket.name, Key="root-beside/a", Body=b"")
    for after in [None, "a/b/gone", "zz", *model.list_contents(recursive=True)]:
        for path, options in (
            ("", {}),
            ("a", {}),
            ("", {"recursive": True}),
            ("", {"recursive": True, "descend": lambda path: path != "a"}),
        ):
            options["after"] = after
            assert listed(fs, path, **options) == listed(model, path, **options), (path, options)


def test_a_repeated_listing_is_right_whatever_was_added_or_removed(anywhere):
    fs, model, choose = anywhere.with_pages_of(4), open_filesystem("memory://"), random.Random(1)
    names = [f"{a}{b}" for a in ("a", "a-b/", "a.b", "ab/", "b/", "é ") for b in "!01z😀"]
    kept = set()
    for share in (0.6, 0, 0.1, 0.1, 0.5, 1, 0.2):
        flipped = {name for name in names if choose.random() < share}
        for store in (anywhere.other, model):
            store.write_many(dict.fromkeys(flipped - kept, b""))
            for name in flipped & kept:
                store.delete(name)
        kept ^= flipped
        for options in (
            {"recursive": True},
            {"recursive": True, "after": "ab/1"},
            {"recursive": True, "descend": lambda path: path != "ab"},
            {},
        ):
            found, expected = (
                [entry.path for entry in store.list_contents(**options) if entry.kind == "file"]
                for store in (fs, model)
            )
            assert found == expected, (share, options)


def test_a_repeated_listing_asks_for_its_pages_at_once(bucket):
    names = [f"{number:02}" for number in range(15)]
    bucket.other.write_many(dict.fromkeys(names, b""))
    fs, all_asked = bucket.with_pages_of(4), threading.Barrier(4, timeout=30)
    assert listed(fs) == names
    with bucket.proxy.counting() as requests:
        next(fs.list_contents())
    assert requests == ["ListObjectsV2"]
    bucket.inject("ListObjectsV2", lambda it: (all_asked.wait(), relay(it)), skip=1, times=4)
    with bucket.proxy.counting() as requests:
        assert listed(fs) == names
    assert (requests, all_asked.broken) == (["ListObjectsV2"] * 5, False)


def test_a_listed_file_has_the_content_type_that_stat_gives(moto):
    moto.put("d/x.txt", ContentType="application/pdf")
    moto.other.write("d/y.woff2", b"")
    with moto.proxy.counting() as requests:
        first, second = moto.fs.scoped("d").list_contents()
    assert requests == ["ListObjectsV2"]
    with moto.proxy.counting() as requests:
        assert [first.content_type, first.content_type] == ["application/pdf"] * 2
    assert requests == ["HeadObject"]
    frozen = pickle.dumps([first, second])
    assert b"dummysecret" not in frozen
    assert [entry.content_type for entry in pickle.loads(frozen)] == ["application/pdf", None]
    assert second.content_type == "font/woff2"


def test_a_listing_is_lazy_and_jumps_over_what_it_does_not_want(bucket):
    for number in range(12):
        for directory in (".vfs", "skip"):
            bucket.put(f"{directory}/{number}")
    for name in ("a", "skip0"):
        bucket.put(name)
    fs = bucket.with_pages_of(2)
    with bucket.proxy.counting() as requests:
        assert listed(fs, recursive=True, descend=lambda path: False) == ["a", "skip/", "skip0"]
    assert requests == ["ListObjectsV2"] * 3
    with bucket.proxy.counting() as requests:
        next(fs.list_contents("skip"))
    assert requests == ["ListObjectsV2"]


def test_a_resumed_listing_misses_nothing_beside_a_directory_of_a_similar_name(anywhere):
    bucket = anywhere
    names = [f"{folder}/{number}" for folder in ("lib-old", "lib") for number in range(10)]
    bucket.other.write_many(dict.fromkeys([*names, "lib0", "z/0", "z/1"], b""))
    fs, rest = bucket.with_pages_of(2), ["lib0", "z/", "z/0", "z/1"]
    # The first request is also the first that this client sends.
    assert listed(fs, recursive=True, after="lib-old/9")[:3] == ["lib/", "lib/0", "lib/1"]
    assert listed(fs, recursive=True, after="lib/7") == ["lib/8", "lib/9", *rest]
    assert listed(fs, recursive=True, descend=lambda path: path != "lib")[-5:] == ["lib/", *rest]


def test_only_a_created_directory_outlives_its_last_file(bucket):
    bucket.fs.create_directory("made")
    bucket.fs.write_many({"made/a": b"", "implied/a": b""})
    with pytest.raises(NotDirectoryError):
        listed(bucket.fs, "made/a")
    bucket.fs.delete("made/a")
    bucket.fs.delete("implied/a")
    assert bucket.keys() == listed(bucket.fs) == ["made/"]
    with pytest.raises(NotFoundError):
        listed(bucket.fs, "implied")


def test_keys_that_no_path_spells_are_reported_and_deleted_as_themselves(moto, caplog):
    for key in ["keep", "d/x", *UNSPELLABLE]:
        moto.put(key)
    assert listed(moto.fs, recursive=True) == ["d/", "d/e/", "d/x", "keep"]
    assert all(repr(key) in caplog.text for key in UNSPELLABLE)
    assert listed(moto.fs, "d") == ["d/e/", "d/x"]
    moto.fs.delete_directory("d", recursive=True)
    assert moto.keys() == ["keep"]


def test_names_that_xml_cannot_carry_are_deleted_too(bucket):
    bucket.fs.write_many({f"d/{name}": b"" for name in NAMES})
    bucket.fs.delete_directory("d", recursive=True)
    assert bucket.keys() == []


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"<html>Sign in</html>",
        b"<ListBucketResult><Contents>",
        b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>",
    ],
)
def test_a_reply_that_is_no_whole_listing_is_not_an_empty_one(moto, body):
    moto.inject("ListObjectsV2", lambda exchange: exchange.answer(200, body), times=None)
    with pytest.raises(StorageError):
        listed(moto.fs)


def test_deleting_a_tree_takes_its_markers_and_spares_what_arrives_meanwhile(bucket):
    for directory in ("d", "d/empty/inner", "d/kept", "d-beside"):
        bucket.fs.create_directory(directory)
    bucket.fs.write_many({"d/a/b": b"", "d/kept/c": b""})

    def arrive(exchange):
        bucket.put("d/kept/new")
        relay(exchange)

    bucket.inject("DeleteObjects", arrive)
    with pytest.raises(ConflictError):
        bucket.fs.delete_directory("d", recursive=True)
    assert sorted(bucket.keys()) == ["d-beside/", "d/", "d/kept/", "d/kept/new"]
    bucket.fs.delete_directory("d", recursive=True)
    assert bucket.keys() == ["d-beside/"]
