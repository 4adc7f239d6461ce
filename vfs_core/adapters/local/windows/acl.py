"""Windows access control lists, and the modes that stand for them.

| mode | the list |
|---|---|
| 644 | inherits from the folder, or lets everyone in |
| 640 | inherits nothing, and names other users or groups |
| 600 | lets in only this user, the system and administrators |

A saved list is the entry's mode, whether it inherits, and then its own rules in Windows' format.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

from vfs_core._support import nt

#: A self-relative `SECURITY_DESCRIPTOR`, an `ACL`, and an `ACE` up to its SID.
_DESCRIPTOR, _LIST, _RULE = (
    struct.Struct("<BxH4I"),
    struct.Struct("<BxHH2x"),
    struct.Struct("<BBHI"),
)
_SAVED = struct.Struct("<4sH?")
_MAGIC = b"DACL"
_SE_DACL_PRESENT, _SE_DACL_AUTO_INHERITED, _SE_DACL_PROTECTED = 0x4, 0x400, 0x1000
_SE_SELF_RELATIVE = 0x8000
_ALLOW, _DENY = 0, 1
_TO_CHILDREN, _INHERITED = 0x3, 0x10
_FULL_CONTROL, _READ_AND_RUN = 0x1F01FF, 0x1200A9


def _sid(authority: int, *parts: int) -> bytes:
    return struct.pack(f"<BB5xB{len(parts)}I", 1, len(parts), authority, *parts)


_EVERYONE, _SYSTEM, _ADMINISTRATORS = _sid(1, 0), _sid(5, 18), _sid(5, 32, 544)
#: Everyone, Authenticated Users and Users.
_CROWDS = {_EVERYONE, _sid(5, 11), _sid(5, 32, 545)}
#: The last two are Creator Owner and Owner Rights.
_TRUSTED = {_SYSTEM, _ADMINISTRATORS, _sid(3, 0), _sid(3, 4)}


class Access(NamedTuple):
    """Who may use an entry."""

    #: The group's and others' bits of a file's mode.
    shared: int
    inherits: bool
    #: The rules that are not inherited, or `None` if the mode says all that they do.
    own: bytes | None


class Exactly(int):
    """A mode for a new file that stands for the list in a security descriptor.

    An ordinary mode cannot. A moved file keeps what it inherited from its old folder, and many
    folders, such as a user's own, hand rules down without marking them as inherited.
    """

    descriptor: bytes

    def __new__(cls, descriptor: bytes) -> Self:
        mode = super().__new__(cls, 0o600)
        mode.descriptor = descriptor
        return mode


@lru_cache(maxsize=1024)
def access_in(descriptor: bytes) -> Access:
    _, control, _, _, _, start = _DESCRIPTOR.unpack_from(descriptor)
    if not (start and control & _SE_DACL_PRESENT):
        return Access(0o044, True, None)
    rules = _rules(descriptor[start:])
    own = [rule for rule in rules if not rule[1] & _INHERITED]
    inherits = not control & _SE_DACL_PROTECTED
    shared = _shared_by(own) if len(own) == len(rules) else 0o044
    if not inherits:
        is_plain = _list_of(own) in (private(False), private(True))
    elif len(own) < len(rules):
        is_plain = not own
    else:
        is_plain = all(map(_is_ordinary, own))
    return Access(shared, inherits, None if is_plain else _list_of(own))


def _rules(acl: bytes) -> list[bytes]:
    rules, start = [], _LIST.size
    for _ in range(_LIST.unpack_from(acl)[2]):
        size = _RULE.unpack_from(acl, start)[2]
        rules.append(acl[start : start + size])
        start += size
    return rules


def _list_of(rules: Sequence[bytes]) -> bytes:
    return _LIST.pack(2, _LIST.size + sum(map(len, rules)), len(rules)) + b"".join(rules)


def _shared_by(rules: Iterable[bytes]) -> int:
    let_in = {rule[_RULE.size :] for rule in rules if rule[0] != _DENY}
    return 0o044 if let_in & _CROWDS else 0o040 if let_in - _TRUSTED - {nt.current_user()} else 0


def _is_ordinary(rule: bytes) -> bool:
    kind, _, _, rights = _RULE.unpack_from(rule)
    only_reads = rule[_RULE.size :] == _EVERYONE and not rights & ~_READ_AND_RUN
    return kind == _ALLOW and (only_reads or not _shared_by([rule]))


def _allowing(sid: bytes, rights: int, flags: int) -> bytes:
    return _RULE.pack(_ALLOW, flags, _RULE.size + len(sid), rights) + sid


def private(is_directory: bool) -> bytes:
    flags = _TO_CHILDREN if is_directory else 0
    owners = dict.fromkeys((nt.current_user(), _SYSTEM, _ADMINISTRATORS))
    return _list_of([_allowing(sid, _FULL_CONTROL, flags) for sid in owners])


def public(is_directory: bool) -> bytes:
    """Return the list for a public entry in a folder that has nothing to hand down."""
    return _list_of([*_rules(private(is_directory)), _allowing(_EVERYONE, _READ_AND_RUN, 0)])


def empty() -> bytes:
    return _list_of([])


def for_new(mode: int, is_directory: bool) -> bytes | None:
    """Return the security descriptor to create an entry with, or `None` to let it inherit."""
    return None if mode & 0o004 else protected(private(is_directory))


def protected(rules: bytes) -> bytes:
    """Return a security descriptor that has `rules` and inherits nothing."""
    control = _SE_SELF_RELATIVE | _SE_DACL_PRESENT | _SE_DACL_PROTECTED | _SE_DACL_AUTO_INHERITED
    return _DESCRIPTOR.pack(1, control, 0, 0, 0, _DESCRIPTOR.size) + rules


def saved(mode: int, inherits: bool, rules: bytes) -> bytes:
    return _SAVED.pack(_MAGIC, mode & 0o777, inherits) + rules


def loaded(acl: bytes) -> tuple[bool, bytes]:
    """Return whether a saved list inherits, and its own rules."""
    return _SAVED.unpack_from(acl)[2], acl[_SAVED.size :]


# The functions of the POSIX `acl` module, on a saved list.


def is_well_formed(acl: bytes) -> bool:
    try:
        rules = _rules(acl[_SAVED.size :])
    except struct.error:
        return False
    # Windows is given only an address, so each length must be true.
    return (
        acl.startswith(_MAGIC)
        and all(_RULE.size < len(rule) == int.from_bytes(rule[2:4], "little") for rule in rules)
        and len(acl) < 2**16
        and _list_of(rules) == acl[_SAVED.size :]
    )


def mode_of(acl: bytes) -> int:
    return int(_SAVED.unpack_from(acl)[1]) & 0o777


def mode_in_place_of(acl: bytes) -> int:
    return mode_of(acl) & 0o700


def with_mode(acl: bytes, mode: int) -> bytes:
    if mode_of(acl) & ~mode & 0o044:
        return saved(mode & 0o700, False, private(bool(mode_of(acl) & 0o100)))
    return saved(mode, *loaded(acl))


def for_another_group(acl: bytes) -> bytes:
    return acl
