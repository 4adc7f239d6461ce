"""The last release, taken from this repository, for tests of what it stored and of mixed fleets."""

import io
import json
import os
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path
from textwrap import dedent

import pytest

COMMIT = "ff621bf"
_REPOSITORY = Path(__file__).parents[2]
_SERVE = """
import ast, json, sys, traceback
import vfs_core
from vfs_core import *

assert vfs_core.__file__.startswith(sys.argv[1]), vfs_core.__file__
answers, sys.stdout, names = sys.stdout, sys.stderr, dict(globals())
for line in sys.stdin:
    source, values = json.loads(line)
    names.update(values)
    try:
        code = ast.parse(source)
        last = code.body.pop().value if isinstance(code.body[-1], ast.Expr) else None
        exec(compile(code, "<test>", "exec"), names)
        answer = {"value": last and eval(compile(ast.Expression(last), "<test>", "eval"), names)}
    except VFSError as error:
        answer = {"refused": [error.code, str(error)]}
    except Exception:
        answer = {"broken": traceback.format_exc()}
    print(json.dumps(answer, default=repr), file=answers, flush=True)
"""


class Refused(Exception):
    """The released code raised a `VFSError` with this `code`."""

    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


class Released:
    """One process of the released code. It keeps its variables from call to call."""

    def __init__(self, tree):
        self.process = subprocess.Popen(
            [sys.executable, "-c", _SERVE, str(tree)],
            cwd=tree,
            env=os.environ | {"PYTHONPATH": str(tree)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __call__(self, source, **values):
        """Run `source` with `values` and all of `vfs_core` in scope. Return its last expression.

        Values travel as JSON. A path arrives as a `str`, and anything else returns as its `repr`.
        """
        self.send(source, **values)
        return self.receive()

    def send(self, source, **values):
        """Start `source` without waiting for it."""
        print(json.dumps([dedent(source), values], default=str), file=self.process.stdin)
        self.process.stdin.flush()

    def receive(self):
        answer = json.loads(self.process.stdout.readline())
        assert "broken" not in answer, answer["broken"]
        if "refused" in answer:
            raise Refused(*answer["refused"])
        return answer["value"]

    def close(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture(scope="session")
def released_tree(tmp_path_factory):
    """A folder with the released packages."""
    command = ["git", "-C", _REPOSITORY, "archive", COMMIT, "vfs_core", "vfs_actions"]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        missing(f"the release {COMMIT} is not in this clone; fetch the whole history")
    tree = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        for member in filter(tarfile.TarInfo.isfile, files):
            (tree / member.name).parent.mkdir(parents=True, exist_ok=True)
            (tree / member.name).write_bytes(files.extractfile(member).read())
    return tree


@pytest.fixture(scope="session")
def released(released_tree):
    """A `Released` process that the tests share, since starting one is slow."""
    process = Released(released_tree)
    yield process
    process.close()


@pytest.fixture
def start_released(released_tree):
    """A function that starts a `Released` process for this test alone, as to kill it."""
    with ExitStack() as started:

        def start():
            process = Released(released_tree)
            started.callback(process.close)
            return process

        yield start
