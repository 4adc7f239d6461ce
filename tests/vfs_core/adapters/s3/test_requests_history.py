"""The most requests that history calls and actions may make on S3."""

import random

import pytest

from tests.stores.buckets import bucket_fixture
from vfs_actions import ActionContext, Toolkit
from vfs_core import ConflictError

real = bucket_fixture("minio")
FILES = {f"d/{number}": b"text\n" for number in range(8)} | {"e/f/g": b"deep\n"}


def recorded(fs):
    with fs.recording("edit") as tracked:
        tracked.update("d/0", bytes.upper)
    return tracked.undo_id


def apply_draft(fs):
    with fs.draft() as draft:
        draft.write("d/2", b"drafted")
        draft.apply()


#: Each is given the filesystem, its older revision and its newest undo id.
CALLS = {
    "commit": (lambda fs, old, record: fs.commit(), 6),
    "list_revisions": (lambda fs, old, record: fs.list_revisions(), 1),
    "list_revisions of a path": (lambda fs, old, record: fs.list_revisions("d/1"), 3),
    "read_revision": (lambda fs, old, record: fs.read_revision("d/1", old), 2),
    "at": (lambda fs, old, record: list(fs.at(old).list_contents(recursive=True)), 2),
    "diff": (lambda fs, old, record: fs.diff(), 4),
    "rollback": (lambda fs, old, record: fs.rollback(old), 19),
    "recording": (lambda fs, old, record: recorded(fs), 5),
    "undo": (lambda fs, old, record: fs.undo(record), 9),
    "list_undo_records": (lambda fs, old, record: fs.list_undo_records(), 2),
    "draft": (lambda fs, old, record: apply_draft(fs), 7),
    "usage": (lambda fs, old, record: fs.usage(), 2),
    "verify": (lambda fs, old, record: fs.verify(), 9),
    "prune": (lambda fs, old, record: fs.prune(keep_last=1), 21),
    "delete_history": (lambda fs, old, record: fs.delete_history(), 17),
}

FILE, MOVE = {"path": "d/1"}, {"source": "d/1", "destination": "new"}
ACTIONS = {
    "read_file": (FILE, 1),
    "read_stream": (FILE, 1),
    "list_contents": ({"path": "d"}, 1),
    "stat": (FILE, 1),
    "file_exists": (FILE, 1),
    "get_visibility": (FILE, 1),
    "glob": ({"pattern": "**/1"}, 1),
    "grep": ({"pattern": "deep"}, 10),
    "diff": ({}, 10),
    "list_revisions": ({}, 1),
    "read_revision": (FILE | {"revision": "OLD"}, 2),
    "write_file": ({"path": "new", "content": "text"}, 5),
    "write_stream": ({"path": "new", "chunk": "text", "final": True}, 5),
    "edit_file": (FILE | {"edits": [{"old_text": "new", "new_text": "newer"}]}, 6),
    "delete_file": (FILE, 5),
    "move_file": (MOVE, 13),
    "copy_file": (MOVE, 9),
    "copy_between_filesystems": (MOVE, 9),
    "create_directory": ({"path": "new"}, 6),
    "delete_directory": ({"path": "e", "recursive": True}, 11),
    "set_visibility": (FILE | {"visibility": "private"}, 6),
    "commit": ({"message": "now"}, 9),
    "rollback": ({"revision": "OLD"}, 23),
    "undo": ({}, 11),
    "clear": ({"confirm": True}, 17),
}


@pytest.fixture
def past(real):
    """Two revisions, then one recorded edit."""
    real.fs.write_many(FILES)
    old = real.fs.commit()
    real.fs.write("d/1", b"new\n")
    real.fs.commit()
    return old.id, recorded(real.fs)


@pytest.mark.parametrize("name", CALLS)
def test_the_requests_of_a_history_call(real, past, name):
    call, most = CALLS[name]
    with real.proxy.counting() as requests:
        call(real.fs, *past)
    assert len(requests) <= most, " ".join(requests)


def test_a_draft_deletes_a_tree_without_a_request_for_each_entry(real):
    real.fs.write_many({f"t/{number % 5}/{number}": b"" for number in range(20)})
    with real.proxy.counting() as requests:
        (draft := real.fs.draft()).delete_directory("t", recursive=True)
    assert len(requests) <= 7, " ".join(requests)
    real.fs.write("t/0/0", b"since")
    with pytest.raises(ConflictError):
        draft.apply()


def test_undo_records_are_fetched_again_only_when_they_have_changed(real, past):
    with real.fs.recording("two") as tracked:
        tracked.write_many({"secret": b"1", "plain": b"2"})
    before = real.fs.list_undo_records()
    with real.proxy.counting() as requests:
        assert real.fs.list_undo_records() == before
    assert len(requests) == 1, " ".join(requests)
    real.other.purge("secret")
    assert real.fs.list_undo_records() == real.other.list_undo_records() != before


def test_sharing_pieces_with_the_last_edit_of_a_large_file_costs_one_request(real):
    real.fs.write("d/0", random.Random(0).randbytes(300_000))
    for number in range(3):
        with real.proxy.counting() as requests, real.fs.recording("edit") as tracked:
            tracked.update("d/0", lambda old, number=number: old + bytes([number]))
    assert len(requests) <= CALLS["recording"][1] + 1, " ".join(requests)
    assert real.fs.usage().history_bytes < 450_000


@pytest.mark.parametrize("name", ACTIONS)
def test_the_requests_of_an_action(real, past, name):
    arguments, most = ACTIONS[name]
    arguments = {key: past[0] if value == "OLD" else value for key, value in arguments.items()}
    toolkit, context = Toolkit(allow="all"), ActionContext(real.fs)
    if name == "undo":
        assert toolkit.run("edit_file", ACTIONS["edit_file"][0], context).ok
    with real.proxy.counting() as requests:
        result = toolkit.run(name, arguments, context)
    assert result.ok, result.text
    assert len(requests) <= most, " ".join(requests)
