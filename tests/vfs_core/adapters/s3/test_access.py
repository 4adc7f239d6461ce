"""ACLs where they work, are off, or are ignored; public buckets; narrow permissions."""

import json

import pytest

from tests.stores.buckets import bucket_fixture
from tests.stores.proxy import refuse
from vfs_core import AccessDeniedError, ConfigError, NotFoundError, UnsupportedError

moto = bucket_fixture("moto_server")
real = bucket_fixture("minio")


def assert_public_is_refused(bucket, reason):
    fs = bucket.fs
    fs.write("a", b"old", visibility="private")
    with pytest.raises(UnsupportedError, match=reason):
        fs.write("a", b"new", visibility="public")
    with pytest.raises(UnsupportedError, match=reason):
        fs.set_visibility("a", "public")
    fs.set_visibility("a", "private")
    assert (bucket.keys(), fs.read("a"), fs.get_visibility("a")) == (["a"], b"old", "private")


def test_no_acl_is_sent_unless_public_is_asked_for(moto):
    moto.fs.write("a", b"", visibility="private")
    moto.fs.append("a", b"more")
    moto.fs.copy("a", "b")
    assert moto.fs.get_visibility("b") == "private"
    assert not any("x-amz-acl" in request.headers for request in moto.proxy.requests)


def test_an_acl_survives_an_append_and_a_move_but_not_a_plain_write(moto):
    fs = moto.fs
    assert fs.supports("visibility")
    fs.write("a", b"", visibility="public")
    fs.append("a", b"more")
    fs.move("a", "b")
    assert (moto.keys(), fs.get_visibility("b")) == (["b"], "public")
    fs.write("b", b"")
    assert fs.get_visibility("b") == "private"


def test_a_bucket_with_acls_off(moto):
    rules = {"Rules": [{"ObjectOwnership": "BucketOwnerEnforced"}]}
    moto.raw.put_bucket_ownership_controls(Bucket=moto.name, OwnershipControls=rules)
    assert_public_is_refused(moto, "turned off")
    assert not moto.fs.supports("visibility")
    with moto.proxy.counting() as requests:
        moto.fs.append("a", b"")
    assert not [name for name in requests if "Acl" in name or "Bucket" in name]


def test_a_bucket_that_blocks_public_acls(moto):
    block = {"IgnorePublicAcls": True}
    moto.raw.put_public_access_block(Bucket=moto.name, PublicAccessBlockConfiguration=block)
    assert_public_is_refused(moto, "Block Public Access")


def test_minio_ignores_acls(real):
    assert not real.fs.supports("visibility")
    assert_public_is_refused(real, "ignores")
    with pytest.raises(NotFoundError):
        real.fs.get_visibility("missing")


def test_an_unknown_server_that_drops_acls_is_found_out(moto):
    no_grants = b"<AccessControlPolicy><AccessControlList/></AccessControlPolicy>"
    moto.inject("GetObjectAcl", lambda exchange: exchange.answer(200, no_grants), times=None)
    assert_public_is_refused(moto, "ignores")


def test_a_bucket_that_anyone_can_read_gets_no_history(real):
    statement = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": "s3:GetObject",
        "Resource": f"arn:aws:s3:::{real.name}/*",
    }
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    real.raw.put_bucket_policy(Bucket=real.name, Policy=policy)
    real.fs.write("a", b"")
    with pytest.raises((ConfigError, UnsupportedError), match="history="):
        real.fs.commit()
    assert real.keys() == ["a"]


def test_a_bucket_that_reports_itself_public_gets_no_history(moto):
    status = b"<PolicyStatus><IsPublic>true</IsPublic></PolicyStatus>"
    moto.inject("GetBucketPolicyStatus", lambda exchange: exchange.answer(200, status), times=None)
    with pytest.raises((ConfigError, UnsupportedError), match="history="):
        moto.fs.commit()


def test_get_put_delete_and_list_are_all_the_permissions_needed(moto):
    moto.proxy.inject(
        refuse(403, "AccessDenied"),
        when=lambda request: any(
            word in request.operation for word in ("Acl", "Bucket", "Access", "ListMultipart")
        ),
        times=None,
    )
    fs = moto.fs
    fs.write("a", b"a")
    fs.commit()
    with fs.recording("edit") as tracked:
        tracked.append("a", b"b")
        tracked.move("a", "b")
    fs.undo(tracked.undo_id)
    fs.prune(keep_last=1)
    assert fs.read("a") == b"a"
    with pytest.raises(AccessDeniedError):
        fs.get_visibility("a")


def test_a_403_for_a_missing_key_is_told_from_a_refusal(moto):
    moto.put("secret")
    for operation in ("HeadObject", "GetObject"):
        moto.inject(operation, refuse(403, "AccessDenied"), times=None)
    assert not moto.fs.exists("missing")
    with pytest.raises(NotFoundError):
        moto.fs.read("missing")
    with pytest.raises(AccessDeniedError):
        moto.fs.exists("secret")
