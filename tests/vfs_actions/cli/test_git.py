"""A git branch through the command line, a config and the actions."""

import pytest

from tests.stores.repositories import TOKEN, Repo, http_backend
from vfs_actions import ActionContext, Toolkit
from vfs_core import ConfigError, Registry, UnsupportedError


@pytest.fixture
def repo(tmp_path):
    made = Repo.bare(tmp_path / "repo.git")
    made.commit({"docs/a.md": b"one\n", "b": b"1\n", ".env": b"KEY=1\n"})
    return made


def test_a_url_names_a_branch_and_then_a_path(vfs, repo, tmp_path):
    url = f"{repo.url}#main"
    (tmp_path / "new").write_text("two\n")
    assert vfs("cat", f"{url}//docs/a.md") == "one\n"
    vfs("cp", "new", f"{url}//docs/new.md")
    vfs("rm", f"{url}//docs/a.md")
    vfs("undo", url)
    assert vfs("diff", url, "--name-only") == "added    docs/new.md\n"
    first = vfs.json("commit", url, "-m", "Add a page")["id"]
    assert repo("rev-parse", "main") == first
    assert [each["message"] for each in vfs.json("log", f"{url}//b")] == ["theirs"]
    assert "new.md" in vfs("rollback", url, "HEAD~1", "--dry-run")
    assert repo("rev-parse", "main") == first
    vfs("rollback", f"{url}//docs", "HEAD~1")
    assert repo.paths() == [".env", "b", "docs/a.md"]
    vfs("mirror", f"{url}//docs", "copy")
    assert (tmp_path / "copy/a.md").read_text() == "one\n"
    assert "commits stay" in vfs("prune", url, "--erase-history", "--yes")
    vfs("verify", url)
    blob = repo("rev-parse", f"{first}:docs/new.md")
    (repo.folder / "objects" / blob[:2] / blob[2:]).unlink()
    assert "damaged" in vfs.error("verify", url)
    assert TOKEN not in vfs.error("ls", f"git+https://{TOKEN}@127.0.0.1/repo.git")


def test_a_config_names_a_repository_on_a_server(vfs, repo, tmp_path, monkeypatch):
    monkeypatch.setenv("SITE_TOKEN", TOKEN)
    with http_backend(tmp_path) as server:
        options = f'{{ token = "${{SITE_TOKEN}}", cache = "{tmp_path}/cache" }}'
        config = f'[filesystems.site]\nurl = "{server.url}/repo.git"\noptions = {options}\n'
        (tmp_path / "vfs.toml").write_text(config)
        vfs("rm", "site:b")
        vfs("commit", "site:")
        repo.commit({"c": b"1"})
        assert "pull" in vfs.error("push", "site:")
        vfs("pull", "site:")
        assert vfs.json("push", "site:")["id"] == repo("rev-parse", "main")
    assert repo.paths() == [".env", "c", "docs/a.md"]


def test_each_tenant_gets_a_repository(tmp_path):
    config = tmp_path / "vfs.toml"
    own = '[filesystems.own]\nurl = "git+file://./a%23b/{tenant}.git"\noptions = { ref = "work" }\n'
    config.write_text(own)
    with Registry.from_file(config) as registry:
        fs = registry.get("own", tenant="acme")
        fs.write("a", "1")
        fs.commit()
        assert not registry.get("own", tenant="other").exists("a")
        registry.get("own", tenant="staged").write("a", "1")
        assert registry.tenants("own") == ["acme", "staged"]
        with pytest.raises(UnsupportedError):
            registry.delete_tenant("acme")
    assert Repo(tmp_path / "a#b/acme.git").paths("work") == ["a"]
    for bad in (
        '[filesystems.all]\nurl = "./a#b"\n',
        '[filesystems.x]\nurl = "git+file://./r#m"\n',
    ):
        config.write_text(own + bad)
        with pytest.raises(ConfigError, match=r"overlap|options"):
            Registry.from_file(config)


def test_actions_preview_commit_and_undo_but_never_touch_what_is_hidden(repo):
    fs = repo.open()
    fs.write(".env", "KEY=2\n")
    toolkit, context = Toolkit(allow="all"), ActionContext(fs, actor="agent")
    edit = {"path": "docs/a.md", "edits": [{"old_text": "one", "new_text": "two"}]}
    assert toolkit.run("edit_file", edit, context).ok
    assert "+two" in toolkit.run("diff", {}, context).text
    before = repo("rev-parse", "main")
    toolkit.call("commit", {"message": "Edit"}, context).preview()
    assert "-two" in toolkit.call("rollback", {"revision": "HEAD"}, context).preview().diff
    assert repo("rev-parse", "main") == before
    assert toolkit.run("commit", {"message": "Edit"}, context).ok
    assert repo("log", "-1", "--format=%an %s", "--name-only").split() == [
        "agent",
        "Edit",
        "docs/a.md",
    ]
    assert toolkit.run("undo", {}, context).ok and fs.read("docs/a.md") == b"one\n"
