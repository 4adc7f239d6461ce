"""A copy of a repository's objects, without the content of hidden files.

Git does the reading, confined as a command is, since a tenant may have written the repository.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from shlex import quote

from vfs_actions.sandbox.launch import Mount

_SETTINGS = """set -e; export GIT_NO_REPLACE_OBJECTS=1 GIT_DIR={repository} \
GIT_OBJECT_DIRECTORY={copy} GIT_ALTERNATE_OBJECT_DIRECTORIES={real}
cd "$GIT_DIR"; git config core.bare false
"""
_LIST = """git rev-list --no-walk --all > tips
git rev-list --objects --all --indexed-objects --missing=allow-any --ignore-missing --stdin \
< known > ids
git cat-file --batch-check='%(objecttype) %(objectname) %(objectsize) %(rest)' < ids > found
git ls-files --stage -z > staged
"""
# A pack with a `.keep` file holds what has been copied before.
_PACK = """git pack-objects -q --window=0 --non-empty --honor-pack-keep --delta-base-offset \
"$GIT_OBJECT_DIRECTORY/pack/pack" < ids
git update-index -z --skip-worktree --stdin < absent
rm known tips ids found staged absent
"""
#: Stored under a hidden file's id, because git cannot commit or show a log while that is missing.
_STAND_IN = zlib.compress(b"blob 9\0(hidden)\n")


class Objects:
    """Keeps the copy in `directory`. `run` runs a script with some mounts, or raises."""

    def __init__(self, directory: Path, run: Callable[[str, list[Mount]], None]) -> None:
        self.directory, self._run = directory, run
        self._tips: list[str] = []
        self._hidden: set[str] = set()

    def alternates(self, place: str) -> str:
        """Return the lines by which a repository uses the copy, if it sees that at `place`."""
        return f"{place}/copy\n{place}/hidden\n"

    def update(self, real: Path, repository: Path, is_hidden: Callable[[str], bool]) -> None:
        """Copy what `repository` needs from `real`, and mark its hidden files as not deleted."""
        copy, is_hidden = self.directory / "copy", cache(is_hidden)
        for made in (copy / "pack", self.directory / "hidden"):
            made.mkdir(parents=True, exist_ok=True)
        places = {"repository": str(repository), "copy": str(copy), "real": str(real)}
        mounts = [Mount(path, path, name != "real") for name, path in places.items()]
        # This variable is a list, in which a name with a colon needs C's quotes.
        places["real"] = '"' + str(real).replace("\\", "\\\\").replace('"', '\\"') + '"'
        settings = _SETTINGS.format(**{name: quote(path) for name, path in places.items()})
        (repository / "known").write_text("".join(f"^{tip}\n" for tip in self._tips))
        self._run(settings + _LIST, mounts)

        shown, absent = set(), []
        for line in os.fsdecode((repository / "staged").read_bytes()).split("\0")[:-1]:
            about, _, path = line.partition("\t")
            _, object_id, stage = about.split()
            if not is_hidden(path):
                shown.add(object_id)
            elif stage == "0":
                absent.append(f"{path}\0")
        (repository / "absent").write_bytes(os.fsencode("".join(absent)))
        with (repository / "found").open("rb") as found, (repository / "ids").open("w") as ids:
            # Git names one path for each object. The same content may be in a file that is shown.
            ids.writelines(f"{object_id}\n" for object_id in self._hidden & shown)
            for row in found:
                kind, object_id, size, path = os.fsdecode(row[:-1]).split(" ", 3)
                if kind == "blob" and size != "0" and object_id not in shown and is_hidden(path):
                    self._hide(object_id)
                else:
                    ids.write(f"{object_id}\n")
        tips = (repository / "tips").read_text().split()
        self._run(settings + _PACK, mounts)
        for pack in copy.glob("pack/*.pack"):
            pack.with_suffix(".keep").touch()
        self._tips = tips

    def _hide(self, object_id: str) -> None:
        (parent := self.directory / "hidden" / object_id[:2]).mkdir(exist_ok=True)
        (parent / object_id[2:]).write_bytes(_STAND_IN)
        self._hidden.add(object_id)
