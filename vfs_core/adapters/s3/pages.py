"""One page of a listing, read in a fraction of the time that botocore's generic parser takes."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_plus

from vfs_core.errors import StorageError


class Row(NamedTuple):
    """One key in a listing. A common prefix has no version."""

    key: str
    size: int = 0
    mtime: float | None = None
    version: str = ""


class Page:
    """`next_token` is there at once, so that the next page can be fetched while this is parsed."""

    def __init__(self, body: bytes, path: str) -> None:
        from html import unescape

        self._body = body
        self._path = path
        self.next_token: str | None = None
        if b"<IsTruncated>true<" in body:
            token = re.search(b"<NextContinuationToken>([^<]+)<", body)
            if token is None:
                raise self._malformed()
            self.next_token = unescape(token[1].decode(errors="replace"))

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
        for item in root.findall(space + "CommonPrefixes"):
            rows += (Row(decode(prefix.text or "")) for prefix in item)
        return rows


@lru_cache(1024)
def _seconds(stamp: str) -> float | None:
    """In whole seconds, which is all that a HEAD gives."""
    return datetime.fromisoformat(stamp + "Z").timestamp() if stamp else None
