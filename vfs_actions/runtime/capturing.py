"""Making what a host's own shell changes a part of an agent's run."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.ledger import Landed
from vfs_actions.definition.policy import Policy
from vfs_actions.definition.results import Event
from vfs_actions.runtime import audit
from vfs_core import Capture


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
            audit.report(event, policy.on_event)
