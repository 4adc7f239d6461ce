"""A tour on a temporary copy of a real folder: `python tour.py [FOLDER]`.

Without a folder it uses the `json` package of this Python. The original is only read.
"""

import json
import sys
import tempfile
from pathlib import Path

from vfs_actions import ActionContext, Toolkit
from vfs_core import VFSError, copy_between_filesystems, open_filesystem


def heading(text):
    print(f"\n== {text}")


def call(toolkit, context, action, **arguments):
    result = toolkit.run(action, arguments, context)
    print(f"> {action} {json.dumps(arguments)}")
    lines = result.text.splitlines()
    print(*(f"  {line[:100]}" for line in lines[:12]), sep="\n")
    if len(lines) > 12:
        print(f"  ({len(lines) - 12} more lines)")
    return result


def tour(original, fs):
    heading("Copy the folder, and commit it")
    copy_between_filesystems(original, "", fs, "")
    start = fs.commit("As we found it")
    print(f"{fs.usage().files} files are in revision {start.id}")

    heading("An agent can read by default")
    context = ActionContext(filesystem=fs, actor="tour")
    reader = Toolkit()
    call(reader, context, "list_contents")
    found = reader.run("grep", {"pattern": r"\w"}, context).data["matches"]
    if not found:
        sys.exit("The tour needs a folder with some text in it.")
    path = found[0]["path"]
    call(reader, context, "read_file", path=path, max_lines=3)

    heading("It cannot change anything until the host opts in")
    assert call(reader, context, "delete_file", path=path).error.code == "not_enabled"

    heading("With the opt-in it can, and each change can be undone")
    writer = Toolkit(allow="write")
    call(writer, context, "write_file", path="tour/NOTES.md", content="Looked around.\n")
    call(writer, context, "write_file", path=path, content="# Seen on the tour.\n", append=True)
    call(writer, context, "delete_file", path=path)
    call(writer, context, "undo")

    heading("What has changed since the commit")
    call(reader, context, "diff")

    heading("Roll back")
    fs.rollback(start)
    assert fs.diff(start) == []
    assert fs.read(path) == original.read(path)
    print("The copy is as we found it. Nothing was dropped from its history:")
    for revision in fs.list_revisions():
        print(f"  {revision.id[:10]}  {revision.message}")


if __name__ == "__main__":
    folder = sys.argv[1] if len(sys.argv) > 1 else Path(json.__file__).parent
    try:
        source = open_filesystem(folder).restricted(hide=[".git", ".venv/", "__pycache__/"])
        with tempfile.TemporaryDirectory() as copy:
            tour(source.read_only(), open_filesystem(copy))
    except VFSError as error:
        sys.exit(f"{folder}: {error}")
