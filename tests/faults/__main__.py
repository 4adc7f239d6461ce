"""Every fault at every step of every operation, in each of the local adapter's modes.

Name operations to try only those.
"""

import itertools
import multiprocessing
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.faults.injection import FAULTS
from tests.faults.trials import OPERATIONS, Scene


def sweep(name):
    survived = Counter()
    for durable, confinement in itertools.product((True, False), ("auto", "walk")):
        with tempfile.TemporaryDirectory() as folder:
            scene = Scene(folder, durable=durable, confinement=confinement)
            for fault, at in itertools.product(FAULTS, range(scene.trial(name)[1])):
                try:
                    outcome, _ = scene.trial(name, fault, at)
                except BaseException:
                    print(f"FAILED: {fault} at step {at} of {name}, {durable=}, {confinement=}")
                    raise
                survived[fault] += fault != "kill" or outcome == "killed"
    return survived


def print_counts(name, survived):
    print(f"| {name} | {' | '.join(f'{survived[fault]:,}' for fault in FAULTS)} |", flush=True)


chosen, total = sys.argv[1:] or list(OPERATIONS), Counter()
print(f"| operation | {' | '.join(FAULTS)} |\n|---|--:|--:|--:|", flush=True)
with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
    for name, survived in zip(chosen, pool.map(sweep, chosen), strict=True):
        print_counts(name, survived)
        total += survived
print_counts("all", total)
