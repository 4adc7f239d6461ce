"""Reading a config: what it means, and that every mistake is named at load."""

import json
import logging
import tomllib
import traceback
from contextlib import suppress
from datetime import timedelta
from itertools import permutations

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.stores.proxy import Proxy
from vfs_core import AccessDeniedError, ConfigError, LimitError, Registry, VFSError

SECRET = "hunter2-do-not-show"
CONFIG = """\
[filesystems.handbook]
url = "./handbook"
read_only = true

[filesystems.workspace]
url = "data/{tenant}"
quota = { max_bytes = "1 KiB", max_files = 100 }
hide = ["billing/"]
protect = ["*.lock"]
history_exclude = ["*.log"]
undo_ttl = "2 days"
public_base_url = "https://cdn.example.com/{tenant}"

[filesystems.agent]
mounts = { "" = "workspace", "handbook" = "handbook" }
history = "history/{tenant}"

[tenants.globex.workspace]
url = "own/globex"
quota = { max_bytes = "2kb" }
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", SECRET)

    def load(text, encoding="utf-8"):
        (tmp_path / "vfs.toml").write_bytes(text.encode(encoding))
        return Registry.from_file(tmp_path / "vfs.toml")

    return load


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_every_key_takes_effect(load, tmp_path, encoding, line_end):
    (tmp_path / "handbook").mkdir()
    (tmp_path / "handbook/rules.md").write_text("be kind")
    registry = load(CONFIG.replace("\n", line_end), encoding)
    assert registry.names == ["agent", "handbook", "workspace"]
    assert [registry.needs_tenant(name) for name in registry.names] == [True, False, True]
    agent, workspace = (registry.get(name, tenant="acme") for name in ("agent", "workspace"))
    assert agent.read("handbook/rules.md") == b"be kind"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["handbook", "vfs.toml"]

    agent.write_many({"a.txt": bytes(1024), "b.log": ""})
    assert (tmp_path / "data/acme/a.txt").stat().st_size == 1024
    for path in ("handbook/x", "billing/x", "x.lock"):
        with pytest.raises(AccessDeniedError):
            agent.write(path, "")
    with pytest.raises(LimitError):
        workspace.write("more", "x")
    assert [entry.path for entry in workspace.at(workspace.commit()).glob("*")] == ["a.txt"]
    assert workspace.public_url("a.txt") == "https://cdn.example.com/acme/a.txt"
    assert workspace._stack.undo_ttl == timedelta(days=2)
    agent.commit()
    assert (tmp_path / "history/acme").is_dir()

    globex = registry.get("agent", tenant="globex")
    globex.write("a.txt", bytes(2000))
    assert (tmp_path / "own/globex/a.txt").exists()
    with pytest.raises(LimitError, match="100 files"):
        globex.write_many({f"{n}": "" for n in range(100)})
    with pytest.raises(VFSError, match="public_base_url"):
        globex.public_url("a.txt")


W = "[filesystems.w]\n"
LOCAL = W + 'url = "data/{tenant}"\n'
KEYS = 'options = { access_key_id = "id", secret_access_key = "${SECRET}" }\n'
S3 = W + 'url = "s3://bucket/t/{tenant}"\n' + KEYS
MOUNT = '[filesystems.m]\nmounts = { "" = "w" }\n'
MISTAKES = [
    ('[filesystem.w]\nurl = "x"', "filesystem", "did you mean 'filesystems'"),
    (LOCAL + "readonly = true", "filesystems.w.readonly", "did you mean 'read_only'"),
    (LOCAL + 'read_only = "no"', "filesystems.w.read_only", "true or false"),
    (W + 'URL = "x"', "filesystems.w.URL", "did you mean 'url'"),
    (W, "filesystems.w", "needs url or mounts"),
    (W + 'url = "handbok"', "filesystems.w.url", "no such folder"),
    (
        W + 'url = "sftp://h"\noptions.pasword = 1',
        "filesystems.w.options.pasword",
        "'password'",
    ),
    (
        W + 'url = "https://h"\noptions.header = {}',
        "filesystems.w.options.header",
        "'headers'",
    ),
    (LOCAL + 'hide = "billing/"', "filesystems.w.hide", "a list"),
    (LOCAL + 'hide = ["*", "!{tenant}"]', "filesystems.w.hide", "goes only in url"),
    (LOCAL + "quota = { max_byte = 1 }", "filesystems.w.quota.max_byte", "'max_bytes'"),
    *(
        (LOCAL + f"quota.max_bytes = {size}", "filesystems.w.quota.max_bytes", "1.5 GiB")
        for size in ('"1 G"', '"1,5 GB"', '"lots"', "-1", "1.5", "true", "nan", '"9999999 PB"')
    ),
    (LOCAL + 'undo_ttl = "1 m"', "filesystems.w.undo_ttl", "7 days"),
    (LOCAL + "undo_ttl = 0", "filesystems.w.undo_ttl", "longer than zero"),
    (LOCAL + "options.durabel = false", "filesystems.w.options.durabel", "'durable'"),
    (LOCAL + 'options.durable = "no"', "filesystems.w.options", "True or False"),
    (LOCAL + 'public_base_url = "https://x"', "filesystems.w.public_base_url", "needs {tenant}"),
    (S3.replace("secret_access", "secret"), "filesystems.w.options.secret_key", "'secret_access"),
    (S3.replace("access_key_id", "region"), "filesystems.w.options", "go together"),
    (S3.replace("SECRET", "UNSET"), "filesystems.w.options.secret_access_key", "UNSET is not set"),
    (S3.replace('"id"', '"{tenant}"'), "filesystems.w.options.access_key_id", "goes only in url"),
    (S3.replace("bucket", "id:${SECRET}@bucket"), "filesystems.w.url", "not in the URL"),
    (S3.replace("/t/", "//t/../"), "filesystems.w.url", "plain path"),
    (W + 'url = "s4://${SECRET}"', "filesystems.w.url", "unknown scheme"),
    (W + 'url = "s3:/bucket"', "filesystems.w.url", "'://'"),
    (W + "url = 'data\\{tenant}'", "filesystems.w.url", "forward slashes"),
    (W + 'url = "data/{tenant_id}"', "filesystems.w.url", "braces"),
    (W + 'url = "$HOME/{tenant}"', "filesystems.w.url", "with braces"),
    (W + 'url = "${EMPTY}/{tenant}"', "filesystems.w.url", "EMPTY is empty"),
    (W + 'url = "${TEMPLATE}"', "filesystems.w.url", "taken literally"),
    (W + 'url = "data/{tenant}/../all"', "filesystems.w.url", "'..'"),
    (W + 'url = "sftp://{tenant}.example.com/x"', "filesystems.w.url", "choose the host"),
    (W + 'url = "sftp://host/x?{tenant}"', "filesystems.w.url", "plain URL"),
    (W + 'url = "memory://name"', "filesystems.w.url", "memory://{tenant}"),
    (LOCAL + MOUNT.replace('"w"', '"ww"'), 'filesystems.m.mounts.""', "did you mean 'w'"),
    (LOCAL + MOUNT.replace('""', '"../x"'), 'filesystems.m.mounts."../x"', "climbs"),
    (W + 'mounts.a = "m"\n' + MOUNT, "filesystems.w.mounts", "'w' -> 'm' -> 'w'"),
    (LOCAL + MOUNT + '[tenants.a.w]\nmounts.x = "m"', "tenants.a.w.mounts", "cycle"),
    (LOCAL + MOUNT + "undo_ttl = 5", "filesystems.m.undo_ttl", "on a member"),
    (LOCAL + "[tenants.a.ww]", "tenants.a.ww", "did you mean 'w'"),
    (LOCAL + "[tenants.acme.com.w]", "tenants.acme.com", "in quotes"),
    (LOCAL + '[tenants."..".w]', 'tenants.".."', "a tenant id is"),
    (S3 + '[tenants.a.w]\nurl = "s3://theirs"', "tenants.a.w.options", "not passed on"),
    # One history for several tenants, or for several trees.
    (LOCAL + 'history = "h"', "filesystems.w.history", "needs {tenant}"),
    (LOCAL + MOUNT + 'history = "h"', "filesystems.m.history", "needs {tenant}"),
    (
        W + 'url = "all"\n' + MOUNT + 'history = "h"\n[tenants.a.w]\nurl = "a"',
        "filesystems.m.history",
        "overridden too",
    ),
    (LOCAL + 'history = "data/{tenant}/h"', "filesystems.w.history", "outside every tree"),
    (
        LOCAL + 'history = "h/{tenant}"\n' + MOUNT + 'history = "h/{tenant}"',
        "filesystems.m.history",
        "share a history",
    ),
    (
        (LOCAL + 'history = "h/{tenant}"\n').replace(".w]", ".v]")
        + (LOCAL + 'history = "h/{tenant}"\n[tenants.a.w]\nurl = "a"'),
        "filesystems.w.history",
        "share a history",
    ),
    # Locations that some id would make meet.
    *(
        (LOCAL + f'history = "{place}"', "filesystems.w.history", "overlap filesystems.w.url")
        for place in ("data/{tenant}-history", "data/history/{tenant}", "DATA/h{tenant}")
    ),
    *(
        (LOCAL + f'[{table}]\nurl = "{place}"', f"{table}.url", "overlap filesystems.w.url")
        for table in ("filesystems.shared", "tenants.Globex.w")
        for place in ("data/history", "data/acme/x", "data", ".", "x/../data/Globex")
    ),
    (S3 + 'history = "s3://bucket/t/h/{tenant}"', "filesystems.w.history", "overlap"),
    (
        W + 'url = "s3://a-{tenant}"\nhistory = "s3://a-h/{tenant}"',
        "filesystems.w.history",
        "overlap",
    ),
    (LOCAL + '[tenants.a.w]\nurl = "x"\n[tenants.b.w]\nurl = "x/b"', "tenants.b.w.url", "overlap"),
]


@pytest.mark.parametrize(("text", "key", "advice"), MISTAKES, ids=[key for _, key, _ in MISTAKES])
def test_a_mistake_fails_at_load_with_file_and_key(load, tmp_path, monkeypatch, text, key, advice):
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("TEMPLATE", "data/{tenant}")
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert str(caught.value).startswith(f"{tmp_path / 'vfs.toml'}: {key}: ")
    assert advice in str(caught.value)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert [path.name for path in tmp_path.iterdir()] == ["vfs.toml"]


@pytest.mark.parametrize(
    "text",
    [
        LOCAL + 'history = "data/.history/{tenant}"',
        LOCAL + '[filesystems.v]\nurl = "data/{tenant}/inbox"',
        LOCAL + '[tenants.a.w]\nurl = "data/a/moved"',
        W + 'url = "t-{tenant}"\nhistory = "h-{tenant}"\n[filesystems.v]\nurl = "handbook"',
        W + 'url = "data/{tenant}/files"\nhistory = "data/{tenant}/history"',
        S3 + '[tenants.a.w]\nurl = "s3://bucket/t/b"\noptions.endpoint_url = "https://elsewhere"',
    ],
)
def test_locations_that_cannot_meet_are_accepted(load, tmp_path, text):
    (tmp_path / "handbook").mkdir()
    assert "w" in load(text).names


def test_a_link_cannot_disguise_an_overlap(load, tmp_path):
    (tmp_path / "alias").symlink_to("data")
    with pytest.raises(ConfigError, match="overlap"):
        load(LOCAL + '[filesystems.v]\nurl = "alias/acme"')


def test_a_file_that_cannot_be_read_is_named_with_the_cause(load, tmp_path):
    with pytest.raises(ConfigError, match=r"vfs\.toml: .*save it as UTF-8"):
        load(CONFIG, "utf-16")
    with pytest.raises(ConfigError, match=r"vfs\.toml: not valid TOML: .*line 3") as caught:
        load(f"{LOCAL}password = {SECRET}")
    assert SECRET not in str(caught.value) and caught.value.__context__ is None
    for text, cause in {"": "defines nothing", LOCAL.replace(" ", "\xa0"): "no-break"}.items():
        with pytest.raises(ConfigError, match=cause):
            load(text)
    with pytest.raises(ConfigError, match=r"other\.toml: No such file"):
        Registry.from_file(tmp_path / "other.toml")


def test_variables_and_escapes_are_expanded_once(load, tmp_path, monkeypatch):
    monkeypatch.setenv("ROOT", "${SECRET}%41")
    load(W + 'url = "${ROOT}/{tenant}"').get("w", tenant="a").write("f", "")
    load(W + f'url = "file://{tmp_path}/%{{tenant}}"').get("w", tenant="2e2e").write("f", "")
    assert (tmp_path / "${SECRET}%41/a/f").exists()
    assert (tmp_path / "%2e2e/f").exists()


def test_loading_asks_nothing_of_the_store_and_no_secret_is_logged(load, minio, caplog):
    caplog.set_level(logging.DEBUG)
    with Proxy(minio.endpoint) as proxy:
        text = S3.replace("{ access", f'{{ endpoint_url = "{proxy.endpoint}", access')
        with proxy.counting() as requests:
            registry = load(text)
            fs = registry.get("w", tenant="acme")
        assert not requests
        with pytest.raises(AccessDeniedError) as caught:
            fs.write("a", "")
    shown = [caplog.text, repr(registry), repr(fs), *traceback.format_exception(caught.value)]
    assert SECRET not in "".join(shown)


PIECES = ["{tenant}", "${HOME}", "${", "s3://", "memory://", "file://", "sftp://", "/", "..", "\0"]
PIECES += ["workspace", "agent", "1", " GiB", "[", "%00", "::", "\ud800", "~", "@", ":", "http://"]
WORDS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
NAMES = st.sampled_from(["url", "options", "mounts", "history", "endpoint_url", "client", "", 1])
VALUES = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=4,
)


def tables_in(table):
    yield table
    for value in table.values():
        if isinstance(value, dict):
            yield from tables_in(value)


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_a_damaged_config_loads_or_is_a_config_error(data):
    config = tomllib.loads(CONFIG + S3)
    for _ in range(data.draw(st.integers(1, 2))):
        table = data.draw(st.sampled_from(list(tables_in(config))))
        key = data.draw(st.sampled_from([*table, "url"]) | NAMES)
        table[key] = data.draw(WORDS | VALUES)
    before = json.dumps(config)
    with suppress(ConfigError):
        Registry.from_dict(config)
    assert json.dumps(config) == before


SEGMENTS = st.sampled_from(["a", "A", "b", "{tenant}", "a{tenant}", "{tenant}a", "b-{tenant}"])
PLACES = st.lists(SEGMENTS, min_size=1, max_size=3).map("/".join)


@settings(max_examples=150)
@given(PLACES, PLACES, PLACES)
def test_in_any_config_that_loads_no_tenant_reaches_anothers_place(first, second, own):
    config = {
        "filesystems": {"v": {"url": f"/absent/{first}"}, "w": {"url": f"/absent/{second}"}},
        "tenants": {"a": {"w": {"url": f"/absent/{own}"}}},
    }
    for table in config["filesystems"].values():
        table["options"] = {"create": "on_write"}
    try:
        registry = Registry.from_dict(config)
    except ConfigError:
        return
    places = set()
    for tenant in ("a", "A", "b", "aa", "ab", "ba", "b-a", "b-b"):
        for name, url in {"v": first, "w": second}.items():
            is_own = "{tenant}" in url or (tenant, name) == ("a", "w")
            [address] = registry.get(name, tenant=tenant)._stack.files.addresses("")
            places.add((tenant if is_own else None, address.casefold() + "/"))
    for (owner, place), (other_owner, other) in permutations(places, 2):
        assert owner == other_owner or not place.startswith(other)
