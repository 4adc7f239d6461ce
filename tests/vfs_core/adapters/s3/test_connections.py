"""The requests that bypass botocore behave as its own do: signatures, TLS, proxies and retries."""

import ipaddress
import json
import os
import re
import socket
import ssl
import sys
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from itertools import count
from unittest import mock
from urllib.parse import quote

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.client import BaseClient
from botocore.config import Config
from botocore.credentials import ReadOnlyCredentials
from hypothesis import given
from hypothesis import strategies as st

from tests.stores.buckets import MIB, bucket_fixture
from tests.stores.proxy import Proxy, cut_body, drop, lose_reply, proxy_process, refuse, relay
from vfs_core import AlreadyExistsError, LimitError, NotFoundError, StorageError, open_filesystem
from vfs_core.adapters.s3 import connection, signature, transport

moto = bucket_fixture("moto_server")
real = bucket_fixture("minio")
checks_signatures = bucket_fixture("minio", "seaweedfs")
ODD_KEYS = ["a b", " a ", "a+b", "%2F", "a?b=c&d#e", "~*'()", "é😀", "a\r\nx-amz-acl: b", "a;b,c"]


def by_botocore(proxy):
    return [request.is_from_botocore for request in proxy.requests]


def signer(request):
    """The key and the region that a request is signed for."""
    return re.search("Credential=(.*?)/.*?/(.*?)/", request.headers["authorization"]).groups()


@given(
    method=st.sampled_from(["GET", "HEAD", "PUT", "DELETE"]),
    key=st.text(),
    query=st.dictionaries(st.sampled_from(["prefix", "partNumber", "start-after"]), st.text()),
    headers=st.dictionaries(
        st.sampled_from(["range", "x-amz-meta-a", "x-amz-meta-a-b"]), st.text()
    ),
    body=st.binary(),
    keys=st.tuples(st.text(min_size=1), st.text(min_size=1), st.none() | st.text()),
    region=st.sampled_from(["us-east-1", "auto", "cn-north-1"]),
)
def test_our_signature_is_botocores(method, key, query, headers, body, keys, region):
    path, keys = "/bucket/" + quote(key), ReadOnlyCredentials(*keys)
    theirs = AWSRequest(method, "http://127.0.0.1:9" + path, headers, body, query)
    S3SigV4Auth(keys, "s3", region).add_auth(theirs)
    now = int(datetime.fromisoformat(theirs.headers["X-Amz-Date"]).timestamp())
    ours = headers | {"host": "127.0.0.1:9", signature.PAYLOAD_HASH: sha256(body).hexdigest()}
    signature.sign(method, path, signature.query_string(query), ours, keys, region, now)
    del ours["host"]
    assert ours == {name.lower(): value for name, value in theirs.headers.items()}


def test_odd_keys_and_metadata_are_signed_and_sent_as_text(checks_signatures):
    bucket, metadata = checks_signatures, {"note": "two  spaces; a=b, c"}
    for key in ODD_KEYS:
        bucket.fs.write(f"d/{key}", key, metadata=metadata)
        assert bucket.raw.get_object(Bucket=bucket.name, Key=f"root/d/{key}")["Body"].read()
        assert bucket.fs.read_text(f"d/{key}") == key
        assert bucket.fs.stat(f"d/{key}").metadata == metadata
    assert [entry.name for entry in bucket.fs.list_contents("d")] == sorted(ODD_KEYS)
    for key in ODD_KEYS:
        bucket.fs.delete(f"d/{key}")
    assert bucket.keys() == []
    assert not any(by_botocore(bucket.proxy))
    assert not any("x-amz-acl" in request.headers for request in bucket.proxy.requests)


@pytest.mark.parametrize("style", ["path", "virtual"])
def test_requests_go_where_botocore_would_send_them(moto, monkeypatch, tmp_path, style):
    (tmp_path / "config").write_text(f"[default]\ns3 =\n  addressing_style = {style}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
    endpoint = f"http://localhost:{moto.proxy.port}"
    client = moto.server.new_client(
        endpoint_url=endpoint, config=Config(s3={"addressing_style": style})
    )
    for options in ({"endpoint_url": endpoint}, {"client": client}):
        fs = open_filesystem(moto.url, **options)
        fs.write("a b", b"")
        assert [entry.path for entry in fs.list_contents()] == ["a b"]
    sent = [(r.headers["host"], r.target.partition("?")[0], r.query) for r in moto.proxy.requests]
    assert (sent[:2], by_botocore(moto.proxy)) == (sent[2:], [False, False, True, True])
    assert sent[0][0].startswith(moto.name) == (style == "virtual")


def test_a_users_client_and_a_tracer_see_every_call(moto):
    client, seen = moto.server.new_client(endpoint_url=moto.proxy.endpoint), []
    client.meta.events.register("before-call.s3", lambda model, **_: seen.append(model.name))
    client.meta.events.register(
        "before-sign.s3", lambda request, **_: request.headers.add_header("a", "b")
    )
    open_filesystem(moto.url, client=client).write("a", b"a")
    assert (seen, moto.proxy.requests[-1].headers["a"]) == (["PutObject"], "b")
    moto.fs.read("a")
    traced = {"autospec": True, "side_effect": BaseClient._make_api_call}
    with mock.patch.object(BaseClient, "_make_api_call", **traced) as tracer:
        assert moto.fs.read("a") == b"a"
    assert [call.args[1] for call in tracer.call_args_list] == ["GetObject"]


def test_a_proxy_in_the_environment_is_used(real, monkeypatch):
    monkeypatch.setenv("http_proxy", real.proxy.endpoint)
    open_filesystem(real.url, **real.server.options).write("a", b"a")
    assert real.proxy.requests == []  # `no_proxy` names the server.
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name)
    assert open_filesystem(real.url, **real.server.options).read("a") == b"a"
    assert [each.target for each in real.proxy.requests] == [
        f"{real.server.endpoint}/{real.name}/root/a"
    ]


def certificate(path, address):
    """Write a self-signed certificate with its key, and return a server's context for it."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), timedelta(days=1)
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(addresses, critical=False).sign(key, hashes.SHA256())
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    path.write_bytes(signed.public_bytes(pem.Encoding.PEM) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"])
def test_tls_trusts_the_ca_bundle(real, monkeypatch, tmp_path, variable):
    data = bytes(range(251)) * 8000
    with Proxy(real.server.endpoint, tls=certificate(tmp_path / "ca", "127.0.0.1")) as proxy:
        monkeypatch.setenv(variable, str(tmp_path / "ca"))
        fs = open_filesystem(real.url, endpoint_url=proxy.endpoint)
        fs.write("a", data)
        assert (fs.read("a"), fs.stat("a").size) == (data, len(data))
        assert by_botocore(proxy) == [False] * 3


@pytest.mark.parametrize("fault", ["unknown issuer", "another host", "no bundle"])
def test_a_bad_certificate_gets_no_request(real, monkeypatch, tmp_path, fault):
    tls = certificate(tmp_path / "ca", "127.0.0.2" if fault == "another host" else "127.0.0.1")
    if fault != "unknown issuer":
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / ("ca" if "host" in fault else "gone")))
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with Proxy(real.server.endpoint, tls=tls) as proxy:
        with pytest.raises(StorageError, match="SSLError"):
            open_filesystem(real.url, endpoint_url=proxy.endpoint).write("a", b"secret")
        assert proxy.requests == []


@pytest.mark.parametrize("status", [301, 307])
def test_a_redirect_to_another_region_is_followed_once(moto, status):
    def redirect(exchange):
        b"".join(exchange.body)
        head = f"HTTP/1.1 {status} \r\nx-amz-bucket-region: eu-west-1\r\nContent-Length: 0\r\n\r\n"
        exchange.wfile.write(head.encode())

    moto.proxy.inject(redirect, when=lambda it: signer(it)[1] != "eu-west-1", times=None)
    moto.fs.write("a", b"a")
    assert moto.fs.read("a") == b"a"
    assert "eu-west-1" in moto.fs.signed_url("a")
    assert by_botocore(moto.proxy) == [False, True, False, False]


@pytest.mark.parametrize("fault", [drop, refuse(503, "SlowDown"), refuse(200, "InternalError")])
def test_the_first_try_counts_as_one_of_the_five(moto, fault):
    moto.inject("PutObject", fault, times=4)
    moto.fs.write("a", b"a")
    assert by_botocore(moto.proxy) == [False, True, True, True, True]
    hit = moto.inject("PutObject", fault, times=None)
    with pytest.raises(StorageError):
        moto.fs.write("a", b"b")
    assert (len(hit), moto.other.read("a")) == (5, b"a")


def test_retries_start_again_after_an_outage_has_used_them_up(real, monkeypatch):
    monkeypatch.setattr("botocore.retries.quota.RetryQuota.__init__.__defaults__", (15, None))
    fs = real.with_pages_of(1000)
    fs.write("a", b"a")
    hit = real.proxy.inject(refuse(503, "ServiceUnavailable"), times=None)
    for _ in range(3):
        hit.clear()
        with pytest.raises(StorageError):
            fs.read("a")
    assert len(hit) == 1
    real.proxy.heal()
    for _ in range(15):
        fs.read("a")
    real.proxy.inject(refuse(503, "ServiceUnavailable"))
    assert fs.read("a") == b"a"


@pytest.fixture
def issue_keys(monkeypatch, tmp_path):
    """A function that sets the keys of the profile `brief`, which are always about to expire."""
    (tmp_path / "config").write_text(f"[profile brief]\ncredential_process = cat {tmp_path}/keys")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))

    def issue(key, token):
        keys = {"AccessKeyId": key, "SecretAccessKey": "s", "SessionToken": token, "Version": 1}
        expiry = datetime.now(UTC) + timedelta(minutes=5)
        (tmp_path / "keys").write_text(json.dumps(keys | {"Expiration": expiry.isoformat()}))

    return issue


def test_expiring_credentials_are_renewed_with_their_session_token(moto, issue_keys):
    issue_keys("first", "a/b+c=")
    fs = open_filesystem(moto.url, endpoint_url=moto.proxy.endpoint, profile="brief")
    fs.write("a", b"")
    issue_keys("second", "d")
    fs.write("a", b"")
    open_filesystem(moto.url, session_token="fixed", **moto.options).write("a", b"")
    sent = [(signer(it)[0], it.headers["x-amz-security-token"]) for it in moto.proxy.requests]
    assert sent == [("first", "a/b+c="), ("second", "d"), ("dummykey", "fixed")]
    assert not any(by_botocore(moto.proxy))
    issue_keys("third", "a\r\nx-amz-acl: public-read")
    with pytest.raises(StorageError):
        fs.write("a", b"")
    assert len(moto.proxy.requests) == 3


def test_a_lost_reply_is_in_doubt_even_if_no_retry_can_be_signed(moto, issue_keys, tmp_path):
    issue_keys("first", "a")
    fs = open_filesystem(moto.url, endpoint_url=moto.proxy.endpoint, profile="brief")
    moto.inject("PutObject", lambda it: lose_reply(it, (tmp_path / "keys").unlink))
    with pytest.raises(StorageError, match="may or may not"):
        fs.write("a", b"a", overwrite=False)
    assert moto.other.read("a") == b"a"


def test_connections_are_reused_unless_the_server_has_closed_them_or_refused_a_write(real):
    real.fs.write("a", b"a", overwrite=False)
    used, closed = [], threading.Event()

    def note(exchange):
        used.append(exchange)
        relay(exchange)
        if len(used) == 3:
            exchange.connection.shutdown(socket.SHUT_RDWR)
            closed.set()

    real.proxy.inject(note, times=None)
    real.fs.write("b", b"b", overwrite=False), real.fs.stat("a"), real.fs.read("a")
    assert closed.wait(30)
    with pytest.raises(AlreadyExistsError):
        real.fs.write("a", b"b", overwrite=False)
    assert real.fs.read("a") == b"a"
    assert [used.index(each) for each in used] == [0, 0, 0, 3, 4]
    assert not any(by_botocore(real.proxy))


REPLIES = {
    "chunked": b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n2\r\nbc\r\n0\r\nETag: x\r\n\r\n",
    "ended by closing": b"\r\nabc",
    "odd headers": b"X-Empty:\r\nX-Twice: 1\r\nX-Twice: 2\r\nCONTENT-length: 3 \r\n\r\nabc",
}


@pytest.mark.parametrize("form", REPLIES)
def test_every_form_of_reply_is_read_though_it_comes_a_byte_at_a_time(moto, form):
    head = b'HTTP/1.1 103 Hint\r\nETag: "y"\r\n\r\nHTTP/1.1 206 \r\nETag: "v"\r\n'
    reply = head + b"Content-Range: bytes 0-2/3\r\n" + REPLIES[form]

    def answer(exchange):
        for byte in reply:
            exchange.wfile.write(bytes([byte]))
        drop(exchange)

    moto.inject("GetObject", answer)
    assert (moto.fs.read("a", length=3), by_botocore(moto.proxy)) == (b"abc", [False])


def test_a_cut_listing_and_a_reply_that_is_not_http_are_tried_again(real):
    real.other.write("a", b"a")
    for fault in (cut_body, lambda it: it.wfile.write(b"SSH-2.0\r\n")):
        hit = real.inject("ListObjectsV2", fault)
        assert ([entry.path for entry in real.fs.list_contents()], len(hit)) == (["a"], 1)


@pytest.mark.parametrize("algorithm", ["CRC32", "SHA256"])
def test_on_amazon_uploads_carry_a_checksum_and_downloads_are_verified(
    real, monkeypatch, tmp_path, algorithm
):
    def corrupt(exchange):
        head, body = exchange.forward()
        exchange.wfile.write(head + b"".join(body).upper())

    monkeypatch.setattr(connection, "_AMAZON_S3", r"127\.0\.0\.1")
    with Proxy(real.server.endpoint, tls=certificate(tmp_path / "ca", "127.0.0.1")) as proxy:
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca"))
        fs = open_filesystem(real.url, endpoint_url=proxy.endpoint)
        fs.write("a", b"text")
        assert proxy.requests[0].headers["x-amz-checksum-crc32"] == "O4unxw=="
        if algorithm == "SHA256":
            real.put("a", b"text", ChecksumSHA256=b64encode(sha256(b"text").digest()).decode())
        assert fs.read("a") == b"text"
        proxy.inject(corrupt)
        with pytest.raises(StorageError, match="Checksum"):
            fs.read("a")
        assert not any(by_botocore(proxy))


@pytest.mark.parametrize("secure", [False, True])
def test_a_refusal_that_comes_before_the_body_is_read_is_reported(
    real, monkeypatch, tmp_path, secure
):
    def refuse_early(exchange):
        error = b"<Error><Code>EntityTooLarge</Code></Error>"
        exchange.wfile.write(b"HTTP/1.1 400 \r\nContent-Length: %d\r\n\r\n%s" % (len(error), error))
        drop(exchange)

    tls = certificate(tmp_path / "ca", "127.0.0.1") if secure else None
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca"))
    with Proxy(real.server.endpoint, tls=tls) as proxy:
        proxy.inject(refuse_early)
        with pytest.raises(LimitError):
            open_filesystem(real.url, endpoint_url=proxy.endpoint).write("a", bytes(8 * MIB))


def test_a_slow_file_in_a_batch_holds_up_no_other_and_the_first_error_is_raised(real):
    files, last_asked = {f"{number:03}": b"%d" % number for number in range(150)}, threading.Event()
    real.other.write_many(files)
    real.proxy.inject(lambda it: last_asked.wait(30) and relay(it), when=lambda r: "000" in r.key)
    real.proxy.inject(lambda it: (last_asked.set(), relay(it)), when=lambda r: "149" in r.key)
    assert list(real.fs.read_many(files).items()) == list(files.items())
    assert not any(by_botocore(real.proxy))
    with pytest.raises(NotFoundError) as caught:
        real.fs.read_many(["000", "gone", "lost", "001"])
    assert caught.value.path == "gone"


def test_lambdas_trace_id_is_passed_on(moto, monkeypatch):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "f")
    monkeypatch.setenv("_X_AMZN_TRACE_ID", "Root=1")
    moto.fs.write("a", b"")
    assert moto.proxy.requests[0].headers["x-amzn-trace-id"] == "Root=1"


def test_an_interrupt_at_any_line_of_a_request_is_raised_and_spoils_no_other(real):
    def interrupt(frame, event, argument):
        nonlocal left
        if frame.f_code.co_filename != transport.__file__ or frame.f_code.co_name == "__del__":
            return None
        if (left := left - 1) == 0:
            raise KeyboardInterrupt
        return interrupt

    real.other.write_many({"a": b"a", "b": b"b"})
    tracer = sys.gettrace()
    for lines in count(1):
        left = lines
        sys.settrace(interrupt)
        try:
            with suppress(KeyboardInterrupt):
                real.other.stat("a")
                assert left > 0, "the interrupt was swallowed"
        finally:
            sys.settrace(tracer)
        assert real.other.read("b") == b"b"
        if left > 0:
            break


def test_a_password_in_the_environments_endpoint_is_not_sent(real, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", real.proxy.endpoint.replace("//", "//me:secret@"))
    open_filesystem(real.url).write("a", b"a")
    assert [it.headers["host"] for it in real.proxy.requests] == [f"127.0.0.1:{real.proxy.port}"]


@pytest.mark.slow
@pytest.mark.parametrize("at_once", [1, 4])
def test_the_batches_of_many_clients_do_not_use_up_the_descriptors(real, monkeypatch, at_once):
    resource = pytest.importorskip("resource")
    files = {str(number): b"a" for number in range(100)}
    real.other.write_many(files)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with proxy_process(real.server.endpoint, 1) as endpoint, ThreadPoolExecutor(at_once) as pool:
        tenants = []
        for number in range(4):
            monkeypatch.setenv("AWS_SDK_UA_APP_ID", str(number))  # Each gets a client of its own.
            tenants.append(open_filesystem(real.url, endpoint_url=endpoint))
        resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 300, limits[1]))
        try:
            assert list(pool.map(lambda fs: fs.read_many(files), tenants)) == [files] * 4
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
            connection._shared.cache_clear()
