"""`read_file` and `read_stream`."""

from __future__ import annotations

import base64
import io
import re
from bisect import bisect_right
from itertools import accumulate
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from vfs_actions.definition.action import action
from vfs_actions.definition.errors import ActionError
from vfs_actions.definition.models import Image, Input, Output, Page, VirtualPath
from vfs_actions.definition.running import RunningContext
from vfs_actions.replies.pages import (
    cut_note,
    decode_cursor,
    encode_cursor,
    out_of_time_note,
    version_tag,
)
from vfs_actions.text.decoding import Decoded, encoding_name, wide_readings
from vfs_actions.text.excerpts import (
    Excerpt,
    LineNotReached,
    TextFile,
    TextPosition,
    numbered,
    read_excerpt,
)
from vfs_core import Entry, Filesystem

#: As base64 this is 5 MB, a common limit among model providers.
MAX_IMAGE_BYTES = 3_750_000

_SMALL_FILE_BYTES = 2**17
_ROOM_FOR_ADVICE = 400
_START = TextPosition()
_IMAGE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a(?=.{0,32}\0))"
    rb"|(?P<webp>RIFF....WEBPVP8)",
    re.DOTALL,
)


#: An `encoding` argument. It reaches the action as the usual name, or as `""` if there is none.
EncodingName = Annotated[str, AfterValidator(lambda name: name and encoding_name(name))]


class ReadInput(Input):
    path: VirtualPath
    start_line: int | None = Field(default=None, ge=0, description="From 1")
    max_lines: int | None = Field(default=None, ge=1)
    encoding: EncodingName = Field(default="", description="Only to correct a guess")
    cursor: str | None = None


class ReadOutput(Page):
    path: str
    version: str
    size: int
    kind: Literal["text", "image", "binary"] = "text"
    #: Exactly this page's characters, with every line end as LF.
    content: str = ""
    start_line: int | None = None
    encoding: str | None = None
    encoding_is_guess: bool = False
    content_type: str | None = None


@action()
def read_file(params: ReadInput, context: RunningContext) -> ReadOutput:
    """Read a text file as numbered lines, or view an image."""
    output = read_page(
        context.fs, params, context, ("read_file", params.path), " read_stream gives its bytes."
    )
    context.note_version(params.path, output.version)
    return output


def read_page(
    fs: Filesystem,
    params: ReadInput,
    context: RunningContext,
    question: object,
    binary_advice: str = "",
) -> ReadOutput:
    entry, reader = _opened(fs, params.path)
    with reader:
        file = TextFile(reader, entry.size, params.encoding)
        if image := _IMAGE.match(file.head):
            media_type = f"image/{image.lastgroup}"
            if entry.size > MAX_IMAGE_BYTES:
                return _not_text(params, entry, media_type, "An image too large to show")
            output = _not_text(params, entry, media_type, "An image")
            output.kind = "image"
            output.image = Image(file.head + reader.read(entry.size - len(file.head)), media_type)
            return output
        if file.is_binary:
            output = _not_text(params, entry, entry.content_type, "Binary")
            output.text += binary_advice
            if not params.encoding and entry.size % 2 == 0 and (wide := wide_readings(file.head)):
                output.text += f" If it is text, pass an encoding such as {wide[0]}."
            return output
        # A cursor counts characters, so it holds for only one encoding.
        question = (question, params.encoding) if params.encoding else question
        return _text_page(file, entry, params, context, question)


def _opened(fs: Filesystem, path: str) -> tuple[Entry, io.BufferedIOBase]:
    """Open a file. A small one is read whole instead, which costs half as much as opening it."""
    entry, data = fs.read_with_entry(path, length=_SMALL_FILE_BYTES)
    if len(data) == entry.size:
        return entry, io.BytesIO(data)
    reader = fs.open(path)
    return reader.entry, reader


def _not_text(params: ReadInput, entry: Entry, content_type: str | None, what: str) -> ReadOutput:
    return ReadOutput(
        text=f"{what}: {content_type}, {entry.size:,} bytes.",
        path=params.path,
        version=entry.version,
        size=entry.size,
        kind="binary",
        content_type=content_type,
    )


def _text_page(
    file: TextFile, entry: Entry, params: ReadInput, context: RunningContext, question: object
) -> ReadOutput:
    max_chars = context.max_chars
    max_lines = min(params.max_lines or max_chars, max_chars)
    place = _resumed(params.cursor, question, entry) if params.cursor else _START
    cursor = encoding = None
    try:
        excerpt = read_excerpt(
            file, place, params.start_line or 1, max_lines, max_chars, context.deadline
        )
    except LineNotReached as stop:
        cursor = encode_cursor(question, version_tag(entry), *stop.reached)
        text, content, line = out_of_time_note(cursor).lstrip(), "", stop.reached.line
    else:
        content, line = excerpt.content, excerpt.start.line
        heading = ""
        if excerpt.sources:
            # Name a guess even if it is not made until the page's second block.
            parts = [block.decoded for _, block, _ in excerpt.sources]
            decoded = max(parts, key=lambda part: (part.encoding.is_guess, part.is_damaged))
            encoding, heading = decoded.encoding, _encoding_note(decoded, max_chars)
        lines = numbered(excerpt, max_lines)
        text = heading + "\n".join(lines)
        if not lines:
            text = _past_the_end(excerpt)
        elif len(text) > max_chars or content.count("\n", 0, -1) >= len(lines):
            end = excerpt.place_at(len(content))
            longest = encode_cursor(question, version_tag(entry), entry.size, 2**21, end.line, 1)
            size_note = _size_note(excerpt, entry)
            lines, length = _fitted(lines, max_chars - len(heading + size_note + cut_note(longest)))
            cursor = encode_cursor(question, version_tag(entry), *excerpt.place_at(length))
            text = heading + "\n".join(lines) + size_note + cut_note(cursor)
            content = content[:length]
    return ReadOutput(
        text=text,
        path=params.path,
        version=entry.version,
        size=entry.size,
        content=content,
        start_line=line,
        encoding=encoding.name if encoding else None,
        encoding_is_guess=encoding is not None and encoding.is_guess,
        next_cursor=cursor,
    )


def _encoding_note(decoded: Decoded, max_chars: int) -> str:
    encoding = decoded.encoding
    if not (encoding.is_guess or decoded.is_damaged):
        return ""
    if max_chars < _ROOM_FOR_ADVICE:
        return f"[Read as {encoding.name}?]\n"
    damage = ". \ufffd marks invalid bytes" * decoded.is_damaged
    advice = ". Pass encoding if it looks wrong" * encoding.is_guess
    return f"[Read as {encoding}{damage}{advice}]\n"


def _resumed(cursor: str, question: object, entry: Entry) -> TextPosition:
    version, *numbers = decode_cursor(cursor, question, int, int, int, int, int)
    place = TextPosition(*numbers)
    if version != version_tag(entry):
        raise ActionError(
            "conflict",
            "The file has changed since that page. Leave out the cursor and read it again,"
            f" or go on with start_line={place.line}.",
            [entry.path],
        )
    return place


def _size_note(excerpt: Excerpt, entry: Entry) -> str:
    """Return a note of the file's length: in lines if it is all in one block, else in bytes."""
    block = excerpt.sources[0][1]
    if len(block.raw) < entry.size:
        return f"\n[Bytes in the file: {entry.size:,}]"
    count = block.text().count("\n", 0, -1) + 1
    return f"\n[Lines in the file: {count}]"


def _past_the_end(excerpt: Excerpt) -> str:
    count = excerpt.start.line - 1 + excerpt.start.mid_line
    return f"[The file ends at line {count}]" if count else "[The file is empty]"


def _fitted(lines: list[str], room: int) -> tuple[list[str], int]:
    """Return the numbered lines that fit, or part of the first, and their length in the file."""
    count = bisect_right(list(accumulate(len(line) + 1 for line in lines)), room)
    if count:
        return lines[:count], sum(len(line) - line.index("\t") for line in lines[:count])
    margin = lines[0].index("\t") + 1
    part = lines[0][: max(room, margin + 1)]
    return [part], len(part) - margin


class StreamInput(Input):
    path: VirtualPath
    offset: int = Field(default=0, ge=0)
    length: int | None = Field(default=None, ge=1)


class StreamOutput(Output):
    path: str
    version: str
    size: int
    offset: int
    #: Base64.
    content: str
    next_offset: int | None


@action(paged=False)
def read_stream(params: StreamInput, context: RunningContext) -> StreamOutput:
    """Read a range of a file's bytes as base64."""
    most = (context.max_chars - 120) // 4 * 3
    with context.fs.open(params.path) as reader:
        entry = reader.entry
        offset = min(params.offset, entry.size)
        reader.seek(offset)
        data = reader.read(min(params.length or most, most, entry.size - offset))
    context.note_version(params.path, entry.version)
    end = offset + len(data)
    has_more = bool(data) and end < entry.size
    content = base64.b64encode(data).decode()
    ending = f"Cut: for more, use offset={end}" if has_more else "End of file"
    return StreamOutput(
        text=f"{content}\n[{len(data)} of {entry.size} bytes, from {offset}. {ending}]".lstrip(),
        path=params.path,
        version=entry.version,
        size=entry.size,
        offset=offset,
        content=content,
        next_offset=end if has_more else None,
    )
