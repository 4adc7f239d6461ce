"""AWS Signature Version 4 for a request to S3. A property test holds it equal to botocore's."""

from __future__ import annotations

import hmac
import time
from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING
from urllib.parse import quote

if TYPE_CHECKING:
    from botocore.credentials import ReadOnlyCredentials

PAYLOAD_HASH = "x-amz-content-sha256"


def query_string(parameters: Mapping[str, object]) -> str:
    """Encode `parameters` in the order and spelling that a signature needs."""
    return "&".join(f"{name}={quote(str(parameters[name]), '')}" for name in sorted(parameters))


def sign(
    method: str,
    path: str,
    query: str,
    headers: dict[str, str],
    credentials: ReadOnlyCredentials,
    region: str,
    now: int,
) -> None:
    """Add the date, any session token and the signature to `headers`.

    `path` and `query` are already encoded. `headers` has lower-case names, among them `host` and
    `PAYLOAD_HASH`.
    """
    stamp = headers["x-amz-date"] = _stamp(now)
    if credentials.token:
        headers["x-amz-security-token"] = credentials.token
    ordered = sorted(headers)
    names = ";".join(ordered)
    fields = "".join([f"{name}:{' '.join(headers[name].split())}\n" for name in ordered])
    request = f"{method}\n{path}\n{query}\n{fields}\n{names}\n{headers[PAYLOAD_HASH]}"
    scope = f"{stamp[:8]}/{region}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{sha256(request.encode()).hexdigest()}"
    # Unlike `hmac.digest`, this does not give up the GIL, which is slow to get back in a batch.
    signature = _signer(credentials.secret_key, scope).copy()
    signature.update(text.encode())
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={credentials.access_key}/{scope}, "
        f"SignedHeaders={names}, Signature={signature.hexdigest()}"
    )


@lru_cache(1)
def _stamp(now: int) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))


@lru_cache(64)
def _signer(secret: str, scope: str) -> hmac.HMAC:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return hmac.new(key, digestmod="sha256")
