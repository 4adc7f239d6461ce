"""`read_file` and `read_stream`."""

from __future__ import annotations

import base64
import io
import math
import time
from bisect import bisect_right
from itertools import accumulate
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from vfs_actions.actions.changes import note_read
from vfs_actions.definition.action import action
from vfs_actions.definition.errors import ActionError, advice
from vfs_actions.definition.models import Image, Input, Output, Page, VirtualPath
from vfs_actions.definition.running import RunningContext
from vfs_actions.definition.seen import ALL_LINES, Lines
from vfs_actions.documents.kinds import kind_of
from vfs_actions.replies.pages import (
    cut_note,
    decode_cursor,
    encode_cursor,
    out_of_time_note,
    version_tag,
)
from vfs_actions.search.sources import Source, version_key
from vfs_actions.text.decoding import Decoded, encoding_name, wide_readings
from vfs_actions.text.excerpts import (
    BLOCK_SIZE,
    Excerpt,
    LineNotReached,
    TextFile,
    TextPosition,
    numbered,
    read_excerpt,
    with_numbers,
)
from vfs_core import Entry, Filesystem

_SMALL_FILE_BYTES = 2**17
_ROOM_FOR_ADVICE = 400
_START = TextPosition()
# The tail of a larger file is numbered from its end, which saves reading all that is before it.
_MAX_BYTES_COUNTED = 32 << 20
# Added to a line number in the cursor of a tail, since a cursor holds no negative number.
_LINE_BIAS = 2**48


#: An `encoding` argument. It reaches the action as the usual name, or as `""` if there is none.
EncodingName = Annotated[str, AfterValidator(lambda name: name and encoding_name(name))]


class ReadInput(Input):
    path: VirtualPath
    start_line: int | None = Field(default=None, description="From 1, or -N for the last N")
    max_lines: int | None = Field(default=None, ge=1)
    encoding: EncodingName = Field(default="", description="Only to correct a guess")
    cursor: str | None = None


class ReadOutput(Page):
    path: str
    version: str
    size: int
    kind: Literal["text", "document", "archive", "image", "binary"] = "text"
    #: Exactly this page's characters, with every line end as LF.
    content: str = ""
    start_line: int | None = None
    encoding: str | None = None
    encoding_is_guess: bool = False
    content_type: str | None = None
    #: Why a document, an archive or an image could not be read, or not all of it.
    problem: str | None = None


@action()
def read_file(params: ReadInput, context: RunningContext) -> ReadOutput:
    """Read text or a document (PDF, Office...) as numbered lines, or view an image."""
    way_out = " {read_stream} gives its bytes."
    output, content = _read(context.fs, params, context, ("read_file", params.path), way_out)
    note_read(context, params.path, output.version, output.size, _lines_shown(output), content)
    return output


def _lines_shown(output: ReadOutput) -> Lines:
    if output.kind != "text":
        return ALL_LINES
    first = output.start_line or 0
    if first == 1 and output.content and not output.next_cursor:
        return ALL_LINES
    has_last_line = bool(output.content) and not (output.next_cursor or output.content[-1] == "\n")
    return ((first, first + output.content.count("\n") + has_last_line),) if first > 0 else ()


def read_page(
    fs: Filesystem, params: ReadInput, context: RunningContext, question: object
) -> ReadOutput:
    return _read(fs, params, context, question, "")[0]


def _read(
    fs: Filesystem, params: ReadInput, context: RunningContext, question: object, binary_advice: str
) -> tuple[ReadOutput, bytes | None]:
    """Return a page, and the file's bytes if it was small enough to be read whole."""
    opened_at = time.time()
    # Reading a small file whole costs half as much as opening it.
    entry, data = fs.read_with_entry(params.path, length=_SMALL_FILE_BYTES)
    if len(data) == entry.size:
        if (output := _whole_plain_file(entry, data, params, context)) is None:
            source = Source(context, params.path, io.BytesIO(data), entry.size, params.encoding)
            output = _page_of(source, entry, params, context, question, binary_advice)
        return output, data
    with fs.open(params.path) as reader:
        entry = reader.entry
        key = version_key(entry, opened_at) if fs is context.fs else None
        source = Source(context, params.path, reader, entry.size, params.encoding, version_key=key)
        return _page_of(source, entry, params, context, question, binary_advice), None


def _whole_plain_file(
    entry: Entry, data: bytes, params: ReadInput, context: RunningContext
) -> ReadOutput | None:
    """Answer the usual read in half the time: all of a UTF-8 file that fits on one page."""
    max_chars = context.max_chars
    if params.cursor or params.encoding or (params.start_line or 1) != 1 or len(data) > max_chars:
        return None
    if not data or 0 in data or 13 in data or kind_of(data) or context.converter_for(params.path):
        return None
    try:
        content = data.decode()
    except UnicodeError:
        return None
    lines = content.removesuffix("\n").split("\n")
    text = "\n".join(with_numbers(lines, 1))
    if (
        content[0] == "\ufeff"
        or len(text) > max_chars
        or len(lines) > (params.max_lines or max_chars)
    ):
        return None
    return ReadOutput(
        text=text,
        path=params.path,
        version=entry.version,
        size=entry.size,
        content=content,
        start_line=1,
        encoding="utf-8",
    )


def _page_of(
    source: Source,
    entry: Entry,
    params: ReadInput,
    context: RunningContext,
    question: object,
    binary_advice: str,
) -> ReadOutput:
    if source.kind == "image":
        return _image(source, params, entry)
    if source.text is not None:
        # A cursor counts characters, so it holds for only one encoding.
        question = (question, params.encoding) if params.encoding else question
        return _text_page(source, source.text, entry, params, context, question)
    if source.problem:
        return _not_text(params, entry, entry.content_type, "Not read", source.problem)
    output = _not_text(params, entry, entry.content_type, "Binary")
    output.text += advice(binary_advice)
    if not params.encoding and entry.size % 2 == 0 and (wide := wide_readings(source.head)):
        output.text += f" If it is text, pass an encoding such as {wide[0]}."
    return output


def _image(source: Source, params: ReadInput, entry: Entry) -> ReadOutput:
    fitted, media_type = source.convert(str(source.format)), f"image/{source.format}"
    if fitted.problem:
        return _not_text(params, entry, media_type, "An image that cannot be shown", fitted.problem)
    output = _not_text(params, entry, media_type, "An image")
    output.text += f" {fitted.note}"
    output.kind, output.image = "image", Image(fitted.content, fitted.media_type)
    return output


def _not_text(
    params: ReadInput, entry: Entry, content_type: str | None, what: str, problem: str = ""
) -> ReadOutput:
    because = f", because {problem}. It is" if problem else ":"
    return ReadOutput(
        text=f"{what}{because} {content_type}, {entry.size:,} bytes.",
        problem=problem or None,
        path=params.path,
        version=entry.version,
        size=entry.size,
        kind="binary",
        content_type=content_type,
    )


def _text_page(
    source: Source,
    file: TextFile,
    entry: Entry,
    params: ReadInput,
    context: RunningContext,
    question: object,
) -> ReadOutput:
    max_chars, deadline = context.max_chars, context.deadline
    max_lines = min(params.max_lines or max_chars, max_chars)
    place, start_line = _START, params.start_line or 1
    bias = _LINE_BIAS if start_line < 0 else 0

    def cursor_at(place: TextPosition) -> str:
        return encode_cursor(question, version_tag(entry), *place._replace(line=place.line + bias))

    if params.cursor:
        place = _resumed(params.cursor, question, entry, bias)
        start_line = place.line if bias else start_line
    elif bias:
        place, start_line = _tail(file, -start_line, not source.is_gzipped, deadline)
        deadline = math.inf  # Those lines have just been counted within the deadline.
    cursor = encoding = None
    try:
        excerpt = read_excerpt(file, place, start_line, max_lines, max_chars, deadline)
    except LineNotReached as stop:
        cursor = cursor_at(stop.reached)
        text, content, line = out_of_time_note(cursor).lstrip(), "", stop.reached.line
    else:
        content, line = excerpt.content, excerpt.start.line
        heading = f"[Not all of it can be read, because {source.problem}]\n" * bool(source.problem)
        heading += "[Lines are numbered from the end]\n" * (line < 0)
        if excerpt.sources:
            # Name a guess even if it is not made until the page's second block.
            parts = [block.decoded for _, block, _ in excerpt.sources]
            decoded = max(parts, key=lambda part: (part.encoding.is_guess, part.is_damaged))
            encoding = decoded.encoding
            heading += _encoding_note(decoded, max_chars)
        lines = numbered(excerpt, max_lines)
        text = heading + "\n".join(lines)
        if not lines:
            text = heading * bool(source.problem) + _past_the_end(excerpt, source)
        elif len(text) > max_chars or content.count("\n", 0, -1) >= len(lines):
            end = excerpt.place_at(len(content))
            longest = cursor_at(TextPosition(file.size, 2**21, end.line, 1))
            size_note = _size_note(excerpt, entry)
            lines, length = _fitted(lines, max_chars - len(heading + size_note + cut_note(longest)))
            cursor = cursor_at(excerpt.place_at(length))
            text = heading + "\n".join(lines) + size_note + cut_note(cursor)
            content = content[:length]
    return ReadOutput(
        text=text,
        path=params.path,
        version=entry.version,
        size=entry.size,
        kind=source.kind,
        problem=source.problem or None,
        content=content,
        start_line=line,
        encoding=encoding.name if encoding else None,
        encoding_is_guess=encoding is not None and encoding.is_guess,
        next_cursor=cursor,
    )


def _tail(file: TextFile, count: int, can_skip: bool, deadline: float) -> tuple[TextPosition, int]:
    """Return where to read from, and the line to skip to, for the last `count` lines."""
    reach = BLOCK_SIZE if can_skip and file.size > _MAX_BYTES_COUNTED else file.size
    while True:
        # A multiple of four is also the start of a unit of UTF-16 and UTF-32.
        offset, lines = max(file.size - reach, 0) // 4 * 4, 0
        for index, block in enumerate(file.blocks(offset)):
            if index > 1 and time.monotonic() > deadline:
                raise ActionError("limit", "Out of time before those lines were found.")
            lines += block.count_line_ends()
            lines += block.is_last and block.text()[-1:] not in ("", "\n")
        if not offset:
            return _START, max(lines - count + 1, 1)
        if lines > count:
            return TextPosition(offset, 0, -lines), -count
        reach *= 4


def _encoding_note(decoded: Decoded, max_chars: int) -> str:
    encoding = decoded.encoding
    if not (encoding.is_guess or decoded.is_damaged):
        return ""
    if max_chars < _ROOM_FOR_ADVICE:
        return f"[Read as {encoding.name}?]\n"
    damage = ". \ufffd marks invalid bytes" * decoded.is_damaged
    remedy = ". Pass encoding if it looks wrong" * encoding.is_guess
    return f"[Read as {encoding}{damage}{remedy}]\n"


def _resumed(cursor: str, question: object, entry: Entry, bias: int) -> TextPosition:
    version, *numbers = decode_cursor(cursor, question, int, int, int, int, int)
    place = TextPosition(*numbers)
    place = place._replace(line=place.line - bias)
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
    if block.offset or not block.is_last:
        return f"\n[Bytes in the file: {entry.size:,}]"
    count = block.text().count("\n", 0, -1) + 1
    return f"\n[Lines in the file: {count}]"


def _past_the_end(excerpt: Excerpt, source: Source) -> str:
    count = excerpt.start.line - 1 + excerpt.start.mid_line
    if count:
        return f"[The file ends at line {count}]"
    return "[The file is empty]" if source.kind == "text" else "[The document has no text]"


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
    end = offset + len(data)
    has_more = bool(data) and end < entry.size
    note_read(context, params.path, entry.version, entry.size, () if has_more else ALL_LINES)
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
