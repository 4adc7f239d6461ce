"""The first try of a common call, sent without botocore, which takes several times the CPU.

botocore still finds the credentials and the endpoint. If the try fails, or gets any reply but the
usual one, botocore is handed that outcome as its own first try. So it alone retries, follows
redirects and reads errors, and no request is sent twice without its knowing.
"""

from __future__ import annotations

import io
import os
import re
import ssl
from base64 import b64encode
from datetime import UTC, datetime
from hashlib import sha256
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlsplit
from zlib import crc32

from botocore import exceptions, handlers
from botocore.awsrequest import AWSResponse
from botocore.compat import HAS_CRT
from botocore.httpchecksum import Crc32Checksum, StreamingChecksumBody
from botocore.httpsession import get_cert_path
from urllib3 import HTTPResponse

from vfs_core._support.concurrency import Lock
from vfs_core.adapters.s3 import hooks, signature
from vfs_core.adapters.s3.hooks import S3Call
from vfs_core.adapters.s3.transport import NotConnectedError, Pool, Response

if TYPE_CHECKING:
    from botocore.session import Session

_METHODS = {
    "GetObject": "GET",
    "HeadObject": "HEAD",
    "PutObject": "PUT",
    "DeleteObject": "DELETE",
    "ListObjectsV2": "GET",
}
_IN_HEADERS = {"Range": "range", "IfMatch": "if-match", "IfNoneMatch": "if-none-match"}
_IN_QUERY = {
    "Prefix": "prefix",
    "Delimiter": "delimiter",
    "EncodingType": "encoding-type",
    "MaxKeys": "max-keys",
    "StartAfter": "start-after",
    "ContinuationToken": "continuation-token",
}
_KNOWN = {"Key", "Body", "ContentLength", *_IN_HEADERS, *_IN_QUERY}
_CRC32 = "x-amz-checksum-crc32"
#: The other checksums of a download that botocore can verify.
_RARE_CHECKSUMS = {
    f"x-amz-checksum-{name}"
    for name in ("sha1", "sha256", "sha512", *(("crc32c", "crc64nvme") if HAS_CRT else ()))
}
_NO_PAYLOAD = sha256().hexdigest()
_HOSTS_KEPT, _ROUTES_KEPT = 10, 1024


class _Route(NamedTuple):
    """Where botocore would send a request for a bucket, and for which region it would sign."""

    url: str
    address: tuple[str, int]
    host: str
    #: What comes before a key. It ends in a slash.
    path: str
    #: Empty if requests are not signed.
    region: str
    user_agent: str


class Direct:
    """Sends requests as `client` would. It belongs to one process."""

    def __init__(self, client: Any, session: Session) -> None:
        self._client = client
        self._session = session
        config = self._config = client.meta.config
        self._sends_checksums = config.request_checksum_calculation == "when_supported"
        self._wants_checksums = config.response_checksum_validation == "when_supported"
        self._must_sign_payloads = (config.s3 or {}).get("payload_signing_enabled")
        self._is_https = client.meta.endpoint_url.startswith("https:")
        self._bundle = session.get_config_variable("ca_bundle") or os.getenv("REQUESTS_CA_BUNDLE")
        #: moto's handler is one of these. It is `enabled` inside `mock_aws`.
        self._mocks = [
            handler
            for event, handler, *_ in handlers.BUILTIN_HANDLERS
            if event.split(".")[:2]
            in (["before-send"], ["before-send", "s3"], ["before-send", "*"])
        ]
        self._routes: dict[str, _Route | None] = {}
        self._pools: dict[tuple[str, int], Pool] = {}
        self._tls: ssl.SSLContext | None = None
        self._lock = Lock()

    def send(self, call: S3Call, bucket: str, parameters: dict[str, Any]) -> dict[str, Any] | None:
        """Return the reply as botocore would, or `None` if botocore is to make the call.

        In that case `call.first_try` holds the outcome of the request, if one was sent.
        """
        if not self._can_send(call, parameters) or not (route := self._route(bucket)):
            return None
        method, body = _METHODS[call.operation], parameters.get("Body", b"")
        target, headers = self._prepare(call, route, method, parameters, body)
        call.region, response = route.region, None
        try:
            response = self._pool(route.address).request(method, target, headers, body)
            reply = _usual_reply(call.operation, response)
        except OSError as error:
            if response:
                response.close()
            call.first_try = _as_botocore_fails(error, route.url)
            return None
        if reply is None:
            if 300 <= response.status_code <= 400:
                self._routes.pop(bucket, None)  # botocore may now learn of another region.
            status, sent = response.status_code, response.headers
            call.first_try = AWSResponse(route.url, status, sent, response)  # type: ignore[arg-type]
            return None
        # botocore stops retrying in an outage, until this event tells it of enough successes.
        self._client.meta.events.emit(
            "after-call.s3", http_response=response, parsed=reply, model=None, context={}
        )
        if "Error" in reply:
            raise exceptions.ClientError(reply, call.operation)  # type: ignore[arg-type]
        return reply

    def _can_send(self, call: S3Call, parameters: dict[str, Any]) -> bool:
        if call.operation not in _METHODS or call.tried or not parameters.keys() <= _KNOWN:
            return False
        if "Body" in parameters:
            body, conditional = parameters["Body"], parameters.keys() & _IN_HEADERS
            if not isinstance(body, bytes) or hooks.must_wait(bool(conditional), len(body)):
                return False
        if any(getattr(mock, "enabled", True) for mock in self._mocks):
            return False
        # The name is private. If botocore ever drops it, every call goes through botocore.
        return _is_botocores_own(getattr(type(self._client), "_make_api_call", None))

    def _route(self, bucket: str) -> _Route | None:
        try:
            return self._routes[bucket]
        except KeyError:
            with self._lock:
                if len(self._routes) >= _ROUTES_KEPT:
                    self._routes.clear()
                route = self._routes[bucket] = self._routes.get(bucket) or self._find_route(bucket)
                return route

    def _find_route(self, bucket: str) -> _Route | None:
        """Have botocore prepare a request, and answer it here so that it is never sent."""
        answer = AWSResponse("", 200, {}, HTTPResponse(io.BytesIO(), preload_content=False))  # type: ignore[arg-type]
        with S3Call("HeadObject", first_try=answer) as call:
            self._client.head_object(Bucket=bucket, Key="k")
        url, sent = urlsplit(call.request.url), call.request.headers
        is_plain = re.fullmatch(r"[\w./~-]*/k", url.path, re.ASCII) and not url.query
        if not (is_plain and url.hostname) or ("Authorization" in sent and not call.region):
            return None  # Such as an access point that needs another kind of signature.
        usual_port = 443 if self._is_https else 80
        return _Route(
            call.request.url[:-1],
            (url.hostname, url.port or usual_port),
            url.netloc.rpartition("@")[2].lower().removesuffix(f":{usual_port}"),
            url.path[:-1],
            call.region,
            sent["User-Agent"].decode(),
        )

    def _prepare(
        self, call: S3Call, route: _Route, method: str, given: dict[str, Any], body: bytes
    ) -> tuple[str, dict[str, str]]:
        """Return the request's target and its headers."""
        headers, asked = {"host": route.host, **(call.headers or {})}, {}
        for name, value in given.items():
            if name in _IN_HEADERS:
                headers[_IN_HEADERS[name]] = value
            elif name in _IN_QUERY:
                asked[_IN_QUERY[name]] = value
        if call.operation == "ListObjectsV2":
            path, asked["list-type"] = route.path[:-1] or "/", 2
        else:
            path = route.path + quote(given["Key"])
        query = signature.query_string(asked) if asked else ""
        if method == "PUT" and self._sends_checksums:
            headers["x-amz-sdk-checksum-algorithm"] = "CRC32"
            headers[_CRC32] = b64encode(crc32(body).to_bytes(4)).decode()
        elif call.operation == "GetObject" and self._wants_checksums:
            headers["x-amz-checksum-mode"] = "ENABLED"
        if route.region:
            if _CRC32 in headers and self._is_https and not self._must_sign_payloads:
                headers[signature.PAYLOAD_HASH] = "UNSIGNED-PAYLOAD"
            else:
                headers[signature.PAYLOAD_HASH] = sha256(body).hexdigest() if body else _NO_PAYLOAD
            # This renews credentials that expire soon.
            keys = self._session.get_credentials().get_frozen_credentials()  # type: ignore[union-attr]
            now = int(datetime.now(UTC).timestamp())  # The clock that botocore signs by.
            signature.sign(method, path, query, headers, keys, route.region, now)
        headers["user-agent"], headers["accept-encoding"] = route.user_agent, "identity"
        if method == "PUT":
            headers["content-length"] = str(len(body))
        # Lambda uses this header to stop a function that its own writes keep starting.
        handlers.add_recursion_detection_header({"headers": headers})
        return f"{path}?{query}" if query else path, headers

    def _pool(self, address: tuple[str, int]) -> Pool:
        if pool := self._pools.get(address):
            return pool
        with self._lock:
            if address not in self._pools:
                if len(self._pools) >= _HOSTS_KEPT:
                    del self._pools[next(iter(self._pools))]
                if self._is_https and self._tls is None:
                    self._tls = _verifying(str(self._bundle or get_cert_path(True)))
                config = self._config
                timeouts = config.connect_timeout, config.read_timeout
                self._pools[address] = Pool(
                    address, self._tls, timeouts, config.max_pool_connections
                )
            return self._pools[address]


def _verifying(bundle: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # It checks the chain and the host name.
    context.hostname_checks_common_name = False
    try:
        context.load_verify_locations(bundle)
    except OSError as error:
        raise NotConnectedError from ssl.SSLError(error)
    return context


def _is_botocores_own(method: Any) -> bool:
    """Tracers and test doubles replace the client's `_make_api_call`, and must see every call."""
    return type(method) is FunctionType and method.__globals__.get("__package__") == "botocore"


def _usual_reply(operation: str, response: Response) -> dict[str, Any] | None:
    """Return what botocore would make of a success or a missing key. Otherwise return `None`."""
    status, headers = response.status_code, response.headers
    reply: dict[str, Any] = {"ResponseMetadata": {"HTTPStatusCode": status, "HTTPHeaders": headers}}
    if "etag" in headers:
        reply["ETag"] = headers["etag"]
    if operation == "GetObject" and status in (200, 206):
        if "-" not in (checksum := headers.get(_CRC32, "-")):  # With one, it is of the parts.
            length = headers.get("content-length")
            reply["Body"] = StreamingChecksumBody(response, length, Crc32Checksum(), checksum)  # type: ignore[arg-type]
        elif not _RARE_CHECKSUMS.isdisjoint(headers):
            return None
        else:
            reply["Body"] = response
        return reply
    body = response.load()
    if status == 404 and (operation == "HeadObject" or b"<Code>NoSuchKey</Code>" in body):
        return reply | {"Error": {"Code": "NoSuchKey" if body else "404"}}
    if operation == "ListObjectsV2":
        return reply | {"Page": body} if status == 200 and b"ListBucketResult" in body else None
    return reply if status in (200, 204) and not body else None  # An error can come inside a 200.


def _as_botocore_fails(error: OSError, url: str) -> Exception:
    if isinstance(error, NotConnectedError):
        if isinstance(error.__cause__, ssl.SSLError):
            return exceptions.SSLError(endpoint_url=url, error=error.__cause__)
        return exceptions.EndpointConnectionError(endpoint_url=url)
    if isinstance(error, TimeoutError):
        return exceptions.ReadTimeoutError(endpoint_url=url)
    return exceptions.ConnectionClosedError(endpoint_url=url)
