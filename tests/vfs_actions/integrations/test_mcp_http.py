"""HTTP replicas: tokens, tenants, guards, and runs that span them."""

import asyncio
import os
import re
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx2
import pytest
import uvicorn
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings

from tests.stores.trees import contents
from tests.vfs_actions.integrations.test_mcp import (
    EDIT,
    MODES,
    PNG,
    VFS,
    Person,
    both_protocols,
    code,
)
from vfs_actions import ActionContext, Input, Toolkit, action
from vfs_actions.integrations.mcp import create_app, versions
from vfs_core import open_filesystem

TOKENS = {
    "acme": "token-of-acme-0123456789==",
    "acme:intern": "token-of-intern-0123456789",
    "acme-corp": "token-of-corp-0123456789",
}
MODERN = "2026-07-28"


def call(url, token, tool, arguments=None, *, protocol=MODERN, run=None, person=None):
    headers = {"Authorization": f"Bearer {token}"} | ({"Vfs-Run": run} if run else {})

    async def connected():
        # Plain HTTP on loopback: `verify=False` only saves loading the certificates.
        async with httpx2.AsyncClient(headers=headers, timeout=60, verify=False) as http:
            transport = streamable_http_client(url, http_client=http)
            async with Client(transport, mode=MODES[protocol], elicitation_callback=person) as mcp:
                assert mcp.protocol_version == protocol
                return await mcp.call_tool(tool, arguments)

    return asyncio.run(connected())


def status(url, headers, *, query=""):
    return response(url, headers, query=query).status


def response(url, headers, *, query="", method="POST"):
    """To a `ping`. With its own Content-Length no body is sent, so none can have been read."""
    body = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}'
    usual = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    connection = HTTPConnection(urlsplit(url).netloc, timeout=30)
    try:
        sent = None if "Content-Length" in headers else body
        connection.request(method, "/mcp" + query, sent, usual | headers)
        return connection.getresponse()
    finally:
        connection.close()


class Replicas(NamedTuple):
    one: str
    two: str
    tenants: str
    options: dict

    def files(self, tenant):
        return open_filesystem(f"{self.tenants}/{tenant}", **self.options)


@pytest.fixture(scope="module")
def replicas(minio, tmp_path_factory):
    """Two processes over one bucket. Afterwards, their logs must hold no token."""
    tenants, config = minio.new_url(), tmp_path_factory.mktemp("replicas") / "vfs.toml"
    config.write_text(f'[filesystems.workspace]\nurl = "{tenants}/{{tenant}}"\n')
    command = [*VFS, "mcp", "--config", config, "--name", "workspace", "--allow", "write"]
    command += ["--http", "127.0.0.1:0", "--audit", "--allow-host", "files.test"]
    command += ["--allow-origin", "https://App.test/", "--allow-origin", "http://dev.test:*"]
    environment = os.environ | {
        "AWS_ENDPOINT_URL": minio.endpoint,
        "VFS_MCP_TOKENS": ",\n".join(map("=".join, TOKENS.items())),
    }
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with ExitStack() as running:
        servers = []
        for _ in range(2):
            servers.append(subprocess.Popen(command, env=environment, **output))
            running.enter_context(servers[-1])
            running.callback(servers[-1].kill)
        urls = [re.search(r"http://\S+", server.stdout.readline())[0] for server in servers]
        yield Replicas(*urls, tenants, minio.options)
        for server in servers:
            server.send_signal(signal.SIGINT)
        for server in servers:
            log = server.stdout.read()
            assert server.wait() == 130
            assert "token-of" not in log and "Traceback" not in log


@both_protocols
def test_a_change_through_one_replica_is_undone_through_the_other(replicas, protocol):
    def ask(url, holder, *request, **options):
        return call(url, TOKENS[holder], *request, protocol=protocol, **options)

    one, two, acme = replicas.one, replicas.two, replicas.files("acme")
    acme.write("a.txt", "buy milk\n")
    replicas.files("acme-corp").write("corp.txt", "more milk\n")
    change = {"undo_id": ask(one, "acme", "edit_file", EDIT).structured_content["undo_id"]}

    assert ask(one, "acme-corp", "grep", {"pattern": "."}).structured_content["paths"] == [
        "corp.txt"
    ]
    assert code(ask(two, "acme", "read_file", {"path": "../acme-corp/corp.txt"})) == "invalid_path"
    assert code(ask(two, "acme-corp", "undo", change)) == "not_found"
    assert code(ask(two, "acme:intern", "undo", change)) == "not_found"
    assert code(ask(two, "acme", "undo", change, run="another")) == "not_found"
    assert acme.read_text("a.txt") == "buy tea\n"

    assert not ask(two, "acme", "undo").is_error
    assert acme.read_text("a.txt") == "buy milk\n"


def test_every_replica_knows_what_a_run_has_read(replicas):
    def ask(url, *request):
        return call(url, TOKENS["acme:intern"], *request, run="chat-1")

    acme, read = replicas.files("acme"), ("read_file", {"path": "plan"})
    overwrite = "write_file", {"path": "plan", "content": "agent", "overwrite": True}
    acme.write("plan", "first")
    ask(replicas.one, *read)
    acme.write("plan", "person")
    assert code(ask(replicas.two, *overwrite)) == "conflict"
    ask(replicas.two, *read)
    assert not ask(replicas.one, *overwrite).is_error
    assert acme.list_undo_records(limit=1)[0].actor == "intern"


def test_a_large_image_arrives_whole(replicas):
    replicas.files("acme").write("big.png", PNG + bytes(1_000_000))
    request = "read_file", {"path": "big.png"}
    result = call(replicas.one, TOKENS["acme"], *request, protocol="2025-11-25")
    assert len(result.content[1].data) > 1_333_000


@both_protocols
def test_requests_are_refused_before_they_are_read(replicas, protocol):
    version = {"MCP-Protocol-Version": protocol}
    good = version | {"Authorization": f"Bearer {TOKENS['acme']}"}
    for wrong in ("Bearer ", "Bearer token-of-nobody", f"Bearer {TOKENS['acme']}x", "Bearer \xe9"):
        assert status(replicas.one, version | {"Authorization": wrong}) == 401
    assert status(replicas.one, version, query=f"?access_token={TOKENS['acme']}") == 401
    assert status(replicas.one, good | {"Origin": "https://other.test"}) == 403
    assert status(replicas.one, good | {"Origin": "null"}) == 403
    assert status(replicas.one, good | {"Host": "other.test"}) == 421
    assert status(replicas.one, good | {"Host": "localhost.other.test:80"}) == 421
    assert status(replicas.one, good | {"Content-Length": str(2**30)}) == 413
    assert status(replicas.one, version | {"Content-Length": str(2**30)}) == 401
    if protocol != MODERN:
        own = {"Host": "files.test", "Origin": "https://files.test"}
        assert status(replicas.one, good | own) == 200


def test_a_browser_can_call_from_an_allowed_origin_and_no_other(replicas):
    asked = "authorization,content-type,mcp-protocol-version,vfs-run"
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": asked}
    token = {"Authorization": f"Bearer {TOKENS['acme']}"}
    for origin in ("https://app.test", "http://dev.test:5173"):
        page = {"Origin": origin}
        preflight = response(replicas.one, page | asking, method="OPTIONS")
        answer, refusal = response(replicas.one, page | token), response(replicas.one, page)
        assert [each.status for each in (preflight, answer, refusal)] == [200, 200, 401]
        assert preflight.headers["Access-Control-Allow-Headers"] == asked
        assert "Mcp-Session-Id" in answer.headers["Access-Control-Expose-Headers"]
        for each in (preflight, answer, refusal):
            assert each.headers["Access-Control-Allow-Origin"] == origin
    for origin in ("https://app.test.other.test", "https://appxtest", "null"):
        preflight = response(replicas.one, {"Origin": origin} | asking, method="OPTIONS")
        assert preflight.status == 400 and "Access-Control-Allow-Origin" not in preflight.headers
        assert status(replicas.one, {"Origin": origin} | token) == 403


def test_a_tenants_slow_calls_take_only_its_own_share():
    fs, running, released = open_filesystem("memory://"), [], threading.Event()

    @action()
    def slow(params: Input, context: ActionContext) -> str:
        """Take as long as the test says."""
        running.append(context.tenant)
        assert released.wait(60)
        return "Done."

    app = create_app(
        Toolkit(extra=[slow]),
        lambda token: ActionContext(fs, tenant=token.subject),
        token_verifier=OwnVerifier(),
    )

    async def main():
        client = httpx2.AsyncClient(transport=httpx2.ASGITransport(app))

        async def ask(tenant, name, **arguments):
            params = {"name": name, "arguments": arguments}
            answer = await client.post(
                "http://127.0.0.1/mcp",
                json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
                headers={"Authorization": f"Bearer {tenant}", "Accept": "application/json"},
            )
            return answer.json()["result"]["structuredContent"]

        async with app.router.lifespan_context(app):
            calls = asyncio.as_completed([ask("ada", "slow") for _ in range(70)], timeout=30)
            try:
                for _ in range(6):
                    assert (await next(calls))["error"]["code"] == "limit"
                assert (await ask("bob", "file_exists", path="a"))["exists"] is False
                assert len(running) <= 8
            finally:
                released.set()
            assert [(await each)["text"] for each in calls] == ["Done."] * 64
            assert (await ask("ada", "slow"))["text"] == "Done."

    asyncio.run(main())


@pytest.mark.parametrize(
    ("tokens", "root", "message"),
    [
        ("", "workspace:", "set VFS_MCP_TOKENS"),
        ("acme=secret", "workspace:", "at least 16"),
        ("secret-0123456789abc==", "workspace:", "TENANT=TOKEN"),
        ("a=secret-0123456789,b=secret-0123456789", "workspace:", "same token twice"),
        (".secret=secret-0123456789", "workspace:", "tenant id"),
        ("a=secret-0123456789,b=secret-9876543210", ".", "several tenants would share"),
        ("a=secret-0123456789,b=secret-9876543210", "handbook:", "several tenants would share"),
        ("a=secret-0123456789", "handbook:.", "whole"),
        ("a=secret-0123456789", ".", "cannot listen on 127.0.0.1"),
    ],
)
def test_a_bad_start_is_one_line_without_the_token(vfs, config, monkeypatch, tokens, root, message):
    monkeypatch.setenv("VFS_MCP_TOKENS", tokens)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        error = vfs.error("mcp", root, "--http", taken.getsockname()[1])
    assert message in error and "secret" not in error


class OwnVerifier:
    async def verify_token(self, token):
        user, _, scope = token.partition("+")
        if user not in ("ada", "bob"):
            return None
        return AccessToken(token=token, client_id="app", subject=user, scopes=[scope])


@contextmanager
def hosted(fs, allow="write", undo=True, **options):
    app = create_app(
        Toolkit(allow=allow, undo=undo),
        lambda token: ActionContext(fs),
        token_verifier=OwnVerifier(),
        **options,
    )
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()


@both_protocols
def test_a_hosts_own_verifier_with_confirmation(open_store, protocol):
    fs, person = open_store("memory"), Person("decline", "accept")
    fs.write("a.txt", "buy milk\n")
    with hosted(fs, confirm=True) as url:
        assert status(url, {"Authorization": "Bearer eve"}) == 401
        declined, accepted = (
            call(url, "ada", "edit_file", EDIT, protocol=protocol, person=person) for _ in range(2)
        )
        assert code(call(url, "bob", "undo", protocol=protocol, person=person)) == "not_found"
    assert code(declined) == "not_approved" and not accepted.is_error
    assert "+buy tea" in person.questions[1]
    assert (fs.read("a.txt"), fs.list_undo_records()[0].actor) == (b"buy tea\n", "ada")


def test_without_a_history_a_server_still_knows_what_a_run_has_read():
    fs = open_filesystem("memory://", history=False)
    fs.write("plan", "first")
    overwrite = {"path": "plan", "content": "agent", "overwrite": True}
    with hosted(fs, undo=False) as url:
        call(url, "ada", "read_file", {"path": "plan"})
        fs.write("plan", "person")
        assert code(call(url, "ada", "write_file", overwrite)) == "conflict"
    assert contents(fs) == {"plan": b"person"}


def test_oauth_scopes_are_checked_and_a_read_only_app_writes_nothing(tmp_path):
    fs = open_filesystem(tmp_path)
    fs.write("a.txt", "text")
    auth = AuthSettings(
        issuer_url="http://127.0.0.1:1", resource_server_url=None, required_scopes=["files"]
    )
    with hosted(fs, "read", auth=auth) as url:
        assert status(url, {"Authorization": "Bearer ada+mail"}) == 403
        assert not call(url, "ada+files", "read_file", {"path": "a.txt"}).is_error
        assert code(call(url, "ada+files", "delete_file", {"path": "a.txt"})) == "not_enabled"
    assert os.listdir(tmp_path) == ["a.txt"]


def test_what_a_run_has_read_lasts_at_least_a_week_and_then_is_removed(open_store, monkeypatch):
    fs, now, uptime = open_store("memory"), time.time(), time.monotonic()

    def after(weeks, run="run"):
        monkeypatch.setattr(time, "time", lambda: now + weeks * 7 * 24 * 3600)
        monkeypatch.setattr(time, "monotonic", lambda: uptime + weeks * 7 * 24 * 3600)
        return versions.StoredVersions(ActionContext(fs), run, None)

    after(0).update({"kept": "v1", "changed": "v1", "gone": "v1"})
    after(1)["changed"] = "v2"
    after(1).pop("gone")
    assert (dict(after(1)), dict(after(1, "other"))) == ({"kept": "v1", "changed": "v2"}, {})
    after(1.9)["kept"] = "v1"
    after(2.8)["new"] = "v1"
    assert after(2.8)["kept"] == "v1"
    after(5)["new"] = "v1"
    assert dict(after(5)) == {"new": "v1"}
    assert len(contents(fs.private("mcp-versions"))) == 1
