"""Saying why an OLE container cannot be read."""

from __future__ import annotations

from collections.abc import Iterator

from vfs_actions.documents.limits import Unreadable


def lines(data: bytes) -> Iterator[str]:
    if "EncryptedPackage".encode("utf-16le") in data:
        raise Unreadable("it is encrypted, and needs a password")
    raise Unreadable("it is in an old Office format, such as .doc, .xls or .ppt")
