"""The storage commands, run in this process."""

import io
import json
import os
import sys
import zipfile

import pytest

from tests.stores.trees import contents, real_tree
from vfs_core import open_filesystem


def test_every_file_command_works_on_every_kind_of_location(vfs, place):
    place.fs.write_many({"a.txt": b"one\r\n\xff", "docs/b [1].md": b"two"})
    assert vfs("ls", place.root) == "a.txt\ndocs/\n"
    assert vfs("ls", "-r", place / "docs") == "b [1].md\n"
    assert vfs("ls", "-l", place / "a.txt").split()[::3] == ["6", "a.txt"]
    listed = vfs.json("ls", place.root)
    assert [(e["path"], e["kind"], e["size"]) for e in listed] == [
        ("a.txt", "file", 6),
        ("docs", "directory", 0),
    ]
    assert vfs("cat", place / "a.txt", place / "docs/b [1].md") == "one\r\n\udcfftwo"

    vfs("cp", place / "docs", place / "copy")
    vfs("cp", place / "a.txt", place / "copy")
    vfs("mv", place / "a.txt", place / "new/")
    vfs("rm", "-r", place / "docs")
    vfs("rm", place / "copy/b [1].md")
    assert sorted(contents(place.fs)) == ["copy/a.txt", "new/a.txt"]

    vfs("mv", place / "copy", "here")
    assert (os.listdir("here"), list(contents(place.fs))) == (["a.txt"], ["new/a.txt"])
    assert vfs("mirror", "here", place.root, "--delete", "-n").split() == [
        *("added", "a.txt"),
        *("deleted", "new/a.txt"),
    ]
    assert list(contents(place.fs)) == ["new/a.txt"]
    vfs("mirror", "here", place.root, "--delete")
    assert contents(place.fs) == {"a.txt": b"one\r\n\xff"}
    assert vfs.json("mirror", "here", place.root) == []


def test_a_real_tree_is_copied_and_mirrored_whole(vfs, tmp_path):
    real_tree(tmp_path / "tree")
    vfs("cp", "tree/json", "copy")
    vfs("mirror", "copy", "far/away")
    assert contents(open_filesystem("far/away")) == contents(open_filesystem("tree/json")) != {}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cat project/nope", "no such file or directory: 'project/nope'"),
        ("cat project/docs", "is a directory: 'project/docs'"),
        ("cp project/a project/docs/a", "already exists (--overwrite replaces it)"),
        ("mv project/b project/a project/docs", "'project/docs/a'"),
        ("mv project/a project/docs/a project/new/ --overwrite", "the same name"),
        ("mv project/a project/nope project/new/", "'project/nope'"),
        ("mv project/a project/b project/new", "several sources need a directory"),
        ("mv project/a project/a --overwrite", "overlap"),
        ("mv project/docs project/docs/inside", "overlap"),
        ("rm project/a project/docs", "is a directory (-r deletes it): 'project/docs'"),
        ("rm project/a project/nope", "'project/nope'"),
        ("rm -r project/docs/..", "cannot be removed"),
        ("rm -r project", "history"),
        ("rm -r project/.vfs", "'project/.vfs'"),
        ("cp project/a workspace:a", "there is no vfs.toml here"),
        ("mirror empty project --delete", "pass --allow-empty"),
        ("mirror project project/docs", "overlap: 'project/docs'"),
        ("mirror nope project --delete", "'nope'"),
        ("log nope", "'nope'"),
        ("rollback project abc", "there is no revision 'abc'"),
        ("undo 12345678", "no such change here"),
        ("undo project", "no change left to undo"),
        ("undo project 12345678", "no undo record has the id"),
        ("diff project --run 12345678", "there is no run"),
    ],
)
def test_a_refusal_is_one_line_and_changes_nothing(vfs, folder, arguments, message):
    files = {"a": b"1", "b": b"2", "docs/a": b"3"}
    folder.fs.write_many(files)
    folder.fs.commit()
    os.mkdir("empty")
    assert message in vfs.error(*arguments.split())
    assert contents(folder.fs) == files
    assert sorted(os.listdir()) == ["empty", "project"]


@pytest.mark.parametrize(
    "arguments",
    [
        "frobnicate",
        "ls --nope",
        "cp one",
        "cp one -",
        "prune --older-than soon",
        "log -n 0",
        "mcp",
        "mcp . --confirm",
        "mcp memory:// --watch",
        "mcp . --http nowhere",
        "mcp . --http 127.0.0.1:0 --tenant acme",
    ],
)
def test_bad_usage_is_one_line_with_status_2(vfs, arguments):
    assert "--help" in vfs.error(*arguments.split(), status=2)


def test_an_empty_location_is_not_the_current_folder(vfs, folder):
    assert "empty" in vfs.error("rm", "-r", "")
    assert os.listdir() == ["project"]


def test_errors_are_json_when_asked(vfs):
    status, _, err = vfs.attempt("--json", "cat", "nope")
    error = json.loads(err)["error"]
    assert (status, error["code"], error["paths"]) == (1, "not_found", ["nope"])


@pytest.mark.parametrize("url", ["sftp://me:hunter2@127.0.0.1:1/x", "s3://KEY:hun/ter2@bucket/x"])
def test_a_password_in_a_url_is_refused_and_not_repeated(vfs, url, bucket):
    message = vfs.error("ls", url)
    assert "cannot hold a password" in message and "ter2" not in message


def test_config_names_keep_their_rules_and_tenants(vfs, config, monkeypatch):
    vfs("cp", "handbook:rules.md", "workspace:", "--tenant", "acme")
    assert vfs("--tenant", "acme", "ls", "workspace:") == "rules.md\n"
    monkeypatch.setenv("VFS_TENANT", "acme")
    assert vfs("--tenant", "globex", "ls", "workspace:") == ""
    assert "'workspace:billing/x'" in vfs.error("cp", "handbook:rules.md", "workspace:billing/x")
    assert "tenant id" in vfs.error("ls", "workspace:", "--tenant", "..")
    assert "'workspace:../globex'" in vfs.error("ls", "workspace:../globex")
    assert "read-only" in vfs.error("mv", "handbook:rules.md", "taken")
    assert not os.path.exists("taken")
    assert "'workspace'" in vfs.error("ls", "workspce:")
    assert "write workspace:" in vfs.error("ls", "workspace", "--config", "vfs.toml")
    monkeypatch.delenv("VFS_TENANT")
    assert "pass --tenant" in vfs.error("ls", "workspace:")


def test_links_are_followed_to_read_and_left_alone_to_delete(vfs, folder, tmp_path):
    folder.fs.write("docs/a", "text")
    os.symlink(tmp_path / "project/docs", "shortcut")
    assert vfs("cat", "shortcut/a") == "text"
    vfs("cp", "shortcut", "out/")
    vfs("mv", "shortcut", "moved")
    vfs("rm", "-r", "moved/")
    assert sorted(os.listdir()) == ["out", "project"]
    assert os.listdir("out/shortcut") == os.listdir("project/docs") == ["a"]


def test_a_broken_link_is_listed_and_not_written_through(vfs, folder):
    folder.fs.write("a", "text")
    os.symlink("nowhere", "link")
    assert vfs.json("ls", "link")[0]["kind"] == "symlink"
    assert "already exists" in vfs.error("cp", "project/a", "link")
    assert sorted(os.listdir()) == ["link", "project"]


def test_a_file_is_read_from_an_archive(vfs):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("docs/a", "text")
    assert vfs("cat", "zip://docs/a::a.zip") == "text"


def test_cp_reads_standard_input(vfs, folder, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\0piped")))
    vfs("cp", "-", folder / "a")
    assert folder.fs.read("a") == b"\0piped"


def test_a_dot_copies_what_is_in_a_directory(vfs, folder):
    folder.fs.write_many({"from/a": "new", "to/a": "old", "to/b": "kept"})
    vfs("cp", "project/from/.", "project/to", "--overwrite")
    assert contents(folder.fs) == {"from/a": b"new", "to/a": b"new", "to/b": b"kept"}
