"""The body of a download, which goes on from where it was if its connection is cut."""

from __future__ import annotations

from typing import Any

from vfs_core.adapters.s3 import failures
from vfs_core.adapters.s3.bucket import MIB, Bucket, Reply, etag, version_of
from vfs_core.entries import Entry
from vfs_core.errors import ConflictError, NotFoundError, StorageError

_RESUMES = 4


class Range:
    """Consecutive bytes of one version, from one request, or more if the connection is cut."""

    def __init__(self, bucket: Bucket, entry: Entry, start: int, end: int) -> None:
        self._bucket = bucket
        self._entry = entry
        self._body: Any = None
        self._cuts = 0
        self.position = start
        self.end = end

    def take(self, reply: Reply) -> None:
        self._body = reply["Body"]
        given = reply.get("ContentRange") or "bytes 0-"
        if version_of(reply) != self._entry.version:
            self.close()
            raise ConflictError(path=self._entry.path)
        if not given.startswith(f"bytes {self.position}-"):
            self.close()
            raise StorageError("the server ignored the range asked for", path=self._entry.path)

    def read(self, size: int) -> bytes:
        """`size` bytes, or all that are left."""
        size = min(size, self.end - self.position)
        parts: list[bytes] = []
        # The reply for an empty object is read too, or its connection would be lost.
        while size > 0 or (self.end == 0 and self._body is not None and not parts):
            if self._body is None:
                self._request()
            try:
                # Reading to the end frees the connection, and has any checksum verified.
                part = self._body.read(size)
                if self.position + len(part) == self.end:
                    self._body.read(1)
                elif not part:
                    raise ConnectionError
            except Exception as error:
                self.close()
                failure = failures.translated(error, self._entry.path)
                self._cuts += 1
                if self._cuts > _RESUMES or not getattr(failure, "retryable", False):
                    raise failure from None
            else:
                parts.append(part)
                size -= len(part)
                self.position += len(part)
        if self.position >= self.end:
            self.close()
        return b"".join(parts)

    def head(self) -> bytes:
        """The first bytes, and then hang up: MinIO keeps writers waiting while a reply is open."""
        try:
            return self.read(MIB)
        finally:
            self.close()

    def _request(self) -> None:
        path = self._entry.path
        try:
            reply = self._bucket.on_file(
                "GetObject",
                path,
                Range=f"bytes={self.position}-{self.end - 1}",
                IfMatch=etag(self._entry.version, path),
            )
        except NotFoundError:
            raise ConflictError("deleted while it was being read", path=path) from None
        except StorageError as error:
            if failures.code_of(error) == "InvalidRange":
                raise ConflictError(path=path) from None
            raise
        self.take(reply)

    def close(self) -> None:
        if self._body is not None:
            self._body.close()
            self._body = None
