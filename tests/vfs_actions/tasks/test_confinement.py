"""A request's actions reach the filesystem only through its draft, under the toolkit's policy."""

import asyncio

import pytest

from tests.vfs_actions.tasks.desk import Desk, Named, on_a_loop
from vfs_actions import ActionContext, Input, Toolkit, action
from vfs_actions.tasks import Agent, AgentBackend, AgentContext, Report, Signal
from vfs_core import ConfigError, Registry, open_filesystem


@on_a_loop
async def test_other_filesystems_can_be_read_and_not_changed():
    archive = open_filesystem("memory://")
    archive.write("old", "kept")
    async with Desk(
        routes={"copy": "copy_between_filesystems"},
        signal=lambda request: Signal("copy", request.input),
        toolkit={"allow": "all"},
        context={"filesystems": {"archive": archive}},
    ) as desk:
        inward = {"source": "old", "destination": "new", "source_filesystem": "archive"}
        outward = {"source": "new", "destination": "out", "destination_filesystem": "archive"}
        assert (await desk.backend.submit(inward)).status == "completed"
        assert (await desk.backend.submit(outward)).status == "failed"
    assert (desk.files(), archive.exists("out")) == (["new"], False)


@pytest.mark.parametrize("mutates", [False, True])
@on_a_loop
async def test_the_context_holds_no_way_to_the_base(mutates):
    registry, base = Registry(), open_filesystem("memory://")
    registry.register("work", base)
    seen = []

    @action(mutates=mutates)
    def go_around(params: Input, context: AgentContext) -> str:
        """Write past `context.fs`, then fail."""
        seen.append((context.registry, context.tenant, context.actor))
        context.resolve().write("a", "")
        context.resolve("same").write("b", "")
        return ""

    context = ActionContext(
        "work", registry=registry, tenant="acme", actor="bot", filesystems={"same": "work"}
    )
    agent = Agent("desk", {"vfs.request": go_around})
    async with AgentBackend(agent, context, result=Report.of) as backend:
        assert (await backend.submit()).status == "failed"
    assert (seen, list(base.list_contents())) == ([(None, "acme", "bot")], [])


@on_a_loop
async def test_hiding_and_protection_hold():
    async with Desk(toolkit={"protect": ["terms"]}) as desk:
        for name in (".env", "terms"):
            assert (await desk.backend.submit(name)).status == "failed"
    assert desk.files() == []


@on_a_loop
async def test_a_filesystem_without_history_needs_undo_turned_off():
    async with Desk(open_filesystem("memory://", history=False)) as desk:
        assert "undo=False" in (await desk.backend.submit("a", request_id="r")).error


@pytest.mark.parametrize("name", ["commit", "rollback", "undo", "write_stream"])
def test_an_action_whose_history_would_end_with_the_draft_cannot_be_routed(name):
    with pytest.raises(ConfigError, match="draft"):
        Agent("desk", {"go": name}, toolkit=Toolkit(allow="all"))


@on_a_loop
async def test_a_revision_made_by_the_hosts_action_fails_the_request():
    @action(mutates=True)
    def save(params: Named, context) -> str:
        """Write, and commit if asked."""
        context.fs.write(params.input, "")
        return context.fs.commit().id if params.input == "commit" else ""

    async with Desk(routes={"vfs.request": save}) as desk:
        first = desk.fs.commit("first")
        assert "revision" in (await desk.backend.submit("commit")).error
        assert (await desk.backend.submit("plain")).status == "completed"
    assert (desk.files(), desk.fs.list_revisions()) == (["plain"], [first])


@on_a_loop
async def test_the_audit_trail_tells_drafted_changes_from_landed_ones():
    async with Desk(context={"actor": "bot"}) as desk:
        old = await desk.working_on("old")
        new = await desk.correct(old, "new", request_id="r")
    assert [(e.action, e.outcome, e.undo_id, e.request_id) for e in desk.events] == [
        ("file_note", "drafted", None, None),
        ("apply_request", "ok", new.undo_id, "r"),
        ("file_note", "drafted", None, None),
    ]
    assert (desk.events[1].paths, desk.events[1].actor) == (("new",), "bot")


@on_a_loop
async def test_approval_is_asked_on_the_hosts_loop_and_ends_with_the_request():
    questions = asyncio.Queue()

    async def approve(preview):
        answer = asyncio.get_running_loop().create_future()
        questions.put_nowait(([change.path for change in preview.changes], answer))
        return await answer

    async with Desk(toolkit={"approve": approve}) as desk:
        old = desk.backend.submit("old")
        _, unanswered = await questions.get()
        new = desk.correct(old, "new")
        paths, answer = await questions.get()
        await asyncio.wait([unanswered])
        assert (paths, unanswered.cancelled(), desk.files()) == (["new"], True, [])
        answer.set_result(True)
        assert (await new).status == "completed"

        refused = desk.backend.submit("refused")
        (await questions.get())[1].set_result("Not that one.")
        assert "Not that one." in (await refused).error
    assert desk.files() == desk.effects == ["new"]


@on_a_loop
async def test_effects_wait_for_the_files_and_cannot_fail_the_request():
    @action(mutates=True)
    def announce(params: Input, context: AgentContext) -> str:
        """Look at the host's files from a callback."""
        context.fs.write("a", "")
        context.on_success(lambda: 1 / 0)
        context.on_success(lambda: context.deps.effects.append(context.deps.files()))
        return ""

    async with Desk(routes={"vfs.request": announce}) as desk:
        assert (await desk.backend.submit()).status == "completed"
    assert desk.effects == [["a"]]


@on_a_loop
async def test_a_call_that_an_action_makes_stays_in_the_requests_draft():
    @action(mutates=True)
    def delegating(params: Named, context: AgentContext) -> str:
        """Have a built-in action write the file."""
        written = {"path": params.input, "content": ""}
        assert Toolkit(allow="write").run("write_file", written, context).ok
        context.update(status=params.input)
        return "Done."

    async with Desk(routes={"vfs.request": delegating}) as desk:
        for status in ("failed", "completed"):
            assert (await desk.backend.submit(status)).status == status
    assert desk.files() == ["completed"] and len(desk.fs.list_undo_records()) == 1
