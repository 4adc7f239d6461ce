"""Files on disk, in memory and in SQLite."""

import asyncio
import itertools
import os

import fsspec
import obstore.store
import opendal
from fsspec.implementations.dirfs import DirFileSystem

from tests.benchmarks.timing import OURS, Side, compare
from vfs_core import open_filesystem

KIB = os.urandom(1024)
DEEP = "one/two/three/file.bin"


def _peers(root):
    return DirFileSystem(str(root), fsspec.filesystem("file")), obstore.store.LocalStore(root)


def local(bench):
    root = bench.folder()
    fs, (spec, store) = open_filesystem(root), _peers(root)
    dal = opendal.Operator("fs", root=str(root), atomic_write_dir=str(bench.folder()))
    fs.write(DEEP, KIB)
    yield compare(
        "local read, 1 KiB, depth 4",
        {
            OURS: lambda: fs.read(DEEP),
            "fsspec": lambda: spec.cat_file(DEEP),
            "obstore": Side(lambda: store.get(DEEP).bytes(), bytes),
            "OpenDAL": lambda: dal.read(DEEP),
        },
        {"fsspec": 2, "obstore": 2},
        repeat=2000,
    )
    yield compare(
        "local stat",
        {
            OURS: lambda: fs.stat(DEEP).size,
            "fsspec": lambda: spec.info(DEEP)["size"],
            "obstore": lambda: store.head(DEEP)["size"],
            "OpenDAL": lambda: dal.stat(DEEP).content_length,
        },
        {"fsspec": 0.8},
        repeat=2000,
    )

    def writing(write):
        return Side(
            lambda: write(DEEP, KIB),
            lambda _: (root / DEEP).read_bytes(),
            lambda: fs.write(DEEP, ""),
        )

    hasty = open_filesystem(root, durable=False)
    yield compare(
        "local overwrite, `durable=False`",
        {OURS: writing(hasty.write), "obstore": writing(store.put)},
        {"obstore": 0.8},
        rounds=15,
        repeat=200,
    )
    yield compare(
        "local overwrite, durable",
        {OURS: writing(fs.write), "OpenDAL": writing(dal.write)},
        {"OpenDAL": 1},
        rounds=15,
        repeat=100,
    )

    tree, (tree_spec, tree_store) = open_filesystem(bench.tree), _peers(bench.tree)
    yield compare(
        "list the tree with sizes",
        {
            OURS: lambda: {
                e.path: e.size for e in tree.list_contents(recursive=True) if e.kind == "file"
            },
            "fsspec": lambda: {p: i["size"] for p, i in tree_spec.find("", detail=True).items()},
            "obstore": Side(
                lambda: {each["path"]: each["size"] for each in tree_store.list().collect()}
            ),
        },
        {"fsspec": 2},
    )


def memory(bench):
    fs, spec = open_filesystem("memory://"), fsspec.filesystem("memory")
    yield compare(
        "memory write",
        {
            OURS: Side(lambda: fs.write(DEEP, KIB), lambda _: fs.read(DEEP)),
            "fsspec": Side(lambda: spec.pipe_file(DEEP, KIB), lambda _: spec.cat_file(DEEP)),
        },
        {"fsspec": 2},
        repeat=5000,
    )
    files = {f"d{number // 100}/f{number}": b"x" for number in range(20_000)}
    fs.write_many(files)
    spec.pipe(files)
    yield compare(
        "memory list, 100 of 20,000",
        {
            OURS: Side(lambda: list(fs.list_contents("d7")), lambda es: {e.path for e in es}),
            "fsspec": Side(lambda: spec.ls("d7"), lambda infos: {i["name"][1:] for i in infos}),
        },
        {"fsspec": 20},
        repeat=50,
    )
    spec.store.clear()


def sqlite(bench):
    from agentfs_sdk import AgentFS, AgentFSOptions

    folder, calls = bench.folder(), 100
    contents = [os.urandom(4096) for _ in range(calls)]
    fs = open_filesystem(f"sqlite://{folder}/vfs.db", create=True)
    with asyncio.Runner() as runner:
        # By default it is as durable as we are: a write-ahead log, and `synchronous = FULL`.
        agent = runner.run(AgentFS.open(AgentFSOptions(path=str(folder / "agent.db"))))

        def beside(work, ours, theirs):
            # All of a turn's calls run inside the peer's event loop, so that it is started once.
            async def turn():
                return [await theirs() for _ in range(calls)]

            sides = {
                OURS: lambda: [ours() for _ in range(calls)],
                "agentfs": lambda: runner.run(turn()),
            }
            row = compare(f"SQLite {work}", sides, {"agentfs": 5})
            row.seconds = {name: seconds / calls for name, seconds in row.seconds.items()}
            return row

        async def their_size():
            return (await agent.fs.stat(DEEP)).size

        # New bytes each time, since SQLite would skip a page that stays the same.
        ours, theirs = (itertools.cycle(contents) for _ in range(2))

        def write():
            fs.write(DEEP, next(ours))

        yield beside("overwrite, 4 KiB", write, lambda: agent.fs.write_file(DEEP, next(theirs)))
        yield beside("read, 4 KiB", lambda: fs.read(DEEP), lambda: agent.fs.read_file(DEEP, None))
        yield beside("stat", lambda: fs.stat(DEEP).size, their_size)
        runner.run(agent.close())
