"""What `vfs diff` gives a pipe, applied by the real `git apply` and `patch`."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from vfs_actions.text import patches
from vfs_core import open_filesystem

TOOLS = {"git": ["git", "apply", "--whitespace=nowarn"], "patch": ["patch", "-p1", "--batch"]}
# By path, the content before and after. A `str` is the target of a link.
PLAIN = {
    "crlf": (b"a\r\nb\r\nc\r\n", b"a\r\nB\r\nc\r\n"),
    "to crlf": (b"a\nb\n", b"a\r\nb\r\n"),
    "cr": (b"a\rb\r", b"a\rc\r"),
    "bom": (b"\xef\xbb\xbfa\nb", b"\xef\xbb\xbfA\nb"),
    "legacy": (b"caf\xe9\n\x1b[2J\x0c\n", b"th\xe9\n\x1b[2J\x0c\n"),
    'sub dir/é "q"\t\\.txt ': (b"-- a\n", b"++ b\n\\ c"),
    "new name": (None, b"a\r\n"),
    "gone": (b"a\n", None),
}
NEEDING_GIT_HEADERS = PLAIN | {
    "empty new": (None, b""),
    "empty gone": (b"", None),
    "emptied": (b"a\n", b""),
    "filled": (b"", b"a\n"),
    "link": ("crlf", "bom"),
    "link new": (None, "crlf"),
    "link was a file": (b"a\n", "crlf"),
    "run.sh": (b"a\n", b"a\n"),
    "new.sh": (None, b"a\n"),
}
ONLY_FOR_GIT = NEEDING_GIT_HEADERS | {
    "binary": (b"\0a", b"\0" + random.Random(0).randbytes(900)),
    "binary gone": (b"\0a", None),
    "large": (b"a\n" * 600, b"a\n" * 599 + b"b\n"),
    "wide": ("a\r\nb\r\n".encode("utf-16"), "a\r\né\r\n".encode("utf-16")),
    "d": (b"file\n", None),
    "d/a": (None, b"in a directory\n"),
    "e/a": (b"in a directory\n", None),
    "e": (None, b"file\n"),
    "f/a": (b"in a directory that becomes a link\n", None),
    "f": (None, "d"),
}


def build(root, files, side):
    for path in root.iterdir() if root.exists() else ():
        if path.name != ".vfs":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for name, sides in files.items():
        path, content = root / name, sides[side]
        if content is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(content) if isinstance(content, str) else path.write_bytes(content)
            if side and name.endswith(".sh"):
                path.chmod(0o755)


def state(root):
    return {
        str(path.relative_to(root)): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in root.rglob("*")
        if ".vfs" not in path.parts and (path.is_symlink() or path.is_file())
    }


def apply(tool, patch, root):
    if shutil.which(tool) is None:
        pytest.skip(f"{tool} is not on PATH")
    environment = os.environ | {"GIT_CEILING_DIRECTORIES": str(root.absolute().parent)}
    done = subprocess.run(TOOLS[tool], input=patch, cwd=root, env=environment, capture_output=True)
    assert done.returncode == 0, done


@pytest.mark.parametrize(
    ("tool", "files"),
    [("git", PLAIN), ("patch", PLAIN), ("patch", NEEDING_GIT_HEADERS), ("git", ONLY_FOR_GIT)],
)
def test_a_piped_diff_applies_byte_for_byte(vfs, monkeypatch, tool, files):
    monkeypatch.setattr(patches, "MAX_DIFF_BYTES", 1000)
    project, copy = Path("project"), Path("copy")
    build(project, files, 0)
    build(copy, files, 0)
    vfs("commit", project)
    build(project, files, 1)
    apply(tool, vfs("diff", project).encode(errors="surrogateescape"), copy)
    assert state(copy) == state(project)


def test_what_a_patch_cannot_hold_is_named(vfs, folder):
    folder.fs.write("a", "a")
    vfs("commit", folder.root)
    folder.fs.create_directory("empty")
    assert vfs("diff", folder.root) == ""
    assert "cannot hold the change to empty" in vfs.notes


@pytest.mark.parametrize("tool", TOOLS)
def test_a_move_is_a_deletion_and_an_addition(tmp_path, tool):
    files = {"a": (b"a\n", None), "b": (None, b"a\n"), "d/c": (b"c", None), "e/c": (None, b"c")}
    old, new = tmp_path / "old", tmp_path / "new"
    build(old, files, 0)
    build(new, files, 1)
    with open_filesystem(old).draft() as draft:
        draft.move("a", "b")
        draft.move("d", "e")
        changes = draft.changes()
    left_out = []
    patch = patches.patch(open_filesystem(old), open_filesystem(new), changes, left_out.append)
    apply(tool, b"".join(patch), old)
    assert (state(old), left_out) == (state(new), [])
