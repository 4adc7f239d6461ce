"""`write_stream`. Chunks are staged in `fs.private`, so any replica can continue an upload."""

from __future__ import annotations

import base64
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from pydantic import Field

from vfs_actions.actions.changes import (
    TargetPath,
    changed_since_read,
    check_unchanged,
    file_path,
    note_read,
    suggesting_overwrite,
)
from vfs_actions.actions.read import EncodingName
from vfs_actions.definition.action import action
from vfs_actions.definition.errors import ActionError, quoted
from vfs_actions.definition.models import Input, Output
from vfs_actions.definition.running import RunningContext
from vfs_actions.definition.runs import fingerprint
from vfs_actions.replies.wording import counted
from vfs_actions.text.decoding import encoding_name, for_new_file
from vfs_actions.text.encoding import encode
from vfs_core import AlreadyExistsError, ConflictError, Entry, Filesystem, NotFoundError

UPLOAD_SECONDS = 24 * 3600

# An upload id is its start time, a random part, a digit for whether it may overwrite, and the
# encoding of its text if one was given.
_UPLOAD_ID = re.compile(r"[0-9a-f]{22}[01](?:-(?P<encoding>[a-z0-9_-]{1,30}))?")
# A stored chunk starts with its request's key, or with this, to detect a retry after a crash.
_NO_KEY = "-" * 32


class WriteStream(Input):
    path: TargetPath
    chunk: str
    base64: bool = False
    encoding: EncodingName = Field("", description="Of text; default UTF-8")
    upload_id: str | None = Field(None, description="From the first call's result")
    offset: int | None = Field(None, ge=0, description="Bytes sent so far; makes a retry safe")
    final: bool = False
    overwrite: bool = False


class Uploaded(Output):
    path: str
    upload_id: str | None
    next_offset: int
    final: bool
    version: str | None = None


@action(mutates=True, writes_history=lambda params: not params.final, paged=False)
def write_stream(params: WriteStream, context: RunningContext) -> Uploaded:
    """Write a large or binary file in chunks of text or base64. The file appears with the chunk
    that has final=true."""
    file_path(params.path)
    chunk = _decoded(params)
    if not params.upload_id:
        if params.offset:
            raise ActionError("invalid_arguments", "After the first chunk, pass its upload_id.")
        if params.final:
            return _publish(context, params.path, iter([chunk]), params.overwrite, None)
    upload = _Upload(context, params.path, params.upload_id or _begin(params, context))
    stored = upload.chunks() if params.upload_id else []
    size = sum(entry.size - len(_NO_KEY) for entry in stored)
    repeated = upload.has_chunk(stored, params.offset, chunk)
    if not repeated and params.offset not in (None, size):
        raise ActionError("conflict", f"This upload has {size} bytes. Continue with offset={size}.")
    if params.final:
        context.on_success(upload.delete)
        content = chain(upload.read(stored), [] if repeated else [chunk])
        overwrite = params.overwrite or upload.may_overwrite
        return _publish(context, params.path, content, overwrite, upload.id)
    if not repeated and (chunk or not stored):
        upload.add(len(stored), chunk)
        size += len(chunk)
    return Uploaded(
        text=f'Received {counted(size, "byte")}. Continue with upload_id="{upload.id}" and'
        f" offset={size}; {quoted(params.path)} appears once you pass final=true.",
        path=params.path,
        upload_id=upload.id,
        next_offset=size,
        final=False,
    )


def _decoded(params: WriteStream) -> bytes:
    if params.base64:
        try:
            return base64.b64decode("".join(params.chunk.split()), validate=True)
        except ValueError:
            message = "The chunk is not valid base64 (encode each chunk on its own)."
            raise ActionError("invalid_arguments", message) from None
    if not params.upload_id:
        encoding = for_new_file(params.encoding)
        return encoding.bom + encode(params.chunk, encoding)
    name = _encoding_of(params.upload_id)
    if params.encoding not in ("", name):
        raise ActionError("invalid_arguments", f"This upload is in {name}. Leave encoding out.")
    return encode(params.chunk, for_new_file(name))


def _encoding_of(upload_id: str) -> str:
    """Return the encoding that the first chunk chose. A made-up id is refused later."""
    with suppress(ValueError):
        if (found := _UPLOAD_ID.fullmatch(upload_id)) and found["encoding"]:
            return encoding_name(found["encoding"])
    return "utf-8"


def _begin(params: WriteStream, context: RunningContext) -> str:
    """Check early that the file can be written, and return a new id."""
    with context.fs.draft() as trial, suggesting_overwrite(params.overwrite):
        trial.write(params.path, b"", overwrite=params.overwrite)
    ending = f"-{params.encoding}" if params.encoding else ""
    return f"{int(time.time()):010x}{os.urandom(6).hex()}{params.overwrite:d}{ending}"


def _has_expired(upload_id: str) -> bool:
    return upload_id[:10] < f"{int(time.time()) - UPLOAD_SECONDS:010x}"


def _publish(
    context: RunningContext,
    path: str,
    content: Iterator[bytes],
    overwrite: bool,
    upload_id: str | None,
) -> Uploaded:
    known = check_unchanged(context, path) if overwrite else None
    condition = known if context.fs.supports("conditional_write") else None
    try:
        with suggesting_overwrite(overwrite):
            entry = context.fs.write_stream(
                path, content, overwrite=overwrite, if_version=condition
            )
    except ConflictError:
        if condition is None:
            raise
        raise changed_since_read(path) from None
    note_read(context, path, entry.version, entry.size)
    return Uploaded(
        text=f"Wrote {quoted(path)} ({counted(entry.size, 'byte')}).",
        path=path,
        upload_id=upload_id,
        next_offset=entry.size,
        final=True,
        version=entry.version,
    )


class _Upload:
    def __init__(self, context: RunningContext, path: str, upload_id: str) -> None:
        self.id = upload_id
        self.may_overwrite = upload_id.partition("-")[0].endswith("1")
        self._path = path
        self._key = (context.request_key or _NO_KEY).encode()
        self._space: Filesystem = context.fs.private("uploads", ttl=UPLOAD_SECONDS)
        self._directory = f"{upload_id}-{fingerprint(context.tenant, path)}"
        self._context = context

    def chunks(self) -> list[Entry]:
        try:
            if _UPLOAD_ID.fullmatch(self.id) and not _has_expired(self.id):
                stored = list(self._space.list_contents(self._directory))
                # By the store's clock, the first chunks may have expired already.
                if stored and int(stored[-1].name) == len(stored) - 1:
                    return stored
        except NotFoundError:
            pass
        raise ActionError(
            "not_found",
            f"No upload of {quoted(self._path)} has this upload_id; it may have finished or"
            " expired. Start again without upload_id.",
        )

    def has_chunk(self, stored: list[Entry], offset: int | None, chunk: bytes) -> bool:
        """Whether `chunk` is already stored: at `offset`, or as the last one by this request."""
        start = 0
        for entry in stored:
            size = entry.size - len(_NO_KEY)
            if size == len(chunk) and start == offset:
                return self._space.read(entry.path, offset=len(_NO_KEY)) == chunk
            start += size
        if offset is not None or not stored or self._context.request_key is None:
            return False
        return self._space.read(stored[-1].path) == self._key + chunk

    def add(self, number: int, chunk: bytes) -> None:
        try:
            self._space.write(f"{self._directory}/{number:09}", self._key + chunk, overwrite=False)
        except AlreadyExistsError:
            raise ActionError(
                "conflict",
                "Another chunk arrived at the same time. Send them one by one, with offset.",
            ) from None

    def read(self, stored: list[Entry]) -> Iterator[bytes]:
        for entry in stored:
            yield self._space.read(entry.path, offset=len(_NO_KEY))

    def delete(self) -> None:
        # Not through `_space`, which belongs to a draft if the last chunk was previewed.
        space = self._context.resolve().private("uploads")
        space.delete_directory(self._directory, recursive=True, missing_ok=True)
