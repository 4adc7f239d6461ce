"""Plain pictures of a tree, to compare before and after."""

import base64
import json
import os
from pathlib import Path


def picture(fs, modes=True):
    """{path: (kind, bytes or link target, mode)} of everything that a filesystem shows."""

    def describe(entry):
        if entry.kind == "symlink":
            return entry.kind, fs.read_link(entry.path), None
        data = fs.read(entry.path) if entry.kind == "file" else None
        return entry.kind, data, entry.mode if modes else None

    return {entry.path: describe(entry) for entry in fs.list_contents(recursive=True)}


def on_disk(root):
    """Every name under a folder, history included, with its bytes, mode and change time."""
    found = {}
    for directory, directories, files in os.walk(root):
        for name in directories + files:
            path = Path(directory, name)
            status = path.lstat()
            data = path.read_bytes() if name in files and not path.is_symlink() else None
            found[str(path.relative_to(root))] = data, status.st_mode, status.st_ctime_ns
    return found


def changes(found):
    return [(change.path, change.kind) for change in found]


def unpack(sample, folder):
    """Write out the files of a stored sample, which is JSON from paths to base64."""
    for path, data in json.loads(sample.read_text()).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(base64.b64decode(data))


def history_in(root, directory=".vfs"):
    """The folder that holds `format`, `log/` and the rest, for the history of a local `root`."""
    return Path(root, directory, ".git/vfs/history")
