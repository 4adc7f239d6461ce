"""Headers, metadata, tags and grants, through the adapter's own methods."""

import gzip

import pytest

from tests.stores.buckets import MIB, bucket_fixture
from vfs_core import Attributes, ConfigError, NotFoundError, S3Adapter, WriteOptions
from vfs_core.adapter import Origin
from vfs_core.adapters.s3 import server_copy, upload

bucket = bucket_fixture("moto_server", "minio")
moto = bucket_fixture("moto_server")
real = bucket_fixture("minio")
PACKED = gzip.compress(b"text" * 100)
HEADERS = {
    "ContentType": "x/y",
    "ContentEncoding": "gzip",
    "CacheControl": "max-age=5",
    "ContentLanguage": "de",
    "StorageClass": "REDUCED_REDUNDANCY",
}
METADATA = {"by": "me", "uid": "7", "gid": "12", "mode": "100750", "mtime": "981173106.25"}
EXTRAS = (
    ("group", "12"),
    ("header:cache-control", "max-age=5"),
    ("header:content-encoding", "gzip"),
    ("header:content-language", "de"),
    ("meta:by", "me"),
    ("meta:uid", "7"),
    ("own:storage-class", "REDUCED_REDUNDANCY"),
    ("tag:a b", "c+d"),
)
RICH = Attributes(0o750, 981173106_250_000_000, "x/y", None, EXTRAS)


def adapter_of(bucket):
    return S3Adapter(bucket.name, "root", **bucket.options)


def put_rich(bucket, body=PACKED):
    bucket.put("a", body, Metadata=METADATA, Tagging="a%20b=c%2Bd", **HEADERS)


def metadata_of(bucket, path):
    found = {name.lower(): value for name, value in bucket.head(path)["Metadata"].items()}
    return {name: found[name] for name in found if name != "vfs-write"}


def assert_rich(bucket, store, entry):
    assert HEADERS.items() <= bucket.head(entry.path).items()
    assert metadata_of(bucket, entry.path) == METADATA
    assert store.attributes(entry) == store.attributes(store.read(entry.path, 0, 1)[0]) == RICH


def test_only_a_listed_entry_costs_a_request(real):
    store = adapter_of(real)
    written = store.write("a.txt", b"a", WriteOptions(mode=0o644, modified_ns=5))
    known = [written, store.stat("a.txt"), store.read("a.txt")[0], store.open("a.txt")[0]]
    (listed,) = store.scan("")
    with real.proxy.counting() as requests:
        found = {store.attributes(each.at("b").at("a.txt")) for each in [*known, listed]}
    assert (found, requests) == ({Attributes(content_type="text/plain", extras=())}, ["HeadObject"])
    assert listed.stamp == known[1].stamp == known[2].stamp != ""
    store.delete("a.txt")
    with pytest.raises(NotFoundError):
        store.attributes(listed)


@pytest.mark.parametrize("in_parts", [False, True])
def test_a_write_stores_the_attributes_of_another_programs_object(bucket, monkeypatch, in_parts):
    monkeypatch.setattr(upload, "PART_SIZE", 5 * MIB)
    put_rich(bucket)
    store = adapter_of(bucket)
    entry, data = store.read("a")
    assert (data, entry.mode, store.attributes(entry)) == (PACKED, None, RICH)
    content = bytes(5 * MIB + 1) if in_parts else data
    assert_rich(bucket, store, store.write("b", content, WriteOptions().giving(RICH)))


@pytest.mark.parametrize("way", ["one request", "in parts", "read and written"])
def test_a_copy_keeps_the_sources_attributes_unless_it_is_given_others(real, monkeypatch, way):
    monkeypatch.setattr(server_copy, "SMALL_COPY", 0 if way == "in parts" else 1000)
    put_rich(real)
    store = adapter_of(real)
    options = WriteOptions(overwrite=way == "one request", mode=0o600)
    (source,) = store.scan("")
    assert_rich(real, store, store.copy_from(Origin(store, "a"), source, "b", options))
    others = (("meta:other", "1"),)
    store.copy_from(Origin(store, "a"), source, "c", options._replace(extras=others))
    assert store.attributes(store.stat("c")) == Attributes(0o600, None, "x/y", None, others)


def test_a_kms_key_is_kept_only_within_its_bucket(moto):
    moto.put("a", ServerSideEncryption="aws:kms", SSEKMSKeyId="key-1", CacheControl="no-store")
    store, elsewhere = adapter_of(moto), S3Adapter(moto.server.new_bucket(), **moto.options)
    source = store.stat("a")
    store.write("b", b"", WriteOptions().giving(store.attributes(source)))
    store.copy_from(Origin(store, "a"), source, "c", WriteOptions())
    assert [moto.head(path)["SSEKMSKeyId"] for path in "bc"] == ["key-1"] * 2
    elsewhere.copy_from(Origin(store, "a"), source, "a", WriteOptions())
    assert elsewhere.attributes(elsewhere.stat("a")).extras == (
        ("header:cache-control", "no-store"),
    )


def test_what_a_disk_keeps_becomes_rclones_metadata_and_never_widens_access(real):
    store = adapter_of(real)
    extras = (("acl", "02"), ("group", "5"), ("header:x-amz-acl", "public-read"), ("owner", "4"))
    store.write("a", b"", WriteOptions(mode=0o4764, modified_ns=-1_500_000_000, extras=extras))
    assert metadata_of(real, "a") == {"gid": "5", "mode": "100700", "mtime": "-1.5"}
    assert store.attributes(store.stat("a"))[:2] == (0o700, -1_500_000_000)
    assert not any("x-amz-acl" in request.headers for request in real.proxy.requests)


@pytest.mark.parametrize(
    "metadata",
    [
        {"mode": "dark", "mtime": "yesterday", "gid": "staff"},
        {"mode": "33261"},
        {"mode": "104755"},
        {"long": "x" * 2020},
    ],
    ids=["words", "decimal", "set-user-ID", "at the size limit"],
)
def test_other_metadata_is_kept_as_it_is(real, metadata):
    real.put("a", Metadata=metadata)
    store = adapter_of(real)
    attributes = store.attributes(store.stat("a"))
    store.write("a", b"new", WriteOptions().giving(attributes))
    assert (attributes[:2], metadata_of(real, "a")) == ((None, None), metadata)


def test_values_outside_ascii_are_kept(real):
    extras = (("header:content-disposition", 'inline; filename="é.txt"'), ("meta:by", "Zoë 李"))
    store = adapter_of(real)
    store.write("a", b"", WriteOptions(extras=extras))
    assert store.attributes(store.stat("a")).extras == extras


@pytest.mark.parametrize(
    "extra",
    [
        ("header:cache-control", "a\r\nx-amz-acl: public-read"),
        ("meta:a", "b\nc"),
        ("meta:a: b\r\nx-amz-acl", "public-read"),
        ("meta:", "a"),
        ("own:grants", 'READ id="a"\r\nb: c'),
    ],
)
def test_an_extra_cannot_add_a_header(moto, extra):
    with pytest.raises(ConfigError):
        adapter_of(moto).write("a", b"", WriteOptions(extras=(extra,)))
    assert moto.keys() == []


@pytest.mark.parametrize("is_public", [False, True])
def test_grants_are_restated_but_not_copied(moto, is_public):
    everyone = {"GrantRead": 'uri="http://acs.amazonaws.com/groups/global/AllUsers"'}
    moto.put(
        "a",
        GrantReadACP='id="reader"',
        GrantFullControl='id="boss"',
        **everyone if is_public else {},
    )
    store = adapter_of(moto)
    source = store.stat("a")
    attributes = store.attributes(source)
    assert attributes.visibility == ("public" if is_public else None)
    assert store.attributes(source, with_acl=False)[3:] == (None, ())
    store.write("b", b"", WriteOptions().giving(attributes))
    store.write("c", b"", WriteOptions().giving(attributes)._replace(visibility="private"))
    store.copy_from(Origin(store, "a"), source, "d", WriteOptions())
    found = [store.attributes(store.stat(path))[3:] for path in "bcd"]
    assert found == [attributes[3:], (None, ()), (None, ())]
    assert dict(attributes.extras)["own:grants"] == 'FULL_CONTROL id="boss",READ_ACP id="reader"'
