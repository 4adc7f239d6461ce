"""Starting up, and calling through MCP, the command line and a task."""

import asyncio
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from tests.benchmarks.timing import OURS, Row, Side, compare, median_time
from vfs_actions import ActionContext, Input, action
from vfs_actions.tasks import Agent, AgentBackend, Report
from vfs_core import open_filesystem

VFS = [sys.executable, "-m", "vfs_actions.cli"]
_IMPORTS = 9


def hosts(bench):
    root = bench.folder()
    (root / "a.txt").write_text("hello")
    yield _import_time()
    yield from _mcp(root)

    def command(*arguments):
        return lambda: subprocess.run(arguments, check=True, capture_output=True) and None

    for arguments in (["--help"], ["cat", root / "a.txt"], ["commit", root]):
        sides = {OURS: command(*VFS, *arguments), "bare Python": command(sys.executable, "-c", "")}
        yield compare(f"`vfs {arguments[0]}`", sides)
    yield _task(root)


def _import_time():
    def seconds(module):
        timed = f"from time import perf_counter as t; at = t(); import {module}; print(t() - at)"
        return float(subprocess.check_output([sys.executable, "-c", timed]))

    rounds = [(seconds("vfs_core"), seconds("fsspec")) for _ in range(_IMPORTS)]
    ours, theirs = (sorted(times)[_IMPORTS // 2] for times in zip(*rounds, strict=True))
    return Row("`import vfs_core`", {OURS: ours, "fsspec": theirs}, {"fsspec": 2})


def _mcp(root):
    commands = {
        OURS: [*VFS, "mcp", str(root)],
        "idle server": [sys.executable, "-P", str(Path(__file__).with_name("idle_server.py"))],
    }
    if node := shutil.which("mcp-server-filesystem"):
        # It greets on standard error.
        commands["Node server"] = ["sh", "-c", 'exec "$0" "$1" 2>/dev/null', node, str(root)]
    arguments = {"path": str(root / "a.txt")}

    async def read(client, times):
        for _ in range(times):
            result = await client.call_tool("read_file", arguments)
        return "hello" in result.content[0].text and not result.is_error

    with start_blocking_portal() as portal, ExitStack() as running:

        def start(name):
            server = StdioServerParameters(command=commands[name][0], args=commands[name][1:])
            return running.enter_context(portal.wrap_async_context_manager(Client(server)))

        aim = {"idle server": 1}
        starts = {
            name: Side(lambda name=name: portal.call(read, start(name), 1), before=running.close)
            for name in commands
        }
        yield compare("MCP cold start, to the first answer", starts, aim)
        running.close()
        calls = {name: lambda c=start(name): portal.call(read, c, 200) for name in commands}  # noqa: B008
        row = compare("MCP call", calls, aim)
        row.seconds = {name: seconds / 200 for name, seconds in row.seconds.items()}
        yield row


class Ping(Input):
    input: int


@action()
def ping(params: Ping, context: ActionContext) -> str:
    """Do nothing."""
    return "pong"


def _task(root):
    async def requests():
        agent, context = Agent("idle", {"vfs.request": ping}), ActionContext(open_filesystem(root))
        async with AgentBackend(agent, context, result=Report.of) as backend:
            for number in range(1000):
                assert (await backend.submit(number)).status == "completed"

    seconds = median_time(lambda: asyncio.run(requests())) / 1000
    return Row("a task request that does nothing, submit to result", {OURS: seconds})
