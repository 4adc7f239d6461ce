"""A file's `metadata` and `headers`, to and from the extras that every store keeps them as.

Every store keeps them in the form that is sent to S3, so a copy between stores changes nothing.
Whatever HTTP would alter or could misread, such as a capital in a name or a line break in a value,
is percent-encoded.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from vfs_core.errors import ConfigError, LimitError

#: The attributes that only some stores have, as pairs of name and value, sorted by name.
Extras: TypeAlias = tuple[tuple[str, str], ...]

META, HEADER = "meta:", "header:"
HEADERS = (
    "Cache-Control",
    "Content-Disposition",
    "Content-Encoding",
    "Content-Language",
    "Expires",
)
#: S3 allows 2,048. The rest is for a file's mode, time and group, and the write's token.
MAX_BYTES = 1800
_HEADER_EXTRAS = {HEADER + name.lower(): name for name in HEADERS}
_MAX_NAME, _MAX_FILENAME = 200, 255
_S3_PREFIX = len("x-amz-meta-")
#: Marks an encoded name, in which a dot stands for a percent sign: servers drop names with one.
_ENCODED_NAME = "vfs-"
#: The excluded names have a meaning of their own on S3, to this library or to rclone.
_PLAIN_NAME = re.compile(r"(?!vfs-|(mode|mtime|gid|md5chksum)\Z)[a-z0-9_.-]+")
#: Marks an encoded value, as in RFC 8187.
_ENCODED = "UTF-8''"
#: Servers trim and merge spaces, drop an empty value, and decode what follows `=?`.
_PLAIN_VALUE = re.compile(r"(?!UTF-8''|.*=\?)[!-~]+( [!-~]+)*")


class Headers(dict[str, str]):
    """HTTP headers by their usual spelling, which can be looked up in any letter case."""

    def __missing__(self, name: str) -> str:
        if name not in self:
            raise KeyError(name)
        return self[name.title()]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and super().__contains__(name.title())

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


def only(extras: Extras | None) -> Extras:
    """Return those of `extras` that are metadata or headers."""
    return tuple(
        each for each in extras or () if each[0] in _HEADER_EXTRAS or each[0].startswith(META)
    )


def replaced(extras: Extras | None, new: Extras, kinds: tuple[str, ...] = (META, HEADER)) -> Extras:
    """Return `extras`, with `new` in place of those whose names start with one of `kinds`."""
    return tuple(sorted([*(each for each in extras or () if not each[0].startswith(kinds)), *new]))


def metadata_in(extras: Extras) -> dict[str, str]:
    return {
        _decoded_name(name.removeprefix(META)): (
            _unquoted(value.removeprefix(_ENCODED)) if value.startswith(_ENCODED) else value
        )
        for name, value in extras
        if name.startswith(META)
    }


def _decoded_name(name: str) -> str:
    if not name.startswith(_ENCODED_NAME):
        return name
    return _unquoted(name.removeprefix(_ENCODED_NAME).replace(".", "%"))


def headers_in(extras: Extras) -> Headers:
    return Headers((_HEADER_EXTRAS[name], text) for name, text in extras if name in _HEADER_EXTRAS)


def extras_of(metadata: object, headers: object) -> Extras:
    """Validate the two arguments of a write, and return them as extras."""
    if metadata is headers is None:
        return ()
    named = _within_limit("metadata", (_encoded(*each) for each in _pairs("metadata", metadata)))
    served = _within_limit("headers", (_header(*each) for each in _pairs("headers", headers)))
    if len(dict(served)) < len(served):
        raise ConfigError("headers has one name in two spellings")
    return tuple(sorted([*named, *served]))


def _pairs(argument: str, given: object) -> Iterator[tuple[str, str]]:
    if given is not None and not isinstance(given, Mapping):
        raise ConfigError(f"{argument} must be a mapping, not {type(given).__name__}")
    for name, value in (given or {}).items():
        if not (isinstance(name, str) and isinstance(value, str) and name):
            raise ConfigError(f"{argument} must map names to values, each a str")
        if len(name) + len(value) > MAX_BYTES:
            raise _too_large(argument)
        if re.search("[\ud800-\udfff]", name + value):
            raise ConfigError(f"{argument} is not valid Unicode")
        yield name, value


def _within_limit(argument: str, extras: Iterable[tuple[str, str]]) -> Extras:
    kept, size = [], 0
    for name, value in extras:
        size += _S3_PREFIX + len(name.partition(":")[2]) + len(value.encode())
        if size > MAX_BYTES:
            raise _too_large(argument)
        kept.append((name, value))
    return tuple(kept)


def _too_large(argument: str) -> LimitError:
    return LimitError(f"{argument} is over {MAX_BYTES:,} bytes once encoded")


def _encoded(name: str, value: str) -> tuple[str, str]:
    if not _PLAIN_NAME.fullmatch(name):
        name = _ENCODED_NAME + re.sub("[^a-z0-9-]", lambda c: "." + c[0].encode().hex("."), name)
    if len(name) > _MAX_NAME:
        raise LimitError(f"a name in metadata is over {_MAX_NAME} bytes once encoded")
    return META + name, value if _PLAIN_VALUE.fullmatch(value) else _ENCODED + _quoted(value)


def _header(name: str, value: str) -> tuple[str, str]:
    """A header is served as it is stored, so one that HTTP cannot carry is refused, not encoded."""
    if not name.isascii() or (name := name.title()) not in HEADERS:
        raise ConfigError(
            f"headers takes only {', '.join(HEADERS)}; for others see content_type= and metadata="
        )
    if not value or value != value.strip(" ") or not is_one_line(value):
        raise ConfigError(f"{name} must be one line of text, with no space at either end")
    if name == "Expires" and not _is_http_date(value):
        raise ConfigError("Expires must be an HTTP date, such as 'Fri, 01 Jan 2100 00:00:00 GMT'")
    return HEADER + name.lower(), value


def _is_http_date(value: str) -> bool:
    """Servers rewrite or drop a date in any other form."""
    from email.utils import format_datetime, parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        return format_datetime(parsedate_to_datetime(value), usegmt=True) == value
    return False


def attachment(filename: str) -> str:
    """Return the `Content-Disposition` that saves a download as `filename`, by RFC 6266."""
    if len(filename) > _MAX_FILENAME:
        raise LimitError(f"filename is over {_MAX_FILENAME} characters")
    plain = re.sub(r'[^ -~]|["\\%;]', "_", filename)
    encoded = _quoted(filename, safe="", errors="replace")
    return f'attachment; filename="{plain}"; filename*={_ENCODED}{encoded}'


def is_one_line(text: str) -> bool:
    return not re.search("[\0-\x1f\x7f\ud800-\udfff]", text)


# Few values need these two, and `urllib` would slow every start.


def _quoted(text: str, safe: str = "/", errors: str = "strict") -> str:
    from urllib.parse import quote

    return quote(text, safe, errors=errors)


def _unquoted(text: str) -> str:
    from urllib.parse import unquote

    return unquote(text)
