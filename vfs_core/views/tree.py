"""`Tree`: the files of a filesystem, with the rules that history and `mirror` have to respect."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from vfs_core import paths
from vfs_core.adapter import Adapter
from vfs_core.views.protocol import require_readable
from vfs_core.views.rules import NO_RULES, Rules


class Tree(NamedTuple):
    """The files behind all their views, and what those views do to which paths.

    Attributes:
        files: The tree, through every view.
        excluded: What revisions leave out, besides what is hidden.
        hidden: What `files` hides. History and `mirror` must not take it for deleted.
        protected: What `files` refuses to change. `rollback`, `mirror` and `clear` skip it.
        unknown: In a revision, the paths that it left out. Their absence is not a deletion.
    """

    files: Adapter
    excluded: Rules = NO_RULES
    hidden: Rules = NO_RULES
    protected: Rules = NO_RULES
    unknown: Rules = NO_RULES

    @property
    def left_out(self) -> Rules:
        """What a revision of this tree does not record."""
        return self.excluded.plus(self.hidden)

    def require_visible(self, path: str) -> None:
        """Raise if `path` is hidden."""
        if self.hidden.mentions(path):
            require_readable(self.files, path)


def rules_for(listed: Iterable[str]) -> Rules:
    """Return rules that match exactly the `listed` paths, and all that is below them."""
    lines = set()
    for path in listed:
        # A line's length is limited, so a very long path is stood in for by a directory above it.
        while len(line := "/" + re.sub(r"[\\*?\[\s]", r"\\\g<0>", path)) > paths.MAX_PATH_BYTES:
            path = paths.parent(path)
        lines.add(line)
    return Rules.of(sorted(lines), folded=False)
