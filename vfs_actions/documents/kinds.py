"""Recognising a file by its first bytes, whatever it is called."""

from __future__ import annotations

import re

#: How much of a file's start `kind_of` looks at.
HEAD_SIZE = 2**16

IMAGES = frozenset(("png", "jpeg", "gif", "webp", "tiff", "bmp"))
#: The name of the main member of an Office file.
OFFICE_PART = re.compile(
    rb"(?P<docx>word/document\d*\.xml)|(?P<xlsx>xl/workbook\.xml)|(?P<pptx>ppt/presentation\.xml)"
)
#: The first line of the text of a zip or tar file.
ARCHIVE_HEADING = "[An archive. These are the names and sizes in it, not the contents]"

_SIGNATURE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a(?=.{0,32}\0))"
    rb"|(?P<webp>RIFF....WEBPVP8)|(?P<tiff>II\*\0|MM\0\*)|(?P<bmp>BM....\0{4}..\0\0.\0{3})"
    # Office files are zips, or in the older formats and when encrypted, OLE containers.
    rb"|(?P<zip>PK\x03\x04|PK\x05\x06)|(?P<ole>\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1)"
    rb"|(?P<gzip>\x1f\x8b\x08)"
    rb"|(?:\xef\xbb\xbf)?\s{0,64}+(?:(?P<pdf>%PDF-\d\.\d *(?:[\r\n%]|\d+ 0 obj))"
    rb'|(?P<notebook>\{\s*"(?:cells|metadata|nbformat|nbformat_minor)"\s*:))',
    re.DOTALL,
)
#: How a document may begin if it is all ASCII, with no NUL.
FIRST_BYTES = frozenset(b"%{ \t\r\n\f\v")
# Readers allow other bytes before a PDF's header, as a web server may have left. Only the comment
# that marks it as binary tells such a file from a text about PDF.
_LATE_PDF = re.compile(rb"%PDF-\d\.\d\s{1,3}% ?[\x80-\xff]{4}")
_CELLS = re.compile(rb'"cells"\s*:\s*\[')
_CELL = re.compile(rb'"cell_type"\s*:\s*"(?:code|markdown|raw)"')


def kind_of(data: bytes) -> str | None:
    """Return one of `IMAGES`, `pdf`, `notebook`, `zip`, `ole`, `tar` or `gzip`, or else `None`."""
    if data.startswith((b"ustar\0", b"ustar  \0"), 257):
        return "tar"
    if (found := _SIGNATURE.match(data)) is None:
        return "pdf" if _LATE_PDF.search(data, 0, 1024) else None
    if found.lastgroup == "notebook":
        cells = _CELLS.search(data, 0, HEAD_SIZE)
        return "notebook" if cells and _CELL.search(data, cells.end(), HEAD_SIZE) else None
    return found.lastgroup
