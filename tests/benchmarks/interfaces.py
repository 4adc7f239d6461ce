"""Every method and every action on tiny input, through each way of calling it."""

import asyncio
import inspect
import itertools
import subprocess
import time
from collections.abc import AsyncIterator, Iterator
from functools import partial
from statistics import median

from tests.benchmarks.hosts import VFS, over_mcp
from tests.benchmarks.timing import median_time, print_heading, print_row, readable
from tests.stores import servers
from vfs_actions import ActionContext, Toolkit
from vfs_core import Filesystem, UnsupportedError, open_filesystem

TEXT = "".join(f"line {number:03d} of a small file\n" for number in range(40))
FILE = "src/app/main.py"
_numbers = itertools.count()


class Scene:
    """Twenty files, one revision, and ways to set the stage for a call."""

    def __init__(self, fs):
        self.fs = fs
        fs.write_many({FILE: TEXT} | {f"src/lib/{number}.py": TEXT for number in range(19)})
        self.revision = fs.commit().id
        self.undo_id = None

    def spare(self):
        self.fs.delete_directory("spare", recursive=True, missing_ok=True)
        self.fs.write("spare/file", TEXT)

    def edit(self):
        self.fs.write(FILE, f"{TEXT}{next(_numbers)}")

    def record(self):
        with self.fs.recording("edit") as tracked:
            tracked.append("log", "x")
        self.undo_id = tracked.undo_id

    def commit(self):
        self.edit()
        self.fs.commit()

    def refill(self):
        self.fs.write_many({f"src/lib/{number}.py": TEXT for number in range(19)})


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


def _record(fs):
    return _inside(fs.recording("edit"), lambda tracked: tracked.write(FILE, TEXT))


def _post(scene):
    import urllib3

    scene.upload = form = scene.fs.signed_upload(FILE, max_bytes=2**20, overwrite=True)
    urllib3.request("POST", form.url, fields=form.fields | {"file": ("a", TEXT)})


def _open(fs):
    if not hasattr(opening := fs.open(FILE), "__aenter__"):
        with opening as file:
            return file.read()

    async def read():
        async with opening as file:
            await file.read()

    return read()


#: For each method: the call, and what to do before each.
METHODS = {
    "read": (lambda fs, _: fs.read(FILE), None),
    "read_with_entry": (lambda fs, _: fs.read_with_entry(FILE), None),
    "read_text": (lambda fs, _: fs.read_text(FILE), None),
    "read_stream": (lambda fs, _: fs.read_stream(FILE), None),
    "read_many": (lambda fs, _: fs.read_many([f"src/lib/{n}.py" for n in range(10)]), None),
    "open": (lambda fs, _: _open(fs), None),
    "stat": (lambda fs, _: fs.stat(FILE), None),
    "exists": (lambda fs, _: fs.exists("src/missing"), None),
    "list_contents": (lambda fs, _: fs.list_contents("src/lib"), None),
    "glob": (lambda fs, _: fs.glob("**/*.py"), None),
    "usage": (lambda fs, _: fs.usage(), None),
    "get_visibility": (lambda fs, _: fs.get_visibility(FILE), None),
    "signed_url": (lambda fs, _: fs.signed_url(FILE), None),
    "public_url": (lambda fs, _: fs.public_url(FILE), None),
    "write": (lambda fs, _: fs.write(FILE, TEXT), None),
    "write_stream": (lambda fs, _: fs.write_stream(FILE, [TEXT]), None),
    "write_many": (lambda fs, _: fs.write_many({f"src/lib/{n}.py": TEXT for n in range(10)}), None),
    "append": (lambda fs, _: fs.append(FILE, "x"), None),
    "update": (lambda fs, _: fs.update(FILE, bytes.swapcase), None),
    "set_visibility": (lambda fs, _: fs.set_visibility(FILE, "private"), None),
    "set_mode": (lambda fs, _: fs.set_mode(FILE, 0o600), None),
    "create_link": (lambda fs, _: fs.create_link("spare/link", "file"), Scene.spare),
    "checkout": (lambda fs, _: _inside(fs.checkout()), None),
    "capture": (lambda fs, _: _inside(fs.capture("edit"), lambda _: fs.append(FILE, "x")), None),
    "copy": (lambda fs, _: fs.copy(FILE, "spare/copy"), Scene.spare),
    "move": (lambda fs, _: fs.move("spare/file", "spare/moved"), Scene.spare),
    "delete": (lambda fs, _: fs.delete("spare/file"), Scene.spare),
    "create_directory": (lambda fs, _: fs.create_directory("spare/new"), Scene.spare),
    "delete_directory": (lambda fs, _: fs.delete_directory("spare", recursive=True), Scene.spare),
    "commit": (lambda fs, _: fs.commit(), Scene.edit),
    "list_revisions": (lambda fs, _: fs.list_revisions(limit=10), None),
    "read_revision": (lambda fs, scene: fs.read_revision(FILE, scene.revision), None),
    "at": (lambda fs, scene: fs.at(scene.revision), None),
    "diff": (lambda fs, _: fs.diff(), Scene.edit),
    "rollback": (lambda fs, scene: fs.rollback(scene.revision), Scene.edit),
    "list_prunable": (lambda fs, _: fs.list_prunable(keep_last=1), Scene.commit),
    "prune": (lambda fs, _: fs.prune(keep_last=1), Scene.commit),
    "tag": (lambda fs, _: fs.tag(f"v{next(_numbers)}"), None),
    "list_tags": (lambda fs, _: fs.list_tags(), None),
    "delete_tag": (lambda fs, _: fs.delete_tag("old"), lambda scene: scene.fs.tag("old")),
    "purge": (lambda fs, _: fs.purge(FILE), Scene.commit),
    "verify": (lambda fs, _: fs.verify(), None),
    "recording": (lambda fs, _: _record(fs), None),
    "undo": (lambda fs, scene: fs.undo(scene.undo_id), Scene.record),
    "effect_of": (lambda fs, scene: fs.effect_of(scene.undo_id), Scene.record),
    "list_undo_records": (lambda fs, _: fs.list_undo_records(limit=10), None),
    "recover": (lambda fs, _: fs.recover(), None),
    "scoped": (lambda fs, _: fs.scoped("src"), None),
    "read_only": (lambda fs, _: fs.read_only(), None),
    "restricted": (lambda fs, _: fs.restricted(hide=["*.key"]), None),
    "with_quota": (lambda fs, _: fs.with_quota(max_files=100), None),
    "draft": (lambda fs, _: fs.draft(), None),
    "list_drafts": (lambda fs, _: fs.list_drafts(), None),
    "private": (lambda fs, _: fs.private("notes"), None),
    "delete_history": (lambda fs, _: fs.delete_history(), Scene.commit),
    "clear": (lambda fs, _: fs.clear(), Scene.refill),
    "finish_upload": (lambda fs, scene: fs.finish_upload(FILE, scene.upload.id), _post),
    # Last, since each unused form makes later calls look for its post.
    "signed_upload": (lambda fs, _: fs.signed_upload(FILE, max_bytes=1, overwrite=True), None),
}
_NOTHING_TO_TIME = {"push", "pull", "aio", "as_fsspec", "as_path", "close", "supports", "read_link"}

BRIDGED = {
    "read": lambda spec: spec.cat_file(FILE),
    "open": _open,
    "stat": lambda spec: spec.info(FILE),
    "exists": lambda spec: spec.exists("src/missing"),
    "list_contents": lambda spec: spec.ls("src/lib"),
    "glob": lambda spec: spec.glob("**/*.py"),
    "write": lambda spec: spec.pipe_file(FILE, TEXT.encode()),
    "copy": lambda spec: spec.cp_file(FILE, "spare/copy"),
    "move": lambda spec: spec.mv("spare/file", "spare/moved"),
    "delete": lambda spec: spec.rm_file("spare/file"),
    "create_directory": lambda spec: spec.mkdir("spare/new"),
    "delete_directory": lambda spec: spec.rm("spare", recursive=True),
}

_MOVING = {"source": "spare/file", "destination": "spare/other"}
#: For each action: its arguments, and what to do before each call.
ACTIONS = {
    **dict.fromkeys(
        ["read_file", "read_stream", "stat", "file_exists", "get_visibility"],
        ({"path": FILE}, None),
    ),
    "list_contents": ({"path": "src/lib"}, None),
    "glob": ({"pattern": "**/*.py"}, None),
    "grep": ({"pattern": "line 007"}, None),
    "list_revisions": ({}, None),
    "read_revision": ({"path": FILE, "revision": None}, None),
    "diff": ({}, Scene.edit),
    "write_file": ({"path": "spare/new", "content": TEXT}, Scene.spare),
    "write_stream": ({"path": "spare/new", "chunk": TEXT, "final": True}, Scene.spare),
    "edit_file": (
        {"path": FILE, "edits": [{"old_text": "line 007", "new_text": "line 7"}]},
        Scene.edit,
    ),
    "apply_patch": ({"patch": "--- /dev/null\n+++ b/spare/new\n@@\n+new\n"}, Scene.spare),
    "replace_text": ({"glob": FILE, "old_text": "line 007", "new_text": "line 7"}, Scene.edit),
    **dict.fromkeys(["move_file", "copy_file", "copy_between_filesystems"], (_MOVING, Scene.spare)),
    "delete_file": ({"path": "spare/file"}, Scene.spare),
    "create_directory": ({"path": "spare/new"}, Scene.spare),
    "delete_directory": ({"path": "spare", "recursive": True}, Scene.spare),
    "set_visibility": ({"path": FILE, "visibility": "private"}, None),
    "undo": ({}, None),
    "commit": ({"message": "edited"}, Scene.edit),
    "rollback": ({"revision": None}, Scene.edit),
    "clear": ({"confirm": True}, Scene.refill),
}

COMMANDS = {
    "ls -r": None,
    f"cat {FILE}": None,
    "cp spare/file spare/copy": Scene.spare,
    "mv spare/file spare/moved": Scene.spare,
    "rm spare/file": Scene.spare,
    "mirror src spare": Scene.spare,
    "commit": Scene.edit,
    "log": None,
    "diff": Scene.edit,
    "undo": Scene.record,
    "rollback . REVISION": Scene.edit,
    "verify": None,
    "prune --keep-last 1": Scene.commit,
}


def interfaces(bench):
    assert {n for n in dir(Filesystem) if n[0] != "_"} == set(METHODS) | _NOTHING_TO_TIME
    assert set(Toolkit(allow="all").actions) == set(ACTIONS)
    with servers.minio_server() as server:

        def scenes():
            def opened(url):
                return open_filesystem(url, public_base_url="https://cdn.example")

            viewed = opened(bench.folder()).scoped("tenant").restricted(hide=[".env", "*.key"])
            in_bucket = open_filesystem(server.new_url(), **server.options)
            stores = opened("memory://"), opened(bench.folder()), viewed.with_quota(max_files=9999)
            return [Scene(fs) for fs in (*stores, in_bucket)]

        columns = "memory", "disk", "disk, 3 views", "MinIO"
        print_heading("Method", *columns, "disk, `aio`", "disk, fsspec bridge")
        _methods(
            scenes(), Scene(open_filesystem(bench.folder())), Scene(open_filesystem(bench.folder()))
        )
        print_heading("Action", *columns, "disk, MCP")
        root = bench.folder()
        with over_mcp(root) as call:
            callers = [(scene, _in_process(scene.fs)) for scene in scenes()]
            callers.append((Scene(open_filesystem(root)), call))
            for name in ACTIONS:
                print_row(f"`{name}`", *(_cell(_time_action, *each, name) for each in callers))
    _commands(bench.folder())


def _in_process(fs):
    toolkit, context = Toolkit(allow="all"), ActionContext(fs)
    return lambda name, arguments: toolkit.run(name, arguments, context).ok


def _commands(root):
    scene = Scene(open_filesystem(root))
    print_heading("Command", "disk")
    for command, prepare in COMMANDS.items():
        words = [*VFS, *command.replace("REVISION", scene.revision).split()]
        seconds = median_time(
            partial(subprocess.run, words, cwd=root, check=True, capture_output=True),
            partial(prepare or bool, scene),
            seconds=0.5,
        )
        print_row(f"`vfs {command}`", readable(seconds))


def _cell(measure, *arguments):
    try:
        return readable(measure(*arguments))
    except UnsupportedError:
        return ""


def _methods(scenes, awaited, bridged):
    spec = bridged.fs.as_fsspec()
    for name, (call, prepare) in METHODS.items():
        prepare = prepare or (lambda scene: None)
        cells = [_cell(_time, scene, prepare, call, scene.fs, scene) for scene in scenes]
        cells.append(_cell(asyncio.run, _time_awaited(awaited, prepare, call)))
        cells.append(_cell(_time, bridged, prepare, BRIDGED[name], spec) if name in BRIDGED else "")
        print_row(f"`{name}`", *cells)


def _time(scene, prepare, call, *arguments):
    def run():
        result = call(*arguments)
        return list(result) if isinstance(result, Iterator) else result

    return median_time(run, lambda: prepare(scene))


async def _time_awaited(scene, prepare, call):
    times = []
    for _ in range(30):
        prepare(scene)
        started = time.perf_counter()
        result = call(scene.fs.aio, scene)
        if inspect.isawaitable(result):
            await result
        elif isinstance(result, AsyncIterator):
            [each async for each in result]
        times.append(time.perf_counter() - started)
    return median(times)


def _time_action(scene, call, name):
    arguments, prepare = ACTIONS[name]
    if "revision" in arguments:
        arguments = arguments | {"revision": scene.revision}

    def run(name=name, arguments=arguments):
        assert call(name, arguments), name

    def before():
        if name == "undo":
            run("write_file", {"path": "log", "content": "x", "append": True})
        elif prepare is not None:
            prepare(scene)

    return median_time(run, before)
