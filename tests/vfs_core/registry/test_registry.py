"""Tenants from a registry: kept apart, cheap in numbers, and removable."""

import asyncio
import gc
import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.stores.proxy import Proxy
from tests.stores.sftp import sftp_server
from tests.stores.trees import contents
from vfs_core import (
    AccessDeniedError,
    ConfigError,
    LimitError,
    Registry,
    open_filesystem,
)

LOOK_ALIKES = ["acme", "Acme", "ACME", "aCme", "acme-corp", "acme.corp", "acme1", "a@acme+x_y"]


def registry_of(url, *, max_open=1024, tenants=None, **keys):
    config = {"filesystems": {"w": {"url": url, **keys}}, "tenants": tenants or {}}
    return Registry.from_dict(config, max_open=max_open)


@pytest.fixture(params=["local", "memory", "minio"])
def template(request, new_store):
    """The `url` and `options` of a filesystem for each tenant."""
    url, options = new_store(request.param)
    return {
        "url": url.rstrip("/") + "/" * (1 + url.endswith("//")) + "{tenant}",
        "options": options,
    }


def test_look_alike_ids_share_nothing_even_when_the_cache_drops_them(template):
    registry = registry_of(**template, max_open=2)
    for tenant in LOOK_ALIKES:
        with registry.get("w", tenant=tenant) as fs:
            fs.write("name", tenant)
            fs.commit(tenant)
    registry.get("w", tenant="acme").clear()
    registry.invalidate()
    for tenant in LOOK_ALIKES[1:]:
        fs = registry.get("w", tenant=tenant)
        assert contents(fs) == {"name": tenant.encode()}
        assert [revision.message for revision in fs.list_revisions()] == [tenant]


IDS = st.text("aAbB1f.-_@+", min_size=1, max_size=4) | st.text(max_size=3)


@settings(max_examples=50)
@given(st.lists(IDS | IDS.map(str.swapcase), max_size=6, unique=True))
@example([*LOOK_ALIKES, "acme.", "Acme=1", "acme=1", "A" * 128])
def test_an_id_is_refused_or_gets_one_folder_that_no_disk_confuses(tmp_path_factory, tenants):
    root = tmp_path_factory.mktemp("ids")
    registry = registry_of(root / "data/{tenant}", options={"durable": False})
    accepted = []
    for tenant in [*tenants, "always"]:
        try:
            registry.get("w", tenant=tenant).write("f", tenant)
        except ConfigError:
            assert not (tenant.isascii() and tenant.isalnum())
        else:
            accepted.append(tenant)
    files = [path for path in root.rglob("*") if path.is_file()]
    assert sorted(path.read_text() for path in files) == sorted(accepted)
    assert {path.parent.parent for path in files} == {root / "data"}
    assert len({path.parent.name.casefold().rstrip(". ") for path in files}) == len(accepted)


@pytest.mark.parametrize(
    "tenant",
    [
        *("", ".", "..", "../x", "a/b", "a\\b", ".vfs", ".VFS", f".vfs-{'0' * 24}.tmp", "acme."),
        *(
            "acme\n",
            " acme",
            "\u212a",
            "\u0661",
            "%2e",
            "${HOME}",
            "{tenant}",
            "a" * 129,
            7,
            [],
            b"a",
        ),
    ],
)
def test_a_bad_id_is_refused_for_every_kind_of_name(tenant):
    registry = Registry.from_dict(
        {"filesystems": {"own": {"url": "memory://{tenant}"}, "shared": {"url": "memory://"}}}
    )
    registry.register("made", pytest.fail)
    registry.get("shared")
    for name in registry.names:
        with pytest.raises(ConfigError, match="tenant id"):
            registry.get(name, tenant=tenant)


def test_no_tenant_or_an_unknown_name_is_an_error(tmp_path):
    registry = registry_of(tmp_path / ".{tenant}")
    registry.register("workspace", pytest.fail)
    for name in registry.names:
        with pytest.raises(ConfigError, match="pass a tenant"):
            registry.get(name)
    with pytest.raises(ConfigError, match="did you mean 'workspace'"):
        registry.get("workspaec", tenant="a")
    with pytest.raises(ConfigError, match="reserved"):
        registry.get("w", tenant="vfs")
    with pytest.raises(ConfigError, match="already has"):
        registry.register("w", open_filesystem("memory://"))


def test_a_link_in_a_tenants_folder_cannot_move_its_root(tmp_path):
    registry = registry_of(tmp_path / "{tenant}/files")
    registry.get("w", tenant="globex").write("secret", "")
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme/files").symlink_to("../globex/files")
    with pytest.raises(AccessDeniedError):
        registry.get("w", tenant="acme")


def test_tenants_on_an_fsspec_store_get_their_folders_on_first_write(tmp_path):
    (root := tmp_path / "tenants").mkdir()
    with sftp_server(tmp_path) as server:
        url = server.url(root) + "/{tenant}"
        with registry_of(url, options=server.options) as registry:
            assert contents(registry.get("w", tenant="idle")) == {}
            for tenant in ("acme", "Acme", "gone"):
                registry.get("w", tenant=tenant).write("d/name", tenant)
            registry.delete_tenant("gone")
    found = {path.name: (path / "d/name").read_text() for path in root.iterdir()}
    assert found == {"acme": "acme", "Acme=1": "Acme"}


def test_a_bucket_for_each_tenant(minio):
    minio.new_bucket("per-tenant-acme")
    registry = registry_of("s3://per-tenant-{tenant}", options=minio.options)
    registry.get("w", tenant="acme").write("a", "1")
    assert open_filesystem("s3://per-tenant-acme", **minio.options).read("a") == b"1"
    for tenant in ("Acme", "a@b", "a" * 60):
        with pytest.raises(ConfigError, match="bucket"):
            registry.get("w", tenant=tenant)


def test_each_store_gets_its_own_credentials_and_no_others(moto_server):
    data, history, theirs = (moto_server.new_bucket() for _ in range(3))
    with Proxy(moto_server.endpoint) as proxy:

        def keys(name):
            return {"access_key_id": name, "secret_access_key": "x", "endpoint_url": proxy.endpoint}

        ours = {"url": f"s3://{data}/{{tenant}}", "history": f"s3://{history}/w/{{tenant}}"}
        registry = Registry.from_dict(
            {
                "filesystems": {
                    "w": ours | {"options": keys("service") | {"session_token": "token"}},
                    "m": {"mounts": {"": "w"}, "history": f"s3://{history}/m/{{tenant}}"},
                },
                "tenants": {
                    "moved": {"w": {"url": f"s3://{theirs}", "options": keys("moved")}},
                    "keyed": {
                        "w": {"options": {"access_key_id": "keyed", "secret_access_key": "y"}}
                    },
                },
            }
        )
        for tenant, bucket in {"moved": theirs, "service": data, "keyed": data}.items():
            proxy.requests.clear()
            registry.get("w", tenant=tenant).write("a", "")
            for name in registry.names:
                registry.get(name, tenant=tenant).commit()
            assert {
                (
                    request.target.split("?")[0].split("/")[1],
                    request.headers["authorization"].split("=")[1].split("/")[0],
                    "x-amz-security-token" in request.headers,
                )
                for request in proxy.requests
            } == {(bucket, tenant, tenant == "service"), (history, "service", True)}


def test_a_quota_stays_exact_across_eviction_mounts_and_invalidation(template):
    registry = Registry.from_dict(
        {
            "filesystems": {
                "w": template | {"quota": {"max_bytes": 10}, "hide": ["billing/"]},
                "m": {"mounts": {"work": "w"}},
            }
        },
        max_open=1,
    )
    # Only a view of the first one lives on.
    held = registry.get("w", tenant="acme").scoped("d")
    held.write("a", "123")
    registry.get("w", tenant="other").write("a", "0123456789")
    registry.get("m", tenant="acme").write("work/b", "456")
    registry.invalidate(tenant="acme")
    registry.get("w", tenant="acme", unrestricted=True).write("billing/c", "789")
    held.write("last", "0")
    for fs in (held, registry.get("w", tenant="acme")):
        with pytest.raises(LimitError):
            fs.write("over", "x")


def test_a_quota_on_mounts_is_one_count_that_includes_what_members_hide():
    registry = Registry.from_dict(
        {
            "filesystems": {
                "w": {"url": "memory://{tenant}", "hide": ["billing/"]},
                "book": {"url": "memory://", "read_only": True},
                "spare": {"url": "memory://{tenant}"},
                "inner": {"mounts": {"book": "book", "spare": "spare"}, "protect": ["*.lock"]},
                "m": {
                    "mounts": {"": "w", "in": "inner"},
                    "quota": {"max_bytes": 10},
                    "history": "memory://{tenant}",
                },
            }
        }
    )
    fs, whole = (registry.get("m", tenant="a", unrestricted=flag) for flag in (False, True))
    fs.write("a", "123")
    whole.write_many({"billing/b": "456", "in/book/c": "7"})
    with pytest.raises(LimitError):
        fs.write_many({"d": "89", "in/spare/e": "01"})
    for refused in ("billing/b", "in/book/c", "in/spare/x.lock"):
        with pytest.raises(AccessDeniedError):
            fs.write(refused, "")
    with pytest.raises(AccessDeniedError):
        fs.set_visibility("in/book", "public")
    assert contents(fs) == contents(fs.at(fs.commit())) == {"a": b"123", "in/book/c": b"7"}
    fs.move("a", "in/spare/a")
    fs.write("d", "890")
    with pytest.raises(LimitError):
        whole.write("over", "x")
    fs.clear()
    assert contents(whole) == {"billing/b": b"456", "in/book/c": b"7"}


def test_a_shared_store_is_one_store_under_each_tenants_rules():
    registry = registry_of(
        "memory://", quota={"max_files": 2}, tenants={"guest": {"w": {"hide": ["staff"]}}}
    )
    assert registry.get("w", tenant="a") is registry.get("w")
    registry.get("w", tenant="guest").write("note", "")
    registry.get("w", tenant="a").write("staff", "")
    assert contents(registry.get("w", tenant="guest")) == {"note": b""}
    with pytest.raises(LimitError):
        registry.get("w", tenant="guest").write("third", "")


def test_factories_run_once_until_invalidated_and_memory_is_never_dropped(tmp_path):
    calls = []

    def on_disk(tenant):
        calls.append(tenant)
        return open_filesystem(tmp_path / tenant, create=True)

    registry = Registry(max_open=2)
    registry.register("disk", on_disk)
    registry.register("memory", lambda tenant: open_filesystem("memory://").scoped("x"))
    registry.get("memory", tenant="a").write("kept", "")
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: registry.get("disk", tenant="a"), range(8)))) == 1
    for tenant in "bacab":
        registry.get("disk", tenant=tenant)
        registry.get("memory", tenant=tenant)
    assert registry.get("memory", tenant="a").exists("kept")
    registry.invalidate(tenant="a")
    for tenant in "ab":
        registry.get("disk", tenant=tenant)
    assert "".join(calls) == "abcba"
    registry.register("disk", lambda tenant: None)
    with pytest.raises(ConfigError, match="must return a Filesystem"):
        registry.get("disk", tenant="a")


def test_a_slow_factory_holds_up_nobody_and_cannot_outlast_an_invalidation():
    entered, may_go = threading.Event(), threading.Event()

    def factory(tenant):
        if tenant == "slow":
            entered.set()
            assert may_go.wait(30)
        return open_filesystem("memory://")

    async def main():
        slow = asyncio.create_task(registry.aget("w", tenant="slow"))
        await asyncio.to_thread(entered.wait, 30)
        await (await registry.aget("w", tenant="quick")).write("a", "")
        registry.invalidate(tenant="slow")
        may_go.set()
        return await slow

    registry = Registry()
    registry.register("w", factory)
    assert asyncio.run(main()).sync is not registry.get("w", tenant="slow")


@pytest.mark.parametrize("read_only", [False, True])
def test_deleting_a_tenant_erases_all_that_is_its_own(template, tmp_path, read_only):
    rules = {"hide": ["billing/"], "protect": ["*"], "read_only": read_only}
    registry = Registry.from_dict(
        {
            "filesystems": {
                "w": template | rules | {"quota": {"max_files": 2}},
                "shared": {"url": "memory://"},
                "m": {"mounts": {"": "w", "s": "shared"}, "history": tmp_path / "{tenant}"},
            }
        }
    )
    for tenant in ("acme", "acme-corp"):
        fs = registry.get("w", tenant=tenant, unrestricted=True)
        fs.write_many({"billing/bill": "1", "d/f": "2"})
        for view in (fs, fs.scoped("d"), registry.get("m", tenant=tenant, unrestricted=True)):
            view.commit()
    registry.get("shared").write("kept", "")
    held = registry.get("w", tenant="acme", unrestricted=True)
    registry.delete_tenant("acme")
    registry.delete_tenant("never-seen")
    assert [path.name for path in tmp_path.iterdir()] == ["acme-corp"]
    if not template["url"].startswith("memory"):
        above = open_filesystem(template["url"].removesuffix("{tenant}"), **template["options"])
        assert [entry.path for entry in above.list_contents()] == ["acme-corp"]
    fresh = registry.get("w", tenant="acme", unrestricted=True)
    assert (held.usage().files, fresh.usage().history_bytes) == (0, 0)
    fresh.write_many({"a": "", "b": ""})
    other = registry.get("m", tenant="acme-corp", unrestricted=True)
    assert set(contents(other)) == {"billing/bill", "d/f", "s/kept"}
    assert len(other.list_revisions()) == 1


@pytest.mark.parametrize("kind", ["local", "minio"])
def test_deleting_a_tenant_leaves_no_shadowed_private_or_nested_file(new_store, kind):
    url, options = new_store(kind)
    registry = registry_of(url + "/{tenant}", options=options, quota={"max_files": 9})
    fs = registry.get("w", tenant="acme")
    fs.write("reports/2026/a.pdf", "1"), fs.private("notes").write("a", "1")
    with open_filesystem(url + "/acme/reports", **options) as inside:
        inside.commit()
    with open_filesystem(url, **options) as above:
        if kind == "minio":
            # Each of these hides from listings what is below it.
            above.write("acme/reports/2026", "1"), above.write("acme/reports", "1")
        registry.delete_tenant("acme")
        assert list(above.list_contents()) == []


def test_a_quota_on_mounts_without_history_is_kept_where_other_processes_find_it(tmp_path):
    (tmp_path / "book").mkdir()
    filesystems = {
        "book": {"url": tmp_path / "book"},
        "w": {"url": tmp_path / "all/{tenant}"},
        "m": {"mounts": {"book": "book", "work": "w"}, "quota": {"max_bytes": 10}},
    }
    registry = Registry.from_dict({"filesystems": filesystems})
    fs = registry.get("m", tenant="acme")
    fs.write("work/a", "12")
    child = multiprocessing.get_context("fork").Process(target=fs.write, args=("work/b", "345678"))
    child.start(), child.join()
    with pytest.raises(LimitError):
        fs.write("work/c", "901")
    registry.delete_tenant("acme")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_deleting_a_tenant_erases_what_it_stored_before_an_override_moved_it(tmp_path):
    before = registry_of(tmp_path / "all/{tenant}")
    after = registry_of(tmp_path / "all/{tenant}", tenants={"a": {"w": {"url": tmp_path / "a"}}})
    for registry, tenant in ((before, "a"), (after, "a"), (after, "b")):
        registry.get("w", tenant=tenant).write("f", "")
    after.delete_tenant("a")
    assert list(tmp_path.rglob("f")) == [tmp_path / "all/b/f"]


def test_a_tenants_filesystem_can_go_to_a_worker(tmp_path):
    with registry_of(tmp_path / "{tenant}", hide=["x"], quota={"max_files": 1}) as registry:
        pickle.loads(pickle.dumps(registry.get("w", tenant="acme"))).write("a", "")
    assert (tmp_path / "acme/a").exists()


@pytest.mark.parametrize("kind", ["local", "minio"])
@pytest.mark.slow
def test_10_000_tenants_need_bounded_memory_and_descriptors(new_store, kind):
    url, options = new_store(kind)
    registry = registry_of(
        url + "/{tenant}", options=options, hide=["x"], quota={"max_files": 9}, max_open=100
    )

    def serve(numbers):
        for number in numbers:
            fs = registry.get("w", tenant=f"t{number}")
            if number % 500 == 0:
                fs.write("a", str(number))
        gc.collect()
        return len(gc.get_objects()), len(os.listdir("/dev/fd"))

    objects, descriptors = serve(range(1000))
    later_objects, later_descriptors = serve(range(1000, 10_000))
    assert later_objects - objects < 3000
    assert later_descriptors - descriptors < 5
    assert registry.get("w", tenant="t500").read("a") == b"500"
    assert contents(registry.get("w", tenant="t501")) == {}
