"""The names that Windows takes for something else: a device, a stream, or another file."""

from __future__ import annotations

import re
from contextlib import suppress

from vfs_core._support import nt
from vfs_core.errors import InvalidPathError

_MOST_UNITS = 255
_FORBIDDEN = re.compile(r'[\x00-\x1f<>:"/\\|?*]')
_DEVICE = re.compile(
    r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[1-9¹²³]) *(\.|\Z)", re.IGNORECASE
)
_FITS_8_3 = re.compile(r"[^.]{1,8}(\.[^.]{1,3})?")


class BadName(InvalidPathError, OSError):
    """An `OSError` too, so that the adapter adds the path as it does to any failure of the disk."""


def objection(name: str) -> str | None:
    """Return why `name` cannot be used, or `None` if it can."""
    if found := _FORBIDDEN.search(name):
        hint = "; separate names with '/'" if found[0] == "\\" else ""
        return f"a name on Windows cannot hold {found[0]!r}{hint}"
    if name.endswith((".", " ")):
        return "a name on Windows cannot end with a dot or a space"
    if found := _DEVICE.match(name):
        return f"{found[1].upper()} is the name of a device on Windows"
    if len(name) > _MOST_UNITS // 2 and len(nt.wide(name)) > 2 * _MOST_UNITS:
        return "a name in the path is too long for this disk"
    return None


def decoded(raw: bytes | str) -> str:
    """Return `raw` as text. An unpaired surrogate, which Windows allows, arrives as three bytes."""
    if isinstance(raw, str):
        return raw
    with suppress(UnicodeError):
        text = raw.decode("utf-8", "surrogatepass")
        # Two surrogates that do pair up would be a second spelling of one character.
        if text.isascii() or nt.narrow(nt.wide(text)) == text:
            return text
    raise BadName("a name on Windows must be valid Unicode")


def checked(raw: bytes | str) -> str:
    """Return one name as text, or raise `InvalidPathError`."""
    name = decoded(raw)
    if reason := objection(name):
        raise BadName(reason)
    return name


def name_in(record: bytes) -> str:
    """Return the long name in a record from `nt.query_directory`."""
    return nt.narrow(record[68 : 68 + int.from_bytes(record[60:64], "little")])


def stored(directory: int, name: str) -> str | None:
    """Return the long name of the entry that `name` would open, or `None` if there is none."""
    found = list(map(name_in, nt.query_directory(directory, name)))
    return name if name in found else next(iter(found), None)


def is_same(name: str, other: str | None) -> bool:
    return other is not None and name.casefold() == other.casefold()


def may_be_short(name: str, handle: int | None = None) -> bool:
    """Whether `name`, by which `handle` was opened, could be the 8.3 alias of a longer name."""
    if not _FITS_8_3.fullmatch(name):
        return False
    if "~" in name or handle is None:
        return "~" in name
    # Windows puts a tilde in each alias that it makes, but an administrator can set any other.
    try:
        found = nt.query(handle, nt.NORMALIZED_NAME, 1024)
        if (end := 4 + int.from_bytes(found[:4], "little")) > len(found):
            found = nt.query(handle, nt.NORMALIZED_NAME, end)
    except OSError:
        return False
    return not is_same(name, nt.narrow(found[4:end]).rpartition("\\")[2])


def taken() -> BadName:
    return BadName("the name is taken, as the short (8.3) name of another file")
