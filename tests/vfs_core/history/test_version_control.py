"""Every version control system's own files are left alone, as `.git` is."""

import pytest

from vfs_actions import ActionContext, Toolkit
from vfs_core import UnsupportedError, open_filesystem

OWN = [
    *(f"{name}/state" for name in (".git", ".hg", ".sl", ".jj", ".svn", ".bzr", ".pijul", ".repo")),
    *("_darcs/state", "_MTN/state", "deep/er/.hg/store/data", ".fslckout", "_FOSSIL_"),
    *("CVS/Entries", "src/CVS/Root", "src/CVS/Entries.Log"),
]
LOOKALIKES = [".hgignore", ".gitmodules", "CVS/receipt.pdf", "cvs/alice.pdf", "Root", "map.sl"]


def test_a_rollback_leaves_them_alone_and_restores_what_only_looks_alike():
    fs = open_filesystem("memory://", history_exclude=["!.hg", "!CVS/**"])
    fs.write_many(dict.fromkeys(OWN + LOOKALIKES, "old"))
    first = fs.commit()
    fs.write_many(dict.fromkeys([*OWN, *LOOKALIKES, "new/.hg/commit"], "new"))
    fs.rollback(first)
    assert {fs.read(path) for path in [*OWN, "new/.hg/commit"]} == {b"new"}
    assert {fs.read(path) for path in LOOKALIKES} == {b"old"}
    assert not any(map(fs.at(first).exists, OWN))


def test_a_revision_that_holds_one_does_not_roll_it_back(tmp_path, released):
    fs = open_filesystem(tmp_path, durable=False)
    fs.write_many({".hg/changelog": "one commit", ".hg/lock": "", "a": "old"})
    first = released("open_filesystem(root).commit().id", root=tmp_path)
    assert fs.at(first).exists(".hg/changelog")
    fs.write_many({".hg/changelog": "two commits", ".hg/more": "", "a": "new"})
    fs.delete(".hg/lock")

    assert [change.path for change in fs.diff(first)] == ["a"]
    with pytest.raises(UnsupportedError):
        fs.rollback(first, path=".hg/changelog")
    fs.rollback(first)

    assert (fs.read("a"), fs.read(".hg/changelog")) == (b"old", b"two commits")
    assert [entry.name for entry in fs.list_contents(".hg")] == ["changelog", "more"]


def test_a_model_can_neither_see_nor_change_them():
    fs = open_filesystem("memory://")
    fs.write_many(dict.fromkeys(OWN + LOOKALIKES, "text"))
    toolkit, context = Toolkit(allow="write"), ActionContext(fs)
    for path in OWN:
        for action, more in (("read_file", {}), ("write_file", {"content": "x"})):
            assert (
                toolkit.run(action, {"path": path, **more}, context).error.code == "access_denied"
            )
    found = toolkit.run("grep", {"pattern": "text"}, context).text
    assert [path for path in OWN + LOOKALIKES if path in found] == LOOKALIKES
