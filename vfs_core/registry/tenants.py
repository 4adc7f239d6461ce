"""Tenant ids, and how one is spelled in a location."""

from __future__ import annotations

import re

from vfs_core.errors import ConfigError

#: Stands for `{tenant}` once a template is read. No variable or id can hold it, so neither is
#: ever expanded again.
SLOT = "\0"
MAX_ID_LENGTH = 128
#: Any part of a spelled id.
SPELLED = re.compile(r"[A-Za-z0-9._@+=-]*")
# A leading dot covers `..` and every reserved name. Windows shares drop a trailing one.
_ID = re.compile(rf"(?!\.)[A-Za-z0-9._@+-]{{1,{MAX_ID_LENGTH}}}(?<!\.)")


def checked_id(tenant: object) -> str:
    if not isinstance(tenant, str):
        raise ConfigError(f"a tenant id must be a str, not {type(tenant).__name__}")
    if not _ID.fullmatch(tenant):
        # Not quoted: a host that mixes up its arguments may have passed a token.
        raise ConfigError(
            f"a tenant id is 1 to {MAX_ID_LENGTH} ASCII letters, digits and '._@+-', "
            "with no dot at either end"
        )
    return str.__str__(tenant)


def case_proof(tenant: str) -> str:
    """A name that differs from every other id's in more than letter case.

    An id with capitals is followed by `=` and their positions, as a bit mask in hex.
    """
    capitals = sum(1 << index for index, letter in enumerate(tenant) if letter.isupper())
    return f"{tenant}={capitals:x}" if capitals else tenant
