"""The public `Revision`, and how a revision is encoded as a line of the log."""

from __future__ import annotations

import json
import re
from datetime import datetime
from typing import Any, NamedTuple

from vfs_core.history import clock, nodes
from vfs_core.history.frames import natural, optional, parsing, require, to_json, typed
from vfs_core.history.revisions.trees import MAX_ENTRIES
from vfs_core.operations.edits import Node
from vfs_core.views.rules import Rule, Rules, compiled

ID_LENGTH = 20
is_id_prefix = re.compile(f"[0-9a-f]{{1,{ID_LENGTH}}}").fullmatch


class _Fields(NamedTuple):
    id: str
    parent: str | None
    message: str
    author: str | None
    timestamp: datetime


class Revision(_Fields):
    """The whole tree as it was at a `commit`. Pass it to `at`, `diff` or `rollback`.

    Attributes:
        id: 20 hex digits. `Filesystem.at` lists the ways to name a revision.
        parent: The id of the previous revision, which may have been pruned. `None` for the first.
        message: The message given to `commit`.
        author: The author given to `commit`, if any.
        timestamp: When it was committed, in UTC. It is later than its parent's, unless one of the
            two clocks was wrong by over 15 minutes.
        tags: Its tags, if it came from `list_revisions`. They can change, so they are no part of
            the tuple, and are not compared.
    """

    tags: tuple[str, ...] = ()


class Recorded(NamedTuple):
    """A revision as the log stores it, with its root directory."""

    revision: Revision
    root: Node
    #: The paths that were not recorded. The revision does not say whether they existed.
    left_out: Rules

    def encode(self) -> bytes:
        revision = self.revision
        fields = {
            "parent": revision.parent,
            "message": revision.message,
            "author": revision.author,
            "time": clock.from_datetime(revision.timestamp),
            "root": nodes.encode(self.root),
            "left_out": [
                [patterns.lines, patterns.folded, base, under, outside]
                for patterns, base, under, outside in self.left_out
            ],
        }
        return b"\n" + revision.id.encode() + b" " + to_json(fields)

    @classmethod
    def decode(cls, line: bytes) -> Recorded:
        """Parse a line from `encode`, without its leading line break."""
        with parsing("a revision"):
            name, fields = line[:ID_LENGTH].decode(), json.loads(line[ID_LENGTH:])
            revision = Revision(
                name,
                optional(fields["parent"], str),
                typed(fields["message"], str),
                optional(fields["author"], str),
                clock.to_datetime(natural(fields["time"])),
            )
            root = nodes.decode(fields["root"])
            require(is_id_prefix(name) and root.kind == "directory" and len(root.content) == 32)
            require(root.size <= MAX_ENTRIES)
            return cls(revision, root, Rules(_rule(*each) for each in fields["left_out"]))


def _rule(lines: Any, folded: Any, base: Any, under: Any, outside: Any) -> Rule:
    return Rule(
        compiled(tuple(typed(line, str) for line in lines), folded=typed(folded, bool)),
        typed(base, str),
        typed(under, str),
        tuple(typed(path, str) for path in outside),
    )
