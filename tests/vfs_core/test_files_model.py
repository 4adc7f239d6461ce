"""Random runs of file operations on each adapter, held to a plain dictionary."""

from contextlib import contextmanager

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from vfs_core import (
    AlreadyExistsError,
    ConflictError,
    InvalidPathError,
    IsDirectoryError,
    NotDirectoryError,
    NotEmptyError,
    NotFoundError,
    VFSError,
    paths,
)
from vfs_core.testing import FilesystemConformance

ABSENT = (NotFoundError, NotDirectoryError)
DIRECTORY = None

# Few, so that they collide, and with neighbours on both sides of "/" in the order.
odd_names = st.sampled_from(FilesystemConformance.odd_names) | st.text(
    st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="/."), min_size=1, max_size=4
)
name_sets = odd_names.map(lambda name: [name, name + "-", name + "0"])
places = st.lists(st.integers(0, 2), min_size=1, max_size=3) | st.integers(0, 50)
contents = st.binary(max_size=6)
ways_to_write = st.sampled_from(["put", "stream", "new", "match", "stale", "+"])


class Files(RuleBasedStateMachine):
    """`tree` has each file's bytes, and `DIRECTORY` for each directory."""

    def __init__(self, fs):
        super().__init__()
        self.fs = fs
        self.tree = {}
        # On S3, a directory that nobody created goes with its last file.
        self.implicit = fs.supports("implicit_directories")
        self.created = set()

    @initialize(names=name_sets)
    def choose_names(self, names):
        self.names = names

    def path(self, place):
        """A list picks names; a number picks something that exists."""
        if isinstance(place, int):
            return sorted(self.tree)[place % len(self.tree)] if self.tree else self.names[0]
        return "/".join(self.names[index] for index in place)

    def is_file(self, path):
        return self.tree.get(path) is not DIRECTORY

    def is_directory(self, path):
        return path in self.tree and not self.is_file(path)

    def is_below_a_file(self, path):
        return any(map(self.is_file, paths.ancestors(path)))

    def within(self, top):
        return {path: data for path, data in self.tree.items() if paths.is_within(path, top)}

    def put(self, path, data):
        self.tree |= dict.fromkeys(paths.ancestors(path)) | {path: data}

    def remove(self, top):
        for path in self.within(top):
            del self.tree[path]
            self.created.discard(path)
        for parent in paths.ancestors(top):
            if self.implicit and parent not in self.created and len(self.within(parent)) == 1:
                del self.tree[parent]

    @contextmanager
    def expecting(self, *faults):
        """Each fault is `(applies, error)`. The block raises one that applies, or else nothing."""
        errors = [error for applies, error in faults if applies]
        try:
            yield
        except VFSError as raised:
            assert any(isinstance(raised, error) for error in errors), repr(raised)
        else:
            assert not errors

    def not_a_file(self, path):
        return (self.is_directory(path), IsDirectoryError), (path not in self.tree, ABSENT)

    def clashes(self, path):
        return (
            (self.is_directory(path), IsDirectoryError),
            (self.is_below_a_file(path), NotDirectoryError),
        )

    @rule(place=places, data=contents, how=ways_to_write)
    def write(self, place, data, how):
        path = self.path(place)
        if self.implicit and any(applies for applies, _ in self.clashes(path)):
            return
        exists, options = self.is_file(path), {"overwrite": how != "new"}
        if how == "stale" or (how == "match" and exists):
            options["if_version"] = self.fs.stat(path).version if how == "match" else "stale"
        with self.expecting(
            *self.clashes(path),
            (how == "new" and exists, AlreadyExistsError),
            (how == "stale", ConflictError),
        ):
            if how == "+":
                entry = self.fs.append(path, data)
                data = self.tree.get(path, b"") + data
            elif how == "stream":
                entry = self.fs.write_stream(path, iter([data[:2], data[2:]]))
            else:
                entry = self.fs.write(path, data, **options)
            assert entry == self.fs.stat(path)
            self.put(path, data)

    @rule(place=places, offset=st.integers(0, 7), length=st.none() | st.integers(0, 7))
    def read(self, place, offset, length):
        path = self.path(place)
        assert self.fs.exists(path) == (path in self.tree)
        with self.expecting(*self.not_a_file(path)):
            data = self.fs.read(path, offset=offset, length=length)
            assert data == self.tree[path][offset:][:length]

    @rule(place=places)
    def delete(self, place):
        path = self.path(place)
        with self.expecting(*self.not_a_file(path)):
            self.fs.delete(path)
            self.remove(path)

    @rule(place=places)
    def create_directory(self, place):
        path = self.path(place)
        with self.expecting(
            (self.is_file(path), AlreadyExistsError),
            (self.is_below_a_file(path), NotDirectoryError),
        ):
            self.fs.create_directory(path)
            self.put(path, DIRECTORY)
            self.created.add(path)

    @rule(place=places, recursive=st.booleans())
    def delete_directory(self, place, recursive):
        path = self.path(place)
        with self.expecting(
            (path not in self.tree, ABSENT),
            (self.is_file(path), NotDirectoryError),
            (len(self.within(path)) > 1 and not recursive, NotEmptyError),
        ):
            self.fs.delete_directory(path, recursive=recursive)
            self.remove(path)

    @rule(source=places, destination=places, overwrite=st.booleans(), moving=st.booleans())
    def transfer(self, source, destination, overwrite, moving):
        src, dst = self.path(source), self.path(destination)
        arriving = {paths.rebase(p, src, dst): data for p, data in self.within(src).items()}
        if any(len(paths.encode(path)) > 700 for path in arriving):
            return
        files = [path for path, data in arriving.items() if data is not DIRECTORY]
        with self.expecting(
            (src not in self.tree, ABSENT),
            (paths.is_within(src, dst) or paths.is_within(dst, src), InvalidPathError),
            (dst in self.tree and not overwrite, AlreadyExistsError),
            (any(map(self.is_directory, files)), IsDirectoryError),
            (any(map(self.is_file, arriving.keys() - files)), NotDirectoryError),
            (self.is_below_a_file(dst), NotDirectoryError),
        ):
            (self.fs.move if moving else self.fs.copy)(src, dst, overwrite=overwrite)
            new = arriving.keys() - files - self.tree.keys()
            for path, data in arriving.items():
                self.put(path, data)
            self.created |= {path for path in new if len(self.within(path)) == 1}
            if moving:
                self.remove(src)

    def in_order(self):
        return sorted(path + "/" * self.is_directory(path) for path in self.tree)

    @rule(place=places, recursive=st.booleans())
    def resume_a_listing(self, place, recursive):
        path = self.path(place)
        after = path + "/" * self.is_directory(path)
        entries = self.fs.list_contents(recursive=recursive, after=path, details=False)
        assert [entry.sort_key for entry in entries] == [
            key for key in self.in_order() if key > after and (recursive or "/" not in key[:-1])
        ]

    @invariant()
    def the_listing_agrees(self):
        assert [(e.sort_key, e.size) for e in self.fs.list_contents(recursive=True)] == [
            (key, len(self.tree.get(key, b""))) for key in self.in_order()
        ]

    @rule()
    def read_everything(self):
        files = {path: data for path, data in self.tree.items() if data is not DIRECTORY}
        assert self.fs.read_many(files) == files


@pytest.mark.parametrize(
    ("kind", "options", "runs"),
    [
        ("memory", {}, 40),
        ("local", {"durable": False}, 30),
        ("local", {"durable": False, "confinement": "walk"}, 15),
        ("sqlite", {}, 6),
        ("minio", {}, 8),
    ],
    ids=["memory", "local", "local-walk", "sqlite", "minio"],
)
def test_an_adapter_agrees_with_the_model(open_store, kind, options, runs):
    run_state_machine_as_test(
        lambda: Files(open_store(kind, **options)),
        settings=settings(max_examples=runs, stateful_step_count=30),
    )
