"""Finding the repository and the branch that a location and a `ref` name."""

from __future__ import annotations

import os
import re

from vfs_core._support.host_paths import folder_in_url
from vfs_core.adapters.git import repository as repositories
from vfs_core.adapters.git import syncing
from vfs_core.adapters.git.branch import Branch
from vfs_core.adapters.git.names import BRANCHES
from vfs_core.adapters.git.remote import CLONE_SETTINGS, TRACKING, Remote
from vfs_core.adapters.git.repository import Repository, is_ref_name
from vfs_core.errors import ConfigError, NotFoundError

_FIRST_BRANCH = "main"


def split_location(location: str, ref: str | None) -> tuple[str, bool, str | None]:
    """Return the folder or the server's URL, whether it is a server, and the checked `ref`."""
    if url := re.fullmatch(r"(?:git\+)?([a-z]+)://([^#]*)(?:#(.*))?", location, re.I | re.DOTALL):
        scheme, rest, in_url = url[1].lower(), url[2], url[3]
        if in_url is not None and ref is not None:
            raise ConfigError("give the ref after '#' or as ref=, not both")
        ref = ref if in_url is None else in_url
        location = folder_in_url(rest) if scheme == "file" else f"{scheme}://{rest}"
    if not location or "\0" in location:
        raise ConfigError("the location does not name a repository")
    if ref is not None and ref != "HEAD" and not is_ref_name(ref):
        raise ConfigError("ref must be the name of a branch or a tag, or a SHA")
    return location, bool(url and scheme != "file"), None if ref == "HEAD" else ref


def open_local(folder: str, ref: str | None, create: bool) -> Branch:
    folder = os.path.abspath(os.path.expanduser(folder))
    if create:
        repositories.create(folder, (ref or _FIRST_BRANCH).removeprefix(BRANCHES), {})
    repository = Repository(folder)
    if (head := repository.head()) is None:
        detached = repository.target("HEAD")
        if ref is None:
            return Branch(repository, "", detached)
        return _branch(repository, ref, create, detached, BRANCHES)
    return _branch(repository, ref or BRANCHES + head, create, repository.find(head), BRANCHES)


def open_clone(remote: Remote, cache: str, ref: str | None, create: bool, fetch: bool) -> Branch:
    folder = remote.clone_in(os.path.abspath(os.path.expanduser(cache)))
    if not fetch and not os.path.exists(folder):
        raise NotFoundError("the cache has no clone of this repository, and fetch=False")
    repositories.create(folder, _FIRST_BRANCH, CLONE_SETTINGS)
    clone = Repository(folder)
    fetched = syncing.fetch(clone, remote) if fetch else None
    head = clone.head() or _FIRST_BRANCH
    branch = _branch(clone, ref or BRANCHES + head, create, clone.target(TRACKING + head), TRACKING)
    if fetched is None and not branch.tip() and (known := clone.target(TRACKING + branch.name)):
        fetched = syncing.Fetched({branch.ref: known}, {})
    if fetched is not None and branch.name:
        syncing.catch_up(branch, fetched, merging=False)
    return branch


def _branch(
    repository: Repository, ref: str, create: bool, start: bytes | None, others: str
) -> Branch:
    """`start` is where a new branch begins, and `others` the prefix of the known branches."""
    # A commit to a branch that is another's alias belongs on that other, as in git.
    name = repository.followed(BRANCHES + ref.removeprefix(BRANCHES)).removeprefix(BRANCHES)
    if (branch := Branch(repository, name)).tip():
        return branch
    if repository.target(others + name):
        repository.require_room_for(branch.ref)
        return branch
    if fixed := repository.find(ref):
        return Branch(repository, "", fixed)
    if re.fullmatch("refs/.*|[0-9a-fA-F]{40}", name):
        raise NotFoundError(f"there is no tag or commit {name!r}")
    if not create and repository.refs(others):
        reason = f"there is no branch, tag or commit {name!r}; create=True makes a branch"
        raise NotFoundError(reason)
    repository.require_room_for(branch.ref)
    if start is not None:
        branch.swap(branch.ref, None, start)
    return branch
