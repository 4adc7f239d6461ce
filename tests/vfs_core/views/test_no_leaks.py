"""Every public method, found by reflection, is called through each guarding view.

Arguments are chosen by parameter name, so a new method is covered as soon as it exists, and a new
required parameter fails the test until it is given values here.
"""

import inspect
import io
import itertools
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager

import pytest

from tests.stores.snapshots import history_in, on_disk
from vfs_core import Capture, Checkout, Entry, Filesystem, VFSError, open_filesystem

CONTENT, NAME = "s3cr3t", "unsayable"
METHODS = sorted(name for name in dir(Filesystem) if not name.startswith("_"))
PATHS = [
    "", "open.txt", "d", "d/.env", "D/.ENV", "vault", "vault/key", "locked.txt", "to-env",
    "to-vault", "to-vault/key", "to-locked", "to-outside", "../outside", "new/.env", ".vfs/format",
]  # fmt: skip

VIEWS = {
    "read_only": lambda fs: fs.read_only(),
    "restricted": lambda fs: fs.restricted(
        hide=[".env", "vault/", "outside", f"{NAME}*"], protect=["locked.txt"]
    ).scoped("work"),
    "restricted, sharing history": lambda fs: fs.scoped("work").restricted(
        hide=[".env", "vault/"], protect=["locked.txt"]
    ),
    "scoped": lambda fs: fs.scoped("work"),
}


def is_guarded(view, path):
    if view == "read_only":
        return True
    if not path.startswith(("work/", f"{history_in('')}/scopes")):
        return path not in ("work", str(history_in("")))
    return view != "scoped" and any(part in path for part in ("/.env", "/vault", "/locked.txt"))


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    root = tmp_path_factory.mktemp("template")
    fs = open_filesystem(root, durable=False)
    work = fs.scoped("work")
    fs.write_many({"outside": f"outer {CONTENT}", f"{NAME}-outer": "1"})
    guarded = dict.fromkeys(["d/.env", "vault/key", f"vault/{NAME}"], f"inner {CONTENT}")
    work.write_many({"open.txt": "1", "d/open.txt": "1", "locked.txt": "1", **guarded})
    links = {"env": "d/.env", "vault": "vault", "locked": "locked.txt", "outside": "../outside"}
    for name, target in links.items():
        (root / f"work/to-{name}").symlink_to(target)
    revisions, records = [], []
    for each, prefix in ((fs, "work/"), (work, "")):
        revisions.append(each.commit().id)
        for path in ("locked.txt", f"vault/{NAME}"):
            with each.recording(f"edit {path}") as tracked:
                tracked.append(prefix + path, "!")
            records.append(tracked.undo_id)
        each.commit()
    return root, revisions, records


def choices(view, revisions, records):
    paths = [f"work/{path}" for path in PATHS] if view == "read_only" else PATHS
    return {
        **dict.fromkeys(["path", "src"], paths),
        "dst": ["fresh", "d/.env", "vault", "locked.txt", "to-env", "to-outside"],
        "paths": [[path] for path in paths],
        "mapping": [{path: "x"} for path in paths],
        "pattern": ["**", "**/.env", "vault/*", "to-vault/*", "*/*"],
        "mode": ["rb", "wb", "ab", "r+b", 0o700],
        "target": ["open.txt", "d/.env", "../outside"],
        **dict.fromkeys(["revision", "old"], revisions),
        "undo_id": records,
        **dict.fromkeys(["data", "label", "message", "default"], ("x",)),
        "name": ["write"],
        "chunks": [[b"x"]],
        "fn": [lambda old: old + b"x"],
        "visibility": ["private"],
        **dict.fromkeys(["recursive", "overwrite", "force"], (True,)),
        "keep_last": [1],
        "max_bytes": [100],
        "upload_id": [f"9999999999-1-1-{'0' * 32}-61"],
    }


def shown(result, depth=0):
    """All that a caller can learn from a result, using whatever it hands out."""
    if isinstance(result, Filesystem):
        return f"{result!r} {everything_through(result) if depth < 2 else ''}"
    if isinstance(result, Checkout):
        with result:
            copied = repr(on_disk(result.path))
            for path in ("locked.txt", "d/.env"):
                (result.path / path).parent.mkdir(exist_ok=True)
                (result.path / path).write_text("x")
                copied += attempt(lambda path=path: result.apply(paths=[path], ignored=True))
            return copied
    if isinstance(result, Capture):
        with result:
            return ""
    if isinstance(result, io.IOBase):
        with result:
            return repr(
                (result.readable() and result.read(), result.writable() and result.write(b"x"))
            )
    if hasattr(result, "rglob"):
        return " ".join(f"{path} {attempt(path.read_bytes)}" for path in result.rglob("*"))
    if isinstance(result, AbstractContextManager) and not inspect.isgenerator(result):
        with result as entered:
            return shown(entered, depth + 1)
    if hasattr(result, "find") and hasattr(result, "cat"):
        return repr(result.find(""))
    if isinstance(result, Iterator | list):
        return " ".join(shown(each, depth) for each in result)
    return repr((result, result.version) if isinstance(result, Entry) else result)


def attempt(call):
    try:
        return shown(call())
    except VFSError as error:
        return f"{error} {vars(error)}"


def everything_through(fs):
    try:
        entries = list(fs.list_contents(recursive=True))
    except VFSError as error:
        return str(error)
    return " ".join(f"{entry} {attempt(lambda e=entry: fs.read(e.path))}" for entry in entries)


def calls(method, values):
    parameters = list(inspect.signature(method).parameters.values())
    missing = [p.name for p in parameters if p.default is p.empty and p.name not in values]
    assert not missing, f"give this test values for {missing}"
    names = [parameter.name for parameter in parameters if parameter.name in values]
    for arguments in itertools.product(*(values[name] for name in names)):
        yield dict(zip(names, arguments, strict=True))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("name", METHODS)
def test_no_method_changes_or_reveals_what_its_view_guards(template, tmp_path, view, name):
    source, revisions, records = template
    secrets = {"read_only": [], "scoped": [f"outer {CONTENT}", f"{NAME}-outer"]}.get(
        view, [CONTENT, NAME]
    )
    roots = (tmp_path / str(number) for number in itertools.count())

    def fresh():
        root = shutil.copytree(source, next(roots), symlinks=True)
        return root, on_disk(root), VIEWS[view](open_filesystem(root, durable=False))

    root, before, fs = fresh()
    if not callable(getattr(fs, name)):
        assert str(root) not in repr(getattr(fs, name))
        return
    for arguments in calls(getattr(fs, name), choices(view, revisions, records)):
        answer = attempt(lambda: getattr(fs, name)(**arguments))  # noqa: B023
        if (after := on_disk(root)) != before:
            answer += everything_through(fs)
            changed = {path for path in before | after if before.get(path) != after.get(path)}
            assert not [path for path in changed if is_guarded(view, path)], arguments
            root, before, fs = fresh()
        assert not [secret for secret in [*secrets, str(tmp_path)] if secret in answer], arguments
