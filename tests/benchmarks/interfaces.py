"""Time every method, action and command, through each interface and on each store.

Each cell has the time on a small store, and how much longer it takes on one with ten times the
files, depth, revisions, undo records and drafts. Bold means that it grew faster than its job.
"""

import argparse
import asyncio
import inspect
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from tests.benchmarks.scenes import FILE, LARGE, STORES, TEXT, Scene, Stores, numbers
from tests.benchmarks.timing import print_heading, print_row, readable
from tests.stores.servers import isolate_environment
from vfs_actions import ActionContext, Sandbox, Toolkit
from vfs_core import Filesystem, UnsupportedError

VFS = [sys.executable, "-m", "vfs_actions.cli"]
_SIZES = 1, 10


class Job(NamedTuple):
    """One row. Its name starts with that of the method, action or command."""

    #: A function of the interface and the scene, an action's arguments, or a command's words.
    call: object
    #: Untimed, before each call.
    prepare: Callable = lambda scene: None
    #: Whether there is ten times as much to do in the large scene.
    is_whole: bool = False


whole = partial(Job, is_whole=True)


def _inside(block, work=lambda entered: None):
    """Enter a blocking or an async `with` block, and do `work` in it."""
    if not hasattr(block, "__aenter__"):
        with block as entered:
            return work(entered)

    async def enter():
        async with block as entered:
            if (started := work(entered)) is not None:
                await started

    return enter()


def _write(fs, _=None):
    return fs.write(FILE, f"{TEXT}{next(numbers)}")


def _plan(fs, scene):
    """The draft that `Scene.draft_all` has filled, through the same interface as `fs`."""
    return scene.draft if fs is scene.fs else scene.draft.aio


_TEN = [f"src/lib0/{number}.py" for number in range(10)]
#: In each table, the rows that add to the history follow those that read it.
METHODS = {
    "list_revisions": Job(lambda fs, _: fs.list_revisions(limit=3)),
    "list_revisions, one file": whole(lambda fs, _: fs.list_revisions(LARGE)),
    "list_undo_records": Job(lambda fs, _: fs.list_undo_records(limit=3)),
    "list_tags": whole(lambda fs, _: fs.list_tags()),
    "list_drafts": whole(lambda fs, _: fs.list_drafts()),
    "list_prunable": whole(lambda fs, _: fs.list_prunable(keep_last=1)),
    "read_revision": Job(lambda fs, scene: fs.read_revision(FILE, scene.revision)),
    "path_at": Job(lambda fs, scene: fs.path_at(FILE, scene.revision)),
    "at": Job(lambda fs, scene: fs.at(scene.revision)),
    "verify": whole(lambda fs, _: fs.verify()),
    "recover": whole(lambda fs, _: fs.recover()),
    "read": Job(lambda fs, _: fs.read(FILE)),
    "read, a range": Job(lambda fs, _: fs.read(LARGE, offset=150_000, length=100)),
    "read_with_entry": Job(lambda fs, _: fs.read_with_entry(FILE)),
    "read_text": Job(lambda fs, _: fs.read_text(FILE)),
    "read_stream": whole(lambda fs, _: fs.read_stream(LARGE)),
    "read_many": Job(lambda fs, _: fs.read_many(_TEN)),
    "open": Job(lambda fs, _: _inside(fs.open(FILE), lambda file: file.read())),
    "stat": Job(lambda fs, _: fs.stat(FILE)),
    "exists": Job(lambda fs, _: fs.exists("src/missing")),
    "list_contents": Job(lambda fs, _: fs.list_contents("src/lib0")),
    "glob": whole(lambda fs, _: fs.glob("**/*.py")),
    "usage": whole(lambda fs, _: fs.usage()),
    "get_visibility": Job(lambda fs, _: fs.get_visibility(FILE)),
    "signed_url": Job(lambda fs, _: fs.signed_url(FILE)),
    "scoped": Job(lambda fs, _: fs.scoped("src")),
    "read_only": Job(lambda fs, _: fs.read_only()),
    "restricted": Job(lambda fs, _: fs.restricted(hide=["*.key"])),
    "with_quota": Job(lambda fs, _: fs.with_quota(max_files=100)),
    "draft": Job(lambda fs, _: fs.draft()),
    "private": Job(lambda fs, _: fs.private("notes")),
    "write": Job(_write),
    "write_stream": Job(lambda fs, _: fs.write_stream(FILE, [TEXT])),
    "write_many": Job(lambda fs, _: fs.write_many(dict.fromkeys(_TEN, TEXT))),
    "append": Job(lambda fs, _: fs.append(LARGE, TEXT)),
    "update": Job(lambda fs, _: fs.update(FILE, bytes.swapcase)),
    "set_visibility": Job(lambda fs, _: fs.set_visibility(FILE, "private")),
    "set_mode": Job(lambda fs, _: fs.set_mode(FILE, 0o600)),
    "create_link": Job(lambda fs, _: fs.create_link("spare/link", "file"), Scene.spare),
    "copy": Job(lambda fs, _: fs.copy(FILE, "spare/copy"), Scene.spare),
    "copy, a tree": whole(lambda fs, _: fs.copy("src", "spare/copy"), Scene.spare),
    "move": Job(lambda fs, _: fs.move("spare/file", "spare/moved"), Scene.spare),
    "move, a tree": whole(lambda fs, _: fs.move("spare/tree", "spare/moved"), Scene.spare_tree),
    "delete": Job(lambda fs, _: fs.delete("spare/file"), Scene.spare),
    "create_directory": Job(lambda fs, _: fs.create_directory("spare/new"), Scene.spare),
    "delete_directory": Job(
        lambda fs, _: fs.delete_directory("spare", recursive=True), Scene.spare
    ),
    "checkout": whole(lambda fs, _: _inside(fs.checkout())),
    "capture": whole(lambda fs, _: _inside(fs.capture("edit"), lambda _: _write(fs))),
    "commit": whole(lambda fs, _: fs.commit(), Scene.edit),
    "commit, one file": Job(lambda fs, _: fs.commit(paths=[FILE]), Scene.edit),
    "diff": whole(lambda fs, _: fs.diff(), Scene.edit),
    "rollback": whole(lambda fs, scene: fs.rollback(scene.revision), Scene.edit),
    "tag": Job(lambda fs, _: fs.tag(f"v{next(numbers)}")),
    "delete_tag": Job(lambda fs, _: fs.delete_tag("old"), lambda scene: scene.fs.tag("old")),
    "push": Job(lambda fs, _: fs.push(), Scene.commit),
    "pull": Job(lambda fs, _: fs.pull(), Scene.unpulled),
    "recording": Job(lambda fs, _: _inside(fs.recording("edit"), _write)),
    "undo": Job(lambda fs, scene: fs.undo(scene.undo_id), Scene.record),
    "undo, one file": whole(lambda fs, s: fs.undo(s.undo_id, paths=_TEN[:1]), Scene.record_all),
    "effect_of": whole(lambda fs, scene: fs.effect_of(scene.undo_id), Scene.record_all),
    "draft, saved: changes": whole(lambda fs, s: _plan(fs, s).changes(), Scene.draft_all),
    "draft, saved: effect": whole(lambda fs, s: _plan(fs, s).effect(), Scene.draft_all),
    "draft, saved: apply": whole(lambda fs, s: _plan(fs, s).apply(), Scene.draft_all),
    "draft, saved: apply one file": whole(
        lambda fs, scene: _plan(fs, scene).apply(paths=_TEN[:1]), Scene.draft_all
    ),
    "draft, saved: discard": whole(lambda fs, s: _plan(fs, s).discard(), Scene.draft_all),
    "purge": whole(lambda fs, _: fs.purge("secret"), Scene.secret),
    "prune": whole(lambda fs, _: fs.prune(keep_last=1), Scene.commits),
    "delete_history": whole(lambda fs, _: fs.delete_history(), Scene.commit),
    "clear": whole(lambda fs, _: fs.clear(), Scene.refill),
    "finish_upload": Job(lambda fs, scene: fs.finish_upload(FILE, scene.form.id), Scene.post),
    "signed_upload": Job(lambda fs, _: fs.signed_upload(FILE, max_bytes=1, overwrite=True)),
    "stat, beside unused forms": Job(lambda fs, _: fs.stat("src"), Scene.forms),
}
_NOTHING_TO_TIME = {"aio", "as_fsspec", "as_path", "close", "supports", "read_link", "public_url"}

FSSPEC = {
    "cat_file": Job(lambda spec, _: spec.cat_file(FILE)),
    "open": METHODS["open"],
    "info": Job(lambda spec, _: spec.info(FILE)),
    "exists": METHODS["exists"],
    "ls": Job(lambda spec, _: spec.ls("src/lib0")),
    "glob": METHODS["glob"],
    "walk": whole(lambda spec, _: spec.walk("")),
    "pipe_file": Job(lambda spec, _: spec.pipe_file(FILE, TEXT.encode())),
    "cp_file": Job(lambda spec, _: spec.cp_file(FILE, "spare/copy"), Scene.spare),
    "mv": Job(lambda spec, _: spec.mv("spare/file", "spare/moved"), Scene.spare),
    "rm_file": Job(lambda spec, _: spec.rm_file("spare/file"), Scene.spare),
    "mkdir": Job(lambda spec, _: spec.mkdir("spare/new"), Scene.spare),
    "rm": whole(lambda spec, _: spec.rm("spare", recursive=True), Scene.spare_tree),
}

PATHLIB = {
    "read_text": Job(lambda root, _: (root / FILE).read_text()),
    "stat": Job(lambda root, _: (root / FILE).stat()),
    "exists": Job(lambda root, _: (root / "src/missing").exists()),
    "iterdir": Job(lambda root, _: (root / "src/lib0").iterdir()),
    "rglob": whole(lambda root, _: root.rglob("*.py")),
    "write_text": Job(lambda root, _: (root / FILE).write_text(TEXT)),
    "rename": Job(lambda root, _: (root / "spare/file").rename(root / "spare/b"), Scene.spare),
    "unlink": Job(lambda root, _: (root / "spare/file").unlink(), Scene.spare),
    "mkdir": Job(lambda root, _: (root / "spare/new").mkdir(), Scene.spare),
}


def _save(storage, _):
    from django.core.files.base import ContentFile

    return storage.save("spare/file", ContentFile(TEXT))


DJANGO = {
    "open": METHODS["open"],
    "exists": METHODS["exists"],
    "size": Job(lambda storage, _: storage.size(FILE)),
    "listdir": Job(lambda storage, _: storage.listdir("src/lib0")),
    "url": Job(lambda storage, _: storage.url(FILE)),
    "save, under a taken name": Job(_save, Scene.spare),
    "delete": METHODS["delete"],
}

_MOVING = Job({"source": "spare/file", "destination": "spare/other"}, Scene.spare)
_REPLACING = {"old_text": "line 007", "new_text": "line 7"}
_ONE_FILE = "read_file", "read_stream", "stat", "file_exists", "get_visibility"


def _act(scene):
    scene.act("write_file", {"path": "log", "content": "x", "append": True})


def _act_on_all(scene):
    scene.fs.write_many(dict.fromkeys(scene.sources, TEXT))
    scene.act("replace_text", {"glob": "src/lib*/*.py", **_REPLACING})


ACTIONS = {
    **dict.fromkeys(_ONE_FILE, Job({"path": FILE})),
    "read_file, a document": whole({"path": "report.docx"}, Scene.document),
    "list_contents": Job({"path": "src/lib0"}),
    "glob": whole({"pattern": "**/*.py"}),
    "grep": whole({"pattern": "line 007"}),
    "list_revisions": whole({}),
    "read_revision": Job({"path": FILE, "revision": None}),
    "diff": whole({}, Scene.edit),
    "write_file": Job({"path": "spare/new", "content": TEXT}, Scene.spare),
    "write_file, appending": Job({"path": LARGE, "content": TEXT, "append": True}),
    "write_stream": Job({"path": "spare/new", "chunk": TEXT, "final": True}, Scene.spare),
    "edit_file": Job({"path": FILE, "edits": [_REPLACING]}, Scene.edit),
    "apply_patch": Job({"patch": "--- /dev/null\n+++ b/spare/new\n@@\n+new\n"}, Scene.spare),
    "replace_text": Job({"glob": FILE, **_REPLACING}, Scene.edit),
    **dict.fromkeys(["move_file", "copy_file", "copy_between_filesystems"], _MOVING),
    "delete_file": Job({"path": "spare/file"}, Scene.spare),
    "create_directory": Job({"path": "spare/new"}, Scene.spare),
    "delete_directory": Job({"path": "spare", "recursive": True}, Scene.spare),
    "set_visibility": Job({"path": FILE, "visibility": "private"}),
    "run_command": whole({"command": "echo x >> log"}),
    "undo": Job({}, _act),
    "commit": whole({"message": "edited"}, Scene.edit),
    "rollback": whole({"revision": None}, Scene.edit),
    "clear": whole({"confirm": True}, Scene.refill),
}


def _approve(toolkit, scene):
    request = "write_file", {"path": "log", "content": "x", "append": True}, scene.context
    assert toolkit.land(*request, if_preview=toolkit.prepare(*request).digest).ok


def _new_run(scene):
    scene.context = ActionContext(scene.fs)
    _act_on_all(scene)


TOOLKIT = {
    "prepare, and land": Job(_approve),
    "review": whole(lambda toolkit, scene: toolkit.review(scene.context), _new_run),
    "undo_all": whole(lambda toolkit, scene: toolkit.undo_all(scene.context), _new_run),
    "undo_all, one file": whole(lambda kit, s: kit.undo_all(s.context, paths=_TEN[:1]), _new_run),
}

#: `@` stands for the store's root.
COMMANDS = {
    "log": whole("@"),
    "status": whole("@", Scene.edit),
    "verify": whole("@"),
    "du": whole("@"),
    "ls": whole("-r @"),
    "cat": Job(f"@{FILE}"),
    "cp": Job("@spare/file @spare/copy", Scene.spare),
    "mv": Job("@spare/file @spare/moved", Scene.spare),
    "rm": Job("@spare/file", Scene.spare),
    "mirror": whole("@src @spare", Scene.spare),
    "commit": whole("@", Scene.edit),
    "diff": whole("@", Scene.edit),
    "tag": Job("@ latest --overwrite"),
    "undo": Job("@", Scene.record),
    "rollback": whole("@ REVISION", Scene.edit),
    "review": whole("@ --draft plan --keep-all", Scene.draft_all),
    "run": whole("@ -- touch made"),
    "capture begin": whole("@"),
    "capture end": whole("@", lambda scene: (scene.vfs("capture begin @"), scene.edit())),
    "push": Job("@", Scene.commit),
    "pull": Job("@", Scene.unpulled),
    "purge": whole("@ --path secret --yes", Scene.secret),
    "prune": whole("@ --keep-last 1 --yes", Scene.commits),
}

# The interfaces. Each yields a function that makes the call of one row.


def _calling(target, scene):
    def call(_, function):
        result = function(target, scene)
        return list(result) if isinstance(result, Iterator) else result

    return call


def _sync(scene):
    yield _calling(scene.fs, scene)


def _aio(scene):
    async def call(function):
        started = time.perf_counter()
        if inspect.isawaitable(result := function(scene.fs.aio, scene)):
            await result
        elif isinstance(result, AsyncIterator):
            [each async for each in result]
        return _Seconds(time.perf_counter() - started)

    with asyncio.Runner() as runner:
        yield lambda _, function: runner.run(call(function))


class _Seconds(float):
    """A call's own time, without that of entering the event loop."""


def _fsspec(scene):
    yield _calling(scene.fs.as_fsspec(), scene)


def _pathlib(scene):
    yield _calling(scene.fs.as_path(), scene)


def _django(scene):
    from django.conf import settings

    from vfs_core.django import Storage

    if not settings.configured:
        settings.configure(MEDIA_URL="/media/")
    yield _calling(type("OnScene", (Storage,), {"filesystem": scene.fs})("memory://"), scene)


def _acting(scene, run):
    """`run` calls an action, and returns the text of its error, if any."""

    def act(name, arguments):
        if "revision" in arguments:
            arguments = arguments | {"revision": scene.revision}
        if error := run(name.partition(",")[0], arguments):
            raise RuntimeError(error)

    scene.act = act
    return act


def _toolkit(scene):
    toolkit, scene.context = Toolkit(allow="all", commands=Sandbox()), ActionContext(scene.fs)
    assert set(toolkit.actions) == {name.partition(",")[0] for name in ACTIONS}

    def run(name, arguments):
        result = toolkit.run(name, arguments, scene.context)
        return not result.ok and result.text

    act, call = _acting(scene, run), _calling(toolkit, scene)
    try:
        yield lambda name, what: (call if callable(what) else act)(name, what)
    finally:
        toolkit.close()


def _mcp(scene):
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, StdioServerParameters

    words = [*VFS[1:], "mcp", "work:", "--config", str(scene.config), "--allow", "all"]
    words += ["--commands", *(["--draft", "work"] if scene.store == "draft" else [])]
    server = StdioServerParameters(command=VFS[0], args=words, env=dict(os.environ))
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server)) as client,
    ):

        def run(name, arguments):
            result = portal.call(client.call_tool, name, arguments)
            return result.is_error and result.content[0].text

        yield _acting(scene, run)


def _cli(scene):
    def vfs(line):
        words = line.replace("@", "work:").replace("REVISION", scene.revision).split()
        done = subprocess.run([*VFS, *words], cwd=scene.config.parent, capture_output=True)
        if done.returncode:
            raise RuntimeError(done.stderr.decode())

    scene.vfs = vfs
    yield lambda name, words: vfs(f"{name} {words}")


class Interface(NamedTuple):
    jobs: dict
    connect: Callable
    #: The stores that it cannot reach, being another process.
    lacks: tuple = ()
    #: The best of this many calls counts, unless they are slow.
    calls: int = 5


INTERFACES = {
    "sync": Interface(METHODS, _sync),
    "aio": Interface(METHODS, _aio),
    "fsspec": Interface(FSSPEC, _fsspec),
    "pathlib": Interface(PATHLIB, _pathlib),
    "django": Interface(DJANGO, _django),
    "toolkit": Interface(TOOLKIT | ACTIONS, _toolkit),
    "mcp": Interface(ACTIONS, _mcp, ("memory",)),
    "cli": Interface(COMMANDS, _cli, ("memory", "draft"), calls=1),
}


def _applies(name, store, through):
    if name in ("push", "pull"):
        return store == "git"
    if name.endswith("_visibility"):
        return store != "git"
    # The revisions and undo records that were made in a draft are not seen by another process.
    return (store, through) != ("draft", "mcp") or name not in _ON_REVISIONS


#: git hashes and compresses a file as a whole, and S3 cannot add to an object.
_WHOLE_ON = {
    "git": ("read, a range", "append", "write_file, appending"),
    "minio": ("append", "write_file, appending"),
}
_ON_REVISIONS = "list_revisions", "read_revision", "diff", "undo", "commit", "rollback"


def _best_time(scene, call, name, job, calls):
    times, deadline = [], time.perf_counter() + 0.005 * calls
    while not times or (len(times) < calls and time.perf_counter() < deadline):
        job.prepare(scene)
        started = time.perf_counter()
        result = call(name, job.call)
        times.append(result if isinstance(result, _Seconds) else time.perf_counter() - started)
    return min(times)


def _column(stores, store, through, jobs):
    """Yield the name of each row, its times on the two sizes, and whether it grew too much."""
    interface = INTERFACES[through]
    with ExitStack() as running:
        scenes = [Scene(stores, store, n, is_shared=bool(interface.lacks)) for n in _SIZES]
        connect = contextmanager(interface.connect)
        sides = [(scene, running.enter_context(connect(scene))) for scene in scenes]
        for name, job in jobs.items():
            is_whole = job.is_whole or name in _WHOLE_ON.get(store, ())
            most, small, large = 20 if is_whole else 3, float("inf"), float("inf")
            try:
                for _ in range(8):  # One slow call may be a cold cache, or a busy machine.
                    now = [_best_time(*side, name, job, interface.calls) for side in sides]
                    small, large = min(small, now[0]), min(large, now[1])
                    if 0.5 < large / small < most:
                        break
            except UnsupportedError:
                continue
            except Exception as error:
                error.add_note(f"in the row {name!r}, on {store}, through {through}")
                raise
            yield name, small, large, large / small >= most


def interfaces(bench=None, rows=("*",), on=STORES, through=tuple(INTERFACES)):
    named = {name.partition(",")[0] for name in METHODS} | _NOTHING_TO_TIME
    assert named == {name for name in dir(Filesystem) if name[0] != "_"}
    too_steep = []
    with Stores() as stores:
        for way in through:
            jobs = INTERFACES[way].jobs
            names = [n for n in jobs if any(fnmatchcase(n, pattern) for pattern in rows)]
            reached = [store for store in on if store not in INTERFACES[way].lacks]
            cells = {}
            for store in reached:
                chosen = {name: jobs[name] for name in names if _applies(name, store, way)}
                for name, small, large, is_steep in chosen and _column(stores, store, way, chosen):
                    cell = f"{readable(small)}, {large / small:.1f}x"
                    cells[name, store] = f"**{cell}**" if is_steep else cell
                    too_steep += [(name, way, store, cell)] if is_steep else []
            if cells:
                print_heading(way, *reached)
                for name in names:
                    print_row(name, *(cells.get((name, store), "") for store in reached))
    if too_steep:
        print_heading("Grows faster than its job", "through", "on", "")
        for row in too_steep:
            print_row(*row)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.benchmarks.interfaces", description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], help="names or globs, such as 'undo*'")
    parser.add_argument("--on", nargs="+", choices=STORES, default=STORES)
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    isolate_environment()
    interfaces(**vars(parser.parse_args()))
