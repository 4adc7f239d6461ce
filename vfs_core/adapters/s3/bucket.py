"""`Bucket`, which maps paths to keys and sends requests, and the parsing of its replies."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote_plus

from vfs_core import paths
from vfs_core.adapters.s3 import failures
from vfs_core.adapters.s3.connection import Connection
from vfs_core.adapters.s3.headers import (
    TAG_COUNT,
    Headers,
    ObjectEntry,
    RequestOptions,
    encoded_tags,
    stored,
)
from vfs_core.adapters.s3.hooks import S3Call
from vfs_core.adapters.s3.server import Server, server_of
from vfs_core.errors import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    InvalidPathError,
    IsDirectoryError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    VFSError,
)

Reply: TypeAlias = dict[str, Any]

MIB = 1 << 20
MAX_KEY_BYTES = 1024
PAGE_SIZE = 1000
#: SeaweedFS takes a backslash for a slash, and leaves these directories out of listings.
_MISREAD_WITH_FOLDERS = re.compile(r"\\|(^|/)\.uploads/|\.versions/")


class Bucket:
    def __init__(
        self, connection: Connection, name: str, prefix: str, options: RequestOptions
    ) -> None:
        self.connection = connection
        self.name = checked_name(name)
        self.prefix = checked_prefix(prefix)
        self.options = options
        self.server = server_of(connection, self.name)
        #: For each recent long listing, the `StartAfter` of each page that would repeat it.
        self.page_starts: dict[Hashable, list[str]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Bucket, (self.connection, self.name, self.prefix, self.options)

    def key(self, path: str) -> str:
        key = self.prefix + path
        try:
            size = len(key.encode())
        except UnicodeEncodeError:
            raise InvalidPathError("S3 takes only names that are valid UTF-8", path=path) from None
        if size > MAX_KEY_BYTES:
            reason = f"with the prefix, the path is over S3's limit of {MAX_KEY_BYTES:,} bytes"
            raise InvalidPathError(reason, path=path)
        if _MISREAD_WITH_FOLDERS.search(path) and self._keeps_folders(path):
            reason = "the server cannot hold a backslash, or a folder '.uploads' or '*.versions'"
            raise InvalidPathError(reason, path=path)
        return key

    def _keeps_folders(self, path: str) -> bool:
        self.server.identify(lambda: self.page(path, self.prefix, MaxKeys=1))
        return self.server.keeps_folders

    def file_key(self, path: str) -> str:
        if not path:
            raise IsDirectoryError(path=path)
        return self.key(path)

    def directory_key(self, path: str) -> str:
        """Return the prefix of every key below a directory, which is also its marker's key."""
        return self.key(path) + "/" if path else self.prefix

    def send(self, call: str | S3Call, path: str, **parameters: Any) -> Reply:
        """Send a request for this bucket. `path` is used only in errors."""
        call = S3Call(call) if isinstance(call, str) else call
        call.headers = self.options.added_to(call.operation, call.headers or {})
        try:
            reply = self.connection.send(call, self.name, parameters)
        except Exception as error:
            self._note_server(getattr(error, "response", None) or {})
            raise failures.translated(error, path) from None
        self._note_server(reply)
        return reply

    def _note_server(self, reply: Reply) -> None:
        self.server.note_reply(reply.get("ResponseMetadata", {}).get("HTTPHeaders", {}))

    def on_file(self, call: str | S3Call, path: str, **parameters: Any) -> Reply:
        return self.send(call, path, Key=self.file_key(path), **parameters)

    def fetch(self, call: str | S3Call, path: str, **parameters: Any) -> Reply | None:
        """As `on_file`, but return `None` for a missing object."""
        try:
            return self.on_file(call, path, **parameters)
        except NotFoundError:
            return None
        except AccessDeniedError:
            # S3 answers 403 for a missing key if the user may list only a prefix of the bucket.
            if self.listed(path) is None:
                return None
            raise

    def listed(self, path: str) -> Row | None:
        key = self.key(path)
        return next((row for row in self.first_keys(path, key, 1) if row.key == key), None)

    def get(self, path: str, **parameters: Any) -> Reply | None:
        reply = self.fetch("GetObject", path, **parameters)
        # A server that keeps folders answers a GET of one with an empty file, but not a HEAD.
        if (
            reply is not None
            and header(reply, "content-length") == "0"
            and (self.server.keeps_folders or not version_of(reply))
            and self.head(path) is None
        ):
            reply["Body"].close()
            return None
        return reply

    def entry_at(self, key: str) -> ObjectEntry | None:
        """Return what `stat` would give for a listed file, or `None` if it has gone."""
        path = key[len(self.prefix) :]
        reply = self.head(path)
        return entry_of(path, reply) if reply else None

    def head(self, path: str, call: S3Call | None = None) -> Reply | None:
        try:
            return self.fetch(call or "HeadObject", path)
        except StorageError as error:
            # A HEAD reply has no body, so use a GET to raise the cause, such as an expired token.
            if failures.code_of(error) == "400":
                self.on_file("GetObject", path, Range="bytes=0-0")["Body"].close()
            raise

    def with_tags(self, entry: ObjectEntry) -> Headers:
        """Return the entry's headers, with its tags if it has any and they may be read."""
        if entry.stored.get(TAG_COUNT, "0") == "0":
            return entry.stored
        try:
            found = self.on_file("GetObjectTagging", entry.path).get("TagSet", ())
        except (AccessDeniedError, UnsupportedError):
            return entry.stored
        return entry.stored | encoded_tags((tag["Key"], tag["Value"]) for tag in found)

    def page(self, path: str, prefix: str, **parameters: Any) -> ListingPage:
        reply = self.send("ListObjectsV2", path, Prefix=prefix, EncodingType="url", **parameters)
        return ListingPage(reply.get("Page", b""), path, self.server)

    def first_keys(self, path: str, prefix: str, count: int) -> list[Row]:
        if len(prefix.encode()) > MAX_KEY_BYTES:
            return []
        page = self.page(path, prefix, MaxKeys=count)
        rows = page.rows()
        if len(rows) < count and self.server.keeps_folders:
            page = self.page(path, prefix)  # Emptied folders use up a small page.
            rows = page.rows()
        # A page can be short, even empty, among the delete markers of a versioned bucket.
        while page.next_token and len(rows) < count:
            page = self.page(path, prefix, ContinuationToken=page.next_token)
            rows += page.rows()
        return rows[:count]

    def is_directory(self, path: str) -> bool:
        return not path or bool(self.first_keys(path, self.directory_key(path), 1))

    def no_file(self, path: str) -> VFSError:
        """Return the error for a path that has no object."""
        return (IsDirectoryError if self.is_directory(path) else NotFoundError)(path=path)


class Row(NamedTuple):
    """One key in a listing. A common prefix has no version."""

    key: str
    size: int = 0
    mtime: float | None = None
    version: str = ""


class ListingPage:
    """A listing page. `next_token` is read first, so the next fetch can overlap the parsing."""

    def __init__(self, body: bytes, path: str, server: Server) -> None:
        from html import unescape

        self._body = body
        self._path = path
        self._server = server
        self.next_token: str | None = None
        if b"<IsTruncated>true<" in body:
            token = re.search(b"<NextContinuationToken>([^<]+)<", body)
            if token is None:
                raise self._malformed()
            self.next_token = unescape(token[1].decode(errors="replace"))

    @property
    def capacity(self) -> int:
        """The most rows that this page could have held."""
        limit = re.search(b"<MaxKeys>([1-9][0-9]*)<", self._body)
        return min(int(limit[1]), PAGE_SIZE) if limit else PAGE_SIZE

    def _malformed(self) -> StorageError:
        return StorageError("the server's reply is not an S3 listing", path=self._path)

    def rows(self) -> list[Row]:
        try:
            return sorted(self._parse())
        except (SyntaxError, ValueError):
            raise self._malformed() from None

    def _parse(self) -> list[Row]:
        from xml.etree.ElementTree import fromstring

        root = fromstring(self._body)
        space = root.tag.removesuffix("ListBucketResult")
        truncated = root.findtext(space + "IsTruncated") == "true"
        if space == root.tag or truncated != bool(self.next_token):
            raise self._malformed()
        key, size, time, etag = (space + tag for tag in ("Key", "Size", "LastModified", "ETag"))
        decode: Callable[[str], str] = (
            unquote_plus if root.findtext(space + "EncodingType") == "url" else str
        )
        rows = [
            Row(
                decode(item.findtext(key, "")),
                int(item.findtext(size, "0")),
                _seconds(item.findtext(time, "")[:19]),
                item.findtext(etag, "").strip('"'),
            )
            for item in root.findall(space + "Contents")
        ]
        if rows != sorted(rows):
            self._server.note_keys_out_of_order()
        for item in root.findall(space + "CommonPrefixes"):
            rows += (Row(decode(prefix.text or "")) for prefix in item)
        return rows


@lru_cache(1024)
def _seconds(stamp: str) -> float | None:
    """Parse a listing's timestamp, cut to whole seconds so that it matches a HEAD's."""
    return datetime.fromisoformat(stamp + "Z").timestamp() if stamp else None


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]{1,255}", name, re.ASCII):
        raise ConfigError("a bucket's name holds only letters, digits and '._-'")
    if name.endswith("--x-s3"):
        raise ConfigError("directory buckets are not supported: they do not list in order")
    return name


def checked_prefix(prefix: object) -> str:
    if isinstance(prefix, str):
        prefix = prefix.strip("/")
        with suppress(InvalidPathError, UnicodeEncodeError):
            # Refuse rather than normalise, which would open different keys from those named.
            if paths.normalize(prefix) == prefix and len(prefix.encode()) < MAX_KEY_BYTES - 1:
                return prefix and prefix + "/"
    raise ConfigError("the prefix must be a plain path that fits a key: no '//', '..' or '.vfs'")


def is_valid_name(name: str) -> bool:
    """Whether this `/`-separated part of a key can be a name in a path."""
    return name not in ("", ".", "..") and "\0" not in name


def header(reply: Reply, name: str) -> str:
    return str(reply.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get(name, ""))


def server_time(reply: Reply) -> float | None:
    return _http_time(header(reply, "date"))


@lru_cache(1024)
def _http_time(stamp: str) -> float | None:
    from email.utils import parsedate_to_datetime

    from botocore.utils import parse_timestamp

    try:
        is_usual = stamp.endswith(" GMT")  # botocore's parser takes any form, but is slow.
        return (parsedate_to_datetime if is_usual else parse_timestamp)(stamp).timestamp()
    except ValueError:
        return None


def version_of(reply: Reply) -> str:
    return str(reply.get("ETag", "")).strip('"')


def etag(version: str, path: str, quote: str = '"') -> str:
    """Quote `version` for If-Match. Refuse `*` or a list, which would match other versions."""
    if not re.fullmatch(r"[\w.:+/=-]{1,200}", version, re.ASCII):
        raise ConflictError(path=path)
    return quote + version + quote


def entry_of(path: str, reply: Reply) -> ObjectEntry:
    """Build an entry from the reply to a HEAD or a GET."""
    sent = reply["ResponseMetadata"]["HTTPHeaders"]
    whole = sent.get("content-range", "").rpartition("/")[2] or str(sent.get("content-length"))
    if not whole.isdecimal():
        raise StorageError("the server did not give the file's size", path=path)
    mtime = _http_time(sent.get("last-modified", ""))
    return ObjectEntry(path, int(whole), mtime, version_of(reply), stored(sent))
