"""Commands through each host."""

import asyncio

import pytest
from mcp import StdioServerParameters

from tests.vfs_actions.integrations import scripted_agents as agents
from tests.vfs_actions.integrations.test_mcp import VFS, Person, both_protocols, calls, writable
from tests.vfs_actions.sandbox.methods import CONFINING, sandbox_by
from vfs_actions import ActionContext, Toolkit
from vfs_core import open_filesystem

#: It says how often it has run, since a run's home is kept between its commands.
COUNTING = "echo ran >> ~/runs; cp ~/runs a.txt; cat a.txt"


@pytest.fixture
def fs(tmp_path):
    fs = open_filesystem(tmp_path, durable=False)
    fs.write_many({"a.txt": "one\n", ".env": "MARKER"})
    return fs


@pytest.mark.parametrize("network", [False, True])
@pytest.mark.parametrize("host", [agents.PydanticAI, agents.DeepAgents, agents.OpenAIAgents])
@pytest.mark.slow
def test_a_run_that_pauses_for_approval_runs_the_command_once(fs, host, network):
    toolkit = Toolkit(allow="write", commands=sandbox_by(network=network))
    name = "execute" if host is agents.DeepAgents else "run_command"
    agent = host(toolkit, [[agents.Call(name, {"command": COUNTING})]], approval=True)
    context = ActionContext(fs, run_id="run")
    paused = agent.start(context)
    assert ("has not run yet" if network else "+ran") in paused.shown[0]
    assert fs.read("a.txt") == b"one\n"
    assert "ran\n" in agent.resume(paused, context).told[0] and fs.read("a.txt") == b"ran\n"
    assert toolkit.run("run_command", {"command": "cat ~/runs"}, context).data["output"] == "ran\n"


@both_protocols
@pytest.mark.parametrize("network", [False, True])
def test_mcp_confirms_and_runs_it_once(fs, protocol, network):
    toolkit = Toolkit(allow="write", commands=sandbox_by(network=network))
    server, person = writable(fs, toolkit, confirm=True), Person("accept")
    (result,) = calls(server, protocol, ("run_command", {"command": COUNTING}), person=person)
    assert result.structured_content["output"] == "ran\n" and fs.read("a.txt") == b"ran\n"
    assert COUNTING in person.questions[0]


@pytest.mark.slow
def test_vfs_mcp_commands(fs, tmp_path):
    sandbox_by()
    options = ["--allow", "write", "--commands", "--command-env", "A=1", "--command-env", "B"]
    server = StdioServerParameters(
        command=VFS[0], args=[*VFS[1:], "mcp", str(tmp_path), *options], env={"B": "2", "C": "3"}
    )
    command = {"command": "echo $A$B$C > a.txt; cat a.txt; ls -A"}
    ran, _ = calls(server, "2025-11-25", ("run_command", command), ("undo", {}))
    assert ran.structured_content["output"] == "12\na.txt\n" and fs.read("a.txt") == b"one\n"


def test_the_command_options_need_commands(vfs, folder):
    assert "need --commands" in vfs.error("mcp", folder.root, "--command-git", status=2)


@pytest.mark.parametrize("method", CONFINING)
def test_deepagents_files_and_commands_use_the_same_paths(method):
    from deepagents.middleware.filesystem import supports_execution

    from vfs_actions.integrations.deepagents import file_backend

    context = ActionContext(open_filesystem("memory://"))
    assert not supports_execution(file_backend(Toolkit(allow="all"), context=context))
    toolkit = Toolkit(allow="write", commands=sandbox_by(method, max_output=100))
    backend = file_backend(toolkit, context=context)
    path = backend.write("/src/a.txt", "one\n").path
    assert backend.execute(f"sed -i s/one/two/ {path}; cat src/a.txt").output == "two\n"
    assert [match["path"] for match in backend.glob(path.replace("a.txt", "*")).matches] == [path]
    toolkit.close()  # The next checkout may be somewhere else.
    assert backend.read(path).file_data["content"] == "two\n"
    assert backend.execute("seq 1000").truncated


def test_a_pydantic_ai_workspace_runs_commands(fs, tmp_path):
    from pydantic_ai.workspaces import Workspace, WorkspaceOutputLimitError

    from vfs_actions.integrations.pydantic_ai import FileWorkspaceBackend

    toolkit = Toolkit(
        allow="write", commands=sandbox_by(max_output=1000), rename={"run_command": "bash"}
    )
    workspace = Workspace(FileWorkspaceBackend(toolkit, context := ActionContext(fs)))

    async def main():
        script = 'echo "$X" > a.txt; echo out; echo err >&2; exit 7'
        ran = await workspace.run(["sh", "-c", script], env={"X": "a 'b' $c"})
        assert (ran.exit_code, ran.stdout, ran.stderr) == (7, "out\n", "err\n")
        assert await workspace.read_text("a.txt") == "a 'b' $c\n"
        with pytest.raises(WorkspaceOutputLimitError):
            await workspace.run(["seq", "1000"])
        with pytest.raises(PermissionError):
            await workspace.write_text(str(tmp_path.with_name("beside.txt")), "")

    asyncio.run(main())
    assert toolkit.undo_all(context).ok and fs.read("a.txt") == b"one\n"
