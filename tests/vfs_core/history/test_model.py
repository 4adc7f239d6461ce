"""Writes, commits, rollbacks, recordings, undos, drafts and prunes, held to a plain model."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.stores.trees import contents
from tests.stores.users import run_unprivileged, users_folder
from tests.vfs_core.history.model.run import Run
from vfs_core import ConfigError, ConflictError, open_filesystem

paths = st.sampled_from(["a", "b", "d/a", "d/e/f", "é [1]/x", "node_modules/m"])
data = st.sampled_from([b"", b"1", b"2", b"3" * 5000])
edits = st.one_of(
    st.tuples(st.just("write"), paths, data),
    st.tuples(st.just("append"), paths, data),
    st.tuples(st.just("move"), paths, paths),
    st.tuples(st.just("delete"), paths, st.none()),
    st.tuples(st.just("delete_directory"), st.sampled_from(["d", "d/e"]), st.none()),
)
batches = st.lists(edits, min_size=1, max_size=4)
picks = st.integers(0, 50)


def perform(fs, files, edit):
    """Make one edit to a filesystem and to its model, and return the paths that it touched."""
    verb, path, value = edit
    if verb in ("write", "append"):
        getattr(fs, verb)(path, value)
        files[path] = (files.get(path, b"") if verb == "append" else b"") + value
        return {path}
    if verb == "delete_directory":
        fs.delete_directory(path, recursive=True, missing_ok=True)
        return {
            each for each in list(files) if each.startswith(path + "/") and (files.pop(each), 1)
        }
    if path not in files or path == value:
        return set()
    if verb == "delete":
        fs.delete(path)
        del files[path]
        return {path}
    fs.move(path, value, overwrite=True)
    files[value] = files.pop(path)
    return {path, value}


def committed(files):
    return {path: content for path, content in files.items() if "node_modules" not in path}


def differing(one, other):
    return {path for path in one | other if one.get(path) != other.get(path)}


class History(RuleBasedStateMachine):
    def __init__(self, fs, outsider):
        super().__init__()
        self.fs, self.outsider = fs, outsider
        self.files = {}
        self.revisions = {}
        self.records = []

    def _note_record(self, undo_id, before, touched):
        after = {path: self.files.get(path) for path in touched}
        self.records.append((undo_id, {path: before.get(path) for path in touched}, after))

    def _note_revision(self, revision_id, files):
        assert self.revisions.setdefault(revision_id, committed(files)) == committed(files)

    @rule(edit=edits)
    def change(self, edit):
        perform(self.fs, self.files, edit)

    @rule(path=paths, content=data)
    def change_by_another_program(self, path, content):
        self.outsider(path, content)
        self.files[path] = content

    @rule()
    def commit(self):
        newest = next(reversed(self.revisions.values()), {})
        reported = {change.path for change in self.fs.diff() if change.entry_kind == "file"}
        assert reported == differing(newest, committed(self.files))
        self._note_revision(self.fs.commit().id, self.files)

    @precondition(lambda self: self.revisions)
    @rule(pick=picks)
    def rollback(self, pick):
        target = list(self.revisions)[pick % len(self.revisions)]
        result = self.fs.rollback(target)
        if (
            result.parent is not None
            and result.id not in self.revisions
            and result.message.startswith("Roll")
        ):
            self._note_revision(result.parent, self.files)
        left_out = {path: self.files[path] for path in self.files.keys() - committed(self.files)}
        self.files = self.revisions[target] | left_out
        self._note_revision(result.id, self.files)

    @rule(batch=batches, fails=st.booleans())
    def record(self, batch, fails):
        before, touched = dict(self.files), set()
        try:
            with self.fs.recording("batch") as tracked:
                for edit in batch:
                    touched |= perform(tracked, self.files, edit)
                if fails:
                    raise InterruptedError
        except InterruptedError:
            self.files = before
        else:
            self._note_record(tracked.undo_id, before, touched)

    @precondition(lambda self: self.records)
    @rule(pick=picks, force=st.booleans())
    def undo(self, pick, force):
        undo_id, was, left = self.records[-1 - pick % len(self.records)]
        if not force and any(self.files.get(path) != content for path, content in left.items()):
            with pytest.raises(ConflictError):
                self.fs.undo(undo_id)
            return
        before = dict(self.files)
        self.files = {path: data for path, data in (before | was).items() if data is not None}
        redo_id = self.fs.undo(undo_id, force=force)
        (record,) = self.fs.list_undo_records(limit=1)
        # Putting back a mode rewrites a file whose bytes stay the same.
        touched = {path for path in record.paths if path in was}
        assert record.id == redo_id and touched >= differing(before, self.files)
        self._note_record(redo_id, before, touched)

    @rule(run=st.lists(batches, min_size=1, max_size=3), order=st.lists(picks, max_size=3))
    def undo_a_run_path_by_path(self, run, order):
        start, made, moves = dict(self.files), [], []
        for batch in run:
            with self.fs.recording("turn", group="run") as tracked:
                for edit in batch:
                    touched = perform(tracked, self.files, edit)
                    moves += [touched] if edit[0] == "move" else []
            made.append(tracked.undo_id)

        def left():
            records = self.fs.list_undo_records(group="run")
            return [each.id for each in records if each.id in made and each.remaining]

        for pick in order:
            if not (changed := sorted(differing(start, self.files))):
                break
            effect = self.fs.effect_of(left())
            assert differing(contents(effect.before), contents(effect.after)) == set(changed)
            assert contents(effect.after).items() <= self.files.items()
            tied = {path := changed[pick % len(changed)]}
            for _ in moves:
                tied = tied.union(*(ends for ends in moves if ends & tied))
            named = [path]
            while True:
                try:
                    self.fs.undo(left(), paths=named)
                    break
                except ConfigError as error:
                    assert error.path in tied - {*named} and contents(self.fs) == self.files
                    named.append(error.path)
            now = contents(self.fs)
            undone = differing(self.files, now)
            assert {path} <= undone <= tied and undone.isdisjoint(differing(start, now))
            self.files = now
        if left():
            self.fs.undo(left())
        self.files = start
        assert not left()

    @rule(batch=batches, applies=st.booleans())
    def draft(self, batch, applies):
        staged = dict(self.files)
        with self.fs.draft() as draft:
            for edit in batch:
                perform(draft, staged, edit)
            assert contents(draft) == staged
            reported = {change.path for change in draft.changes() if change.entry_kind == "file"}
            assert reported >= differing(self.files, staged)
            if applies:
                before, self.files = self.files, staged
                self._note_record(draft.apply(), before, reported)

    @rule(keep=st.integers(1, 3))
    def prune(self, keep):
        assert self.fs.prune(keep_last=keep) == max(len(self.revisions) - keep, 0)
        self.revisions = dict(list(self.revisions.items())[-keep:])

    @invariant()
    def agrees_with_the_model(self):
        assert contents(self.fs) == self.files

    def teardown(self):
        assert [each.id for each in self.fs.list_revisions()] == list(reversed(self.revisions))
        for revision_id, files in self.revisions.items():
            assert contents(self.fs.at(revision_id)) == files
        self.fs.verify()


@pytest.mark.parametrize(("kind", "examples"), [("memory", 60), ("local", 20), ("minio", 3)])
def test_history_agrees_with_a_plain_model(kind, examples, open_store, tmp_path):
    def machine():
        if kind != "local":
            fs = open_store(kind)
            return History(fs, fs.write)
        root = Path(tempfile.mkdtemp(dir=tmp_path))

        def edit_in_place(path, content):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content)

        return History(open_filesystem(root, durable=False), edit_in_place)

    run_state_machine_as_test(
        machine, settings=settings(max_examples=examples, stateful_step_count=30)
    )


@pytest.mark.parametrize(
    ("kind", "count"),
    [
        ("memory", 60),
        ("copying", 20),
        ("folding", 20),
        ("quota", 5),
        ("local", 8),
        ("minio", 1),
        ("s3", 1),
    ],
)
def test_attributes_times_and_directories_agree_with_a_model(kind, count, request, tmp_path):
    servers = {"minio": "minio", "s3": "moto_server"}
    place = request.getfixturevalue(servers[kind]) if kind in servers else tmp_path
    for seed in range(count):
        Run(kind, place).play(seed, length=6 if kind in servers else 10)


def test_an_ordinary_users_files_agree_with_the_model():
    with users_folder() as root:
        run_unprivileged(lambda: [Run("local", root).play(seed) for seed in range(8, 12)])
