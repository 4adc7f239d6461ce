"""What holds in every framework, shown with a real agent run in each."""

import asyncio
import os
import subprocess
import sys
import threading
import time

import pytest

from tests.stores.meddling import Meddling
from tests.stores.trees import contents
from tests.vfs_actions.integrations import scripted_agents as agents
from vfs_actions import ActionContext, Toolkit
from vfs_core import ConfigError, Filesystem, Registry, open_filesystem

HOSTS = [agents.PydanticAI, agents.LangChain, agents.DeepAgents, agents.OpenAIAgents]
with_async_graphs = pytest.mark.parametrize(
    "host", [*HOSTS, agents.AsyncLangChain, agents.AsyncDeepAgents]
)
in_each_host = pytest.mark.parametrize("host", HOSTS)
WRITE = Toolkit(allow="write")


@pytest.fixture
def files(open_store):
    fs = open_store("local", durable=False)
    fs.write("a.txt", "one\r\ntwo\r\n")
    return fs


def in_run(fs):
    return ActionContext(fs, run_id="run")


@with_async_graphs
def test_a_run_reads_recovers_edits_and_is_undone_in_its_own_tenant(host, tmp_path):
    registry = Registry.from_dict({"filesystems": {"work": {"url": f"{tmp_path}/{{tenant}}"}}})
    for tenant in ("acme", "acme-corp"):
        registry.get("work", tenant=tenant).write("a.txt", f"{tenant}\r\ndraft\r\n")
    events = []
    toolkit = Toolkit(allow="write", on_event=events.append)

    def context(given):
        return ActionContext("work", registry=registry, tenant=given["tenant"], run_id="run")

    script = [
        [host.read("a.txt")],
        [host.edit("a.txt", "drift", "final")],
        [host.edit("a.txt", "draft", "final")],
        [host.write("new/b.txt", "b")],
    ]
    run = host(toolkit, script, context=context).start({"tenant": "acme"})

    acme, other = (registry.get("work", tenant=tenant) for tenant in ("acme", "acme-corp"))
    assert "draft" in run.told[0] and "acme-corp" not in run.told[0]
    assert "draft" in run.told[1]
    assert contents(acme) == {"a.txt": b"acme\r\nfinal\r\n", "new/b.txt": b"b"}
    assert contents(other) == {"a.txt": b"acme-corp\r\ndraft\r\n"}
    assert [(event.tenant, event.action, event.outcome) for event in events] == [
        ("acme", "read_file", "ok"),
        ("acme", "edit_file", "no_match"),
        ("acme", "edit_file", "ok"),
        ("acme", "write_file", "ok"),
    ]
    assert toolkit.undo_all(context({"tenant": "acme"})).ok
    assert contents(acme) == {"a.txt": b"acme\r\ndraft\r\n"}


@in_each_host
def test_the_context_is_looked_up_for_every_call(host):
    stores = {tenant: open_filesystem("memory://") for tenant in ("acme", "globex")}
    tenants = iter(stores)

    def context(_given):
        tenant = next(tenants)
        return ActionContext(stores[tenant], tenant=tenant, run_id="run")

    host(WRITE, [[host.write("a", "1")], [host.write("a", "2")]], context=context).start({})
    assert [contents(fs) for fs in stores.values()] == [{"a": b"1"}, {"a": b"2"}]


@in_each_host
def test_a_run_without_a_context_is_the_hosts_error(host):
    with pytest.raises(Exception, match="expected an ActionContext, not dict") as caught:
        host(WRITE, [[host.read("a.txt")]]).start({"tenant": "acme"})
    assert isinstance(caught.value.__cause__ or caught.value, ConfigError)


@with_async_graphs
def test_policy_holds_and_no_number_of_failures_aborts_the_run(host, files):
    files.write_many({".env": "hunter2", "billing/card": "hunter2", "locked": "old"})
    before = contents(files)

    async def approve(preview):
        return "Not on a Friday."

    toolkit = Toolkit(allow="write", hide=["billing/"], protect=["locked"], approve=approve)
    script = [
        [host.read(".env"), host.read("billing/card"), host.read("../outside")],
        [host.read("a.txt")._replace(arguments={"self": 1, "config": 2})],
        [host.read("missing")],
        [host.write("locked", "new")],
        [host.write("a.txt", "new")],
    ]
    run = host(toolkit, script).start(in_run(files))
    assert len(run.told) == 7 and "hunter2" not in str(run.told)
    assert "Not on a Friday." in run.told[-1]
    assert contents(files) == before


@in_each_host
def test_an_image_reaches_the_model_as_an_image(host, files):
    files.write("chart.png", agents.PNG)
    run = host(Toolkit(), [[host.read("chart.png")]]).start(in_run(files))
    assert run.told == [("image/png", agents.PNG)]


@in_each_host
def test_a_context_built_for_each_call_still_knows_what_the_model_read(host, files):
    def person_edits(event):
        if event.action == "read_file":
            files.write("a.txt", "a person's work")

    toolkit = Toolkit(allow="write", on_event=person_edits)
    script = [[host.read("a.txt")], [host.write("a.txt", "mine")]]
    run = host(toolkit, script, context=lambda _given: in_run(files)).start({})
    assert "has changed since you read it" in run.told[1]
    assert files.read("a.txt") == b"a person's work"


@in_each_host
def test_a_context_built_for_each_call_needs_a_run_id_to_change_anything(host, files):
    def anew(_given):
        return ActionContext(files)

    script, kept = [[host.write("b.txt", "b")]], ActionContext(files)
    with pytest.raises(Exception, match="give it a run_id"):
        host(WRITE, script, context=anew).start({})
    assert not files.exists("b.txt")
    assert "two" in host(Toolkit(), [[host.read("a.txt")]], context=anew).start({}).told[0]
    host(WRITE, script, context=lambda _given: kept).start({})
    assert WRITE.undo_all(kept).ok and not files.exists("b.txt")


@in_each_host
def test_calls_that_share_an_id_all_act(host, files):
    grow = host.edit("a.txt", "two", "two+")._replace(id="call_0")
    # Within one run, the OpenAI Agents SDK itself refuses an id that it has seen.
    turns = 1 if host is agents.OpenAIAgents else 2
    for _ in range(2):
        host(WRITE, [[grow]] * turns).start(in_run(files))
    assert files.read("a.txt") == b"one\r\ntwo" + b"+" * 2 * turns + b"\r\n"


@with_async_graphs
def test_approval_shows_the_diff_and_lands_once_after_a_resume(host, files):
    needing_no_approval = [host.read("a.txt"), host.edit("a.txt", "three", "3")]
    script = [needing_no_approval, [host.edit("a.txt", "two", "two+")]]
    agent = host(WRITE, script, approval=True)
    paused = agent.start(in_run(files))
    (shown,) = paused.shown
    assert "-two\n+two+" in shown
    assert files.read("a.txt") == b"one\r\ntwo\r\n"

    assert not agent.resume(paused, in_run(files)).shown
    assert files.read("a.txt") == b"one\r\ntwo+\r\n"
    agent.resume(paused, in_run(files))
    assert files.read("a.txt") == b"one\r\ntwo+\r\n"
    assert WRITE.undo_all(in_run(files)).ok
    assert files.read("a.txt") == b"one\r\ntwo\r\n"


@in_each_host
def test_a_change_that_differs_from_the_one_shown_does_not_land(host, files):
    agent = host(WRITE, [[host.write("a.txt", "new"), host.write("b.txt", "b")]], approval=True)
    paused = agent.start(in_run(files))
    assert len(paused.shown) == 2
    files.write("a.txt", "a person's work")
    run = agent.resume(paused, in_run(files))
    assert "changed since this call was previewed" in run.told[0]
    assert contents(files) == {"a.txt": b"a person's work", "b.txt": b"b"}


# deepagents itself refuses two changes to one file in a step.
@pytest.mark.parametrize("host", [each for each in HOSTS if each is not agents.DeepAgents])
def test_approved_edits_to_one_file_both_land_and_each_runs_once(host, files, monkeypatch):
    files.write("a.txt", "one\r\nand\r\ntwo\r\n")
    runs, update = [], Filesystem.update
    monkeypatch.setattr(Filesystem, "update", lambda *a, **k: runs.append(1) or update(*a, **k))
    script = [[host.edit("a.txt", "one", "1"), host.edit("a.txt", "two", "2")]]
    agent = host(WRITE, script, approval=True)
    paused = agent.start(in_run(files))
    assert b"two" not in b"".join(contents(files.private("approvals")).values())
    agent.resume(paused, in_run(files))
    assert (files.read("a.txt"), len(runs)) == (b"1\r\nand\r\n2\r\n", 2)


@in_each_host
def test_a_refusal_reaches_the_model(host, files):
    agent = host(WRITE, [[host.write("b.txt", "b")]], approval=True)
    run = agent.resume(agent.start(in_run(files)), in_run(files), "Use c.txt.")
    assert "Use c.txt." in run.told[0]
    assert not files.exists("b.txt")


@in_each_host
def test_an_approval_does_not_carry_over_to_another_tenant(host, files):
    agent = host(WRITE, [[host.write("b.txt", "b")]], approval=True)
    paused = agent.start(ActionContext(files, tenant="acme", run_id="run"))
    run = agent.resume(paused, ActionContext(files, tenant="globex", run_id="run"))
    assert run.shown or "expired" in run.told[0]
    assert not files.exists("b.txt")


@in_each_host
def test_the_toolkits_own_approver_is_still_asked(host, files):
    toolkit = Toolkit(allow="write", approve=lambda preview: "Frozen.")
    agent = host(toolkit, [[host.write("b.txt", "b")]], approval=True)
    assert "Frozen." in agent.resume(agent.start(in_run(files)), in_run(files)).told[0]
    assert not files.exists("b.txt")


@in_each_host
def test_changes_work_without_history_when_undo_is_off(host):
    fs = open_filesystem("memory://", history=False)
    host(Toolkit(allow="write", undo=False), [[host.write("a", "1")]]).start(in_run(fs))
    assert contents(fs) == {"a": b"1"}


@in_each_host
def test_a_change_of_a_cancelled_run_does_not_escape_undo_all(host):
    store, started, released = Meddling(), threading.Event(), threading.Event()
    store.before("write", "a", lambda: (started.set(), released.wait(60)))
    context = in_run(Filesystem(store))

    async def main():
        run = asyncio.ensure_future(host(WRITE, [[host.write("a", "1")]]).running(context))
        assert await asyncio.to_thread(started.wait, 60)
        run.cancel()
        threading.Timer(0.05, released.set).start()
        with pytest.raises(asyncio.CancelledError):
            await run
        assert WRITE.undo_all(context).data["paths"] == ["a"]

    asyncio.run(main())


@in_each_host
def test_an_approval_of_a_week_old_preview_lands_nothing(host, tmp_path):
    fs = open_filesystem(tmp_path, durable=False)
    agent = host(WRITE, [[host.write("b.txt", "b")]], approval=True)
    paused, long_ago = agent.start(in_run(fs)), time.time() - 8 * 86_400
    for stored in tmp_path.rglob("*"):
        os.utime(stored, (long_ago, long_ago))
    run = agent.resume(paused, in_run(fs))
    assert (run.shown or "expired" in run.told[0]) and not fs.exists("b.txt")


def test_a_missing_framework_names_its_extra():
    program = """
import importlib, sys
from vfs_core import MissingExtraError
sys.modules.update(dict.fromkeys(["pydantic_ai", "langchain_core", "deepagents", "agents"]))
for name in ["pydantic_ai", "langchain", "deepagents", "openai_agents"]:
    try:
        importlib.import_module("vfs_actions.integrations." + name)
    except MissingExtraError as error:
        print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    extras = ["pydantic-ai", "langchain", "deepagents", "openai-agents"]
    assert [line.split("'")[1] for line in lines] == extras
