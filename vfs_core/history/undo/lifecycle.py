"""The life of a recording: claiming its key, sealing it, putting it back, recovering it."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress

from vfs_core._support.concurrency import attempts
from vfs_core.adapter import Adapter
from vfs_core.errors import AccessDeniedError, ConflictError, CorruptError, StorageError, VFSError
from vfs_core.history import clock
from vfs_core.history.undo import expiry, keys, liveness, planner, records
from vfs_core.history.undo.journal import Journal
from vfs_core.history.undo.keys import AlreadyRecordedError, Claim
from vfs_core.history.undo.log import UndoLog
from vfs_core.history.undo.recorder import Recorder
from vfs_core.history.undo.records import NUMBER_LENGTH, Header, Record, UndoRecord
from vfs_core.operations.apply import restore
from vfs_core.operations.edits import Edit
from vfs_core.operations.files import readers
from vfs_core.operations.landing import ApplyOptions
from vfs_core.views.tree import Tree

#: Long enough to outlast the lease of a holder that died on another machine.
_KEY_WAIT_SECONDS = 2 * liveness.LEASE_SECONDS


@contextmanager
def recording(
    tree: Tree,
    log: UndoLog,
    label: str,
    *,
    key: str | None = None,
    actor: str | None = None,
    group: str | None = None,
    part_of: str | None = None,
    max_bytes: int | None = None,
    key_purpose: str = "caller",
) -> Iterator[tuple[Adapter, Journal]]:
    """Run a recording. Yield the view whose changes are recorded, and its journal."""
    expiry.expire_when_due(log)
    now, key_name = clock.now(), key and keys.name_of(key, key_purpose)
    expires = now + log.ttl // clock.MICROSECOND
    header = Header(label, actor, group, key_name, expires, liveness.this_process(), now)
    journal = _begin(tree, log, header, max_bytes)
    journal.part_of = part_of
    try:
        try:
            yield Recorder(journal), journal
            with journal.lock:
                journal.is_open = False
            _seal_as_done(journal)
        except BaseException as error:
            with journal.lock:
                journal.is_open = False
            _abort(tree, journal, error)
            raise
    finally:
        journal.on_failure.clear()
        liveness.ended(journal.token)
        while journal.on_end:
            journal.on_end.pop()()


def _begin(tree: Tree, log: UndoLog, header: Header, max_bytes: int | None) -> Journal:
    stale = None
    for _ in attempts(_KEY_WAIT_SECONDS):
        journal = Journal(tree.files, log, header, max_bytes)
        liveness.started(journal.token, journal.beat)
        if header.key is None:
            return journal
        try:
            journal.claim = keys.take(log.state, journal.planned_id, header, stale)
        finally:
            if journal.claim is None:
                liveness.ended(journal.token)
        if journal.claim is not None:
            return journal
        stale = _wait_for_key(tree, log, header.key)
        header = header._replace(began=clock.now())
    raise ConflictError("other recordings kept taking this key")


def _wait_for_key(tree: Tree, log: UndoLog, key: str) -> Claim | None:
    """Wait until `key` is free, and return the stale claim to replace, if there is one."""
    for _ in attempts(_KEY_WAIT_SECONDS):
        if (claim := keys.read(log.state, key)) is None:
            return None
        if claim.header.expires <= clock.now() and not _is_running(log, claim):
            return claim
        if (holder := log.read(claim.record_id)) is None:
            # The holder has changed nothing so far. If it is dead, make sure that it never will.
            if not _is_running(log, claim) and _cannot_begin(log, claim):
                return claim
            continue
        if holder.outcome == "open":
            continue
        if holder.outcome == "put back" or holder.is_expired:
            return claim
        if holder.outcome == "done":
            holder.require_visible(tree.hidden)
            error = AlreadyRecordedError()
            error.record, error.result = holder.summary(tree.hidden), holder.result
            raise error
        if (overtaken := _recover(tree, log, holder)[1]) is None:
            continue
        if overtaken:
            reason = "an earlier try with this key was cut short, and may have changed this"
            raise ConflictError(reason, paths=overtaken)
        return claim
    raise ConflictError("another recording with this key is still running")


def _is_running(log: UndoLog, claim: Claim) -> bool:
    last_heard = max(claim.written, log.files_of(claim.record_id).last_written)
    return liveness.is_running(claim.record_id[NUMBER_LENGTH:], claim.header.owner, last_heard)


def _cannot_begin(log: UndoLog, claim: Claim) -> bool:
    if not records.number_of(claim.record_id):
        return log.seal(Record(claim.record_id, claim.header, "put back"))
    return log.spend_number(claim.record_id) or log.read(claim.record_id) is None


def _seal_as_done(journal: Journal) -> None:
    name = journal.id
    try:
        is_first = journal.seal_as_done()
    except VFSError:
        sealed = journal.log.read_sealed(name)
        if sealed is None or sealed.outcome != "done":
            raise
    else:
        if not is_first:
            raise ConflictError("the recording was silent for so long that it was taken for dead")


def _abort(tree: Tree, journal: Journal, error: BaseException) -> None:
    """Put back a failed recording. If that cannot be done, raise in place of `error`."""
    log, is_done = journal.log, False
    try:
        with _reporting_failure(error):
            # Without edits there is nothing to put back, so do not touch a failing store.
            sealed = log.read_sealed(journal.id) if journal.edits or journal.may_be_done else None
            if is_done := sealed is not None and sealed.outcome == "done":
                return  # Its seal landed after all, so its changes must stay.
            stuck = _abort_after_takeover(tree, journal, sealed) if sealed else put_back(journal)
    finally:
        for callback in () if is_done else reversed(journal.on_failure):
            callback()
    # The files are final. A failure from here on only leaves a record with nothing to undo.
    with suppress(VFSError):
        if stuck:
            log.seal(journal.record("interrupted"))
        elif sealed is None:
            # Discard first: other records borrow from the parts of a sealed one.
            if journal.written:
                journal.discard_parts()
                log.seal(journal.record("put back"))
            if journal.claim is not None:
                keys.release(log.state, journal.claim)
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


def _abort_after_takeover(tree: Tree, journal: Journal, sealed: Record) -> Sequence[str]:
    """Put back a recording that another process presumed dead and sealed.

    The sealed edits go through `_recover`, which runs only once: the other process may already have
    put them back and made the same changes again.
    """

    def gist(edit: Edit) -> object:
        return edit.path, edit.moved_from, *(node and node[:3] for node in edit[1:3])

    known = set(map(gist, sealed.edits))
    unknown = {number for number, edit in journal.edits.items() if gist(edit) not in known}
    return [
        *put_back(journal, unknown, is_sealed=True),
        *(_recover(tree, journal.log, sealed)[1] or ()),
    ]


@contextmanager
def joined(
    tree: Tree,
    log: UndoLog,
    journal: Journal | None,
    label: str,
    *,
    actor: str | None = None,
    group: str | None = None,
) -> Iterator[tuple[Adapter, Journal]]:
    """Join the recording that `tree` is in, or start one. If the block raises, put it back."""
    if journal is None:
        with recording(tree, log, label, actor=actor, group=group) as own:
            yield own
        return
    with journal.section() as numbers:
        try:
            yield tree.files, journal
        except BaseException as error:
            with journal.lock, _reporting_failure(error):
                put_back(journal, numbers)
            raise


def _recover(tree: Tree, log: UndoLog, record: Record) -> tuple[bool, Sequence[str] | None]:
    """Put back an interrupted record. Only one of any number of callers does the work.

    Return whether this call did it, and the paths that others had changed by then. The paths are
    `None` if the recording turned out to have ended by itself.
    """
    record.require_visible(tree.hidden)
    record = log.fenced(record)
    if record.outcome != "interrupted":
        return False, None
    if not record.edits:
        return False, []
    label, actor, group = record.header[:3]
    try:
        with recording(
            tree,
            log,
            f"recover: {label}",
            key=record.id,
            actor=actor,
            group=group,
            key_purpose="recover",
        ) as (tracked, journal):
            now = next((each for each in log.current(group) if each.id == record.id), record)
            if now.undone:
                return False, []
            left = record._replace(edits=now.left or record.edits)
            reversal = planner.plan(tree.files, log, [left], putting_back=True)
            journal.quota_exempt = True
            options = ApplyOptions(quota_exempt=True, workers=readers(log.state))
            restore(tracked, reversal.edits, options)
            journal.undoes[record.id] = None
            journal.result = reversal.overtaken
    except AlreadyRecordedError as done:
        return False, [path for path in done.result or () if isinstance(path, str)]
    return True, reversal.overtaken


def recover_one(tree: Tree, log: UndoLog, record: Record) -> bool:
    """See that an interrupted record is put back. Return false if it has ended by itself."""
    return _recover(tree, log, record)[1] is not None


def recover(tree: Tree, log: UndoLog) -> list[UndoRecord]:
    recovered = []
    for record in [each for each in log.interrupted() if not each.undone]:
        with suppress(AccessDeniedError, CorruptError):
            if _recover(tree, log, record)[0]:
                recovered.append(record.summary(tree.hidden))
    return recovered


def put_back(
    journal: Journal, numbers: Container[int] | None = None, *, is_sealed: bool = False
) -> list[str]:
    """Reverse all edits, or those in `numbers`. Return the paths that could not be.

    Renames are reversed by the shortest way, through states that the recording never saw. So they
    are recorded too, for `recover` to follow, unless the record cannot be added to.
    """
    with journal.lock:
        others = {n for n in journal.edits if numbers is not None and n not in numbers}
        may_record, is_partly_done = not is_sealed, False
        for _ in attempts(5):
            mine = {n: edit for n, edit in journal.edits.items() if n not in others}
            edits = [e._replace(uncertain=True) if is_partly_done else e for e in mine.values()]
            record = journal.record("interrupted")._replace(edits=edits)
            reversal = planner.plan(journal.files, journal.log, [record], putting_back=True)
            is_recorded = may_record and any(edit.moved_from for edit in edits)
            # Other threads could not record anything, as this one holds the lock.
            workers = 1 if is_recorded else readers(journal.log.state)
            options = ApplyOptions(quota_exempt=True, workers=workers)
            try:
                with _store(journal, is_recorded) as store:
                    restore(store, reversal.edits, options)
            except ConflictError:
                is_partly_done = True
            except VFSError:
                if not is_recorded:
                    raise
                # The history may be what has failed, as on a full disk.
                may_record, is_partly_done = False, True
            else:
                _forget(journal, others, reversal.overtaken, edits)
                return reversal.overtaken
    return sorted({edit.path for edit in edits})


@contextmanager
def _store(journal: Journal, is_recorded: bool) -> Iterator[Adapter]:
    """Yield the tree. The caller holds the lock, so nobody else sees the journal reopened."""
    was = journal.is_open, journal.quota_exempt
    journal.is_open = journal.quota_exempt = True
    try:
        yield Recorder(journal) if is_recorded else journal.files
    finally:
        journal.is_open, journal.quota_exempt = was


def _forget(
    journal: Journal, others: set[int], stuck: Sequence[str], edits: Sequence[Edit]
) -> None:
    """Void the edits that have been reversed, and those that reversed them."""
    kept = planner.with_moves(stuck, edits)
    for number, edit in list(journal.edits.items()):
        if number not in others and kept.isdisjoint(records.touched(edit)):
            journal.void(number)
