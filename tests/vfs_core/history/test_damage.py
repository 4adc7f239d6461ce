"""Damaged and crafted histories, written from the format that the docs describe."""

import hashlib
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.stores.snapshots import history_in
from tests.stores.trees import contents
from vfs_core import CorruptError, LimitError, UnsupportedError, VFSError, open_filesystem

OLD = {"a": b"old a", "d/b": b"old b" * 100}
NEW = {"a": b"new a", "d/b": b"new b"}
PACK = bytes(16)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    root = tmp_path_factory.mktemp("sound")
    fs = open_filesystem(root)
    fs.write_many(OLD)
    revision = fs.commit()
    with fs.recording("edit", key="k") as tracked:
        tracked.write_many(NEW)
    return root, revision, tracked.undo_id


def copy_of(root):
    return shutil.copytree(root, Path(tempfile.mkdtemp(dir=root.parent), "copy"))


def one_file(root, pattern):
    (file,) = history_in(root).glob(pattern)
    return file


def frame(header, body=b"", version=1):
    content = struct.pack(">4sIQ", b"vfsh", version, len(body)) + body + json.dumps(header).encode()
    return content + hashlib.sha256(content).digest()


def unframe(data):
    end = 16 + int.from_bytes(data[8:16])
    return json.loads(data[end:-32]), data[16:end]


@pytest.mark.parametrize("pattern", ["log/*", "packs/*", "undo/*/*.0", "undo/*/*.end", "format"])
@pytest.mark.parametrize("harm", ["flip", "truncate", "empty"])
def test_damage_is_found_and_never_becomes_wrong_bytes(sound, pattern, harm):
    root, revision, undo_id = copy_of(sound[0]), *sound[1:]
    file = one_file(root, pattern)
    data = file.read_bytes()
    at = min(20, len(data) // 2)
    flipped = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
    file.write_bytes({"flip": flipped, "truncate": data[:at], "empty": b""}[harm])

    fs = open_filesystem(root)
    with pytest.raises(CorruptError):
        fs.verify()
    with pytest.raises(CorruptError):
        fs.undo(undo_id) if pattern.startswith("undo") else fs.rollback(revision)
    assert contents(fs) == NEW
    fs.write("still", "usable")
    fs.delete_history()
    assert fs.read_revision("still", fs.commit()) == b"usable"


@pytest.mark.parametrize("pattern", ["packs/*", "undo/*/*.0"])
def test_a_missing_file_is_found(sound, pattern):
    root = copy_of(sound[0])
    one_file(root, pattern).unlink()
    with pytest.raises(CorruptError, match="missing"):
        open_filesystem(root).verify()


def test_a_newer_format_is_refused_by_name(sound):
    for pattern in ("format", "log/*"):
        root = copy_of(sound[0])
        file = one_file(root, pattern)
        newer = b"vfs history 2\n" if pattern == "format" else frame(*unframe(file.read_bytes()), 2)
        file.write_bytes(newer)
        fs = open_filesystem(root)
        for refused in (fs.commit, fs.list_revisions, fs.prune):
            with pytest.raises(UnsupportedError, match="format 2"):
                refused()
        assert (file.read_bytes(), contents(fs)) == (newer, NEW)


class Crafted:
    """A history with one revision, whose id is twenty zeros."""

    def __init__(self):
        self.objects = {}

    def add(self, role, data):
        digest = hashlib.sha256(role + data).digest()
        self.objects[digest] = data
        return digest

    def file(self, data=b"planted", kind=b"f"):
        return kind, len(data), self.add(b"b", data)

    def directory(self, nodes):
        rows = (struct.pack(">cHQ32s", k, 0o755, n, d) + name + b"\0" for name, (k, n, d) in nodes)
        count = sum(1 + size * (kind == b"d") for _, (kind, size, _) in nodes)
        return b"d", count, self.add(b"t", b"".join(rows))

    def save(self, root, top):
        fields = {"parent": None, "message": "", "author": None, "time": 1, "left_out": []}
        line = (
            b"\n"
            + b"0" * 20
            + b" "
            + json.dumps(fields | {"entries": top[1], "tree": top[2].hex()}).encode()
        )
        pack, table = b"", b""
        for digest, data in sorted(self.objects.items()):
            table += struct.pack(">32s16sII", digest, PACK, len(pack), len(data))
            pack += data
        header = {
            "number": 1,
            "token": "t",
            "origin": "t",
            "epoch": 0,
            "below": [],
            "sections": [len(line), len(line + table)],
        }
        for path, data in {
            "log/000000000001": frame(header, line + table),
            f"packs/{PACK.hex()}": pack,
        }.items():
            (root / ".vfs" / path).parent.mkdir(parents=True, exist_ok=True)
            (root / ".vfs" / path).write_bytes(data)
        return open_filesystem(root)


def test_the_documented_format_is_what_is_read(tmp_path):
    history = Crafted()
    inner = history.directory([(b"a", history.file())])
    fs = history.save(tmp_path, history.directory([(b"d", inner)]))
    fs.rollback("0" * 20)
    assert contents(fs) == {"d/a": b"planted"}


@pytest.mark.parametrize("name", [b"..", b"../x", b"/x", b"", b".", b".VFS", b"link", b".git"])
def test_a_crafted_revision_cannot_write_out_of_bounds(tmp_path, name):
    history = Crafted()
    nodes = [
        (b"link", history.file(b"..", b"s")),
        (name, history.directory([(b"x", history.file())])),
    ]
    fs = history.save(tmp_path / "root", history.directory(nodes))
    if name == b".git":
        fs.rollback("0" * 20)
    else:
        with pytest.raises(CorruptError):
            fs.rollback("0" * 20)
    assert (os.listdir(tmp_path), contents(fs)) == (["root"], {})


@pytest.mark.parametrize("bomb", ["wide", "lying", "deep", "large"])
def test_a_crafted_revision_cannot_exhaust_memory(tmp_path, bomb):
    history = Crafted()
    node = history.directory([])
    if bomb == "large":
        block = history.file(bytes(4 * 2**20))[2]
        node = history.directory([(b"a", (b"f", 2**40, history.add(b"l", block * 2**18)))])
    for _ in range({"deep": 5000, "large": 0}.get(bomb, 50)):
        node = history.directory([(b"a", node)] if bomb == "deep" else [(b"a", node), (b"b", node)])
    history.save(tmp_path, (b"d", 100, node[2]) if bomb == "lying" else node)
    call = "read_revision('a', '0')" if bomb == "large" else "diff()"
    script = f"""
import resource, vfs_core
resource.setrlimit(resource.RLIMIT_AS, (300 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
try:
    vfs_core.open_filesystem('.').{call}
except vfs_core.VFSError as error:
    print(error.code)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.strip() == (LimitError if bomb == "large" else CorruptError).code


json_values = st.recursive(
    st.sampled_from(
        [None, True, -1, 0, 2**70, 1.5, "", "..", "../x", "/x", ".vfs/x", "\0", "\ud800", "file"]
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("k"), inner),
    max_leaves=4,
)


def replace_somewhere(value, data):
    if isinstance(value, list | dict) and value and data.draw(st.integers(0, 7)):
        key = data.draw(
            st.sampled_from(list(value) if isinstance(value, dict) else range(len(value)))
        )
        value[key] = replace_somewhere(value[key], data)
        return value
    return data.draw(json_values)


@settings(max_examples=150)
@given(st.sampled_from(["log/*", "revision", "undo/*/*.0", "undo/*/*.end", "keys/*"]), st.data())
def test_well_checksummed_nonsense_gives_only_typed_errors(sound, pattern, data):
    root, revision, undo_id = copy_of(sound[0]), *sound[1:]
    file = one_file(root, "log/*" if pattern == "revision" else pattern)
    header, body = unframe(file.read_bytes())
    if pattern == "revision":
        end = header["sections"][0]
        line = body[:22] + json.dumps(replace_somewhere(json.loads(body[22:end]), data)).encode()
        header["sections"] = [each + len(line) - end for each in header["sections"]]
        body = line + body[end:]
    else:
        header = replace_somewhere(header, data)
    file.write_bytes(frame(header, body))
    if pattern.endswith(".0"):
        one_file(root, "undo/*/*.end").unlink()

    fs = open_filesystem(root, durable=False)

    def record_again():
        with fs.recording("again", key="k"):
            pass

    for call in (
        fs.verify,
        fs.diff,
        fs.list_undo_records,
        record_again,
        lambda: fs.undo(undo_id),
        lambda: fs.rollback(revision),
        fs.prune,
    ):
        try:
            call()
        except VFSError as error:
            assert str(root) not in str(error)
    assert os.listdir(root.parent) == ["copy"]
