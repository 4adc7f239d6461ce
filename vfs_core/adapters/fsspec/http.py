"""A web server, read-only, through the session of fsspec's driver.

That driver's own methods report an outage as a missing file, and do not notice when a server
ignores a range and sends the whole file.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from html.parser import HTMLParser
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO
from urllib.parse import quote, unquote, urljoin, urlsplit

import aiohttp
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapters import refuse_unknown
from vfs_core.adapters.fsspec.driver import Driver, TimedEntry, error_for_status, reader_of
from vfs_core.adapters.fsspec.generic import is_name
from vfs_core.entries import Entry
from vfs_core.errors import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    IsDirectoryError,
    LimitError,
    NotDirectoryError,
    NotFoundError,
    UnsupportedError,
)

OPTION_SOURCES: tuple[Any, ...] = (HTTPFileSystem.__init__,)
#: The documented options of `aiohttp.ClientSession.request`. Its signature does not name them.
REQUEST_OPTIONS = frozenset(
    {
        *("params", "data", "json", "cookies", "headers", "skip_auto_headers", "auth"),
        *(
            "allow_redirects",
            "max_redirects",
            "compress",
            "chunked",
            "expect100",
            "raise_for_status",
        ),
        *("read_until_eof", "proxy", "proxy_auth", "proxy_headers", "timeout", "trace_request_ctx"),
        *("ssl", "verify_ssl", "fingerprint", "ssl_context", "server_hostname", "middlewares"),
        *("read_bufsize", "auto_decompress", "max_line_size", "max_field_size", "max_headers"),
    }
)
_BLOCK = 2**20
_LARGEST_PAGE = 64 * 2**20
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=60, sock_read=60)
#: How servers title the index pages that they make. Any other page may leave files out.
_INDEX_TITLE = re.compile(r"(index of|directory listing|listing of|files within)\b.*|.*/|", re.I)


class HttpDriver(Driver):
    concurrency = 16
    is_flat = True

    def prepare(self, create: bool) -> None:
        refuse_unknown(self.fs.kwargs, REQUEST_OPTIONS)
        self._base = URL(self._root, encoded=self.fs.encoded).with_fragment(None)
        if not self._base.host:
            raise ConfigError("the URL names no host")

    def _url(self, path: str, ending: str = "") -> URL:
        spelled = paths.join(self._base.raw_path.strip("/"), quote(paths.encode(path)))
        # The query, which may be a signature, goes with every request.
        query = f"?{self._base.raw_query_string}" if self._base.raw_query_string else ""
        bare = self._base.with_path("/" + (spelled and spelled + ending), encoded=True)
        return URL(f"{bare}{query}", encoded=True)

    def _request(self, method: str, url: URL, **headers: str) -> _Response:
        fs = self.fs
        options = ({} if "timeout" in fs.client_kwargs else {"timeout": _TIMEOUT}) | fs.kwargs
        options["headers"] = {
            **options.get("headers", {}),
            "Accept-Encoding": "identity",
            **headers,
        }

        async def send() -> Any:
            return await (await fs.set_session()).request(method, url, **options)

        return _Response(fs.loop, sync(fs.loop, send))

    def describe(self, paths: Sequence[str]) -> Iterator[Entry | None]:
        return map(self._describe, paths)

    def _describe(self, path: str) -> Entry | None:
        try:
            # Some servers refuse HEAD, or give no size for it.
            with suppress(AccessDeniedError, UnsupportedError):
                response = self._request("HEAD", self._url(path))
                response.close()
                if response.is_directory or response.size is not None:
                    return response.entry(path, response.size or 0)
            entry, reader = self.open(Entry(path, "file"))
            reader.close()
        except IsDirectoryError:
            return Entry(path, "directory")
        except NotFoundError:
            return None
        return entry

    def open(self, entry: Entry) -> tuple[Entry, BinaryIO]:
        path, url = entry.path, self._url(entry.path)
        response = self._request("GET", url)
        if response.is_directory:
            response.close()
            raise IsDirectoryError
        if response.size is None:
            return _spooled(path, response)
        opened = response.entry(path, response.size)

        def fetch(offset: int, size: int) -> bytes:
            nonlocal response
            is_far = response.takes_ranges and offset > response.position + _BLOCK
            if offset < response.position or is_far:
                response.close()
                response = self._request("GET", url, Range=f"bytes={offset}-")
                if response.entry(path, response.size or 0) != opened:
                    raise ConflictError("changed while it was read")
            while response.position < offset:
                if not response.read(min(_BLOCK, offset - response.position)):
                    break
            return response.read(size) if response.position == offset else b""

        return reader_of(opened, fetch, lambda: response.close())

    def list(self, path: str) -> Iterable[Entry]:
        names = self._index(path)
        if names is None:
            found = self._describe(path) if path else None
            if found is not None and found.kind == "file":
                raise NotDirectoryError
            if path and found is None and self._index("") is not None:
                raise NotFoundError
            raise UnsupportedError("this server does not list the directory")

        def describe(name: str) -> Entry | None:
            child = paths.join(path, name)
            return Entry(child, "directory") if names[name] else self._describe(child)

        return filter(None, in_parallel(describe, names, self.concurrency))

    def _index(self, path: str) -> dict[str, bool] | None:
        """Map each name on the index page to whether it is a directory. `None` if no index."""
        try:
            response = self._request("GET", self._url(path, "/"))
        except (NotFoundError, AccessDeniedError) as error:
            if isinstance(error, _Unauthorized):
                raise
            return None
        try:
            if response.content_type != "text/html":
                return None
            if len(body := response.read(_LARGEST_PAGE + 1)) > _LARGEST_PAGE:
                raise LimitError(f"the index page is over {_LARGEST_PAGE:,} bytes")
        finally:
            response.close()
        page = _IndexPage()
        page.feed(paths.decode(body))
        return page.children(response.url) if _INDEX_TITLE.fullmatch(page.title.strip()) else None

    def addresses(self) -> Sequence[str]:
        return [f"http:{self._base.host}:{self._base.port}{self._base.path.rstrip('/')}"]

    def close(self) -> None:
        if self._is_owner:
            fs = self.fs
            self._renew()  # A later call gets a new session.
            fs.close_session(fs.loop, sync(fs.loop, fs.set_session))


class _Response:
    """A blocking wrapper for a successful aiohttp response on fsspec's event loop."""

    def __init__(self, loop: Any, reply: Any) -> None:
        self._loop = loop
        self._reply = reply
        if reply.status >= 300:
            self.close()
            raise _refusal(reply.status)
        self.url = str(reply.url.with_user(None).with_query(None))
        self.content_type = reply.content_type
        self.is_directory = self.url.endswith("/")
        self.takes_ranges = reply.headers.get("Accept-Ranges") == "bytes"
        self.position = 0
        #: The size of the whole file, even in the reply to a range request.
        self.size: int | None = reply.content_length
        if span := re.fullmatch(r"bytes (\d+)-\d+/(\d+)", reply.headers.get("Content-Range", "")):
            self.position, self.size = int(span[1]), int(span[2])
        if reply.headers.get("Content-Encoding", "identity") != "identity":
            self.size = None

    def entry(self, path: str, size: int) -> Entry:
        if self.is_directory:
            return Entry(path, "directory")
        headers, mtime = self._reply.headers, None
        with suppress(ValueError):
            mtime = parsedate_to_datetime(headers.get("Last-Modified", "")).timestamp()
        # Most servers derive the ETag from the mtime, so it is no more reliable than that.
        kind = Entry if mtime is None and "ETag" in headers else TimedEntry
        version = f"{size:x}-{headers.get('ETag', mtime)}"
        return kind(path, "file", size, mtime, version, None, self.content_type)

    def read(self, size: int) -> bytes:
        async def receive() -> bytes:
            parts, left = [], size
            while left and (part := await self._reply.content.read(left)):
                parts.append(part)
                left -= len(part)
            return b"".join(parts)

        data: bytes = sync(self._loop, receive)
        self.position += len(data)
        return data

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._reply.release)


class _Unauthorized(AccessDeniedError):
    _default_reason = "the server asks for other credentials"


def _refusal(status: int) -> Exception:
    if status in (404, 410):
        return NotFoundError()
    if status == 401:
        return _Unauthorized()
    return UnsupportedError() if status in (405, 501) else error_for_status(status)


def _spooled(path: str, response: _Response) -> tuple[Entry, BinaryIO]:
    """Download a file whose size the server does not give, and return its entry and a reader."""
    held = SpooledTemporaryFile(8 * _BLOCK)  # noqa: SIM115
    try:
        while block := response.read(_BLOCK):
            held.write(block)
    finally:
        response.close()

    def fetch(offset: int, size: int) -> bytes:
        held.seek(offset)
        return held.read(size)

    return reader_of(response.entry(path, held.tell()), fetch, held.close)


class _IndexPage(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.title = ""
        self._links: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self._links.append(link)

    def handle_data(self, data: str) -> None:
        if self.lasttag == "title" and not self.title:
            self.title = data

    def children(self, url: str) -> dict[str, bool]:
        here, found = urlsplit(url), {}
        for link in self._links:
            target = urlsplit(urljoin(url, link))
            above, _, name = target.path.removesuffix("/").rpartition("/")
            is_here = (target.netloc, unquote(above + "/")) == (here.netloc, unquote(here.path))
            if is_here and is_name(name := unquote(name, errors="surrogateescape")):
                found[name] = target.path.endswith("/")
        return found
