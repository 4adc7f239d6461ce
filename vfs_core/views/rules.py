"""Gitignore lines that keep matching the same files when `scoped` or `mount` changes the paths."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from vfs_core import paths
from vfs_core.errors import ConfigError
from vfs_core.patterns import IgnoreRules, forgiving, name_filter


@lru_cache(maxsize=256)
def compiled(lines: tuple[str, ...], *, folded: bool) -> IgnoreRules:
    """Compile a program's own lines. `hide=["./key"]` must hide `key`, although git would not."""
    exact = IgnoreRules(lines, folded=folded)
    meant = tuple(
        "\n".join(map(forgiving, line.removeprefix("\ufeff").split("\n"))) for line in lines
    )
    return exact if meant == lines else IgnoreRules(meant, folded=folded)


class Rule(NamedTuple):
    """One list of gitignore lines, and the part of the tree where it applies."""

    patterns: IgnoreRules
    #: The path of `under`, relative to the root that the lines were written for.
    base: str = ""
    #: The directory within which the rule applies.
    under: str = ""
    #: Directories within `under` where it does not apply, because something else is mounted there.
    outside: tuple[str, ...] = ()

    def locate(self, path: str) -> str:
        """Return the path to match against the lines, or `""` where the rule does not apply."""
        if not (self.base or self.under or self.outside):
            return path
        if not paths.is_within(path, self.under):
            return ""
        # The parent directories of another mount are exempt too.
        if any(paths.is_within(path, o) or paths.is_within(o, path) for o in self.outside):
            return ""
        return paths.rebase(path, self.under, self.base)


class Rules(tuple[Rule, ...]):
    """Independent rules: a `!` line in one cannot cancel a match by another."""

    __slots__ = ()

    @classmethod
    def of(cls, lines: Iterable[str], *, folded: bool) -> Rules:
        if isinstance(lines, str | bytes) or not isinstance(lines, Iterable):
            raise ConfigError("give the patterns as a list of strings")
        listed = tuple(lines)
        if not all(isinstance(line, str) for line in listed):
            raise ConfigError("every pattern must be a str")
        return cls([Rule(compiled(listed, folded=folded))] if listed else [])

    def plus(self, *others: Rules) -> Rules:
        return Rules(dict.fromkeys(rule for rules in (self, *others) for rule in rules))

    def matches(self, path: str, is_directory: bool) -> bool:
        return any(rule.patterns.matches(rule.locate(path), is_directory) for rule in self)

    def mentions(self, path: str) -> bool:
        """Whether `path` might match, as either kind. A cheap test to run before `matches`."""
        for rule in self:
            # Mounting only adds a prefix, so without a `base` the path can be tested as it is.
            if rule.patterns.mentions(rule.locate(path) if rule.base else path):
                return True
        return False

    def suspects(self, listed: Sequence[str]) -> Sequence[str]:
        """Return those of `listed` that might match. Each distinct name is tested only once."""
        if any(rule.base for rule in self):
            return listed
        names = set("/".join(listed).split("/")) if self else ()
        odd = set(filter(self._name_filter(), names))
        return [path for path in listed if not odd.isdisjoint(path.split("/"))] if odd else []

    @lru_cache(maxsize=256)  # noqa: B019 (rules are small values)
    def _name_filter(self) -> Callable[[str], object]:
        return name_filter([rule.patterns for rule in self])

    @lru_cache(maxsize=256)  # noqa: B019
    def for_walk(self) -> Callable[[str, bool], bool]:
        """Return a faster `matches` for a top-down walk, which has already tested the parents."""
        may_match = self._name_filter()
        mount_parents = paths.all_ancestors(other for rule in self for other in rule.outside)

        def matches(path: str, is_directory: bool) -> bool:
            if mount_parents and paths.parent(path) in mount_parents:
                # The parent was exempt because it leads to a mount, so test it here.
                return self.matches(path, is_directory)
            if not may_match(path.rpartition("/")[2]):
                return False
            for rule in self:
                located, lines = rule.locate(path), rule.patterns
                if located and lines.mentions(located) and lines.verdict(located, is_directory):
                    return True
            return False

        return matches

    def scoped(self, root: str) -> Rules:
        """Return these rules for a view whose root is the directory `root`."""
        kept = []
        for patterns, base, under, outside in self:
            if any(paths.is_within(root, other) for other in outside):
                continue
            holes = tuple(paths.relative(o, root) for o in outside if paths.is_within(o, root))
            if paths.is_within(root, under):
                kept.append(Rule(patterns, paths.rebase(root, under, base), "", holes))
            elif paths.is_within(under, root):
                kept.append(Rule(patterns, base, paths.relative(under, root), holes))
        return Rules(kept)

    def mounted(self, point: str, covered: Sequence[str]) -> Rules:
        """Return these rules as mounted at `point`, except under the other mounts in `covered`."""
        return Rules(
            Rule(
                patterns,
                base,
                paths.join(point, under),
                (*covered, *(paths.join(point, other) for other in outside)),
            )
            for patterns, base, under, outside in self
        )


NO_RULES = Rules()
