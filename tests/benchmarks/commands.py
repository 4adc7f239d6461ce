"""`run_command`, beside the same work done natively."""

import subprocess
import sys

from tests.benchmarks.history import Git
from tests.benchmarks.timing import OURS, Row, Side, compare
from tests.stores import servers
from tests.stores.proxy import Proxy
from vfs_actions import ActionContext, Sandbox, Toolkit
from vfs_core import open_filesystem

_COMMIT = "git add -A && git -c gc.auto=0 -c user.name=a -c user.email=a commit -qm a"
_TESTS = "python tests/runtests.py --parallel 1 basic lookup queries > /dev/null 2>&1"


def commands(bench):
    root, native = bench.copy(), bench.copy()
    env = {"PYTHONPATH": "."}
    toolkit = Toolkit(
        allow="write", commands=Sandbox(read_only=[sys.prefix, sys.base_prefix], env=env)
    )
    context = ActionContext(open_filesystem(root))

    def ours(command, context=context):
        return lambda: toolkit.run("run_command", {"command": command}, context).data["exit_code"]

    def theirs(command):
        path = {"PATH": f"{sys.prefix}/bin:/usr/bin:/bin"}
        return lambda: (
            subprocess.run(command, shell=True, cwd=native, env=env | path, check=True).returncode
        )

    copy = bench.folder() / "copy"
    sides = {
        OURS: Side(ours("true"), before=toolkit.close),
        "cp -a": Side(theirs(f"cp -a . {copy}"), before=theirs(f"rm -rf {copy}")),
    }
    yield compare("`run_command`, the first of a run", sides, {"cp -a": 1 / 3}, rounds=3)
    git = Git(native)
    git.start_afresh()
    git.checkpoint()
    git.tune()
    watched = ActionContext(open_filesystem(bench.copy(), watch=True))
    for name, each in (("", context), (", `watch=True`", watched)):
        sides = {OURS: ours("true", each), "git status": theirs("git status > /dev/null")}
        yield compare(f"`run_command` that does nothing{name}", sides, {"git status": 1 / 2})
        edit = "echo x >> edited.txt"
        sides = {OURS: ours(edit, each), "git": theirs(f"{edit} && {_COMMIT}")}
        yield compare(f"`run_command` that edits one file{name}", sides)
    if (root / "tests/runtests.py").exists():
        sides = {OURS: ours(_TESTS), "native": theirs(_TESTS)}
        yield compare("`run_command` of Django's tests", sides, {"native": 1 / 1.1}, rounds=3)
    with servers.minio_server() as server, Proxy(server.endpoint) as proxy:
        fs = open_filesystem(server.new_url(), **server.options | {"endpoint_url": proxy.endpoint})
        fs.write_many({f"d{number % 10}/{number}.txt": "x" for number in range(200)})
        (run := ours("cat */*", ActionContext(fs)))()
        start = len(proxy.requests)
        run()
        reads = [
            r for r in proxy.requests[start:] if r.operation == "GetObject" and ".txt" in r.key
        ]
        yield Row("`run_command` on S3, warm", count=(len(reads), 0, "files read"))
    toolkit.close()
