"""Revisions are git's commits, as the real `git` reads and writes them."""

import os
import pickle
import random
import tracemalloc
from datetime import UTC, datetime

import pytest

from tests.stores.repositories import Repo
from vfs_core import (
    AccessDeniedError,
    AlreadyExistsError,
    ConfigError,
    ConflictError,
    Filesystem,
    GitAdapter,
    IncompleteError,
    InvalidPathError,
    LimitError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    View,
    mirror,
    open_filesystem,
)
from vfs_core.adapters.git import object_files
from vfs_core.testing.checks import files_of, tree_of

SUBMODULE = (0o160000, "1" * 40)


def changes(fs, *revisions):
    return {change.path: change.kind for change in fs.diff(*revisions)}


def test_writes_are_staged_until_one_commit_takes_them(repo, fs):
    fs.write_many({"a": "1", "d/b": "2", "d.txt": "3", "caf\udce9": "4"})
    fs.set_mode("a", 0o700)
    fs.create_link("link", "d/b")
    fs.create_directory("empty")
    with fs.recording("edit") as tracked:
        tracked.write("d/b", "22")
    assert repo("for-each-ref") == "" and repo("count-objects").startswith("0 objects")
    assert tree_of(repo.open()) == tree_of(fs)

    first = fs.commit("First\n\nWhy.", author="Ada <ada@example.com>")
    shown = repo("log", "--format=%H|%an|%ae|%B", "main")
    assert shown == f"{first.id}|Ada|ada@example.com|First\n\nWhy.\n"
    assert repo("ls-tree", "-rz", "--format=%(objectmode)", "main").split("\0")[:-1] == [
        "100755", "100644", "100644", "100644", "120000",
    ]  # fmt: skip
    assert repo.paths() == ["a", "caf\udce9", "d.txt", "d/b", "link"]
    assert repo("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert (fs.diff(), fs.commit("again"), fs.list_revisions()) == ([], first, [first])
    assert (fs.stat("a").mode, fs.read("link"), fs.exists("empty")) == (0o755, b"22", True)
    assert not fs.at(first).exists("empty")
    fs.undo(tracked.undo_id)
    assert changes(fs) == {"d/b": "modified"}
    repo.check()


def test_the_history_is_the_repositorys_by_sha_or_ref(repo, fs):
    repo.commit({"old": b"a\nb\nc\n", "other": b"1"}, "one")
    repo.commit({"other": b"2"}, "two")
    repo.commit({"old": None, "new": b"a\nb\nc\nd\n"}, "three")
    repo.commit({"side": b"s"}, "aside", "topic/x", start="main~1")
    repo("tag", "-a", "v1", "-m", "annotated", "main~2")
    repo("gc", "-q")
    three, two, one = fs.list_revisions()
    assert [each.id for each in (three, two, one)] == repo("rev-list", "main").split()
    assert (one.message, one.author, one.tags) == ("one", "Other <other@example.com>", ("v1",))
    assert (two.parent, one.parent) == (one.id, None)
    assert fs.list_revisions("new") == [three, one]
    assert fs.list_revisions(before=three, limit=1) == [two]
    assert fs.read_revision("new", "v1") == b"a\nb\nc\n"
    for name in (two, two.id[:7].upper(), "HEAD~1", "main~1", "refs/heads/topic/x~1"):
        assert fs.at(name).read("other") == b"2" and fs.diff(name, two) == []
    assert changes(fs, "topic/x", "HEAD") == {"new": "added", "old": "deleted", "side": "deleted"}
    assert fs.at(datetime.now(UTC)).exists("new")
    for unknown in ("nope", "f" * 40, "main:other", "main^{tree}", "../HEAD", "a\0b", "HEAD~3"):
        with pytest.raises(NotFoundError):
            fs.at(unknown)

    fs.write("other", "uncommitted")
    restored = fs.rollback("v1")
    assert repo("rev-parse", "main", "main~2").split() == [restored.id, three.id]
    assert repo("diff", "v1", "main") == "" and repo("show", "main~1:other") == "uncommitted"
    assert pickle.loads(pickle.dumps(fs.at("v1"))).read("other") == b"1"

    assert fs.tag("release/2", two) == two
    with pytest.raises(AlreadyExistsError):
        fs.tag("v1")
    for bad in ("a b", "a..b", "x.lock", "-f", "release", "v1/below", two.id):
        with pytest.raises(ConfigError):
            fs.tag(bad)
    fs.delete_tag("v1")
    assert fs.list_tags() == {"release/2": two} and repo("tag") == "release/2"
    repo.check()


def test_a_shallow_clone_has_the_history_that_it_has(repo, tmp_path):
    for number in b"12":
        repo.commit({"a": bytes([number])})
    repo("clone", "-q", "--bare", "--depth=1", repo.folder.as_uri(), tmp_path / "shallow")
    fs = Repo(tmp_path / "shallow").open()
    fs.write("a", "3")
    fs.commit()
    for view in (fs, fs.draft()):
        assert [each.parent is None for each in view.list_revisions("a")] == [False, True]


def test_text_from_callers_cannot_forge_a_commits_fields(repo, fs):
    for number, author in enumerate(
        ["a\nparent 00\n<x>", "<>", " ", "a <b> <c", "\ud800", "<m@x>"]
    ):
        fs.write("a", str(number))
        assert fs.commit("\udc80 é\r\n", author=author) == fs.list_revisions(limit=1)[0]
    with pytest.raises(ConfigError):
        fs.commit("a\0b")
    repo.check()


def test_names_that_git_forbids_are_refused(repo, fs):
    spellings = [".git", ".GIT", ".git.", ".git ", "GIT~1", ".git::$INDEX", "a\\.git", ".git\\b"]
    for name in [*spellings, ".g\u200cit", "\ufeff.Git", ".git\udcff", "n" * 256, "d/" * 256 + "f"]:
        for change in (fs.create_directory, lambda path: fs.write(f"d/{path}/f", "")):
            with pytest.raises(InvalidPathError):
                change(name)
    for name in (".gitmodules", ".GitModules ", "gitmod~1", "gi7eba~9"):
        with pytest.raises(UnsupportedError):
            fs.write(name, '[submodule "../x"]\nurl = -oops\n')
    for name in (".gitignore", ".gitattributes", ".mailmap", "GITIGN~1"):
        with pytest.raises(InvalidPathError):
            fs.create_link(name, "x")
    with pytest.raises(InvalidPathError):
        fs.write(".gitattributes/f", "")
    with pytest.raises(LimitError):
        fs.write_stream(".gitattributes", iter([b"a" * 2000, b"a" * 48]))
    with fs.draft() as draft, pytest.raises(InvalidPathError):
        draft.write(".git/config", "")
    assert tree_of(fs) == {}
    fine = [".gitattributes", ".github/x", ".gitx", "a.git", "git~2", "d/" * 255 + "f"]
    fs.write_many(dict.fromkeys(fine, "a" * 2047 + "\n"))
    fs.commit()
    assert repo.paths() == sorted(fine)
    repo.check()


def test_unsafe_names_in_a_commit_are_kept_but_never_shown(repo, fs):
    blob = bytes.fromhex(repo("hash-object", "-w", "--stdin", input=b"x"))
    names = [b"..", b".GIT", b".vfs", b"a/b", b"fine"]
    raw = b"".join(b"100644 %s\0%s" % (name, blob) for name in names)
    tree = repo("hash-object", "-w", "--literally", "-t", "tree", "--stdin", input=raw)
    repo("update-ref", "refs/heads/main", repo("commit-tree", "-m", "odd", tree))
    fs.write("new", "x")
    assert list(tree_of(fs.at(fs.commit()))) == list(tree_of(fs)) == ["fine", "new"]
    assert len(repo.paths()) == 6


def test_ignored_files_stay_staged_unless_they_are_tracked(repo, fs):
    repo.commit({".gitignore": b"\xef\xbb\xbf.env\r\nbuild/\r\n", "node_modules/kept": b"1"})
    first = fs.list_revisions()[0]
    ignored = dict.fromkeys([".env", "d/build/x", "d/a.log", "node_modules/new"], b"x")
    fs.write_many(
        ignored | {"d/.gitignore": "*.log\n!b.log", "d/b.log": "", "node_modules/kept": ""}
    )
    assert list(changes(fs)) == ["d/.gitignore", "d/b.log", "node_modules/kept"]
    with pytest.raises(UnsupportedError):
        fs.commit(paths=[".env"])
    fs.commit()
    assert repo.paths() == [".gitignore", "d/.gitignore", "d/b.log", "node_modules/kept"]
    fs.delete("node_modules/kept")
    fs.rollback(first)
    assert repo("diff", first.id, "main") == "" and fs.read_many(ignored) == ignored


def test_a_rollback_neither_commits_nor_replaces_an_ignored_file(repo, fs):
    old = dict.fromkeys(["key", "out", "run/x"], b"old")
    repo.commit({"a": b"1"} | old)
    repo.commit({"a": b"2", ".gitignore": b".env\nkey\nout\nrun"} | dict.fromkeys(old))
    newest, oldest = fs.list_revisions()
    secrets = dict.fromkeys([".env", "key", "out/x", "run"], b"secret")
    fs.write_many(secrets)
    with pytest.raises(IncompleteError) as caught:
        fs.rollback(oldest)
    assert caught.value.paths == ("key", "out", "run")
    assert files_of(fs) == {"a": b"1"} | secrets
    fs.rollback(newest)
    assert repo("diff", newest.id, "main") == "" and fs.read_many(secrets) == secrets
    assert "secret" not in repo("cat-file", "--batch-all-objects", "--batch")


def test_the_ignore_files_outside_the_tree_count_too(repo, fs, tmp_path):
    (tmp_path / "own").write_text("*.pem\n*.tmp\n")
    (repo.folder / "info/exclude").write_text(".env*\n!kept.tmp\n")
    repo("config", "core.excludesFile", tmp_path / "own")
    fs.write_many(dict.fromkeys([".env", ".envrc", "d/a.pem", "a.tmp", "kept.tmp"], "x"))
    fs.write(".gitignore", "!.envrc")
    fs.commit()
    assert repo.paths() == [".envrc", ".gitignore", "kept.tmp"]


def test_a_submodule_and_an_lfs_pointer_stay_as_they_are(repo, fs, tmp_path):
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"0" * 64)
    repo.commit({"lib/sub": SUBMODULE, "big.bin": pointer, "lib/a": b"1", ".gitmodules": b""})
    repo.commit({"lib/sub": (0o160000, "2" * 40), "lib/a": b"2"})
    assert (fs.stat("lib/sub").kind, fs.read("big.bin")) == ("other", pointer)
    for call in (fs.read, fs.at("HEAD").read, fs.delete, lambda path: fs.write(path, "")):
        with pytest.raises(UnsupportedError):
            call("lib/sub")
    with pytest.raises(UnsupportedError):
        fs.move("lib", "moved")
    with pytest.raises(UnsupportedError), fs.recording("rm") as tracked:
        tracked.delete_directory("lib", recursive=True)
    with pytest.raises(UnsupportedError):
        fs.move(".gitmodules", "moved")
    for view in (fs, fs.draft()):
        with pytest.raises(UnsupportedError):
            view.clear()
        with pytest.raises(UnsupportedError):
            view.delete_directory("lib", recursive=True)
        assert view.diff() == []
    assert fs.diff() == []
    assert changes(fs, "HEAD~1") == {"lib/a": "modified", "lib/sub": "modified"}
    with pytest.raises(IncompleteError) as caught:
        fs.rollback("HEAD~1")
    assert caught.value.paths == ("lib/sub",) and fs.read("lib/a") == b"1"
    assert repo("rev-parse", "main:lib/sub") == "2" * 40


def test_a_large_file_is_staged_and_committed_in_bounded_memory(repo, fs):
    block = random.Random(0).randbytes(1000) * 1000
    tracemalloc.start()
    fs.write_stream("big", (block for _ in range(12)))
    with fs.open("big") as reader:
        assert reader.read(10) == block[:10]
        fs.commit()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        reader.seek(11 * len(block))
        assert reader.read() == block
    assert peak < 6 * len(block) and repo("cat-file", "-s", "main:big") == "12000000"
    fs.write("big", block * 2)
    with fs.open("big") as reader, pytest.raises(ConflictError):
        fs.write("big", block * 3)
        reader.read()


@pytest.mark.parametrize("others", [0, 120], ids=["loose", "packed"])
def test_a_committed_file_is_read_in_blocks(repo, fs, others, monkeypatch):
    monkeypatch.setattr(object_files, "BLOCK_SIZE", 70_000)
    chance = random.Random(0)
    files = {"even": bytes(210_000), "big": chance.randbytes(200_000) + b"ab" * 99_999}
    fs.write_many(files | {str(number): str(number) for number in range(others)})
    fs.commit()
    assert fs.at("HEAD").read_many(files) == files
    with fs.open("big") as reader:
        for file in repo.folder.glob("objects/*/*"):  # As `git gc` does when it has packed them.
            file.rename(file.with_name(file.name + "~"))
        for offset in chance.choices(range(400_000), k=20):
            reader.seek(offset)
            assert reader.read(80_000) == files["big"][offset : offset + 80_000]
    largest = max(repo.folder.glob("objects/*/*"), key=lambda file: file.stat().st_size)
    data = bytearray(largest.read_bytes())
    data[100_000] ^= 1
    largest.unlink()
    largest.write_bytes(data)
    for file in list(repo.folder.glob("objects/*/*")):
        file.rename(file.with_name(file.name[:-1]))
    with pytest.raises(StorageError, match="fsck"):
        fs.read("big")


def test_an_alias_of_a_branch_commits_to_that_branch_with_the_repositorys_modes(repo):
    repo.commit({"a": b"1"})
    repo("symbolic-ref", "refs/heads/master", "refs/heads/main")
    (objects := repo.folder / "objects").chmod(0o770)
    before = set(objects.rglob("*"))
    fs = repo.open(ref="master")
    fs.write("b", "2")
    made = fs.commit().id
    assert repo("rev-parse", "main", "master").split() == [made] * 2
    assert {new.stat().st_mode & 0o777 for new in set(objects.rglob("*")) - before} == {
        0o770,
        0o440,
    }


def test_a_large_commit_is_one_pack_that_git_reads(repo, fs):
    files = {f"d{n % 3}/{n}": random.Random(n % 140).randbytes(n % 140 * 17) for n in range(150)}
    fs.write_many(files | {"big": b"x" * 3_000_000})
    fs.commit()
    assert "count: 0\n" in repo("count-objects", "-v") and repo.open().read_many(files) == files
    repo("index-pack", "--verify", "--strict", *repo.folder.glob("objects/pack/*.pack"))
    repo.check()


def test_upkeep_never_rewrites_gits_history(repo, fs):
    for name in ("a", "leaked"):
        fs.write(name, name)
        newest = fs.commit()
    for content in ("never-committed-secret", "x"):
        with fs.recording("oops") as tracked:
            tracked.write("staged", content)
    fs.purge("staged")
    stored = b"".join(file.read_bytes() for file in repo.folder.rglob("*") if file.is_file())
    assert b"never-committed-secret" not in stored
    with pytest.raises(IncompleteError, match="never rewritten"):
        fs.purge("leaked")
    assert fs.prune(keep_last=1) == 0
    fs.verify()
    fs.delete_history(private=True)
    assert (fs.list_undo_records(), fs.read("staged")) == ([], b"x")
    assert repo("rev-list", "main").split() == [newest.id, newest.parent]
    with pytest.raises(UnsupportedError):
        mirror(fs, open_filesystem("memory://"), history=True)


def test_a_mirror_from_a_folder_settles(fs, tmp_path):
    folder = open_filesystem(tmp_path / "folder", create=True)
    folder.write_many({"d/private": "1", "run": "2"})
    for path, mode in {"d": 0o700, "d/private": 0o600, "run": 0o700}.items():
        folder.set_mode(path, mode)
    assert mirror(folder, fs) and mirror(folder, fs) == []
    folder.set_mode("run", 0o600)
    assert [change.path for change in mirror(folder, fs)] == ["run"]


def test_tags_shas_and_checked_out_branches_open_read_only(repo, tmp_path):
    repo.commit({"a": b"1"})
    repo("tag", "v1", "main")
    repo("clone", "-q", ".", tmp_path / "work")
    work = Repo(tmp_path / "work")
    before = sorted(tmp_path.rglob("*"))
    opened = [repo.open(ref="v1"), open_filesystem(f"{repo.url}#{repo('rev-parse', 'main')[:9]}")]
    for fs in (*opened, work.open()):
        assert files_of(fs) == {"a": b"1"} and len(fs.list_revisions()) == 1
        assert not fs.supports("write") and fs.diff() == fs.list_undo_records() == []
        for change in (fs.commit, fs.clear, fs.prune, lambda fs=fs: fs.write("a", "")):
            with pytest.raises(AccessDeniedError, match="read-only"):
                change()
    assert sorted(tmp_path.rglob("*")) == before

    fs = work.open(ref="agent/1", create=True)
    fs.write("b", "2")
    fs.commit()
    assert work.paths("agent/1") == ["a", "b"] and work("status", "--porcelain") == ""
    fs.write("c", "3")
    work("worktree", "add", "-q", tmp_path / "linked", "agent/1")
    with pytest.raises(AccessDeniedError, match="checked out"):
        fs.commit()
    with pytest.raises(AccessDeniedError, match="checked out"):
        Repo(tmp_path / "linked").open().write("d", "")
    work("worktree", "remove", tmp_path / "linked")
    fs.commit()
    assert work.paths("agent/1") == ["a", "b", "c"]


def test_bad_locations_and_options_are_named(repo, tmp_path):
    repo.commit({"d/a": b"1"})
    for error, url, options in (
        (NotFoundError, f"git+file://{tmp_path}/missing", {}),
        (NotFoundError, f"{repo.url}/refs", {}),
        (NotFoundError, repo.url, {"ref": "typo"}),
        (NotFoundError, repo.url, {"ref": "refs/tags/typo", "create": True}),
        (NotFoundError, repo.url, {"ref": "f" * 40, "create": True}),
        (ConfigError, repo.url, {"ref": "a..b"}),
        (ConfigError, repo.url, {"ref": "main/below", "create": True}),
        (ConfigError, repo.url, {"branch": "main"}),
        (ConfigError, repo.url, {"token": "x"}),
        (ConfigError, f"{repo.url}#main", {"ref": "main"}),
        (ConfigError, "git+file://", {}),
    ):
        with pytest.raises(error) as caught:
            open_filesystem(url, **options)
        assert str(tmp_path) not in str(caught.value)
    repo("init", "-q", "--object-format=sha256", tmp_path / "sha256")
    with pytest.raises(UnsupportedError):
        Repo(tmp_path / "sha256").open()
    with pytest.raises(UnsupportedError, match="history="):
        Filesystem(View(GitAdapter(repo.folder))).commit()
    fs = repo.open()
    os.remove(repo.folder / "refs/heads/main")
    with pytest.raises(StorageError, match="deleted"):
        fs.exists("d")
