"""Planning the steps that reverse recorded changes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from vfs_core import paths
from vfs_core._support.concurrency import in_parallel
from vfs_core.adapter import Adapter, Content, LinkMet, WriteOptions, find
from vfs_core.entries import Entry
from vfs_core.history.undo.records import saved_content
from vfs_core.history.undo.states import State, Transition, content_of, observe
from vfs_core.operations.apply import Step, Wanted, whole_if_small
from vfs_core.operations.files import readers


class Link(NamedTuple):
    """One transition in a path's chain of changes, with its record. Not a symbolic link."""

    record_id: str
    transition: Transition


class Reversal(NamedTuple):
    steps: list[Step]
    #: Paths that no longer hold what the records left.
    conflicts: list[str]
    #: The `conflicts` that already hold their content from before the first change.
    already_back: set[str]

    @property
    def overtaken(self) -> list[str]:
        """The conflicts where someone else may have built on a recorded change."""
        return [path for path in self.conflicts if path not in self.already_back]


def plan(store: Adapter, state: Adapter, links: Iterable[Link], force: bool = False) -> Reversal:
    """Plan how to reverse `links`, which come oldest first. `force` overwrites conflicts."""
    chains: dict[str, list[Link]] = {}
    for link in links:
        chains.setdefault(link.transition.path, []).append(link)
    parents = paths.all_ancestors(chains)
    reversal = Reversal([], [], set())
    observed = in_parallel(lambda path: observe(store, path), chains, readers(store))
    for (path, chain), (entry, now) in zip(chains.items(), observed, strict=True):
        is_implicit = _is_directory(now) and store.supports("implicit_directories", path)
        if is_implicit and path in parents and not any(map(_is_directory, _states(chain))):
            # An implicit directory is not recorded, and vanishes with the files below it.
            now = None
        trail = _trail_back(chain, now)
        if trail is None and force:
            trail = chain[::-1]
        if trail is None:
            reversal.conflicts.append(path)
            if content_of(now) == content_of(chain[0].transition.before):
                reversal.already_back.add(path)
        elif trail and (step := _step(state, entry, now, chain[0], trail, is_implicit)):
            reversal.steps.append(step)
    reversal.steps.extend(list(_lost_parents(store, reversal.steps)))
    return reversal


def _is_directory(state: State | None) -> bool:
    return state is not None and state.kind == "directory"


def _states(chain: Iterable[Link]) -> list[State | None]:
    return [each for _, link in chain for each in (link.before, link.after)]


def _trail_back(chain: Sequence[Link], now: State | None) -> Sequence[Link] | None:
    """Return the changes that led to `now`, newest first.

    Return `None` if they do not account for every change that landed, or the old bytes are unsaved.
    """
    states = _states(chain)
    if all(each is None or _is_directory(each) for each in (now, *states)):
        # Undoing a directory loses no data, whatever others have done to it, so it never conflicts.
        return chain[::-1]
    if content_of(now) not in map(content_of, states):
        return None
    trail = _in_order(chain, now)
    if trail is None:
        trail = _by_content(chain, now)
    earliest = trail[-1].transition.before if trail else None
    is_unsaved = earliest is not None and earliest.kind == "file" and earliest.saved is None
    return None if is_unsaved else trail


def _in_order(chain: Sequence[Link], now: State | None) -> list[Link] | None:
    trail = []
    for link in reversed(chain):
        if content_of(link.transition.after) == content_of(now):
            trail.append(link)
            now = link.transition.before
        elif not link.transition.uncertain:
            return None
    return trail


def _by_content(chain: Sequence[Link], now: State | None) -> list[Link] | None:
    """Order the changes by content, for concurrent records that may have landed out of order."""
    keeping: dict[object, list[Link]] = {}
    changing: dict[object, list[Link]] = {}
    for link in chain:
        before, after = content_of(link.transition.before), content_of(link.transition.after)
        (keeping if before == after else changing).setdefault(after, []).append(link)
    trail = []
    # Take changes that kept the content first, since they stop matching once it differs.
    while candidates := keeping.get(content_of(now)) or changing.get(content_of(now)):
        trail.append(candidates.pop())
        now = trail[-1].transition.before
    left_over = (link for links in (*keeping.values(), *changing.values()) for _, link in links)
    return trail if all(link.uncertain for link in left_over) else None


def _step(
    state: Adapter,
    entry: Entry | None,
    now: State | None,
    first: Link,
    trail: Sequence[Link],
    is_implicit: bool,
) -> Step | None:
    record_id, (path, before, _, _) = trail[-1]
    if before is None:
        return Step(path, entry, None) if entry else None
    wanted = before.with_access_of(_access_before(trail, now))
    if trail[-1] is not first and (original := first.transition.before):
        # The order was inferred, so never grant more access than the path first had.
        wanted = wanted.no_more_open_than(original) if original.kind == wanted.kind else wanted
    # Keep the step for an implicit directory, which may be about to vanish with its files.
    if now is not None and wanted.looks_like(now) and not is_implicit:
        return None

    def load() -> tuple[Content, WriteOptions]:
        options = WriteOptions(visibility=wanted.visibility, content_type=wanted.content_type)
        return whole_if_small(wanted.size, saved_content(state, record_id, before)), options

    return Step(
        path, entry, Wanted(wanted.kind, wanted.size, wanted.mode, load, target=wanted.content)
    )


def _access_before(trail: Sequence[Link], now: State | None) -> State | None:
    """Return a state with the mode and visibility to restore when `trail` is reversed.

    If someone else has changed them since, grant only the access allowed both then and now. That
    keeps their restriction, and never makes old bytes more readable than they were.
    """
    for _, (_, before, after, _) in trail:
        if before and now and now.kind == before.kind and now.access != (after and after.access):
            now = now.no_more_open_than(before)
        else:
            now = before
    return now


def _lost_parents(store: Adapter, steps: Sequence[Step]) -> Iterator[Step]:
    """Yield steps that re-create deleted parents as private, since their modes are unknown."""
    returning = (step.path for step in steps if step.found is None and step.wanted)
    for path in paths.all_ancestors(returning) - {step.path for step in steps}:
        try:
            if store.supports("modes", path) and find(store, path) is None:
                yield Step(path, None, Wanted("directory", mode=0o700))
        except LinkMet:
            continue
