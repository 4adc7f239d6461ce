"""Handlers for botocore's events.

They act only on this library's calls, so a user's other calls on the same client are unaffected.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlencode

PRESIGN = "presign"
_LARGEST_WITHOUT_CONTINUE = 256 * 1024


@dataclass(slots=True)
class S3Call:
    """The state of one call, shared by all its tries. The handlers see it in a `with` block."""

    operation: str
    #: Called before each retry. It may raise to prevent the retry.
    recheck: Callable[[], None] | None = None
    #: Added to the request. botocore's own parameters refuse some values that servers store.
    headers: Mapping[str, str] | None = None
    #: Do not use the connection again.
    hang_up: bool = False
    #: A try failed, and the server may or may not have acted on it.
    in_doubt: bool = False
    tried: bool = False
    #: The headers of the last reply.
    replied: Mapping[str, str] | None = None
    #: The region that the last try was signed for, after any redirect, or that a URL is to be.
    region: str = ""
    #: The last request that botocore prepared.
    request: Any = None
    #: The reply or the exception that botocore is to take for its first try's, without sending it.
    first_try: Any = None
    _outer: Token[S3Call | None] | None = None

    def __enter__(self) -> Self:
        self._outer = _current.set(self)
        return self

    def __exit__(self, *details: object) -> None:
        if self._outer:
            _current.reset(self._outer)
        if self.first_try is not None:  # botocore failed before it could look at the outcome.
            self.first_try, self.in_doubt = None, True


_current: ContextVar[S3Call | None] = ContextVar("vfs_s3_call", default=None)


def install(client: Any) -> Any:
    events = client.meta.events
    for register, event, handler in (
        (events.register_last, "before-call.s3", _add_headers),
        (events.register_last, "before-call.s3", _skip_continue),
        (events.register_last, "before-call.s3.DeleteObjects", _add_md5),
        (events.register_first, "choose-signer.s3.GetObject", _presign_with_v4),
        (events.register_first, "choose-signer.s3.PutObject", _post_with_v4),
        (events.register_last, "before-endpoint-resolution.s3", _presign_for_region),
        (events.register_first, "before-sign.s3.GetObject", _presign_headers),
        (events.register_first, "request-created.s3", _recheck),
        (events.register_first, "before-send.s3", _before_send),
        # The wildcard puts it ahead of botocore's search for an error, which parses the page too.
        (events.register_first, "before-parse.*.ListObjectsV2", _keep_page),
        (events.register_last, "response-received.s3", _note_doubt),
    ):
        register(event, handler, unique_id=f"vfs-core{handler.__name__}")
    return client


def _own_call(event_name: str) -> S3Call | None:
    # botocore makes calls of its own inside ours, to find a bucket's region.
    call = _current.get()
    return call if call and event_name.endswith(call.operation) else None


def _add_headers(event_name: str, params: dict[str, Any], **_: object) -> None:
    call = _own_call(event_name)
    if call and call.headers:
        # botocore looks for `Content-Encoding` by that spelling, to add `aws-chunked` to it.
        params["headers"].update(
            (name if name.startswith("x-") else name.title(), value)
            for name, value in call.headers.items()
        )


def _skip_continue(event_name: str, params: dict[str, Any], **_: object) -> None:
    """Drop `Expect: 100-continue` where that is safe, since it costs a round trip."""
    headers = params["headers"]
    if "Expect" in headers and _own_call(event_name):
        conditional = "If-Match" in headers or "If-None-Match" in headers
        if not must_wait(conditional, int(headers.get("Content-Length", 0))):
            del headers["Expect"]


def must_wait(is_conditional: bool, size: int) -> bool:
    """Whether a write waits for `100 Continue` before it sends its body.

    A server that refused a long body without reading it would close the connection, and that
    would hide the refusal.
    """
    return is_conditional and size > _LARGEST_WITHOUT_CONTINUE


def _add_md5(event_name: str, params: dict[str, Any], **_: object) -> None:
    """Add Content-MD5, which many servers require for a bulk delete and botocore omits."""
    if _own_call(event_name):
        from base64 import b64encode
        from hashlib import md5

        digest = md5(params["body"], usedforsecurity=False).digest()
        params["headers"]["Content-MD5"] = b64encode(digest).decode()


def _presign_with_v4(signature_version: object, **_: object) -> str | None:
    """Presign with version 4. In older regions botocore picks 2, which new buckets refuse."""
    if _own_call(PRESIGN) and signature_version in ("s3-query", "s3v4-query", "v4-query"):
        return "s3v4-query"
    return None


def _post_with_v4(**_: object) -> str | None:
    return "s3v4-presign-post" if _own_call(PRESIGN) else None


def _presign_for_region(builtins: dict[str, Any], context: dict[str, Any], **_: object) -> None:
    """botocore would sign for the client's region, and use a host that newer regions lack."""
    call = _own_call(PRESIGN)
    if call and call.region:
        builtins.update({"AWS::Region": call.region, "AWS::S3::UseGlobalEndpoint": False})
        context.setdefault("signing", {})["region"] = call.region


def _presign_headers(request: Any, **_: object) -> None:
    """Put the call's headers in the query, since a browser sends none."""
    call = _own_call(PRESIGN)
    if call and call.headers:
        request.url += ("&" if "?" in request.url else "?") + urlencode(call.headers)


def _recheck(event_name: str, **_: object) -> None:
    call = _own_call(event_name)
    if call and call.tried and call.recheck:
        call.recheck()


def _before_send(event_name: str, request: Any, **_: object) -> Any:
    """Note the request. Returning a reply, or raising, stops botocore from sending it."""
    call = _own_call(event_name)
    if call is None:
        return None
    if call.hang_up:
        request.headers["Connection"] = "close"
    signature = request.headers.get("Authorization", "")
    text = signature.decode() if isinstance(signature, bytes) else signature
    # A multi-region signature has no region after its date.
    if scope := re.search(r"/\d{8}/([^/]+)/s3/aws4_request", text):
        call.region = scope[1]
    call.request, outcome, call.first_try = request, call.first_try, None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _note_doubt(
    event_name: str,
    exception: Exception | None,
    parsed_response: dict[str, Any] | None,
    response_dict: dict[str, Any] | None,
    **_: object,
) -> None:
    call = _own_call(event_name)
    if call is None:
        return
    call.tried = True
    call.replied = response_dict and response_dict["headers"]
    if parsed_response is None or response_dict is None:
        from botocore.exceptions import ConnectTimeoutError, EndpointConnectionError

        call.in_doubt |= not isinstance(exception, ConnectTimeoutError | EndpointConnectionError)
    elif "Error" in parsed_response:
        # An error can come inside a 200.
        status = parsed_response["ResponseMetadata"]["HTTPStatusCode"]
        refused = 300 <= status < 500 or status == 501
        throttled = str(parsed_response["Error"].get("Code")).startswith("SlowDown")
        call.in_doubt |= not (refused or throttled)


def _keep_page(
    event_name: str,
    response_dict: dict[str, Any],
    customized_response_dict: dict[str, Any],
    **_: object,
) -> None:
    """Keep a listing's raw XML for `ListingPage`, and give botocore an empty one to parse."""
    body = response_dict["body"]
    if (
        response_dict["status_code"] == 200
        and _own_call(event_name)
        and b"ListBucketResult" in body
    ):
        customized_response_dict["Page"] = body
        response_dict["body"] = b"<ListBucketResult/>"
