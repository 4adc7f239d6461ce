"""Dry runs, approval, and landing exactly what was previewed."""

import asyncio
import itertools
import os

import pytest

from tests.stores.trees import contents
from vfs_actions import ActionContext, Input, Preview, Toolkit, action
from vfs_actions.actions import undo
from vfs_core import Draft, Recording, open_filesystem

CALLS = {
    "write_file": {"path": "a.txt", "content": "new\n", "overwrite": True},
    "edit_file": {"path": "a.txt", "edits": [{"old_text": "two", "new_text": "2"}]},
    "apply_patch": {"patch": "--- a.txt\n+++ a.txt\n@@\n-two\n+2\n--- docs/c.md\n+++ /dev/null\n"},
    "replace_text": {"glob": "*", "old_text": "o", "new_text": "0"},
    "move_file": {"source": "docs", "destination": "moved"},
    "copy_file": {"source": "docs", "destination": "copied"},
    "delete_file": {"path": "a.txt"},
    "create_directory": {"path": "empty"},
    "delete_directory": {"path": "docs", "recursive": True},
    "commit": {"message": "second"},
    "undo": {},
    "write_stream": {"path": "b.txt", "chunk": "b\n", "final": True},
    "copy_between_filesystems": {"source": "x", "destination": "x", "source_filesystem": "other"},
    "set_visibility": {"path": "a.txt", "visibility": "public"},
    "rollback": {},
    "clear": {"confirm": True},
}
MUTATING = [name for name, found in Toolkit(allow="all").actions.items() if found.mutates]
EDIT = ("edit_file", CALLS["edit_file"])


def state(fs):
    """Each file with its visibility, and each directory with nothing in it."""
    entries = list(fs.list_contents(recursive=True))
    parents = {entry.path.rpartition("/")[0] for entry in entries}
    return {
        entry.path: (fs.read(entry.path), fs.get_visibility(entry.path))
        if entry.kind == "file"
        else ()
        for entry in entries
        if entry.path not in parents
    }


def history(fs):
    return fs.usage().history_bytes, fs.list_revisions(), fs.list_undo_records()


@pytest.mark.parametrize("name", MUTATING)
def test_a_dry_run_writes_nothing_and_equals_what_lands(fs, open_store, toolkit, name):
    other = open_store("memory")
    other.write("x", "x\n")
    fs.write("a.txt", "one\ntwo\n", visibility="private")
    fs.write_many({"docs/b.md": "b\n", "docs/c.md": "c\n"})
    arguments = CALLS[name] | ({"revision": fs.commit().id} if name == "rollback" else {})

    def context():
        return ActionContext(fs, filesystems={"other": other}, run_id="run")

    toolkit.run("write_file", {"path": "docs/b.md", "content": "more\n", "append": True}, context())
    before, history_before = state(fs), history(fs)
    dry = toolkit.run(name, arguments, context(), dry_run=True)
    assert dry.ok, dry.text
    assert dry.undo_id is None
    assert (state(fs), history(fs)) == (before, history_before)

    replica = Toolkit(allow="all")
    landed = replica.run(name, arguments, context(), if_preview=dry.preview.digest)
    assert landed.ok, landed.text
    after = state(fs)
    expected = {
        path: "added" if path not in before else "modified" if path in after else "deleted"
        for path in before.keys() | after.keys()
        if before.get(path) != after.get(path)
    }
    moves = {change.path: change.to for change in dry.preview.changes if change.to}
    if name == "move_file":
        assert moves == {"docs": "moved", "docs/b.md": "moved/b.md", "docs/c.md": "moved/c.md"}
        assert all(before.get(path) == after.get(to) for path, to in moves.items())
        expected |= dict.fromkeys(moves, "moved")
    assert {change.path: change.kind for change in dry.preview.changes} == expected
    for path in after.keys() - before.keys() - set(moves.values()):
        for line in after[path][0].decode().splitlines() if after[path] else ():
            assert f"\n+{line}\n" in dry.preview.diff
    if name in ("commit", "rollback"):
        assert fs.list_revisions()[0].id == landed.data["revision"]
    assert bool(dry.preview.changes) == bool(dry.preview.diff) == (name != "commit")

    assert toolkit.run("undo", {"undo_id": landed.undo_id}, context()).ok
    assert state(fs) == before
    assert toolkit.run(name, arguments, context()).ok
    assert state(fs) == after


def test_a_dry_run_makes_no_history_folder(tmp_path, toolkit):
    context = ActionContext(open_filesystem(tmp_path))
    assert toolkit.run("write_file", CALLS["write_file"], context, dry_run=True, request_id="r").ok
    assert toolkit.run("write_stream", {"path": "b", "chunk": "b"}, context, dry_run=True).ok
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("meanwhile", ["zero\none\ntwo\n", "no match\n"])
def test_a_stale_digest_is_a_conflict(fs, toolkit, context, meanwhile):
    fs.write("a.txt", "one\ntwo\n")
    digest = toolkit.run(*EDIT, context, dry_run=True).preview.digest
    fs.write("a.txt", meanwhile)
    assert toolkit.run(*EDIT, context, if_preview=digest).error.code == "conflict"
    assert toolkit.run(*EDIT, context, if_preview="").error.code == "conflict"
    assert fs.read_text("a.txt") == meanwhile


@pytest.mark.parametrize("name", ["edit_file", "delete_directory", "rollback"])
def test_what_changes_while_a_person_decides_is_not_lost(fs, context, name):
    arguments = CALLS[name] or {"revision": fs.commit().id}
    fs.write_many({"a.txt": "two\n", "docs/b.md": "b"})
    theirs = {"a.txt": b"two, and theirs\n", "docs/new.md": b"theirs"}

    def approve(preview):
        fs.write_many(theirs)
        return True

    result = Toolkit(allow="all", approve=approve).run(name, arguments, context)
    assert result.error.code == "conflict"
    assert contents(fs) == theirs | {"docs/b.md": b"b"}


@pytest.fixture
def memory(open_store):
    fs = open_store("memory")
    fs.write("a.txt", "two\n")
    return fs


@pytest.mark.parametrize("answer", [True, False, None, 1, "yes", ValueError()])
@pytest.mark.parametrize("approver_is_async", [False, True])
@pytest.mark.parametrize("caller", ["run", "arun", "run inside a loop"])
def test_only_true_approves(memory, answer, approver_is_async, caller):
    def approve(preview):
        assert (preview.action, preview.arguments) == EDIT
        assert "-two\n+2\n" in preview.diff
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def approve_later(preview):
        await asyncio.sleep(0)
        return approve(preview)

    toolkit = Toolkit(allow="write", approve=approve_later if approver_is_async else approve)
    context = ActionContext(memory)

    async def main():
        return (
            await toolkit.arun(*EDIT, context) if caller == "arun" else toolkit.run(*EDIT, context)
        )

    result = toolkit.run(*EDIT, context) if caller == "run" else asyncio.run(main())
    assert memory.read("a.txt") == (b"2\n" if answer is True else b"two\n")
    assert result.ok if answer is True else result.error.code == "not_approved"
    assert result.text.endswith("yes") == (answer == "yes")


def test_nobody_is_asked_about_reads_failures_dry_runs_or_replays(memory):
    asked = []
    toolkit = Toolkit(allow="write", approve=lambda preview: asked.append(preview) is None)
    context = ActionContext(memory)
    assert toolkit.run("read_file", {"path": "a.txt"}, context).ok
    assert toolkit.run("delete_file", {"path": "gone"}, context).error.code == "not_found"
    assert toolkit.run(*EDIT, context, dry_run=True).ok
    assert asked == []
    assert toolkit.run(*EDIT, context, request_id="r").ok
    assert toolkit.run(*EDIT, context, request_id="r").replayed
    assert len(asked) == 1


def test_a_host_can_wait_in_its_own_way(memory):
    events = []
    toolkit = Toolkit(allow="write", approve=lambda preview: False, on_event=events.append)
    context = ActionContext(memory)
    preview = toolkit.prepare(*EDIT, context, request_id="r")
    assert isinstance(preview, Preview)
    assert toolkit.decline(*EDIT, context, reason="Not today.").text.endswith("Not today.")
    assert toolkit.prepare(*EDIT, context, request_id="r") == preview
    assert toolkit.land(*EDIT, context, request_id="r", if_preview=preview.digest).ok
    assert toolkit.prepare(*EDIT, context, request_id="r").replayed
    assert [event.outcome for event in events] == ["not_approved", "ok", "replayed"]
    assert {event.paths for event in events} == {("a.txt",)}


def test_approval_lands_the_very_draft_and_effects_outside_happen_once(memory):
    numbers, sent = itertools.count(), []

    @action(mutates=True)
    def stamp(params: Input, context: ActionContext) -> str:
        """Write something that differs every time."""
        number = next(numbers)
        context.fs.write("stamp", f"{number}\n")
        context.on_success(lambda: sent.append(number))
        return "Stamped."

    toolkit, context = Toolkit(extra=[stamp], approve=lambda preview: True), ActionContext(memory)
    toolkit.run("stamp", {}, context, dry_run=True)
    assert "+1\n" in toolkit.run("stamp", {}, context).preview.diff
    assert (memory.read("stamp"), sent) == (b"1\n", [1])


def test_a_revision_made_by_an_approved_host_action_is_kept(memory):
    @action(mutates=True)
    def release(params: Input, context: ActionContext) -> str:
        """Write and commit."""
        context.fs.write("VERSION", "1")
        return context.fs.commit("release").id

    toolkit = Toolkit(extra=[release], approve=lambda preview: True)
    result = toolkit.run("release", {}, ActionContext(memory))
    assert memory.read_revision("VERSION", result.text) == b"1"


def test_a_preview_cannot_drive_a_terminal(memory, toolkit):
    arguments = {"path": "b.txt", "content": "\x1b[2J\rhidden \u202eline\n"}
    text = toolkit.prepare("write_file", arguments, ActionContext(memory)).text
    assert r"+\x1b[2J\rhidden \u202eline" in text
    assert text.replace("\n", "").isprintable()


def test_calls_staged_on_a_draft_land_as_one_change_of_the_run(fs, context):
    events = []
    toolkit = Toolkit(allow="write", on_event=events.append)
    with fs.draft() as draft:
        staged = context.over(draft)
        for path in ("a.txt", "b.txt"):
            assert toolkit.run("write_file", {"path": path, "content": "x"}, staged).ok
        assert contents(fs) == {}
        assert toolkit.apply(draft, context, label="task").ok
    assert contents(fs) == {"a.txt": b"x", "b.txt": b"x"}
    assert [(e.outcome, bool(e.undo_id)) for e in events] == [("drafted", False)] * 2 + [
        ("ok", True)
    ]
    assert toolkit.run("undo", {}, context).text == "Undid task: 'a.txt', 'b.txt'."
    assert contents(fs) == {}


def test_a_long_dry_run_comes_in_pages(memory):
    toolkit, context = Toolkit(allow="write", max_chars=300), ActionContext(memory)
    arguments = {"path": "b.txt", "content": "line\n" * 200}
    result = first = toolkit.run("write_file", arguments, context, dry_run=True)
    text = first.data["text"]
    while cursor := result.data["next_cursor"]:
        result = toolkit.run("write_file", arguments | {"cursor": cursor}, context)
        text += result.data["text"]
    assert text.endswith(first.preview.text)
    assert not memory.exists("b.txt")


@pytest.mark.parametrize("theirs", ["a.txt", "b.txt", "c.txt"])
def test_a_change_just_before_the_real_rollback_is_not_replaced_unseen(
    fs, toolkit, context, monkeypatch, theirs
):
    fs.write("a.txt", "first")
    call = ("rollback", {"revision": fs.commit().id}, context)
    fs.write_many({"a.txt": "second", "b.txt": "b"})
    digest = toolkit.run(*call, dry_run=True).preview.digest
    original, tries = Recording.rollback, itertools.count()

    def overtaken(*given, **named):
        if next(tries) == 1:  # The first run is the one on a draft.
            fs.write(theirs, "theirs")
        return original(*given, **named)

    monkeypatch.setattr(Recording, "rollback", overtaken)
    assert toolkit.run(*call, if_preview=digest).error.code == "conflict"
    assert contents(fs) == {"a.txt": b"second", "b.txt": b"b", theirs: b"theirs"}


def test_an_approved_undo_takes_back_only_the_change_that_was_shown(fs, context, monkeypatch):
    plain, approving = Toolkit(allow="write"), Toolkit(allow="write", approve=lambda _: True)
    assert plain.run("write_file", {"path": "a", "content": "a"}, context).ok
    original, looks = undo.newest_change, itertools.count()

    def overtaken(*given):
        if next(looks) == 2:  # After the preview, and the check of it.
            assert plain.run("write_file", {"path": "b", "content": "b"}, context).ok
        return original(*given)

    monkeypatch.setattr(undo, "newest_change", overtaken)
    assert approving.run("undo", {}, context).error.code == "conflict"
    assert contents(fs) == {"a": b"a", "b": b"b"}


def test_an_approved_upload_lands_only_over_what_was_shown(fs, context, monkeypatch):
    toolkit = Toolkit(allow="all", approve=lambda _: True)
    first = toolkit.run("write_stream", {"path": "a", "chunk": "1", "overwrite": True}, context)
    last = {"path": "a", "chunk": "2", "final": True, "upload_id": first.data["upload_id"]}
    original = Draft.apply

    def overtaken(*given, **named):
        fs.write("a", "theirs")
        return original(*given, **named)

    with monkeypatch.context() as patched:
        patched.setattr(Draft, "apply", overtaken)
        assert toolkit.run("write_stream", last, context).error.code == "conflict"
    assert fs.read("a") == b"theirs"
    assert toolkit.run("write_stream", last, context).data["version"] == fs.stat("a").version
    assert fs.read("a") == b"12"
    assert contents(fs.private("uploads")) == {}


def test_an_approved_undo_brings_back_a_name_that_could_not_be_made(fs, context):
    fs.write("a\\b", "x")
    toolkit = Toolkit(allow="all", approve=lambda _: True)
    assert toolkit.run("clear", {"confirm": True}, context).ok
    assert toolkit.run("undo", {}, context).ok
    assert contents(fs) == {"a\\b": b"x"}
