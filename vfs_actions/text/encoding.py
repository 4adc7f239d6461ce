"""Encoding new text for a file, so that the file never holds two encodings."""

from __future__ import annotations

from typing import NamedTuple

from vfs_actions.definition.errors import advice
from vfs_actions.documents.kinds import IMAGES, kind_of
from vfs_actions.text.decoding import (
    UTF8,
    Encoding,
    encoding_from_start,
    for_new_file,
    identify,
    is_binary,
    line_end_of,
    wide_readings,
)
from vfs_core.errors import VFSError


def _how_to_convert() -> str:
    return advice(" To convert the file, overwrite it with {write_file} and an encoding.")


class TextError(VFSError, ValueError):
    """The text cannot go into this file. The reason says what to send instead."""

    code = "invalid_arguments"


class Encoded(NamedTuple):
    data: bytes
    encoding: Encoding


def refuse_document(data: bytes, given: str) -> None:
    """Raise if a model reads other text for this file than its bytes, so an edit would ruin it."""
    kind = kind_of(data)
    if kind == "notebook" and not given:
        raise TextError(
            "A notebook is shown as cells, which cannot be edited as text. To read and edit its"
            " JSON, pass encoding=utf-8."
        )
    if kind not in (None, "notebook", *IMAGES):
        raise TextError(
            "This file is a document or an archive, so it cannot be edited as text."
            " Put the new text in another file."
        )


def encode_like(old: bytes | None, content: str, given: str = "") -> Encoded:
    """Encode `content` to replace the file `old`: with its line ends, and encoding unless given."""
    encoding = for_new_file(given)
    if old and (kind := kind_of(old)) and kind != kind_of(content.encode("utf-8", "replace")):
        refuse_document(old, given)
    if old and not is_binary(old):
        saved = identify(old)
        content = _with_line_ends_of(old, saved, content)
        if not given:
            encoding = saved
        elif saved.bom and given in (saved.name, saved.name[:6]):
            encoding = Encoding(saved.name, saved.bom)
    if encoding.bom:
        content = content.removeprefix("\ufeff")
    # None of the old text stays, so a wrong guess cannot mix two encodings.
    return Encoded(encoding.bom + encode(content, encoding._replace(rivals=())), encoding)


def addition(old: bytes, content: str, given: str = "") -> Encoded:
    """Return the bytes to append to the file `old`, in its encoding and with its line ends."""
    if not old:
        return encode_like(None, content, given)
    if is_binary(old) and is_binary(old, given):
        refuse_document(old, given)
        if not given and len(old) % 2 == 0 and wide_readings(old):
            raise TextError("This file is binary or UTF-16. Pass the encoding to append in.")
        encoding = encoding_from_start(old, given) or UTF8
        return Encoded(encode(content, encoding), encoding)
    encoding = encoding_to_add_in(old, given)
    if encoding.is_wide and len(old) % len("\n".encode(encoding.name)):
        message = f"This file ends inside a character of {encoding.name}."
        raise TextError(message + _how_to_convert())
    return Encoded(encode(_with_line_ends_of(old, encoding, content), encoding), encoding)


def encoding_to_add_in(old: bytes, given: str) -> Encoding:
    """Return the encoding for text that joins the text of `old`.

    If the file's bytes contradict `given`, the result has their own encoding as a rival.
    """
    refuse_document(old, given)
    found = identify(old)
    chosen = encoding_from_start(old, given) if given else None
    if chosen is None:
        return found
    if found.bom and not found.name.startswith(given.removesuffix("-sig")):
        message = f"This file's byte order mark says {found.name}, not {given}."
        raise TextError(message + _how_to_convert())
    if chosen.name == found.name:
        return chosen
    is_ascii = old.isascii() and 0 not in old
    is_utf8 = found.name == "utf-8" and not is_ascii and not (chosen.is_wide and 0 in old)
    if is_utf8 or found.is_wide or (is_ascii and chosen.is_wide) or not _is_valid(old, chosen):
        return chosen._replace(rivals=(found.name,))
    return chosen


def _is_valid(data: bytes, encoding: Encoding) -> bool:
    try:
        data.decode(encoding.name)
    except UnicodeError:
        return False
    return True


def _with_line_ends_of(old: bytes, encoding: Encoding, content: str) -> str:
    # Outside UTF-16 and UTF-32, CR and LF are the same bytes in every encoding.
    line_end = line_end_of(old.decode(encoding.name if encoding.is_wide else "latin-1", "replace"))
    return content.replace("\r\n", "\n").replace("\n", line_end) if line_end else content


def encode(text: str, encoding: Encoding) -> bytes:
    """Encode `text`, unless the encoding cannot hold it or a rival would store it differently."""
    try:
        data = text.encode(encoding.name)
    except UnicodeEncodeError as error:
        character = text[error.start]
        if encoding.name.startswith("utf"):
            message = f"The text holds {character!r}, which is half of a character. Send it whole."
            raise TextError(message) from None
        raise TextError(
            f"The file's encoding ({encoding}) cannot hold {character!r} (U+{ord(character):04X})."
            f" Use another character{', or pass the right encoding' * encoding.is_guess}."
            + _how_to_convert()
        ) from None
    for rival in encoding.rivals:
        if text.encode(rival, "replace") == data:
            continue
        if encoding.is_guess:
            raise TextError(
                f"This file may be {encoding.name} or {rival}, which store the new text"
                " differently. Pass the encoding in which it reads correctly."
            )
        raise TextError(
            f"This file is in {rival} by its bytes, so adding {encoding.name} would mix two"
            f" encodings.{_how_to_convert()}"
        )
    return data
