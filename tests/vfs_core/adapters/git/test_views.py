"""A narrow view commits only what it can see, and a draft commits nothing."""

import pytest

from vfs_core import AccessDeniedError, ConflictError, NotFoundError, UnsupportedError
from vfs_core.testing.checks import files_of, tree_of


def paths_in(changes):
    return [change.path for change in changes]


def test_a_hiding_view_neither_publishes_nor_drops_nor_shows_what_it_hides(repo, fs):
    repo.commit({"a": b"1", "d/key": b"old", "vault/x": b"old", "d/b": b"1"})
    view = fs.restricted(hide=["key", "vault/"], protect=["locked"])
    [first] = view.list_revisions()
    fs.write_many({"d/key": "staged", "new/key": "staged", "locked": "1"})
    fs.delete_directory("vault", recursive=True)
    view.write("a", "2")
    view.delete("d/b")
    assert paths_in(view.diff()) == ["a", "d/b", "locked"]
    view.commit()
    assert repo.paths() == ["a", "d/key", "locked", "vault/x"]
    assert repo("show", "main:d/key") == "old"
    assert "staged" not in repo("cat-file", "--batch-all-objects", "--batch")
    assert paths_in(fs.diff()) == ["d/key", "new/key", "vault/x"]
    assert list(files_of(view.at("HEAD"))) == ["a", "locked"]
    for call in (view.at(first).read, view.list_revisions, lambda p: view.commit(paths=[p])):
        with pytest.raises(AccessDeniedError):
            call("d/key")

    view.rollback(first)
    assert repo.paths() == ["a", "d/b", "d/key", "locked", "vault/x"]
    assert (fs.read("d/key"), fs.read("new/key")) == (b"staged", b"staged")

    fs.write("vault", "a file in place of the hidden directory")
    with pytest.raises(ConflictError) as caught:
        view.commit()
    assert caught.value.paths == ("vault",) and "vault/x" in repo.paths()


def test_a_scope_has_the_commits_that_changed_it(repo, fs):
    repo.commit({"t/b/f": b"b"}, "b's first")
    a, b = fs.scoped("t").scoped("a"), fs.scoped("t/b")
    empty = a.commit("nothing yet")
    assert (empty.message, empty.author, tree_of(a.at(empty))) == ("", None, {})
    a.write("f", "a")
    b.write("f", "staged")
    first = a.commit("a's first")
    assert repo("show", "main:t/b/f") == "b" and paths_in(b.diff()) == ["f"]
    last = b.commit("b's second")
    fs.tag("v1")
    assert a.list_revisions() == [first] and a.commit() == a.list_tags()["v1"] == first
    assert [each.message for each in b.list_revisions("f")] == ["b's second", "b's first"]
    assert files_of(a.at(last)) == {"f": b"a"} and b.at("HEAD~1").read("f") == b"b"
    with pytest.raises(NotFoundError):
        a.at("HEAD~1")
    for change in (a.tag, a.delete_tag):
        with pytest.raises(AccessDeniedError):
            change("v2" if change == a.tag else "v1")
    a.rollback(empty)
    assert repo.paths() == ["t/b/f"]

    repo.commit({"file": b"outside"})
    fs.delete("file")
    fs.write("file/scope/f", "1")
    with pytest.raises(ConflictError) as caught:
        fs.scoped("file/scope").commit()
    assert caught.value.paths == ("",) and "file" in repo.paths()
    fs.commit(paths=["file/scope/f"])
    assert repo.paths() == ["file/scope/f", "t/b/f"]


@pytest.mark.parametrize("scope", ["", "in/side"])
def test_a_draft_commits_tags_and_rolls_back_only_in_itself(repo, fs, scope):
    base = fs.scoped(scope)
    base.write_many({"a": "1", "d/b": "2", "key": "3", ".gitignore": "*.log"})
    first = base.commit()
    base.write("staged", "4")
    before = repo("count-objects"), repo("for-each-ref")
    with base.restricted(hide=["key"]).draft() as draft:
        draft.write_many({"a": "11", "x.log": ""})
        draft.move("d", "e")
        draft.create_link("link", "a")
        assert paths_in(draft.diff()) == ["a", "d/b", "e/b", "link", "staged"]
        second = draft.commit("in the draft")
        draft.write("a", "111")
        assert draft.list_revisions() == [second, first]
        assert draft.at(second.id[:8]).read("link") == b"11"
        if not scope:
            assert draft.tag("a/b") == draft.list_tags()["a/b"] == second
        with draft.draft() as inner:
            inner.rollback(second)
            assert (inner.read("a"), len(inner.list_revisions())) == (b"11", 4)
        draft.rollback(first)
        assert list(files_of(draft)) == [".gitignore", "a", "d/b", "x.log"]
        with pytest.raises((UnsupportedError, AccessDeniedError)):
            draft.push()
        draft.apply()
        assert draft.list_revisions() == base.list_revisions() == [first]
    assert (repo("count-objects"), repo("for-each-ref")) == before
    assert list(files_of(base)) == [".gitignore", "a", "d/b", "key", "x.log"]
