"""`set_mode` and `create_link`, directly, in a draft and in a recording."""

import pytest

from tests.stores.snapshots import picture
from vfs_core import (
    AccessDeniedError,
    AlreadyExistsError,
    ConfigError,
    InvalidPathError,
    NotFoundError,
    UnsupportedError,
)


@pytest.fixture(params=["local", "memory"])
def tree(request, open_store):
    fs = open_store(request.param)
    fs.write_many({"t/d/a": "1", "t/.env": "KEY", "other": "theirs"})
    return fs.scoped("t")


def test_both_can_be_drafted_and_undone(tree):
    before = picture(tree)
    with tree.draft() as draft:
        assert draft.create_link("new/link", "../d/a").kind == "symlink"
        draft.set_mode("new/link", 0o750)
        draft.set_mode("d", 0o700)
        assert picture(tree) == before
        undo_id = draft.apply()
    assert (tree.read("new/link"), tree.stat("d/a").mode, tree.stat("d").mode) == (
        b"1",
        0o750,
        0o700,
    )
    tree.undo(undo_id)
    assert picture(tree) == before


def test_a_link_never_leads_out_of_the_view(tree):
    view = tree.restricted(hide=[".env"])
    view.create_link("d/up", "..")
    for path, target in [
        ("x", "../other"),
        ("x", "/etc"),
        ("x", ".ENV"),
        ("x", "d/up/.env"),
        ("x", "d/up/../other"),
        ("d/up/x", "../other"),
    ]:
        with pytest.raises(AccessDeniedError):
            view.create_link(path, target)
    assert sorted(picture(view)) == ["d", "d/a", "d/up"]


def test_bad_input_is_refused(tree):
    for error, call in [
        (ConfigError, lambda: tree.set_mode("d/a", 755)),
        (ConfigError, lambda: tree.set_mode("d/a", 0o4755)),
        (ConfigError, lambda: tree.set_mode("d/a", "755")),
        (NotFoundError, lambda: tree.set_mode("missing", 0o600)),
        (AlreadyExistsError, lambda: tree.create_link("d/a", "b")),
        (InvalidPathError, lambda: tree.create_link("x", "a\0")),
    ]:
        with pytest.raises(error):
            call()


def test_a_bucket_has_neither(open_store):
    fs = open_store("s3")
    fs.write("a", "1")
    for view in (fs, fs.draft()):
        with pytest.raises(UnsupportedError):
            view.set_mode("a", 0o600)
        with pytest.raises(UnsupportedError):
            view.create_link("b", "a")


@pytest.mark.parametrize("target", ["self/..", "d/../d/a", "./self/./../other"])
def test_a_link_that_a_later_one_could_send_out_of_the_root_is_refused(tree, target):
    with pytest.raises(AccessDeniedError, match="only at its start"):
        tree.create_link("out", target)
    tree.create_link("d/fine", "./../d/a")
    assert tree.read("d/fine") == b"1"
