"""Decoding a file, and finding its encoding, byte order mark and line ends."""

from __future__ import annotations

import codecs
import re
from contextlib import suppress
from typing import NamedTuple

BINARY_SAMPLE = 8192

# UTF-32LE comes before UTF-16LE, whose mark is the start of its own.
_BYTE_ORDER_MARKS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-32le": codecs.BOM_UTF32_LE,
    "utf-32be": codecs.BOM_UTF32_BE,
    "utf-16le": codecs.BOM_UTF16_LE,
    "utf-16be": codecs.BOM_UTF16_BE,
}
_MARKS = tuple(_BYTE_ORDER_MARKS.values())
WIDE_MARKS = _MARKS[1:]
_WIDE = ("utf-16le", "utf-16be", "utf-32le", "utf-32be")
# The names that ask for a byte order mark in a new file.
_MARKED = {"utf-8-sig": "utf-8", "utf-16": "utf-16le", "utf-32": "utf-32le"}
_NOT_FOR_FILES = ("idna", "punycode", "raw-unicode-escape", "unicode-escape")

# What chardet may choose from. With rarer code pages, it takes short Windows files for those.
_CODE_PAGES = (
    *(f"cp{page}" for page in (437, 850, 852, 866, 874, 932, 949, *range(1250, 1259))),
    *(f"iso8859-{part}" for part in (1, 2, 5, 6, 7, 8, 9, 13, 15)),
    *("big5hkscs", "euc_jis_2004", "euc_kr", "gb18030", "johab"),
    *("koi8-r", "koi8-u", "mac-roman", "tis-620"),
)
# Added to chardet's confidence, to settle near ties by how common each code page is.
_HEAD_STARTS = {"windows-1252": 0.02, "cp850": 0.001, "cp866": -0.03}
# A candidate that comes this close to the best is a rival.
_NEAR_TIE = 0.025
_DECLARES = re.compile(rb"coding|charset", re.IGNORECASE)
_NUL_IN_EVERY_WIDTH = re.compile(rb"(?:....)*?\0\0\0\0", re.DOTALL)
_CHUNK = 2**20


class Encoding(NamedTuple):
    """How a file's text is stored."""

    name: str
    bom: bytes = b""
    is_guess: bool = False
    #: Other encodings that the file may be in, and that would read it differently.
    rivals: tuple[str, ...] = ()

    @property
    def is_wide(self) -> bool:
        return self.name in _WIDE

    def __str__(self) -> str:
        """Return the name, with any doubt about it, for a model or a person to read."""
        if not self.is_guess:
            return self.name
        return f"{self.name}, a guess" + (f"; it may be {self.rivals[0]}" if self.rivals else "")


UTF8 = Encoding("utf-8")


class Decoded(NamedTuple):
    #: Without the byte order mark, and with line ends as they are in the file.
    text: str
    encoding: Encoding
    #: Whether some bytes were not valid, and became U+FFFD.
    is_damaged: bool = False


def encoding_name(given: str) -> str:
    """Return the usual name of an encoding. Raise `ValueError` if files cannot be kept in it."""
    with suppress(LookupError, ValueError):
        probe = "a+b\r\n".encode(given)
        name = re.sub(r"-(?=[lb]e$)", "", codecs.lookup(given).name)
        if name in _WIDE or name in _MARKED or (probe == b"a+b\r\n" and name not in _NOT_FOR_FILES):
            return re.sub("^cp(?=125)", "windows-", name)
    raise ValueError("not a supported encoding. Use a name such as utf-8, utf-16le or cp1252")


def for_new_file(name: str) -> Encoding:
    if name in _MARKED:
        return Encoding(_MARKED[name], _BYTE_ORDER_MARKS[_MARKED[name]])
    return Encoding(name or "utf-8")


def decode(data: bytes, given: str = "", *, forced: bool = True) -> Decoded:
    """Decode a whole file. The arguments are as for `encoding_from_start`."""
    encoding = encoding_from_start(data, given, forced=forced)
    return decode_part(data[len(encoding.bom) :] if encoding else data, encoding, given)


def decode_part(data: bytes, encoding: Encoding | None, given: str = "") -> Decoded:
    """Decode bytes from after the byte order mark, given the result of `encoding_from_start`."""
    try:
        return Decoded(data.decode((encoding or UTF8).name), encoding or UTF8)
    except UnicodeError:
        encoding = encoding or _encoding_from_content(data, given)
    with suppress(UnicodeError):
        return Decoded(data.decode(encoding.name), encoding)
    if encoding.name == "utf-8":
        return Decoded(replacing_invalid(data, "\ufffd"), encoding, True)
    return Decoded(data.decode(encoding.name, "replace"), encoding, True)


def replacing_invalid(utf8: bytes | bytearray, mark: str) -> str:
    """Decode UTF-8 with one `mark` for each invalid byte."""
    return re.sub("[\udc80-\udcff]", mark, utf8.decode("utf-8", "surrogateescape"))


def identify(data: bytes) -> Encoding:
    """Return the encoding that `decode` would use, without holding the whole text in memory."""
    return encoding_from_start(data) or _encoding_from_content(data, "")


def encoding_from_start(data: bytes, given: str = "", *, forced: bool = True) -> Encoding | None:
    """Return the encoding if the start of a file or the caller settles it.

    A byte order mark always decides. Otherwise the `given` name does. If it is not `forced`, as
    when one name is given for many files, it only takes the place of a guess.
    """
    if data.startswith(_MARKS):
        return next(
            Encoding(*each) for each in _BYTE_ORDER_MARKS.items() if data.startswith(each[1])
        )
    has_nul = data.find(0, 0, BINARY_SAMPLE) >= 0
    if given and (forced or (has_nul and for_new_file(given).is_wide)):
        found = _unmarked_wide(data) if has_nul and given in _MARKED else None
        is_same = found and found.name.startswith(given)
        return Encoding(found.name if found and is_same else for_new_file(given).name)
    return _unmarked_wide(data) if has_nul else None


def _unmarked_wide(data: bytes) -> Encoding | None:
    possible = wide_readings(data)
    if possible:
        for name, _ in _ranked(data[:BINARY_SAMPLE], [f"{n[:6]}-{n[6:]}" for n in possible]):
            return Encoding(name, is_guess=True)
    return None


def wide_readings(data: bytes) -> list[str]:
    """Return the UTF-16 and UTF-32 encodings in which a file starts with text. Few binaries do."""
    if _NUL_IN_EVERY_WIDTH.match(data, 0, 512):
        return []
    possible = []
    for name in _WIDE:
        with suppress(UnicodeError):
            if "\0" not in codecs.getincrementaldecoder(name)().decode(data[:512]):
                possible.append(name)
    return possible


def _encoding_from_content(data: bytes, given: str) -> Encoding:
    valid, invalid = _count_as_utf8(data)
    if not invalid:
        return UTF8
    # Detectors rule UTF-8 out at the first bad byte. Text in a code page is mostly bad bytes.
    if valid >= invalid:
        return Encoding("utf-8", is_guess=given != "utf-8")
    if given and not for_new_file(given).is_wide:
        return Encoding(for_new_file(given).name)
    sample = _evidence(data)
    (best, score), *others = _ranked(sample, list(_CODE_PAGES)) or [("windows-1252", 0)]
    text = sample.decode(best, "replace")
    near = dict.fromkeys(name for name, other in others if score - other <= _NEAR_TIE)
    readings = {name: sample.decode(name, "replace") for name in near}
    rivals = tuple(name for name in near if readings[name] != text)
    # Where the choice makes no difference yet, new text is likeliest to be Western.
    is_western = sample.decode("cp1252", "replace") == text
    return Encoding("windows-1252" if is_western else best, b"", True, rivals)


def _count_as_utf8(data: bytes) -> tuple[int, int]:
    """Return the numbers of valid characters outside ASCII, and of invalid bytes."""
    if data.isascii():
        return 0, 0
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    valid, invalid = 0, len(data)
    for start in range(0, len(data), _CHUNK):
        text = decoder.decode(data[start : start + _CHUNK])
        valid += len(text) - len(text.encode("ascii", "ignore"))
        invalid -= len(text.encode())
    return valid, invalid


def _evidence(data: bytes) -> bytes:
    """Return what to show chardet. It scores only 16 KiB, and ASCII there dilutes every score."""
    if not (first := re.search(rb"[\x80-\xff]", data)):
        return data
    start = max(first.start() - 100, 0)
    lines = data[start : start + _CHUNK].split(b"\n")
    if len(lines) > 1 and start + _CHUNK < len(data):
        lines.pop()  # It may end inside a character.
    declarations = (line for line in data[:1024].split(b"\n") if _DECLARES.search(line))
    telling = (line for line in lines if not line.isascii())
    return b"".join(line + b"\n" for line in (*filter(bytes.isascii, declarations), *telling))


def _ranked(sample: bytes, candidates: list[str]) -> list[tuple[str, float]]:
    """Return chardet's candidates with their scores, best first."""
    import chardet

    results = chardet.detect_all(
        sample,
        ignore_threshold=True,
        prefer_superset=True,
        compat_names=False,
        include_encodings=candidates,
        no_match_encoding=None,
    )
    named = ((encoding_name(r["encoding"]), r["confidence"]) for r in results if r["encoding"])
    scored = ((name, each + _HEAD_STARTS.get(name, 0)) for name, each in named)
    return sorted(scored, key=lambda pair: -pair[1])


def is_binary(data: bytes, given: str = "", *, forced: bool = True) -> bool:
    """Whether a file has a NUL character near its start, which is the test that git makes."""
    if data.find(0, 0, BINARY_SAMPLE) < 0:
        return False
    encoding = encoding_from_start(data, given, forced=forced)
    return encoding is None or "\0" in data[:BINARY_SAMPLE].decode(encoding.name, "replace")


def line_end_of(text: str) -> str | None:
    """Return the commonest line end. A lone CR counts only in a text without any LF."""
    if "\r" not in text:
        return "\n" if "\n" in text else None
    if "\n" not in text:
        return "\r"
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def with_plain_line_ends(text: str) -> str:
    """Convert every line end in a whole file's text to LF, which is how a model sees it."""
    if "\r" not in text:
        return text
    return text.replace("\r\n" if "\n" in text else "\r", "\n")
