"""`S3Adapter`: the adapter contract on a prefix of a bucket."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, BinaryIO

from vfs_core import paths
from vfs_core._support.concurrency import all_in_parallel, outcome_of
from vfs_core.adapter import (
    PLAIN_WRITE,
    WHOLE_TREE,
    Adapter,
    Capability,
    Content,
    Origin,
    ScanOptions,
    Write,
    WriteOptions,
)
from vfs_core.adapters.s3 import (
    deletion,
    download,
    headers,
    listing,
    server_copy,
    signed_urls,
    trials,
    upload,
)
from vfs_core.adapters.s3.access import BucketAccess
from vfs_core.adapters.s3.bucket import Bucket, entry_of
from vfs_core.adapters.s3.connection import CONCURRENCY, Settings, connect
from vfs_core.entries import Attributes, Entry, Kind, Visibility
from vfs_core.errors import (
    AccessDeniedError,
    NotFoundError,
    UnsupportedError,
    VFSError,
)

_SHORT = 256 * 1024


class S3Adapter(Adapter):
    """The store for a bucket on Amazon S3 or a compatible server. It needs the `s3` extra.

    Opening makes no request to S3, so a missing bucket is a `ConfigError` at the first call.
    Settings and credentials that are not given are found as boto3 finds them.

    Args:
        bucket: The bucket's name.
        prefix: The directory in the bucket that becomes the root.
        endpoint_url: The server, such as `http://127.0.0.1:9000`.
        region: The bucket's region.
        profile: A profile in the AWS configuration files.
        access_key_id, secret_access_key, session_token: Fixed credentials.
        anonymous: Send no credentials, for a public bucket.
        client: A boto3 S3 client to use in place of the keyword arguments above. The adapter then
            cannot be pickled.
        requester_pays: Accept the charges of a Requester Pays bucket.
        server_side_encryption: `"AES256"`, `"aws:kms"` or `"aws:kms:dsse"`, for every write.
        kms_key_id: The KMS key for every write. An object that has a key keeps its own.

    Raises:
        ConfigError: An argument is not valid, or conflicts with another.
        MissingExtraError: The `s3` extra is not installed.
    """

    capabilities = frozenset(
        {
            "write",
            "conditional_write",
            "signed_url",
            "signed_upload",
            "attributes",
            "metadata",
            "remote",
            "implicit_directories",
        }
    )

    def __init__(
        self,
        bucket: str,
        prefix: str = "",
        *,
        endpoint_url: str | None = None,
        region: str | None = None,
        profile: str | None = None,
        access_key_id: str | None = None,
        secret_access_key: str | None = None,
        session_token: str | None = None,
        anonymous: bool = False,
        client: Any = None,
        requester_pays: bool = False,
        server_side_encryption: str | None = None,
        kms_key_id: str | None = None,
    ) -> None:
        settings = Settings(
            endpoint_url,
            region,
            profile,
            access_key_id,
            secret_access_key,
            session_token,
            anonymous,
        )
        options = headers.RequestOptions(requester_pays, server_side_encryption, kms_key_id)
        self._bucket = Bucket(connect(settings, client), bucket, prefix, options)
        self._access = BucketAccess(self._bucket)
        self.concurrency = self._bucket.connection.concurrency

    def __repr__(self) -> str:
        return f"S3Adapter({self._bucket.name!r}, {self._bucket.prefix.rstrip('/')!r})"

    def stat(self, path: str) -> Entry:
        if path and (reply := self._bucket.head(path)):
            entry = entry_of(path, reply)
            if (key := self._bucket.prefix + path) in self._bucket.server.rewritten:
                known = entry.size, entry.mtime, entry.version
                return headers.RewrittenEntry(path, *known, key, None, entry)
            return entry
        if self._bucket.is_directory(path):
            return Entry(path, "directory")
        raise NotFoundError(path=path)

    def list(self, path: str) -> Iterable[Entry]:
        one_level = ScanOptions(recursive=False)
        return tuple(listing.scan(self._bucket, path, one_level, show_reserved=True))

    def scan(self, path: str, options: ScanOptions = WHOLE_TREE) -> Iterator[Entry]:
        return listing.scan(self._bucket, path, options)

    def open(self, path: str) -> tuple[Entry, BinaryIO]:
        return download.open_reader(self._bucket, path)

    def read(self, path: str, offset: int = 0, length: int | None = None) -> tuple[Entry, bytes]:
        return download.read(self._bucket, path, offset, length)

    def write(self, path: str, content: Content, options: WriteOptions = PLAIN_WRITE) -> Entry:
        given = self._headers_for(path, options)
        return upload.Upload(self._bucket, path, options, given).write(content)

    def write_many(self, writes: Sequence[Write]) -> Sequence[Entry | VFSError]:
        # Too many long bodies at once would each be slow enough to time out on a narrow link.
        are_short = all(len(content) <= _SHORT for _, content, _ in writes)
        attempt = outcome_of(lambda write: self.write(*write))
        return all_in_parallel(attempt, writes, self.concurrency if are_short else CONCURRENCY)

    def _headers_for(self, path: str, options: WriteOptions) -> headers.Headers:
        self._bucket.file_key(path)
        return headers.for_write(options, path) | self._access.headers_for(path, options)

    def copy_from(
        self, origin: Origin, source: Entry, path: str, options: WriteOptions
    ) -> Entry | None:
        other = origin.adapter
        if not isinstance(other, S3Adapter):
            return None
        if not self._bucket.connection.has_same_identity(other._bucket.connection):
            return None
        source, given = source.at(origin.path), self._headers_for(path, options)
        return server_copy.copy(other._bucket, source, self._bucket, path, options, given)

    def delete(self, path: str, if_version: str | None = None) -> None:
        deletion.delete(self._bucket, path, if_version)

    def delete_many(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        return deletion.delete_many(self._bucket, entries)

    def make_directory(self, path: str, mode: int | None = None) -> None:
        listing.make_directory(self._bucket, path)

    def remove_directory(self, path: str) -> None:
        listing.remove_directory(self._bucket, path)

    def remove_directories(self, entries: Sequence[Entry]) -> Sequence[VFSError | None]:
        return listing.remove_directories(self._bucket, [entry.path for entry in entries])

    def supports(self, capability: Capability, path: str = "") -> bool:
        if capability == "visibility":
            return self._access.has_acls(path)
        if capability == "conditional_write":
            return self._enforces_conditions(path)
        if capability in ("signed_url", "signed_upload"):
            return signed_urls.can_sign(self._bucket)
        return capability in self.capabilities

    def _enforces_conditions(self, path: str) -> bool:
        # The root is asked about when a filesystem opens, which must not make a request.
        if path:
            with suppress(AccessDeniedError):  # The write will be refused too, and say why.
                trials.conditions(self._bucket, path)
        known = trials.known_conditions(self._bucket)
        return known is None or known.are_enforced

    def attributes(self, entry: Entry, with_acl: bool = True) -> Attributes:
        if entry.kind != "file":
            return Attributes(extras=())
        if not isinstance(entry, headers.ObjectEntry):
            reply = self._bucket.head(entry.path)
            if reply is None:
                raise NotFoundError(path=entry.path)
            entry = entry_of(entry.path, reply)
        stored = dict(self._bucket.with_tags(entry))
        if self._bucket.connection.service == "aws" and stored.get(headers.ENCRYPTION) == "AES256":
            del stored[headers.ENCRYPTION]  # Amazon gives every object at least this.
        visibility, grants = self._access.describe(entry.path) if with_acl else (None, ())
        return headers.attributes_in(stored, grants)._replace(visibility=visibility)

    def get_visibility(self, path: str) -> Visibility:
        return self._access.get(path)

    def set_visibility(self, path: str, visibility: Visibility) -> None:
        self._access.set(path, visibility)

    def is_public(self) -> bool:
        return self._access.is_public()

    def signed_url(self, path: str, expires_in: timedelta, disposition: str | None = None) -> str:
        return signed_urls.download_url(self._bucket, path, expires_in, disposition)

    def signed_upload(
        self, path: str, expires_in: timedelta, max_bytes: int, content_type: str
    ) -> tuple[str, dict[str, str]]:
        return signed_urls.upload_form(self._bucket, path, expires_in, max_bytes, content_type)

    def check_path(self, path: str, kind: Kind) -> None:
        if kind == "symlink":
            raise UnsupportedError("this store cannot hold a symbolic link", path=path)
        if kind == "directory":
            listing.checked_marker(self._bucket, path)
        else:
            self._bucket.key(path)

    def addresses(self, path: str) -> Sequence[str]:
        bucket = self._bucket
        root = f"s3:{bucket.connection.service}/{bucket.name}/{bucket.prefix}"
        return [paths.join(root.rstrip("/"), path)]

    def sweep(self, path: str) -> None:
        upload.abort_abandoned(self._bucket, path)
