"""One random history: a list of steps, each of which is made on a store and checked."""

import random
from contextlib import ExitStack, suppress
from typing import NamedTuple

from tests.stores.folding import fold
from tests.vfs_core.history.model.stores import SPARSE, Killed, Store
from tests.vfs_core.history.model.trees import (
    SIZES,
    Model,
    below,
    differing,
    observe,
    random_edits,
    random_path,
    timeless,
)
from vfs_core import (
    ConfigError,
    ConflictError,
    IncompleteError,
    NotFoundError,
    StorageError,
    mirror,
    paths,
)

_ACCESS = ("acl", "group")


class Record(NamedTuple):
    id: str
    before: dict
    after: dict
    touched: set
    verbs: set


class Run:
    def __init__(self, kind, place=None):
        self.store = Store(kind, place)
        self.fs = self.store.fs
        self.tree, self.records, self.revisions, self.steps = {}, [], [], []
        self.copy = None

    def play(self, seed, length=10):
        rng = random.Random(seed)
        for _ in range(rng.randrange(3, 8)):
            self.take(self._random_step(rng, "plant"))
        ways = {"record": 6, "draft": 6, "undo": 7, "change": 1, "plant": 1, "commit": 2}
        ways |= {"rollback": 2, "mirror": 1, "record_beside_others": 2, "undo_in_draft": 2}
        ways |= {"draft_in_parts": 4}
        for way in rng.choices(list(ways), list(ways.values()), k=length):
            self.take(self._random_step(rng, way))
        self.fs.verify()

    def _random_step(self, rng, way):
        model = Model(self.store, self.tree)

        def batch():
            edits = []
            for _ in range(rng.choice([1, 1, 2, 3, 5])):
                for edit in random_edits(rng, model.tree):
                    model.perform(None, edit)
                    edits.append(edit)
            return edits

        fault = (rng.choice(["kill", "before", "after"]), rng.randrange(rng.choice([5, 20])))
        fault = fault if rng.random() < 0.3 else None
        path = rng.choice(["", random_path(rng, self.tree)])
        picks = rng.choice([[0], [0], [1, 0], [2, 1, 0], [1], [2], [2, 0]])
        return way, *{
            "plant": lambda: (random_path(rng, self.tree), rng.randrange(999), rng.choice(SIZES)),
            "change": lambda: (batch(),),
            "record": lambda: (batch(), rng.random() < 0.25, fault),
            "draft": lambda: (batch(), batch() if rng.random() < 0.3 else [], fault),
            "draft_in_parts": lambda: (batch() + batch(), rng.randrange(999), fault),
            "undo": lambda: (picks, rng.random() < 0.4, fault),
            "record_beside_others": lambda: (batch(), batch(), rng.random() < 0.5),
            "undo_in_draft": lambda: (picks, batch()),
            "commit": lambda: (path,),
            "rollback": lambda: (rng.randrange(3), path, fault),
            "mirror": tuple,
        }[way]()

    def take(self, step):
        self.steps.append(step)
        getattr(self, step[0])(*step[1:])
        self.store.note_access(self.tree)

    # Comparing.

    def same(self, found, expected, timed=()):
        """Compare two trees. Times count only for the paths in `timed`."""

        def plain(tree):
            return {
                path: item if path in timed else timeless(item)
                for path, item in tree.items()
                if item.kind == "file" or not self.store.is_bucket
            }

        found, expected = plain(found), plain(expected)
        wrong = [p for p in sorted(found | expected) if found.get(p) != expected.get(p)]
        assert not wrong, [(p, found.get(p), "expected", expected.get(p)) for p in wrong]

    def expect(self, expected, timed=()):
        self.same(found := observe(self.fs), expected, timed)
        for path, item in found.items():
            if item.data == SPARSE and item.time:
                assert (self.store.root / path).stat().st_blocks < 200, "the holes were filled"
        self.tree = found

    def survives(self, fault, act):
        """Call `act`. If `fault` stops it, check that all of it is taken back."""
        try:
            with self.store.failing(fault):
                return act()
        except (Killed, StorageError):
            if fault is None:
                raise
        self.fs.recover()
        self.expect(self.tree)
        return None

    def _note(self, undo_id, before, touched=(), verbs=("any",)):
        touched = {*touched, *differing(before, self.tree)}
        self.records.append(Record(undo_id, before, self.tree, touched, set(verbs)))

    # Steps.

    def plant(self, path, seed, size):
        if path not in self.tree and Model(self.store, self.tree).make_way(path):
            self.store.plant(path, seed, size)
            self.tree = observe(self.fs)

    def change(self, edits):
        model = Model(self.store, self.tree)
        for edit in edits:
            model.perform(self.fs, edit)
        self.expect(model.tree, model.tree)

    def record(self, edits, fails, fault):
        model, before = Model(self.store, self.tree), self.tree

        def act():
            with suppress(InterruptedError), self.fs.recording("edits") as tracked:
                for edit in edits:
                    model.perform(tracked, edit)
                if fails:
                    raise InterruptedError
            return None if fails else tracked.undo_id

        if undo_id := self.survives(fault, act):
            self.expect(model.tree, model.tree)
            self._note(undo_id, before, model.touched, model.verbs)
        else:
            self.fs.recover()  # The fault may only have kept the record from being closed.
            self.expect(before, before if model.verbs <= {"move"} and not fault else ())

    def record_beside_others(self, edits, their_edits, is_killed):
        """A recording fails after someone else has changed the tree. Their bytes must stay."""
        mine = Model(self.store, self.tree)
        failing = suppress(InterruptedError, ConflictError, Killed)
        with failing, ExitStack() as dead, self.fs.recording("overtaken") as tracked:
            for edit in edits:
                mine.perform(tracked, edit)
            theirs = Model(self.store, mine.tree)
            for edit in their_edits:
                theirs.perform(self.fs, edit)
            dead.enter_context(self.store.failing(("kill", 0) if is_killed else None))
            raise InterruptedError
        self.fs.recover()
        self.tree = observe(self.fs)
        old = {item.data for item in mine.tree.values()}
        written = {item.data for item in theirs.tree.values() if item.kind == "file"} - old
        assert written <= {item.data for item in self.tree.values()}
        assert not any("moving-" in path for path in self.tree)
        self._check_access()

    def undo_in_draft(self, picks, edits):
        chosen = self._chosen(picks)
        if not chosen or (expected := self._undone(chosen)) is None:
            return
        draft, before = self.fs.draft(), self.tree
        draft.undo([record.id for record in chosen])
        self.same(observe(draft), self._as_landed(draft, expected, before))
        model = Model(self.store, observe(draft), is_draft=True)
        for edit in edits:
            model.perform(draft, edit)
        undo_id = draft.apply()
        self.expect(self._as_landed(self.fs, model.tree, before))
        self._note(undo_id, before, model.touched.union(*(each.touched for each in chosen)))

    def _chosen(self, picks):
        return [self.records[-1 - pick] for pick in picks if pick < len(self.records)]

    def draft(self, edits, nested_edits, fault):
        model, before, draft = Model(self.store, self.tree, True), self.tree, self.fs.draft()
        for edit in edits:
            model.perform(draft, edit)
        if nested_edits:
            nested, staged = draft.draft(), dict(model.tree)
            for edit in nested_edits:
                model.perform(nested, edit)
            self.same(observe(nested), model.tree)
            nested.apply()
            model.tree = self._as_landed(draft, model.tree, staged)
        self.same(observe(draft), model.tree)
        changes = draft.changes()
        self._check_preview(changes, before, model.tree)
        self.expect(before, before)
        # Putting back one hard link changes the version of the others, which is then a conflict.
        undo_id = self.survives(None if self.store.hard_linked else fault, draft.apply)
        # A file that is written with the bytes that it had is not changed, so it keeps its time.
        timed = differing(before, model.tree) if undo_id and not nested_edits else ()
        undo_id = undo_id or draft.apply()
        self.expect(self._as_landed(self.fs, model.tree, before), timed)
        assert draft.changes() == []
        self._note(undo_id, before, model.touched)

    def draft_in_parts(self, edits, seed, fault):
        """Stage edits, in a saved draft mostly. Apply or discard random parts, then the rest."""
        rng, model, unsaved = random.Random(seed), Model(self.store, self.tree, True), None
        if seed % 4 == 0:
            unsaved, fault = self.fs.draft(), None

        def draft():
            return unsaved or self.fs.draft("saved")

        handles = [draft(), draft()]
        for edit in edits:
            model.perform(rng.choice(handles), edit)
        self.same(observe(draft()), model.tree)
        self._check_preview(draft().changes(), self.tree, model.tree)
        self.expect(self.tree, self.tree)
        # Changing one hard link changes the version of the others, which is then a conflict.
        for _ in range(0 if self.store.hard_linked else 2):
            listed = [change.path for change in draft().changes()]
            chosen = rng.sample(listed, min(len(listed), rng.choice([1, 1, 3])))
            self._take_part(draft, chosen, rng.random() < 0.6, fault)
            self.same(*map(observe, handles))
        before, shown = self.tree, observe(draft())
        undo_id = draft().apply()
        self.expect(self._as_landed(self.fs, shown, before))
        assert draft().changes() == self.fs.list_drafts() == []
        self._note(undo_id, before, model.touched)

    def _take_part(self, draft, chosen, is_apply, fault):
        before, shown, listed = self.tree, observe(draft()), draft().changes()
        try:
            if not is_apply:
                draft().discard(paths=chosen)
            else:
                with suppress(Killed, StorageError), self.store.failing(fault):
                    draft().apply(paths=chosen)
        except ConfigError:
            chosen = []
        left, landed = observe(draft()), observe(self.fs)
        if is_apply:
            self.same(left, self._as_landed(draft(), shown, before))
        else:
            self.same(landed, before)
        self.tree, self.records = landed, []
        if fault and is_apply and not differing(landed, before):
            return
        # The chosen files are settled, and of the others only the ends of a move may be.
        same = fold if self.store.folds else str
        moved = {same(path) for change in listed if change.to for path in (change.path, change.to)}
        was, now = (before, landed) if is_apply else (shown, left)

        def file_at(tree, path):
            return tree[path][:2] if path in tree and tree[path].kind != "directory" else None

        for path in before | shown:
            if any(paths.is_within(same(path), same(top)) for top in chosen):
                assert file_at(landed, path) == file_at(left, path), path
            elif same(path) not in moved:
                assert file_at(now, path) == file_at(was, path), path

    def _as_landed(self, fs, staged, before):
        """Allow for an entry that was deleted and made again: it may stay, with its extras."""
        found, landed = observe(fs), dict(staged)
        same = fold if self.store.folds else str
        before = {same(path): item for path, item in before.items()}
        for path in staged.keys() & found.keys():
            new, old = staged[path], before.get(same(path), staged[path])
            is_alike = new.kind == old.kind == "directory" or new[:3] == old[:3]
            if is_alike and not new.extras and found[path].extras == old.extras:
                landed[path] = new._replace(extras=old.extras)
        return landed

    def _check_preview(self, changes, before, after):
        named = {change.path for change in changes}
        for path in differing(before, after):
            if path in before and path in after and before[path][:3] == after[path][:3]:
                continue
            is_directory = all(t[path].kind == "directory" for t in (before, after) if path in t)
            assert path in named or (
                is_directory and (self.store.is_bucket or below(dict.fromkeys(named), path))
            )
        for path, kind, entry_kind, to in changes:
            assert (after if kind in ("added", "modified") else before)[path].kind == entry_kind
            assert kind != "moved" or after[to].data == before[path].data

    def undo(self, picks, force, fault):
        if not (chosen := self._chosen(picks)):
            return
        before, expected = self.tree, self._undone(chosen)

        def act():
            try:
                return self.fs.undo([record.id for record in chosen], force=force)
            except IncompleteError as error:
                assert force and expected is None
                return error.result

        try:
            undo_id = self.survives(fault if expected is not None else None, act)
        except ConflictError:
            assert expected is None, "nothing stood in the way of this undo"
            self.expect(before, before)
            return
        if undo_id is None:
            return
        touched = {path for record in chosen for path in record.touched}
        if expected is None:
            self.tree = observe(self.fs)
            self._check_harmless(before, chosen, touched, force)
            self._note(undo_id, before, touched)
            self._redo(before)
            return
        verbs, timed = set().union(*(record.verbs for record in chosen)), ()
        if verbs <= {"move", "delete"} and len(chosen) == 1 and before == chosen[0].after:
            timed = expected
        elif verbs <= {"write", "update", "append"}:
            timed = {p for p in before if p in expected and before[p].data != expected[p].data}
            expected = {path: timeless(item) for path, item in expected.items()}
        self.expect(expected, timed)
        self._note(undo_id, before, touched)

    def _redo(self, expected):
        if not self.store.folds:
            self.undo([0], False, None)
            return
        # A record keeps the spelling that it was given, which may not have been the store's.
        self.fs.undo(self.records[-1].id)
        self.tree, self.records = observe(self.fs), []
        self.same(*({fold(p): item for p, item in tree.items()} for tree in (self.tree, expected)))

    def _undone(self, records):
        """Return the tree without `records`, or `None` if later changes are mixed up with them."""
        tree, same = dict(self.tree), fold if self.store.folds else str
        for record in reversed(records):
            for path in map(same, differing(tree, record.after)):
                for mine in map(same, record.touched):
                    if paths.is_within(path, mine) or paths.is_within(mine, path):
                        return None
            tree = {path: item for path, item in tree.items() if path not in record.touched}
            tree |= {path: record.before[path] for path in record.touched & record.before.keys()}
        return tree

    def _check_harmless(self, before, records, touched, force):
        same = fold if self.store.folds else str
        named = set(map(same, touched))
        kept = {item.data for item in self.tree.values()}
        for path, item in before.items():
            if item.kind != "directory" and same(path) not in named:
                assert item in [i for p, i in self.tree.items() if same(p) == same(path)], path
            if item.kind == "file" and not force and item.data not in kept:
                # Only what the records themselves left, or appended, may go.
                left = {each.data for record in records for each in record.after.values()}
                assert item.data in left or any(item.data.startswith(each) for each in kept), path
        self._check_access()

    def _check_access(self):
        for path, item in self.tree.items():
            if item.kind == "file":
                access = self.store.access
                known = [i for data in access if data.startswith(item.data) for i in access[data]]
                assert any(_is_no_more_open(item, each) for each in known), (path, item)

    def commit(self, path):
        newest = self.revisions[-1][1] if self.revisions else {}
        if path and (path not in self.tree or not self._is_plain_path(path, newest)):
            return
        revision = self.fs.commit(paths=[path] if path else None)
        found = observe(self.fs.at(revision))
        self._same_revision(below(found, path), below(self.tree, path))
        self._same_revision(_apart(found, path), _apart(newest, path))
        self.revisions.append((revision.id, found))

    def _same_revision(self, found, expected):
        # A bucket's ACLs are in no revision.
        self.same(
            *({p: i._replace(visibility=None) for p, i in t.items()} for t in (found, expected))
        )

    def _is_plain_path(self, path, other):
        """Whether `path` is spelled alike, and below no file, here and in the tree `other`."""
        return all(Model(self.store, tree).make_way(path) for tree in (self.tree, other))

    def rollback(self, pick, path, fault):
        if pick >= len(self.revisions):
            return
        (name, target), before = self.revisions[-1 - pick], self.tree
        if path and (path not in target | before or not self._is_plain_path(path, target)):
            return
        known = self.fs.list_undo_records(limit=1)
        with suppress(*(Killed, StorageError) if fault else ()), self.store.failing(fault):
            self.fs.rollback(name, path=path)
        if fault:
            self.fs.recover()
            with suppress(NotFoundError):
                self.fs.rollback(name, path=path)
        self.tree = observe(self.fs)
        self._same_revision(below(self.tree, path), below(target, path))
        self.same(_apart(self.tree, path), _apart(before, path), before)
        for each, item in below(self.tree, path).items():
            old = before.get(each)
            if old and old.kind == item.kind == "file":
                assert item.visibility == old.visibility
                assert fault or old.data == item.data or item.time is None
            elif not fault and not self.store.folds:
                assert (item.time, item.visibility) == (target[each].time, None)
        newest = self.fs.list_revisions(limit=1)[0].id
        self.revisions.append((newest, observe(self.fs.at(newest))))
        if not fault and (records := self.fs.list_undo_records(limit=1)) != known:
            self._note(records[0].id, before)

    def mirror(self):
        self.copy = self.copy or Store(self.store.kind, self.store.place).fs
        mirror(self.fs, self.copy, delete=True, allow_empty=True)

        def compared(item):
            # A mirror does not compare owners, or copy a bucket's ACLs.
            extras = tuple(each for each in item.extras if each[0] not in ("owner", "group"))
            return item._replace(extras=extras, visibility=None, content_type=None)

        self.same(
            *({p: compared(i) for p, i in t.items()} for t in (observe(self.copy), self.tree))
        )
        assert mirror(self.fs, self.copy, delete=True, allow_empty=True) == []


def _apart(tree, top):
    return {
        p: i for p, i in tree.items() if not (paths.is_within(p, top) or paths.is_within(top, p))
    }


def _is_no_more_open(item, known):
    if known.kind != "file" or item.visibility not in (None, known.visibility):
        return False
    mode, limit = (item.mode or 0) & 0o077, known.mode or 0
    people = [{each for each in i.extras if each[0] in _ACCESS} for i in (item, known)]
    everyone = limit & (limit >> 3) & 0o7
    return not mode & ~(limit if people[0] == people[1] else everyone * 0o11)
