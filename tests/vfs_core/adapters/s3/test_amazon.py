"""Regions, hosts, encryption and Requester Pays, on moto."""

import json
import pickle
import subprocess
import sys
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.stores.buckets import bucket_fixture
from vfs_core import ConfigError, Registry, S3Adapter, open_filesystem
from vfs_core.adapters.s3 import server_copy
from vfs_core.adapters.s3.connection import service_at

moto = bucket_fixture("moto_server")

#: moto answers in this process. In front of it, Amazon's redirects and its name are added.
AS_AMAZON = """
import io, json, os
os.environ["HTTPS_PROXY"] = os.environ["https_proxy"] = "http://127.0.0.1:9"
del os.environ["AWS_DEFAULT_REGION"]
import boto3, moto, urllib3
from botocore.awsrequest import AWSResponse
from vfs_core import open_filesystem

def redirect(request, **_):
    sent.append(f"{request.method} {request.url}")
    if f"/{region}/s3/" not in request.headers["Authorization"].decode():
        empty = urllib3.HTTPResponse(io.BytesIO(), preload_content=False)
        return AWSResponse(request.url, 301, {"x-amz-bucket-region": region}, empty)

def rename(parsed, **_):
    parsed["ResponseMetadata"]["HTTPHeaders"] |= {"server": "AmazonS3", "x-amz-request-id": "1"}

urls = {}
with moto.mock_aws(config={"core": {"mock_credentials": False}}):
    for region, opened_in in (("eu-west-1", None), ("af-south-1", "af-south-1")):
        raw = boto3.client("s3", region_name=region)
        raw.create_bucket(Bucket=region, CreateBucketConfiguration={"LocationConstraint": region})
        raw.put_object(Bucket=region, Key="a", Body=b"")
        client, sent = boto3.client("s3", region_name=opened_in), []
        client.meta.events.register_first("before-send.*.*", redirect)
        client.meta.events.register("after-call.s3", rename)
        fs = open_filesystem(f"s3://{region}", client=client)
        urls[region] = [fs.signed_url("a"), fs.signed_url("a")]
        form = fs.signed_upload("new", max_bytes=1, overwrite=True)
        urls[region].append(f"{form.url}?X-Amz-Credential={form.fields['x-amz-credential']}")
    sent.clear()
    fs.write("b", b"", overwrite=False)
    fs.write("c", bytes(9 << 20), overwrite=False)
print(json.dumps([urls, [each.split()[0] for each in sent if "trial" in each]]))
"""


def test_amazon_gets_regional_signed_urls_and_no_trial_object():
    urls, trials = json.loads(subprocess.check_output([sys.executable, "-c", AS_AMAZON]))
    for region in ("eu-west-1", "af-south-1"):
        for url in map(urlsplit, urls[region]):
            assert url.hostname == f"{region}.s3.{region}.amazonaws.com"
            assert parse_qs(url.query)["X-Amz-Credential"][0].split("/")[2] == region
    assert trials == ["PUT"]


@pytest.mark.parametrize(
    ("host", "is_s3"),
    [
        ("s3.amazonaws.com", True),
        ("s3-fips.dualstack.us-gov-west-1.amazonaws.com", True),
        ("s3.cn-north-1.amazonaws.com.cn", True),
        ("s3.eusc-de-east-1.amazonaws.eu", True),
        ("bucket.vpce-1a2b-5e6f.s3.us-east-1.vpce.amazonaws.com", True),
        ("minio-123.eu-west-1.elb.amazonaws.com", False),
        ("s3-123.elb.eu-west-1.amazonaws.com", False),
        ("ec2-192-0-2-1.compute-1.amazonaws.com", False),
        ("s3.amazonaws.com.example", False),
    ],
)
def test_only_s3s_own_hosts_are_taken_for_amazon(host, is_s3):
    assert service_at(f"https://{host}") == ("aws" if is_s3 else host)


def test_every_request_and_url_accepts_the_charges(moto):
    fs = open_filesystem(moto.url, requester_pays=True, **moto.options)
    fs.append("a", b"1")
    fs.move("a", "b")
    query = parse_qs(urlsplit(fs.signed_url("b")).query)
    sent = moto.proxy.requests + moto.proxy.trials
    assert {request.headers.get("x-amz-request-payer") for request in sent} == {"requester"}
    assert (query["x-amz-request-payer"], query["X-Amz-SignedHeaders"]) == (["requester"], ["host"])


def test_every_new_object_gets_the_kms_key_unless_it_has_its_own(moto, monkeypatch):
    monkeypatch.setattr(server_copy, "SMALL_COPY", 0)
    fs = pickle.loads(pickle.dumps(open_filesystem(moto.url, kms_key_id="ours", **moto.options)))
    moto.put("plain")
    moto.put("theirs", ServerSideEncryption="aws:kms", SSEKMSKeyId="own")
    fs.create_directory("d")
    fs.copy("plain", "in parts")
    fs.copy("plain", "at once", overwrite=True)
    fs.commit()
    fs.copy("theirs", "copy")
    stored = moto.keys()
    keys = {path: moto.head(path).get("SSEKMSKeyId") for path in stored}
    others = {path: key for path, key in keys.items() if key != "ours"}
    assert others == {"plain": None, "theirs": "own", "copy": "own"}
    assert moto.proxy.trials[0].headers["x-amz-server-side-encryption"] == "aws:kms"


def test_a_tenant_with_its_own_credentials_keeps_the_buckets_encryption(moto):
    shared = {"url": moto.url + "/{tenant}", "options": moto.options | {"kms_key_id": "ours"}}
    keys = {"access_key_id": "theirs", "secret_access_key": "x"}
    tenants = {"a": keys, "b": keys | {"server_side_encryption": "AES256"}}
    config = {name: {"w": {"options": options}} for name, options in tenants.items()}
    registry = Registry.from_dict({"filesystems": {"w": shared}, "tenants": config})
    for tenant in tenants:
        registry.get("w", tenant=tenant).write("file", b"")
    assert moto.head("a/file")["SSEKMSKeyId"] == "ours"
    assert moto.head("b/file")["ServerSideEncryption"] == "AES256"


@pytest.mark.parametrize(
    "options",
    [
        {"requester_pays": "yes"},
        {"server_side_encryption": "aes"},
        {"kms_key_id": ""},
        {"kms_key_id": "a\r\nb: c"},
        {"kms_key_id": "a", "server_side_encryption": "AES256"},
    ],
)
def test_a_bad_request_option_is_refused(options):
    with pytest.raises(ConfigError):
        S3Adapter("bucket", endpoint_url="http://127.0.0.1:9", **options)
