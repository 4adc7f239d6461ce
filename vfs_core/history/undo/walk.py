"""One pass back through recorded edits, which works out what each path is to hold."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from vfs_core.history.undo.held import (
    Held,
    Merger,
    Overlap,
    Step,
    access_differs,
    before_at,
    can_merge,
    holds,
    is_directory,
    narrowed,
    node_of,
)
from vfs_core.history.undo.records import touched
from vfs_core.operations.content import content_id
from vfs_core.operations.edits import Edit, Node
from vfs_core.operations.merge import is_mergeable


class Walk:
    """One pass back through `steps`. Afterwards `held` is what each path is to hold."""

    def __init__(
        self,
        steps: Sequence[Step],
        live: dict[str, Held | None],
        putting_back: bool,
        is_implicit: Callable[[str], bool],
        reordered: Container[str] = (),
        forced: Container[str] = (),
        left_alone: Container[str] = (),
        merger: Merger | None = None,
    ) -> None:
        self.held = dict(live)
        self.conflicts: set[str] = set()
        self._putting_back = putting_back
        self._is_implicit = is_implicit
        self._merger = merger
        #: For a file that others have changed: what a record left there, and what they made of it.
        self._set_aside: dict[str, tuple[Held | None, Held | None]] = {}
        put_off: dict[str, list[Step]] = {}
        doubted: set[str] = set()
        explained: set[str] = set()
        for step in reversed(steps):
            edit = step.edit
            if edit.path in left_alone or edit.moved_from in left_alone:
                continue
            if edit.moved_from is not None:
                self._merge_in(edit.path)
                self._merge_in(edit.moved_from)
            if self._step_back(step):
                explained.update(touched(edit))
                self._retry(put_off.get(edit.moved_from or edit.path, []))
            elif edit.path in forced:
                self._force_back(step)
            elif merger and edit.path not in reordered and not edit.uncertain:
                self._merge_back(step)
            elif edit.path in reordered and edit.moved_from is None:
                put_off.setdefault(edit.path, []).append(step)
            elif not edit.uncertain:
                self._conflict(edit)
            elif all(holds(self.held[path], before_at(edit, path)) for path in touched(edit)):
                explained.update(touched(edit))
            elif edit.moved_from is None or self.held[edit.path] or not self.held[edit.moved_from]:
                doubted.add(edit.path)
        for path in list(self._set_aside):
            self._merge_in(path)
        for path, waiting in put_off.items():
            is_back = path in explained or any(holds(live[path], e.before) for e, _ in waiting)
            if not is_back or not all(edit.uncertain for edit, _ in waiting):
                self.conflicts.add(path)
            self._limit_access(path, steps)
        self.conflicts |= doubted - explained
        self.conflicts.update(
            path
            for path, held in self.held.items()
            if held is not None and held.node.kind == "file" and held.chunks is None
        )

    def _conflict(self, edit: Edit) -> None:
        is_taken = edit.moved_from and holds(self.held[edit.path], edit.after)
        self.conflicts.add(edit.moved_from if is_taken and edit.moved_from else edit.path)

    def _merge_back(self, step: Step) -> None:
        """Reverse an edit whose path others have changed since.

        The walk goes on from what the edit left, and their change is merged in afterwards. So a
        series of edits takes one merge, in which a line that was changed back is no conflict.
        """
        edit = step.edit
        self._merge_in(edit.path)
        theirs, left = self.held[edit.path], Held.left_by(step)
        is_file = theirs is not None and theirs.node.kind == "file"
        if theirs and is_file and edit.moved_from and self.held[edit.moved_from] is None:
            self.held[edit.moved_from], self.held[edit.path] = theirs, None
        elif theirs and is_file and edit.appended and not (edit.saved or edit.is_cut):
            # There is no copy of the rest of the file, but the appended text may still be its end.
            size, added = theirs.node.size - edit.appended.size, Held.saved(edit.appended, step)
            data = theirs.read() if can_merge(theirs) else b"\0"
            if is_mergeable(data) and data.endswith(added.read()):
                self.held[edit.path] = theirs.cut(size)
            else:
                self._conflict(edit)
        elif edit.moved_from is None and (theirs is None or is_file):
            if left and theirs and left.node.kind == "file":
                left = left.but(left.node._replace(attributes=theirs.node.attributes))
            self.held[edit.path], self._set_aside[edit.path] = left, (left, theirs)
            if not self._step_back(step):
                self._conflict(edit)
        else:
            self._conflict(edit)

    def _merge_in(self, path: str) -> None:
        if self._merger and (aside := self._set_aside.pop(path, None)):
            try:
                self.held[path] = self._merger.merged(*aside, self.held[path])
            except Overlap:
                self.held[path] = aside[1]
                self.conflicts.add(path)

    def _retry(self, waiting: list[Step]) -> None:
        while (step := next((each for each in waiting if self._step_back(each)), None)) is not None:
            waiting.remove(step)

    def _limit_access(self, path: str, steps: Sequence[Step]) -> None:
        """The order was inferred, so never grant more access than the path first had."""
        first = next(before_at(edit, path) for edit, _ in steps if path in touched(edit))
        held = self.held[path]
        if held and first and first.kind == held.node.kind and held.node.entry is None:
            self.held[path] = held.but(narrowed(held.node, first))

    def _step_back(self, step: Step) -> bool:
        """Reverse one edit, if its paths hold what it left."""
        self._drop_implicit_directory(step.edit)
        edit, held = step.edit, self.held[step.edit.path]
        now = node_of(held)
        if all(each is None or is_directory(each) for each in (now, edit.before, edit.after)):
            # Undoing a directory loses no data, whatever others have done, so it never conflicts.
            if edit.moved_from is None:
                self._restore(step)
            elif self.held[edit.moved_from] is None:
                self.held[edit.moved_from] = held or Held(edit.after or Node("directory"), None)
            if edit.moved_from is not None:
                self.held[edit.path] = None
            return True
        if edit.moved_from is not None:
            return self._move_back(step, edit.moved_from, held)
        if edit.appended is not None and edit.is_cut:
            if held is None or not holds(held, edit.after):
                return False
            self.held[edit.path] = held.extended(Held.saved(edit.appended, step))
            return True
        if edit.appended is not None:
            return self._cut_back(step, edit.appended, held)
        if is_there := holds(held, edit.after):
            self._restore(step)
        return is_there

    def _drop_implicit_directory(self, edit: Edit) -> None:
        """No edit says when such a directory appeared, but it was after a file left its path."""
        path = edit.moved_from or edit.path
        has_left = edit.moved_from is not None or edit.after is None
        if has_left and not is_directory(before_at(edit, path)):
            is_there = is_directory(node_of(self.held[path]))
            if is_there and self._is_implicit(path):
                self.held[path] = None

    def _restore(self, step: Step) -> None:
        (path, before, after, *_), held = step.edit, self.held[step.edit.path]
        if before and held and held.node.kind == before.kind and access_differs(held.node, after):
            # Someone has changed who can read it. Keep their restriction, and never make the old
            # bytes more readable than they were.
            before = narrowed(before, held.node)
        # Format 1 knows no S3 headers, so those that the file has now stay.
        if before and held and before.attributes.extras is None and before.mode is None:
            before = before.but(extras=held.node.attributes.extras)
        self.held[path] = before and Held.saved(before, step)

    def _move_back(self, step: Step, source: str, held: Held | None) -> bool:
        edit, at_source = step.edit, self.held[source]
        if held is None or edit.after is None or held.node.kind != edit.after.kind:
            return False
        if not holds(held, edit.after) and not (self._putting_back and at_source is None):
            return False
        if at_source is not None:
            # The file was copied and its original not yet deleted, if the two are the same.
            is_copy = holds(at_source, edit.after) and at_source.content() == held.content()
            if not (edit.uncertain and is_copy):
                return False
        elif edit.saved and access_differs(held.node, edit.after) and holds(held, edit.after):
            self.held[source] = Held.saved(narrowed(edit.after, held.node), step)
        else:
            self.held[source] = held
        self.held[edit.path] = None
        return True

    def _cut_back(self, step: Step, appended: Node, held: Held | None) -> bool:
        edit = step.edit
        if held is None or edit.before is None or held.node.kind != "file":
            return False
        added = held.node.size - edit.before.size
        if added != appended.size and not (edit.uncertain and 0 < added < appended.size):
            return False
        if edit.saved and added == appended.size and not holds(held, edit.after):
            return False
        if not self._has_appended(step, appended, held, added) and held.chunks is not None:
            return False
        if edit.saved and (held.chunks is None or access_differs(held.node, edit.after)):
            self._restore(step)
        else:
            self.held[edit.path] = held.cut(edit.before.size)
        return True

    def _has_appended(self, step: Step, appended: Node, held: Held, count: int) -> bool:
        """Whether the first `count` appended bytes are where the edit put them."""
        if held.chunks is None or step.edit.before is None:
            return False
        found = held.chunks(step.edit.before.size, count)
        if count == appended.size:
            return content_id(found) == appended.content
        return b"".join(step.objects.of(appended)).startswith(b"".join(found))

    def _force_back(self, step: Step) -> None:
        edit, held = step.edit, self.held[step.edit.path]
        if edit.moved_from is not None and edit.after is not None:
            self.held[edit.moved_from] = self._forced_source(step, edit.after, held)
            self.held[edit.path] = None
        elif held and edit.before and edit.appended and self._can_cut(step, edit.appended, held):
            self.held[edit.path] = held.cut(edit.before.size)
        else:
            self._restore(step)

    def _forced_source(self, step: Step, moved: Node, held: Held | None) -> Held:
        if held is None or held.node.kind != moved.kind:
            return Held.saved(moved, step)
        # A file that has only grown, as an open log does, goes back as it is.
        if not step.edit.saved or held.starts_with(moved):
            return held
        return Held.saved(narrowed(moved, held.node), step)

    def _can_cut(self, step: Step, appended: Node, held: Held) -> bool:
        """Whether the file is still the one that was appended to, with or without more after it."""
        after = step.edit.after
        if after is None or step.edit.is_cut or not (holds(held, after) or held.starts_with(after)):
            return False
        if step.edit.saved and access_differs(held.node, after):
            return False
        return self._has_appended(step, appended, held, appended.size)
