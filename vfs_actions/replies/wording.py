"""Names, lists and numbers as a model is shown them, and text that any provider can carry."""

from __future__ import annotations

import json

#: How much of a revision's id is shown.
SHORT_ID = 12
#: How many paths or changes `data` lists where it has no next page.
LISTED_IN_DATA = 100


def shown(name: str) -> str:
    """A name on one line: as it is, or as a JSON string where it holds something unprintable."""
    return name if name.isprintable() else json.dumps(name)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def encodable(text: str) -> str:
    """A name on disk may hold bytes that are not UTF-8, which no provider's JSON can carry."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()
