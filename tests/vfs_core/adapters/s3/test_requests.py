"""What each operation costs in requests, which on S3 is its time and its price."""

import pytest

from tests.stores.buckets import bucket_fixture

real = bucket_fixture("minio")
GET, HEAD, LIST, PUT = "GetObject", "HeadObject", "ListObjectsV2", "PutObject"

COSTS = {
    "read": (lambda fs: fs.read("d/0"), [GET]),
    "read empty": (lambda fs: fs.read("empty"), [GET]),
    "read range": (lambda fs: fs.read("d/0", offset=1, length=2), [GET]),
    "read_stream": (lambda fs: list(fs.read_stream("d/0")), [GET]),
    "open": (lambda fs: fs.open("d/0").read(), [GET]),
    "stat": (lambda fs: fs.stat("d/0"), [HEAD]),
    "stat directory": (lambda fs: fs.stat("d"), [HEAD, LIST]),
    "exists missing": (lambda fs: fs.exists("missing"), [HEAD, LIST]),
    "write": (lambda fs: fs.write("a/b/c", b"new"), [PUT]),
    "write_stream": (lambda fs: fs.write_stream("a", [b"a", b"b"]), [PUT]),
    "create": (lambda fs: fs.write("a", b"new", overwrite=False), [PUT]),
    "write_many": (lambda fs: fs.write_many({"a": b"", "b": b""}), [PUT, PUT]),
    "append": (lambda fs: fs.append("d/0", b"more"), [GET, HEAD, PUT]),
    "delete": (lambda fs: fs.delete("d/0"), [HEAD, "DeleteObject"]),
    "list": (lambda fs: list(fs.list_contents("d")), [LIST]),
    "list tree": (lambda fs: list(fs.list_contents(recursive=True)), [LIST]),
    "glob": (lambda fs: list(fs.glob("**/1")), [LIST]),
    "create_directory": (lambda fs: fs.create_directory("a/b"), [HEAD, HEAD, PUT]),
    "signed_url": (lambda fs: (fs.signed_url("d/0"), fs.signed_url("d/1")), [HEAD]),
    "copy over": (
        lambda fs: fs.copy("d/0", "empty", overwrite=True),
        [HEAD, HEAD, HEAD, "CopyObject"],
    ),
    "copy": (lambda fs: fs.copy("d/0", "new"), [HEAD, HEAD, LIST, GET, PUT]),
    "move": (lambda fs: fs.move("d/0", "new"), [HEAD, HEAD, LIST, GET, PUT, HEAD, "DeleteObject"]),
    "copy large": (
        lambda fs: fs.copy("large", "new"),
        [
            *(HEAD, HEAD, LIST, HEAD),
            *("CreateMultipartUpload", "UploadPartCopy", "CompleteMultipartUpload"),
        ],
    ),
    "delete tree": (
        lambda fs: fs.delete_directory("d", recursive=True),
        [LIST, LIST, "DeleteObjects", LIST],
    ),
    "delete tree of directories": (
        lambda fs: fs.delete_directory("e", recursive=True),
        [LIST, LIST, "DeleteObjects", LIST],
    ),
}


@pytest.fixture
def filled(real):
    real.other.write_many({f"d/{number}": b"text" for number in range(8)} | {"empty": b""})
    real.other.write_many({f"e/{number}/f/g": b"" for number in range(8)} | {"large": bytes(2**17)})
    return real


@pytest.mark.parametrize("name", COSTS)
def test_the_requests_of_an_operation(filled, name):
    operation, expected = COSTS[name]
    filled.fs.stat("empty")
    with filled.proxy.counting() as requests:
        operation(filled.fs)
    assert requests == expected
    assert not any("expect" in request.headers for request in filled.proxy.requests)


def test_a_first_call_that_writes_in_a_directory_asks_once_which_server_it_is(real):
    with real.proxy.counting() as requests:
        real.fs.write("a/b", b"1"), real.fs.write("c/d", b"2")
    assert requests == [HEAD, PUT, PUT]


def test_a_commit_after_one_edit_is_the_listing_and_at_most_eight_more(filled):
    filled.fs.commit()
    filled.fs.write("d/0", b"edited")
    with filled.proxy.counting() as requests:
        filled.fs.commit()
    assert len(requests) <= 1 + 8, " ".join(requests)


def test_a_recorded_update_is_at_most_eight(filled):
    with filled.fs.recording("the first also sets the history up") as tracked:
        tracked.write("d/1", b"")
    with filled.proxy.counting() as requests, filled.fs.recording("edit") as tracked:
        tracked.update("d/0", lambda old: old + b"!")
    assert len(requests) <= 8, " ".join(requests)
