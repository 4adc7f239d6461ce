"""Tags, the ways to name a revision, commits of some paths, and following a file through moves."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.stores.folding import FoldingAdapter
from tests.stores.meddling import two_users
from tests.stores.snapshots import changes
from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    AlreadyExistsError,
    ConfigError,
    Filesystem,
    NotFoundError,
    UnsupportedError,
    open_filesystem,
)


@pytest.fixture
def memory():
    return open_filesystem("memory://")


def commits(fs, count):
    return [fs.write("n", str(number)) and fs.commit(str(number)) for number in range(count)]


def test_a_tagged_revision_is_never_pruned(fs):
    first, second, _, last = commits(fs, 4)
    assert (fs.tag("v1", first), fs.tag("latest"), fs.tag("v1", first.id)) == (first, last, first)
    with pytest.raises(AlreadyExistsError):
        fs.tag("v1", second)
    assert fs.prune(keep_last=1) == 2
    assert (fs.list_tags(), fs.read_revision("n", "v1")) == ({"latest": last, "v1": first}, b"0")
    fs.tag("latest", "v1", overwrite=True)
    fs.delete_tag("v1")
    assert (fs.prune(keep_last=1), fs.list_tags()) == (0, {"latest": first})
    fs.delete_tag("latest")
    assert fs.prune(keep_last=1) == 1
    with pytest.raises(NotFoundError):
        fs.delete_tag("latest")
    fs.verify()


@pytest.mark.parametrize("first", ["tag", "prune"])
def test_a_tag_and_a_prune_that_race_never_leave_a_tag_without_its_revision(first):
    store, fs, other = two_users()
    old, _ = commits(fs, 2)
    if first == "tag":
        store.before("write", ".vfs/log", lambda: other.tag("kept", old))
        assert (fs.prune(keep_last=1), fs.read_revision("n", "kept")) == (0, b"0")
    else:
        store.before("write", ".vfs/log", lambda: other.prune(keep_last=1))
        with pytest.raises(NotFoundError):
            fs.tag("kept", old)
        assert fs.list_tags() == {}


@pytest.mark.parametrize("name", ["", "HEAD", "head", "a~1", " a", "a\n", "0" * 20, "x" * 256, 7])
def test_a_tag_that_could_be_misread_is_refused(memory, name):
    memory.commit()
    with pytest.raises(ConfigError):
        memory.tag(name)


def test_a_read_only_view_reads_tags_and_cannot_change_them(memory):
    revision = memory.commit() and memory.tag("é 1.0/rc")
    assert memory.read_only().list_tags() == {"é 1.0/rc": revision}
    for refused in (memory.read_only().tag, memory.read_only().delete_tag):
        with pytest.raises(AccessDeniedError):
            refused("é 1.0/rc")


def test_every_call_takes_a_tag_a_distance_or_a_time(memory):
    made = commits(memory, 4)
    memory.tag("v2", made[2])
    when = made[1].timestamp
    for name in (
        "HEAD~2",
        "v2~",
        f"{made[3].id[:12]}~2",
        when,
        when.replace(tzinfo=None),
        when.isoformat(),
    ):
        assert memory.read_revision("n", name) == memory.at(name).read("n") == b"1"
        assert memory.list_revisions(before=name) == [made[0]]
        assert memory.diff(name, made[1]) == []
    assert memory.at("2999-01-01").read("n") == memory.at("HEAD").read("n") == b"3"
    for name in ("HEAD~4", "HEAD~x", "v3", "1999-01-01", made[0].timestamp - timedelta(seconds=1)):
        with pytest.raises(NotFoundError):
            memory.at(name)
    memory.rollback("v2~1")
    assert memory.read("n") == b"1"


def test_a_commit_of_some_paths_takes_the_rest_from_the_newest_revision(fs):
    fs.write_many({"a": "1", "d/b": "1", "d/c": "1", "gone/x": "1"})
    first = fs.commit()
    fs.write_many({"a": "2", "d/b": "2", "d/c": "2", "new/deep/f": "2", "new/other": "2"})
    fs.delete_directory("gone", recursive=True)
    second = fs.commit("some", paths=["d/b", "new/deep", "gone/x", "new/deep/f"])
    expected = [("d/b", "modified"), ("gone/x", "deleted"), ("new/deep/f", "added")]
    assert changes(fs.diff(first, second)) == expected
    assert changes(fs.diff()) == [("a", "modified"), ("d/c", "modified"), ("new/other", "added")]
    assert fs.commit(paths=["d/b"]) == second
    for paths, error in ((["typo"], NotFoundError), ([], ConfigError), ("a", ConfigError)):
        with pytest.raises(error):
            fs.commit(paths=paths)
    fs.verify()


def test_a_commit_of_one_path_reads_nothing_else():
    store, fs, _ = two_users()
    fs.write_many({f"d{n % 10}/f{n}": "1" for n in range(100)})
    fs.commit()
    fs.write_many({"d1/f1": "2", "d2/f2": "2"})
    listed = []
    scan = store.scan
    store.scan = lambda path, *options: listed.append(path) or scan(path, *options)
    store.reads.clear()
    fs.commit(paths=["d1/f1"])
    assert [path for path in (*listed, *store.reads) if not path.startswith(".vfs")] == ["d1/f1"]


def test_users_who_commit_their_own_paths_at_once_each_get_a_revision(tmp_path):
    open_filesystem(tmp_path).commit()

    def work(user):
        fs = open_filesystem(tmp_path, durable=False)
        fs.write(f"docs/{user}", user)
        return fs.commit(author=user, paths=[f"docs/{user}"])

    with ThreadPoolExecutor(6) as pool:
        made = list(pool.map(work, "abcdef"))
    fs = open_filesystem(tmp_path)
    for revision in made:
        assert changes(fs.diff(revision.parent, revision)) == [(f"docs/{revision.author}", "added")]
    assert fs.diff() == []


def test_a_commit_of_some_paths_keeps_what_each_side_left_out_unknown(memory):
    memory.write_many({"d/.env": "1", "d/a": "1", ".env": "1", "node_modules/x": "1"})
    hiding = memory.restricted(hide=[".env"])
    memory.commit()
    memory.write("d/a", "2")
    memory.rollback(hiding.commit(paths=["d"]))
    assert memory.exists("d/.env")

    hiding.write("b", "1") and hiding.commit()
    memory.write(".env", "2")
    with_secret = memory.commit(paths=[".env"])
    memory.write(".env", "3")
    memory.rollback(with_secret)
    assert (memory.read(".env"), memory.read("d/.env")) == (b"2", b"1")
    with pytest.raises(AccessDeniedError):
        hiding.commit(paths=[".env"])
    with pytest.raises(UnsupportedError):
        memory.commit(paths=["node_modules/x"])


@pytest.mark.parametrize("paths", [["Src/a"], ["src/A"], ["SRC", "src"], None])
def test_a_revision_has_one_spelling_of_a_name_on_a_disk_that_ignores_case(paths):
    fs = Filesystem(FoldingAdapter())
    fs.write_many({"src/a": "1", "src/b": "1"})
    first = fs.commit()
    fs.move("src", "Src")
    assert list(contents(fs.at(fs.commit(paths=paths)))) == ["Src/a", "Src/b"]
    assert list(contents(fs.at(fs.rollback(first)))) == list(contents(fs)) == ["src/a", "src/b"]


def test_a_rollback_of_one_path_commits_nobody_elses_work(fs):
    fs.write_many({"mine": "1", "theirs": "1"})
    first = fs.commit()
    fs.write_many({"mine": "2", "theirs": "2"})
    restored = fs.rollback(first, path="mine", author="me")
    assert [each.author for each in fs.list_revisions()] == ["me", "me", None]
    assert contents(fs.at(restored.parent)) == {"mine": b"2", "theirs": b"1"}
    assert changes(fs.diff()) == [("theirs", "modified")]


def test_a_files_revisions_follow_it_through_moves(memory):
    text = "".join(f"line {number}\n" for number in range(20))
    memory.write_many({"a/notes.md": text, "other": "unlike it\n"})
    first = memory.commit()
    memory.move("a", "b")
    moved = memory.commit()
    memory.write("other", "changed\n") and memory.commit()
    memory.move("b/notes.md", "final.md")
    memory.append("final.md", "one more\n")
    memory.delete("other")
    memory.write("unrelated", "nothing like\n")
    edited = memory.commit()
    assert memory.list_revisions("final.md") == [edited, moved, first]
    assert memory.list_revisions("final.md", before=moved) == [first]
    assert memory.read_revision("final.md", first) == text.encode()
    assert [memory.path_at("final.md", each) for each in (first, moved)] == [
        "a/notes.md",
        "b/notes.md",
    ]
    assert memory.path_at("unrelated", first) == "unrelated"
    assert memory.list_revisions("unrelated") == [edited]
    hiding = memory.restricted(hide=["b/"])
    assert hiding.path_at("final.md", moved) == "final.md"
    assert hiding.list_revisions("final.md") == [edited]
    with pytest.raises(NotFoundError):
        hiding.read_revision("final.md", moved)


def test_a_file_named_like_an_excluded_directory_has_revisions():
    fs = open_filesystem("memory://")
    revisions = [fs.write(".venv", text) and fs.commit() for text in "12"]
    assert fs.list_revisions(".venv") == revisions[::-1]
