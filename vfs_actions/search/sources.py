"""Opening a file as what a model reads: its own text, a document's, or what is inside a gzip."""

from __future__ import annotations

import io
import re
from typing import Literal

from vfs_actions.definition.running import RunningContext
from vfs_actions.documents.conversion import Converted, Converter, converted
from vfs_actions.documents.gunzip import Gunzipped
from vfs_actions.documents.kinds import ARCHIVE_HEADING, IMAGES, kind_of
from vfs_actions.documents.limits import MAX_UNPACKED_BYTES
from vfs_actions.text.decoding import BINARY_SAMPLE
from vfs_actions.text.excerpts import TextFile
from vfs_core import Entry

_CONTROL = re.compile(rb"[\x01-\x07\x0e-\x1a\x1c-\x1f]")
_ARCHIVE_HEADING = ARCHIVE_HEADING.encode()


def has_stray_nuls(data: bytes) -> bool:
    """Whether a file with a NUL is text all the same, such as source code with one in a string."""
    sample = data[:BINARY_SAMPLE]
    return (
        not _CONTROL.search(sample)
        and 16 * sample.count(0) <= len(sample)
        and "\ufffd" not in sample.decode(errors="replace")[:-1]
    )


def version_key(entry: Entry, opened_at: float) -> object:
    """Return a cache key for the bytes of a live file, if its version can be trusted for one."""
    is_trusted = entry.version and entry.is_settled(opened_at)
    return (entry.path, entry.version, entry.size) if is_trusted else None


class Source:
    """An open file. `text` is `None` for a binary, an image, or a document that gave none.

    Args:
        encoding: With `forced`, as for `TextFile`. A forced one asks for a notebook's own JSON.
        version_key: As for `converted`.

    Attributes:
        format: What `kind_of` says of the file, or of what is inside the gzip.
        converted_text: All the text of a document or archive.
    """

    def __init__(
        self,
        context: RunningContext,
        path: str,
        reader: io.BufferedIOBase,
        size: int,
        encoding: str = "",
        *,
        forced: bool = True,
        version_key: object = None,
    ) -> None:
        self._file = context, reader, size
        self._version_key = version_key
        self._gunzipped: Gunzipped | None = None
        self._problem = ""
        self.kind: Literal["text", "document", "archive", "image", "binary"]
        self.text: TextFile | None = None
        self.converted_text = b""
        file = TextFile(reader, size, encoding, forced=forced)
        converter, kind = context.converter_for(path), kind_of(file.head)
        if kind == "gzip" and not converter:
            self._gunzipped = Gunzipped(reader)
            file = TextFile(self._gunzipped, MAX_UNPACKED_BYTES, encoding, forced=forced)
            kind = kind_of(file.head)
        self.head, self.format = file.head, kind
        if encoding and forced and not file.is_binary and kind in (None, "notebook"):
            converter = kind = None
        if kind in IMAGES and not converter:
            self.kind = "image"
        elif how := converter or (kind != "gzip" and kind):
            self._take(self.convert(how))
            if kind == "notebook" and self.text is None and not converter:
                # It is not valid JSON, perhaps after a merge, so the source is all that there is.
                (inner := self._gunzipped or reader).seek(0)
                self.kind, self.text, self._problem = "text", TextFile(inner, file.size), ""
        elif file.is_binary and not has_stray_nuls(file.head):
            self.kind = "binary"
        else:
            self.kind, self.text = "text", file

    def convert(self, how: str | Converter) -> Converted:
        is_gzipped = self.is_gzipped
        return converted(*self._file, how, is_gzipped=is_gzipped, version_key=self._version_key)

    def _take(self, result: Converted) -> None:
        content, self._problem = result.content, result.problem
        self.kind = "archive" if content.startswith(_ARCHIVE_HEADING) else "document"
        if content or not result.problem:
            self.text = TextFile(io.BytesIO(content), len(content), "utf-8")
            self.converted_text = content

    @property
    def is_gzipped(self) -> bool:
        return self._gunzipped is not None

    @property
    def problem(self) -> str:
        """Why `text` is missing or incomplete. For a gzip, it is known once that far is read."""
        return self._problem or (self._gunzipped.problem if self._gunzipped else "")
