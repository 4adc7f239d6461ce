"""Finding the history that a place belongs to."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from vfs_actions.cli import records
from vfs_actions.cli.addresses import address_of
from vfs_actions.cli.session import Location, Session
from vfs_actions.cli.terminal import note
from vfs_core import (
    AccessDeniedError,
    ConfigError,
    CorruptError,
    Filesystem,
    NotFoundError,
    UnsupportedError,
    VFSError,
    normalize_path,
    paths,
)
from vfs_core.errors import ABSENT

if TYPE_CHECKING:
    from vfs_core import UndoRecord


class Root(NamedTuple):
    fs: Filesystem
    text: str
    #: The path within the root of the place that the search began at.
    place: str = ""
    #: Whether the user named that place. If not, it is just the current folder.
    is_named: bool = True

    def narrowed(self, path: str = "") -> str:
        """Return the part of the root that a command is about, given its `--path`."""
        if not path and not self.is_named:
            return ""
        return normalize_path(path if path.startswith("/") else paths.join(self.place, path))


def find_root(
    session: Session,
    text: str | None,
    *,
    may_be_gone: bool = False,
    finder: records.Undoable | None = None,
) -> Root:
    """Return the nearest root at or above `text`, or else `text` itself if it holds files.

    With `may_be_gone`, `text` may also be a deleted path that the root's history knows. Searches
    that are given one `finder` look at each directory once.
    """
    is_named, text = text is not None, "." if text is None else text
    if (address := address_of(text)).top is None:
        return Root(session.root(text), text)
    own = None
    problem: VFSError = NotFoundError("no files and no history (see commit --init)", path=text)
    try:
        own = session.root(text)
    except ABSENT as error:
        problem = error
        # A scope keeps its history when its directory has gone.
        if address.is_named and _is_root(gone := session.root(text, create=True), text):
            return Root(gone, text)
    if own is not None and _is_root(own, text):
        return Root(own, text)
    location = _locate(session, text)
    if above := (finder or records.Undoable(session, "", True)).root_of(location, removing=True):
        place = paths.relative(location.path, above.directory)
        if not _is_there(above.fs, place) and not (may_be_gone and _is_known(above.fs, place)):
            raise problem if own is None else NotFoundError(path=text)
        session.found_root = above.text
        return Root(above.fs, above.text, place, is_named)
    if own is not None and (any(own.list_contents(details=False)) or own.usage().history_bytes):
        return Root(own, text)
    if location.kind() == "file":
        raise NotFoundError("no folder above this file has a history", path=text)
    raise problem


def root_and_names(
    session: Session,
    words: Sequence[str],
    noun: str,
    is_name: Callable[[Filesystem, str], bool],
    *,
    changes: bool,
) -> tuple[Root, Sequence[str]]:
    """Split the arguments of a command whose first is either ROOT or a name in the current root.

    If the first could be both, it is ROOT. But a command that `changes` something refuses it,
    unless that place has a history of its own.

    Args:
        noun: What such a name names, for messages.
        is_name: Whether a root knows a word as such a name.
    """
    if not words:
        return find_root(session, None), ()
    first, found, problem = words[0], None, None
    try:
        found = find_root(session, first, may_be_gone=True)
    except (*ABSENT, ConfigError) as error:
        problem = error
    above = session.found_root
    here = _root_that_knows(session, first, is_name)
    if here is not None and found is None:
        return here, words
    session.found_root = above
    if found is None:
        assert problem is not None
        if isinstance(problem, NotFoundError) and is_bare(first) and not os.path.lexists(first):
            raise NotFoundError(f"no such file or directory, and no such {noun} here", path=first)
        raise problem
    if here is not None:
        ways = f"write ./{first} for the place, or '{here.text} {first}' for the {noun}"
        if changes and (found.place or not records.has_history(found.fs)):
            raise ConfigError(f"{first} can mean two things; {ways}")
        note(f"Note: {first} is taken as a place; {ways}.")
    return found, words[1:]


def is_bare(word: str) -> bool:
    """Whether `word` has none of the marks of a path, a URL or a `name:`."""
    return not re.search(r"[/\\:]|^[.~]", word)


def _root_that_knows(
    session: Session, word: str, is_name: Callable[[Filesystem, str], bool]
) -> Root | None:
    """Return the root that the current folder is in, if `word` is a name there."""
    if re.search(r"^[./~]|/$|://|^\w[\w.-]*:(?![0-9])", word):  # Only a location is spelled so.
        return None
    with suppress(VFSError):
        if records.has_history((here := find_root(session, None)).fs) and is_name(here.fs, word):
            return here
    return None


def revision_named(fs: Filesystem, text: str) -> str | datetime:
    """Read a time without a zone as `log` prints it: local, and cut to the second."""
    if re.match("[0-9]{4}-[0-9]{2}-", text) and text not in fs.list_tags():
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text)
            moment = moment.replace(microsecond=moment.microsecond or 999_999)
            return moment if moment.tzinfo else moment.astimezone()
    return text


def is_revision(fs: Filesystem, text: str) -> bool:
    try:
        fs.at(revision_named(fs, text))
    except NotFoundError:
        return False
    except ConfigError:
        pass  # It starts several ids, which the command goes on to report.
    return True


def locating(session: Session, revision: str | None) -> Callable[..., Location]:
    """Return `Session.locate`, but for `revision` of each place's root, if one is given."""
    if revision is None:
        return session.locate
    # Shared, so that many files cost one search for their root and come from one revision.
    finder = records.Undoable(session, "", True)
    past = cache(lambda fs: fs.at(revision_named(fs, revision)))

    def locate(text: str, *, follow_link: bool = True) -> Location:
        root = find_root(session, text, may_be_gone=True, finder=finder)
        then = Location(past(root.fs), root.place, text)
        if then.kind(follow_links=False) is None:
            # `log` follows a file back through its moves, so each revision that it lists must work.
            earlier = root.fs.path_at(root.place, revision_named(root.fs, revision))
            if (then := then._replace(path=earlier)).kind(follow_links=False) is None:
                raise NotFoundError(f"not in revision {revision[:50]}", path=text)
        return session.remember(then)

    return locate


def is_there_or_known(fs: Filesystem, path: str) -> bool:
    return _is_there(fs, path) or _is_known(fs, path)


def _is_root(fs: Filesystem, text: str) -> bool:
    # A history that cannot be read is still the nearest. The command reports it, or erases it.
    with suppress(AccessDeniedError, CorruptError, UnsupportedError):
        return records.is_root(fs, text)
    return True


def _locate(session: Session, text: str) -> Location:
    """Resolve `text`. A link to a directory means that directory, and any other link itself."""
    location = session.locate(text)
    if address_of(text).folder is None or location.kind() == "directory":
        return location
    return session.locate(text, follow_link=False)


def _is_there(fs: Filesystem, path: str) -> bool:
    return Location(fs, path, path).kind(follow_links=False) is not None


def _is_known(fs: Filesystem, path: str) -> bool:
    def is_mentioned(some: list[UndoRecord]) -> bool:
        return any(records.touches(record, path) for record in some)

    return bool(fs.list_revisions(path, limit=1)) or is_mentioned(
        records.read_until(fs, is_mentioned)
    )
