"""Asking the disk which names it takes for one."""

import os
import unicodedata

import pytest

from vfs_core import LocalAdapter
from vfs_core.adapters.local import syscalls

PAIRS = [("a", "A"), ("d/e/f", "D/e/F"), ("é", "É"), ("é", "e\u0301"), ("ß", "ss")]
#: How each kind of disk compares names, and its answers for `PAIRS`.
DISKS = {
    "exact": (lambda name: name, [False] * 5),
    "exFAT": (str.lower, [True, True, True, False, False]),
    "APFS": (lambda name: unicodedata.normalize("NFD", name.casefold()), [True] * 5),
}


@pytest.fixture(params=DISKS)
def answers(request, monkeypatch):
    """Makes `lstat` find names as that disk does."""
    fold, expected = DISKS[request.param]

    def lstat(name, *, dir_fd=None, real=os.lstat):
        if dir_fd is not None:
            listed = {fold(each): each for each in os.listdir(dir_fd)}
            name = listed.get(fold(os.fsdecode(name)), name)
        return real(name, dir_fd=dir_fd)

    monkeypatch.setattr(os, "lstat", lstat)
    monkeypatch.setattr(syscalls, "disk_type", lambda descriptor: None)
    return expected


def test_the_disk_is_asked_whether_or_not_the_names_exist(tmp_path, answers):
    store = LocalAdapter(tmp_path, durable=False)
    assert [store.is_same_name(*pair) for pair in PAIRS] == answers
    assert os.listdir(tmp_path) == []
    for path in {path for path, _ in PAIRS}:
        store.write(path, b"")
    before = tmp_path.stat().st_ctime_ns
    assert [store.is_same_name(*pair) for pair in PAIRS] == answers
    assert store.is_same_name("missing", "MISSING") == answers[0]
    assert tmp_path.stat().st_ctime_ns == before, "nothing had to be written"


@pytest.mark.parametrize("answers", ["exFAT", "APFS"], indirect=True)
def test_a_rename_may_change_only_the_case(tmp_path, answers):
    store = LocalAdapter(tmp_path, durable=False)
    store.write("button.tsx", b"1")
    assert store.move("button.tsx", "Button.tsx", overwrite=False)
    assert os.listdir(tmp_path) == ["Button.tsx"]


def test_this_disk_is_judged_right_and_hard_links_are_two_names(tmp_path):
    store = LocalAdapter(tmp_path / "not/made/yet", create="on_write")
    (tmp_path / "a").touch()
    ignores_case = (tmp_path / "A").exists()
    assert store.is_same_name("x/y", "X/y") == ignores_case
    if not ignores_case:
        os.link(tmp_path / "a", tmp_path / "A")
    assert LocalAdapter(tmp_path).is_same_name("a", "A") == ignores_case
