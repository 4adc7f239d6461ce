"""fsspec's expansion of glob patterns, with one more rule: a name that exists is literal.

fsspec takes `a[1].txt` for a pattern even if a file has that name, and so acts on `a1.txt`.
"""

from __future__ import annotations

import glob
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem, make_path_posix
from fsspec.utils import other_paths

from vfs_core.errors import ConfigError, NotFoundError


class Names(NamedTuple):
    """The paths of one fsspec filesystem.

    Attributes:
        fs: The filesystem.
        normalize: Returns a path as `fs` lists it.
        exists: Whether anything has a normalised path, even a broken link.
    """

    fs: Any
    normalize: Callable[[Any], str]
    exists: Callable[[str], bool]

    def pattern(self, path: Any) -> str | None:
        """Return `path` as a pattern with its existing part escaped, or `None` if it is literal."""
        ending = "/" if str(path).endswith("/") else ""
        head = whole = self.normalize(path)
        while glob.has_magic(head) and not self.exists(head):
            head = head.rpartition("/")[0]
        rest = whole[len(head) :]
        return glob.escape(head) + rest + ending if glob.has_magic(rest) else None

    def expand(self, given: Any, recursive: bool = False, maxdepth: int | None = None) -> list[str]:
        """Return the sorted paths that a path, a pattern or a list of them stands for."""
        if maxdepth is not None and maxdepth < 1:
            raise ConfigError("maxdepth must be at least 1")
        found: set[str] = set()
        for path in [given] if isinstance(given, str | os.PathLike) else given:
            if (pattern := self.pattern(path)) is None:
                tops, depth = [self.normalize(path)], maxdepth
                if not recursive or self.exists(tops[0]):
                    found.update(tops)
            else:
                matches = AbstractFileSystem.glob(self.fs, pattern, maxdepth, detail=True)
                found.update(matches)
                tops = [name for name, info in matches.items() if info["type"] != "file"]
                depth = maxdepth and maxdepth - 1  # Matching took one level.
            for top in tops if recursive and depth != 0 else ():
                found.update(self.fs.find(top, maxdepth=depth, withdirs=True))
        if not found:
            raise NotFoundError(path=given if isinstance(given, str) else None)
        return sorted(found)

    def pair(
        self, source: Any, there: Names, target: Any, recursive: bool, maxdepth: int | None
    ) -> tuple[list[str], list[str]]:
        """Return what a copy of `source` reads, and where in `there` each path goes."""
        if isinstance(source, list) and isinstance(target, list):
            return source, target
        is_one = isinstance(source, str | os.PathLike)
        sources = self.expand(source, recursive, maxdepth)
        if is_one and (not recursive or maxdepth is not None):
            sources = [path for path in sources if not self.fs.isdir(path)]
        if not sources or isinstance(target, list):
            return sources, other_paths(sources, target) if sources else []
        if not is_one:
            keeps_name = False
        elif self.pattern(source) is not None:
            keeps_name = len(sources) == 1
        else:
            is_directory = str(target).endswith("/") or there.fs.isdir(target)
            keeps_name = is_directory and not str(source).endswith("/")
        # With a slash in front, a name at the top of the root has a parent like any other.
        rooted = ["/" + path for path in sources]
        return sources, other_paths(rooted, there.normalize(target), keeps_name, not is_one)


def local_names() -> Names:
    return Names(
        LocalFileSystem(),
        lambda path: make_path_posix(os.fspath(path).removeprefix("file://")).rstrip("/") or "/",
        os.path.lexists,
    )
