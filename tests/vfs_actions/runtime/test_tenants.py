"""Tenants that act at once through one toolkit, with the same paths, run ids and request ids."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.stores.trees import contents
from vfs_actions import ActionContext, Toolkit
from vfs_core import Registry

# Each one's mark is in its files, names and messages, and is no part of any other's.
MARKS = {"acme": "apple", "Acme": "birch", "acme-corp": "cedar"}


@pytest.fixture(params=["local", "memory", "minio"])
def registry(request, new_store):
    url, options = new_store(request.param)

    def place(name):
        return {"url": f"{url}/{name}/{{tenant}}", "options": options}

    return Registry.from_dict(
        {
            "filesystems": {
                "workspace": place("files") | {"quota": {"max_bytes": "1 MB"}},
                "agent": {"mounts": {"": "workspace"}, "history": place("history")},
                "outbox": place("outbox"),
            }
        },
        max_open=2,
    )


def context_of(registry, tenant):
    return ActionContext(
        filesystem="agent",
        filesystems={"outbox": "outbox"},
        registry=registry,
        tenant=tenant,
        run_id="same-run",
    )


def use_every_action(toolkit, context, mark):
    results = {}

    def run(name, **arguments):
        result = toolkit.run(name, arguments, context, request_id=f"request-{name}")
        assert (result.error, result.replayed) == (None, False), (name, result.text)
        results[name] = result
        return result.data

    run("write_file", path="a.txt", content=f"{mark} one\n")
    run("commit", message=mark)
    revision = context.fs.list_revisions()[0].id
    run("edit_file", path="a.txt", edits=[{"old_text": "one", "new_text": "1"}])
    run("apply_patch", patch=f"--- a/a.txt\n+++ b/a.txt\n@@\n-{mark} 1\n+{mark} 2\n")
    run("replace_text", glob="*.txt", old_text="2", new_text="two")
    run("write_stream", path=f"{mark}.txt", chunk=mark, final=True)
    run("create_directory", path="d")
    run("copy_file", source="a.txt", destination="d/b.txt")
    run("move_file", source="d/b.txt", destination="d/c.txt")
    run("set_visibility", path="a.txt", visibility="private")
    for name in ("read_file", "read_stream", "stat", "file_exists", "get_visibility"):
        run(name, path="a.txt")
    for name in ("list_contents", "list_revisions", "diff"):
        run(name)
    run("glob", pattern="**")
    run("grep", pattern="one|two")
    run("read_revision", path="a.txt", revision=revision)
    run(
        "copy_between_filesystems",
        source="a.txt",
        destination="sent.txt",
        destination_filesystem="outbox",
    )
    run("delete_file", path="d/c.txt")
    run("delete_directory", path="d")
    run("undo", undo_id=results["delete_directory"].undo_id)
    run("clear", confirm=True)
    run("rollback", revision=revision)
    return results


def test_tenants_acting_at_once_see_nothing_of_each_other(registry):
    events = []
    toolkit = Toolkit(allow="all", on_event=events.append)

    def act(tenant):
        return use_every_action(toolkit, context_of(registry, tenant), MARKS[tenant])

    with ThreadPoolExecutor(len(MARKS)) as pool:
        outcomes = dict(zip(MARKS, pool.map(act, MARKS), strict=True))

    for tenant, results in outcomes.items():
        assert set(results) == set(toolkit.actions)
        fs = registry.get("agent", tenant=tenant)
        audited = [event for event in events if event.tenant == tenant]
        seen = repr([results, audited, fs.list_revisions(), fs.list_undo_records()])
        assert [mark for mark in MARKS.values() if mark in seen] == [MARKS[tenant]]
        assert contents(fs) == {"a.txt": f"{MARKS[tenant]} one\n".encode()}
        sent = contents(registry.get("outbox", tenant=tenant))
        assert sent == {"sent.txt": f"{MARKS[tenant]} two\n".encode()}

    theirs = registry.get("agent", tenant="acme-corp").list_revisions()[-1].id
    for name, arguments in (
        ("undo", {"undo_id": outcomes["acme-corp"]["edit_file"].undo_id}),
        ("read_revision", {"path": "a.txt", "revision": theirs}),
        ("rollback", {"revision": theirs}),
        ("read_file", {"path": "../acme-corp/a.txt"}),
        ("read_file", {"path": "a.txt", "tenant": "acme-corp"}),
    ):
        result = toolkit.run(name, arguments, context_of(registry, "acme"))
        assert not result.ok and "cedar" not in result.text


@pytest.mark.parametrize("tenant", [None, "..", "acme/../x"])
def test_a_missing_or_bad_tenant_changes_nothing(tmp_path, caplog, tenant):
    registry = Registry.from_dict({"filesystems": {"w": {"url": tmp_path / "data/{tenant}"}}})
    context = ActionContext(filesystem="w", registry=registry, tenant=tenant)
    result = Toolkit(allow="all").run("write_file", {"path": "a", "content": ""}, context)
    assert (result.error.code, "tenant" in caplog.text.rpartition(")")[2]) == ("config", True)
    assert list(tmp_path.iterdir()) == []
