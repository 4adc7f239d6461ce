"""Validating tenant ids and config values. An error names the file and key, never the value."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from decimal import Decimal
from difflib import get_close_matches
from typing import Any, NamedTuple

from vfs_core._support import arguments
from vfs_core.errors import ConfigError, MissingExtraError, VFSError
from vfs_core.views.rules import Rules

#: Replaces `{tenant}` in a parsed template. No variable or id can contain NUL, so their values are
#: never expanded a second time.
SLOT = "\0"
_MAX_ID_LENGTH = 128
#: Matches any substring of an id, or of its `case_safe_name`.
ID_CHARACTERS = re.compile(r"[A-Za-z0-9._@+=-]*")
# No leading dot, which rules out `..` and reserved names. No trailing dot, which Windows drops.
_ID = re.compile(rf"(?!\.)[A-Za-z0-9._@+-]{{1,{_MAX_ID_LENGTH}}}(?<!\.)")

_TENANT = "{tenant}"
_SUBSTITUTION = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)\})?|\{tenant\}|[{}]")
_AMOUNT = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]{1,9})?)\s*([A-Za-z]*)\s*")
_BYTES = {
    "": 1,
    "b": 1,
    "bytes": 1,
    **{f"{letter}b": 1000**power for power, letter in enumerate("kmgtp", 1)},
    **{f"{letter}ib": 1024**power for power, letter in enumerate("kmgtp", 1)},
}
_SECONDS = {
    unit: seconds
    for units, seconds in {
        "s sec second seconds": 1,
        "min minute minutes": 60,
        "h hour hours": 3600,
        "d day days": 86_400,
        "w week weeks": 604_800,
    }.items()
    for unit in units.split()
}


def checked_id(tenant: object) -> str:
    if not isinstance(tenant, str):
        raise ConfigError(f"a tenant id must be a str, not {type(tenant).__name__}")
    if not _ID.fullmatch(tenant):
        # The value is not shown: a host that mixed up its arguments may have passed a token.
        raise ConfigError(
            f"a tenant id is 1 to {_MAX_ID_LENGTH} ASCII letters, digits and '._@+-', "
            "with no dot at either end"
        )
    return str.__str__(tenant)


def case_safe_name(tenant: str) -> str:
    """Return a folder name for `tenant` that is unique even on a disk that ignores case.

    An id with capitals is followed by `=` and their positions, as a bit mask in hex.
    """
    capitals = sum(1 << index for index, letter in enumerate(tenant) if letter.isupper())
    return f"{tenant}={capitals:x}" if capitals else tenant


def suggestion(name: str, known: Collection[str]) -> str:
    """Return the hint for an unknown `name`: the closest of `known`, or a list of them."""
    spellings = {each.lower(): each for each in known}
    if near := get_close_matches(name[:200].lower(), spellings, n=1):
        return f"did you mean {spellings[near[0]]!r}?"
    return f"use one of {', '.join(sorted(known)[:20])}" if known else "there are none"


class Setting(NamedTuple):
    """A config value, with the file and key to name in errors. Its methods parse the value."""

    value: Any
    file: str
    key: str = ""

    def __repr__(self) -> str:
        return f"<Setting {self.key}>"

    def error(self, problem: str) -> ConfigError:
        return ConfigError(": ".join(filter(None, (self.file, self.key, problem))))

    @contextmanager
    def prefixing_errors(self) -> Iterator[None]:
        """Turn a `VFSError` from the block into a `ConfigError` that names the file and key."""
        try:
            yield
        except VFSError as error:
            named = self.error(error.reason)
            is_extra = isinstance(error, MissingExtraError)
            raise (MissingExtraError(named.reason) if is_extra else named) from None

    def child(self, name: str, value: object = None) -> Setting:
        shown = name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name)
        return Setting(value, self.file, f"{self.key}.{shown}" if self.key else shown)

    def table(self, known: Collection[str] | None = None, what: str = "key") -> dict[str, Setting]:
        if not isinstance(self.value, Mapping):
            raise self._type_error("a table")
        for name in self.value:
            if not isinstance(name, str):
                raise self.error(f"keys must be strings, not {type(name).__name__}")
            if known is not None and name not in known:
                raise self.child(name).error(f"unknown {what}; {suggestion(name, known)}")
        return {name: self.child(name, value) for name, value in self.value.items()}

    def flag(self) -> bool:
        if not isinstance(self.value, bool):
            raise self._type_error("true or false")
        return self.value

    def text(self) -> str:
        """Return a string with its `${VARIABLES}` filled in."""
        return self._expanded(is_template=False)

    def template(self) -> str:
        """As `text`, with `SLOT` for `{tenant}`."""
        if isinstance(self.value, os.PathLike):
            return self._replace(value=os.fsdecode(self.value)).template()
        template = self._expanded(is_template=True)
        if not template.strip():
            raise self.error("must not be empty")
        if re.match(r"\$[A-Za-z_]", self.value):
            raise self.error("write a variable with braces, as in ${NAME}")
        return template

    def _expanded(self, is_template: bool) -> str:
        if not isinstance(self.value, str):
            raise self._type_error("a string")
        if SLOT in self.value:
            raise self.error("must not hold a NUL character")

        def substitute(found: re.Match[str]) -> str:
            if found[0] == "$${":
                return "${"
            if found[0].startswith("$"):
                return self._variable(found[1], is_template)
            if found[0] == _TENANT:
                if not is_template:
                    raise self.error(
                        "{tenant} goes only in url, history and public_base_url; "
                        "give a tenant its own settings under [tenants], or register a factory"
                    )
                return SLOT
            if is_template:
                # A misspelt placeholder would put every tenant in one place.
                raise self.error("braces go only in {tenant} and ${VARIABLE}")
            return found[0]

        return _SUBSTITUTION.sub(substitute, self.value)

    def _variable(self, name: str | None, is_template: bool) -> str:
        if name is None:
            raise self.error("write a variable as ${NAME}, and a literal '${' as '$${'")
        value = os.environ.get(name)
        if not value:
            state = "not set" if value is None else "empty"
            raise self.error(f"the environment variable {name} is {state}")
        if is_template and _TENANT in value.lower():
            raise self.error(
                f"the value of {name} holds {_TENANT}, but a variable is taken literally; "
                f"write ${{{name}}}/{_TENANT} in the config"
            )
        return value

    def option_value(self, depth: int = 0) -> Any:
        """Return a store's option, with the variables in all its strings filled in."""
        if depth > 16:
            raise self.error("is nested too deeply")
        if isinstance(self.value, str):
            return self.text()
        if isinstance(self.value, Mapping):
            return {name: each.option_value(depth + 1) for name, each in self.table().items()}
        if isinstance(self.value, list):
            return [self._replace(value=each).option_value(depth + 1) for each in self.value]
        return self.value

    def patterns(self) -> tuple[str, ...]:
        if not isinstance(self.value, list | tuple):
            raise self._type_error("a list of gitignore lines")
        lines = tuple(self._replace(value=line).text() for line in self.value)
        with self.prefixing_errors():
            Rules.of(lines, folded=True)
        return lines

    def number(self) -> int:
        return self._whole({"": 1}, "a whole number, 0 or more")

    def size(self) -> int:
        return self._whole(_BYTES, 'a number of bytes, or a size such as "500 MB" or "1.5 GiB"')

    def duration(self) -> timedelta:
        length = self.value
        if not isinstance(length, timedelta):
            length = float(self._amount(_SECONDS, 'seconds, or a time such as "12 h" or "7 days"'))
        with self.prefixing_errors():
            return arguments.duration("the time", length)

    def _whole(self, units: Mapping[str, int], expected: str) -> int:
        amount = self._amount(units, expected)
        if amount >= 2**63 or (amount < 1000 and amount % 1):
            raise self.error(f"must be {expected}")
        return int(amount)

    def _amount(self, units: Mapping[str, int], expected: str) -> Decimal:
        if type(self.value) in (int, float) and 0 <= self.value < 2**63:
            return Decimal(self.value)
        found = _AMOUNT.fullmatch(self.text()) if isinstance(self.value, str) else None
        if found is None or found[2].lower() not in units:
            raise self.error(f"must be {expected}")
        return Decimal(found[1]) * units[found[2].lower()]

    def _type_error(self, expected: str) -> ConfigError:
        return self.error(f"must be {expected}, not {type(self.value).__name__}")
