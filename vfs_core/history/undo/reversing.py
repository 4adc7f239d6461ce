"""Working out the steps that take recorded changes back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vfs_core import paths
from vfs_core.adapter import Adapter, Content, WriteOptions
from vfs_core.concurrency import in_parallel
from vfs_core.entries import Entry
from vfs_core.history.undo.records import saved_content
from vfs_core.history.undo.states import DIRECTORY, State, Transition, observe, same_content
from vfs_core.operations.apply import SMALL_FILE, Step, Wanted
from vfs_core.operations.files import readers

#: A transition, with the id of the record that holds it.
Link = tuple[str, Transition]


class Reversal(NamedTuple):
    steps: list[Step]
    #: Paths that no longer hold what the records left.
    conflicts: list[str]
    #: Those of `conflicts` that hold what they did before the first change.
    already_back: set[str]

    @property
    def overtaken(self) -> list[str]:
        """Paths where someone else has built on a change, or may have."""
        return [path for path in self.conflicts if path not in self.already_back]


def plan(store: Adapter, state: Adapter, links: Iterable[Link], force: bool = False) -> Reversal:
    """Take back `links`, which come oldest first."""
    chains: dict[str, list[Link]] = {}
    for link in links:
        chains.setdefault(link[1].path, []).append(link)
    parents = paths.all_ancestors(chains)
    reversal = Reversal([], [], set())
    observed = in_parallel(lambda path: observe(store, path), chains, readers(store))
    for (path, chain), (entry, now) in zip(chains.items(), observed, strict=True):
        states = [each for _, link in chain for each in (link.before, link.after)]
        if (
            now == DIRECTORY
            and path in parents
            and not any(s and s.kind == "directory" for s in states)
        ):
            # Made, unrecorded, by the files written below it; it goes when they do.
            now = None if store.supports("implicit_directories", path) else now
        earliest, is_whole = _walk_back(chain, now)
        is_known = any(same_content(now, each) for each in states)
        if all(each is None or each.kind == "directory" for each in (now, *states)):
            # Others may fill, empty or remake a directory without losing anything by its undo.
            earliest, is_whole, is_known = chain[0], True, True
        if not (is_whole and is_known):
            if not force:
                reversal.conflicts.append(path)
                if same_content(now, chain[0][1].before):
                    reversal.already_back.add(path)
                continue
            earliest = chain[0]
        if earliest is not None:
            sets_access = any(link.sets_access and link.after for _, link in chain)
            was_removed = any(link.after is None for _, link in chain)
            if now is None or now.kind != "directory":
                sets_access = sets_access or was_removed
            reversal.steps.extend(_step(state, path, entry, now, earliest, sets_access))
    return reversal


def _walk_back(chain: Sequence[Link], now: State | None) -> tuple[Link | None, bool]:
    """The earliest change that leads to `now`, and whether every change that landed does.

    It goes by content, since records that ran at once need not have landed in the order they began.
    """
    by_result: dict[object, list[Link]] = {}
    for link in chain:
        after = link[1].after
        by_result.setdefault(after and after[:2], []).append(link)
    earliest = None
    while candidates := by_result.get(now and now[:2]):
        # A change that left the content as it was must be taken before the content moves on.
        still = [each for each in candidates if same_content(each[1].before, now)]
        earliest = (still or candidates)[-1]
        candidates.remove(earliest)
        now = earliest[1].before
    return earliest, all(link.uncertain for rest in by_result.values() for _, link in rest)


def _step(
    state: Adapter,
    path: str,
    entry: Entry | None,
    now: State | None,
    earliest: Link,
    sets_access: bool,
) -> Iterable[Step]:
    name, before = earliest[0], earliest[1].before
    if before is None:
        return [Step(path, entry, None)] if entry else []
    if same_content(now, before) and not (sets_access and before.kind != "symlink"):
        return []
    # Unless the record changed it, the mode stays as someone may since have set it.
    keeps_mode = now is not None and now.kind == before.kind and not sets_access

    def load() -> tuple[Content, WriteOptions]:
        chunks = saved_content(state, name, before)
        options = WriteOptions(visibility=before.visibility, content_type=before.content_type)
        return b"".join(chunks) if before.size <= SMALL_FILE else chunks, options

    mode = None if keeps_mode else before.mode
    return [Step(path, entry, Wanted(before.kind, before.size, mode, load, target=before.content))]
