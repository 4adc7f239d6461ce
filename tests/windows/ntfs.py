"""A model of what NTFS has and Wine lacks, laid over Wine's own files.

It follows Microsoft's documentation of `NtCreateFile`, `REPARSE_DATA_BUFFER`, reparse point tags,
`FILE_RENAME_INFORMATION` and `FILE_DISPOSITION_INFORMATION_EX`. It adds reparse points, replacing
and deleting open files, inherited ACLs, streams, chosen short names, and checks of access rights.
It spells its own constants, so that a wrong one in the library shows.
"""

import ntpath
import os
import struct
import threading
from dataclasses import dataclass, field

from vfs_core._support import nt

SYMLINK, JUNCTION, CLOUD, LINUX_LINK = 0xA000000C, 0xA0000003, 0x9000001A, 0xA000001D
_DENIED, _NOT_EMPTY, _CANNOT_DELETE, _NO_PRIVILEGE = 0xC0000022, 0xC0000101, 0xC0000121, 0xC0000061
_DELETE_PENDING, _INVALID_PARAMETER = 0xC0000056, 0xC000000D
_WRITE, _WRITE_ATTRIBUTES, _DELETE, _READ_CONTROL, _WRITE_DAC = (
    0x6,
    0x100,
    1 << 16,
    1 << 17,
    1 << 18,
)
_DIRECTORY, _REPARSE_POINT, _OPEN_REPARSE_POINT = 0x10, 0x400, 0x200000
_RIGHT_TO_SET = {4: _WRITE_ATTRIBUTES, 10: _DELETE, 13: _DELETE, 20: 0x2, 64: _DELETE, 65: _DELETE}
_PATCHED = (
    *("create", "close", "query", "query_volume", "set_information", "query_directory", "control"),
    *("read", "flush", "query_security", "set_security", "set_security_of_tree"),
)


def rule(sid_parts, *, rights=0x1F01FF, flags=0, deny=False):
    sid = struct.pack(f"<BB5xB{len(sid_parts)}I", 1, len(sid_parts), 5, *sid_parts)
    return struct.pack("<BBHI", deny, flags, 8 + len(sid), rights) + sid


@dataclass
class File:
    """What the model knows of a file beyond what Wine does."""

    parent: "File | None" = None
    reparse: bytes = b""
    flags: int = 0
    rules: list = field(default_factory=list)
    is_protected: bool = False
    #: What it has inherited, if that no longer follows from its parent, as after a move.
    kept: list | None = None
    #: Whether its data is in the cloud, and its tag is hidden as it is from most programs.
    is_disguised: bool = False
    is_deleted: bool = False
    streams: dict = field(default_factory=dict)
    short_names: dict = field(default_factory=dict)

    @property
    def tag(self):
        return int.from_bytes(self.reparse[:4], "little")

    def all_rules(self):
        if self.kept is not None and not self.is_protected:
            return self.rules + self.kept
        above = [] if self.is_protected or not self.parent else self.parent.all_rules()
        return self.rules + [e[:1] + bytes([e[1] | 0x10]) + e[2:] for e in above if e[1] & 0x3]

    def target(self):
        """The substitute name, and whether it is relative."""
        start, length = struct.unpack_from("<2H", self.reparse, 8)
        start += 20 if self.tag == SYMLINK else 16
        is_relative = self.tag == SYMLINK and self.reparse[16] & 1
        return self.reparse[start : start + length].decode("utf-16-le"), bool(is_relative)


@dataclass
class Open:
    file: File
    access: int
    is_raw: bool


class Ntfs:
    def __init__(self, monkeypatch, scratch):
        self.may_make_symlinks = True
        #: Only a folder with `SE_DACL_AUTO_INHERITED` marks the rules that it hands down.
        self.marks_inherited = True
        self.is_share = False
        #: The targets of links that an open has passed through.
        self.followed = []
        self.handles = {}
        self._files, self._scratch, self._lock = {}, scratch, threading.RLock()
        self._real = {name: getattr(nt, name) for name in _PATCHED}
        self._top = File(rules=[rule((32, 545), flags=0x3)])
        for name in _PATCHED:
            monkeypatch.setattr(nt, name, self._as_one_step(getattr(self, "_" + name)))

    def _as_one_step(self, call):
        def step(*arguments, **options):
            with self._lock:
                return call(*arguments, **options)

        return step

    # For tests.

    def file(self, path):
        with self._create(None, f"\\??\\{path}", 0) as handle:
            return self.handles[handle].file

    def link(self, path, target, tag=SYMLINK, *, is_directory=True):
        path.mkdir() if is_directory else path.touch()
        is_relative = not ntpath.isabs(target)
        real = (str(target) if is_relative else f"\\??\\{target}").encode("utf-16-le")
        # The two names may come in either order, and only the substitute name counts.
        shown = "elsewhere".encode("utf-16-le")
        body = struct.pack("<4H", len(shown), len(real), 0, len(shown))
        body += (struct.pack("<I", is_relative) if tag == SYMLINK else b"") + shown + real
        self.file(path).reparse = struct.pack("<IH2x", tag, len(body)) + body

    def tag(self, path, tag):
        self.file(path).reparse = struct.pack("<I4x", tag)

    # In place of the functions in `nt`.

    def _create(
        self,
        parent,
        name,
        access,
        options=_OPEN_REPARSE_POINT,
        disposition=1,
        share=7,
        security=None,
    ):
        above = None if parent is None else self.handles[parent].file
        if above and name.startswith(":"):
            return self._open_stream(above, name[1:], access, disposition)
        if above and name:
            assert "\\" not in name, "Windows would follow a link on the way"
            if above.is_deleted:
                raise nt.failure(_DELETE_PENDING)
            if above.tag & 0x20000000:
                raise nt.failure(0xC000050B)
            name = above.short_names.get(name.upper(), name)
        handle = self._real["create"](parent, name, access, options, disposition, share)
        number = self._real["query"](handle, 6, 8)
        if disposition == 2 or number not in self._files:
            self._files[number] = File(above or self._top)
        file = self._files[number]
        if security:
            rules, file.is_protected = _parsed(security)
            file.rules = [each for each in rules if not each[1] & 0x10]
            file.kept = rules[len(file.rules) :]
        elif disposition == 2 and not self.marks_inherited:
            file.rules = [e[:1] + bytes([e[1] & ~0x10]) + e[2:] for e in file.all_rules()]
            file.kept = []
        if file.tag & 0x20000000 and not options & _OPEN_REPARSE_POINT:
            self._real["close"](handle)
            self.followed.append(file.target()[0])
            return self._create(None, file.target()[0], access, options, disposition, share)
        self.handles[handle] = Open(file, access, bool(options & _OPEN_REPARSE_POINT))
        return handle

    def _open_stream(self, file, name, access, disposition):
        path = file.streams.get(name) or self._new_scratch_path()
        handle = self._create(None, f"\\??\\{path}", access, disposition=disposition)
        file.streams[name] = path
        return handle

    def _new_scratch_path(self):
        return self._scratch / os.urandom(8).hex()

    def _close(self, handle):
        self.handles.pop(handle, None)
        self._real["close"](handle)

    def _require(self, handle, rights):
        if rights and not self.handles[handle].access & rights:
            raise nt.failure(_DENIED)
        return self.handles[handle].file

    def _query(self, handle, kind, size):
        file = self.handles[handle].file
        if kind == 22:
            return _stream_records(file).ljust(size, b"\0")
        if kind == 35:
            return struct.pack("<2I", 0, file.tag)
        found = bytearray(self._real["query"](handle, 9 if kind == 48 else kind, size))
        if kind in (4, 18):
            attributes = int.from_bytes(found[32:36], "little") | file.flags
            attributes |= 0x400000 if file.is_disguised else 0
            struct.pack_into("<I", found, 32, attributes | (_REPARSE_POINT if file.tag else 0))
        if kind == 18:
            found[60] = file.is_deleted
        return bytes(found)

    def _query_volume(self, handle, kind):
        found = self._real["query_volume"](handle, kind)
        return struct.pack("<I", 0x8 | 0x80 | 0x400 | 0x40000) + found[4:] if kind == 5 else found

    def _query_directory(self, directory, name=None):
        if name is not None:
            name = self.handles[directory].file.short_names.get(name.upper(), name)
        records = list(map(bytearray, self._real["query_directory"](directory, name)))
        for record in records:
            inner = record[68:][: int.from_bytes(record[60:64], "little")].decode("utf-16-le")
            if not inner.endswith((".", " ")) and any(each.tag for each in self._files.values()):
                with self._create(directory, inner, 0) as handle:
                    if tag := self.handles[handle].file.tag:
                        record[57] |= _REPARSE_POINT >> 8
                        struct.pack_into("<I", record, 64, tag)
        return list(map(bytes, records))

    def _set_information(self, handle, kind, data):
        file = self._require(handle, _RIGHT_TO_SET.get(kind))
        if kind == 64:
            assert data[0] & 0x3 == 0x3
            self._unlink(handle, ignore_read_only=data[0] & 0x10)
        elif kind in (10, 65):
            self._rename(handle, kind, data)
        else:
            if kind == 4 and (attributes := int.from_bytes(data[32:36], "little")):
                file.flags = attributes & 0x2006
            self._real["set_information"](handle, kind, data)

    def _rename(self, handle, kind, data):
        flags, directory, length = struct.unpack_from("<I4xQI", data)
        assert len(data) >= 24 + length
        name, file = data[20 : 20 + length].decode("utf-16-le"), self.handles[handle].file
        if self.is_share:
            if directory or kind == 65:
                raise nt.failure(_INVALID_PARAMETER)
            self._real["set_information"](handle, kind, data)
            return
        above = self.handles[directory].file
        if above.is_deleted:
            raise nt.failure(_DELETE_PENDING)
        for opened in self.handles.values():
            inner = opened.file
            while inner := inner.parent:
                if inner is file:
                    raise nt.failure(_DENIED)
        if kind == 65 and flags & 0x3 == 0x3:
            with self._create(directory, name, _DELETE) as target:
                if self._query(target, 4, 40)[32] & _DIRECTORY:
                    raise nt.failure(_DENIED)
                self._unlink(target, ignore_read_only=flags & 0x40)
        elif name.upper() in above.short_names:
            raise nt.failure(0xC0000035)
        self._real["set_information"](handle, 10, bytes([flags & 1]) + data[1:])
        if above is not file.parent:
            file.parent, file.kept = above, file.all_rules()[len(file.rules) :]

    def _unlink(self, handle, ignore_read_only):
        """Take the name away at once, and leave the file to those who have it open."""
        attributes, file = self._query(handle, 4, 40)[32], self.handles[handle].file
        if attributes & 0x1 and not ignore_read_only:
            raise nt.failure(_CANNOT_DELETE)
        has_entries = attributes & _DIRECTORY and not file.tag & 0x20000000
        if has_entries and len(self._real["query_directory"](handle)) > 2:
            raise nt.failure(_NOT_EMPTY)
        grave = f"\\??\\{self._new_scratch_path()}".encode("utf-16-le")
        self._real["set_information"](handle, 10, struct.pack("<16xI", len(grave)) + grave)
        file.is_deleted, file.parent = self._real["query"](handle, 5, 24)[16] == 1, None

    def _control(self, handle, code, data=b"", size=0):
        if code == 0x900A8:
            if not (found := self.handles[handle].file.reparse):
                raise nt.failure(0xC0000275)
            return found
        file = self._require(handle, 0x2 | _WRITE_ATTRIBUTES)
        tag, length = struct.unpack_from("<IH", data)
        assert code == 0x900A4 and length == len(data) - 8
        if tag == SYMLINK and not self.may_make_symlinks:
            raise nt.failure(_NO_PRIVILEGE)
        if tag == JUNCTION and not self._query(handle, 4, 40)[32] & _DIRECTORY:
            raise nt.failure(0xC0000103)
        file.reparse = data
        return b""

    def _read(self, handle, length, offset):
        data, opened = self._real["read"](handle, length, offset), self.handles[handle]
        is_elsewhere = opened.file.tag or opened.file.is_disguised
        return bytes(len(data)) if is_elsewhere and opened.is_raw else data

    def _flush(self, handle):
        self._require(handle, _WRITE)

    def _query_security(self, handle, part=4):
        file = self._require(handle, _READ_CONTROL)
        if part != 4:
            return self._real["query_security"](handle, part)
        rules, control = file.all_rules(), 0x8404 | (0x1000 if file.is_protected else 0)
        acl = struct.pack("<BxHH2x", 2, 8 + sum(map(len, rules)), len(rules)) + b"".join(rules)
        return struct.pack("<BxH4I", 1, control, 0, 0, 0, 20) + acl

    def _set_security(self, handle, descriptor):
        file = self._require(handle, _WRITE_DAC)
        file.rules, file.is_protected = _parsed(descriptor)

    def _set_security_of_tree(self, handle, acl, *, inherits):
        file = self._require(handle, _WRITE_DAC)
        file.rules, file.is_protected, file.kept = _rules_in(acl), not inherits, None


def _parsed(descriptor):
    _, control, _, _, _, start = struct.unpack_from("<BxH4I", descriptor)
    return _rules_in(descriptor[start:]), bool(control & 0x1000)


def _rules_in(acl):
    rules, rest = [], acl[8 : int.from_bytes(acl[2:4], "little")]
    while rest:
        size = int.from_bytes(rest[2:4], "little")
        rules, rest = [*rules, rest[:size]], rest[size:]
    assert len(rules) == acl[4]
    return rules


def _stream_records(file):
    sizes = {name: path.stat().st_size for name, path in file.streams.items() if path.exists()}
    data = b""
    for index, (name, size) in enumerate([("", 0), *sizes.items()]):
        raw = f":{name}:$DATA".encode("utf-16-le")
        step = (24 + len(raw) + 7) // 8 * 8
        record = struct.pack("<2I2q", step * (index < len(sizes)), len(raw), size, size) + raw
        data += record.ljust(step, b"\0")
    return data
