"""What an agent reads and searches, beside deepagents and ripgrep."""

import shutil
import subprocess
from unittest import mock

from deepagents.backends import filesystem as deep

from tests.benchmarks.timing import OURS, Side, compare, first_and_again
from vfs_actions import ActionContext, Toolkit
from vfs_core import open_filesystem

WORDS = "def __init__"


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

    tree, tree_backend = open_filesystem(bench.tree), deep.FilesystemBackend(bench.tree)

    def undotted(paths):
        # deepagents' `*` passes over names that start with a dot.
        return {path for path in paths if "/." not in "/" + path}

    yield from first_and_again(
        "`glob` `**/*.py` over the tree, every page",
        {
            OURS: Side(lambda: every_page(tree, "glob", "paths", pattern="**/*.py"), undotted),
            "deepagents": Side(
                lambda: tree_backend.glob("**/*.py"),
                lambda result: undotted(match["path"][1:] for match in result.matches),
            ),
        },
        {"deepagents": 5},
    )

    def in_sources(places):
        # The three differ on what counts as a text file, so they are compared on Python files.
        return {(path, int(line)) for path, line in places if path.endswith(".py")}

    def without_ripgrep():
        with mock.patch.object(deep, "_resolve_ripgrep_path", lambda: None):
            return tree_backend.grep(WORDS)

    def ripgrep():
        command = ["rg", "-n", "--hidden", "--no-config", "--no-ignore", "-F", WORDS, "."]
        return subprocess.check_output(command, cwd=bench.tree)

    def places_in(printed):
        lines = printed.decode(errors="replace").split("\n")[:-1]
        return in_sources(line[2:].split(":", 2)[:2] for line in lines)

    ours = Side(
        lambda: every_page(tree, "grep", "matches", pattern=WORDS),
        lambda matches: in_sources((match["path"], match["line"]) for match in matches),
    )
    theirs = Side(
        without_ripgrep,
        lambda result: in_sources((m["path"][1:], m["line"]) for m in result.matches),
    )
    yield from first_and_again(
        "`grep` over the tree, every page",
        {
            OURS: ours,
            "deepagents": theirs,
            "ripgrep": shutil.which("rg") and Side(ripgrep, places_in),
        },
        {"deepagents": 5, "ripgrep": 1 / 3},
    )
