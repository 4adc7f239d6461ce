"""Taking back one change or a whole run, and nobody else's."""

import shutil

import pytest

from tests.stores.meddling import two_users
from tests.stores.trees import contents, real_tree
from vfs_actions import ActionContext, Input, Toolkit, action
from vfs_core import LimitError, copy_between_filesystems, open_filesystem
from vfs_core.history import clock


def write(toolkit, context, path, content="x", **options):
    arguments = {"path": path, "content": content, "overwrite": True}
    return toolkit.run("write_file", arguments, context, **options)


def test_undo_steps_back_through_the_run(fs, toolkit, context, run):
    for content in ("one", "two", "three"):
        write(toolkit, context, "a.txt", content)
    run("commit", message="changes no file, so there is nothing in it to undo")
    for expected in ({"a.txt": b"two"}, {"a.txt": b"one"}, {}):
        assert run("undo").ok
        assert contents(fs) == expected
    assert run("undo").error.code == "not_found"


def test_an_undo_can_be_undone(fs, toolkit, context, run):
    first = write(toolkit, context, "a.txt")
    undone = run("undo")
    assert "already been undone" in run("undo", undo_id=first.undo_id).error.message
    assert run("undo", undo_id=undone.undo_id).ok
    assert contents(fs) == {"a.txt": b"x"}
    assert toolkit.undo_all(context).ok
    assert contents(fs) == {}


def test_a_model_can_learn_the_undo_id_of_an_older_change(open_store, toolkit):
    context = ActionContext(open_store("memory"))
    first = write(toolkit, context, "a.txt")
    write(toolkit, context, "b.txt")
    hint = toolkit.run("undo", {"undo_id": "?"}, context).text
    assert f"{first.undo_id} (write_file 'a.txt')" in hint


def test_undo_reaches_only_its_own_run(fs, toolkit):
    mine = write(toolkit, ActionContext(fs, tenant="acme", run_id="1"), "a.txt")
    for stranger in (
        ActionContext(fs),
        ActionContext(fs, tenant="acme", run_id="2"),
        ActionContext(fs, tenant="globex", run_id="1"),
    ):
        assert toolkit.run("undo", {}, stranger).error.code == "not_found"
        assert toolkit.run("undo", {"undo_id": mine.undo_id}, stranger).error.code == "not_found"
        assert toolkit.undo_all(stranger).ok
    assert fs.exists("a.txt")
    assert Toolkit(allow="write").run("undo", {}, ActionContext(fs, tenant="acme", run_id="1")).ok
    assert not fs.exists("a.txt")


def test_what_a_person_undid_is_not_undone_again(fs, toolkit, context):
    write(toolkit, context, "a.txt")
    fs.undo(write(toolkit, context, "b.txt").undo_id)
    fs.write("b.txt", "theirs")
    assert toolkit.undo_all(context).ok
    assert contents(fs) == {"b.txt": b"theirs"}


@pytest.mark.parametrize("kind", ["local", "memory", "minio"])
def test_undo_all_takes_back_a_run_on_a_real_tree(open_store, tmp_path, toolkit, kind):
    real_tree(tmp_path / "tree")
    source, fs = open_filesystem(tmp_path / "tree"), open_store(kind)
    if kind == "minio":
        fs.write_many(dict(list(contents(source).items())[:40]) | {"more/a.py": b"import a"})
    else:
        copy_between_filesystems(source, "", fs, "", overwrite=True)
    fs.write(".env", "secret")
    before = contents(fs)
    edited = next(path for path, data in before.items() if b"import " in data)
    folder = next(path for path in before if "/" in path).partition("/")[0]
    edits = [{"old_text": "import ", "new_text": "IMPORT ", "replace_all": True}]
    context = ActionContext(fs, run_id="run")
    for name, arguments in [
        ("edit_file", {"path": edited, "edits": edits}),
        ("move_file", {"source": folder, "destination": "moved/inner"}),
        ("copy_file", {"source": "moved", "destination": "copied"}),
        ("delete_directory", {"path": "moved", "recursive": True}),
        ("clear", {"confirm": True}),
        ("write_file", {"path": edited, "content": "rewritten"}),
    ]:
        result = toolkit.run(name, arguments, context)
        assert result.ok, result.text
    fs.write("by-a-person.txt", "stays")
    assert len(contents(fs)) == 3
    assert toolkit.undo_all(ActionContext(fs, run_id="run")).ok
    assert contents(fs) == before | {"by-a-person.txt": b"stays"}
    assert not fs.exists("moved")
    assert not fs.exists("copied")


def test_undo_all_changes_nothing_on_a_conflict_and_names_the_paths(fs, toolkit, context):
    for path in ("a.txt", "b.txt", "c.txt"):
        write(toolkit, context, path)
    fs.write_many({"a.txt": "theirs", "c.txt": "theirs"})
    result = toolkit.undo_all(context)
    assert (result.error.code, result.error.paths) == ("conflict", ("a.txt", "c.txt"))
    assert "'a.txt', 'c.txt'" in result.text
    assert contents(fs) == {"a.txt": b"theirs", "b.txt": b"x", "c.txt": b"theirs"}


def test_an_action_that_fails_half_way_leaves_nothing(fs):
    @action(mutates=True)
    def broken(params: Input, context: ActionContext) -> str:
        """Fail after a write."""
        context.fs.write("half.txt", "x")
        raise RuntimeError("/srv/secret")

    result = Toolkit(extra=[broken]).run("broken", {}, ActionContext(fs))
    assert (result.error.code, result.undo_id, contents(fs)) == ("internal", None, {})
    assert "secret" not in result.text


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_change_too_large_to_record_is_refused(fs, context, dry_run):
    files = {f"big/{n}": bytes([n]) * 600 for n in range(3)}
    fs.write_many(files)
    toolkit = Toolkit(allow="write", max_undo_bytes=1000)
    arguments = {"path": "big", "recursive": True}
    assert (
        toolkit.run("delete_directory", arguments, context, dry_run=dry_run).error.code == "limit"
    )
    assert contents(fs) == files


def test_without_history_the_host_must_give_up_undo(toolkit):
    fs = open_filesystem("memory://", history=False)
    context = ActionContext(fs)
    for dry_run in (False, True):
        assert write(toolkit, context, "a.txt", dry_run=dry_run).error.code == "unsupported"
    reckless = Toolkit(allow="write", undo=False)
    assert write(reckless, context, "a.txt", request_id="r").error.code == "unsupported"
    assert contents(fs) == {}
    assert "undo" not in reckless.actions
    assert write(reckless, context, "a.txt").undo_id is None
    assert write(Toolkit(allow="write", undo=False, approve=lambda p: True), context, "b.txt").ok
    assert reckless.undo_all(context).error.code == "unsupported"
    assert contents(fs) == {"a.txt": b"x", "b.txt": b"x"}


def records_of(root, result):
    return list((root / ".vfs").rglob(result.undo_id[:13] + "*"))


@pytest.mark.parametrize("loss", ["removed", "erased", "damaged", "expired"])
def test_undo_is_an_error_once_the_record_has_gone(tmp_path, toolkit, monkeypatch, loss):
    fs = open_filesystem(tmp_path, durable=False)
    context = ActionContext(fs)
    write(toolkit, context, "a")
    last = write(toolkit, context, "b")
    if loss == "removed":
        shutil.rmtree(tmp_path / ".vfs")
    elif loss == "erased":
        fs.delete_history()
    elif loss == "damaged":
        for part in records_of(tmp_path, last):
            part.write_bytes(b"")
    else:
        later = clock.now() + 8 * 86_400 * 10**6
        monkeypatch.setattr(clock, "now", lambda: later)
    by_id = toolkit.run("undo", {"undo_id": last.undo_id}, context)
    for result in (toolkit.undo_all(context), toolkit.run("undo", {}, context), by_id):
        assert result.error.code == "not_found" and "no longer holds" in result.text
    assert contents(fs) == {"a": b"x", "b": b"x"}


def test_only_a_lost_change_that_still_stands_is_an_obstacle(open_store, toolkit):
    fs = open_store("memory")
    context = ActionContext(fs)
    write(toolkit, context, "undone")
    assert toolkit.run("undo", {}, context).ok
    fs.delete_history()
    assert toolkit.undo_all(context).ok
    write(toolkit, context, "lost")
    fs.delete_history()
    write(toolkit, context, "newer")
    assert not toolkit.undo_all(context).ok and fs.exists("newer")
    assert toolkit.run("undo", {}, context).ok
    assert contents(fs) == {"lost": b"x"}


def test_a_purged_request_is_not_made_again(open_store, toolkit):
    fs = open_store("memory")
    context = ActionContext(fs)
    first = write(toolkit, context, "secret", request_id="r")
    fs.delete("secret")
    fs.purge("secret")
    again = write(toolkit, context, "secret", request_id="r")
    assert (again.ok, again.replayed, again.undo_id) == (True, True, first.undo_id)
    assert "erased" in again.text and contents(fs) == {}


def test_a_draft_that_could_not_be_sealed_is_kept_for_a_retry(toolkit):
    store, fs, _ = two_users()
    fs.write_many({"a": "old", "d/m": "moved", "log": "1"})
    before, context, draft = contents(fs), ActionContext(fs), fs.draft()
    draft.write("a", "new")
    draft.move("d", "e")
    draft.append("log", "2")
    staged, write_to_store = draft.changes(), store.write

    def full_at_the_seal(path, *arguments):
        if path.endswith(".end"):
            del store.write
            raise LimitError("the disk is full")
        return write_to_store(path, *arguments)

    store.write = full_at_the_seal
    assert toolkit.apply(draft, context, request_id="r").error.code == "limit"
    assert (contents(fs), draft.changes()) == (before, staged)
    assert toolkit.apply(draft, context, request_id="r").ok
    assert contents(fs) == {"a": b"new", "e/m": b"moved", "log": b"12"}
