"""Converting a file once for each version, with a built-in converter or one of the host's."""

from __future__ import annotations

import hashlib
import io
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from vfs_actions.definition.errors import logger
from vfs_actions.definition.running import RunningContext
from vfs_actions.documents import limits, processes, worker
from vfs_actions.documents.gunzip import Gunzipped
from vfs_actions.documents.kinds import IMAGES
from vfs_actions.documents.limits import Unreadable
from vfs_core._support.concurrency import Lock
from vfs_core.errors import MissingExtraError

Converter = Callable[[bytes], str]

_NO_PROCESS = "the host cannot start the process that reads documents"
# The machine may only have been busy, so a conversion that failed like this is tried again.
_RETRY_SECONDS = {limits.TOO_SLOW: 600, _NO_PROCESS: 5}
# Some versions of `tarfile` take quadratic time on a crafted header, or go round in circles.
_SMALL_ARCHIVE = {"zip": 2**19, "tar": 12 * 1024}
_SECONDS_TO_LIST = 0.05
_making_lock = Lock()


class Converted(NamedTuple):
    #: UTF-8 text with LF line ends, or an image.
    content: bytes = b""
    #: Why `content` is not all of the file, or is empty.
    problem: str = ""
    #: For an image: its type, and how it differs from the file.
    media_type: str = ""
    note: str = ""


def converted(
    context: RunningContext,
    reader: io.BufferedIOBase,
    size: int,
    how: str | Converter,
    *,
    is_gzipped: bool = False,
    version_key: object = None,
) -> Converted:
    """Convert a file of the kind `how`, or with that function.

    The caller has opened the file under the toolkit's rules, and the cache is the filesystem's own,
    so a cached result shows nothing that the caller could not read.

    Args:
        version_key: Identifies the file's bytes, if anything does. It saves reading them again.
    """
    if size > limits.MAX_FILE_BYTES:
        return Converted(problem=f"it is over {limits.MAX_FILE_BYTES >> 20} MiB")
    if version_key and (known := _recall(context, context.recall(("digest", version_key)), how)):
        return known
    with _own_lock(context), processes.turn():
        reader.seek(0)
        data = reader.read(size)
        digest = hashlib.sha256(data).digest()
        if (result := _recall(context, digest, how)) is None:
            result = _built_in(how, data, is_gzipped) if isinstance(how, str) else _hosts(how, data)
            expires = time.monotonic() + _RETRY_SECONDS.get(result.problem, math.inf)
            context.remember(_key(digest, how), (result, expires), len(result.content))
    if version_key:
        context.remember(("digest", version_key), digest, 200)
    return result


def _own_lock(context: RunningContext) -> Lock:
    """A filesystem converts one file at a time, so that no tenant can take every worker."""
    with _making_lock:
        lock: Lock | None = context.recall("converting")
        if lock is None:
            context.remember("converting", lock := Lock(), 100)
        return lock


def _key(digest: bytes | None, how: str | Converter) -> tuple[object, ...]:
    return "converted", digest, how if isinstance(how, str) else id(how)


def _recall(
    context: RunningContext, digest: bytes | None, how: str | Converter
) -> Converted | None:
    known: tuple[Converted, float] | None = context.recall(_key(digest, how))
    return known[0] if known and time.monotonic() < known[1] else None


def needs_process(kind: str, data: bytes) -> bool:
    """Whether a file of this kind may be converted in a process. Gzip is read as a stream."""
    return kind != "gzip" and _small_archive(kind, data, False) is None


def _small_archive(kind: str, data: bytes, is_gzipped: bool) -> bytes | None:
    """Return an archive, unpacked if gzipped, if it is too small for a listing to cost much.

    Only the standard library reads it, and no member is unpacked.
    """
    most = _SMALL_ARCHIVE.get(kind, 0)
    if is_gzipped and most:
        data = (inside := Gunzipped(io.BytesIO(data))).read(most + 1)
        most = 0 if inside.problem else most
    is_office = kind == "zip" and len(data) <= most and b"[Content_Types]" in data
    return data if 0 < len(data) <= most and not is_office else None


def _built_in(kind: str, data: bytes, is_gzipped: bool) -> Converted:
    if archive := _small_archive(kind, data, is_gzipped):
        facts, content = worker.convert(kind, archive, False, time.monotonic() + _SECONDS_TO_LIST)
        if not facts:
            return Converted(content)
    try:
        facts, content = processes.convert(kind, data, is_gzipped)
    except Unreadable as error:
        return Converted(problem=str(error))
    except OSError as error:
        logger.warning("No process could be started to convert a file: %s", error)
        if kind not in IMAGES or is_gzipped:
            return Converted(problem=_NO_PROCESS)
        # Pillow's own limit on pixels bounds this one.
        facts, content = worker.convert(kind, data, False, math.inf)
    if facts.get("needs_extra"):
        return Converted(problem=MissingExtraError.naming("documents", "the host").reason)
    return Converted(content, *(facts.get(name, "") for name in Converted._fields[1:]))


def _hosts(converter: Converter, data: bytes) -> Converted:
    try:
        text = converter(data).replace("\r\n", "\n").replace("\0", "")
    except Exception as error:
        # Its message may hold anything, so only the log gets it.
        logger.exception("A converter failed")
        return Converted(problem=f"its converter failed ({type(error).__name__})")
    content = text[: limits.MAX_TEXT_BYTES + 1].encode("utf-8", "replace")
    if len(content) <= limits.MAX_TEXT_BYTES:
        return Converted(content)
    whole_characters = content[: limits.MAX_TEXT_BYTES].decode(errors="ignore")
    return Converted(whole_characters.encode(), limits.TOO_LONG)
