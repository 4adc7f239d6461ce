"""The files that a toolkit hides by default."""

import asyncio
import json

import pytest

from tests.stores.trees import contents
from tests.vfs_actions.paging import globbed
from vfs_actions import ActionContext, Toolkit
from vfs_core import AccessDeniedError, open_filesystem

SECRETS = """
    id_rsa id_ed25519_work certs/server.pem tls.KEY prod.env .env .env.local .env-prod .envrc .npmrc
    .git-credentials .pypirc .pgpass site.p12 gcp-credentials.json terraform.tfstate.backup
    .kube/config app/.docker/config.json .ssh/id_rsa.pub republic.key
    _netrc .dockercfg .dev.vars kubeconfig client_secret_1.json a.keystore .streamlit/secrets.toml
    .env~ .env.swp #.env# #.env.local# .env.~1~ prod.env.bak .prod.env.swo id_rsa~ .id_rsa.swp
    #id_rsa# server.pem.orig .server.pem.swp .npmrc.swp .npmrc.save.1 .envrc.old server.pem.gz
""".split()  # noqa: SIM905
HARMLESS = """
    .env.example .env.sample .env.template .env.dist .env.local.example .envrc.example example.env
    app.sample.env .npmrc.example id_rsa.pub id_ed25519-cert.pub public.pem jwt.pub.pem cacert.pem
    environment.py vite.env.d.ts api.key.ts keys.md notes.txt~ .docker/Dockerfile
""".split()  # noqa: SIM905


@pytest.fixture
def files():
    fs = open_filesystem("memory://")
    fs.write_many(dict.fromkeys(SECRETS, "hunter2") | dict.fromkeys(HARMLESS, "fine"))
    return fs


def test_secrets_and_their_backups_are_hidden_but_not_templates_or_public_keys(files):
    assert sorted(globbed(files, "**")) == sorted(HARMLESS)
    shown = globbed(files, "**/*.pem", options={"hide": ["!server.pem"]})
    assert "certs/server.pem" in shown


def test_no_action_shows_or_changes_a_secret_live_or_from_a_revision(files):
    toolkit, context = Toolkit(allow="all"), ActionContext(files)
    revision = files.commit().id
    files.write_many(dict.fromkeys(SECRETS, "hunter2, rotated"))
    before = contents(files)
    for path in SECRETS:
        for name, arguments in [
            ("read_file", {"path": path}),
            ("read_stream", {"path": path}),
            ("read_revision", {"path": path, "revision": revision}),
            ("grep", {"path": path, "pattern": "."}),
            ("diff", {"path": path}),
            ("edit_file", {"path": path, "edits": [{"old_text": "hunter", "new_text": ""}]}),
            ("write_file", {"path": path, "content": "", "overwrite": True}),
            ("copy_file", {"source": path, "destination": "out"}),
            ("move_file", {"source": path, "destination": "out"}),
            ("delete_file", {"path": path}),
        ]:
            assert toolkit.run(name, arguments, context).error.code == "access_denied", (name, path)
    for name, arguments in [
        ("grep", {"pattern": "hunter", "include_ignored": True}),
        ("diff", {}),
        ("rollback", {"revision": revision}),
    ]:
        result = toolkit.run(name, arguments, context)
        assert result.ok and "hunter2" not in result.text + json.dumps(result.data)
    assert contents(files) == before


def test_backends_that_bypass_the_built_in_actions_hide_them_too(files):
    from vfs_actions.integrations.deepagents import FileBackend
    from vfs_actions.integrations.pydantic_ai import FileWorkspaceBackend

    backend = FileBackend(Toolkit(), context=ActionContext(files))
    assert {each.error for each in backend.download_files(SECRETS)} == {"permission_denied"}
    assert {each.content for each in backend.download_files(HARMLESS)} == {b"fine"}
    assert not backend.grep("hunter2").matches
    workspace = FileWorkspaceBackend(Toolkit(), ActionContext(files))
    for path in ("id_rsa", ".env~"):
        with pytest.raises(AccessDeniedError):
            asyncio.run(workspace.read_bytes(path))
