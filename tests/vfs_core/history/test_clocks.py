"""Order comes from cause, and one wrong reading of the clock destroys and poisons nothing."""

import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from vfs_core import AlreadyRecordedError, open_filesystem

YEAR = 365 * 86_400


@pytest.fixture
def clock_off_by(monkeypatch):
    @contextmanager
    def shifted(seconds):
        true = time.time_ns
        with monkeypatch.context() as patch:
            patch.setattr(time, "time_ns", lambda: true() + seconds * 10**9)
            patch.setattr(time, "time", lambda: true() / 1e9 + seconds)
            yield

    return shifted


def recorded(fs, path, **options):
    with fs.recording(path, **options) as tracked:
        tracked.append(path, "x")
    return tracked.undo_id


@pytest.mark.parametrize("off_by", [YEAR, -YEAR])
def test_a_wrong_clock_destroys_no_record_and_dates_no_later_revision(
    tmp_path, clock_off_by, off_by
):
    fs = open_filesystem(tmp_path, durable=False)
    ids = [recorded(fs, name) for name in "abc"]
    first = fs.commit()
    with clock_off_by(off_by):
        fs.list_undo_records()
        for name in "de":
            recorded(open_filesystem(tmp_path, durable=False), name)
        misdated = fs.commit()
    ids.append(recorded(fs, "f"))
    last = fs.commit()
    assert abs(last.timestamp - datetime.now(UTC)) < timedelta(hours=1)
    listed = [record.id for record in fs.list_undo_records()]
    assert [each for each in listed if each in ids] == ids[::-1] and listed[0] == ids[-1]
    assert fs.list_revisions() == [last, misdated, first]
    assert fs.list_revisions(before=last) == [misdated, first]
    assert fs.list_revisions(since=first.timestamp, until=last.timestamp) == [last, first]
    fs.undo(ids)


def test_replicas_whose_clocks_differ_agree_on_the_order(shared_store, clock_off_by):
    ahead, behind = (open_filesystem(shared_store[0], **shared_store[1]) for _ in range(2))
    ids, revisions = [], []
    for number in range(6):
        fs, off_by = (behind, 0) if number % 2 else (ahead, 5)
        with clock_off_by(off_by):
            ids.append(recorded(fs, str(number), key=str(number)))
            revisions.append(fs.commit())
    assert [record.id for record in ahead.list_undo_records()] == ids[::-1]
    assert [each.timestamp for each in revisions] == sorted(each.timestamp for each in revisions)
    with pytest.raises(AlreadyRecordedError) as done:
        recorded(ahead, "again", key="3")
    assert done.value.record.id == ids[3]


def test_records_still_expire_after_a_long_pause_and_a_misdated_one(tmp_path, clock_off_by):
    def newly_opened():
        return open_filesystem(tmp_path, durable=False)

    with clock_off_by(YEAR):
        recorded(newly_opened(), "misdated")
    old = recorded(newly_opened(), "old")
    with clock_off_by(30 * 86_400):
        for _ in range(10):
            recorded(newly_opened(), "new")
    # By the true clock it has not expired, so it would be listed if it were still there.
    assert old not in [record.id for record in newly_opened().list_undo_records()]


def test_records_stay_in_order_after_another_process_has_erased_the_history(tmp_path):
    one, other = (open_filesystem(tmp_path, durable=False) for _ in range(2))
    for _ in range(5):
        recorded(one, "old")
    other.delete_history()
    ids = [recorded(fs, "new") for fs in (other, one, other)]
    assert [record.id for record in one.list_undo_records()] == ids[::-1]
