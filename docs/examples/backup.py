"""Back a folder up with all its history, and restore it on another machine.

    python backup.py save ./reports s3://my-bucket/reports
    python backup.py restore s3://my-bucket/reports ./empty [REVISION_ID]

The backup, a bucket or a folder, holds only the history. That is compressed, stores each piece of a
file once, and has what S3 itself cannot hold: modes, owners, links and empty folders.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from vfs_core import mirror, open_filesystem


def save(folder, backup):
    fs = open_filesystem(folder, history_exclude=[])  # With `node_modules` and the like.
    revision = fs.commit("Backup")
    recorded = {each.path for each in fs.at(revision).list_contents(recursive=True)}
    repositories, files, times = {}, {}, {"": os.stat(folder).st_mtime_ns}
    for entry in fs.list_contents(recursive=True):
        with suppress(FileNotFoundError):
            # To a revision, a change of time alone is no change, and a folder or link has no time.
            times[entry.path] = os.lstat(Path(folder, entry.path)).st_mtime_ns
            # A revision leaves out `.git` and the like, but a scope has revisions of its own.
            if entry.path not in recorded and entry.kind == "directory":
                scope = fs.scoped(entry.path)
                repositories[entry.path] = scope.commit("Backup").id
                inside = scope.at(repositories[entry.path]).list_contents(recursive=True)
                recorded |= {f"{entry.path}/{each.path}" for each in inside}
            elif entry.path not in recorded and entry.kind == "file":  # A submodule's `.git`.
                files[entry.path] = fs.read(entry.path).hex()
    modes = {path: fs.stat(path).mode for path in ("", *repositories, *files)}
    fs.private("backup").write(revision.id, json.dumps([repositories, files, modes, times]))
    options = {} if "://" in backup else {"create": True}
    mirror(fs, open_filesystem(backup, **options), history="only")
    return revision


def restore(backup, folder, revision_id=""):
    fs = open_filesystem(folder, create=True)
    if any(fs.list_contents()):
        raise SystemExit(f"{folder} is not empty")
    mirror(open_filesystem(backup), fs, history="only")
    revision = next((each for each in fs.list_revisions() if each.id.startswith(revision_id)), None)
    if revision is None:
        raise SystemExit("the backup has no such revision")
    notes = fs.private("backup")
    is_backup = notes.exists(revision.id)  # Any other revision can be restored too.
    noted = json.loads(notes.read(revision.id)) if is_backup else [{}] * 4
    repositories, files, modes, times = noted
    os.chmod(folder, modes.get("", fs.stat("").mode) | 0o700)
    fs.write_many({path: bytes.fromhex(data) for path, data in files.items()})
    for path, its_revision in repositories.items():
        mirror(fs.scoped(path).at(its_revision), fs.scoped(path))
    mirror(fs.at(revision), fs)
    for path, mode in modes.items():
        os.chmod(Path(folder, path), mode)
    for path in ("", *(each.path for each in fs.list_contents(recursive=True, details=False))):
        if path in times:
            os.utime(Path(folder, path), ns=(times[path], times[path]), follow_symlinks=False)
    return revision


if __name__ == "__main__":
    command = {"save": save, "restore": restore}.get(sys.argv[1]) if sys.argv[3:] else None
    print(command(*sys.argv[2:]).id if command else __doc__)
