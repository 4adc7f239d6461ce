"""Reporting each call's `Event` to the host's callback and to `logging`."""

from __future__ import annotations

import logging
from collections.abc import Callable

from vfs_actions.definition.results import Event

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
