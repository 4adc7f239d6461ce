"""Server-side copies of an object within one service."""

from __future__ import annotations

from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import WriteOptions
from vfs_core.adapters.s3 import download, headers
from vfs_core.adapters.s3.bucket import MIB, Bucket, entry_of, etag
from vfs_core.adapters.s3.headers import Headers, ObjectEntry
from vfs_core.adapters.s3.upload import MAX_PARTS, Upload
from vfs_core.entries import Entry
from vfs_core.errors import (
    AccessDeniedError,
    ConflictError,
    NotFoundError,
    UnsupportedError,
    VFSError,
)

PART_SIZE = 128 * MIB
#: Up to this size, a GET and a PUT replace a conditional copy's four requests in one filesystem.
SMALL_COPY = 64 * 1024
_PARTS_AT_ONCE = 16
_SOURCE_ERRORS = (AccessDeniedError, ConflictError, NotFoundError, UnsupportedError)


def copy(
    origin: Bucket, source: Entry, bucket: Bucket, path: str, options: WriteOptions, given: Headers
) -> Entry | None:
    """Copy the file `source` in `origin` to `path` in `bucket`, with the headers `given`.

    Return `None`, with nothing done, if the source cannot be copied. The caller then reads it
    through its own views, which raises the right error with the right path.
    """
    with_bytes = options.is_conditional and origin is bucket and source.size <= SMALL_COPY
    found, data = _fetch_source(origin, source, with_bytes)
    if found is None or source.version not in ("", found.version):
        return None
    if options.extras is None:
        kept = headers.for_copy(origin.with_tags(found), origin.name == bucket.name)
    else:
        kept = {name: value for name, value in found.stored.items() if name == "content-type"}
    size = found.size
    upload = Upload(bucket, path, options, kept | given)
    if size == len(data):
        return upload.write(data)
    pinned = {
        "CopySource": {"Bucket": origin.name, "Key": origin.key(source.path)},
        "CopySourceIfMatch": etag(found.version, path),
    }
    # Many servers ignore a condition on CopyObject's destination, but honour it when a multipart
    # upload is completed. So a conditional copy goes in parts.
    if size <= PART_SIZE and not options.is_conditional:
        # Servers without tags refuse the directive, so it is sent only if there are any.
        if {headers.TAGS, headers.TAG_COUNT} & {*found.stored, *given}:
            pinned["TaggingDirective"] = "REPLACE"
        try:
            return upload.publish("CopyObject", size, MetadataDirective="REPLACE", **pinned)
        except _SOURCE_ERRORS:
            return None

    if not upload.can_go_in_parts():
        return None
    part_size = max(PART_SIZE, -(-size // MAX_PARTS))
    parts = None
    try:
        with upload.in_parts() as upload_id:

            def copy_part(start: int) -> str:
                # Amazon refuses a range of a small source.
                span = f"bytes={start}-{min(start + part_size, size) - 1}"
                reply = bucket.on_file(
                    "UploadPartCopy",
                    path,
                    UploadId=upload_id,
                    PartNumber=start // part_size + 1,
                    **pinned,
                    **({"CopySourceRange": span} if size > part_size else {}),
                )
                return str(reply["CopyPartResult"]["ETag"])

            copied = list(in_parallel(copy_part, range(0, size, part_size), _PARTS_AT_ONCE))
            # A server that ignores the source's condition could have mixed two versions.
            is_sure = len(copied) == 1 or bucket.server.is_amazon
            if not is_sure and _fetch_source(origin, source, with_bytes=False)[0] != found:
                raise ConflictError(path=path)
            parts = copied
            return upload.complete(upload_id, parts, size)
    except _SOURCE_ERRORS:
        if parts is not None:
            raise
        return None


def _fetch_source(
    origin: Bucket, source: Entry, with_bytes: bool
) -> tuple[ObjectEntry | None, bytes]:
    try:
        if with_bytes:
            return download.read_small(origin, source.path) or (None, b"")
        reply = origin.head(source.path)
        return entry_of(source.path, reply) if reply else None, b""
    except VFSError:
        return None, b""
