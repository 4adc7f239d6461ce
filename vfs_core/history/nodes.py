"""How a `Node` is stored: as one line of text, in a directory or in an undo record."""

from __future__ import annotations

import json
from functools import lru_cache

from vfs_core import paths
from vfs_core.entries import Attributes, Extras, Kind, Visibility
from vfs_core.history.frames import natural, optional, require, to_json, typed
from vfs_core.operations.edits import Node

_LETTERS: dict[Kind, str] = {"file": "f", "directory": "d", "symlink": "s", "other": "o"}
_KINDS = {letter: kind for kind, letter in _LETTERS.items()}


def encode(node: Node) -> str:
    attributes = encode_attributes(node.attributes)
    return f"{_LETTERS[node.kind]} {node.size} {node.content.hex()} {attributes}"


def encode_attributes(attributes: Attributes) -> str:
    mode, moment, content_type, visibility, extras = attributes
    octal = "" if mode is None else f"{mode:o}"
    return f"{octal} {'' if moment is None else moment} {_rest(content_type, visibility, extras)}"


@lru_cache(1024)
def _rest(content_type: str | None, visibility: Visibility | None, extras: Extras | None) -> str:
    if (content_type, visibility, extras) == (None, None, None):
        return ""
    return to_json([content_type, visibility, None if extras is None else dict(extras)]).decode()


def decode(row: str) -> Node:
    """Parse a row from `encode`. Call it inside `parsing`."""
    letter, size, hex_digits, mode, moment, rest = row.split(" ", 5)
    kind, content = _KINDS[letter], bytes.fromhex(hex_digits)
    attributes = Attributes(
        int(mode, 8) if mode else None, int(moment) if moment else None, *_parsed_rest(rest)
    )
    require(0 <= (attributes.mode or 0) <= 0o7777 and abs(attributes.modified_ns or 0) < 2**63)
    if kind == "symlink":
        require(0 < len(content) <= paths.MAX_PATH_BYTES and b"\0" not in content)
    return Node(kind, natural(int(size)), content, attributes)


@lru_cache(1024)
def _parsed_rest(rest: str) -> tuple[str | None, Visibility | None, Extras | None]:
    content_type, visibility, named = json.loads(rest) if rest else (None, None, None)
    require((optional(content_type, str) or "").isprintable() and visibility in (None, "public"))
    if named is None:
        return content_type, visibility, None
    extras = sorted((name, typed(value, str)) for name, value in typed(named, dict).items())
    return content_type, visibility, tuple(extras)


def differ_only_in_time(row: str, other: str) -> bool:
    mine, theirs = row.split(" ", 5), other.split(" ", 5)
    return mine[:4] == theirs[:4] and mine[5:] == theirs[5:]
