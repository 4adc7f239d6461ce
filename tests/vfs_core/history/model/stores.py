"""The stores that the model runs on: what is planted in each, and how each can be made to fail."""

import os
import random
import tempfile
import threading
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from tests.stores.folding import FoldingAdapter
from tests.stores.users import acl
from tests.vfs_core.history.model.trees import content, observe
from vfs_core import (
    Attributes,
    Filesystem,
    LocalAdapter,
    MemoryAdapter,
    S3Adapter,
    SQLiteAdapter,
    StorageError,
    WriteOptions,
)

_CHANGES = (
    "write write_many copy_from append truncate move delete delete_many make_directory "
    "remove_directory remove_directories make_link set_mode set_attributes set_visibility"
)
SPARSE = b"start" + bytes(300_000) + b"end"


class Killed(BaseException):
    pass


class _WithoutRenames(MemoryAdapter):
    def move(self, source, path, overwrite):
        return False

    def append(self, path, data):
        return None

    def truncate(self, path, size, if_version):
        return None


class Store:
    """`place` is a folder for "local" and "sqlite", and a server for "minio" and "s3"."""

    def __init__(self, kind, place):
        self.kind, self.place = kind, place
        self.folds, self.is_bucket = kind == "folding", kind in ("minio", "s3")
        self.has_acls = kind == "s3"
        self.root = Path(tempfile.mkdtemp(dir=place)) if kind == "local" else None
        self.adapter = self._open()
        self.fs = Filesystem(self.adapter)
        if kind == "quota":
            self.fs = self.fs.restricted(hide=["hidden"]).with_quota(max_bytes=10**8)
        self.fs.write("directory/file", "")
        self.directory, self.file = observe(self.fs).values()
        self.fs.clear()
        self.hard_linked = set()
        #: For each content, every way in which a file with it has been open to others.
        self.access = defaultdict(set)

    def _open(self):
        if self.is_bucket:
            return S3Adapter(self.place.new_bucket(), "root", **self.place.options)
        if self.kind == "sqlite":
            return SQLiteAdapter(Path(tempfile.mkdtemp(dir=self.place), "files.db"), create=True)
        if self.root:
            return LocalAdapter(self.root, durable=False)
        return {"folding": FoldingAdapter, "copying": _WithoutRenames}.get(
            self.kind, MemoryAdapter
        )()

    def note_access(self, tree):
        for item in tree.values():
            self.access[item.data].add(item)

    def plant(self, path, seed, size):
        """As another program, make an old file with attributes of its own, or a link."""
        rng, data = random.Random(seed), content(f"planted {seed}", size)
        way = rng.choice(["plain"] * 4 + ["link", "hard link", "sparse", "closed parent"])
        if way == "link" and not self.is_bucket:
            self.adapter.make_link(path, f"nowhere-{seed}")
            return
        time = (10**8 + seed) * 10**9
        if self.is_bucket:
            extras = (("header:cache-control", f"max-age={seed}"), ("meta:by", str(seed)))
            visibility = rng.choice([None, "public"]) if self.has_acls else None
            attributes = Attributes(None, None, "x/own", visibility, extras)
        else:
            attributes = Attributes(rng.choice([0o600, 0o640, 0o755]), time, extras=_extras(rng))
        data = SPARSE if way == "sparse" and self.root else data
        self.adapter.write(path, data, WriteOptions().giving(attributes))
        if way == "hard link" and self.root and data and not (self.root / f"{path}2").exists():
            os.link(self.root / path, self.root / f"{path}2")
            self.hard_linked.add(data)
        if way == "closed parent" and "/" in path and not self.is_bucket:
            closed = Attributes(0o750, extras=_extras(rng))
            self.adapter.set_attributes(path.rpartition("/")[0], closed)

    @contextmanager
    def failing(self, fault):
        """Have one change to the store fail: "before" or "after" it lands, or by a "kill"."""
        if fault is None:
            yield
            return
        way, countdown = fault
        inside = threading.local()

        def failing(real):
            def change(*arguments, **options):
                nonlocal countdown
                if getattr(inside, "is_set", False):
                    return real(*arguments, **options)
                countdown = mine = countdown - 1
                if way == "kill" and mine < 0:
                    raise Killed
                inside.is_set = True
                try:
                    result = None if (mine, way) == (-1, "before") else real(*arguments, **options)
                finally:
                    inside.is_set = False
                if mine == -1:
                    raise StorageError("injected")
                return result

            return change

        for name in _CHANGES.split():
            setattr(self.adapter, name, failing(getattr(self.adapter, name)))
        try:
            yield
        finally:
            for name in _CHANGES.split():
                delattr(self.adapter, name)


def _extras(rng):
    owner, group = (
        rng.choice([(1234, 77), (0, 78)]) if os.getuid() == 0 else (os.getuid(), os.getgid())
    )
    extras = [("group", str(group)), ("owner", str(owner))]
    if rng.random() < 0.4:
        extras.append(("acl", acl(users=((rng.choice([5, 6]), 4),)).hex()))
    if rng.random() < 0.4:
        extras.append(("user.note", "6869"))
    return tuple(sorted(extras))
