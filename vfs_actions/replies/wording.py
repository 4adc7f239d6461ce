"""Names, lists and numbers as a model is shown them, and text that any provider can carry."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from vfs_actions.definition.errors import quoted

#: How much of a revision's id is shown.
SHORT_ID = 12
#: How many paths or changes `data` lists where it has no next page.
LISTED_IN_DATA = 100
_LISTED_IN_TEXT = 10


def shown(name: str) -> str:
    """A name on one line: as it is, or as a JSON string where it holds something unprintable."""
    return name if name.isprintable() else json.dumps(name)


def listed(names: Iterable[str]) -> str:
    names = list(names)
    others = len(names) - _LISTED_IN_TEXT
    first = ", ".join(map(quoted, names[:_LISTED_IN_TEXT]))
    return f"{first} and {others:,} more" if others > 0 else first


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def encodable(text: str) -> str:
    """A name on disk may hold bytes that are not UTF-8, which no provider's JSON can carry."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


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
