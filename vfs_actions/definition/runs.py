"""How a run is named in the `group` of its undo records."""

from __future__ import annotations

import hashlib

_TENANT = "tenant="


def fingerprint(*parts: object) -> str:
    """A digest of plain values that is the same in every process."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def group_of(tenant: str | None, run_id: str) -> str:
    """Return the group to record. It holds the tenant, since tenants may share a filesystem."""
    if tenant is None:
        return run_id
    return f"{_TENANT}{tenant.replace('%', '%25').replace('/', '%2F')}/{run_id}"


def groups_of(tenant: str | None, run_id: str) -> tuple[str, str]:
    """Return the groups to read: today's, and the digest that version 0.1.0 recorded."""
    return group_of(tenant, run_id), fingerprint(tenant, run_id)


def run_id_in(group: str) -> str:
    """Return `group` without any tenant."""
    return group.partition("/")[2] if group.startswith(_TENANT) else group
