"""Signed URLs and upload forms for a store in memory, so that a program's tests need no S3.

The first signature in a process starts one HTTP server on 127.0.0.1. It serves only what was
signed: each URL holds its own terms, under a key that never leaves the process.
"""

from __future__ import annotations

import hmac
import json
import os
import re
import threading
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import timedelta
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import quote
from weakref import WeakValueDictionary

from vfs_core import paths
from vfs_core._support.concurrency import Lock
from vfs_core.adapter import Adapter, WriteOptions
from vfs_core.errors import VFSError

#: Room for a form's fields and boundaries, besides its file.
_FORM_BYTES = 20 * 1024
_lock = Lock()
_servers: dict[int, _Server] = {}


def download_url(store: Adapter, path: str, expires_in: timedelta, disposition: str | None) -> str:
    url = _server().sign(store, "GET", expires_in, path, disposition)
    return f"{url}/{quote(paths.encode(paths.name_of(path)))}"


def upload_form(
    store: Adapter, path: str, expires_in: timedelta, max_bytes: int, content_type: str
) -> tuple[str, dict[str, str]]:
    url = _server().sign(store, "POST", expires_in, path, max_bytes, content_type)
    return url, {"Content-Type": content_type}


def _server() -> _Server:
    """Return this process's server. The child of a `fork` lacks its parent's thread."""
    with _lock:
        if os.getpid() not in _servers:
            server = _servers[os.getpid()] = _Server()
            threading.Thread(target=server.serve_forever, name="vfs-signed", daemon=True).start()
        return _servers[os.getpid()]


class _Server(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self._key = os.urandom(32)
        self._stores: WeakValueDictionary[str, Adapter] = WeakValueDictionary()

    def server_bind(self) -> None:
        # Not the base class's, which looks up the machine's name and can take seconds.
        self.socket.bind(self.server_address)

    def sign(self, store: Adapter, method: str, expires_in: timedelta, *terms: object) -> str:
        # Python reuses ids, so a store is known by a name that goes when it does.
        name = vars(store).setdefault("_loopback_name", os.urandom(8).hex())
        self._stores[name] = store
        expires = time.time() + expires_in.total_seconds()
        token = urlsafe_b64encode(json.dumps([name, expires, *terms]).encode()).decode()
        return (
            f"http://127.0.0.1:{self.socket.getsockname()[1]}/{token}/{self._seal(method, token)}"
        )

    def open(self, method: str, target: str) -> tuple[Adapter, list[Any]] | None:
        """Return the store and the terms of a request, if they were signed and are still valid."""
        _, token, seal, *_ = [*target.split("/"), "", ""]
        if not hmac.compare_digest(seal.encode(), self._seal(method, token).encode()):
            return None
        name, expires, *terms = json.loads(urlsafe_b64decode(token))
        store = self._stores.get(name)
        return (store, terms) if store is not None and time.time() < expires else None

    def _seal(self, method: str, token: str) -> str:
        return hmac.new(self._key, f"{method} {token}".encode(), "sha256").hexdigest()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 60

    def do_GET(self) -> None:
        if not (signed := self.server.open("GET", self.path)):
            return self._reply(HTTPStatus.FORBIDDEN)
        store, (path, disposition) = signed
        try:
            entry, data = store.read(path)
        except VFSError:
            return self._reply(HTTPStatus.NOT_FOUND)
        headers = {**entry.headers, "Content-Type": entry.content_type or ""}
        headers["ETag"] = f'"{entry.version}"'
        if disposition is not None:
            headers["Content-Disposition"] = disposition
        return self._reply(HTTPStatus.OK, data, headers)

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch("[0-9]{1,18}", length):
            return self._reply(HTTPStatus.LENGTH_REQUIRED)
        signed = self.server.open("POST", self.path)
        if not signed or int(length) > signed[1][1] + _FORM_BYTES:
            # A client that is still sending would see a broken connection, not the reply.
            left = int(length)
            while left and (chunk := self.rfile.read(min(left, 2**20))):
                left -= len(chunk)
            return self._reply(HTTPStatus.BAD_REQUEST if signed else HTTPStatus.FORBIDDEN)
        store, (path, max_bytes, content_type) = signed
        form = _form(self.rfile.read(int(length)), self.headers.get_boundary() or "")
        if "file" not in form or len(form["file"]) > max_bytes:
            return self._reply(HTTPStatus.BAD_REQUEST)
        if form.get("content-type") != content_type.encode():
            return self._reply(HTTPStatus.FORBIDDEN)
        store.write(path, form["file"], WriteOptions(content_type=content_type))
        return self._reply(HTTPStatus.NO_CONTENT)

    def _reply(self, status: int, body: bytes = b"", headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value.encode().decode("latin-1"))
        self.send_header("Access-Control-Allow-Origin", "*")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        """Print nothing."""


def _form(body: bytes, boundary: str) -> dict[str, bytes]:
    """Return a multipart form's fields by lower-case name. Like S3, stop at the file."""
    fields = {}
    for part in (b"\r\n" + body).split(b"\r\n--" + boundary.encode())[1:-1]:
        head, _, value = part.partition(b"\r\n\r\n")
        if name := re.search(rb'(?i);\s*name="?([^";\r]*)', head):
            fields[name[1].decode("latin-1").lower()] = value
        if "file" in fields:
            break
    return fields
