"""A real git host on loopback, over TLS, with its own access tokens and branch protection."""

import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import time
from contextlib import suppress
from urllib.request import Request, urlopen

import pytest

from tests.conftest import require
from tests.stores.users import IS_ROOT, NOBODY, users_folder
from vfs_core import (
    AccessDeniedError,
    ConflictError,
    NotFoundError,
    StorageError,
    open_filesystem,
)

pytestmark = pytest.mark.slow

CONFIG = """
WORK_PATH = {folder}
[server]
PROTOCOL = https
CERT_FILE = {folder}/cert.pem
KEY_FILE = {folder}/key.pem
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = https://127.0.0.1:{port}/
LOCAL_ROOT_URL = https://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
"""


@pytest.fixture
def gitea():
    """Its address, its certificate, and a function that makes a token with some scopes."""
    require("gitea")
    with users_folder() as folder:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        (config := folder / "app.ini").write_text(CONFIG.format(folder=folder, port=port))
        how = {"cwd": folder, "env": {"HOME": str(folder), "PATH": os.environ["PATH"]}}
        if IS_ROOT:  # Gitea does not run as root.
            os.chown(config, NOBODY, NOBODY)
            how |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        how["env"]["USER"] = "git"
        program = [shutil.which("gitea"), "--config", config]

        def run(command):
            return subprocess.check_output([*program, *command.split()], text=True, **how)

        def token(scopes):
            made = run(
                f"admin user generate-access-token -u ada -t {scopes} --scopes {scopes} --raw"
            )
            return made.split()[-1]

        run("cert --host 127.0.0.1 --ca")
        run("migrate")
        run("admin user create --username ada --password only-a-test --email ada@example.com")
        with subprocess.Popen([*program, "web"], stdout=subprocess.DEVNULL, **how) as server:
            try:
                for _ in range(600):
                    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                        break
                    time.sleep(0.1)
                yield f"https://127.0.0.1:{port}", folder / "cert.pem", token
            finally:
                server.kill()


def test_a_private_repository_on_a_real_host(gitea, tmp_path):
    import pygit2

    address, certificate, new_token = gitea
    token, reading = new_token("all"), new_token("read:repository")

    def api(path, **body):
        headers = {"Authorization": f"token {token}", "Content-Type": "application/json"}
        request = Request(
            f"{address}/api/v1/{path}", json.dumps(body).encode() if body else None, headers
        )
        return json.load(urlopen(request, context=ssl.create_default_context(cafile=certificate)))

    def clone(cache, name="site", **options):
        options = {"token": token, "cache": tmp_path / cache} | options
        return open_filesystem(f"git+{address}/ada/{name}.git", **options)

    def refused(kind, call, *arguments, **options):
        with pytest.raises(kind) as caught:
            call(*arguments, **options)
        assert token not in repr(caught.value) and reading not in repr(caught.value)
        return caught.value

    api("user/repos", name="site", private=True, auto_init=True, default_branch="trunk")
    untrusted = refused(StorageError, clone, "one")
    assert "certificate" in str(untrusted) and not untrusted.retryable
    script = "import sys, vfs_core; vfs_core.open_filesystem(sys.argv[1], token=input(), cache='c')"
    subprocess.run(
        [sys.executable, "-c", script, f"git+{address}/ada/site.git"],
        input=token.encode(),
        cwd=tmp_path,
        env=os.environ | {"SSL_CERT_FILE": str(certificate)},
        check=True,
    )
    pygit2.settings.set_ssl_cert_locations(str(certificate), None)
    refused(AccessDeniedError, clone, "one", token=None)
    refused(AccessDeniedError, clone, "one", token="0" * 40)
    refused(NotFoundError, clone, "one", name="missing")

    one, two = clone("one"), clone("two")
    for fs, name in ((one, "one"), (two, "two")):
        fs.write(f"pages/{name}", os.urandom(2_000_000))
        fs.commit(name)
    one.tag("v1")
    one.push(tags=["v1"])
    refused(ConflictError, two.push)
    two.pull()
    refused(AccessDeniedError, clone("two", token=reading).push)
    two.push()
    assert [each["name"] for each in api("repos/ada/site/contents/pages")] == ["one", "two"]
    assert list(two.list_tags()) == ["v1"]

    api("repos/ada/site/branch_protections", rule_name="trunk")
    two.write("late", "")
    two.commit()
    refused(AccessDeniedError, two.push)
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert token.encode() not in stored and reading.encode() not in stored
