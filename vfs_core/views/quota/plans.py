"""What a plan adds and frees, and how far its writes may overdraw a quota before its deletes.

A plan that deletes marks its writes `QuotaExempt`, as a put-back does, and a new directory has no
options at all. Only a put-back may pass the limit freely. To tell them apart, a quota remembers the
last plan that it admitted in the current context, which `in_parallel` passes on to its threads.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from itertools import islice

from vfs_core import paths
from vfs_core.views.protocol import Intent
from vfs_core.views.quota.amounts import NOTHING, Amount, total


class PlanTotals:
    """A list of intents, added up.

    Attributes:
        growth: What it adds, apart from `directories`, less all that it frees.
        overdraft: What its steps that have not landed yet will free.
        directories: The directories that it needs, and that may not exist.
        vacated: The directories that it removes entries from, and is not known to remove.
        is_put_back: Whether it restores what a failed change removed.
    """

    def __init__(self, intents: Sequence[Intent]) -> None:
        self.is_put_back = all(each.quota_exempt for each in intents if each.kind)
        self._frees: dict[str, Amount] = {}
        self._makers: dict[str, str] = {}
        growths, arriving = [], []
        for path, found, kind, size, *_ in intents:
            old, new = Amount.of_entry(found), Amount.of(kind, size)
            self._frees[path] = old.beyond(new)
            is_new = kind is not None and (found is None or found.kind != kind)
            if is_new:
                arriving.append(path)
            growths.append((NOTHING if is_new and kind == "directory" else new).minus(old))
        made = {each.path for each in intents if each.kind == "directory"}
        self.directories = paths.all_ancestors(arriving) | made.intersection(arriving)
        removed = [each for each in intents if each.kind is None]
        above = paths.all_ancestors(each.path for each in removed)
        self.vacated = above - self._frees.keys() - self.directories
        self.overdraft, self.growth = total(self._frees.values()), total(growths)
        self.removes(up for e in removed for up in islice(paths.ancestors(e.path), e.emptied))

    def removes(self, directories: Iterable[str]) -> None:
        """Credit it with those of `directories` that it vacates."""
        emptied = self.vacated.intersection(directories)
        self.vacated -= emptied
        freed = Amount(others=len(emptied))
        self.overdraft, self.growth = self.overdraft.plus(freed), self.growth.minus(freed)

    def __contains__(self, path: str) -> bool:
        return path in self._frees

    def made_by(self, path: str, missing: Iterable[str]) -> int:
        """Count the `missing` parents of `path`, less those that a parallel step has counted."""
        return sum(self._makers.setdefault(each, path) == path for each in missing)

    def landed(self, path: str) -> None:
        self.overdraft = self.overdraft.minus(self._frees.pop(path, NOTHING))


_admitted: ContextVar[weakref.WeakKeyDictionary[object, PlanTotals]] = ContextVar("plans")


def remember(quota: object, plan: PlanTotals) -> None:
    # A new mapping each time, as threads that copied this context have plans of their own.
    _admitted.set(weakref.WeakKeyDictionary({**_admitted.get({}), quota: plan}))


def plan_for(quota: object, path: str) -> PlanTotals | None:
    """Return the plan in which a change to `path` is a step that has not landed yet, if any."""
    plans = _admitted.get(None)
    plan = plans.get(quota) if plans else None
    return plan if plan is not None and path in plan else None
