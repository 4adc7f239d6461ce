"""Each fault at the requests of each operation, in turn: nothing acknowledged is ever lost.

A seeded sample runs by default; `VFS_ALL_FAULTS=1` tries every request.
"""

import os
import random
import re
from contextlib import suppress

import pytest
import urllib3

from tests.stores.buckets import bucket_fixture
from tests.stores.proxy import cut_body, lose_reply, refuse, stall
from tests.stores.trees import contents
from vfs_core import NotFoundError, VFSError

real = bucket_fixture("minio")
FIRST = {"a": b"one", "d/x": b"x", "d/y": b"y"}
BEFORE = {"a": b"two", "d/x": b"x", "d/y": b"y", "n/p": b"p", "n/q": b"q"}
EDITED = {"a": b"edited", "d/x": b"x", "d/y": b"y", "new": b"new"}


class Scene:
    """One revision of `FIRST`, then one undo record that leads to `BEFORE`.

    An operation can have a `before_` and an `after_` method, which run without faults.
    """

    def __init__(self, fs, operation):
        fs.write_many(FIRST)
        self.revision = fs.commit()
        with fs.recording("second") as tracked:
            tracked.write_many({path: BEFORE[path] for path in ("a", "n/p", "n/q")})
        self.undo_id = tracked.undo_id
        #: What each acknowledged revision must hold.
        self.revisions = {self.revision.id: FIRST}
        getattr(self, f"before_{operation}", lambda fs: None)(fs)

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

    def commit_one(self, fs):
        self.revisions[fs.commit(paths=["a"]).id] = FIRST | {"a": BEFORE["a"]}

    def tag(self, fs):
        fs.tag("launch", self.revision)

    def after_tag(self, fs, is_done):
        if is_done or fs.list_tags():
            assert contents(fs.at("launch")) == FIRST

    def purge(self, fs):
        self.revisions = {}
        fs.purge("a")

    def after_purge(self, fs, is_done):
        if not is_done:
            fs.purge("a")
        assert contents(fs.at(self.revision)) == {"d/x": b"x", "d/y": b"y"}

    def undo_part(self, fs):
        fs.undo(self.undo_id, paths=["a"])

    def update_in_place(self, fs):
        with fs.open("a", "r+b") as file:
            file.write(b"T")

    def quota(self, fs):
        fs.with_quota(max_files=len(BEFORE) + 1).write("new", b"new")

    def before_save_draft(self, fs):
        fs.draft("d").write("first", b"1")

    def save_draft(self, fs):
        fs.draft("d").write("a", b"staged")

    def after_save_draft(self, fs, is_done):
        found, earlier = contents(fs.draft("d")), BEFORE | {"first": b"1"}
        assert found == earlier | {"a": b"staged"} or (not is_done and found == earlier)

    def before_apply_saved(self, fs):
        edit(fs.draft("d"))

    def apply_saved(self, fs):
        fs.draft("d").apply()

    def after_apply_saved(self, fs, is_done):
        assert contents(fs.draft("d")) == EDITED

    def checkout(self, fs):
        with fs.checkout() as folder:
            (folder.path / "a").write_bytes(b"edited")
            (folder.path / "d/y").unlink(missing_ok="d/y" in folder.left_out)
            folder.apply()

    def before_capture(self, fs):
        fs.write("d/x", b"captured")
        fs.capture("shell", key="shell").begin()
        fs.write("d/x", BEFORE["d/x"])

    def capture(self, fs):
        fs.capture("shell", key="shell").end()

    def after_capture(self, fs, is_done):
        with suppress(NotFoundError):
            self.capture(fs)
        fs.undo(fs.list_undo_records(limit=1)[0].id)
        assert fs.read("d/x") == b"captured"

    def before_finish_upload(self, fs):
        self.form = fs.signed_upload("new", max_bytes=10)
        fields = {**self.form.fields, "file": ("new", b"posted")}
        assert urllib3.request("POST", self.form.url, fields=fields).status < 300

    def finish_upload(self, fs):
        fs.finish_upload("new", self.form.id)

    def after_finish_upload(self, fs, is_done):
        if not is_done:
            self.finish_upload(fs)
        assert fs.read("new") == b"posted"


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
    "commit_one": BEFORE,
    "tag": BEFORE,
    "purge": BEFORE,
    "undo_part": BEFORE | {"a": b"one"},
    "update_in_place": BEFORE | {"a": b"Two"},
    "quota": BEFORE | {"new": b"new"},
    "save_draft": BEFORE,
    "apply_saved": EDITED,
    "checkout": {path: data for path, data in BEFORE.items() if path != "d/y"} | {"a": b"edited"},
    "capture": BEFORE,
    "finish_upload": BEFORE | {"new": b"posted"},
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
    scene, after = Scene(bucket.other, operation), AFTER[operation]
    fs = bucket.fs
    if name == "timeout":
        fs = bucket.impatient(0.5, tries=10)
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
    if check := getattr(scene, f"after_{operation}", None):
        check(fs, is_done=len(possible) == 1)
        found = contents(bucket.other)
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
    scene = Scene(real.other, operation)
    with real.proxy.counting() as requests:
        getattr(scene, operation)(real.fs)
    changes = [n for n, name in enumerate(requests) if not name.startswith(("Get", "Head", "List"))]
    choose = random.Random(operation)
    others = sorted(FAULTS.keys() - {"lost reply", "denied key"})
    for name in ("lost reply", others[list(AFTER).index(operation) % len(others)]):
        assert run_with_fault(real, operation, name, choose.choice(changes))
    if "DeleteObjects" in requests:
        assert run_with_fault(real, operation, "denied key", 0)
