"""Each view, as a function from one stack to another."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from vfs_core import paths
from vfs_core.adapter import Adapter, overlap
from vfs_core.errors import AccessDeniedError, ConfigError, UnsupportedError
from vfs_core.views.guard import Guard
from vfs_core.views.quota import Quota
from vfs_core.views.router import Route, Router
from vfs_core.views.rules import NO_RULES, Rule, Rules
from vfs_core.views.stack import Cache, Stack
from vfs_core.views.state import StateDirectory

DEFAULT_EXCLUDED = ("node_modules/", ".venv/", "__pycache__/")
#: Under a `history=` store, so that erasing history can never take anything else with it.
SEPARATE_STATE_DIRECTORY = "vfs-history"
SCOPES = "scopes"


def bare(
    adapter: Adapter,
    history: Adapter | bool,
    history_exclude: Iterable[str] | None,
    undo_ttl: timedelta,
    public_base_url: str | None,
) -> Stack:
    """The stack that every other is a view of."""
    files = adapter
    if public_base_url is not None:
        from vfs_core.views.public_urls import PublicUrls

        files = PublicUrls(files, public_base_url)
    if not adapter.supports("write"):
        files = Guard.refusing_changes(files, UnsupportedError)
    if history is True:
        can_hold = adapter.supports("conditional_write")
        state: Adapter | None = StateDirectory(adapter, paths.STATE_DIRECTORY) if can_hold else None
    else:
        state = _separate_state(files, history) if history else None
    excluded = _exclusions(DEFAULT_EXCLUDED if history_exclude is None else history_exclude)
    name = type(adapter).__name__.removesuffix("Adapter").lower()
    return Stack(files, state, Cache(), name, undo_ttl, excluded)


def _exclusions(lines: Iterable[str]) -> Rules:
    own = Rules.of(lines, folded=False)
    # Last, so that no `!` line brings it back.
    return Rules.of([*(own[0].patterns.lines if own else ()), ".git"], folded=False)


def _separate_state(files: Adapter, store: Adapter) -> Adapter:
    state = StateDirectory(store, SEPARATE_STATE_DIRECTORY)
    if overlap(files, "", state, ""):
        raise ConfigError("history= must lie outside the tree whose history it keeps")
    return state


def scoped(stack: Stack, directory: str) -> Stack:
    if not directory:
        return stack
    if stack.hidden.matches(directory, True):
        raise AccessDeniedError(path=directory)
    # Nested by name, so that a scope is the same however it was reached.
    home = "/".join(f"{SCOPES}/{_safe_name(name)}" for name in directory.split("/"))
    # Whoever scopes to an excluded directory wants what is in it recorded.
    if stack.excluded.matches(directory, True):
        excluded = Rules(Rule(rule.patterns) for rule in stack.excluded)
    else:
        excluded = stack.excluded.scoped(directory)
    return stack.viewed(
        "scoped",
        files=Router([Route("", stack.files, directory)]),
        state=stack.state and Router([Route("", stack.state, home)]),
        cache=Cache(),
        excluded=excluded,
        hidden=stack.hidden.scoped(directory),
        protected=stack.protected.scoped(directory),
        unknown=stack.unknown.scoped(directory),
        journal=None,
    )


def _safe_name(name: str) -> str:
    """A name that no store, however it folds case, confuses with another's."""
    import hashlib

    return hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def private(stack: Stack, name: str) -> Stack:
    files = Router([Route("", stack.history(), f"private/{_safe_name(name)}")])
    return Stack(files, None, Cache(), f"{stack.description}, private", stack.undo_ttl)


def read_only(stack: Stack) -> Stack:
    return stack.viewed(
        "read-only",
        files=Guard.refusing_changes(stack.files, AccessDeniedError),
        state=stack.state and Guard.refusing_changes(stack.state, AccessDeniedError),
        protected=Rules.of(["*"], folded=False),
    )


def restricted(stack: Stack, hide: Iterable[str], protect: Iterable[str]) -> Stack:
    hidden, protected = Rules.of(hide, folded=True), Rules.of(protect, folded=True)
    if not hidden and not protected:
        return stack
    return stack.viewed(
        "restricted",
        files=Guard(stack.files, hidden, protected),
        hidden=stack.hidden.plus(hidden),
        protected=stack.protected.plus(protected),
    )


def with_quota(
    stack: Stack, max_bytes: int | None, max_files: int | None, max_history_bytes: int | None
) -> Stack:
    files, state = stack.files, stack.state
    if max_bytes is not None or max_files is not None:
        files = Quota(files, max_bytes, max_files)
    if state is not None and max_history_bytes is not None:
        state = Quota(state, max_history_bytes, None, "history")
    return stack.viewed("with quota", files=files, state=state)


def mounted(members: Mapping[str, Stack], history: Adapter | None) -> Stack:
    files = Router(Route(point, member.files) for point, member in members.items())
    rules: dict[str, Any] = dict.fromkeys(("excluded", "hidden", "protected", "unknown"), NO_RULES)
    for point, member in members.items():
        covered = [other for other in members if other != point and paths.is_within(other, point)]
        for name in rules:
            rules[name] = rules[name].plus(getattr(member, name).mounted(point, covered))
    state = history and _separate_state(files, history)
    undo_ttl = max(member.undo_ttl for member in members.values())
    return Stack(files, state, Cache(), "mounts", undo_ttl, **rules)
