"""`Registry.tenants` finds exactly the tenants that have data, wherever `{tenant}` stands."""

import uuid

import pytest
import urllib3

from vfs_core import ConfigError, Registry, open_filesystem

IDS = ["Acme", "acme", "ada@example.com", "b-files"]


def registry_of(url, options, **more):
    return Registry.from_dict({"filesystems": {"w": {"url": url, "options": options}}, **more})


@pytest.mark.parametrize("kind", ["local", "memory", "minio"])
@pytest.mark.parametrize("shape", ["{tenant}", "t-{tenant}-files", "{tenant}/files/{tenant}"])
def test_only_those_with_data_are_listed(new_store, kind, shape):
    root, options = new_store(kind)
    registry = registry_of(f"{root}/all/{shape}", options)
    assert registry.tenants("w") == []
    for tenant in (*IDS, "gone"):
        registry.get("w", tenant=tenant).write("a", "1")
    registry.get("w", tenant="reader").exists("a")
    registry.delete_tenant("gone")
    only_history = registry.get("w", tenant="acme")
    only_history.commit()
    only_history.clear()
    if kind != "memory":
        strays = ["all/file", "all/not an id/a", "all/Bad=7/a"]
        strays += ["all/stray/other/a"] * (shape != "{tenant}")
        open_filesystem(root, **options).write_many(dict.fromkeys(strays, ""))
        registry = registry_of(f"{root}/all/{shape}", options)
    assert registry.tenants("w") == IDS


def test_overrides_mounts_and_histories_count(tmp_path):
    filesystems = {
        "w": {"url": f"{tmp_path}/all/{{tenant}}", "options": {"create": True}},
        "shared": {"url": "memory://"},
        "both": {"mounts": {"": "w", "s": "shared"}, "history": f"{tmp_path}/past/{{tenant}}"},
    }
    tenants = {name: {"w": {"url": f"{tmp_path}/own/{name}"}} for name in ("big", "idle")}
    registry = Registry.from_dict({"filesystems": filesystems, "tenants": tenants})
    registry.get("both", tenant="big").write("a", "1")
    registry.get("both", tenant="guest").write("s/a", "1")
    registry.get("both", tenant="past").commit()
    found = {name: registry.tenants(name) for name in registry.names}
    assert found == {"w": ["big"], "shared": [], "both": ["big", "past"]}
    assert not (tmp_path / "own/idle").exists()
    registry.register("made", lambda tenant: open_filesystem("memory://"))
    for name in ("made", "unknown"):
        with pytest.raises(ConfigError):
            registry.tenants(name)


def test_a_bucket_for_each_tenant(minio):
    start = uuid.uuid4().hex[:8]
    registry = registry_of(f"s3://{start}-{{tenant}}", minio.options)
    minio.new_bucket(f"{start}-empty")
    minio.new_bucket(f"{start}-acme")
    registry.get("w", tenant="acme").write("a", "1")
    assert registry.tenants("w") == ["acme"]


def test_erasing_a_tenant_takes_its_unfinished_uploads(new_store):
    root, options = new_store("minio")
    registry = registry_of(f"{root}/{{tenant}}", options)
    form = registry.get("w", tenant="acme").signed_upload("a", max_bytes=1)
    urllib3.request("POST", form.url, fields=form.fields | {"file": ("a", b"1")})
    assert registry.tenants("w") == ["acme"]
    registry.delete_tenant("acme")
    assert registry.tenants("w") == []
