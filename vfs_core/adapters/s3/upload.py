"""Publishing an object, in one request or in parts, and cleaning up abandoned uploads."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from mmap import mmap
from typing import Any

from vfs_core._support.concurrency import attempts, in_parallel
from vfs_core.adapter import Content, WriteOptions, chunks_of
from vfs_core.adapters.s3 import failures
from vfs_core.adapters.s3.bucket import MIB, Bucket, Reply, entry_of, etag, server_time, version_of
from vfs_core.adapters.s3.buffers import Buffers, PacedBuffers
from vfs_core.adapters.s3.headers import (
    ENCRYPTION,
    TOKEN,
    Headers,
    ObjectEntry,
    metadata_size,
    stored,
)
from vfs_core.adapters.s3.hooks import S3Call
from vfs_core.entries import Entry, guess_content_type
from vfs_core.errors import (
    AccessDeniedError,
    AlreadyExistsError,
    ConfigError,
    ConflictError,
    LimitError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    VFSError,
)

MAX_PARTS = 10_000
PART_SIZE = 8 * MIB
#: The part size doubles after this many parts, so that a stream of unknown length fits.
PARTS_OF_ONE_SIZE = 1000
_FEWEST_BUFFERS, _MOST_AT_ONCE = 4, 8
_MOST_METADATA = 2048
_CONTENDED_SECONDS = 5
_ABANDONED_SECONDS = 24 * 3600


class Upload:
    """One write. Its object gets a random token, to tell after a lost reply whether it landed."""

    def __init__(self, bucket: Bucket, path: str, options: WriteOptions, given: Headers) -> None:
        """`given` holds the object's headers. A `content_type` in `options` replaces theirs."""
        bucket.file_key(path)
        content_type = options.content_type or given.get("content-type") or guess_content_type(path)
        if options.content_type and not (content_type.isascii() and content_type.isprintable()):
            raise ConfigError("content_type must be one line of printable ASCII", path=path)
        self.bucket = bucket
        self.path = path
        self._options = options
        self._token = os.urandom(16).hex()
        self.headers = given | {"content-type": content_type.strip(), TOKEN: self._token}
        if metadata_size(self.headers) > _MOST_METADATA:
            del self.headers[TOKEN]  # Better an unknown outcome than metadata that does not fit.
        self.condition: dict[str, str] = {}
        if options.if_version is not None:
            self.condition = {"IfMatch": etag(options.if_version, path)}
        if not options.overwrite:
            if self.condition:
                raise (AlreadyExistsError if bucket.head(path) else ConflictError)(path=path)
            self.condition = {"IfNoneMatch": "*"}

    def write(self, content: Content) -> Entry:
        if isinstance(content, bytes) and len(content) <= PART_SIZE:
            return self._put(content)
        buffers = PacedBuffers(_FEWEST_BUFFERS)
        parts = _parts(chunks_of(content), buffers)
        first, second = next(parts), next(parts, None)
        if second is None:
            return self._put(first[: first.tell()])
        if self.condition:
            self._check_condition()  # Fail before uploading, if the write would be refused.
        with self.in_parts() as upload_id:

            def send(item: tuple[int, mmap]) -> tuple[str, int]:
                number, part = item
                try:
                    return self._send_part(upload_id, number, part)
                finally:
                    buffers.give_back(part)

            numbered = enumerate(chain((first, second), parts), 1)
            sent = list(in_parallel(send, numbered, _MOST_AT_ONCE))
            return self.complete(upload_id, [tag for tag, _ in sent], sum(size for _, size in sent))

    def _send_part(self, upload_id: str, number: int, part: mmap) -> tuple[str, int]:
        if number > MAX_PARTS:
            raise LimitError("the file is too large for S3", path=self.path)
        size = part.tell()
        part.seek(0)
        body = part if size == len(part) else part[:size]
        reply = self.bucket.on_file(
            "UploadPart", self.path, UploadId=upload_id, PartNumber=number, Body=body
        )
        return reply["ETag"], size

    def _put(self, data: bytes) -> Entry:
        for _ in attempts(_CONTENDED_SECONDS):
            try:
                return self.publish("PutObject", len(data), Body=data, ContentLength=len(data))
            except ConflictError as error:
                # Amazon sends this code when a concurrent request interfered. It means retry.
                if failures.code_of(error) != "ConditionalRequestConflict":
                    raise
        raise StorageError("the key is too busy to write", path=self.path, retryable=True)

    @contextmanager
    def in_parts(self) -> Iterator[str]:
        """Yield the id of a multipart upload, and abort it if the block raises."""
        reply = self.bucket.on_file(
            S3Call("CreateMultipartUpload", headers=self.headers), self.path
        )
        try:
            yield reply["UploadId"]
        except BaseException:
            with suppress(VFSError):  # If this fails, `sweep` aborts it later.
                self.bucket.on_file("AbortMultipartUpload", self.path, UploadId=reply["UploadId"])
            raise

    def complete(self, upload_id: str, tags: Iterable[str], size: int) -> Entry:
        parts = [{"PartNumber": number, "ETag": tag} for number, tag in enumerate(tags, 1)]
        return self.publish(
            "CompleteMultipartUpload", size, UploadId=upload_id, MultipartUpload={"Parts": parts}
        )

    def publish(self, operation: str, size: int, **parameters: Any) -> Entry:
        """Send the request that makes the object visible, with the write's condition."""
        # Servers other than Amazon's may ignore If-Match, or accept it when the key is missing.
        unsure = "IfMatch" in self.condition and not self.bucket.connection.is_amazon
        if unsure:
            self._check_condition()
        call = S3Call(operation, self._check_condition if unsure else None)
        if operation != "CompleteMultipartUpload":
            call.headers = self.headers
        # MinIO silently drops the connection after a refusal. The next write on that connection
        # would look as if its reply had been lost.
        call.hang_up = bool(self.condition) and self.bucket.connection.may_be_minio
        try:
            reply = self.bucket.on_file(call, self.path, **parameters, **self.condition)
        except VFSError as error:
            if call.in_doubt:
                return self._confirm_landed(error)
            raise self._refusal(error) from None
        version = version_of(reply.get("CopyObjectResult", reply))
        if not version:
            return self._confirm_landed(StorageError("the reply was incomplete", path=self.path))
        # The reply names the encryption that the bucket applied by default.
        applied = stored(reply["ResponseMetadata"]["HTTPHeaders"])
        encryption = {name: applied[name] for name in applied if name.startswith(ENCRYPTION)}
        mtime = server_time(reply) or int(time.time())
        return ObjectEntry(self.path, size, mtime, version, stored(self.headers) | encryption)

    def _check_condition(self) -> None:
        found = self.bucket.head(self.path)
        if not self._options.overwrite:
            if found is not None:
                raise AlreadyExistsError(path=self.path)
        elif found is None or version_of(found) != self._options.if_version:
            raise ConflictError(path=self.path)

    def _refusal(self, error: VFSError) -> VFSError:
        if "IfMatch" in self.condition and isinstance(error, NotFoundError):
            return ConflictError(path=self.path)
        if "IfNoneMatch" in self.condition and isinstance(error, ConflictError):
            contended = failures.code_of(error) == "ConditionalRequestConflict"
            if not contended or self.bucket.head(self.path):
                return AlreadyExistsError(path=self.path)
        return error

    def _confirm_landed(self, error: VFSError) -> Entry:
        """Return the object's entry if it has this write's token. Otherwise raise."""
        with suppress(VFSError):
            found = self.bucket.head(self.path)
            if found and self._token in found.get("Metadata", {}).values():
                return entry_of(self.path, found)
        if isinstance(error, StorageError):
            raise error
        # The write may have landed and then been replaced. Only `StorageError` allows for that.
        reason = f"a reply was lost, so the write may or may not have landed ({error.reason})"
        raise StorageError(reason, path=self.path) from None


def _part_size(parts_done: int) -> int:
    return PART_SIZE << (parts_done // PARTS_OF_ONE_SIZE)


def _parts(chunks: Iterable[bytes], buffers: Buffers) -> Iterator[mmap]:
    """Copy `chunks` into part buffers, and yield at least one. `tell()` gives each one's size."""
    part, done = buffers.take(_part_size(0)), 0
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest:
            if part.tell() == len(part):
                yield part
                done += 1
                part = buffers.take(_part_size(done))
            rest = rest[part.write(rest[: len(part) - part.tell()]) :]
    yield part


def abort_abandoned(bucket: Bucket, path: str) -> None:
    """Abort the multipart uploads below `path` that have been idle for a day."""
    prefix = bucket.directory_key(path)
    with suppress(AccessDeniedError, UnsupportedError):
        pages = list(_pages(bucket, path, "ListMultipartUploads", Prefix=prefix))
        if bucket.connection.is_minio:  # MinIO treats the prefix as an exact key.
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
