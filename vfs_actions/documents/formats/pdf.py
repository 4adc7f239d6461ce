"""The text, notes and form fields of a PDF, by PDFium."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator

import pypdfium2
from pypdfium2 import raw

from vfs_actions.documents.formats import one_line
from vfs_actions.documents.limits import Unreadable

# PDFium's mark for a hyphen that split a word at the end of a line.
_SOFT_HYPHENS = str.maketrans("\x02\ufffe", "--")
_PAGES_NAMED = 5


def lines(data: bytes) -> Iterator[str]:
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError:
        if raw.FPDF_GetLastError() in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("it is encrypted, and needs a password") from None
        raise
    scans = []
    for number, page in enumerate(document, 1):
        text = page.get_textpage().get_text_range().translate(_SOFT_HYPHENS).strip()
        yield f"[Page {number} of {len(document)}]"
        if text:
            yield text
        if _is_scan(page, text):
            scans.append(str(number))
            yield "[This page is a scan or a picture, whose text cannot be read]"
        yield from _annotations(page)
        page.close()
    if len(scans) == len(document):
        raise Unreadable("it is scanned, so its pages are pictures and not text")
    if scans:
        named = ", ".join(scans[:_PAGES_NAMED]) + ", ..." * (len(scans) > _PAGES_NAMED)
        raise Unreadable(f"it has scanned pages ({named})")


def _is_scan(page: pypdfium2.PdfPage, text: str) -> bool:
    """Whether a page is a picture. A scanner may stamp a few words of real text on one."""
    if len(text) > 80:
        return False
    if not text:
        return any(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    boxes = (image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    most = 0.8 * page.get_width() * page.get_height()
    return any((right - left) * (top - bottom) > most for left, bottom, right, top in boxes)


def _annotations(page: pypdfium2.PdfPage) -> Iterator[str]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        subtype = raw.FPDFAnnot_GetSubtype(annotation)
        if subtype == raw.FPDF_ANNOT_WIDGET:
            if value := _string(annotation, b"V"):
                yield f"[Field {_string(annotation, b'T')}] {value}"
        elif subtype not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP) and (
            note := _string(annotation, b"Contents")
        ):
            yield f"[Note] {note}"
        raw.FPDFPage_CloseAnnot(annotation)


def _string(annotation: object, key: bytes) -> str:
    size = raw.FPDFAnnot_GetStringValue(annotation, key, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    raw.FPDFAnnot_GetStringValue(annotation, key, buffer, size)
    return one_line(bytes(buffer)[:-2].decode("utf-16le", "replace"))
