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
    # A revision leaves out `.git`, but a scope has revisions of its own.
    found = [each.path for each in fs.glob("**/.git") if each.kind == "directory"]
    repositories = {path: fs.scoped(path).commit("Backup").id for path in found}
    revision = fs.commit("Backup")
    # To a revision, a change of time alone is no change, and a folder or a link has no time.
    times = {}
    for entry in fs.list_contents(recursive=True, details=False):
        with suppress(FileNotFoundError):
            times[entry.path] = os.lstat(Path(folder, entry.path)).st_mtime_ns
    fs.private("backup").write(revision.id, json.dumps([repositories, times]))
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
    repositories, times = json.loads(notes.read(revision.id)) if is_backup else ({}, {})
    for path, its_revision in repositories.items():
        mirror(fs.scoped(path).at(its_revision), fs.scoped(path))
    mirror(fs.at(revision), fs)
    for entry in fs.list_contents(recursive=True, details=False):
        if time := times.get(entry.path):
            os.utime(Path(folder, entry.path), ns=(time, time), follow_symlinks=False)
    return revision


if __name__ == "__main__":
    command = {"save": save, "restore": restore}.get(sys.argv[1]) if sys.argv[3:] else None
    print(command(*sys.argv[2:]).id if command else __doc__)
