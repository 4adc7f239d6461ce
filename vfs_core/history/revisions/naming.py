"""The ways to name a revision: by id, tag, distance from another, or time."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import datetime
from itertools import dropwhile, islice
from typing import TypeAlias

from vfs_core._support import arguments
from vfs_core._support.concurrency import attempts
from vfs_core.errors import (
    AlreadyExistsError,
    ConfigError,
    ConflictError,
    NotFoundError,
    RevisionNotFoundError,
)
from vfs_core.history import storage
from vfs_core.history.revisions.log import Additions, Log
from vfs_core.history.revisions.records import ID_LENGTH, Recorded, Revision, is_id_prefix
from vfs_core.history.revisions.store import RevisionStore
from vfs_core.operations.files import CONTENTION_SECONDS

RevisionName: TypeAlias = Revision | str | datetime

_HEAD = "HEAD"
_MOST_TAG_LENGTH = 255


def resolve(log: Log, revision: RevisionName) -> Recorded:
    if isinstance(revision, datetime):
        return _at_time(log, revision)
    name = revision.id if isinstance(revision, Revision) else revision
    if not isinstance(name, str) or not name:
        raise ConfigError("give a revision as a Revision, its id, a tag, 'HEAD~1' or a time")
    start, tilde, back = name.strip().partition("~")
    found = _named(log, start) if re.fullmatch("[0-9]{0,9}", back) else None
    if found is not None and tilde:
        wanted = found.revision.id
        from_there = dropwhile(lambda each: each.revision.id != wanted, log.revisions())
        found = next(islice(from_there, int(back or 1), None), None)
    if found is None:
        raise RevisionNotFoundError(f"there is no revision {name[:50]!r}")
    return found


def _named(log: Log, name: str) -> Recorded | None:
    if name.upper() == _HEAD:
        return log.newest()
    prefix = log.tags().get(name, name).lower()
    if is_id_prefix(prefix):
        found = list(islice(log.matching(prefix), 2))
        if len(found) > 1:
            raise ConfigError(f"several revisions start with {prefix!r}; give more of the id")
        return found[0] if found else None
    try:
        moment = datetime.fromisoformat(name)
    except ValueError:
        return None
    return _at_time(log, moment)


def _at_time(log: Log, given: datetime) -> Recorded:
    moment = arguments.optional_moment("revision", given) or given
    for recorded in log.revisions():
        if recorded.revision.timestamp <= moment:
            return recorded
    raise RevisionNotFoundError(f"there is no revision from {moment.isoformat()} or earlier")


def tag(
    store: RevisionStore, name: str, revision: RevisionName | None, overwrite: bool
) -> Revision:
    is_plain = name.isprintable() and name == name.strip() and "~" not in name
    is_an_id = len(name) == ID_LENGTH and is_id_prefix(name.lower())
    if not is_plain or is_an_id or name.upper() == _HEAD or len(name) > _MOST_TAG_LENGTH:
        raise ConfigError(
            f"a tag has up to {_MOST_TAG_LENGTH} printable characters, with no '~' and no space at "
            "either end, and is not 'HEAD' or a whole revision id"
        )
    log = store.load()
    tagged = resolve(log, _HEAD if revision is None else revision).revision
    for _ in attempts(CONTENTION_SECONDS):
        if (now := log.tags().get(name)) == tagged.id:
            return tagged
        if now is not None and not overwrite:
            raise AlreadyExistsError(f"the tag {name!r} names another revision")
        resolve(log, tagged)  # A prune may have dropped it meanwhile.
        log = store.extend(log, Additions(tags={name: tagged.id}))
    raise ConflictError("commits kept getting in ahead of the tag")


def list_tags(store: RevisionStore) -> dict[str, Revision]:
    log = store.load()
    if not (tags := log.tags()):
        return {}
    by_id = {each.revision.id: each.revision for each in log.revisions()}
    return {name: by_id[tagged] for name, tagged in tags.items() if tagged in by_id}


def with_tags(log: Log, revisions: Iterable[Revision]) -> list[Revision]:
    """Fill in their `tags`. No tag is older than its revision, so a partial `log` has them all."""
    by_id = {revision.id: revision for revision in revisions}
    for name, tagged in log.tags().items():
        if tagged in by_id:
            by_id[tagged].tags += (name,)
    return list(by_id.values())


def delete_tag(store: RevisionStore, name: str) -> None:
    log = store.load()
    if name not in log.tags():
        raise NotFoundError(f"there is no tag {name[:50]!r}")
    for _ in attempts(CONTENTION_SECONDS):
        log = store.extend(log, Additions(tags={name: None}), storage.CREATE_FOR_UPKEEP)
        if name not in log.tags():
            return
    raise ConflictError("commits kept getting in ahead of the deletion")
