"""POSIX ACLs, in the binary form that Linux keeps in an extended attribute."""

from __future__ import annotations

import struct

_HEADER = struct.pack("<I", 2)
#: A tag, its three permission bits, and the id of a named user or group.
_RULE = struct.Struct("<HHI")
_OWNER, _GROUP, _NAMED_GROUP, _MASK, _OTHERS = 1, 4, 8, 16, 32


def is_well_formed(acl: bytes) -> bool:
    """Whether the functions below can take `acl`. The kernel checks the rest."""
    if not acl.startswith(_HEADER) or (len(acl) - len(_HEADER)) % _RULE.size:
        return False
    return {_OWNER, _GROUP, _OTHERS} <= _bits(acl).keys()


def mode_of(acl: bytes) -> int:
    """Return the mode that a file with `acl` shows. Its group bits are the mask."""
    bits = _bits(acl)
    return bits[_OWNER] << 6 | bits.get(_MASK, bits[_GROUP]) << 3 | bits[_OTHERS]


def mode_in_place_of(acl: bytes) -> int:
    """Return the widest mode that, with no ACL, gives nobody more than `acl` does."""
    shared = 0o7
    for tag, bits in _bits(acl).items():
        if tag != _OWNER:
            shared &= bits
    return mode_of(acl) & 0o700 | shared * 0o011


def with_mode(acl: bytes, mode: int) -> bytes:
    """Return `acl` as `chmod` would leave it."""
    group = _MASK if _MASK in _bits(acl) else _GROUP
    return _replace(acl, {_OWNER: mode >> 6 & 7, group: mode >> 3 & 7, _OTHERS: mode & 7})


def for_another_group(acl: bytes) -> bytes:
    """Narrow `acl` for a file that has the wrong group, so that neither group's members gain."""
    bits = _bits(acl)
    shared = bits[_GROUP] & bits.get(_MASK, 7) & bits[_OTHERS]
    return _replace(acl, {_GROUP: shared & bits.get(_NAMED_GROUP, 7), _OTHERS: shared})


def _bits(acl: bytes) -> dict[int, int]:
    """Return, by tag, the bits that every rule with that tag has."""
    found: dict[int, int] = {}
    for tag, bits, _ in _RULE.iter_unpack(acl[len(_HEADER) :]):
        found[tag] = found.get(tag, 7) & bits
    return found


def _replace(acl: bytes, changes: dict[int, int]) -> bytes:
    rules = _RULE.iter_unpack(acl[len(_HEADER) :])
    return _HEADER + b"".join(
        _RULE.pack(tag, changes.get(tag, old), who) for tag, old, who in rules
    )
