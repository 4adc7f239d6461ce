"""Keeping what an undo restores from being more readable than it was, or than it is now."""

from __future__ import annotations

from vfs_core.entries import ACCESS_EXTRAS, Attributes
from vfs_core.operations.edits import Node

#: The tags, in hex, of the rules of a POSIX ACL that `chmod` sets: the owner, the mask and others.
_SAME_AS_MODE = ("0100", "1000", "2000")


def _access(attributes: Attributes) -> dict[str, str]:
    """Return the extras that say who can read an entry, besides its owner and its mode."""
    access = {n: v for n, v in attributes.extras or () if n in ACCESS_EXTRAS and n != "owner"}
    if acl := access.get("acl"):
        rules = (acl[at : at + 16] for at in range(8, len(acl), 16))
        access["acl"] = "".join(rule for rule in rules if not rule.startswith(_SAME_AS_MODE))
    return access


def access_differs(now: Node, left: Node | None) -> bool:
    if left is None:
        return True
    mine, theirs = now.attributes, left.attributes
    if mine.visibility != theirs.visibility or theirs.mode not in (None, mine.mode):
        return True
    return None not in (mine.extras, theirs.extras) and _access(mine) != _access(theirs)


def narrowed(node: Node, other: Node) -> Node:
    """Return `node`, readable only by those who can read `other` too."""
    mine, theirs = node.attributes, other.attributes
    mode, extras = mine.mode, mine.extras
    if mode is not None and theirs.mode is not None:
        mode &= theirs.mode | 0o700
    if extras is not None and theirs.extras is not None:
        ours, others = _access(mine), _access(theirs)
        if mode is not None and ours != others:
            # The two name different people, so only what both grant to everyone is safe.
            everyone = 0 if "acl" in ours | others else mode & (mode >> 3) & 0o7
            mode = mode & ~0o077 | everyone << 3 | everyone
        if ours.get("own:grants") != others.get("own:grants"):
            extras = tuple(each for each in extras if each[0] != "own:grants")
    return node.but(mode=mode, visibility=theirs.visibility and mine.visibility, extras=extras)
