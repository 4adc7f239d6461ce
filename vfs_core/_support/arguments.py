"""Validators for callers' arguments. Most return the value to use, or raise `ConfigError`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias, TypeVar

from vfs_core.entries import Visibility
from vfs_core.errors import ConfigError, LimitError
from vfs_core.paths import PathLike, normalize

Data: TypeAlias = bytes | bytearray | memoryview | str
Duration: TypeAlias = timedelta | float

MAX_NOTE_CHARACTERS = 65_536
MAX_RESULT_BYTES = 16 * 2**20
_LONGEST = timedelta(days=365_000)
_READ_SIZE = 2**20

_Function = TypeVar("_Function", bound=Callable[..., Any])


def refusal(name: str, expected: str, value: object) -> ConfigError:
    # Any other value could be a secret or a file's content, so only its type is shown.
    is_small = value is None or (isinstance(value, int | float) and abs(value) < 1e20)
    shown = repr(value) if is_small else type(value).__name__
    return ConfigError(f"{name} must be {expected}, not {shown}")


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise refusal(name, "True or False", value)
    return value


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise refusal(name, "a str", value)
    if not value:
        raise ConfigError(f"{name} must not be empty")
    return value


def optional_text(name: str, value: object) -> str | None:
    return None if value is None else text(name, value)


def note(name: str, value: object) -> str:
    """Validate free text that is stored in the history, such as a message. It may be empty."""
    if not isinstance(value, str):
        raise refusal(name, "a str", value)
    if len(value) > MAX_NOTE_CHARACTERS:
        raise LimitError(f"{name} is over {MAX_NOTE_CHARACTERS:,} characters")
    return value


def optional_note(name: str, value: object) -> str | None:
    return None if value is None else note(name, value)


def one_or_more(name: str, value: object) -> list[str]:
    """Return a string, or an iterable of them, as a non-empty list without duplicates."""
    values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if unique := list(dict.fromkeys(text(name, each) for each in values)):
        return unique
    raise ConfigError(f"{name} must not be empty")


def count(name: str, value: object, minimum: int = 0) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not minimum <= value < 2**63:
        raise refusal(name, f"a whole number from {minimum} to 2**63", value)
    return value


def optional_count(name: str, value: object) -> int | None:
    return None if value is None else count(name, value)


def byte_range(offset: object, length: object) -> None:
    # The fast path. `offset | length` is in range only if both are.
    if type(offset) is type(length) is int and 0 <= offset | length < 2**63:
        return
    count("offset", offset)
    optional_count("length", length)


def age(name: str, value: object) -> timedelta:
    """Return a `timedelta` or a number of seconds as a `timedelta`. It may be zero."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if (
        not isinstance(seconds, int | float)
        or isinstance(seconds, bool)
        or not 0 <= seconds <= _LONGEST.total_seconds()
    ):
        raise refusal(name, "a timedelta or seconds, from 0 to 1,000 years", seconds)
    return timedelta(seconds=seconds)


def duration(name: str, value: object) -> timedelta:
    if length := age(name, value):
        return length
    raise ConfigError(f"{name} must be longer than zero")


def optional_moment(name: str, value: object) -> datetime | None:
    """Validate a `datetime`. A naive one is taken as UTC, the zone of all the library's times."""
    if value is None:
        return None
    if not isinstance(value, datetime):
        raise refusal(name, "a datetime", value)
    return value if value.tzinfo else value.replace(tzinfo=UTC)


def function(name: str, value: _Function) -> _Function:
    if not callable(value):
        raise refusal(name, "callable", value)
    return value


def visibility(value: object) -> Visibility:
    if value == "public":
        return "public"
    if value == "private":
        return "private"
    raise ConfigError('visibility must be "public" or "private"')


def as_bytes(data: object) -> bytes:
    if isinstance(data, str):
        try:
            return data.encode()
        except UnicodeEncodeError as error:
            raise ConfigError(f"the text is not valid Unicode at index {error.start}") from None
    if not isinstance(data, bytes | bytearray | memoryview):
        raise refusal("data", "bytes or a str", data)
    return bytes(data)


def as_chunks(source: Any) -> Iterator[bytes]:
    if isinstance(source, Data):
        return iter((as_bytes(source),))
    if hasattr(source, "read"):
        return _read_through(source)
    if not isinstance(source, Iterable):
        raise refusal("chunks", "an iterable of bytes or a binary file", source)
    return map(as_bytes, source)


def _read_through(file: Any) -> Iterator[bytes]:
    while chunk := as_bytes(file.read(_READ_SIZE)):
        yield chunk


def decoded(data: bytes, encoding: str, path: str) -> str:
    try:
        return data.decode(text("encoding", encoding))
    except UnicodeError as error:
        raise ConfigError(
            f"not {encoding} text, so pass its encoding ({error})", path=path
        ) from None
    except (LookupError, ValueError) as error:
        raise ConfigError(str(error)) from None


def path_list(paths: Iterable[PathLike]) -> list[str]:
    if isinstance(paths, str) or not isinstance(paths, Iterable):
        raise refusal("paths", "a list of paths", paths)
    return list(dict.fromkeys(map(normalize, paths)))


def json_value(name: str, value: object) -> Any:
    """Return `value` after a round trip through JSON, which is how it will be read back."""
    import json

    try:
        encoded = json.dumps(value)
    except (TypeError, ValueError, RecursionError):
        raise refusal(name, "made of JSON values", value) from None
    if len(encoded) > MAX_RESULT_BYTES:
        raise LimitError(f"{name} is over {MAX_RESULT_BYTES:,} bytes as JSON")
    return json.loads(encoded)
