"""The life of a recording: claiming its key, sealing it, putting it back, recovering it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from vfs_core.concurrency import attempts
from vfs_core.errors import AccessDeniedError, ConflictError, VFSError
from vfs_core.history import clock, storage
from vfs_core.history.undo import expiry, keys, liveness, records, reversing
from vfs_core.history.undo.journal import Journal, seal
from vfs_core.history.undo.keys import AlreadyRecordedError, Claim
from vfs_core.history.undo.recorder import Recorder
from vfs_core.history.undo.records import Header, Record, UndoRecord
from vfs_core.history.undo.states import Transition
from vfs_core.operations.apply import apply
from vfs_core.operations.files import readers
from vfs_core.stack import Stack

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
    max_bytes: int | None = None,
    key_purpose: str = "caller",
) -> Iterator[tuple[Stack, Journal]]:
    """The stack whose changes are recorded, and its journal."""
    stack.writable_history()
    expiry.expire_when_due(stack)
    expires = clock.now() + stack.undo_ttl // clock.MICROSECOND
    key_name = key and keys.name_of(key, key_purpose)
    header = Header(label, actor, group, key_name, expires, liveness.this_process())
    journal, claim = _begin(stack, header, max_bytes)
    try:
        try:
            yield stack.viewed("recording", files=Recorder(journal), journal=journal), journal
            with journal.lock:
                journal.is_open = False
            _seal_as_done(journal)
        except BaseException as error:
            with journal.lock:
                journal.is_open = False
            if stuck := _abort(stack, journal, claim):
                reason = "the recording failed, and someone else has since changed what it wrote"
                raise ConflictError(reason, paths=stuck) from error
            raise
    finally:
        liveness.ended(journal.id)


def _begin(stack: Stack, header: Header, max_bytes: int | None) -> tuple[Journal, Claim | None]:
    state, stale = stack.history(), None
    for _ in attempts(_KEY_WAIT_SECONDS):
        # New at each try, so that its id is later than that of any record it waited for.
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
    """Return, with the claim to replace if there is one, once the key is free."""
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


def _abort(stack: Stack, journal: Journal, claim: Claim | None) -> Sequence[str]:
    """Put back a failed recording, and return the paths that others have changed since.

    If the store fails again, the record is left unsealed for `recover`.
    """
    state, stuck = journal.state, []
    with suppress(VFSError):
        sealed = records.read_sealed(state, journal.id) if journal.written else None
        if sealed is not None and sealed.outcome == "done":
            return []  # Its seal landed after all, so its changes must stay.
        if sealed is not None:
            return _abort_after_takeover(stack, journal, sealed)
        stuck = _put_back(journal, 0)
        if stuck:
            seal(state, journal.record("interrupted"))
            return stuck
        if journal.written and seal(state, journal.record("put back")):
            storage.remove(state, journal.written)
        if claim is not None:
            keys.release(state, claim)
    return stuck


def _abort_after_takeover(stack: Stack, journal: Journal, sealed: Record) -> Sequence[str]:
    """What the other side knew of is put back only once: it may since have done the same again."""
    known = {transition[:3] for transition in sealed.transitions}
    for number, transition in list(journal.transitions.items()):
        if transition[:3] in known:
            journal.void(number)
    return [*_put_back(journal, 0), *(_recover(stack, sealed)[1] or ())]


def _put_back(journal: Journal, first: int) -> list[str]:
    """Take back the transitions from number `first` on, and return the paths that cannot be."""
    for _ in attempts(5):
        mine = {number: each for number, each in journal.transitions.items() if number >= first}
        reversal = reversing.plan(
            journal.files, journal.state, ((journal.id, t) for t in mine.values())
        )
        try:
            apply(journal.files, reversal.steps, over_quota=True, workers=readers(journal.state))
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
    """The recording that `stack` is already part of, or a new one. All or nothing either way."""
    journal = stack.journal
    if not isinstance(journal, Journal):
        with recording(stack, label, actor=actor, group=group) as own:
            yield own
        return
    stack.writable_history()
    with journal.lock:
        first = journal.next_number
        try:
            yield stack, journal
        except BaseException:
            with suppress(VFSError):
                _put_back(journal, first)
            raise


def summary(stack: Stack, record: Record) -> UndoRecord:
    return record.summary(each.path for each in record.transitions if not is_hidden(stack, each))


def is_hidden(stack: Stack, transition: Transition) -> bool:
    path, states = transition.path, (transition.before, transition.after)
    return stack.hidden.mentions(path) and any(
        stack.hidden.matches(path, each.kind == "directory") for each in states if each
    )


def require_visible(stack: Stack, record: Record) -> None:
    if any(is_hidden(stack, each) for each in record.transitions):
        raise AccessDeniedError("the record changed something that this view cannot reach")


def fenced(stack: Stack, record: Record) -> Record:
    """An interrupted record, sealed so that its owner cannot finish it should it wake."""
    state = stack.history()
    return record if seal(state, record) else records.read_sealed(state, record.id) or record


def _recover(stack: Stack, record: Record) -> tuple[bool, Sequence[str] | None]:
    """Put back an interrupted record, once however many try.

    Returns whether this call did it, and the paths that others had changed by then; `None` for
    those if the record turned out to have ended by itself.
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
            if record.id in _undone(records.current(journal.state, group)):
                return False, []
            links = ((record.id, each) for each in record.transitions)
            reversal = reversing.plan(stack.files, journal.state, links)
            apply(tracked.files, reversal.steps, over_quota=True, workers=readers(journal.state))
            journal.undoes.append(record.id)
            journal.result = reversal.overtaken
    except AlreadyRecordedError as done:
        return False, [path for path in done.result or () if isinstance(path, str)]
    return True, reversal.overtaken


def _undone(newest_first: Iterable[Record]) -> set[str]:
    """The records that have been taken back, by an undo that still stands."""
    undone: set[str] = set()
    for record in newest_first:
        if record.id not in undone:
            undone.update(record.undoes)
    return undone


def recover(stack: Stack) -> list[UndoRecord]:
    state = stack.writable_history()
    recovered = []
    found = [each for each in records.current(state) if each.outcome != "done" or each.undoes]
    undone = _undone(found)
    for record in found:
        if record.outcome == "done" or record.id in undone:
            continue
        with suppress(AccessDeniedError):
            if _recover(stack, record)[0]:
                recovered.append(summary(stack, record))
    return recovered
