"""Damaged and crafted histories, written from the format that the docs describe."""

import hashlib
import json
import os
import struct
import tracemalloc
from contextlib import nullcontext, suppress
from fnmatch import fnmatch
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.stores.stored import (
    Crash,
    Mortal,
    decode,
    encode,
    frame,
    holding,
    noise,
    raw_files,
    split,
    unframe,
)
from tests.stores.trees import contents
from vfs_core import (
    AlreadyRecordedError,
    CorruptError,
    Filesystem,
    LimitError,
    NotFoundError,
    UnsupportedError,
    VFSError,
    mirror,
    open_filesystem,
)
from vfs_core.history.undo import lifecycle, liveness

OLD = {"a": b"old a", "d/b": b"old b" * 100}
NEW = {"a": b"new a", "d/b": b"new b"}
FIRST_ID = "0" * 20


def recorded(fs, files, **options):
    with fs.recording("edit", **options) as tracked:
        tracked.write_many(files)
    return tracked.undo_id


@pytest.fixture(scope="module")
def sound():
    fs = Filesystem(store := Mortal())
    fs.write_many(OLD)
    return store, fs.commit(), recorded(fs, NEW, key="k")


def one_file(store, pattern):
    (file,) = (path for path in raw_files(store) if fnmatch(path, f".vfs/{pattern}"))
    return file


def harm(store, file, how):
    data = store.read(file)[1]
    at = min(20, len(data) // 2)
    flipped = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
    if how == "delete":
        store.delete(file)
    else:
        store.write(file, {"flip": flipped, "truncate": data[:at], "empty": b""}[how])


@pytest.mark.parametrize("pattern", ["log/*", "packs/*", "undo/*.0", "undo/*.end", "format"])
@pytest.mark.parametrize("how", ["flip", "truncate", "empty"])
def test_damage_is_found_and_never_becomes_wrong_bytes(sound, pattern, how):
    store, revision, undo_id = Mortal(sound[0]), *sound[1:]
    harm(store, one_file(store, pattern), how)

    fs = Filesystem(store)
    with pytest.raises(CorruptError):
        fs.verify()
    with pytest.raises(CorruptError):
        fs.undo(undo_id) if pattern.startswith("undo") else fs.rollback(revision)
    assert contents(fs) == NEW
    fs.write("still", "usable")
    fs.delete_history()
    assert fs.read_revision("still", fs.commit()) == b"usable"


@pytest.mark.parametrize("pattern", ["packs/*", "undo/*.0"])
def test_a_missing_file_is_found(sound, pattern):
    store = Mortal(sound[0])
    store.delete(one_file(store, pattern))
    with pytest.raises(CorruptError, match="missing"):
        Filesystem(store).verify()


@pytest.mark.parametrize("pattern", ["format", "log/*", "undo/*.end"])
def test_a_newer_format_is_refused_by_name(sound, pattern):
    store = Mortal(sound[0])
    data = store.read(file := one_file(store, pattern))[1]
    newer = b"vfs history 3\n" if pattern == "format" else frame(*unframe(data), 3)
    store.write(file, newer)
    fs = Filesystem(store)
    reads = [fs.list_undo_records] if "undo" in pattern else [fs.commit, fs.list_revisions]
    for refused in (*reads, fs.prune):
        with pytest.raises(UnsupportedError, match="format 3"):
            refused()
    assert (store.read(file)[1], contents(fs)) == (newer, NEW)


# One damaged record.


def cut_short(store, files):
    with suppress(Crash), Filesystem(store).recording("cut short") as tracked:
        tracked.write_many(files)
        store.lives = 0
    store.lives = None


@pytest.mark.parametrize("part", [".0", ".1", ".end", "unsealed", "key"])
@pytest.mark.parametrize("how", ["flip", "empty"])
def test_a_damaged_record_loses_only_itself_and_prune_clears_it(monkeypatch, part, how):
    fs = Filesystem(store := Mortal())
    fs.write_many(dict.fromkeys("abde", b"old") | {"c": b"other"})
    earlier, before = recorded(fs, {"a": b"new"}), raw_files(store)
    with fs.recording("damaged", key="k") as tracked:
        tracked.write("b", "new")
        tracked.write("c", "new")
    own = sorted(raw_files(store).keys() - before.keys())
    later = recorded(fs, {"d": b"new"}, key="other")
    cut_short(store, {"e": b"new"})
    if part == "unsealed":
        store.delete(own.pop())
    harm(store, next((path for path in own if path.endswith(part)), own[part != "key"]), how)

    fs = Filesystem(store)
    assert {earlier, later} < {record.id for record in fs.list_undo_records()}
    assert [record.paths for record in fs.recover()] == [("e",)]
    fs.undo(earlier)
    with pytest.raises(CorruptError):
        fs.verify()
    with pytest.raises(AlreadyRecordedError):
        recorded(fs, {}, key="other")
    monkeypatch.setattr(liveness, "LEASE_SECONDS", 0)
    fs.prune()
    fs.verify()
    fs.undo(later)
    assert contents(fs) == dict.fromkeys("ade", b"old") | dict.fromkeys("bc", b"new")
    assert (tracked.undo_id in {e.id for e in fs.list_undo_records()}) == (part == "key")
    recorded(fs, {}, key="k")


@pytest.mark.parametrize("part", [".0", ".end"])
def test_a_borrower_is_lost_only_with_the_bytes_that_it_borrowed(part):
    fs, large = Filesystem(store := Mortal()), noise(100_000)
    fs.write_many({"a": large, "b": large, "c": large})
    recorded(fs, {"a": b""})
    file = one_file(store, f"undo/*{part}")
    borrower = recorded(fs, {"b": b""})
    assert fs.usage().history_bytes < 1.5 * len(large)
    harm(store, file, "flip")
    afterwards = recorded(fs, {"c": b""})
    fs.prune()
    fs.verify()
    fs.undo(afterwards)
    with pytest.raises(NotFoundError) if part == ".0" else nullcontext():
        fs.undo(borrower)
    assert contents(fs) == {"a": b"", "b": b"" if part == ".0" else large, "c": large}


@pytest.mark.parametrize("size", [1, 40, 300_000])
def test_a_search_finds_no_text_path_or_message(tmp_path, size):
    fs, word = open_filesystem(tmp_path / "root", create=True, durable=False), "needle"
    # zstd stores short and random input as it is.
    text = noise(size) + word.encode()
    for each in (fs, fs.scoped(word)):
        each.write(f"{word}.txt", text)
        each.tag(word, each.commit(word, author=word))
        with each.recording(word, key=word, actor=word, group=word) as tracked:
            tracked.append(f"{word}.txt", text)
            tracked.move(f"{word}.txt", f"{word}.md")
            tracked.write(f"{word}.md", word)
            tracked.set_result(word)
    os.symlink(word, tmp_path / "root/link")
    for step in (fs.commit, fs.prune):
        step()
        assert holding(tmp_path / "root", word.encode())
        for path, data in raw_files(tmp_path / "root").items():
            assert word.encode() not in path.encode() + data


# Crafted histories.


def sha(data):
    return hashlib.sha256(data).digest()


class Crafted:
    """A history with one revision, `FIRST_ID`. A node is a kind, a size and its content."""

    def __init__(self):
        self.objects = {}

    def add(self, role, data, digest=None):
        self.objects[digest := digest or sha(role + data)] = role, data
        return digest

    def file(self, data=b"planted"):
        return b"f", len(data), self.add(b"b", data)

    def link(self, target):
        return b"s", len(target), target

    def in_pieces(self, size, pieces, digest=None):
        listed = b"".join(struct.pack(">32sI", each[2], each[1]) for each in pieces)
        return self.pointer(size, self.file(listed), digest or sha(listed))

    def pointer(self, size, listed, digest):
        fields = struct.pack(">32s32sQ", digest, listed[2], listed[1])
        return b"f", size, self.add(b"p", fields + sha(fields), digest)

    def row(self, node):
        return b"%s %d %s 755  " % (node[0], node[1], node[2].hex().encode())

    def directory(self, nodes):
        rows = b"".join(name + b"\0" + self.row(node) + b"\0" for name, node in nodes)
        return b"d", count_of(nodes), self.add(b"d", rows)

    def files(self, top):
        group = encode(b"".join(data for _, data in self.objects.values()) or b"\0")
        listed, rows, offset = b"", [], 0
        for digest, (role, data) in self.objects.items():
            listed += struct.pack(">20scI", digest, role, len(data))
            place = 16, len(group), offset, len(data), role
            rows.append(struct.pack(">20s16sIIIIc", digest, bytes(16), *place))
            offset += len(data)
        line = revision_line(root=self.row(top).decode())
        pack = frame({"groups": [[len(group), listed.hex()]]}, group)
        return segment([encode(line), encode(b"".join(sorted(rows)))], 2), pack

    def save(self, store, top):
        log, pack = self.files(top)
        store.write(".vfs/log/000000000001", log)
        store.write(f".vfs/packs/{'0' * 32}", pack)
        return Filesystem(store)


class CraftedInFormat1(Crafted):
    def link(self, target):
        return b"s", *self.file(target)[1:]

    def directory(self, nodes):
        rows = (struct.pack(">cHQ32s", k, 0o755, n, d) + name + b"\0" for name, (k, n, d) in nodes)
        return b"d", count_of(nodes), self.add(b"t", b"".join(rows))

    def files(self, top):
        pack, table = b"", b""
        for digest, (_, data) in sorted(self.objects.items()):
            table += struct.pack(">32s16sII", digest, bytes(16), len(pack), len(data))
            pack += data
        return segment([revision_line(entries=top[1], tree=top[2].hex()), table], 1), pack


def count_of(nodes):
    return sum(1 + size * (kind == b"d") for _, (kind, size, _) in nodes)


def revision_line(**root):
    fields = {"parent": None, "message": "", "author": None, "time": 1, "left_out": []}
    return f"\n{FIRST_ID} {json.dumps(fields | root)}".encode()


def segment(sections, version):
    header = {"number": 1, "token": "t", "origin": "t", "epoch": 0, "below": []}
    ends = [len(sections[0]), len(sections[0] + sections[1])]
    return frame(header | {"sections": ends}, b"".join(sections), version)


@pytest.fixture(params=[Crafted, CraftedInFormat1])
def history(request):
    return request.param()


def test_the_documented_format_is_what_is_read(history):
    nodes = [(b"a", history.file())]
    if type(history) is Crafted:
        pieces = [history.file(b"x" * 400), history.file(b"y" * 800)]
        nodes.append((b"b", history.in_pieces(1200, pieces, sha(b"b" + b"x" * 400 + b"y" * 800))))
    fs = history.save(Mortal(), history.directory([(b"d", history.directory(nodes))]))
    fs.rollback(FIRST_ID)
    fs.verify()
    wanted = {"d/a": b"planted", "d/b": b"x" * 400 + b"y" * 800}
    assert list(contents(fs).items()) == list(wanted.items())[: len(nodes)]


@pytest.mark.parametrize("name", [b"..", b"../x", b"/x", b"", b".", b".VFS", b"link", b".git"])
def test_a_crafted_revision_cannot_write_out_of_bounds(tmp_path, history, name):
    nodes = [(b"link", history.link(b"..")), (name, history.directory([(b"x", history.file())]))]
    history.save(store := Mortal(), history.directory(nodes))
    for path, data in raw_files(store).items():
        (tmp_path / "root" / path).parent.mkdir(parents=True)
        (tmp_path / "root" / path).write_bytes(data)
    fs = open_filesystem(tmp_path / "root", durable=False)
    with nullcontext() if name == b".git" else pytest.raises(CorruptError):
        fs.rollback(FIRST_ID)
    assert (os.listdir(tmp_path), contents(fs)) == (["root"], {})


def refused_cheaply(call, error=CorruptError):
    tracemalloc.start()
    try:
        with pytest.raises(error):
            call()
        assert tracemalloc.get_traced_memory()[1] < 40 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("bomb", ["wide", "lying", "deep"])
def test_a_crafted_revision_cannot_exhaust_memory(history, bomb):
    node = history.directory([])
    for _ in range(200 if bomb == "deep" else 50):
        names = [b"a" * 250] if bomb == "deep" else [b"a", b"b"]
        node = history.directory([(name, node) for name in names])
    fs = history.save(Mortal(), (b"d", 100, node[2]) if bomb == "lying" else node)
    refused_cheaply(fs.diff)


def test_a_crafted_file_cannot_exhaust_memory(history):
    block = history.file(bytes(4 * 2**20))
    if type(history) is Crafted:
        node = history.in_pieces(2**34, [block] * 2**12)
    else:
        node = b"f", 2**34, history.add(b"l", block[2] * 2**12)
    fs = history.save(Mortal(), history.directory([(b"a", node)]))
    refused_cheaply(lambda: fs.read_revision("a", FIRST_ID), LimitError)


POINTERS = {
    "a wrong total": lambda h, piece: h.in_pieces(3000, [piece, piece]),
    "a wrong size of a piece": lambda h, piece: h.in_pieces(2001, [piece, (b"f", 1001, piece[2])]),
    "an empty piece": lambda h, piece: h.in_pieces(2000, [piece, h.file(b""), piece]),
    "a missing piece": lambda h, piece: h.in_pieces(2000, [piece, (b"f", 1000, sha(b""))]),
    "a directory for a piece": lambda h, piece: h.in_pieces(
        2000, [piece, (b"f", 1000, h.directory([])[2])]
    ),
    "itself for a piece": lambda h, piece: h.in_pieces(
        2000, [piece, (b"f", 1000, sha(b"me"))], sha(b"me")
    ),
    "itself for its list": lambda h, piece: h.pointer(2000, (b"f", 72, sha(b"me")), sha(b"me")),
    "a broken list": lambda h, piece: h.pointer(2000, h.file(b"x" * 37), sha(b"me")),
    "no pieces": lambda h, piece: h.in_pieces(2000, []),
    "a huge list": lambda h, piece: h.pointer(2000, (b"f", 2**60, piece[2]), sha(b"me")),
    "too few bytes": lambda h, piece: (b"f", 2000, h.add(b"p", sha(b"me") * 2, sha(b"me"))),
    "an unknown role": lambda h, piece: (b"f", 2000, h.add(b"z", b"z" * 2000)),
    "another size": lambda h, piece: (b"f", 999, piece[2]),
}


@pytest.mark.parametrize("fault", POINTERS)
def test_a_crafted_list_of_pieces_is_damage(fault):
    history = Crafted()
    node = POINTERS[fault](history, history.file(b"x" * 1000))
    fs = history.save(Mortal(), history.directory([(b"a", node)]))
    for call in (lambda: fs.read_revision("a", FIRST_ID), lambda: fs.rollback(FIRST_ID)):
        with pytest.raises(CorruptError):
            call()
    assert contents(fs) == {}


@pytest.fixture(scope="module")
def bomb():
    return encode(bytes(64 * 2**20))


@pytest.mark.parametrize("place", ["header", "revisions", "places", "hints", "group"])
def test_a_compression_bomb_is_damage(sound, bomb, place):
    store = Mortal(sound[0])
    file = one_file(store, "undo/*.0" if place == "group" else "log/*")
    header, body = unframe(store.read(file)[1])
    if place == "header":
        start = struct.pack(">4sIQ", b"vfsh", 2, 0) + bomb
        store.write(file, start + sha(start))
    elif place == "group":
        header["groups"][0][0] = len(bomb)
        store.write(file, frame(header, bomb))
    else:
        sections = split(header, body)
        sections[["revisions", "places", "hints"].index(place)] = bomb
        store.write(file, segment(sections, 2))
    refused_cheaply(Filesystem(store).verify)


def test_a_history_that_compresses_very_well_is_no_bomb():
    fs = Filesystem(store := Mortal())
    with fs.recording("large answer") as tracked:
        tracked.set_result("x" * 9 * 2**20)
    Filesystem(store).verify()


@pytest.mark.parametrize("used", ["../a", "/a", "private/x/y", "format", "packs/../../a", 5])
def test_a_record_cannot_use_a_file_outside_the_packs_and_the_records(sound, used):
    store = Mortal(sound[0])
    header, _ = unframe(store.read(file := one_file(store, "undo/*.end"))[1])
    store.write(file, frame(header | {"uses": [*header["uses"], used]}))
    with pytest.raises(CorruptError, match="malformed"):
        Filesystem(store).undo(sound[2])


json_values = st.recursive(
    st.sampled_from(
        [
            *(None, True, -1, 0, 1, 2**62, 2**70, 1.5),
            *("", "..", "../x", "/x", ".vfs/x", "\0", "\ud800", "file", "a", "0" * 28, "9" * 28),
            *("f 1 00 644  ", "f 0  644  ", "d 0  755  ", "s 1 ff   ", "o 0    ", "f 1 00   [1]"),
        ]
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


@pytest.fixture(scope="module")
def sound_in_format_1(tmp_path_factory, released):
    root = tmp_path_factory.mktemp("sound")
    source = """
        fs = open_filesystem(root)
        fs.write_many({"a": "old a", "d/b": "old b"})
        revision = fs.commit()
        with fs.recording("edit", key="k") as tracked:
            tracked.write_many({"a": "new a", "d/b": "new b"})
        revision.id, tracked.undo_id
    """
    ids = released(source, root=root)
    return Mortal(root), *ids


@settings(max_examples=150)
@given(
    st.sampled_from([2, 2, 1]),
    st.sampled_from(["log/*", "revision", "undo/*.0", "unsealed", "undo/*.end", "keys/*"]),
    st.data(),
)
def test_well_checksummed_nonsense_gives_only_typed_errors(
    sound, sound_in_format_1, version, place, data
):
    original, revision, undo_id = sound if version == 2 else sound_in_format_1
    store = Mortal(original)
    pattern = {"revision": "log/*", "unsealed": "undo/*.0"}.get(place, place)
    file = one_file(store, pattern)
    header, body = unframe(store.read(file)[1])
    if place == "revision":
        first, *rest = split(header, body)
        line = decode(first) if version == 2 else first
        line = line[:22] + json.dumps(replace_somewhere(json.loads(line[22:]), data)).encode()
        line = encode(line) if version == 2 else line
        header["sections"] = [each + len(line) - len(first) for each in header["sections"]]
        body = b"".join([line, *rest])
    else:
        header = replace_somewhere(header, data)
    store.write(file, frame(header, body, version))
    if place == "unsealed":
        store.delete(one_file(store, "undo/*.end"))

    fs = Filesystem(store)
    for call in (
        fs.verify,
        fs.diff,
        fs.list_tags,
        fs.list_undo_records,
        lambda: mirror(fs, Filesystem(Mortal()), history=True),
        lambda: recorded(fs, {}, key="k"),
        lambda: fs.undo(undo_id),
        lambda: fs.undo(undo_id, force=True),
        lambda: fs.rollback(revision),
        fs.prune,
        lambda: fs.purge("a"),
    ):
        # A key whose holder is dated in the future is waited for.
        no_wait = patch.object(lifecycle, "_KEY_WAIT_SECONDS", 0.01)
        with no_wait, patch.object(liveness, "LEASE_SECONDS", 0), suppress(VFSError):
            call()
