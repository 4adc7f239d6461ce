"""Run many histories, and print the shortest steps for each way in which they fail.

The arguments are a kind of store, the first seed and the number of seeds.
"""

import sys
import tempfile
import traceback
from contextlib import nullcontext
from itertools import islice, takewhile

from tests.stores import servers
from tests.vfs_core.history.model.run import Run


def failure(act):
    """Return the error that `act` raises, and a key for where that happens."""
    try:
        act()
    except Exception as error:
        frames = [(each.name, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
        # A replay reaches a step by other calls than the first run did.
        in_step = takewhile(lambda frame: frame[0] != "take", reversed(frames))
        return error, (type(error), *islice(in_step, 4))
    return None, None


def shorter(steps):
    for index in reversed(range(len(steps))):
        yield steps[:index] + steps[index + 1 :]
    for index, step in enumerate(steps):
        for at, part in enumerate(step):
            simpler = [None] if isinstance(part, tuple) else []
            if isinstance(part, list):
                simpler = [part[:each] + part[each + 1 :] for each in range(len(part))]
            for each in simpler:
                yield [*steps[:index], (*step[:at], each, *step[at + 1 :]), *steps[index + 1 :]]


def main(kind, first, count, place):
    def replay(steps):
        return failure(lambda: list(map(Run(kind, place).take, steps)))

    seen, failed = set(), 0
    for seed in range(first, first + count):
        run = Run(kind, place)
        error, key = failure(lambda run=run, seed=seed: run.play(seed))
        failed += error is not None
        if error is None or key in seen:
            continue
        seen.add(key)
        steps = run.steps
        while found := next((each for each in shorter(steps) if replay(each)[1] == key), None):
            steps = found
        error = replay(steps)[0] or error
        print(f"\nseed {seed}: {steps}\n  {repr(error)[:700]}\n  {key[1:]}", flush=True)
    print(f"{kind}: {failed} of {count} failed")
    return bool(failed)


if __name__ == "__main__":
    servers.isolate_environment()
    places = dict.fromkeys(["local", "sqlite"], tempfile.TemporaryDirectory)
    places |= {"minio": servers.minio_server, "s3": servers.moto_server}
    with places.get(sys.argv[1], nullcontext)() as opened:
        sys.exit(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), opened))
