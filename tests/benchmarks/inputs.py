"""The trees that are measured on."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen, urlretrieve

_DOWNLOADS = Path(__file__).parents[2] / ".tools"


def default_tree():
    """The Django 5.2 source distribution, fetched with pip on first use."""
    folder = _DOWNLOADS / "tree"
    if not folder.exists():
        with tempfile.TemporaryDirectory() as download:
            fetch = ["download", "-q", "--no-deps", "--no-binary", "django", "django==5.2"]
            subprocess.run([sys.executable, "-m", "pip", *fetch], cwd=download, check=True)
            with tarfile.open(next(Path(download).iterdir())) as archive:
                archive.extractall(folder, filter="data")
    return next(folder.iterdir())


def flask_releases():
    """The archives of the last 50 source releases of Flask up to 3.1.2, oldest first."""
    folder = _DOWNLOADS / "flask"
    if not folder.exists():
        index = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/flask/"
        links = re.findall(r'href="([^"]+-([0-9.]+)\.tar\.gz)[#"]', urlopen(index).read().decode())
        by_version = {tuple(map(int, version.split("."))): link for link, version in links}
        with tempfile.TemporaryDirectory(dir=_DOWNLOADS) as download:
            for number, version in enumerate(sorted(v for v in by_version if v <= (3, 1, 2))[-50:]):
                urlretrieve(urljoin(index, by_version[version]), f"{download}/{number:02}.tar.gz")
            shutil.copytree(download, folder)
    return sorted(folder.iterdir())


def _copy_altered(number, source, target):
    """Copy a file so that no store can share it with another copy, and it still reads the same."""
    data = Path(source).read_bytes()
    if b"\0" in data:
        data += bytes(number)  # Archives and images allow padding at the end.
    elif data:
        blank = b"\n" + b" " * number + b"\n"
        data = data.replace(b"\n\n", blank) + blank
    Path(target).write_bytes(data)
    shutil.copystat(source, target)


class Workbench:
    """Scratch space with copies of one real tree."""

    def __init__(self, original, scratch):
        self._original, self._scratch = original, scratch
        self._shared = None

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def copy(self, times=1):
        """A new copy, without what git or a commit would leave out, so that all see the same.

        With `times`, it holds further copies in `copy1` and so on, each with content of its own.
        """
        root = self.folder()
        left_out = (".git", ".gitignore", ".vfs", ".venv", "node_modules", "__pycache__", ".env*")

        def unwanted(folder, names):
            links = {name for name in names if Path(folder, name).is_symlink()}
            return links | shutil.ignore_patterns(*left_out)(folder, names)

        shutil.copytree(self._original, root, ignore=unwanted, dirs_exist_ok=True)
        for number in range(1, times):
            copy = partial(_copy_altered, number)
            shutil.copytree(self._original, root / f"copy{number}", False, unwanted, copy)
        os.sync()
        return root

    @property
    def tree(self):
        """A copy for the rows that only read."""
        self._shared = self._shared or self.copy()
        return self._shared


def typical_source(root):
    """The path of a middling Python file that is deep in the tree."""
    sources = sorted(
        (len(path.parts), path.relative_to(root).as_posix())
        for path in root.rglob("*.py")
        if 5000 < path.stat().st_size < 20_000
    )
    return sources[len(sources) * 3 // 4][1]
