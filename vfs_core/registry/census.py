"""Finding the tenants that have data, by listing the place where `{tenant}` makes their roots."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace

from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import Adapter, ScanOptions
from vfs_core.adapters import GIT_SCHEMES
from vfs_core.errors import ABSENT, AccessDeniedError, ConfigError, UnsupportedError, VFSError
from vfs_core.registry.assembly import Assembly
from vfs_core.registry.settings import SLOT, checked_id
from vfs_core.registry.stores import Store

_AT_ONCE = 16


def tenants_in(store: Store, assembly: Assembly) -> set[str]:
    """Return the tenants that have anything in `store`, a template or one tenant's override."""
    if store.scheme == "memory":
        opened = assembly.memory_stores(store)
        return {tenant for tenant, adapter in opened.items() if _holds_anything(adapter)}

    if store.scheme in GIT_SCHEMES and not (store.is_on_disk or store.owner):
        raise UnsupportedError("the repositories on a git server cannot be listed")

    def has_data(tenant: str) -> bool:
        if store.scheme in GIT_SCHEMES:  # Opening it would create it, or fetch.
            folder = store.fill(store.location, tenant).partition("://")[2]
            return not store.is_on_disk or _repository_has_data(folder, store.options.get("ref"))
        try:
            return _holds_anything(assembly.adapter(store, tenant, is_history=True))
        except AccessDeniedError:
            return store.owner is None  # Its root was listed, so something is there.
        except (*ABSENT, ConfigError):
            return False

    candidates = [store.owner] if store.owner else list(_candidates(store))
    # A prefix is listed only if a key is below it.
    if store.scheme == "s3" and not store.owner and _is_last_name(store):
        return set(candidates)
    found = in_parallel(has_data, candidates, 1 if store.is_on_disk else _AT_ONCE)
    return {tenant for tenant, is_there in zip(candidates, found, strict=True) if is_there}


def _is_last_name(store: Store) -> bool:
    return SLOT not in store.authority and "/" not in store.location.partition(SLOT)[2].rstrip("/")


def _holds_anything(root: Adapter) -> bool:
    first = next(root.scan("", ScanOptions(recursive=False, details=False, everything=True)), None)
    return first is not None


def _repository_has_data(folder: str, ref: str | None) -> bool:
    """A tenant's repository is made even by a read, so its being there says nothing."""
    from vfs_core.adapters.git import GitAdapter

    if not os.path.isdir(folder):
        return False
    try:
        with closing(GitAdapter(folder, ref=ref)) as root:
            has_records = (root.branch.home / ".vfs").exists()
            return (
                has_records or bool(root.branch.repository.refs("refs/")) or _holds_anything(root)
            )
    except VFSError:  # It lacks the branch, or cannot be read.
        return bool(os.listdir(folder))


def _candidates(store: Store) -> Iterable[str]:
    """List the directory above the first `{tenant}`, and yield each id that fits a name there."""
    before, _, after = store.location.partition(SLOT)
    above, _, start = before.rpartition("/")
    template = start + SLOT + after.partition("/")[0]
    first, *rest = map(re.escape, template.split(SLOT))
    pattern = re.compile(first + "(?P<id>[^=]+)(=[0-9a-f]+)?" + "(?P=id)(=[0-9a-f]+)?".join(rest))
    for name in _buckets(store) if SLOT in store.authority else _names_in(store, above + "/"):
        if (found := pattern.fullmatch(name)) and store.fill(template, found["id"]) == name:
            with suppress(ConfigError):
                yield checked_id(found["id"])


def _names_in(store: Store, location: str) -> list[str]:
    above = replace(store, location=location)
    if has_files := store.is_on_disk and store.scheme != "file":
        above = replace(store, scheme="file", location=location.partition("://")[2], options={})
    with closing(above.open(None, is_history=True)) as parent:
        try:
            entries = parent.scan("", ScanOptions(recursive=False, details=False))
            return [entry.name for entry in entries if has_files or entry.kind != "file"]
        except ABSENT:
            return []


def _buckets(store: Store) -> list[str]:
    from vfs_core.adapters.s3 import S3Adapter, failures

    if store.scheme != "s3":
        raise UnsupportedError("tenants with a bucket each can be listed only on S3")
    client = S3Adapter("any", **store.options)._bucket.connection.client
    try:
        pages = client.get_paginator("list_buckets").paginate()
        return [bucket["Name"] for page in pages for bucket in page["Buckets"]]
    except Exception as error:
        raise failures.translated(error, "") from None
