"""The program that converts files, apart from the host so that it can be bounded and killed.

A request and its reply are each a line of JSON with a `size`, and then that many bytes. On Linux
this process only imports libraries, and forks a child for each file. Elsewhere it converts one
file and ends. Either way, no process sees two files.
"""

from __future__ import annotations

import gzip
import io
import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any, BinaryIO

from vfs_actions.documents import limits
from vfs_actions.documents.kinds import IMAGES
from vfs_actions.documents.limits import Unreadable

#: What the process writes once it is running.
READY = b"ready\n"

_MODULES = {"zip": "archives", "tar": "archives"} | dict.fromkeys(IMAGES, "images")


def serve(forks: bool) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    replies.write(READY)
    replies.flush()
    os.dup2(2, 1)  # A library that prints must not garble a reply.
    # Unbuffered, so that this process reads none of the file that follows a request.
    requests = os.fdopen(0, "rb", buffering=0)
    # Libraries import numpy if they can, and its threads would use up the address space.
    sys.modules["numpy"] = None  # type: ignore[assignment]
    if forks:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # A host that ignores it would pass that on.
    while line := requests.readline():
        request = json.loads(line)
        with suppress(ImportError):
            _module(request["kind"])
            _module(request["import"])
        if forks and (child := os.fork()):
            if os.waitpid(child, 0)[1]:
                return
            continue
        try:
            if forks:
                _confine(request["seconds"])
            _reply(request, io.BufferedReader(requests), replies)
            os._exit(0)
        finally:
            os._exit(1)


def _module(kind: str) -> Any:
    return import_module(f"vfs_actions.documents.formats.{_MODULES.get(kind, kind)}")


def _confine(seconds: float) -> None:
    import resource

    for limit, most in ((resource.RLIMIT_AS, limits.MAX_MEMORY_BYTES), (resource.RLIMIT_CORE, 0)):
        with suppress(ValueError):  # The host's own limit is lower.
            resource.setrlimit(limit, (most, most))
    # The host kills this process on time, unless it has died itself.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(int(seconds) + 2)


def _reply(request: dict[str, Any], requests: BinaryIO, replies: BinaryIO) -> None:
    stop_at = time.monotonic() + request["seconds"] * 0.75
    if pillow := sys.modules.get("PIL.Image"):
        vars(pillow)["MAX_IMAGE_PIXELS"] = None  # The memory limit bounds them.
    data = requests.read(request["size"])
    facts, content = convert(request["kind"], data, request["is_gzipped"], stop_at)
    replies.write(json.dumps(facts | {"size": len(content)}).encode() + b"\n")
    replies.write(content)
    replies.flush()


def convert(
    kind: str, data: bytes, is_gzipped: bool, stop_at: float
) -> tuple[dict[str, Any], bytes]:
    content = bytearray()
    facts: dict[str, Any] = {}
    try:
        if is_gzipped:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.MAX_UNPACKED_BYTES + 1)
            if len(data) > limits.MAX_UNPACKED_BYTES:
                raise Unreadable(limits.UNPACKS_TOO_LARGE)
        if kind in IMAGES:
            content[:], facts["media_type"], facts["note"] = _module(kind).fitted(data)
        else:
            _collect(_module(kind).lines(data), content, stop_at)
    except Unreadable as error:
        facts["problem"] = str(error)
    except ModuleNotFoundError:
        facts["needs_extra"] = True
    except MemoryError:
        facts["problem"] = limits.OUT_OF_MEMORY
    except Exception as error:
        facts["problem"] = f"it is damaged, or too complex ({type(error).__name__})"
    return facts, bytes(content)


def _collect(lines: Iterator[str], content: bytearray, stop_at: float) -> None:
    for line in lines:
        if time.monotonic() > stop_at:
            raise Unreadable(limits.TOO_SLOW)
        room = limits.MAX_TEXT_BYTES - len(content)
        text = line[:room].replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
        encoded = text.encode("utf-8", "replace")
        if len(encoded) >= room:
            content += encoded[:room].decode(errors="ignore").encode() + b"\n"
            raise Unreadable(limits.TOO_LONG)
        content += encoded + b"\n"
