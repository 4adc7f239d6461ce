"""Pushing a branch of a clone, and bringing it up to date with what was fetched."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pygit2

from vfs_core.adapters.git.branch import Branch
from vfs_core.adapters.git.failures import translated
from vfs_core.adapters.git.names import TAGS
from vfs_core.adapters.git.objects import DIRECTORY, Item
from vfs_core.adapters.git.remote import TRACKING, Remote
from vfs_core.adapters.git.repository import FAILURES, Repository, is_ref_name
from vfs_core.errors import ConflictError, NotFoundError, VFSError

#: The server's commit that each branch last caught up with or pushed. What follows it is ours.
_SYNCED = "refs/vfs/synced/"


def push(branch: Branch, remote: Remote, tags: Sequence[str]) -> None:
    clone = branch.repository
    if (tip := branch.tip()) is None:
        raise NotFoundError("there is no commit to push")
    refs = {branch.ref: tip}
    for name in tags:
        if not is_ref_name(name) or (tagged := clone.target(TAGS + name)) is None:
            raise NotFoundError(f"there is no tag {name[:50]!r}")
        refs[TAGS + name] = tagged
    synced = clone.target(_SYNCED + branch.name)

    def is_rewound(theirs: bytes) -> bool:
        # The push would be a fast-forward, and would publish again what was taken off the server.
        is_other = synced is not None and theirs != synced and clone.has(theirs)
        return is_other and _contains(clone, synced or b"", theirs)

    remote.push(clone, refs, is_rewound)
    for ref in (TRACKING + branch.name, _SYNCED + branch.name):
        branch.swap(ref, clone.target(ref), tip)


class Fetched(NamedTuple):
    """The server's refs, and what each branch had caught up with before the fetch."""

    refs: Mapping[str, bytes]
    synced: Mapping[str, bytes | None]


def fetch(clone: Repository, remote: Remote) -> Fetched:
    synced = {ref: clone.target(ref) for ref in clone.refs(_SYNCED)}
    return Fetched(remote.fetch(clone), synced)


def catch_up(branch: Branch, fetched: Fetched, *, merging: bool, author: str | None = None) -> None:
    """Move `branch` to the server's commit. If it has commits of its own, that needs `merging`."""
    clone, synced_ref = branch.repository, _SYNCED + branch.name
    theirs = fetched.refs.get(branch.ref)
    if theirs is None or (branch.tip() and theirs == clone.target(synced_ref)):
        return
    with branch.staging.writing():
        ours, synced = branch.tip(), clone.target(synced_ref)
        try:
            is_overtaken = synced != fetched.synced.get(synced_ref)
            if synced and is_overtaken and _contains(clone, synced, theirs):
                return  # Another process has pushed or pulled something newer since the fetch.
            # If the server's history was rewritten, a merge would bring back what it dropped.
            base = None if synced is None or _contains(clone, theirs, synced) else synced
            if ours is None or ours == synced or _contains(clone, theirs, ours):
                new = theirs
            elif base is None and _contains(clone, ours, theirs):
                new = ours
            elif merging:
                new = _merged(branch, base, ours, theirs, author)
            else:
                return
        except VFSError:
            raise
        except FAILURES as error:
            raise translated(error, "merge") from None
        if new != ours and not branch.swap(branch.ref, ours, new):
            raise ConflictError("another program moved the clone's branch meanwhile")
        branch.swap(synced_ref, synced, theirs)


def _contains(clone: Repository, commit: bytes, other: bytes) -> bool:
    return commit == other or clone.git.descendant_of(pygit2.Oid(commit), pygit2.Oid(other))


def _merged(
    branch: Branch, base: bytes | None, ours: bytes, theirs: bytes, author: str | None
) -> bytes:
    """Write the merge commit. With a `base`, put our changes since then on top of `theirs`."""
    clone = branch.repository
    if base is None:
        index = clone.git.merge_commits(pygit2.Oid(ours), pygit2.Oid(theirs))
        parents, message = [ours, theirs], f"Merge origin/{branch.name}"
    else:
        trees = (pygit2.Oid(clone.commit(each).root.oid) for each in (base, ours, theirs))
        index = clone.git.merge_trees(*trees)  # type: ignore[arg-type]
        parents, message = [theirs], f"Reapply {base.hex()[:12]}..{ours.hex()[:12]}"
    if index.conflicts is not None:
        clashing = sorted({side.path for sides in index.conflicts for side in sides if side})
        reason = f"both sides changed it; roll it back to 'origin/{branch.name}', then pull again"
        raise ConflictError(reason, paths=clashing)
    root = Item(DIRECTORY, index.write_tree(clone.git).raw)
    return clone.write_commit(root, parents, *clone.signatures(author), message).oid
