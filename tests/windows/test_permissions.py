"""Access control lists, attributes and streams, on the model of NTFS."""

import stat

import pytest

from tests.windows.ntfs import rule
from vfs_core import (
    AccessDeniedError,
    Attributes,
    LocalAdapter,
    UnsupportedError,
    WriteOptions,
    copy_between_filesystems,
    open_filesystem,
)
from vfs_core._support import nt

SYSTEM = (18,)
USERS, FINANCE, GUEST = (32, 545), (21, 1, 2, 3, 1001), (21, 1, 2, 3, 501)


def lets_in_users(file):
    return any(each[8:] == rule(USERS)[8:] for each in file.all_rules())


def test_private_files_and_the_history_shut_other_users_out(ntfs, fs, root):
    def chunks():
        yield b"secret"
        [temporary] = root.glob(".vfs-*")
        assert not lets_in_users(ntfs.file(temporary))

    fs.write("open", b"1")
    fs.write_stream("private", chunks(), visibility="private")
    fs.write_stream("private", chunks())
    fs.copy("private", "copy")
    fs.commit()
    readable = [path for path in root.rglob("*") if lets_in_users(ntfs.file(path))]
    assert readable == [root / "open"]
    fs.set_visibility("copy", "public")
    assert ntfs.file(root / "copy").all_rules() == ntfs.file(root / "open").all_rules()


def test_an_ordinary_file_gets_nothing_but_what_its_folder_hands_down(ntfs, fs, root):
    ntfs.file(root).rules, ntfs.file(root).is_protected = [rule(FINANCE, flags=3)], True
    source = open_filesystem("memory://")
    source.write("d/a", b"1", visibility="public")
    source.set_visibility("d", "public")
    copy_between_filesystems(source, "", fs, "")
    fs.write("d/a", b"2")
    for path in (root / "d", root / "d/a"):
        assert [each[8:] for each in ntfs.file(path).all_rules()] == [rule(FINANCE)[8:]]


@pytest.mark.parametrize(
    ("rules", "is_protected"),
    [([rule(FINANCE)], True), ([rule(GUEST, deny=True)], False), ([rule(USERS, rights=1)], True)],
)
def test_what_windows_keeps_beside_a_file_survives_every_change(
    ntfs, fs, root, rules, is_protected
):
    def state(path="d/a"):
        file = ntfs.file(root / path)
        streams = {name: at.read_bytes() for name, at in file.streams.items()}
        return file.rules, file.is_protected, file.flags, streams

    fs.write("d/a", b"1")
    (mark := root.parent / "mark").write_bytes(b"[ZoneTransfer]")
    for file in (ntfs.file(root / "d"), ntfs.file(root / "d/a")):
        file.rules, file.is_protected, file.flags = rules, is_protected, stat.FILE_ATTRIBUTE_HIDDEN
    file.streams["Zone.Identifier"] = mark
    before, first = (state("d"), state()), fs.commit()
    fs.write("d/a", b"2")
    fs.copy("d/a", "copy")
    assert state() == state("copy") == before[1]
    with fs.recording("delete") as recording:
        recording.delete_directory("d", recursive=True)
    fs.undo(recording.undo_id)
    assert (state("d"), state()) == before
    fs.clear()
    fs.rollback(first)
    assert (state("d"), state()) == before
    fs.set_visibility("d/a", "private")
    assert not {each[8:] for each in state()[0]} & {each[8:] for each in rules}
    assert not lets_in_users(ntfs.file(root / "d/a"))


def test_a_list_that_is_damaged_or_from_linux_makes_the_file_private(ntfs, fs, root):
    adapter = LocalAdapter(root)
    fs.write("model", b"")
    ntfs.file(root / "model").rules = [rule(GUEST, deny=True)]
    saved = dict(adapter.attributes(adapter.stat("model")).extras)["acl"]
    for acl in (saved[:-8], saved + "00", "0200000001000600ffffffff", "", "zz"):
        adapter.write("a", b"", WriteOptions().giving(Attributes(0o644, extras=(("acl", acl),))))
        assert not lets_in_users(ntfs.file(root / "a"))


def test_a_read_only_file_is_refused_restored_and_deleted_as_on_posix(either_disk, fs, root):
    fs.write_many({"a": b"1", "b": b"2"})
    (root / "a").chmod(0o444)
    first = fs.commit()
    assert fs.stat("a").mode == 0o444
    with pytest.raises(AccessDeniedError, match="read-only"):
        fs.write("a", b"x")
    fs.move("b", "a", overwrite=True)
    fs.rollback(first)
    assert (fs.stat("a").mode, fs.read("a")) == (0o444, b"1")
    fs.delete("a")
    assert not fs.exists("a")


@pytest.mark.parametrize("flags", [0, stat.FILE_ATTRIBUTE_HIDDEN])
def test_an_overwrite_does_not_open_up_a_file_that_was_moved(ntfs, fs, root, flags):
    fs.create_directory("finance")
    folder = ntfs.file(root / "finance")
    folder.rules, folder.is_protected = [rule(FINANCE, flags=3)], True
    fs.write("finance/a", b"1")
    fs.move("finance/a", "a")
    ntfs.file(root / "a").flags = flags
    before = ntfs.file(root / "a").all_rules()
    with fs.recording("edit") as recording:
        recording.write("a", b"2")
    assert ntfs.file(root / "a").all_rules() == before
    fs.undo(recording.undo_id)
    after = ntfs.file(root / "a")
    assert (after.all_rules(), after.flags, lets_in_users(after)) == (before, flags, False)


def test_in_a_home_folder_a_file_inherits_until_it_is_made_private(ntfs, fs, root):
    ntfs.marks_inherited = False
    ntfs.file(root).rules, ntfs.file(root).is_protected = [rule(SYSTEM, flags=3)], True
    fs.write("a", b"1")
    before = ntfs.file(root / "a").all_rules()
    fs.write("a", b"2")
    after = ntfs.file(root / "a")
    assert (after.all_rules(), after.is_protected) == (before, False)
    fs.set_visibility("a", "private")
    assert ntfs.file(root / "a").is_protected


def test_a_disk_without_acls_has_a_history_but_nothing_private(ntfs, fs, monkeypatch):
    def refuse(*_, **__):
        raise nt.failure(0xC00000BB)

    for name in ("query_security", "set_security", "set_security_of_tree"):
        monkeypatch.setattr(nt, name, refuse)
    monkeypatch.setattr(nt, "volume_has", lambda _, feature: feature != 0x8)
    fs.write("a", b"1")
    first = fs.commit()
    fs.write("a", b"2")
    fs.rollback(first)
    with pytest.raises(UnsupportedError):
        fs.write("a", b"3", visibility="private")
    with pytest.raises(UnsupportedError):
        fs.set_visibility("a", "private")
    assert fs.read("a") == b"1"
