"""Formatting names and counts for a model."""

from __future__ import annotations

import json

#: How many characters of a revision's id are shown.
SHORT_ID = 12
#: The most paths or changes that `data` lists in an answer that is not paged.
LISTED_IN_DATA = 100


def shown(name: str) -> str:
    """Return `name` as it is, or as a JSON string if it has an unprintable character."""
    if "\\udc" in name:
        # Tell it from the escape of an undecodable byte.
        return '"' + "\\u005cudc".join(json.dumps(p)[1:-1] for p in name.split("\\udc")) + '"'
    return name if name.isprintable() else json.dumps(name)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def encodable(text: str) -> str:
    """Escape lone surrogates, which non-UTF-8 file names have and providers' JSON cannot hold."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()
