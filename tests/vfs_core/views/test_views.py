import os
import pickle
import unicodedata

import pytest

from tests.stores.snapshots import picture
from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    ConfigError,
    InvalidPathError,
    IsDirectoryError,
    LimitError,
    NotFoundError,
    UnsupportedError,
    mount,
    open_filesystem,
)


def memory(**files):
    fs = open_filesystem("memory://")
    fs.write_many(files)
    return fs


def listed(fs, path="", **options):
    return [entry.sort_key for entry in fs.list_contents(path, recursive=True, **options)]


def test_a_scope_need_not_exist_and_never_shows_its_neighbours(fs):
    fs.write("acme-corp/secret", "1")
    acme = fs.scoped("acme")
    assert (listed(acme), acme.exists(""), fs.exists("acme")) == ([], True, False)
    acme.write("d/a", "2")
    assert fs.read("acme/d/a") == b"2"
    with pytest.raises(NotFoundError) as caught:
        acme.read("d/missing")
    assert caught.value.path == "d/missing"
    acme.clear()
    assert contents(fs) == {"acme-corp/secret": b"1"}


def test_links_work_inside_a_scope_and_a_mount_but_not_out_of_them(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write_many({"in/d/a": "1", "out": "2"})
    for name, target in {"near": "d", "whole": tmp_path / "in/d/a", "far": "../out"}.items():
        (tmp_path / "in" / name).symlink_to(target)
    for view, at in (
        (fs.scoped("in"), ""),
        (mount({"": memory(out="3"), "m": fs.scoped("in")}), "m/"),
    ):
        assert view.read(at + "near/a") == view.read(at + "whole") == b"1"
        assert listed(view, at + "near") == [at + "near/a"]
        with pytest.raises(AccessDeniedError):
            view.read(at + "far")


def test_rules_fold_case_and_unicode_and_follow_gitignore():
    decomposed = unicodedata.normalize("NFD", "Café")
    fs = memory(**dict.fromkeys([decomposed, "A.KEY", "ok.key", "top", "d/top", "b/x", "d/b"], "1"))
    view = fs.restricted(hide=["\ufeffcafé\r", "*.key", "!ok.key", "/top", "b/", "# d"])
    assert list(contents(view)) == ["d/b", "d/top", "ok.key"]
    for path in ("CAFÉ", "missing.key", "b", "b/missing", "e/b"):
        with pytest.raises(AccessDeniedError):
            view.exists(path)
    assert list(contents(view.restricted(hide=["!*.key"]))) == list(contents(view))
    assert list(contents(fs.restricted(hide=["*", "!*/", "!top"]))) == ["d/top", "top"]
    with pytest.raises(ConfigError):
        fs.restricted(hide=".env")


def test_trees_that_hold_or_would_make_guarded_paths_are_refused_whole(fs):
    fs.write_many(
        {"a/.env": "1", "a/x": "1", "b/LICENSE": "1", "b/x": "1", "c/key": "1", "c/a": "1"}
    )
    view = fs.restricted(hide=[".env", "/vault/key"], protect=["LICENSE"])
    before = picture(fs)
    for refused in (
        lambda: view.move("a", "z"),
        lambda: view.move("b", "z"),
        lambda: view.delete_directory("a", recursive=True),
        lambda: view.delete_directory("b", recursive=True),
        lambda: view.copy("b", "z"),
        lambda: view.copy("c", "vault"),
        lambda: view.move("c", "vault"),
        lambda: view.write_many({"fine": "1", ".env": "1"}),
    ):
        with pytest.raises(AccessDeniedError) as caught:
            refused()
        assert picture(fs) == before
        assert "a/.env" not in str(caught.value)
    view.copy("a", "z")
    assert listed(fs, "z") == ["z/x"]
    view.clear()
    assert list(contents(fs)) == ["a/.env", "b/LICENSE"]


def test_rules_keep_their_meaning_under_scopes_and_mounts():
    base = memory(**{"t/secret": "1", "t/open": "1", "t/d/secret": "1"})
    scope = base.restricted(hide=["/t/secret"]).scoped("t")
    keeper = open_filesystem("memory://")
    both = mount({"": memory().restricted(hide=["open"]), "m/n": scope}, history=keeper)
    first = both.commit()
    assert list(contents(both.at(first))) == ["m/n/d/secret", "m/n/open"]
    mount({"": memory(), "m/n": base.scoped("t")}, history=keeper).rollback(first)
    assert base.exists("t/secret")


def test_a_view_can_prune_and_erase_only_history_that_hides_nothing_from_it():
    fs = memory(secret="1", a="1")
    view = fs.restricted(hide=["secret"])
    view.commit(), view.write("a", "2"), view.commit()
    assert view.prune(keep_last=1) == 1
    view.delete_history()
    fs.commit(), fs.write("a", "3"), fs.commit()
    for refused in (view.delete_history, lambda: view.prune(keep_last=1)):
        with pytest.raises(AccessDeniedError):
            refused()
    assert len(fs.list_revisions()) == 2


def test_a_full_history_refuses_commits_and_edits_but_not_deletes_or_prunes():
    view = memory(a=os.urandom(3000)).with_quota(max_history_bytes=5000)
    view.commit()
    view.write("a", second := os.urandom(3000))
    with pytest.raises(LimitError):
        view.commit()
    with pytest.raises(LimitError), view.recording("edit") as tracked:
        tracked.write("a", "z")
    with view.recording("delete") as tracked:
        tracked.delete("a")
    view.undo(tracked.undo_id)
    assert view.read("a") == second
    view.prune()
    view.delete_history()
    view.commit()


def test_mounts_make_one_namespace(open_store):
    root, data = memory(**{"a": "1", "data/shadowed": "2", "z": "3"}), open_store("s3")
    data.write("x", "4")
    fs = mount({"": root, "data": data, "deep/er": memory(y="5").read_only()})
    everything = ["a", "data/", "data/x", "deep/", "deep/er/", "deep/er/y", "z"]
    assert listed(fs) == everything
    for index, key in enumerate(everything):
        assert listed(fs, after=key) == everything[index + 1 :]
    assert [entry.path for entry in fs.list_contents()] == ["a", "data", "deep", "z"]
    fs.move("a", "data/a")
    assert (root.exists("a"), data.read("a")) == (False, b"1")
    for refused, error in (
        (lambda: fs.move("deep/er/y", "y"), AccessDeniedError),
        (lambda: fs.move("data", "other"), AccessDeniedError),
        (lambda: fs.delete_directory("data", recursive=True), AccessDeniedError),
        (lambda: fs.write("deep", "1"), IsDirectoryError),
        (lambda: mount({"m": root}).write("elsewhere", "1"), AccessDeniedError),
        (
            lambda: mount({"m": root, "n": root}).move("m/z", "n/z", overwrite=True),
            InvalidPathError,
        ),
        (lambda: mount({"m": root, "m/": root}), ConfigError),
        (lambda: mount({"m": root}, history=root.scoped("h")), ConfigError),
        (fs.commit, UnsupportedError),
    ):
        with pytest.raises(error):
            refused()
    assert list(contents(fs)) == ["data/a", "data/x", "deep/er/y", "z"]
    fs.clear()
    assert list(contents(fs)) == ["deep/er/y"]
    assert root.exists("data/shadowed")


def test_views_pickle_and_closing_one_leaves_its_base_open(shared_store):
    fs = open_filesystem(shared_store[0], public_base_url="https://cdn.example/", **shared_store[1])
    fs.write_many({"t/a b": "1", "t/.env": "2"})
    with fs.scoped("t").restricted(hide=[".env"]).with_quota(max_files=1) as view:
        first = view.commit()
    copy = pickle.loads(pickle.dumps(view))
    assert contents(copy) == contents(pickle.loads(pickle.dumps(view.at(first)))) == {"a b": b"1"}
    assert copy.public_url("a b") == "https://cdn.example/t/a%20b"
    with pytest.raises(LimitError):
        copy.write("b", "1")
    for separate in (memory(), fs.draft()):
        with pytest.raises(UnsupportedError):
            pickle.dumps(separate)


@pytest.mark.parametrize("point", ["build/out", "data/out", ".venv/out"])
def test_the_rules_of_one_mount_do_not_reach_into_another(point):
    root, out = memory(**{"data/secret": "1", ".venv/x": "1"}), memory(f="old")
    guarded = root.restricted(hide=["data/"]).read_only()
    fs = mount({"": guarded, point: out}, history="memory://")
    first = fs.commit()
    assert list(contents(fs.at(first))) == [f"{point}/f"]
    fs.write(f"{point}/f", "new")
    fs.rollback(first)
    assert out.read("f") == b"old"
    fs.clear()
    assert (contents(out), len(contents(root))) == ({}, 2)


def test_a_scope_in_an_excluded_directory_is_recorded_with_the_other_exclusions():
    fs = open_filesystem("memory://", history_exclude=["tmp/", "*.pem"])
    scope = fs.scoped("tmp")
    scope.write_many({"a": "1", "key.pem": "2"})
    assert list(contents(scope.at(scope.commit()))) == ["a"]


@pytest.mark.parametrize("size", [10, 20_000])
def test_moves_cannot_grow_the_history_without_limit(size):
    fs = memory(**{"0": "x" * size}).with_quota(max_history_bytes=5000)
    with pytest.raises(LimitError):
        for number in range(50):
            with fs.recording("move") as tracked:
                tracked.move(str(number), str(number + 1))
    assert list(contents(fs).values()) == [b"x" * size]
    assert fs.usage().history_bytes < 6000


def test_hiding_by_a_class_of_letters_ignores_case():
    assert listed(memory(KEY="1", key="2").restricted(hide=["[[:upper:]]*"])) == []


def test_a_directory_moves_under_rules_that_protect_all_but_some_files():
    fs = memory(**{"docs/a.md": "1"})
    fs.restricted(protect=["*", "!*/", "!*.md"]).move("docs", "manual")
    assert contents(fs) == {"manual/a.md": b"1"}
