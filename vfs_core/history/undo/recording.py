"""The life of a recording: claiming its key, sealing it, putting it back, recovering it."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress

from vfs_core._support.concurrency import attempts
from vfs_core.errors import AccessDeniedError, ConflictError, StorageError, VFSError
from vfs_core.history import clock, storage
from vfs_core.history.undo import expiry, keys, liveness, records, reversing
from vfs_core.history.undo.hiding import require_visible, summary
from vfs_core.history.undo.journal import Journal, seal
from vfs_core.history.undo.keys import AlreadyRecordedError, Claim
from vfs_core.history.undo.recorder import Recorder
from vfs_core.history.undo.records import Header, Record, UndoRecord
from vfs_core.history.undo.reversing import Link
from vfs_core.operations.apply import restore
from vfs_core.operations.files import readers
from vfs_core.views.stack import Stack

#: Long enough to outlast the lease of a holder that died on another machine.
_KEY_WAIT_SECONDS = 2 * liveness.LEASE_SECONDS


@contextmanager
def recording(
    stack: Stack,
    label: str,
    *,
    key: str | None = None,
    actor: str | None = None,
    group: str | None = None,
    part_of: str | None = None,
    max_bytes: int | None = None,
    key_purpose: str = "caller",
) -> Iterator[tuple[Stack, Journal]]:
    """Run a recording. Yield the stack whose changes are recorded, and its journal."""
    stack.writable_history()
    expiry.expire_when_due(stack)
    expires = clock.now() + stack.undo_ttl // clock.MICROSECOND
    key_name = key and keys.name_of(key, key_purpose)
    header = Header(label, actor, group, key_name, expires, liveness.this_process())
    journal, claim = _begin(stack, header, max_bytes)
    journal.part_of = part_of
    try:
        try:
            yield stack.viewed("recording", files=Recorder(journal), journal=journal), journal
            with journal.lock:
                journal.is_open = False
            _seal_as_done(journal)
        except BaseException as error:
            with journal.lock:
                journal.is_open = False
            _abort(stack, journal, claim, error)
            raise
    finally:
        liveness.ended(journal.id)


def _begin(stack: Stack, header: Header, max_bytes: int | None) -> tuple[Journal, Claim | None]:
    state, stale = stack.history(), None
    for _ in attempts(_KEY_WAIT_SECONDS):
        # A new journal per attempt, so that its id is later than any record that it waited for.
        journal = Journal(stack.files, state, header, max_bytes)
        liveness.started(journal.id, journal.beat)
        if header.key is None:
            return journal, None
        claim = None
        try:
            claim = keys.take(state, header.key, journal.id, header, stale)
        finally:
            if claim is None:
                liveness.ended(journal.id)
        if claim is not None:
            return journal, claim
        stale = _wait_for_key(stack, header.key)
    raise ConflictError("other recordings kept taking this key")


def _wait_for_key(stack: Stack, key: str) -> Claim | None:
    """Wait until `key` is free, and return the stale claim to replace, if there is one."""
    state = stack.history()
    for _ in attempts(_KEY_WAIT_SECONDS):
        if (claim := keys.read(state, key)) is None:
            return None
        holder = records.read(state, claim.record_id, claim.header)
        assert holder is not None
        if holder.outcome == "open":
            continue
        if holder.outcome == "put back" or holder.is_expired:
            return claim
        if holder.outcome == "done":
            require_visible(stack, holder)
            error = AlreadyRecordedError()
            error.record, error.result = summary(stack, holder), holder.result
            raise error
        if (overtaken := _recover(stack, holder)[1]) is None:
            continue
        if overtaken:
            reason = "an earlier try with this key was cut short, and may have changed this"
            raise ConflictError(reason, paths=overtaken)
        return claim
    raise ConflictError("another recording with this key is still running")


def _seal_as_done(journal: Journal) -> None:
    try:
        is_first = seal(journal.state, journal.record("done"))
    except VFSError:
        sealed = records.read_sealed(journal.state, journal.id)
        if sealed is None or sealed.outcome != "done":
            raise
    else:
        if not is_first:
            raise ConflictError("the recording was silent for so long that it was taken for dead")


def _abort(stack: Stack, journal: Journal, claim: Claim | None, error: BaseException) -> None:
    """Put back a failed recording. If that cannot be done, raise in place of `error`."""
    state = journal.state
    with _reporting_failure(error):
        # Without transitions there is nothing to put back, so do not touch a failing store.
        sealed = records.read_sealed(state, journal.id) if journal.transitions else None
        if sealed is not None and sealed.outcome == "done":
            return  # Its seal landed after all, so its changes must stay.
        stuck = _abort_after_takeover(stack, journal, sealed) if sealed else _put_back(journal)
    # The files are final. A failure from here on only leaves a record with nothing to undo.
    with suppress(VFSError):
        if stuck:
            seal(state, journal.record("interrupted"))
        elif sealed is None:
            if journal.written and seal(state, journal.record("put back")):
                storage.remove(state, journal.written)
            if claim is not None:
                keys.release(state, claim)
    if stuck:
        reason = "the recording failed, and someone else has since changed what it wrote"
        raise ConflictError(reason, paths=stuck) from error


@contextmanager
def _reporting_failure(error: BaseException) -> Iterator[None]:
    """Report a failed put-back as `StorageError`, the only error that means changes may remain.

    If `error` is an interrupt or an exit, raise it again with a note instead.
    """
    try:
        yield
    except VFSError as failure:
        reason = f"the change failed, and could not be put back ({failure}); recover() tries again"
        if isinstance(error, Exception):
            raise StorageError(reason, retryable=getattr(error, "retryable", False)) from error
        error.add_note(reason)
        raise error from None


def _abort_after_takeover(stack: Stack, journal: Journal, sealed: Record) -> Sequence[str]:
    """Put back a recording that another process presumed dead and sealed.

    The sealed transitions go through `_recover`, which runs only once: the other process may
    already have put them back and made the same changes again.
    """
    known = {each._replace(uncertain=True) for each in sealed.transitions}
    unknown = {
        n for n, each in journal.transitions.items() if each._replace(uncertain=True) not in known
    }
    return [*_put_back(journal, unknown), *(_recover(stack, sealed)[1] or ())]


def _put_back(journal: Journal, numbers: Container[int] | None = None) -> list[str]:
    """Reverse all transitions, or those in `numbers`. Return the paths that could not be."""
    mine = {n: each for n, each in journal.transitions.items() if numbers is None or n in numbers}
    for _ in attempts(5):
        links = (Link(journal.id, each) for each in mine.values())
        reversal = reversing.plan(journal.files, journal.state, links)
        try:
            restore(
                journal.files,
                reversal.steps,
                quota_exempt=True,
                workers=readers(journal.state),
                on_written=journal.restored.append,
            )
        except ConflictError:
            continue
        stuck = set(reversal.overtaken)
        for number, transition in mine.items():
            if transition.path not in stuck:
                journal.void(number)
        return sorted(stuck)
    return sorted({each.path for each in mine.values()})


@contextmanager
def joined(
    stack: Stack, label: str, *, actor: str | None = None, group: str | None = None
) -> Iterator[tuple[Stack, Journal]]:
    """Join the recording that `stack` is in, or start one. If the block raises, put it back."""
    journal = stack.journal
    if not isinstance(journal, Journal):
        with recording(stack, label, actor=actor, group=group) as own:
            yield own
        return
    stack.writable_history()
    with journal.section() as numbers:
        try:
            yield stack, journal
        except BaseException as error:
            with journal.lock, _reporting_failure(error):
                _put_back(journal, numbers)
            raise


def fenced(stack: Stack, record: Record) -> Record:
    """Seal an interrupted record so that its owner cannot finish it. Return what is sealed."""
    state = stack.history()
    return record if seal(state, record) else records.read_sealed(state, record.id) or record


def _recover(stack: Stack, record: Record) -> tuple[bool, Sequence[str] | None]:
    """Put back an interrupted record. Only one of any number of callers does the work.

    Return whether this call did it, and the paths that others had changed by then. The paths are
    `None` if the recording turned out to have ended by itself.
    """
    require_visible(stack, record)
    record = fenced(stack, record)
    if record.outcome != "interrupted":
        return False, None
    if not record.transitions:
        return False, []
    label, actor, group = record.header[:3]
    try:
        with recording(
            stack,
            f"recover: {label}",
            key=record.id,
            actor=actor,
            group=group,
            key_purpose="recover",
        ) as (tracked, journal):
            if any(
                each.undone
                for each in records.current(journal.state, group)
                if each.id == record.id
            ):
                return False, []
            links = (Link(record.id, each) for each in record.transitions)
            reversal = reversing.plan(stack.files, journal.state, links)
            journal.quota_exempt = True
            restore(
                tracked.files, reversal.steps, quota_exempt=True, workers=readers(journal.state)
            )
            journal.undoes.append(record.id)
            journal.result = reversal.overtaken
    except AlreadyRecordedError as done:
        return False, [path for path in done.result or () if isinstance(path, str)]
    return True, reversal.overtaken


def recover(stack: Stack) -> list[UndoRecord]:
    state = stack.writable_history()
    recovered = []
    for record in [e for e in records.current(state) if e.outcome != "done" and not e.undone]:
        with suppress(AccessDeniedError):
            if _recover(stack, record)[0]:
                recovered.append(summary(stack, record))
    return recovered
