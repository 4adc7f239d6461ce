"""Audit events: one for each call, and one for what a host's own shell changed."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.policy import Policy
from vfs_actions.definition.results import Event
from vfs_actions.definition.runs import LedgerEntry

if TYPE_CHECKING:
    from vfs_core import Capture

logger = logging.getLogger("vfs_actions.audit")


def is_wanted(policy: Policy) -> bool:
    return policy.on_event is not None or logger.isEnabledFor(logging.INFO)


def report(
    policy: Policy,
    context: ActionContext,
    action: str,
    paths: Iterable[str],
    outcome: str,
    started: float,
    undo_id: str | None,
    request_id: str | None = None,
) -> None:
    """Log the `Event` of something that began at `started`, and pass it to `on_event`."""
    event = Event(
        tenant=context.tenant,
        actor=context.actor,
        run_id=context.run_id,
        action=action,
        paths=tuple(dict.fromkeys(paths)),
        outcome=outcome,
        duration=time.perf_counter() - started,
        undo_id=undo_id,
        request_id=request_id,
    )
    logger.info(
        "action=%r outcome=%s tenant=%r actor=%r paths=%r undo_id=%s duration=%.1fms",
        event.action,
        event.outcome,
        event.tenant,
        event.actor,
        list(event.paths),
        event.undo_id,
        event.duration * 1000,
        extra={"vfs_event": event},
    )
    if policy.on_event is not None:
        try:
            policy.on_event(event)
        except Exception:
            # Any change has already landed, so the caller must still get its result.
            logger.exception("on_event failed")


@contextmanager
def capturing(policy: Policy, context: ActionContext, label: str) -> Iterator[Capture]:
    fs = policy.views_of(context.resolve()).writable
    started = time.perf_counter()
    captured = fs.capture(label, actor=context.actor, group=context.undo_group)
    try:
        with captured:
            yield captured
    finally:
        if captured.undo_id:
            context._ledger.append(LedgerEntry(captured.undo_id, label, datetime.now(UTC), ()))
        if captured.changes:
            paths = (change.path for change in captured.changes)
            report(policy, context, label, paths, "ok", started, captured.undo_id or None)
