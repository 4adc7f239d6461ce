"""A tree as a plain dictionary, and what each operation does to one."""

import os
import random
from typing import NamedTuple

from tests.stores.folding import fold
from vfs_core import paths

#: Files are planted with times before this one. Any later time is "now".
LONG_AGO = 10**18
NAMES = ["a", "b", "c", "A", "\u00e9", "e\u0301"]
SIZES = [0, 9, 9, 9, 9, 16 * 1024, 16 * 1024 + 1, 20_000]


class Item(NamedTuple):
    kind: str
    data: bytes = b""
    mode: int | None = None
    extras: tuple = ()
    content_type: str | None = None
    visibility: str | None = None
    #: `None` for the current time.
    time: int | None = None

    def __repr__(self):
        mode = self.mode and oct(self.mode)
        return f"{self.kind}{self.data[:9], len(self.data), mode, *self[3:]}"


def observe(fs):
    store = fs._stack.files
    mine = {("owner", str(os.getuid())), ("group", str(os.getgid()))}

    def item(entry):
        mode, time, content_type, visibility, extras = store.attributes(entry)
        extras = tuple((n, _without_mode(v) if n == "acl" else v) for n, v in extras or ())
        # A draft cannot know who will own a new entry.
        extras = tuple(each for each in extras if each not in mine)
        if entry.kind == "symlink":
            return Item("symlink", fs.read_link(entry.path).encode(), None, extras)
        if entry.kind == "directory":
            return Item("directory", b"", mode, extras)
        content_type = content_type if content_type == "x/own" else None
        time = time if time and time < LONG_AGO else None
        return Item("file", fs.read(entry.path), mode, extras, content_type, visibility, time)

    return {entry.path: item(entry) for entry in fs.list_contents(recursive=True)}


def _without_mode(acl):
    """Drop the rules for the owner, the mask and others, which only repeat the mode."""
    rules = (acl[start : start + 16] for start in range(8, len(acl), 16))
    return "".join(rule for rule in rules if rule[:2] not in ("01", "10", "20"))


def timeless(item):
    return item and item._replace(time=None)


def differing(one, other):
    return {path for path in one | other if timeless(one.get(path)) != timeless(other.get(path))}


def below(tree, top):
    return {path: item for path, item in tree.items() if paths.is_within(path, top)}


def content(seed, size):
    return random.Random(seed).randbytes(size)


def random_path(rng, tree):
    """An existing path, a new one beside or below it, or another spelling of it."""
    near = rng.choice([*tree, ""])
    names = rng.choices(NAMES, [4, 4, 4, 2, 1, 1], k=rng.choice([1, 1, 1, 2]))
    parent, name = paths.parent(near), paths.name_of(near)
    ways = [near, paths.join(parent, "/".join(names)), paths.join(near, "/".join(names))]
    ways += ["/".join(names), paths.join(parent, name.swapcase())]
    return rng.choices(ways, [4, 2, 2, 2, 1])[0] or "a"


def random_edits(rng, tree):
    old, other = (rng.choice([*tree] or NAMES) for _ in range(2))
    new, data = random_path(rng, tree), (rng.randrange(40), rng.choice(SIZES))
    third = rng.choice([*tree] or NAMES)
    return rng.choice(
        [
            [("write", new, data)],
            [("update", old, data)],
            [("append", rng.choice([old, new]), data)],
            [("move", old, new)],
            [("move", old, new)],
            [("move", old, new), ("move", other, old)],
            [("move", old, "t"), ("move", other, old), ("move", "t", other)],
            [
                ("move", old, "t"),
                ("move", other, old),
                ("move", third, other),
                ("move", "t", third),
            ],
            [("move", old, "t"), ("move", "t", f"{old}/a")],
            [("move", old, "t"), ("delete", paths.parent(old), None), ("move", "t", new)],
            [("move", old, paths.join(paths.parent(old), paths.name_of(old).swapcase()))],
            [("copy", old, new)],
            [("delete", old, None)],
            [("create_directory", new, None)],
            [("set_visibility", old, rng.choice(["public", "private"]))],
        ]
    )


class Model:
    """A tree. `perform` makes an edit to it and to a filesystem, unless the edit makes no sense."""

    def __init__(self, store, tree, is_draft=False):
        self.store, self.tree, self.is_draft = store, dict(tree), is_draft
        self.touched, self.verbs = set(), set()

    def perform(self, fs, edit):
        verb, path, value = edit
        before = dict(self.tree)
        act = getattr(self, "_" + verb)(path, value) if path else None
        if act is None:
            self.tree = before
            return
        self.touched |= {p for p in before | self.tree if before.get(p) is not self.tree.get(p)}
        self.verbs.add(verb)
        self.store.note_access(self.tree)
        if fs is not None:
            act(fs)

    def _kind(self, path):
        return self.tree[path].kind if path in self.tree else None

    def make_way(self, path):
        """Add the missing parents of `path`. Return whether it can be reached, as it is spelled."""
        for each in (path, *paths.ancestors(path)):
            if self.store.folds and any(p != each and fold(p) == fold(each) for p in self.tree):
                return False
            if (
                each != path
                and self.tree.setdefault(each, self.store.directory).kind != "directory"
            ):
                return False
        return path.count("/") < 4

    def _put(self, path, data, is_edit):
        old = self.tree.get(path, self.store.file)
        if old.kind != "file" or not self.make_way(path):
            return False
        if not is_edit:
            old = self.store.file if self.store.is_bucket else old._replace(content_type=None)
        self.tree[path] = old._replace(data=data, time=None)
        return True

    def _write(self, path, value):
        data = content(*value)
        return (lambda fs: fs.write(path, data)) if self._put(path, data, False) else None

    def _update(self, path, value):
        data = content(*value)
        is_valid = path in self.tree and self._put(path, data, True)
        return (lambda fs: fs.update(path, lambda _: data)) if is_valid else None

    def _append(self, path, value):
        data, old = content(*value), self.tree.get(path, self.store.file).data
        is_valid = data and self._put(path, old + data, True)
        return (lambda fs: fs.append(path, data)) if is_valid else None

    def _delete(self, path, _):
        if not self._exists(path):
            return None
        is_directory = self._kind(path) == "directory"
        for each in below(self.tree, path):
            del self.tree[each]
        if is_directory:
            return lambda fs: fs.delete_directory(path, recursive=True)
        return lambda fs: fs.delete(path)

    def _exists(self, path):
        # In a bucket, a directory may have gone with its last file.
        kinds = {item.kind for item in below(self.tree, path).values()}
        return "file" in kinds if self.store.is_bucket else bool(kinds)

    def _create_directory(self, path, _):
        if path in self.tree or not self.make_way(path):
            return None
        self.tree[path] = self.store.directory._replace()
        return lambda fs: fs.create_directory(path)

    def _set_visibility(self, path, visibility):
        item = self.tree.get(path)
        if item is None or item.kind == "symlink" or item.data in self.store.hard_linked:
            return None
        if not self.store.is_bucket:
            opened = item.mode | (0o044 if item.kind == "file" else 0o055)
            item = item._replace(mode=opened if visibility == "public" else item.mode & ~0o077)
        elif item.kind == "file" and self.store.has_acls:
            item = item._replace(visibility="public" if visibility == "public" else None)
        else:
            return None
        self.tree[path] = item
        return lambda fs: fs.set_visibility(path, visibility)

    def _transfer(self, src, dst, is_move):
        same = fold if self.store.folds else str
        overlaps = paths.is_within(same(src), same(dst)) or paths.is_within(same(dst), same(src))
        is_respelling = is_move and same(src) == same(dst) and src != dst
        if not self._exists(src) or (overlaps and not is_respelling):
            return False
        moved = below(self.tree, src)
        for path in moved if is_move else ():
            del self.tree[path]
        for path, item in sorted(moved.items()):
            there = self._kind(to := paths.rebase(path, src, dst))
            if not self.make_way(to) or there not in (None, item.kind) or there == "symlink":
                return False
            # A draft does not know the extras of a new file, so a copy of it is like a write.
            if self.is_draft and not is_move and there and self.tree[to].extras and not item.extras:
                return False
            if there != "directory":
                self.tree[to] = item._replace(time=item.time if is_move else None)
        return True

    def _move(self, src, dst):
        is_valid = self._transfer(src, dst, True)
        return (lambda fs: fs.move(src, dst, overwrite=True)) if is_valid else None

    def _copy(self, src, dst):
        is_valid = self._kind(src) != "symlink" and self._transfer(src, dst, False)
        return (lambda fs: fs.copy(src, dst, overwrite=True)) if is_valid else None
