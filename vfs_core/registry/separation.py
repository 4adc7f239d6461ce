"""Checking at load time that no tenant ids can make two locations overlap.

Each location is a list of names, some of which may contain the tenant id. Two overlap if some ids
make one list a prefix of the other. If that cannot be ruled out, the config is refused.
"""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, combinations, product
from typing import NamedTuple

from vfs_core.paths import SEPARATE_STATE_DIRECTORY
from vfs_core.registry.definitions import Config, Definition
from vfs_core.registry.settings import ID_CHARACTERS, SLOT
from vfs_core.registry.stores import Store

Names = tuple[str, ...]


class _Place(NamedTuple):
    store: Store
    names: Names
    #: Set for a history: the name of its filesystem, and where that keeps its files, if anywhere.
    history_of: tuple[str, Names | None] | None = None

    @property
    def is_template(self) -> bool:
        return any(SLOT in name for name in self.names)


def require_separate(config: Config) -> None:
    places: dict[object, _Place] = {}
    for definitions in (config.defaults, *config.overrides.values()):
        for name, definition in definitions.items():
            for place in _places(name, definition):
                # Count a location once, however many overrides inherit it.
                places.setdefault((place.store.setting.key, place.names), place)
    pairs = chain(_candidates(list(places.values())), _inherited_histories(config))
    for one, other in pairs:
        if problem := _problem(one, other):
            raise other.store.setting.error(problem.format(one.store.setting.key))


def _inherited_histories(config: Config) -> Iterator[tuple[_Place, _Place]]:
    """Yield pairs of equal histories, for each tenant with overrides.

    Two filesystems may share a history if they share a tree, but an override can move one tree.
    """
    for tenant, own in config.overrides.items():
        if any(isinstance(definition.history, Store) for definition in own.values()):
            every = config.of(tenant).items()
            kept = [place for each in every for place in _places(*each) if place.history_of]
            yield from ((a, b) for a, b in combinations(kept, 2) if a.names == b.names)


def _places(name: str, definition: Definition) -> Iterator[_Place]:
    store, history = definition.store, definition.history
    if store and store.scheme != "memory":
        yield _Place(store, _names(store))
    if isinstance(history, Store) and history.scheme != "memory":
        tree = _names(store) if store and store.scheme != "memory" else None
        yield _Place(history, (*_names(history), SEPARATE_STATE_DIRECTORY), (name, tree))


def _names(store: Store) -> Names:
    location = store.fill(store.location, store.owner)
    if store.scheme != "file":
        location = location.partition("://")[2]
    names = [name for name in location.split("/") if name not in ("", ".")]
    if store.scheme != "s3":
        names = [_folded(name) for name in names]
    if store.scheme not in ("file", "s3") and "@" in store.authority:
        names[0] = names[0].rpartition("@")[2]
    return store.service(), *names


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _candidates(places: list[_Place]) -> Iterator[tuple[_Place, _Place]]:
    """Yield the pairs that might overlap. Fixed places can be many, so they are found by prefix."""
    templates = [place for place in places if place.is_template]
    fixed = defaultdict(list)
    for place in places:
        if not place.is_template:
            fixed[place.names].append(place)
    yield from combinations(templates, 2)
    yield from product(templates, chain.from_iterable(fixed.values()))
    for names, alike in fixed.items():
        yield from combinations(alike, 2)
        for depth in range(1, len(names)):
            yield from product(fixed.get(names[:depth], ()), alike)


def _problem(one: _Place, other: _Place) -> str | None:
    """Return why the two places conflict, with `{}` for the key of `one`, or `None`."""
    pairs = list(zip(one.names, other.names, strict=False))
    if not all(_can_match(a, b) for a, b in pairs):
        return None
    if not _have_same_owner(one, other, pairs):
        return (
            "can overlap {} for some tenant id, and so give one tenant what is another's or "
            "shared; give each a parent folder or prefix of its own"
        )
    if (one.history_of is None) != (other.history_of is None):
        return "overlaps {}, but a history must lie outside every tree"
    if one.history_of and other.history_of:
        (name, tree), (other_name, other_tree) = one.history_of, other.history_of
        if name != other_name and (tree is None or tree != other_tree):
            return "overlaps {}, but two trees cannot share a history"
    return None


def _have_same_owner(one: _Place, other: _Place, pairs: list[tuple[str, str]]) -> bool:
    """Whether the two overlap only within a single tenant, or are both shared."""
    if not one.is_template:
        return one.store.owner == other.store.owner
    if other.is_template:
        return any(SLOT in a and a == b for a, b in pairs)
    owner = other.store.owner
    if owner is None:
        return False
    fold = str if one.store.scheme == "s3" else _folded
    return any(SLOT in a and fold(one.store.fill(a, owner)) == b for a, b in pairs)


def _can_match(a: str, b: str) -> bool:
    """Whether some tenant ids might make these two names equal. It errs towards `True`."""
    if SLOT not in a:
        a, b = b, a
    if SLOT not in a:
        return a == b
    head, *between, tail = a.split(SLOT)
    if SLOT not in b:
        middle = b[len(head) : len(b) - len(tail)]
        fits = b.startswith(head) and b.endswith(tail) and len(b) > len(head) + len(tail)
        is_id = ID_CHARACTERS.fullmatch(middle) and middle.strip(".") == middle
        return fits and bool(between or is_id)
    other_head, *_, other_tail = b.split(SLOT)
    return (head.startswith(other_head) or other_head.startswith(head)) and (
        tail.endswith(other_tail) or other_tail.endswith(tail)
    )
