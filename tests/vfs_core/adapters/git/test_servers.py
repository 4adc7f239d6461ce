"""Cached clones of repositories on a real server, on loopback."""

import base64
import socket
import traceback

import pytest

from tests.stores.repositories import TOKEN, Repo, http_backend
from vfs_core import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    NotFoundError,
    StorageError,
    UnsupportedError,
    open_filesystem,
)
from vfs_core.testing.checks import files_of

SECRETS = TOKEN, base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()[:-4]


@pytest.fixture
def server(tmp_path):
    with http_backend(tmp_path) as running:
        yield running


@pytest.fixture
def clone(repo, server, tmp_path):
    def open_clone(cache="cache", **options):
        options = {"token": TOKEN, "cache": tmp_path / cache} | options
        return open_filesystem(f"{server.url}/repo.git", **options)

    yield open_clone
    stored = [file.read_bytes() for file in tmp_path.glob("*/*/clone.git/**/*") if file.is_file()]
    assert not [secret for secret in SECRETS if secret.encode() in b"".join(stored)]


def refused(kind, call, *arguments, **options):
    with pytest.raises(kind) as caught:
        call(*arguments, **options)
    error = caught.value
    shown = f"{traceback.format_exception(error)} {error!r} {vars(error)} {error.__context__}"
    assert not [secret for secret in SECRETS if secret in shown]
    return error


def test_commits_stay_in_the_clone_until_a_push_that_is_never_forced(repo, clone):
    repo.commit({"a": b"1\n2\n3\n4\n5\n"}, branch="trunk")
    repo("symbolic-ref", "HEAD", "refs/heads/trunk")
    repo("tag", "-a", "-m", "first", "v1", "trunk")
    fs = clone()
    fs.write("a", "one\n2\n3\n4\n5\n")
    ours = fs.commit()
    fs.write("staged", "x")
    repo.commit({"a": b"1\n2\n3\n4\nfive\n"}, branch="trunk")
    theirs = repo("rev-parse", "trunk")
    refused(ConflictError, fs.push)
    assert clone().list_revisions(limit=1) == [ours]
    refused(ConflictError, fs.push)
    assert repo("rev-parse", "trunk") == theirs and TOKEN not in repr(fs)

    fs.pull()
    assert files_of(fs) == {"a": b"one\n2\n3\n4\nfive\n", "staged": b"x"}
    fs.tag("v2")
    fs.tag("v1", overwrite=True)
    refused(ConflictError, fs.push, tags=["v1"])
    fs.push(tags=["v2"])
    assert repo("rev-parse", "trunk^1", "v2^2").split() == [ours.id, theirs]
    assert repo.paths("trunk") == ["a"]
    assert clone("other", ref="v1").read("a") == b"1\n2\n3\n4\n5\n"

    fs.write("a", "ours")
    fs.commit()
    repo.commit({"a": b"theirs"}, branch="trunk")
    assert refused(ConflictError, fs.pull).paths == ("a",) and fs.read("a") == b"ours"
    fs.rollback("origin/trunk", path="a")
    fs.pull()
    fs.push()
    assert repo.paths("trunk") == ["a", "staged"]
    for view in (fs.read_only(), fs.scoped("d"), fs.restricted(hide=["x"])):
        refused(AccessDeniedError, view.push)
        refused(AccessDeniedError, view.pull)
    refused(UnsupportedError, repo.open().push)
    repo.check()


def test_an_empty_repository_a_new_branch_and_a_race_at_the_server(repo, server, clone):
    fs = clone()
    refused(NotFoundError, fs.push)
    fs.write("a", "1")
    fs.commit()
    fs.push()
    refused(NotFoundError, clone, ref="topic")
    topic = clone(ref="topic", create=True)
    topic.push()
    assert repo.paths("topic") == ["a"]
    fs.write("a", "2")
    fs.commit()
    server.before_post = lambda: repo.commit({"b": b"1"})
    refused(ConflictError, fs.push)
    assert repo.paths() == ["a", "b"]


def test_a_fetch_follows_refs_that_are_replaced_and_writes_no_file_for_each(repo, clone, tmp_path):
    repo.commit({"a": b"1"})
    repo.commit({"a": b"2"}, branch="fix", start="main")
    repo("tag", "-a", "-m", "first", "v1", "fix")
    clone(ref="fix").push()
    repo("branch", "-m", "fix", "fix/one")
    repo("tag", "-f", "v1", "main")
    fs = clone()
    assert fs.at("origin/fix/one").read("a") == fs.at("v1").read("a") == b"2"
    refused(NotFoundError, fs.at, "origin/fix")
    cached = Repo(next(tmp_path.glob("cache/*/clone.git")))
    assert not [file for file in cached.folder.glob("refs/[rt]*/**/*") if file.is_file()]
    assert "fetching" not in cached("for-each-ref")
    cached.check()


def test_a_pull_does_not_bring_back_what_the_server_rewrote(repo, clone):
    repo.commit({"a": b"1"})
    repo.commit({"leak": b"secret"})
    idle, busy = clone("idle"), clone("busy")
    busy.write("mine", "1")
    busy.commit()
    repo("update-ref", "refs/heads/main", "main~1")
    refused(ConflictError, busy.push)
    repo.commit({"b": b"1"})
    idle.pull()
    busy.pull()
    busy.push()
    assert list(files_of(idle)) == ["a", "b"] and repo.paths() == ["a", "b", "mine"]
    assert "leak" not in repo("log", "--name-only", "main")


def test_the_token_goes_only_to_its_server_and_never_shows(repo, server, clone, tmp_path):
    repo.commit({"a": b"1"})
    fs = clone()
    refused(AccessDeniedError, clone, token=None)
    refused(AccessDeniedError, clone, token=TOKEN + "!")
    refused(ConfigError, clone, token=TOKEN + "\n")
    options = {"token": TOKEN, "cache": tmp_path / "cache"}
    refused(NotFoundError, open_filesystem, f"{server.url}/missing.git", **options)
    for url in (server.url.replace("://", f"://me:{TOKEN}@"), f"{server.url}/?token={TOKEN}"):
        refused(ConfigError, open_filesystem, url, **options)

    hook = repo.folder / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    said = b"pre-receive hook declined"
    server.reword = lambda reply: reply.replace(said, TOKEN.encode().ljust(len(said), b"\x1b"))
    fs.write("a", "2")
    fs.commit()
    assert str(refused(AccessDeniedError, fs.push)).strip().endswith("refused the push: ***")

    server.moved_to = f"localhost:{server.server_port}"
    refused(ConfigError, clone)
    refused(ConfigError, fs.push)
    assert server.moved_to not in [host for host, _ in server.logins]
    assert clone(fetch=False).read("a") == b"2"

    with socket.create_server(("127.0.0.1", 0)) as closed:
        url = f"git+https://127.0.0.1:{closed.getsockname()[1]}/repo.git"
    assert refused(StorageError, open_filesystem, url, **options).retryable
