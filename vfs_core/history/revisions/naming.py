"""The ways to name a revision: by id, tag, distance from another, or time."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import datetime
from itertools import islice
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
from vfs_core.history.revisions.records import ID_LENGTH, Recorded, Revision, is_id_prefix
from vfs_core.history.revisions.timeline import Timeline
from vfs_core.operations.files import CONTENTION_SECONDS

RevisionName: TypeAlias = Revision | str | datetime

_HEAD = "HEAD"
_MOST_TAG_LENGTH = 255


def resolve(timeline: Timeline, revision: RevisionName) -> Recorded:
    if isinstance(revision, datetime):
        return _at_time(timeline, revision)
    name = revision.id if isinstance(revision, Revision) else revision
    if not isinstance(name, str) or not name:
        raise ConfigError("give a revision as a Revision, its id, a tag, 'HEAD~1' or a time")
    start, tilde, back = name.strip().partition("~")
    found = _named(timeline, start) if re.fullmatch("[0-9]{0,9}", back) else None
    if found is not None and tilde:
        found = next(islice(timeline.revisions(found), int(back or 1), None), None)
    if found is None:
        raise RevisionNotFoundError(f"there is no revision {name[:50]!r}")
    return found


def _named(timeline: Timeline, name: str) -> Recorded | None:
    if name.upper() == _HEAD:
        return timeline.newest()
    if (found := timeline.named(name)) or is_id_prefix(name.lower()):
        return found
    try:
        moment = datetime.fromisoformat(name)
    except ValueError:
        return None
    return _at_time(timeline, moment)


def _at_time(timeline: Timeline, given: datetime) -> Recorded:
    moment = arguments.optional_moment("revision", given) or given
    for recorded in timeline.revisions():
        if recorded.revision.timestamp <= moment:
            return recorded
    raise RevisionNotFoundError(f"there is no revision from {moment.isoformat()} or earlier")


def tag(timeline: Timeline, name: str, revision: RevisionName | None, overwrite: bool) -> Revision:
    is_plain = name.isprintable() and name == name.strip() and "~" not in name
    is_an_id = len(name) == ID_LENGTH and is_id_prefix(name.lower())
    if not is_plain or is_an_id or name.upper() == _HEAD or len(name) > _MOST_TAG_LENGTH:
        raise ConfigError(
            f"a tag has up to {_MOST_TAG_LENGTH} printable characters, with no '~' and no space at "
            "either end, and is not 'HEAD' or a whole revision id"
        )
    tagged = resolve(timeline, _HEAD if revision is None else revision).revision
    for _ in attempts(CONTENTION_SECONDS):
        if (now := timeline.tags().get(name)) == tagged.id:
            return tagged
        if now is not None and not overwrite:
            raise AlreadyExistsError(f"the tag {name!r} names another revision")
        resolve(timeline, tagged)  # A prune may have dropped it meanwhile.
        timeline.set_tag(name, tagged)
    raise ConflictError("commits kept getting in ahead of the tag")


def list_tags(timeline: Timeline) -> dict[str, Revision]:
    tags = timeline.tags()
    by_id = timeline.with_ids(tags.values())
    return {name: by_id[tagged] for name, tagged in tags.items() if tagged in by_id}


def with_tags(timeline: Timeline, revisions: Iterable[Revision]) -> list[Revision]:
    """Fill in their `tags`. No tag is older than its revision, so a partial log has them all."""
    by_id = {revision.id: revision for revision in revisions}
    for name, tagged in timeline.tags().items():
        if tagged in by_id:
            by_id[tagged].tags += (name,)
    return list(by_id.values())


def delete_tag(timeline: Timeline, name: str) -> None:
    if name not in timeline.tags():
        raise NotFoundError(f"there is no tag {name[:50]!r}")
    for _ in attempts(CONTENTION_SECONDS):
        timeline.set_tag(name, None)
        if name not in timeline.tags():
            return
    raise ConflictError("commits kept getting in ahead of the deletion")
