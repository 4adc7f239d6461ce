"""A real source tree comes back byte for byte, through every store and through history."""

import os
import shutil
import stat

import pytest

from tests.stores.trees import contents, real_tree
from vfs_core import copy_between_filesystems, open_filesystem


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = real_tree(tmp_path_factory.mktemp("tree"))
    (folder / "empty/inside").mkdir(parents=True)
    (folder / "odd [1] #%20?.bin").write_bytes(bytes(range(256)) * 5000)
    (folder / "json/tool.py").chmod(0o755)
    return folder


def on_disk(folder):
    """Read without the library: each file's bytes, and `None` for each directory."""
    found = {str(path.relative_to(folder)): path for path in folder.rglob("*")}
    return {
        name: path.read_bytes() if path.is_file() else None
        for name, path in found.items()
        if not name.startswith(".vfs")
    }


def held_by(fs):
    return dict.fromkeys(entry.path for entry in fs.list_contents(recursive=True)) | contents(fs)


def test_local_to_s3_to_memory_to_local(tree, open_store, tmp_path):
    stops = [open_filesystem(tree), open_store("minio"), open_store("memory")]
    for source, target in zip(stops, [*stops[1:], open_filesystem(tmp_path)], strict=True):
        copy_between_filesystems(source, "", target, "")
    assert len(on_disk(tree)) > 200
    assert on_disk(tmp_path) == on_disk(tree)


def damage(fs):
    fs.update("json/decoder.py", bytes.swapcase)
    fs.write("json/encoder.py", b"")
    fs.delete("json/tool.py")
    fs.write("json/tool.py/now-a-directory", b"1")
    fs.delete_directory("xml/sax", recursive=True)
    fs.write("xml/sax", b"now a file")
    fs.delete_directory("empty", recursive=True)
    fs.delete("odd [1] #%20?.bin")
    fs.move("concurrent", "moved/concurrent")


@pytest.mark.parametrize("kind", ["local", "memory", "minio"])
def test_committed_damaged_and_rolled_back(tree, open_store, kind):
    fs = open_store(kind)
    copy_between_filesystems(open_filesystem(tree), "", fs, "")
    good = fs.commit("as copied")
    damage(fs)
    assert {change.kind for change in fs.diff()} == {"added", "modified", "deleted"}
    fs.rollback(good)
    assert held_by(fs) == on_disk(tree)
    assert fs.diff(good) == []
    fs.verify()


def test_damage_by_another_program_is_rolled_back_with_modes_and_links(tree, tmp_path):
    def modes():
        return {name: stat.S_IMODE((folder / name).lstat().st_mode) for name in on_disk(folder)}

    folder = shutil.copytree(tree, tmp_path / "copy")
    (folder / "link").symlink_to("json/tool.py")
    before = on_disk(folder), modes()
    fs = open_filesystem(folder)
    good = fs.commit()
    shutil.rmtree(folder / "email")
    (folder / "json/tool.py").chmod(0o600)
    (folder / "json/decoder.py").write_bytes(before[0]["json/decoder.py"].swapcase())
    (folder / "link").unlink()
    (folder / "link").write_bytes(b"now a file")
    fs.rollback(good)
    assert (on_disk(folder), modes()) == before
    assert os.readlink(folder / "link") == "json/tool.py"
