"""Listing a zip or tar file. A zip that is an Office file goes to the module for its format."""

from __future__ import annotations

import io
import json
import tarfile
import zipfile
from collections.abc import Iterator
from importlib import import_module

from vfs_actions.documents import limits
from vfs_actions.documents.kinds import ARCHIVE_HEADING, OFFICE_PART, kind_of
from vfs_actions.documents.limits import Unreadable


def lines(data: bytes) -> Iterator[str]:
    if kind_of(data) == "tar":
        yield ARCHIVE_HEADING
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as tar:
            for member in tar:
                detail = f"link to {_shown(member.linkname)}" if member.linkname else member.size
                yield _line(member.name + "/" * member.isdir(), detail)
        return
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = archive.infolist()
    names = {member.filename for member in members}
    kinds = (
        found.lastgroup for found in map(OFFICE_PART.fullmatch, map(str.encode, names)) if found
    )
    if "[Content_Types].xml" in names and (kind := next(kinds, None)):
        # `zipfile` unpacks no more of a member than the size that is declared for it.
        if sum(member.file_size for member in members) > limits.MAX_UNPACKED_BYTES:
            raise Unreadable(limits.UNPACKS_TOO_LARGE)
        if b"//purl.oclc.org/ooxml/" in archive.read("_rels/.rels"):
            raise Unreadable("it was saved as Strict Open XML, and not in the usual form")
        yield from import_module(f"{__package__}.{kind}").lines(data)
        return
    yield ARCHIVE_HEADING
    for each in members:
        yield _line(each.filename, f"{each.file_size}{', encrypted' * (each.flag_bits & 1)}")


def _line(name: str, detail: object) -> str:
    return _shown(name) if name.endswith("/") else f"{_shown(name)}\t{detail}"


def _shown(name: str) -> str:
    return name if name.isprintable() else json.dumps(name)
