"""Choosing the part of a draft to apply or discard, so that both parts still make sense."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from vfs_core import paths
from vfs_core.adapter import Adapter
from vfs_core.draft.stage import Stage, Staged
from vfs_core.entries import kind_of
from vfs_core.errors import AccessDeniedError, ConfigError, NotFoundError
from vfs_core.operations.edits import Node
from vfs_core.views.rules import Rules


def visible(stage: Stage, hidden: Rules) -> set[str]:
    """Return the staged paths that a view can see. A wider view may have staged others."""
    if not hidden:
        return set(stage.staged)
    unseen = {path for path in stage.staged if is_matched(stage, path, hidden)}
    return stage.staged.keys() - unseen - {_source(stage, path) for path in unseen}


def is_matched(stage: Stage, path: str, rules: Rules) -> bool:
    staged = stage.staged[path]
    entries = filter(None, (stage.seen[path], staged and staged.entry, staged and staged.origin))
    return any(rules.matches(each.path, each.kind == "directory") for each in entries)


def choose(
    stage: Stage, base: Adapter, named: Sequence[str] | None, hidden: Rules, is_apply: bool
) -> set[str]:
    """Return the staged paths at or below `named`, and those that must go along with them.

    These are the other end of a move, and the directories above. A write or a delete is never
    added: if one would have to be, that is a `ConfigError`.
    """
    reachable = visible(stage, hidden)
    chosen = set(reachable) if named is None else set()
    for path in named or ():
        tops = {path, *stage.twins(path)}
        found = reachable & tops.union(*(stage.below(top, recursive=True) for top in tops))
        if path and not found:
            raise NotFoundError("the draft has no change there", path=path)
        chosen |= found
    if len(chosen) == len(stage.staged):
        return chosen
    _untie(stage, base, reachable)
    goals = {source: path for path in stage.staged if (source := _source(stage, path))}
    if not is_apply:
        # A new directory stays for what a wider view has put in it.
        chosen -= {
            path
            for path in paths.all_ancestors(stage.staged.keys() - reachable)
            if not stage.base_has_directory(path)
        }
    waiting = sorted(chosen)
    while waiting:
        path = waiting.pop()
        for other in _needed(stage, path, goals, is_apply):
            if other in stage.staged and other not in chosen:
                if other not in reachable:
                    raise AccessDeniedError("it depends on a hidden change", path=path)
                if not _is_implied(stage, other, goals):
                    raise ConfigError(f"the change to {path!r} needs that to {other!r}; name both")
                chosen.add(other)
                waiting.append(other)
    # `changes` lists a new or deleted directory only through what is in it.
    for path in sorted(reachable & paths.all_ancestors(chosen) - chosen, reverse=True):
        is_spent = stage.staged[path] is None if is_apply else stage.seen[path] is None
        if is_spent and chosen.issuperset(stage.below(path, recursive=False)):
            chosen.add(path)
    return chosen


def _source(stage: Stage, path: str) -> str | None:
    staged = stage.staged[path]
    return staged.origin.path if staged and staged.origin and staged.origin.path != path else None


def _untie(stage: Stage, base: Adapter, reachable: set[str]) -> None:
    """Turn each move of a directory, or of a file that was also changed, into an add and a delete.

    Either half can then be chosen alone. The result of applying both stays the same.
    """
    for path in reachable:
        staged = stage.staged[path]
        is_divisible = staged and (staged.content or staged.entry.kind == "directory")
        if staged and staged.origin and is_divisible and _source(stage, path):
            given = staged.attributes
            if given is None or given.extras is None:
                kept = Node.in_full(base, staged.origin).attributes
                given = kept if given is None else given._replace(extras=kept.extras)
            stage.put(path, Staged(staged.entry, given, staged.content))


def _needed(stage: Stage, path: str, goals: dict[str, str], is_apply: bool) -> Iterator[str]:
    """Yield the paths whose changes cannot be parted from that of `path`."""
    yield from filter(None, (_source(stage, path), goals.get(path), *stage.twins(path)))
    staged = stage.staged[path]
    before, after = kind_of(stage.seen[path]), staged and staged.entry.kind
    if before != after and (before if is_apply else after) == "directory":
        yield from stage.below(path, recursive=False)
    if is_apply and staged:
        yield from paths.ancestors(path)
    if not is_apply and stage.seen[path]:
        yield from stage.removed_directories.intersection(paths.ancestors(path))


def _is_implied(stage: Stage, path: str, goals: dict[str, str]) -> bool:
    """Whether the change of `path` is only one end of a move, or only concerns a directory."""
    staged, before = stage.staged[path], None if path in goals else kind_of(stage.seen[path])
    if staged is None:
        return before in (None, "directory")
    is_new = staged.content is not None or (staged.target and not staged.origin)
    return not is_new and before in (None, "directory", staged.entry.kind)
