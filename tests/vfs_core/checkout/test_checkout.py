"""A checkout holds what the views show, and lands what was done in it and nothing else."""

import asyncio
import mmap
import multiprocessing
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import time

import pytest

from tests.stores.buckets import bucket_fixture
from tests.stores.snapshots import changes, picture
from tests.stores.users import run_unprivileged, users_folder
from vfs_core import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    Filesystem,
    LimitError,
    LocalAdapter,
    View,
    open_filesystem,
)

FILES = {
    "a.txt": "a",
    "src/b.py": "b = 1\n",
    "src/c.py": "c = 1\n",
    ".gitignore": "*.log\r\ndist/\r\n",
}
bucket = bucket_fixture("moto_server")


def sh(folder, script):
    subprocess.run(["sh", "-ec", script], cwd=folder.path, check=True)


def files_in(folder):
    return picture(open_filesystem(folder.path), modes=False)


@pytest.fixture
def disk(open_store):
    fs = open_store("local", durable=False)
    fs.write_many(FILES)
    return fs


@pytest.mark.parametrize("drafted", [False, True])
def test_what_a_shell_did_lands_as_one_record_and_is_undone(fs, drafted):
    fs.write_many(FILES)
    before = picture(fs)
    view = fs.draft() if drafted else fs
    with view.checkout() as folder:
        assert files_in(folder) == picture(fs, modes=False)
        sh(
            folder,
            "sed -i s/1/2/ src/b.py; mkdir lib; mv src/c.py lib/d.py; rm a.txt; mkdir -p a.txt/e",
        )
        assert changes(folder.changes()) == [
            ("a.txt", "deleted"),
            ("a.txt/e", "added"),
            ("lib/d.py", "added"),
            ("src/b.py", "modified"),
            ("src/c.py", "moved"),
        ]
        assert picture(view) == before
        undo_id = folder.apply("tidy")
        assert picture(view, modes=False) == files_in(folder)
        assert (folder.changes(), folder.refresh(), folder.apply()) == ([], [], "")
        assert [record.label for record in view.list_undo_records()] == ["tidy"]
        view.undo(undo_id)
        assert picture(view) == before
        folder.refresh()
        assert files_in(folder) == picture(fs, modes=False)
    assert not folder.path.parent.exists()


def test_someone_elses_work_is_never_reverted_or_deleted(fs):
    fs.write_many(FILES)
    with fs.checkout() as folder:
        fs.write_many({"a.txt": "theirs", "src/new.py": "theirs"})
        sh(folder, "rm -r src; echo mine > mine.txt")
        folder.apply()
        assert sorted(picture(fs)) == [".gitignore", "a.txt", "mine.txt", "src", "src/new.py"]
        assert changes(folder.refresh()) == [("a.txt", "modified"), ("src/new.py", "added")]
        assert files_in(folder) == picture(fs, modes=False)
        assert fs.read("a.txt") == b"theirs"


@pytest.mark.parametrize(
    ("script", "path"),
    [
        ("echo x > a.txt", "a.txt"),
        ("rm a.txt", "a.txt"),
        ("mv a.txt z", "a.txt"),
        ("echo x > n", "n"),
    ],
)
def test_a_change_to_the_same_path_is_a_conflict_that_lands_nothing(disk, script, path):
    with disk.checkout() as folder:
        sh(folder, f"{script}; echo x > other")
        disk.write(path, "t")
        before, work = picture(disk), folder.changes()
        assert folder.refresh() == []
        with pytest.raises(ConflictError) as caught:
            folder.apply()
        assert (caught.value.paths, picture(disk), folder.changes()) == ((path,), before, work)
        folder.apply(paths=["other"])
        folder.refresh(discard=True)
        assert (files_in(folder), disk.read("other")) == (picture(disk, modes=False), b"x\n")


def test_a_touch_or_the_same_change_on_both_sides_is_no_conflict(disk):
    with disk.checkout() as folder:
        sh(folder, "printf new > a.txt; printf same > src/b.py; rm src/c.py; touch .gitignore")
        disk.write_many({"a.txt": "a", "src/b.py": "same"})
        disk.delete("src/c.py")
        folder.apply()
        assert disk.list_undo_records()[0].paths == ("a.txt",)
        assert (folder.changes(), folder.refresh()) == ([], [])


def test_a_file_is_not_landed_in_a_private_directory_that_has_been_deleted(disk):
    disk.set_mode("src", 0o700)
    with disk.checkout() as folder:
        sh(folder, "echo x > src/secret")
        disk.delete_directory("src", recursive=True)
        with pytest.raises(ConflictError):
            folder.apply()


def test_ignored_files_stay_in_the_folder_unless_asked_for(disk):
    disk.write_many({"old.log": "1", "node_modules/x/a.js": "1", ".venv/bin/x": "1"})
    with disk.checkout() as folder:
        sh(
            folder,
            "mkdir dist .cache src/__pycache__; echo '*' > .cache/.gitignore; echo 2 > old.log;"
            "touch new.log dist/app src/__pycache__/b.pyc node_modules/x/b.js; mkfifo pipe;"
            "rm -r node_modules/x/a.js .venv",
        )
        assert changes(folder.changes()) == [(".venv/bin/x", "deleted"), ("old.log", "modified")]
        folder.apply()
        assert folder.refresh(discard=True) == []
        assert (folder.path / "new.log").exists() and not disk.exists("new.log")
        folder.apply(paths=["dist", "node_modules"], ignored=True)
        assert [entry.path for entry in disk.glob("{dist,node_modules}/**/*.*")] == [
            "node_modules/x/b.js"
        ]
        assert disk.exists("dist/app") and not disk.exists("new.log")


def test_discarding_an_ignore_rule_discards_what_it_ignored(disk):
    with disk.checkout() as folder:
        sh(folder, "echo planted >> .gitignore; touch planted")
        folder.refresh(discard=True)
        assert files_in(folder) == picture(disk, modes=False)


def test_hidden_and_version_control_files_never_land_and_protected_ones_refuse(disk):
    disk.write_many({"src/.env": "KEY", ".git/config": "1"})
    with disk.restricted(hide=[".env"], protect=["a.txt"]).checkout() as folder:
        assert "src/.env" not in files_in(folder)
        sh(folder, "rm -r src .git; mkdir -p x/.GIT; touch .ENV x/.GIT/hook; echo x > a.txt")
        before = picture(disk)
        with pytest.raises(AccessDeniedError):
            folder.apply(ignored=True)
        assert picture(disk) == before
        sh(folder, "printf a > a.txt")
        folder.apply(ignored=True)
        assert sorted(picture(disk)) == [
            ".git",
            ".git/config",
            ".gitignore",
            "a.txt",
            "src",
            "src/.env",
        ]
        folder.refresh()
        assert (folder.path / ".git/config").exists()


def test_quotas_and_read_only_bind_it(disk):
    for view, error in (
        (disk.with_quota(max_bytes=50), LimitError),
        (disk.read_only(), AccessDeniedError),
    ):
        before = picture(disk)
        with view.checkout() as folder, pytest.raises(error):
            sh(folder, "echo 2 > a.txt; seq 100 > z")
            folder.apply()
        assert picture(disk) == before
    with pytest.raises(LimitError, match="too large"):
        disk.checkout(max_bytes=10)


def test_modes_and_links_land_where_the_store_can_hold_them_and_last_anyway(fs):
    fs.write_many(FILES)
    with fs.checkout() as folder:
        sh(folder, "chmod 750 a.txt; ln -s a.txt in; ln -s ../../x out; ln -s /usr/bin absolute")
        folder.apply()
        assert (fs.exists("in"), sorted({"out", "absolute"} & picture(fs).keys())) == (
            fs.supports("links"),
            [],
        )
        assert fs.stat("a.txt").mode == (0o750 if fs.supports("modes") else None)
        fs.write("a.txt", "new")
        folder.refresh(discard=True)
        assert stat.S_IMODE((folder.path / "a.txt").stat().st_mode) == 0o750
        assert ((folder.path / "in").read_text(), os.readlink(folder.path / "out")) == (
            "new",
            "../../x",
        )


def test_a_file_that_is_moved_to_where_new_ones_stay_is_not_lost(disk):
    disk.write_many({"src/kept.log": "log", "src/node_modules/p/i.js": "js", "example": "KEY="})
    with disk.restricted(hide=[".env"]).checkout() as folder:
        sh(folder, "mv src lib; mkdir dist; mv a.txt dist; echo new > dist/new; mv example .env")
        folder.apply()
        assert folder.changes() == []
        assert [change.path for change in folder.refresh()] == ["example"]
    assert {e.path for e in disk.list_contents(recursive=True) if e.kind == "file"} == {
        *(f"lib/{name}" for name in ("b.py", "c.py", "kept.log", "node_modules/p/i.js")),
        *(".gitignore", "dist/a.txt", "example"),
    }


def test_links_that_lead_out_only_together_or_once_moved_do_not_land(disk):
    disk.create_link("src/up", "../a.txt")
    with disk.restricted(hide=["/src/key"]).checkout() as folder:
        sh(folder, "ln -s . self; ln -s self/.. out; ln -s src s; ln -s s/key key; mv src/up up")
        folder.apply()
    found = [e.path for e in disk.list_contents(recursive=True) if e.kind == "symlink"]
    assert found == ["s", "self", "src/up"]


@pytest.mark.skipif(sys.platform == "win32", reason="the log of an open database is locked")
def test_a_database_is_not_replaced_under_a_program_that_has_it_open(disk):
    with disk.checkout() as folder:
        live = sqlite3.connect(folder.origin / "a.db", isolation_level=None)
        live.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x)")
        folder.refresh()
        copy = sqlite3.connect(folder.path / "a.db")
        copy.execute("SELECT * FROM t").fetchall()
        copy.close()
        with pytest.raises(ConflictError, match="database open"):
            folder.apply()
        live.close()
        folder.refresh(discard=True)
        sh(folder, "rm a.db")
        assert folder.apply() and not disk.exists("a.db")


def test_a_link_in_the_folder_never_leads_a_refresh_outside(disk, tmp_path):
    with disk.checkout() as folder:
        sh(folder, f"rm -r src; ln -s {tmp_path} src")
        disk.write("src/b.py", "new")
        folder.refresh()
        folder.refresh(discard=True)
        assert (list(tmp_path.iterdir()), files_in(folder)) == ([], picture(disk, modes=False))


def test_an_object_keeps_its_headers_and_a_warm_checkout_only_lists(bucket):
    bucket.put("page.html", b"old", CacheControl="no-store", ContentType="text/x-page")
    bucket.put("d/only", b"only", CacheControl="max-age=1")
    with bucket.fs.checkout() as folder:
        sh(folder, "echo new > page.html; mv d/only moved; echo x > run.sh; chmod 755 run.sh")
        folder.apply()
        assert bucket.head("page.html")["ContentType"] == "text/x-page"
        assert [bucket.head(p)["CacheControl"] for p in ("page.html", "moved")] == [
            "no-store",
            "max-age=1",
        ]
        assert bucket.fs.stat("d").kind == "directory"
        with bucket.proxy.counting() as requests:
            folder.refresh(discard=True)
            folder.apply()
        assert requests == ["ListObjectsV2"]
    with bucket.fs.checkout() as folder:
        assert os.access(folder.path / "run.sh", os.X_OK) and folder.origin is None


def test_refresh_rewrites_only_what_differs_and_never_leaves_a_stale_pyc(disk):
    with disk.checkout() as folder:
        untouched = (folder.path / "a.txt").stat()
        disk.write("a.txt", "a")
        seconds = []
        for number in range(5):
            disk.write("src/b.py", f"b = {number + 2}\n")
            assert changes(folder.refresh()) == [("src/b.py", "modified")]
            seconds.append(int((folder.path / "src/b.py").stat().st_mtime))
        assert seconds == sorted(set(seconds))
        assert (folder.path / "a.txt").stat().st_ctime_ns == untouched.st_ctime_ns


def test_quick_edits_of_one_size_are_all_seen(disk):
    with disk.checkout() as folder:
        for number in range(10):
            (folder.path / "a.txt").write_text(str(number))
            folder.apply()
            assert disk.read_text("a.txt") == str(number)


def test_it_follows_a_draft_and_a_failed_recording_keeps_the_work(disk):
    with disk.checkout() as folder:
        draft = disk.draft()
        draft.write("a.txt", "drafted")
        assert changes(folder.refresh(draft)) == [("a.txt", "modified")]
        assert changes(folder.refresh(disk)) == [("a.txt", "modified")]
        sh(folder, "echo mine > a.txt")
        with pytest.raises(KeyError), disk.recording("outer") as tracked:
            folder.apply(into=tracked)
            raise KeyError
        assert (disk.read("a.txt"), changes(folder.changes())) == (b"a", [("a.txt", "modified")])
        folder.apply()
        assert disk.read("a.txt") == b"mine\n"
        with pytest.raises(ConfigError):
            folder.refresh(open_filesystem("memory://"))
    with pytest.raises(ConfigError, match="closed"):
        folder.changes()


def test_it_is_private_knows_its_origin_and_is_never_inside_its_tree(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write("tenant/a", "1")
    with fs.scoped("tenant").draft().checkout() as folder:
        assert folder.origin == tmp_path / "tenant"
        assert [stat.S_IMODE(p.stat().st_mode) for p in (folder.path, folder.path.parent)] == [
            0o700
        ] * 2
    for directory in (tmp_path, tmp_path / "missing", 3):
        with pytest.raises(ConfigError):
            fs.checkout(directory=directory)
    assert os.listdir(tmp_path) == ["tenant"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_the_folder_of_a_killed_process_is_removed_and_a_live_one_is_not(disk, tmp_path):
    def crash():
        with disk.checkout(directory=tmp_path):
            os._exit(0)

    with disk.checkout(directory=tmp_path) as live:
        (child := multiprocessing.get_context("fork").Process(target=crash)).start()
        child.join()
        assert len(os.listdir(tmp_path)) == 2
        disk.checkout(directory=tmp_path).close()
        assert list(tmp_path.iterdir()) == [live.path.parent]


def test_closed_and_read_only_directories_as_an_ordinary_user():
    open_filesystem("memory://").checkout().close()

    def work():
        fs = open_filesystem(root / "tree", create=True, durable=False)
        fs.write_many({"fixed/a": "1", "open/b": "1", "unreadable": "1"})
        fs.set_mode("fixed", 0o555)
        fs.set_mode("unreadable", 0)
        with fs.checkout(directory=root) as folder:
            assert list(folder.left_out) == ["unreadable"]
            sh(folder, "echo > open/new; chmod 0 open")
            assert changes(folder.changes()) == [("open", "modified")]
            with pytest.raises(PermissionError):
                folder.apply()
            folder.refresh(discard=True)
            (root / "tree/fixed/a").write_text("2")
            folder.refresh()
            assert (folder.path / "fixed/a").read_text() == "2" and folder.changes() == []
            sh(folder, "chmod 0 open")
        assert os.listdir(root) == ["tree"]

    with users_folder() as root:
        run_unprivileged(work)


def test_it_works_from_asyncio_and_without_history(open_store):
    async def main():
        async with fs.aio.checkout() as folder:
            shutil.copy(folder.path / "a", folder.path / "b")
            return await folder.changes(), await folder.apply()

    fs = open_store("memory", history=False)
    fs.write("a", "1")
    listed, undo_id = asyncio.run(main())
    assert (changes(listed), undo_id, fs.read("b")) == ([("b", "added")], "", b"1")


def test_undoing_a_drafted_move_into_a_new_directory_removes_that_directory(fs):
    fs.write("a", "1")
    draft = fs.draft()
    draft.move("a", "lib/deep/a")
    fs.undo(draft.apply())
    assert list(picture(fs)) == ["a"]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("mv src/n.py n.log; echo 4 >> n.log", {"n.log": b"1\n2\n3\n4\n"}),
        ("mv src/n.py n.log; sed -i s/3/4/ n.log", {"n.log": b"1\n2\n4\n"}),
        ("mkdir dist; mv src dist; sed -i s/3/4/ dist/src/n.py", {"dist/src/n.py": b"1\n2\n4\n"}),
        ("mv src .venv; echo 4 >> .venv/n.py", {".venv/n.py": b"1\n2\n3\n4\n"}),
        ("mv src/n.py .env; echo 4 >> .env", {"src/n.py": b"1\n2\n3\n"}),
        ("rm src/n.py; echo other > n.log", {}),
        ("mkdir .venv; cp src/n.py .venv; rm src/n.py", {}),
        ("mkdir dist; cp src/n.py dist; touch -t 202001010000 dist/n.py; rm src/n.py", {}),
    ],
)
def test_a_file_that_is_moved_to_where_new_ones_stay_and_edited_is_not_lost(script, expected):
    fs = open_filesystem("memory://")
    fs.write_many({".gitignore": FILES[".gitignore"], "src/n.py": "1\n2\n3\n"})
    with fs.restricted(hide=[".env"]).checkout() as folder:
        sh(folder, script)
        folder.apply()
    found = {e.path for e in fs.list_contents(recursive=True) if e.kind == "file"}
    assert {path: fs.read(path) for path in found - {".gitignore"}} == expected


def test_a_write_through_mmap_lands_from_tmpfs(in_memory):
    fs = open_filesystem("memory://")
    fs.write("a.txt", "a")
    with fs.checkout(directory=in_memory) as folder:
        with open(folder.path / "a.txt", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            mapped[0] += 1
        folder.apply()
    assert fs.read("a.txt") == b"b"


class Secretive(View, fast_reads=True):
    secret = None

    def scan(self, path, options):
        return (entry for entry in super().scan(path, options) if entry.path != self.secret)


@pytest.mark.parametrize("watch", [False, True])
def test_an_unchanged_folder_is_not_listed_again_and_no_change_is_missed(tmp_path, watch):
    fs = open_filesystem(tmp_path / "top", create=True, watch=watch, durable=False).scoped("in")
    fs.write_many(FILES | {"src/deep/d.py": "d"})

    def settle():
        time.sleep(0.03)
        assert folder.refresh(fs) == []

    with fs.checkout() as folder:
        settle()
        with pytest.MonkeyPatch.context() as patch:
            if sys.platform == "linux":
                patch.delattr(os, "scandir")
            assert folder.refresh() == []
        for script in (
            "cp -p src/b.py ../old; echo 'b = 2' > src/b.py; touch -r ../old src/b.py",
            "echo > src/deep/new",
            "chmod 700 src/deep src/c.py",
            "mv src/deep ../deep; mkdir src/deep; echo other > src/deep/d.py",
            "rm -r src/deep; ln -s c.py src/deep",
            "cd ..; mv in was; mkdir in; echo > in/last",
        ):
            subprocess.run(["sh", "-ec", script], cwd=tmp_path / "top/in", check=True)
            assert folder.refresh(), script
            assert picture(open_filesystem(folder.path)) == picture(fs), script
            settle()
        (draft := fs.draft()).delete("last")
        for view in (fs.restricted(hide=["last"]), draft):
            assert [change.kind for change in folder.refresh(view)] == ["deleted"]
            assert [change.kind for change in folder.refresh(fs)] == ["added"]
            settle()


def test_a_view_that_lists_in_its_own_way_is_asked_every_time(tmp_path):
    (tmp_path / "a.txt").write_text("a")
    time.sleep(0.03)
    view = Secretive(LocalAdapter(tmp_path))
    with Filesystem(view, history=False).checkout() as folder:
        view.secret = "a.txt"
        assert [change.kind for change in folder.refresh()] == ["deleted"]
