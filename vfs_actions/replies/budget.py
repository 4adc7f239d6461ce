"""Turning an action's output into a `Result` that fits the budget, in pages if necessary."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json

from vfs_actions.definition.errors import ActionError
from vfs_actions.definition.models import Output, Page
from vfs_actions.definition.results import Result
from vfs_actions.definition.runs import fingerprint
from vfs_actions.replies.pages import cut_note, decode_cursor, encode_cursor
from vfs_actions.replies.wording import encodable

#: The prefix that tells this module's cursors from those that an action makes itself.
MARK = "~"
# Data whose JSON is over this many times `max_chars` is moved into the text and paged.
_DATA_PER_TEXT = 4


class Answer(NamedTuple):
    """An action's whole text and data. `data` is `None` if it was moved into the text."""

    text: str
    data: dict[str, Any] | None
    #: The key of a value in `data` that `text` ends with.
    long_field: str | None = None


class PagePosition(NamedTuple):
    offset: int = 0
    #: A digest of the whole text, so that pages of two different answers are never joined.
    digest: str = ""
    #: The action's own cursor, if it has one.
    inner: str = ""


def answer_of(output: BaseModel | str, max_chars: int, may_be_long: bool) -> Answer:
    if isinstance(output, str):
        return Answer(encodable(output), {})
    data = output.model_dump(mode="json")
    text = output.text if isinstance(output, Output) else ""
    if isinstance(output, Output) and output._long_field:
        return Answer(encodable(text), data, output._long_field)
    if isinstance(output, Page) or (text and not may_be_long):
        return Answer(encodable(text), data)
    as_json = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    if len(as_json) > _DATA_PER_TEXT * max_chars:
        return Answer(encodable(f"{text}\n{as_json}" if text else as_json), None)
    return Answer(encodable(text or as_json), data)


def pinned(answer: Answer, position: PagePosition) -> PagePosition:
    """Return `position` with the digest of `answer`. Raise if it is from a different answer."""
    digest = fingerprint(answer.text)[:10]
    if position.digest not in ("", digest):
        raise ActionError(
            "conflict", "The answer has changed since that page. Repeat the call without a cursor."
        )
    return position._replace(digest=digest)


def page(answer: Answer, position: PagePosition, question: str, max_chars: int) -> Result:
    """Return the page of `answer` that starts at `position`. Only the first carries the data."""
    text, start, whole_data = answer.text, position.offset, answer.data or {}

    def cursor_at(offset: int) -> str:
        return MARK + encode_cursor(question, *position._replace(offset=offset))

    end, cursor, note = len(text), whole_data.get("next_cursor"), ""
    if end - start > max_chars:
        end = start + max(1, max_chars - len(cut_note(cursor_at(len(text)))))
        line_end = text.rfind("\n", (start + end) // 2, end)
        end = line_end + 1 if line_end >= 0 else end
        cursor = cursor_at(end)
        note = cut_note(cursor)
    data = {"text": text[start:end]} | ({} if start else whole_data) | {"next_cursor": cursor}
    if answer.long_field:
        begins = len(text) - len(whole_data[answer.long_field])
        data[answer.long_field] = text[max(start, begins) : end]
    return Result(clipped(text[start:end] + note, max_chars), data)


def position_of(cursor: str, question: str) -> PagePosition:
    return PagePosition(*decode_cursor(cursor.removeprefix(MARK), question, int, str, str))


def clipped(text: str, max_chars: int) -> str:
    """Truncate text that cannot have a next page."""
    note = "\n[Cut.]"
    return text if len(text) <= max_chars else text[: max_chars - len(note)] + note


def encodable_data(data: dict[str, Any]) -> dict[str, Any]:
    try:
        to_json(data)
    except PydanticSerializationError:
        return {encodable(key): _encodable_value(value) for key, value in data.items()}
    return data


def _encodable_value(value: object) -> object:
    if isinstance(value, dict):
        return encodable_data(value)
    if isinstance(value, list):
        return list(map(_encodable_value, value))
    return encodable(value) if isinstance(value, str) else value
