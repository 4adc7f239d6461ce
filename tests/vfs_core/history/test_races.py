"""Several processes commit, record and prune at once."""

import multiprocessing

import pytest

from vfs_core import NotFoundError, open_filesystem

ROUNDS = 10
KEPT = 6


def _commit(fs, name):
    acknowledged = []
    for number in range(ROUNDS):
        # Contents come round again, so commits keep counting on objects that prunes want to drop.
        content = f"{name} {number % 3}".encode() * 200
        fs.write(name, content)
        revision = fs.commit(name)
        acknowledged.append((revision, name, content))
        try:
            assert fs.read_revision(name, revision) == content
        except NotFoundError:
            assert revision.timestamp < fs.list_revisions()[-1].timestamp
    return acknowledged


def _record(fs, name):
    for number in range(ROUNDS):
        with fs.recording(name, group=name) as tracked:
            tracked.append("log", f"{name} {number}\n")
    return []


def _prune(fs, name):
    for _ in range(ROUNDS):
        fs.prune(keep_last=KEPT)
        fs.verify()
    return []


def _work(url, options, job, name):
    return job(open_filesystem(url, **options), name)


def test_every_acknowledged_revision_that_was_not_pruned_reads_back(shared_store):
    jobs = [_commit, _commit, _commit, _record, _record, _prune, _prune]
    with multiprocessing.get_context("fork").Pool(len(jobs)) as pool:
        work = [(*shared_store, job, f"worker{number}") for number, job in enumerate(jobs)]
        acknowledged = [each for result in pool.starmap(_work, work, 1) for each in result]

    fs = open_filesystem(shared_store[0], **shared_store[1])
    fs.verify()
    kept = fs.list_revisions()
    assert len(kept) >= KEPT
    assert [each.parent for each in kept[:-1]] == [each.id for each in kept[1:]]
    for revision, name, content in acknowledged:
        if revision.timestamp >= kept[-1].timestamp:
            assert fs.read_revision(name, revision) == content
    assert len(set(fs.read_text("log").splitlines())) == 2 * ROUNDS
    fs.undo([record.id for record in fs.list_undo_records()])
    assert not fs.exists("log")


def test_a_reader_that_has_followed_a_prune_does_not_take_what_it_dropped_for_damage():
    fs = open_filesystem("memory://")
    fs.write_many({"kept": b"k" * 300_000, "dropped": "old"})
    past = fs.at(fs.commit())
    assert past.exists("dropped")
    fs.write("dropped", "new")
    fs.commit()
    fs.prune(keep_last=1)
    assert past.read("kept") == b"k" * 300_000
    with pytest.raises(NotFoundError):
        past.read("dropped")
