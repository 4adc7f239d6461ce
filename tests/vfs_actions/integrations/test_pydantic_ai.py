import asyncio
import os
from datetime import timedelta

import pytest
from pydantic_ai import RunContext, ToolApproved
from pydantic_ai.workspaces import Workspace, WorkspaceRef
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

from tests.stores.trees import contents
from tests.vfs_actions.integrations.scripted_agents import Call, PydanticAI
from vfs_actions import ActionContext, Toolkit
from vfs_actions.integrations.pydantic_ai import FileToolset, FileWorkspace, FileWorkspaceBackend
from vfs_core import ConflictError, open_filesystem

WRITE = Toolkit(allow="write")


@pytest.fixture
def files(tmp_path):
    return open_filesystem(tmp_path, durable=False)


@pytest.fixture
def context(files):
    return ActionContext(files, run_id="run")


class TestWorkspaceConformance(WorkspaceBackendSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def backend(self, context):
        return FileWorkspaceBackend(WRITE, context)

    @pytest.fixture
    def has_real_posix_shell(self):
        return False

    @pytest.fixture
    def attach_backend(self, context):
        ctx = RunContext(deps=context, model=None, usage=None)
        return lambda ref: FileWorkspace(WRITE).get_workspace(ctx, ref=ref)


def test_arguments_that_are_not_a_json_object_never_abort_the_run(context):
    script = [[Call("read_file", text)] for text in ('{"path": ', "[1]", "{", '"a"')]
    run = PydanticAI(Toolkit(), script).start(context)
    assert len(run.told) == 4
    assert all("Usage: read_file(path" in told for told in run.told)


def test_changes_in_one_response_land_in_order(files, context):
    appends = [Call("write_file", {"path": "a", "content": c, "append": True}) for c in "abcdef"]
    PydanticAI(WRITE, [appends]).start(context)
    assert files.read("a") == b"abcdef"


def test_a_prefixed_toolset_runs_the_same_actions(files, context):
    agent = PydanticAI(WRITE, [[Call("vfs_write_file", {"path": "a", "content": "1"})]])
    agent.start(context, toolsets=[FileToolset(WRITE).prefixed("vfs")])
    assert contents(files) == {"a": b"1"}


def test_a_history_resumed_twice_gets_the_first_result_on_any_store(fs):
    append = Call("write_file", {"path": "log", "content": "x", "append": True})
    agent, context = PydanticAI(WRITE, [[append]], approval=True), ActionContext(fs)
    paused = agent.start(context)
    first, second = agent.resume(paused, context), agent.resume(paused, context)
    assert first.told == second.told == ["Appended to 'log' (1 byte)."]
    assert contents(fs) == {"log": b"x"}


REWRITTEN = ToolApproved(override_args=PydanticAI.write("a", "the reviewer's").arguments)


def test_a_reviewer_can_rewrite_what_they_were_shown(files, context):
    agent = PydanticAI(WRITE, [[PydanticAI.write("a", "the model's")]], approval=True)
    assert not agent.resume(agent.start(context), context, REWRITTEN).shown
    assert contents(files) == {"a": b"the reviewer's"}


def test_a_rewritten_call_is_shown_first_if_its_files_have_changed(files, context):
    agent = PydanticAI(WRITE, [[PydanticAI.write("a", "the model's")]], approval=True)
    paused = agent.start(context)
    files.write("a", "a person's work")
    paused = agent.resume(paused, context, REWRITTEN)
    assert "-a person's work" in paused.shown[0] and "+the reviewer's" in paused.shown[0]
    assert contents(files) == {"a": b"a person's work"}
    assert not agent.resume(paused, context, REWRITTEN).shown
    assert contents(files) == {"a": b"the reviewer's"}


def test_a_call_rewritten_to_another_path_is_shown_and_never_lands_as_the_models(files, context):
    agent = PydanticAI(WRITE, [[PydanticAI.write("b", "the model's")]], approval=True)
    paused = agent.resume(agent.start(context), context, REWRITTEN)
    assert "+the reviewer's" in paused.shown[0]
    assert "+the model's" in agent.resume(paused, context).shown[0]
    assert contents(files) == {}


def test_a_week_old_preview_is_dropped_and_shown_again(files, context, tmp_path):
    agent = PydanticAI(WRITE, [[PydanticAI.write("a", "1")]], approval=True)
    paused = agent.start(context)
    (waiting,) = files.private("approvals").list_contents()
    long_ago = (waiting.modified - timedelta(days=8)).timestamp()
    os.utime(next(tmp_path.rglob(waiting.path)), (long_ago, long_ago))
    PydanticAI(WRITE, [[PydanticAI.write("b", "2")]], approval=True).start(context)

    asked_again = agent.resume(paused, context)
    assert asked_again.shown == paused.shown and contents(files) == {}
    agent.resume(asked_again, context)
    assert contents(files) == {"a": b"1"}


def test_a_tool_of_the_hosts_works_in_the_tenants_workspace_under_policy(files, context):
    async def shout(ctx: RunContext[ActionContext], path: str) -> str:
        await ctx.workspace.write_text(path, (await ctx.workspace.read_text(path)).upper())
        return "shouted"

    before = {"a": b"hello", ".env": b"hunter2", "locked": b"quiet"}
    files.write_many(before)
    events = []
    toolkit = Toolkit(allow="write", protect=["locked"], on_event=events.append)
    script = [[Call("shout", {"path": path})] for path in (".env", "locked", "missing", "a")]
    run = PydanticAI(toolkit, script).start(
        context, tools=[shout], toolsets=[], capabilities=[FileWorkspace(toolkit)]
    )
    assert run.told[-1] == "shouted" and "hunter2" not in str(run.told).lower()
    assert contents(files) == before | {"a": b"HELLO"}
    assert [(e.paths, e.outcome) for e in events if e.action == "write_file"] == [
        (("locked",), "access_denied"),
        (("a",), "ok"),
    ]
    assert toolkit.undo_all(context).ok
    assert contents(files) == before


def test_a_ref_never_chooses_the_tenant(files):
    capability = FileWorkspace(WRITE)
    theirs = FileWorkspaceBackend(WRITE, ActionContext(files, tenant="globex")).ref
    ctx = RunContext(deps=ActionContext(files, tenant="acme"), model=None, usage=None)
    assert capability.get_workspace(ctx, ref=theirs) is None
    assert capability.get_workspace(ctx, ref=WorkspaceRef(provider="local", id="/")) is None


@pytest.mark.parametrize("toolkit", [Toolkit(), Toolkit(allow="all", approve=lambda _: False)])
@pytest.mark.parametrize(
    "change",
    [
        ("write_bytes", "d/a", b"new"),
        ("make_dir", "e"),
        ("remove", "d/a"),
        ("remove", "d"),
        ("move", "d", "e"),
        ("copy", "d", "e"),
    ],
)
def test_a_workspace_change_needs_to_be_allowed_and_approved(toolkit, change, files, context):
    files.write("d/a", "old")
    workspace = Workspace(FileWorkspaceBackend(toolkit, context))
    with pytest.raises(PermissionError):
        asyncio.run(getattr(workspace, change[0])(*change[1:]))
    assert contents(files) == {"d/a": b"old"} and not files.exists("e")


def test_a_workspace_does_not_overwrite_what_changed_since_it_was_read(fs):
    workspace = Workspace(FileWorkspaceBackend(WRITE, ActionContext(fs)))
    asyncio.run(workspace.write_bytes("a", b"\0first"))
    assert asyncio.run(workspace.read_bytes("a")) == b"\0first"
    fs.write("a", "a person's work")
    with pytest.raises(ConflictError):
        asyncio.run(workspace.write_bytes("a", b"mine"))
    assert fs.read("a") == b"a person's work"


def test_links_in_a_workspace(files, context, tmp_path):
    """The conformance suite makes its links with commands, and so skips these rules."""
    files.write_many({"d/e/a": "a", "b": "b", ".env": "hunter2"})
    links = {
        "to_e": "d/e",
        "to_b": "b",
        "also_to_b": "b",
        "loop": "loop",
        "out": "..",
        "secret": ".env",
    }
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    workspace = Workspace(FileWorkspaceBackend(WRITE, context))

    async def check():
        assert await workspace.backend.realpath("/to_e/../missing") == "/d/missing"
        for refused in ("loop/x", "out/x", "secret"):
            with pytest.raises(PermissionError):
                await workspace.realpath(refused)
        assert {e.name for e in await workspace.list_dir("/") if e.is_dir} == {"d", "to_e"}
        await workspace.write_bytes("to_b", b"through")
        await workspace.remove("to_e")
        await workspace.copy("d/e/a", "to_b")
        await workspace.move("b", "also_to_b")

    asyncio.run(check())
    assert not (tmp_path / "to_e").is_symlink() and not (tmp_path / "to_b").is_symlink()
    assert [files.read(p) for p in ("d/e/a", "also_to_b", "to_b")] == [b"a", b"through", b"a"]
