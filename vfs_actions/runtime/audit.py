"""Audit events: one for each call, and one for what a host's own shell changed."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.policy import Policy
from vfs_actions.definition.results import Event
from vfs_actions.definition.runs import Landed

if TYPE_CHECKING:
    from vfs_core import Capture

logger = logging.getLogger("vfs_actions.audit")


def is_wanted(on_event: Callable[[Event], object] | None) -> bool:
    return on_event is not None or logger.isEnabledFor(logging.INFO)


def report(event: Event, on_event: Callable[[Event], object] | None) -> None:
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
    if on_event is not None:
        try:
            on_event(event)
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
            context._ledger.append(Landed(captured.undo_id, label, datetime.now(UTC), ()))
        if captured.changes:
            event = Event(
                tenant=context.tenant,
                actor=context.actor,
                run_id=context.run_id,
                action=label,
                paths=tuple(dict.fromkeys(change.path for change in captured.changes)),
                outcome="ok",
                duration=time.perf_counter() - started,
                undo_id=captured.undo_id or None,
                request_id=None,
            )
            report(event, policy.on_event)
