"""Options, shared clients, and life in other processes."""

import multiprocessing
import pickle
import subprocess
import sys
from datetime import timedelta
from urllib.parse import parse_qs, urlsplit
from urllib.request import urlopen

import botocore.session
import pytest

from tests.stores.buckets import MIB, bucket_fixture
from vfs_core import (
    AccessDeniedError,
    ConfigError,
    S3Adapter,
    UnsupportedError,
    VFSError,
    copy_between_filesystems,
    open_filesystem,
)

moto = bucket_fixture("moto_server")
real = bucket_fixture("minio")
LOOPBACK = {"endpoint_url": "http://127.0.0.1:9"}


def signer(request):
    return request.headers["authorization"].partition("Credential=")[2].partition("/")[0]


@pytest.mark.parametrize(
    "options",
    [
        {"bucket": "a/b"},
        {"bucket": ""},
        {"bucket": "fast--use1-az4--x-s3"},
        {"prefix": "a//b"},
        {"prefix": "a/../b"},
        {"prefix": "a/.vfs"},
        {"prefix": "x" * 1024},
        {"prefix": 3},
        {"access_key_id": "hunter2"},
        {"access_key_id": "", "secret_access_key": ""},
        {"access_key_id": "a", "secret_access_key": "hunter2\n"},
        {"session_token": "hunter2"},
        {"anonymous": "no"},
        {"anonymous": True, "profile": "work"},
        {"profile": "missing"},
        {"region": "not a region"},
        {"endpoint_url": "127.0.0.1:9"},
        {"endpoint_url": "http://127.0.0.1:port"},
        {"endpoint_url": "http://me:hunter2@127.0.0.1:9"},
        {"client": object(), "endpoint_url": None},
    ],
    ids=lambda options: "-".join(options),
)
def test_a_bad_option_is_refused_without_showing_a_secret(options):
    with pytest.raises(ConfigError) as caught:
        S3Adapter(**{"bucket": "bucket"} | LOOPBACK | options)
    assert "hunter2" not in str(caught.value)


def test_a_client_goes_with_no_other_option(moto):
    with pytest.raises(ConfigError, match="alone"):
        open_filesystem(moto.url, client=moto.raw, region="eu-west-1")


def test_wrong_keys_are_a_refusal_that_shows_no_secret(real):
    fs = open_filesystem(real.url, **real.options | {"secret_access_key": "hunter2"})
    with pytest.raises(AccessDeniedError, match="credentials") as caught:
        fs.exists("a")
    assert "hunter2" not in f"{caught.value!r} {fs!r} {vars(caught.value)}"


def test_a_missing_bucket_is_not_an_empty_one(real):
    fs = open_filesystem("s3://no-such-bucket", **real.options)
    for call in (lambda: fs.exists("a"), lambda: list(fs.list_contents()), lambda: fs.read("a")):
        with pytest.raises(ConfigError, match="bucket does not exist"):
            call()


def test_tenants_share_one_client_and_open_without_a_request(moto, monkeypatch):
    monkeypatch.setattr(botocore.session.Session, "create_client", None)
    tenants = [S3Adapter(moto.name, f"tenants/{n}", **moto.options) for n in range(1000)]
    assert moto.proxy.requests == []
    tenants[0].close()
    assert tenants[1].write("a", b"a").size == 1


def test_other_credentials_never_get_a_shared_client(moto, monkeypatch, tmp_path):
    def key_used(fs):
        fs.write("a", b"")
        return signer(moto.proxy.requests[-1])

    def opened(**options):
        return open_filesystem(moto.url, endpoint_url=moto.proxy.endpoint, **options)

    first = opened()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "second")
    assert (key_used(first), key_used(opened())) == ("dummykey", "second")
    assert key_used(opened(access_key_id="given", secret_access_key="s")) == "given"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    for key in ("old", "rotated"):
        (tmp_path / "keys").write_text(f"[work]\naws_access_key_id={key}\naws_secret_access_key=s")
        assert key_used(opened(profile="work")) == key


def test_anonymous_sends_no_credentials_and_signs_no_url(moto):
    moto.put("open", ACL="public-read")
    fs = open_filesystem(moto.url, endpoint_url=moto.proxy.endpoint, anonymous=True)
    assert fs.read("open") == b"raw"
    assert "authorization" not in moto.proxy.requests[-1].headers
    assert not fs.supports("signed_url")
    with pytest.raises(UnsupportedError):
        fs.signed_url("open")


def test_a_users_client_behaves_as_before_for_their_own_calls(moto):
    client = moto.server.new_client(endpoint_url=moto.proxy.endpoint)
    fs = open_filesystem(moto.url, client=client)
    fs.write("a", b"ours")
    assert "expect" not in moto.proxy.requests[-1].headers
    assert [entry.path for entry in fs.list_contents()] == ["a"]
    assert (fs.read("a"), fs.read("a", offset=1, length=2)) == (b"ours", b"ur")
    fs.close()
    client.put_object(Bucket=moto.name, Key="theirs", Body=b"x")
    assert "expect" in moto.proxy.requests[-1].headers
    assert len(client.list_objects_v2(Bucket=moto.name)["Contents"]) == 2
    with pytest.raises(UnsupportedError, match="pickled"):
        pickle.dumps(fs)


def test_a_pickle_keeps_the_server_that_the_environment_named(moto, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto.server.endpoint)
    frozen = pickle.dumps(open_filesystem(moto.url))
    assert b"dummysecret" not in frozen
    monkeypatch.setenv("AWS_ENDPOINT_URL", LOOPBACK["endpoint_url"])
    pickle.loads(frozen).write("a", b"a")
    assert moto.keys() == ["a"]


@pytest.mark.parametrize("own_client", [False, True])
def test_parent_and_forked_children_work_at_once(real, own_client):
    fs = open_filesystem(real.url, client=real.raw) if own_client else real.other
    data = bytes(range(256)) * (48 * 1024)
    fs.write("large", data)
    reader = fs.open("large")
    head = reader.read(3 * MIB)

    def work(name):
        for number in range(10):
            fs.write(name, f"{name}{number}")
            assert fs.read_text(name) == f"{name}{number}"
        assert head + reader.read() == data

    children = [multiprocessing.get_context("fork").Process(target=work, args=[n]) for n in "ab"]
    for child in children:
        child.start()
    work("parent")
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0]


def test_mock_aws_works_even_if_a_store_was_opened_before_moto_was_imported():
    script = """
import os, sys
os.environ["MOTO_S3_CUSTOM_ENDPOINTS"] = os.environ["AWS_ENDPOINT_URL"] = "http://127.0.0.1:9"
from vfs_core import S3Adapter, open_filesystem
assert "botocore" not in sys.modules
open_filesystem("s3://bucket")
import boto3, moto
for _ in range(2):
    with moto.mock_aws(config={"core": {"mock_credentials": False}}):
        boto3.client("s3").create_bucket(Bucket="bucket")
        fs = open_filesystem("s3://bucket/prefix")
        assert list(fs.list_contents()) == []
        fs.append("a/b", "text")
        fs.write("empty", "")
        fs.commit()
        fs.move("a", "b")
        fs.move("b", "c")
        assert fs.get_visibility("c/b") == "private"
        assert fs.read_many(["c/b", "empty"]) == {"c/b": b"text", "empty": b""}
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_without_boto3_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.client", None)
    with pytest.raises(ImportError, match=r"\[s3\]"):
        open_filesystem("s3://bucket", **LOOPBACK)


def test_two_spellings_of_one_place_are_known_to_overlap(moto):
    moto.other.write("tree/a", b"a")
    alias = moto.server.options | {"endpoint_url": moto.server.endpoint + "/"}
    inside = open_filesystem(moto.url + "/tree/", **alias)
    with pytest.raises(VFSError):
        copy_between_filesystems(moto.other, "tree", inside, "again")
    assert moto.keys() == ["tree/a"]


@pytest.mark.parametrize("own_client", [False, True])
def test_a_signed_url_downloads_and_is_version_4(real, own_client):
    fs = real.through_client() if own_client else real.fs
    fs.write("a b+c?#%é", b"signed")
    url = fs.signed_url("a b+c?#%é", expires_in=timedelta(minutes=5))
    assert parse_qs(urlsplit(url).query)["X-Amz-Expires"] == ["300"]
    with urlopen(url) as reply:
        assert reply.read() == b"signed"
    with pytest.raises(ConfigError, match="7 days"):
        fs.signed_url("a b+c?#%é", expires_in=timedelta(days=8))
