"""Each fault at the requests of each operation, in turn: nothing acknowledged is ever lost.

A seeded sample runs by default; `VFS_ALL_FAULTS=1` tries every request.
"""

import os
import random
import re

import pytest

from tests.stores.buckets import bucket_fixture
from tests.stores.proxy import cut_body, lose_reply, refuse, stall
from tests.stores.trees import contents
from vfs_core import VFSError

real = bucket_fixture("minio")
FIRST = {"a": b"one", "d/x": b"x", "d/y": b"y"}
BEFORE = {"a": b"two", "d/x": b"x", "d/y": b"y", "n/p": b"p", "n/q": b"q"}
EDITED = {"a": b"edited", "d/x": b"x", "d/y": b"y", "new": b"new"}


class Scene:
    """One revision of `FIRST`, then one undo record that leads to `BEFORE`."""

    def __init__(self, fs):
        fs.write_many(FIRST)
        self.revision = fs.commit()
        with fs.recording("second") as tracked:
            tracked.write_many({path: BEFORE[path] for path in ("a", "n/p", "n/q")})
        self.undo_id = tracked.undo_id
        #: What each acknowledged revision must hold.
        self.revisions = {self.revision.id: FIRST}

    def write(self, fs):
        fs.write("a", b"written")

    def append(self, fs):
        fs.append("a", b"+")

    def move(self, fs):
        fs.move("n", "m")

    def commit(self, fs):
        self.revisions[fs.commit().id] = BEFORE

    def rollback(self, fs):
        self.revisions[fs.rollback(self.revision).id] = FIRST

    def recording(self, fs):
        with fs.recording("edit") as tracked:
            edit(tracked)

    def undo(self, fs):
        fs.undo(self.undo_id)

    def apply(self, fs):
        with fs.draft() as draft:
            edit(draft)
            draft.apply()

    def prune(self, fs):
        self.revisions = {fs.commit().id: BEFORE}
        fs.prune(keep_last=1)


def edit(fs):
    fs.write("a", b"edited")
    fs.write("new", b"new")
    fs.delete_directory("n", recursive=True)


AFTER = {
    "write": BEFORE | {"a": b"written"},
    "append": BEFORE | {"a": b"two+"},
    "move": {path.replace("n/", "m/"): data for path, data in BEFORE.items()},
    "commit": BEFORE,
    "rollback": FIRST,
    "recording": EDITED,
    "undo": FIRST,
    "apply": EDITED,
    "prune": BEFORE,
}


def deny_first_key(exchange):
    key = re.search(rb"<Key>.*?</Key>", b"".join(exchange.body))[0]
    error = b"<Error>%s<Code>AccessDenied</Code></Error>" % key
    exchange.answer(200, b"<DeleteResult>%s</DeleteResult>" % error)


#: Each fault, and how many requests in a row it hits; None for all until the operation ends.
FAULTS = {
    "one 503": (refuse(503, "SlowDown"), 1),
    "outage": (refuse(503, "ServiceUnavailable"), None),
    "timeout": (stall, 1),
    "cut body": (cut_body, 1),
    "lost reply": (lose_reply, 1),
    "lost replies": (lose_reply, None),
    "expired": (refuse(400, "ExpiredToken"), None),
    "denied key": (deny_first_key, 1),
}
#: After these the operation itself must still succeed.
PASSING = {"one 503", "timeout", "cut body", "lost reply"}


def run_with_fault(bucket, operation, name, position):
    """Check the outcome, and say whether the operation went far enough to meet the fault."""
    bucket.renew()
    scene, after = Scene(bucket.other), AFTER[operation]
    fs = bucket.fs
    if name == "timeout":
        fs = bucket.through_client(
            read_timeout=0.5, retries={"mode": "standard", "max_attempts": 9}
        )
    fault, times = FAULTS[name]
    if name == "denied key":
        hit = bucket.inject("DeleteObjects", fault, skip=position)
    else:
        hit = bucket.proxy.inject(fault, skip=position, times=times)
    where = f"{name} at request {position} of {operation}"
    try:
        getattr(scene, operation)(fs)
    except VFSError as error:
        assert name not in PASSING, f"{where}: {error!r}"
        possible = (BEFORE, after)
    else:
        possible = (after,)
    bucket.proxy.heal()

    found = contents(bucket.other)
    for path in {*found, *BEFORE, *after}:
        assert found.get(path) in [state.get(path) for state in possible], f"{where}: {path}"
    if operation == "move":
        assert set(found.values()) == set(BEFORE.values()), where
    if operation == "rollback" and found != BEFORE:
        assert BEFORE in [contents(fs.at(revision)) for revision in fs.list_revisions()], where
    for revision, held in scene.revisions.items():
        assert contents(fs.at(revision)) == held, where
    # An upload whose id never arrived, or whose abort failed too, waits for `prune`.
    if times and not any(request.operation == "CreateMultipartUpload" for request in hit):
        assert bucket.uploads() == [], where
    fs.verify()
    fs.append("next", b"call")
    assert contents(fs.at(fs.commit())) == found | {"next": b"call"}, where
    return bool(hit)


@pytest.mark.parametrize("operation", AFTER)
@pytest.mark.slow
def test_no_fault_loses_anything(real, operation):
    if os.environ.get("VFS_ALL_FAULTS"):
        for name in FAULTS:
            position = 0
            while run_with_fault(real, operation, name, position):
                position += 1
            print(f"{operation}: {name} survived at {position} requests")
        return
    scene = Scene(real.other)
    with real.proxy.counting() as requests:
        getattr(scene, operation)(real.fs)
    changes = [n for n, name in enumerate(requests) if not name.startswith(("Get", "Head", "List"))]
    choose = random.Random(operation)
    others = sorted(FAULTS.keys() - {"lost reply", "denied key"})
    for name in ("lost reply", others[list(AFTER).index(operation) % len(others)]):
        assert run_with_fault(real, operation, name, choose.choice(changes))
    if "DeleteObjects" in requests:
        assert run_with_fault(real, operation, "denied key", 0)
