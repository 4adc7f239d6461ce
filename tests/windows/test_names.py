"""The names that Windows would take for a device, a stream or another file."""

import ctypes
import os

import pytest

from vfs_actions import ActionContext, Toolkit
from vfs_core import (
    AccessDeniedError,
    InvalidPathError,
    NotFoundError,
    VFSError,
    copy_between_filesystems,
    open_filesystem,
)

REFUSED = [
    *("nul", "CON", "aux.txt", "Com1.tar.gz", "lpt²", "prn .txt", "conin$"),
    *("a\\b", "..\\outside", "C:", "a:stream", "a::$DATA", "a.", "a ", "a. .", "*", "a?", "a<"),
    *('a"', "a|b", "a\tb", "\udce9", "n" * 256, "\U0001f600" * 128),
    # Each half of an emoji as bytes of its own, which Windows would put together again.
    "\udced\udca0\udcbd\udced\udcb8\udc80",
]


def short_name(path):
    found = ctypes.create_unicode_buffer(1024)
    assert ctypes.windll.kernel32.GetShortPathNameW(str(path), found, len(found))
    name = os.path.basename(found.value)
    assert "~" in name
    return name


def calls_on(fs, path):
    return [
        lambda: fs.read(path),
        lambda: fs.stat(path),
        lambda: list(fs.read_stream(path)),
        lambda: fs.write(path, b"ours"),
        lambda: fs.write(path, b"ours", overwrite=False),
        lambda: fs.append(path, b"ours"),
        lambda: fs.delete(path),
        lambda: fs.set_visibility(path, "private"),
        lambda: fs.copy(path, "copy"),
        lambda: fs.move(path, "moved"),
        lambda: fs.copy("plain", path, overwrite=True),
        lambda: fs.move("plain", path, overwrite=True),
        lambda: fs.create_directory(path + "/inner"),
    ]


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def test_a_name_that_windows_would_misread_is_refused(fs, root):
    fs.write_many({"plain": b"1", "a": b"2"})
    before = contents(root.parent)
    for name in REFUSED:
        for call in (*calls_on(fs, name), lambda name=name: fs.write(f"new/{name}/x", b"")):
            with pytest.raises(InvalidPathError) as caught:
                call()
            assert caught.value.path.removeprefix("new/").startswith(name)
    assert contents(root.parent) == before


def test_names_that_only_resemble_those_are_ordinary(fs):
    names = ["null", "console.txt", "com10", "a.nul", " a", "REPORT~1.TXT", "~$a.doc", "é" * 120]
    fs.write_many({f"{name}/{name}": name for name in names})
    assert [fs.read_text(f"{name}/{name}") for name in names] == names


def test_a_copy_with_one_bad_name_is_refused_before_it_starts(fs):
    source = open_filesystem("memory://")
    source.write_many({"a": b"", "z/aux.c": b""})
    with pytest.raises(InvalidPathError, match=r"AUX is the name of a device.*z/aux.c"):
        copy_between_filesystems(source, "", fs, "")
    assert list(fs.list_contents()) == []


def test_such_a_name_on_the_disk_is_listed_and_does_not_stop_a_commit(fs, root):
    fs.write("a", b"1")
    with open(f"\\\\?\\{root}\\nul.txt", "x"):
        pass
    for details in (True, False):
        found = [(each.path, each.kind) for each in fs.list_contents(details=details)]
        assert found == [("a", "file"), ("nul.txt", "other")]
    first = fs.commit()
    fs.write("a", b"2")
    fs.rollback(first)
    assert fs.read("a") == b"1"
    os.remove(f"\\\\?\\{root}\\nul.txt")


@pytest.mark.usefixtures("either_disk")
def test_no_other_spelling_reaches_what_is_hidden_or_reserved(fs, root):
    fs.write_many({".env.local": b"secret", "private notes/key": b"secret", "plain": b"1"})
    fs.commit()
    view = fs.restricted(hide=[".env.local", "private notes/"])
    before = contents(root)
    for name, below in ((".env.local", ""), ("private notes", "/key"), (".vfs", "/format")):
        short = short_name(root / name)
        spellings = [name.upper(), name + ".", name + " ", name + ". .", short, short.lower()]
        spellings += [name + "::$DATA", name + "::$INDEX_ALLOCATION", short + ".", name + ":x"]
        spellings += [name.replace("s", "ſ"), name.replace("i", "ı")]
        for spelling in spellings:
            if spelling == name.replace("i", "ı") and not (root / spelling).exists():
                continue
            for call in calls_on(view, spelling + below):
                with pytest.raises((AccessDeniedError, InvalidPathError, NotFoundError)):
                    call()
        for call in (view.list_contents, view.scoped(short).list_contents):
            assert not {"key", "format"} & {each.name for each in call(recursive=True)}
        with pytest.raises(NotFoundError):
            view.delete_directory(short, recursive=True)
        # Reading shows no more than that there is no such file.
        assert not view.exists(short + below)
    assert contents(root) == before


def test_a_short_name_cannot_be_staged_in_a_draft_and_then_applied(fs, root):
    fs.write(".env.local", b"secret")
    with fs.restricted(hide=[".env.local"]).draft() as draft, pytest.raises(VFSError):
        draft.write(short_name(root / ".env.local"), b"ours")
        draft.apply()
    assert fs.read(".env.local") == b"secret"


def test_a_short_name_needs_no_tilde(ntfs, fs, root):
    fs.write_many({"long secret name": b"secret", "plain": b"1"})
    ntfs.file(root).short_names["ALIAS.TXT"] = "long secret name"
    for call in calls_on(fs, "alias.txt"):
        with pytest.raises((InvalidPathError, NotFoundError)):
            call()
    assert fs.read("long secret name") == b"secret"


def test_the_toolkit_hides_secrets_and_takes_windows_paths(fs, root):
    fs.write_many({".env.local": "secret", "src/a.py": "ours"})
    context = ActionContext(fs, absolute_root=str(root))

    def read(path):
        return Toolkit().run("read_file", {"path": path}, context)

    for path in (
        ".ENV.local",
        ".env.local.",
        short_name(root / ".env.local"),
        f"{root}\\.env.local",
    ):
        assert read(path).error and "secret" not in read(path).text
    for path in (f"{root}\\src\\a.py", f"{root.as_posix().lower()}/src/a.py", "SRC/a.py"):
        assert "ours" in read(path).text
    assert "separate names with '/'" in read("src\\a.py").text
    assert read(f"{root}-other\\src\\a.py").error.code == "invalid_path"


@pytest.mark.usefixtures("either_disk")
def test_a_write_keeps_the_case_of_a_name_and_a_move_changes_it(fs, root):
    fs.write("Docs/ReadMe.md", b"1")
    fs.write("docs/README.MD", b"2")
    assert [each.path for each in fs.list_contents(recursive=True)] == ["Docs", "Docs/ReadMe.md"]
    with fs.recording("respell") as recording:
        recording.move("Docs/ReadMe.md", "Docs/readme.md")
        recording.move("Docs", "DOCS")
    assert [each.path for each in fs.list_contents(recursive=True)] == ["DOCS", "DOCS/readme.md"]
    fs.undo(recording.undo_id)
    assert [each.path for each in fs.list_contents(recursive=True)] == ["Docs", "Docs/ReadMe.md"]


def test_paths_and_roots_may_be_long(root):
    deep = "/".join(["d" * 100] * 4)
    fs = open_filesystem(root / deep, create=True)
    fs.write(f"{deep}/{deep}/a", b"1")
    first = fs.commit()
    fs.move(f"{deep}/{deep}", f"{deep}/e")
    fs.rollback(first)
    assert open_filesystem(root).read(f"{deep}/{deep}/{deep}/a") == b"1"


def test_every_way_to_spell_a_root(fs, root, monkeypatch):
    fs.write("a", b"1")
    monkeypatch.chdir(root.parent)
    spellings = [root.as_posix(), root.as_uri(), f"\\\\?\\{root}", str(root).upper(), ".\\root\\"]
    for spelling in spellings:
        assert open_filesystem(spelling).read("a") == b"1"
        with pytest.raises(InvalidPathError):
            copy_between_filesystems(fs, "", open_filesystem(spelling), "inner")
    assert open_filesystem(root.anchor).read(root.relative_to(root.anchor) / "a") == b"1"
