"""Publishing an object, in one request or in parts, and cleaning up abandoned uploads."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from mmap import mmap
from typing import IO, Any

from vfs_core._support.concurrency import attempts, in_parallel
from vfs_core.adapter import Content, WriteOptions, chunks_of
from vfs_core.adapters.s3 import failures, folders, trials
from vfs_core.adapters.s3.bucket import (
    MIB,
    Bucket,
    Reply,
    entry_of,
    etag,
    header,
    server_time,
    version_of,
)
from vfs_core.adapters.s3.buffers import Buffers, PacedBuffers
from vfs_core.adapters.s3.headers import (
    ENCRYPTION,
    TOKEN,
    Headers,
    ObjectEntry,
    metadata_size,
    stored,
    without_rare_features,
)
from vfs_core.adapters.s3.hooks import S3Call
from vfs_core.entries import Entry, guess_content_type
from vfs_core.errors import (
    AccessDeniedError,
    AlreadyExistsError,
    ConfigError,
    ConflictError,
    IsDirectoryError,
    LimitError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    VFSError,
)

MAX_PARTS = 10_000
PART_SIZE = 8 * MIB
LARGEST_PUT = 5 * 1024 * MIB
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
            del self.headers[TOKEN]  # The user's metadata needs the room.
        self.condition: dict[str, str] = {}
        if options.if_version is not None:
            self.condition = {"IfMatch": etag(options.if_version, path)}
        if not options.overwrite:
            if self.condition:
                raise (AlreadyExistsError if bucket.head(path) else ConflictError)(path=path)
            self.condition = {"IfNoneMatch": "*"}
        self._needs_the_key, self._made_way = True, False
        if self.condition:
            self._adapt_condition()

    def _adapt_condition(self) -> None:
        """Spell the condition as this server reads it. Raise if it would not be enforced."""
        server, version = trials.conditions(self.bucket, self.path), self._options.if_version
        if fault := server.create_fault if version is None else server.replace_fault:
            raise UnsupportedError(f"cannot make a write conditional: {fault}", path=self.path)
        if version is not None:
            self.condition = {"IfMatch": etag(version, self.path, server.quote)}
            self._needs_the_key = server.needs_the_key

    def can_go_in_parts(self) -> bool:
        replacing = "IfMatch" in self.condition
        return not self.condition or trials.enforces_on_completion(
            self.bucket, self.path, replacing
        )

    def write(self, content: Content) -> Entry:
        if isinstance(content, bytes) and len(content) <= PART_SIZE:
            return self._put(content)
        buffers = PacedBuffers(_FEWEST_BUFFERS)
        parts = _parts(chunks_of(content), buffers, self._part_size)
        first, second = next(parts), next(parts, None)
        if second is None:
            return self._put(first[: first.tell()])
        if self.condition:
            self._check_condition()  # Fail before uploading, if the write would be refused.
        if not self.can_go_in_parts():
            return self._put_spooled(chain((first, second), parts), buffers)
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

    def _part_size(self, parts_done: int) -> int:
        doublings = parts_done // PARTS_OF_ONE_SIZE
        if doublings and trials.takes_unequal_parts(self.bucket, self.path):
            return PART_SIZE << doublings
        return PART_SIZE

    def _send_part(self, upload_id: str, number: int, part: mmap) -> tuple[str, int]:
        if number > MAX_PARTS:
            equal = len(part) == PART_SIZE
            where = "this server, which takes only parts of one size" if equal else "S3"
            raise LimitError(f"the file is too large for {where}", path=self.path)
        size = part.tell()
        part.seek(0)
        body = part if size == len(part) else part[:size]
        reply = self.bucket.on_file(
            "UploadPart", self.path, UploadId=upload_id, PartNumber=number, Body=body
        )
        return reply["ETag"], size

    def _put_spooled(self, parts: Iterable[mmap], buffers: Buffers) -> Entry:
        """Send a large file in one request, the only kind whose condition this server enforces."""
        from tempfile import TemporaryFile

        with _spooling(self.path):
            spool = TemporaryFile()  # noqa: SIM115
        with spool:
            for part in parts:
                if spool.tell() + part.tell() > LARGEST_PUT:
                    reason = "the server enforces this condition only on files of up to 5 GiB"
                    raise UnsupportedError(reason, path=self.path)
                with _spooling(self.path):
                    spool.write(part[: part.tell()])
                    spool.flush()
                buffers.give_back(part)
            return self._put(spool)

    def _put(self, body: bytes | IO[bytes]) -> Entry:
        size = len(body) if isinstance(body, bytes) else body.tell()
        for _ in attempts(_CONTENDED_SECONDS):
            try:
                return self.publish("PutObject", size, Body=body, ContentLength=size)
            except UnsupportedError as error:
                self._drop_rare_features(error)
            except ConflictError as error:
                # Amazon sends this code when a concurrent request interfered. It means retry.
                if failures.code_of(error) != "ConditionalRequestConflict":
                    raise
        raise StorageError("the key is too busy to write", path=self.path, retryable=True)

    def _drop_rare_features(self, error: UnsupportedError) -> None:
        """Prepare to try again without tags and the like. Raise `error` if there are none."""
        plainer = without_rare_features(self.headers)
        if plainer == self.headers or failures.code_of(error) != "NotImplemented":
            raise error
        self.headers = plainer

    def _begin_parts(self) -> Reply:
        while True:
            try:
                call = S3Call("CreateMultipartUpload", headers=self.headers)
                return self.bucket.on_file(call, self.path)
            except UnsupportedError as error:
                self._drop_rare_features(error)

    @contextmanager
    def in_parts(self) -> Iterator[str]:
        """Yield the id of a multipart upload, and abort it if the block raises."""
        reply = self._begin_parts()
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
        server, in_one = self.bucket.server, operation != "CompleteMultipartUpload"
        # Some servers accept If-Match when the key is missing.
        unsure = "IfMatch" in self.condition and not (
            server.is_amazon or (in_one and self._needs_the_key)
        )

        def recheck() -> None:
            server.note_reply(call.replied or {})
            folders.make_way(self.bucket, self.path)
            if unsure:
                self._check_condition()

        folders.require_no_file_above(self.bucket, self.path)
        if unsure:
            self._check_condition()
        if hasattr(parameters.get("Body"), "seek"):
            parameters["Body"].seek(0)
        call = S3Call(operation, recheck, self.headers if in_one else None)
        # The next write on a dropped connection would look as if its reply had been lost.
        call.hang_up = bool(self.condition) and server.may_drop_connections
        try:
            reply = self.bucket.on_file(call, self.path, **parameters, **self.condition)
        except IsDirectoryError:
            raise
        except VFSError as error:
            if call.in_doubt:
                return self._confirm_landed(error)
            refusal = self._refusal(error)
            if isinstance(refusal, AlreadyExistsError) and not self._made_way:
                self._made_way = folders.make_way(self.bucket, self.path)
                if self._made_way:
                    return self.publish(operation, size, **parameters)
            raise refusal from None
        version = version_of(reply.get("CopyObjectResult", reply))
        if not version:
            return self._confirm_landed(StorageError("the reply was incomplete", path=self.path))
        # The reply names the encryption that the bucket applied by default.
        applied = stored(reply["ResponseMetadata"]["HTTPHeaders"])
        encryption = {name: applied[name] for name in applied if name.startswith(ENCRYPTION)}
        mtime = server_time(reply) or int(time.time())
        server.note_write(self.bucket.key(self.path), version, mtime)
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
            if found and header(found, TOKEN) == self._token:
                return entry_of(self.path, found)
        if isinstance(error, StorageError):
            raise error
        # The write may have landed and then been replaced. Only `StorageError` allows for that.
        reason = f"a reply was lost, so the write may or may not have landed ({error.reason})"
        raise StorageError(reason, path=self.path) from None


@contextmanager
def _spooling(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = f"the upload could not be held in a temporary file ({error.strerror})"
        raise StorageError(reason, path=path) from None


def _parts(
    chunks: Iterable[bytes], buffers: Buffers, size_after: Callable[[int], int]
) -> Iterator[mmap]:
    """Copy `chunks` into part buffers, and yield at least one. `tell()` gives each one's size."""
    part, done = buffers.take(size_after(0)), 0
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest:
            if part.tell() == len(part):
                yield part
                done += 1
                part = buffers.take(size_after(done))
            rest = rest[part.write(rest[: len(part) - part.tell()]) :]
    yield part


def abort_abandoned(bucket: Bucket, path: str) -> None:
    """Abort the multipart uploads below `path` that have been idle for a day."""
    prefix = bucket.directory_key(path)
    with suppress(AccessDeniedError, UnsupportedError):
        pages = list(_pages(bucket, path, "ListMultipartUploads", Prefix=prefix))
        # MinIO treats the prefix as an exact key, and a proxy may hide that it is MinIO.
        if not bucket.server.is_amazon and not any(page.get("Uploads") for page in pages):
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
