"""Saying why an OLE container cannot be read."""

from __future__ import annotations

from collections.abc import Iterator

from vfs_actions.documents.limits import BINARY, Unreadable

_OFFICE_STREAMS = ("WordDocument", "Workbook", "Book", "PowerPoint Document")


def lines(data: bytes) -> Iterator[str]:
    if "EncryptedPackage".encode("utf-16le") in data:
        raise Unreadable("it is encrypted, and needs a password")
    if any(f"{name}\0".encode("utf-16le") in data for name in _OFFICE_STREAMS):
        raise Unreadable("it is in an old Office format, such as .doc, .xls or .ppt")
    raise Unreadable(BINARY)  # Such as the `Thumbs.db` that Windows leaves in a folder.
