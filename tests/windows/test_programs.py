"""The command line, the MCP server and the registry, with paths as Windows spells them."""

import asyncio
import importlib
import json
import os
import pkgutil
import subprocess
import sys

import pytest

import vfs_actions
import vfs_core
from vfs_core import (
    ConfigError,
    Filesystem,
    FsspecAdapter,
    LimitError,
    Registry,
    UnsupportedError,
    open_filesystem,
)

VFS = [sys.executable, "-m", "vfs_actions.cli"]


def vfs(*arguments, cwd, given=b""):
    done = subprocess.run([*VFS, *map(str, arguments)], cwd=cwd, input=given, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_command_line_takes_drives_and_backslashes_and_keeps_bytes(fs, root):
    fs.write("src/日本.txt", b"a\r\n\x1a\n")
    vfs("commit", "--init", root, cwd=root.parent)
    assert vfs("cat", f"{root}\\src\\日本.txt", cwd=root) == b"a\r\n\x1a\n"
    assert "日本.txt" in vfs("ls", ".\\src\\", cwd=root).decode()
    vfs("cp", "-", "src\\b", cwd=root, given=b"\r\n\x1a")
    assert fs.read("src/b") == b"\r\n\x1a"
    vfs("rm", "-r", root / "src", cwd=root.parent)
    vfs("undo", root.as_uri(), cwd=root.parent)
    changes = json.loads(vfs("diff", "--json", cwd=root / "src"))
    assert [each["path"] for each in changes] == ["src/b"]


def test_what_another_program_did_can_be_undone(fs, root):
    fs.write_many({"a": b"1", "d/b": b"2"})
    first = fs.commit()
    vfs("run", root, "--", "cmd", "/c", "del a & echo new> d\\b & md e", cwd=root.parent)
    assert len(fs.diff(first)) == 3
    vfs("undo", cwd=root)
    assert fs.diff(first) == []
    with fs.checkout() as checkout:
        (checkout.path / "d/b").write_bytes(b"3")
        checkout.apply()
    assert fs.read("d/b") == b"3" and not checkout.path.exists()


def test_mcp_over_stdio_edits_and_undoes(fs, root):
    from mcp import ClientSession, StdioServerParameters, stdio_client

    async def talk():
        arguments = [*VFS[1:], "mcp", str(root), "--allow", "write"]
        server = StdioServerParameters(command=VFS[0], args=arguments, env=dict(os.environ))
        with open(root.parent / "log", "w") as log:
            async with stdio_client(server, log) as streams, ClientSession(*streams) as client:
                await client.initialize()
                edit = {"path": str(root / "a"), "edits": [{"old_text": "1", "new_text": "日"}]}
                assert not (await client.call_tool("edit_file", edit)).is_error
                assert fs.read_text("a") == "日\r\n"
                assert not (await client.call_tool("undo", {})).is_error

    fs.write("a", "1\r\n")
    asyncio.run(talk())
    assert fs.read_text("a") == "1\r\n"


def test_a_config_gives_each_tenant_a_folder_and_a_quota(root):
    (root / "vfs.toml").write_text(
        f"[filesystems.near]\nurl = './near/{{tenant}}'\nquota = {{ max_files = 1 }}\n"
        f"[filesystems.far]\nurl = '{root}\\far\\{{tenant}}\\files'\n"
    )
    with Registry.from_file(root / "vfs.toml") as registry:
        for tenant in ("acme", "ACME"):
            for name in ("near", "far"):
                registry.get(name, tenant=tenant).write("a", tenant)
        with pytest.raises(LimitError):
            registry.get("near", tenant="acme").write("b", b"")
        with pytest.raises(ConfigError, match="device"):
            registry.get("far", tenant="nul")
    assert (root / "near/acme/a").read_text() == (root / "far/acme/files/a").read_text() == "acme"


def test_a_stream_to_an_fsspec_store_and_a_download_from_the_bridge(fs, root):
    from fsspec.implementations.memory import MemoryFileSystem

    other = Filesystem(FsspecAdapter(MemoryFileSystem(), root.parent.name, create=True))
    other.write_stream("a", iter([b"1", b"2"]))
    assert other.read("a") == b"12"
    fs.write("d/a", b"1")
    fs.as_fsspec().get("d", str(root.parent / "got"), recursive=True)
    fs.as_fsspec().put(str(root.parent / "got"), "put", recursive=True)
    assert open_filesystem(root.parent).read("got/a") == fs.read("put/a") == b"1"


def test_a_sqlite_file_by_its_windows_path(root):
    with open_filesystem(f"sqlite://{root}\\files.db", create=True) as fs:
        fs.write("nul", b"1")
        first = fs.commit()
        fs.delete("nul")
        fs.rollback(first)
        assert fs.read("nul") == b"1"


def test_a_sandbox_is_refused():
    with pytest.raises(UnsupportedError, match="WSL"):
        vfs_actions.Sandbox()


def test_every_module_imports_or_names_its_extra():
    for package in (vfs_core, vfs_actions):
        for module in pkgutil.walk_packages(
            package.__path__, package.__name__ + ".", lambda _: None
        ):
            # Only a sandbox runs the one for Landlock, and no sandbox starts on Windows.
            if not module.name.endswith(("__main__", ".child.landlock")):
                try:
                    importlib.import_module(module.name)
                except ImportError as error:
                    assert (error.name or "").partition(".")[0] not in sys.stdlib_module_names
                    assert not (error.name or "").startswith("vfs_")
