"""An object's `Attributes`, to and from the HTTP headers that S3 keeps them in.

A file's mode, time and group are user metadata with rclone's names and formats, so that either
program can restore what the other uploaded.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, quote, urlencode

from vfs_core import metadata
from vfs_core.adapter import WriteOptions
from vfs_core.entries import OWN_EXTRA, Attributes, Entry, Extras, mode_without_acl
from vfs_core.errors import ConfigError, ConflictError, UnsupportedError, VFSError

#: By lower-case name.
Headers: TypeAlias = dict[str, str]

TOKEN = "x-amz-meta-vfs-write"
TAGS, TAG_COUNT = "x-amz-tagging", "x-amz-tagging-count"
ENCRYPTION = "x-amz-server-side-encryption"
KMS_KEY = ENCRYPTION + "-aws-kms-key-id"
STORAGE_CLASS = "x-amz-storage-class"
_META = "x-amz-meta-"
_MODE, _MTIME, _GROUP = (_META + name for name in ("mode", "mtime", "gid"))
_REDIRECT = "x-amz-website-redirect-location"
_STORED = (*map(str.lower, metadata.HEADERS), _REDIRECT)
_HEADER_OF = {f"header:{name}": name for name in _STORED} | {
    OWN_EXTRA + "storage-class": STORAGE_CLASS,
    OWN_EXTRA + "encryption": ENCRYPTION,
    OWN_EXTRA + "kms-key": KMS_KEY,
    OWN_EXTRA + "bucket-key": ENCRYPTION + "-bucket-key-enabled",
}
_EXTRA_OF = {header: extra for extra, header in _HEADER_OF.items()}
_CREATING = ("PutObject", "CopyObject", "CreateMultipartUpload")
_REGULAR_FILE = 0o100000
_BILLION = 10**9


class ObjectEntry(Entry):
    """The entry of an object whose headers are known, from a GET, a HEAD or a write."""

    __slots__ = ("stored",)

    def __init__(
        self, path: str, size: int, mtime: float | None, version: str, stored: Headers
    ) -> None:
        super().__init__(path, "file", size, mtime, version, None, stored.get("content-type"))
        self.stored = stored

    @property
    def extras(self) -> Extras:
        return metadata.only(attributes_in(self.stored).extras)

    def at(self, path: str) -> Entry:
        return ObjectEntry(path, self._size, self._mtime, self._version, self.stored)


class ListedEntry(Entry):
    """A file in a listing, which has no headers. They are fetched on first use."""

    __slots__ = ("_found", "_key", "_look_up")

    def __init__(
        self,
        path: str,
        size: int,
        mtime: float | None,
        version: str,
        key: str,
        look_up: Callable[[str], Entry | None] | None,
        found: Entry | None = None,
    ) -> None:
        super().__init__(path, "file", size, mtime, version)
        self._key = key
        self._look_up = look_up
        self._found = found

    def _in_full(self) -> Entry | None:
        if self._found is None and self._look_up is not None:
            try:
                self._found = self._look_up(self._key)
            except VFSError as error:
                error.path = self._path
                raise
        return self._found

    @property
    def content_type(self) -> str | None:
        found = self._in_full()
        return None if found is None else found.content_type

    @property
    def extras(self) -> Extras:
        found = self._in_full()
        if found is None and self._look_up is None:
            raise UnsupportedError("a pickled entry cannot fetch its metadata", path=self._path)
        if found is None or found.version != self._version:
            raise ConflictError("the file has changed since it was listed", path=self._path)
        return found.extras

    def at(self, path: str) -> Entry:
        known = self._size, self._mtime, self._version
        return type(self)(path, *known, self._key, self._look_up, self._found)

    def __reduce__(self) -> tuple[Any, ...]:
        # The lookup stays behind, since it holds the bucket's credentials.
        found = self._found and self._found.at(self._path)
        return ListedEntry, (self._path, self._size, self._mtime, self._version, "", None, found)


class RewrittenEntry(ListedEntry):
    """A file whose headers may have changed without its ETag or its time doing so."""

    __slots__ = ()

    @property
    def stamp(self) -> str:
        return ""


@dataclass(frozen=True)
class RequestOptions:
    """The adapter's options that become headers."""

    requester_pays: bool = False
    server_side_encryption: str | None = None
    kms_key_id: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.requester_pays, bool):
            raise ConfigError("requester_pays must be True or False")
        if self.server_side_encryption not in (None, "AES256", "aws:kms", "aws:kms:dsse"):
            raise ConfigError("server_side_encryption must be AES256, aws:kms or aws:kms:dsse")
        key = self.kms_key_id
        if key is not None and not (isinstance(key, str) and re.fullmatch("[!-~]+", key)):
            raise ConfigError("kms_key_id must be a key's id, ARN or alias")
        if key and self.server_side_encryption == "AES256":
            raise ConfigError("kms_key_id cannot go with server_side_encryption='AES256'")

    def added_to(self, operation: str, headers: Mapping[str, str]) -> Headers:
        """Return a request's `headers` with these options. An object's own KMS key is kept."""
        added = {"x-amz-request-payer": "requester"} if self.requester_pays else {}
        if operation in _CREATING and KMS_KEY not in headers:
            if self.kms_key_id:
                added |= {ENCRYPTION: "aws:kms", KMS_KEY: self.kms_key_id}
            if self.server_side_encryption:
                added[ENCRYPTION] = self.server_side_encryption
        return {**headers, **added}


def stored(sent: Mapping[str, str]) -> Headers:
    """Return those of a message's headers that describe the object."""
    kept = {
        name: value if value.isascii() else _as_utf8(value)
        for name, value in sent.items()
        if name in _EXTRA_OF or name in ("content-type", TAGS, TAG_COUNT) or name.startswith(_META)
    }
    if "aws-chunked" in kept.get("content-encoding", ""):
        # It describes how the upload was sent, but some servers store it.
        codings = (each.strip() for each in kept.pop("content-encoding").split(","))
        if rest := ",".join(each for each in codings if each != "aws-chunked"):
            kept["content-encoding"] = rest
    if kept.get(STORAGE_CLASS) == "STANDARD":
        del kept[STORAGE_CLASS]
    return kept


def _as_utf8(value: str) -> str:
    """Python reads headers as Latin-1, and botocore sends them as UTF-8."""
    with suppress(UnicodeError):
        return value.encode("latin-1").decode()
    return value


def for_copy(source: Headers, same_bucket: bool) -> Headers:
    """Return the headers that give a copy the attributes of its source."""
    return {
        name: value
        for name, value in source.items()
        if name not in (TOKEN, TAG_COUNT)
        and (same_bucket or not _EXTRA_OF.get(name, "").startswith(OWN_EXTRA))
    }


def encoded_tags(tags: Iterable[tuple[str, str]]) -> Headers:
    encoded = urlencode(sorted(tags), quote_via=quote, errors="replace")
    return {TAGS: encoded} if encoded else {}


def attributes_in(headers: Headers, more: Extras = ()) -> Attributes:
    mode = modified_ns = None
    extras = dict(more)
    for name, value in headers.items():
        # A set-user-ID mode does not match: a bucket's writers must not be able to ask for one.
        if name == _MODE and re.fullmatch("0?100[0-7]{3}", value):
            mode = int(value[-3:], 8)
        elif name == _MTIME and re.fullmatch(r"-?[0-9]{1,10}(\.[0-9]{1,9})?", value):
            seconds, _, fraction = value.partition(".")
            modified_ns = int(seconds + fraction.ljust(9, "0"))
        elif name == _GROUP and _is_id(value):
            extras["group"] = value
        elif name == TAGS:
            extras |= {f"tag:{key}": text for key, text in parse_qsl(value, keep_blank_values=True)}
        elif name in _EXTRA_OF:
            extras[_EXTRA_OF[name]] = value
        elif name.startswith(_META) and name != TOKEN:
            extras["meta:" + name.removeprefix(_META)] = value
    content_type = headers.get("content-type")
    return Attributes(mode, modified_ns, content_type, None, tuple(sorted(extras.items())))


def _is_id(value: str) -> bool:
    return bool(re.fullmatch("0|[1-9][0-9]{0,9}", value)) and int(value) < 2**32 - 1


def for_write(options: WriteOptions, path: str) -> Headers:
    """Return the headers that store the extras in `options`, and with them its mode and time."""
    if options.extras is None and not options.metadata:
        return {}
    headers, tags = {}, []
    for name, value in options.extras_over(()):
        kind, _, rest = name.partition(":")
        if name in _HEADER_OF:
            headers[_HEADER_OF[name]] = value
        elif kind == "meta":
            headers[_META + rest.lower()] = value
        elif kind == "tag":
            tags.append((rest, value))
        elif name == "group" and _is_id(value):
            headers[_GROUP] = value
    if options.mode is not None:
        mode = mode_without_acl(options.mode, options.extras) & 0o777
        headers[_MODE] = f"{_REGULAR_FILE | mode:o}"
    if options.modified_ns is not None:
        seconds, fraction = divmod(abs(options.modified_ns), _BILLION)
        sign = "-" if options.modified_ns < 0 else ""
        headers[_MTIME] = f"{sign}{seconds}.{fraction:09}".rstrip("0").rstrip(".")
    return checked(headers, path) | encoded_tags(tags)


def checked(headers: Headers, path: str) -> Headers:
    """Return `headers`, unless a name or a value could be read as another header."""
    for name, value in headers.items():
        if name == _META or not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ConfigError("a metadata name must be a valid HTTP header name", path=path)
        if re.search("[\0-\x08\n-\x1f\x7f\ud800-\udfff]", value):
            raise ConfigError(f"the value of {name} must be one line of text", path=path)
    return {name: value.strip(" \t") for name, value in headers.items()}


def without_rare_features(headers: Headers) -> Headers:
    """Leave out the attributes that servers other than Amazon's often do not implement."""
    return {name: headers[name] for name in headers if name not in (TAGS, _REDIRECT)}


def metadata_size(headers: Headers) -> int:
    return sum(len((name + value).encode()) for name, value in headers.items() if _META in name)
