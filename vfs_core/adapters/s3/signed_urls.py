"""Signed URLs and upload forms. Only the first for a bucket makes a request, to find its region."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta

from vfs_core.adapters.s3 import failures, hooks
from vfs_core.adapters.s3.bucket import MIB, Bucket
from vfs_core.errors import (
    AccessDeniedError,
    ConfigError,
    LimitError,
    NotFoundError,
    UnsupportedError,
)

_LONGEST = timedelta(days=7)
_LARGEST_POST = 5 * 1024 * MIB


def can_sign(bucket: Bucket) -> bool:
    from botocore import UNSIGNED

    return bucket.connection.client.meta.config.signature_version is not UNSIGNED


def download_url(bucket: Bucket, path: str, expires_in: timedelta, disposition: str | None) -> str:
    parameters = {"Bucket": bucket.name, "Key": bucket.file_key(path)}
    if disposition is not None:
        parameters["ResponseContentDisposition"] = disposition
    query = bucket.options.added_to(hooks.PRESIGN, {})
    with _signing(bucket, path, expires_in, query) as seconds:
        url: str = bucket.connection.client.generate_presigned_url(
            "get_object", parameters, seconds
        )
    return url


def upload_form(
    bucket: Bucket, path: str, expires_in: timedelta, max_bytes: int, content_type: str
) -> tuple[str, dict[str, str]]:
    if max_bytes > _LARGEST_POST:
        raise LimitError("a form can post at most 5 GiB to S3", path=path)
    fields = bucket.options.added_to("PutObject", {"Content-Type": content_type})
    conditions = [["content-length-range", 0, max_bytes], *({n: v} for n, v in fields.items())]
    with _signing(bucket, path, expires_in, {}) as seconds:
        form = bucket.connection.client.generate_presigned_post(
            bucket.name, bucket.file_key(path), fields, conditions, seconds
        )
    return form["url"], form["fields"]


@contextmanager
def _signing(
    bucket: Bucket, path: str, expires_in: timedelta, query: Mapping[str, str]
) -> Iterator[int]:
    """Have botocore sign for the bucket's region, and yield `expires_in` in seconds."""
    if not can_sign(bucket):
        raise UnsupportedError("signing a URL needs credentials", path=path)
    if not timedelta() < expires_in <= _LONGEST:
        raise ConfigError("expires_in must be over zero and at most 7 days", path=path)
    region = bucket.server.answer("region", lambda: _region_of(bucket, path))
    try:
        with hooks.S3Call(hooks.PRESIGN, headers=query, region=region):
            yield math.ceil(expires_in.total_seconds())
    except Exception as error:
        raise failures.translated(error, path) from None


def _region_of(bucket: Bucket, path: str) -> str:
    """Send a HEAD. After any redirect it is signed for the bucket's region, even if it fails."""
    head = hooks.S3Call("HeadObject")
    with suppress(NotFoundError, AccessDeniedError):
        bucket.on_file(head, path)
    return head.region
