"""Six processes at once on one store, on disk and on two real S3 servers."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from vfs_core import AlreadyExistsError, ConflictError, NotFoundError, open_filesystem

PROCESSES = 6


@pytest.fixture(scope="module")
def race():
    """Runs `work(fs, number, ...)` in six processes that start together, and gives the results."""
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(PROCESSES)
    with ProcessPoolExecutor(PROCESSES, context, keep_barrier, (barrier,)) as pool:

        def run(work, fs, *arguments):
            runs = [pool.submit(at_the_signal, work, fs, n, *arguments) for n in range(PROCESSES)]
            return [each.result() for each in runs]

        yield run


def keep_barrier(barrier):
    global start
    start = barrier


def at_the_signal(work, fs, *arguments):
    fs.exists("connect first")
    start.wait(60)
    return work(fs, *arguments)


@pytest.fixture(params=["local", "minio", "seaweedfs"])
def kind(request):
    return request.param


@pytest.fixture
def fs(kind, new_store):
    url, options = new_store(kind)
    with open_filesystem(url, **options) as opened:
        yield opened


@pytest.fixture
def rounds(kind):
    # SeaweedFS makes the loser of each race for a key wait for a second.
    return {"local": 50, "minio": 8, "seaweedfs": 2}[kind]


def count(fs, number, rounds):
    for _ in range(rounds):
        fs.update("new/counter", lambda old: b"%04d" % (int(old) + 1), default=b"0")


def test_a_counter_loses_no_update(race, fs, rounds):
    race(count, fs, rounds)
    assert int(fs.read("new/counter")) == PROCESSES * rounds


def log(fs, number, rounds):
    for line in range(rounds):
        fs.append("log", f"{number} {line}\n")


def test_every_append_lands_once_and_in_order(race, fs, rounds):
    race(log, fs, rounds)
    lines = [tuple(map(int, line.split())) for line in fs.read_text("log").splitlines()]
    by_writer = sorted(lines, key=lambda line: line[0])
    assert by_writer == [(number, line) for number in range(PROCESSES) for line in range(rounds)]


def claim(fs, number, versions):
    won = []
    for path, version in versions.items():
        try:
            fs.write(path, str(number), overwrite=version is not None, if_version=version)
        except (AlreadyExistsError, ConflictError):
            continue
        won.append(path)
    return won


def test_each_conditional_write_has_one_winner(race, fs, rounds):
    existing = fs.write_many({f"old/{number}": b"-" for number in range(rounds // 2)})
    versions = {entry.path: entry.version for entry in existing}
    versions |= {f"new/{number}/claim": None for number in range(rounds // 2)}
    claims = race(claim, fs, versions)
    wins = [(path, b"%d" % number) for number, won in enumerate(claims) for path in won]
    assert sorted(wins) == sorted(fs.read_many(versions).items())


def take(fs, number, jobs):
    for job in jobs:
        try:
            fs.move(f"queue/{job}", f"taken/{job}-{number}")
        except NotFoundError:
            continue
        # In the opposite direction too, where two locks taken in the wrong order would jam.
        fs.move(f"taken/{job}-{number}", f"queue/{job}-done-by-{number}")


def test_on_disk_each_move_has_one_winner(race, open_store):
    fs = open_store("local")
    jobs = [str(job) for job in range(60)]
    fs.write_many({f"queue/{job}": job for job in jobs})
    race(take, fs, jobs)
    assert sorted(fs.read_text(entry.path) for entry in fs.glob("*/*")) == sorted(jobs)
