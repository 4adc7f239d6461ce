"""What an agent reads and searches, beside deepagents, ripgrep and obstore."""

import json
import shutil
import subprocess
import sys

import re2
from deepagents.backends import filesystem as deep

from tests.benchmarks.timing import OURS, Side, compare
from tests.stores import servers
from tests.stores.proxy import proxy_process
from vfs_actions import ActionContext, Toolkit
from vfs_actions.documents import processes
from vfs_actions.documents.kinds import IMAGES, kind_of
from vfs_core import copy_between_filesystems, open_filesystem

WORDS = "def __init__"
#: A common literal, a rare one, a regex, and a word in any case: our arguments, and ripgrep's.
SEARCHES = [
    ({"pattern": WORDS}, ["-F"]),
    ({"pattern": "ZeroDivisionError"}, ["-F"]),
    ({"pattern": r"class \w+Error\("}, []),
    ({"pattern": "deadlock", "ignore_case": True}, ["-i"]),
]
_GREP_BUCKET = """
import json, sys
from vfs_actions import ActionContext, Toolkit
from vfs_core import open_filesystem
bucket, endpoint, words = sys.argv[1:]
toolkit, found, cursor = Toolkit(), [], ""
context = ActionContext(open_filesystem(f"s3://{bucket}/tree", endpoint_url=endpoint))
while cursor is not None:
    page = toolkit.run("grep", {"pattern": words, "cursor": cursor}, context).data
    found, cursor = found + page["paths"], page["next_cursor"]
print(json.dumps(found))
"""
_FETCH_BUCKET = """
import asyncio, json, os, sys
from obstore.store import S3Store
bucket, endpoint, words = sys.argv[1:]
store = S3Store(bucket, prefix="tree", endpoint=endpoint, client_options={"allow_http": True})
async def search(path, turns):
    async with turns:
        data = await (await store.get_async(path)).bytes_async()
    return path if words.encode() in bytes(data) else ""
async def main():
    turns, searches = asyncio.Semaphore(64), []
    async for page in store.list():
        paths = (each["path"] for each in page if not each["path"].startswith(".vfs/"))
        searches += (asyncio.create_task(search(path, turns)) for path in paths)
    print(json.dumps(await asyncio.gather(*searches)), flush=True)
    os._exit(0)  # Its threads can abort an interpreter that is shutting down.
asyncio.run(main())
"""


def every_page(fs, action, field, toolkit=None, **arguments):
    """Unless given one, with a new toolkit, which remembers nothing of an earlier round."""
    toolkit, context, found = toolkit or Toolkit(), ActionContext(fs), []
    while True:
        result = toolkit.run(action, arguments, context)
        found += result.data[field]
        arguments["cursor"] = result.data["next_cursor"]
        if arguments["cursor"] is None:
            return found


def actions(bench):
    for rows in (reads, globs, greps, grep_on_s3):
        yield from rows(bench)


def _forget():
    """Empty every cache outside the toolkit, and stop the process that converts documents."""
    re2.purge()
    processes._close_idle()


def _first(search, answer):
    return Side(lambda: search(Toolkit()), answer, _forget)


def _repeated(search, answer):
    toolkit = Toolkit()
    search(toolkit)
    return Side(lambda: search(toolkit), answer)


def reads(bench):
    root = bench.folder()
    fs, backend = open_filesystem(root), deep.FilesystemBackend(root, max_file_size_mb=100)
    toolkit, context = Toolkit(), ActionContext(fs)
    fs.write(
        "src/small.py",
        "".join(f"value_{number:02d} = compute({number:011d})\n" for number in range(32)),
    )
    fs.write("large.log", "".join(f"{number:09d} {'x' * 89}\n" for number in range(300_000)))

    def reading(path, first, count):
        arguments = {"path": path, "start_line": first + 1, "max_lines": count}
        return {
            OURS: Side(
                lambda: toolkit.run("read_file", arguments, context),
                lambda result: result.data["content"].splitlines(),
            ),
            "deepagents": Side(
                lambda: backend.read("/" + path, first, count),
                lambda result: result.file_data["content"].splitlines(),
            ),
        }

    yield compare(
        "`read_file`, 1 KiB", reading("src/small.py", 0, 2000), {"deepagents": 1}, repeat=1000
    )
    yield compare(
        "`read_file`, 5 lines from the middle of 30 MB",
        reading("large.log", 150_000, 5),
        {"deepagents": 4},
    )


def globs(bench):
    fs, backend = open_filesystem(bench.tree), deep.FilesystemBackend(bench.tree)

    def undotted(paths):
        # deepagents' `*` passes over names that start with a dot.
        return {path for path in paths if "/." not in "/" + path}

    def search(toolkit):
        return every_page(fs, "glob", "paths", toolkit, pattern="**/*.py")

    theirs = Side(
        lambda: backend.glob("**/*.py"),
        lambda result: undotted(match["path"][1:] for match in result.matches),
    )
    for when, side in (("first time", _first), ("repeated", _repeated)):
        sides = {OURS: side(search, undotted), "deepagents": theirs}
        yield compare(
            f"`glob` `**/*.py` over the tree, every page, {when}", sides, {"deepagents": 5}
        )


def _in_sources(places):
    # Tools differ on what counts as a text file, so they are compared on Python files.
    return {(path, int(line)) for path, line in places if path.endswith(".py")}


def _our_places(matches):
    return _in_sources((match["path"], match["line"]) for match in matches)


def _beside_ripgrep(work, root, side, target, searches=SEARCHES, **options):
    """One row, with the mean time of the searches. Each is timed apart, so each can start cold."""
    fs = open_filesystem(root, **options)

    def places_in(printed):
        lines = printed.decode(errors="replace").split("\n")[:-1]
        return _in_sources(line[2:].split(":", 2)[:2] for line in lines)

    def timed(arguments, flags):
        # Looking for ignore files would cost ripgrep half as much again, and the tree has none.
        options = ["-n", "--hidden", "--no-config", "--no-ignore", *flags]
        command = ["rg", *options, arguments["pattern"], "."]
        ripgrep = Side(lambda: subprocess.check_output(command, cwd=root), places_in)
        ours = side(lambda kit: every_page(fs, "grep", "matches", kit, **arguments), _our_places)
        sides = {OURS: ours, "ripgrep": shutil.which("rg") and ripgrep}
        return compare(work, sides, {"ripgrep": target}, rounds=5)

    with fs:
        rows = [timed(*search) for search in searches]
    for name in rows[0].seconds:
        rows[0].seconds[name] = sum(row.seconds[name] for row in rows) / len(rows)
    return rows[0]


def _without_documents(root):
    for path in root.rglob("*"):
        if path.is_file() and kind_of(path.read_bytes()) not in (None, *IMAGES):
            path.unlink()
    return root


def greps(bench):
    work, tree = "`grep` over the tree, every page", bench.tree
    plain = _without_documents(bench.copy())
    yield _beside_ripgrep(f"{work}, first time", tree, _first, 0.5)
    equal_work = f"{work}, first time, without documents"
    yield _beside_ripgrep(equal_work, plain, _first, 0.5)
    yield _beside_ripgrep(f"{work}, repeated", tree, _repeated, 1)
    yield _beside_ripgrep(f"{work}, repeated, `watch=True`", tree, _repeated, 2, watch=True)

    fs, backend = open_filesystem(tree), deep.FilesystemBackend(tree)

    def search(toolkit):
        return every_page(fs, "grep", "matches", toolkit, pattern=WORDS)

    # It runs ripgrep, and takes only literals.
    theirs = shutil.which("rg") and Side(
        lambda: backend.grep(WORDS),
        lambda result: _in_sources((m["path"][1:], m["line"]) for m in result.matches),
    )
    for when, side in (("first time", _first), ("repeated", _repeated)):
        sides = {OURS: side(search, _our_places), "deepagents": theirs}
        yield compare(f"`grep` for a common literal, every page, {when}", sides, rounds=5)


def grep_on_s3(bench):
    with servers.minio_server() as server, proxy_process(server.endpoint, 0.02) as endpoint:
        bucket = server.new_bucket()
        with open_filesystem(f"s3://{bucket}/tree", **server.options) as fs:
            copy_between_filesystems(open_filesystem(bench.tree), "", fs, "", overwrite=True)
            fs.commit()

        def in_new_process(program):
            command = [sys.executable, "-c", program, bucket, endpoint, WORDS]
            return Side(
                lambda: subprocess.check_output(command),
                lambda printed: {path for path in json.loads(printed) if path.endswith(".py")},
            )

        sides = {OURS: in_new_process(_GREP_BUCKET), "obstore": in_new_process(_FETCH_BUCKET)}
        work = "`grep` of the committed tree on S3, every page, new process, 20 ms"
        yield compare(work, sides, {"obstore": 4}, rounds=3)
