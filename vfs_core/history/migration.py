"""Reading what version 0.1.0 stored, in format 1.

Each function turns one kind of stored thing into its format 2 form, in memory. Nothing is rewritten
to open a history, so opening works read-only and cannot be cut short. New segments and records are
added beside the old ones, and `prune` stores the old ones anew.
"""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import Any

from vfs_core import paths
from vfs_core.adapter import Adapter
from vfs_core.entries import Attributes, Kind
from vfs_core.errors import ABSENT, IsDirectoryError
from vfs_core.history import nodes
from vfs_core.history.frames import damaged, natural, require, to_json, typed
from vfs_core.operations import files
from vfs_core.operations.edits import Node

#: The role of an object in a format 1 pack, whose index does not give one.
UNKNOWN_ROLE = b"?"
_BLOCK_SIZE = 4 * 2**20
_PLACE = struct.Struct(">32s16sII")
_TREE_ROW = struct.Struct(">cHQ32s")
_KINDS: dict[bytes, Kind] = {b"f": "file", b"d": "directory", b"s": "symlink"}
#: Undo records knew content by its plain hash. Such an id is marked by this in front of it.
_PLAIN_HASH = b"1"

# Objects and the log.


def role_of(digest: bytes, data: bytes) -> bytes | None:
    """Return the role under which `data` has this `digest`, if it has it under any."""
    return next((r for r in (b"b", b"t", b"l") if sha256(r + data).digest() == digest), None)


def is_block(role: bytes, size: int) -> bool:
    """Whether the object of a file of `size` bytes holds those bytes, rather than a list."""
    return role == UNKNOWN_ROLE and size <= _BLOCK_SIZE


def blocks(role: bytes, listed: bytes, size: int) -> list[tuple[bytes, int]]:
    """Return the pieces of a large file, from its list of blocks."""
    require(role == b"l" and len(listed) == 32 * -(-size // _BLOCK_SIZE))
    return [
        (listed[at : at + 32], min(_BLOCK_SIZE, size - at // 32 * _BLOCK_SIZE))
        for at in range(0, len(listed), 32)
    ]


def directory_rows(
    role: bytes, data: bytes, read: Callable[[bytes, int], bytes]
) -> Iterator[tuple[str, str]]:
    """Yield the name and the row of each entry. `read` fetches a link's target."""
    require(role == b"t")
    position = 0
    while position < len(data):
        letter, mode, size, content = _TREE_ROW.unpack_from(data, position)
        end = data.index(b"\0", position + _TREE_ROW.size)
        if letter == b"s":
            require(size <= paths.MAX_PATH_BYTES)
            content = read(content, size)
        node = Node(_KINDS[letter], size, content, Attributes(None if mode == 0xFFFF else mode))
        yield paths.decode(data[position + _TREE_ROW.size : end]), nodes.encode(node)
        position = end + 1


def revision_line(line: bytes) -> bytes:
    fields = json.loads(line[20:])
    root = Node("directory", fields.pop("entries"), bytes.fromhex(fields.pop("tree")))
    return b"\n" + line[:21] + to_json(fields | {"root": nodes.encode(root)})


def places(table: bytes) -> Iterator[tuple[bytes, bytes, int, int]]:
    """Yield the digest, pack name, offset and length of each object in a segment's table."""
    return _PLACE.iter_unpack(table)


# Undo records.


def is_record_id(name: str) -> bool:
    """Whether this is the id of a format 1 record, which starts with its inverted time."""
    return name[0] != "0"


def record_fields(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Convert the header of a step, a seal or a key's claim."""
    label, *rest = fields["header"]
    began = 16**13 - 1 - int(name[:13], 16)
    # A record that was part of another said so at the end of its label.
    part_of = re.fullmatch(r"[\w-]+, part of ([0-9a-f]{28})", label)
    edits, saved_at = [], {}
    for path, before, after, uncertain in fields.get("transitions", ()):
        old, new = (each and _node(*each[:6]) for each in (before, after))
        if is_saved := bool(before and before[6]):
            part, offset = before[6]
            require(re.fullmatch(r"[0-9]{1,12}(\.data)?", part))
            saved_at[old.content.hex()] = part, natural(offset)
        rows = [each and nodes.encode(each) for each in (old, new)]
        edits.append([path, *rows, None, None, typed(uncertain, bool), is_saved])
    return {
        "part_of": part_of and part_of[1],
        **fields,
        "id": fields.get("id", name),
        "header": [label, *rest, began],
        "edits": edits,
        "uses": [],
        "saved_at": saved_at,
    }


def _node(kind: Kind, text: str, size: int, mode: int, visibility: Any, content_type: str) -> Node:
    content = _PLAIN_HASH + bytes.fromhex(text) if kind == "file" else paths.encode(text)
    return Node(kind, size, content, Attributes(mode, None, content_type, visibility))


def is_plain_hash(content: bytes) -> bool:
    """Whether a file's id comes from a format 1 record. Its node may have 0 for a size."""
    return len(content) == 33


def plain_hash(chunks: Iterable[bytes]) -> bytes:
    hasher = sha256()
    for chunk in chunks:
        hasher.update(chunk)
    return _PLAIN_HASH + hasher.digest()


def saved_chunks(state: Adapter, file: str, offset: int, node: Node) -> Iterator[bytes]:
    """Yield a saved file's bytes. A bad checksum raises before a write of them can publish."""
    try:
        chunks = files.stream(*state.open(file), offset=offset, length=node.size)
    except (*ABSENT, IsDirectoryError):
        raise damaged(file, "is missing") from None
    hasher = sha256()
    for chunk in chunks:
        hasher.update(chunk)
        yield chunk
    if _PLAIN_HASH + hasher.digest() != node.content:
        raise damaged(file, "fails its checksum")
