"""A throwaway git repository for commands. `git_objects` gives it its objects.

Only refs and the index are copied. The real `.git` also holds this library's history, hooks, and a
config that may have passwords. A tenant may have written it, so no link in it is followed.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_OF_A_WORKTREE = ("HEAD", "index", "sharedindex.*")
_SHARED = ("refs", "reftable", "packed-refs", "shallow", "info/attributes")
_SETTINGS = {
    "core": "repositoryformatversion|autocrlf|eol|filemode|ignorecase|precomposeunicode",
    "extensions": "objectformat|refstorage",
}
_CONFIG = """[user]
name = agent
email = agent@localhost
[gc]
auto = 0
[maintenance]
auto = false
"""


class Repository(NamedTuple):
    """The git directory of a work tree, and the one that it shares with other work trees."""

    own: Path
    shared: Path

    @property
    def objects(self) -> Path:
        return self.shared / "objects"

    def stamp(self) -> object:
        """Return a value that changes when someone commits, stages or switches branch."""
        found = [file.stat() for file, _ in self._files()]
        return [(each.st_ino, each.st_ctime_ns) for each in found]

    def copy_to(self, copy: Path, objects: str, ignored: list[str]) -> None:
        """Make a repository at `copy`, with `objects` as its alternates and more ignore lines."""
        for directory in ("objects/info", "refs", "info"):
            (copy / directory).mkdir(parents=True)
        (copy / "objects/info/alternates").write_bytes(os.fsencode(objects))
        for file, name in self._files():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                shutil.copy2(file, copy / name, follow_symlinks=False)
        lines = [_text(self.shared / "info/exclude"), *ignored, ""]
        (copy / "info/exclude").write_bytes(os.fsencode("\n".join(lines)))
        real, config = _text(self.shared / "config"), _CONFIG
        for section, names in _SETTINGS.items():
            lines = re.findall(rf"^\s*((?:{names})\s*=\s*\w+)\s*$", real, re.I | re.M)
            config += "\n".join([f"[{section}]", *lines, ""])
        (copy / "config").write_text(config)

    def _files(self) -> Iterator[tuple[Path, Path]]:
        for directory, patterns in ((self.own, _OF_A_WORKTREE), (self.shared, _SHARED)):
            for top in (top for pattern in patterns for top in directory.glob(pattern)):
                for file in (top, *sorted(top.rglob("*"))) if _is_real(top) else ():
                    if _is_real(file) and file.is_file() and file.suffix != ".lock":
                        yield file, file.relative_to(directory)


def repository_of(root: Path) -> Repository | None:
    """Return the repository whose work tree is `root`, if there is one."""
    own = shared = marker = root / ".git"
    if named := re.fullmatch(r"gitdir: (.+)\n?", _text(marker)):
        own = Path(os.path.realpath(root / named[1]))
        shared = own.parent.parent
        # A linked work tree is named by its repository too, where no tenant can have written that.
        named_back = os.path.realpath(own / _text(own / "gitdir").removesuffix("\n"))
        if own.is_relative_to(root) or own.parent.name != "worktrees" or named_back != str(marker):
            return None
    found = Repository(own, shared)
    return found if _is_real(found.objects) and _text(own / "HEAD") else None


def _is_real(path: Path) -> bool:
    return os.path.realpath(path) == str(path) and path.exists()


def _text(file: Path) -> str:
    if not (_is_real(file) and file.is_file()):
        return ""
    with file.open("rb") as opened:
        return os.fsdecode(opened.read(1 << 20))
