"""Removing the multipart uploads that crashed writers left, which S3 would bill for ever."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from vfs_core.adapters.s3 import failures
from vfs_core.adapters.s3.bucket import Bucket, Reply, server_time
from vfs_core.errors import AccessDeniedError, StorageError, UnsupportedError

_ABANDONED_SECONDS = 24 * 3600


def abort_abandoned(bucket: Bucket, path: str) -> None:
    """Abort the multipart uploads below `path` that have shown no life for a day."""
    prefix = bucket.directory_key(path)
    with suppress(AccessDeniedError, UnsupportedError):
        pages = list(_pages(bucket, path, "ListMultipartUploads", Prefix=prefix))
        if bucket.connection.is_minio:  # It takes a prefix as one whole key.
            pages = list(_pages(bucket, path, "ListMultipartUploads"))
        for page in pages:
            is_old = _older_than_a_day(page)
            for upload in page.get("Uploads", ()):
                if upload["Key"].startswith(prefix) and is_old(upload["Initiated"]):
                    _abort_if_idle(bucket, path, is_old, upload)


def _older_than_a_day(reply: Reply) -> Callable[[Any], bool]:
    now = server_time(reply)  # This machine's clock may be wrong.
    return lambda moment: now is not None and now - moment.timestamp() > _ABANDONED_SECONDS


def _abort_if_idle(bucket: Bucket, path: str, is_old: Callable[[Any], bool], upload: Reply) -> None:
    named = {"Key": upload["Key"], "UploadId": upload["UploadId"]}
    try:
        pages = _pages(bucket, path, "ListParts", **named)
        if all(is_old(part["LastModified"]) for page in pages for part in page.get("Parts", ())):
            bucket.send("AbortMultipartUpload", path, **named)
    except StorageError as error:
        if failures.code_of(error) != "NoSuchUpload":
            raise


def _pages(bucket: Bucket, path: str, operation: str, **parameters: Any) -> Iterator[Reply]:
    while True:
        page = bucket.send(operation, path, **parameters)
        yield page
        markers = {name[4:]: page[name] for name in page if name.startswith("Next") and page[name]}
        if not page.get("IsTruncated") or not markers:
            return
        parameters |= markers
