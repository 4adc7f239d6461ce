"""Time this library beside its peers, and print the tables of docs/performance.md."""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

from tests.benchmarks.inputs import Workbench, default_tree
from tests.benchmarks.timing import print_heading, print_row
from tests.stores.servers import isolate_environment

#: Each group, with the module that has a function of its name.
BESIDE_PEERS = {
    "local": "storage",
    "memory": "storage",
    "sqlite": "storage",
    "history": "history",
    "space": "space",
    "bulk": "bulk",
    "repository": "repository",
    "actions": "actions",
    "commands": "commands",
    "hosts": "hosts",
    "s3": "s3",
}
ON_THEIR_OWN = {"interfaces": "interfaces", "growth": "growth"}

parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
parser.add_argument(
    "groups",
    nargs="*",
    help=f"any of {', '.join(BESIDE_PEERS)} (the default is these), {', '.join(ON_THEIR_OWN)}",
)
parser.add_argument("--tree", type=Path, help="a source tree; by default Django 5.2 is fetched")
parser.add_argument("--chart", type=Path, help="draw the ratios into this file")
options = parser.parse_args()
groups = options.groups or list(BESIDE_PEERS)
if unknown := set(groups) - set(BESIDE_PEERS | ON_THEIR_OWN):
    parser.error(f"unknown group {unknown.pop()!r}")


def run(group):
    module = import_module(f"tests.benchmarks.{(BESIDE_PEERS | ON_THEIR_OWN)[group]}")
    return getattr(module, group)(bench)


isolate_environment()
with tempfile.TemporaryDirectory(prefix="vfs-benchmark-") as scratch:
    bench, rows = Workbench(options.tree or default_tree(), scratch), []
    if compared := [group for group in groups if group in BESIDE_PEERS]:
        print_heading("Work", "vfs", "Peers (how many times faster vfs is)", "Target", "Met")
    for group in compared:
        for row in run(group):
            rows.append(row)
            print_row(*row.cells())
    for group in groups:
        if group in ON_THEIR_OWN:
            run(group)
if options.chart:
    import_module("tests.benchmarks.chart").draw(rows, options.chart)
