"""Every fault at every step of every operation, in each of the local adapter's modes.

Name operations to try only those.
"""

import itertools
import sys
import tempfile
from collections import Counter

from tests.faults.injection import FAULTS
from tests.faults.trials import OPERATIONS, Scene

survived, chosen = Counter(), sys.argv[1:] or list(OPERATIONS)
for durable, confinement in itertools.product((True, False), ("auto", "walk")):
    with tempfile.TemporaryDirectory() as folder:
        scene = Scene(folder, durable=durable, confinement=confinement)
        for name in chosen:
            steps = scene.trial(name)[1]
            for fault, at in itertools.product(FAULTS, range(steps)):
                try:
                    outcome, _ = scene.trial(name, fault, at)
                except BaseException:
                    print(f"FAILED: {fault} at step {at} of {name}, {durable=}, {confinement=}")
                    raise
                survived[name, fault] += fault != "kill" or outcome == "killed"
    print(f"{durable=}, {confinement=}: {survived.total():,} faults so far", flush=True)

print(f"\n| operation | {' | '.join(FAULTS)} |\n|---|--:|--:|--:|")
for name in chosen:
    print(f"| {name} | " + " | ".join(f"{survived[name, fault]:,}" for fault in FAULTS) + " |")
totals = (sum(survived[name, fault] for name in chosen) for fault in FAULTS)
print("| all | " + " | ".join(f"{total:,}" for total in totals) + " |")
