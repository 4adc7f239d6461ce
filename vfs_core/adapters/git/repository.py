"""`Repository`: the objects and refs of one repository on disk, through libgit2."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

import pygit2
from pygit2.enums import RepositoryOpenFlag

from vfs_core._support.concurrency import attempts
from vfs_core._support.readers import SizedReader
from vfs_core.adapters.git import object_files
from vfs_core.adapters.git.failures import translated
from vfs_core.adapters.git.names import BRANCHES, TAGS
from vfs_core.adapters.git.objects import DIRECTORY, SUBMODULE, Commit, Item, NewObject, Objects
from vfs_core.errors import (
    AccessDeniedError,
    ConfigError,
    CorruptError,
    NotFoundError,
    StorageError,
    VFSError,
)

#: All that libgit2's failures are raised as.
FAILURES = (pygit2.GitError, OSError, KeyError, ValueError)
#: How long to wait for a ref that someone else has locked. Git itself waits for 0.1 s.
_LOCK_SECONDS = 5.0
#: A ref is locked for a few milliseconds, so a lock this old is stale if our writer has died.
_STALE_SECONDS = 1.0
#: `git gc` moves objects and removes empty directories, which can fail a call that then succeeds.
_RACE_SECONDS = 0.05
#: The files in which a work tree names its branch, also during a rebase or a bisection.
_HEADS = ("HEAD", "rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START")

_Result = TypeVar("_Result")


def _patiently(doing: str, work: Callable[..., _Result], *arguments: object) -> _Result:
    for _ in attempts(_RACE_SECONDS):
        try:
            return work(*arguments)
        except VFSError:
            raise
        except FAILURES as error:
            failure = translated(error, doing)
    raise failure


def is_ref_name(name: str) -> bool:
    """Whether a branch or a tag can have this name, on any disk."""
    is_plain = name.isprintable() and len(name.encode()) <= 250 and name not in ("HEAD", "@")
    return is_plain and name[:1] != "-" and pygit2.reference_is_valid_name(BRANCHES + name)


def create(folder: str, branch: str, settings: Mapping[str, str]) -> None:
    """Make a bare repository at `folder` in one step, unless something is there already."""
    if os.path.exists(folder) and (not os.path.isdir(folder) or os.listdir(folder)):
        return
    unfinished = f"{folder}.{os.urandom(6).hex()}.tmp"
    try:
        made = pygit2.init_repository(unfinished, bare=True, initial_head=BRANCHES + branch)
        for name, value in settings.items():
            made.config[name] = value
        made.free()
        os.rename(unfinished, folder)
    except FAILURES as error:
        if not os.path.exists(os.path.join(folder, "HEAD")):
            raise translated(error, "create the repository") from None
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


class Repository(Objects):
    def __init__(self, folder: str) -> None:
        super().__init__()
        # libgit2 has this setting only for the whole process. Without it, a power cut could lose
        # a ref whose staged files have already been dropped.
        pygit2.settings.enable_fsync_gitdir(True)
        self.git = _opened(folder)
        # A linked work tree shares the objects and branches of its main repository.
        if shared := _text_of(Path(self.git.path, "commondir")):
            self.git = _opened(os.path.join(self.git.path, shared))
        self.folder = os.path.realpath(self.git.path)
        self._objects_folder = os.path.join(self.folder, "objects")
        self._odb = self.git.odb
        self._is_shallow = self.git.is_shallow

    def __reduce__(self) -> tuple[Any, ...]:
        return Repository, (self.folder,)

    # Objects.

    def read(self, oid: bytes) -> bytes:
        return _patiently("read", self._odb.read, pygit2.Oid(oid))[1]

    def open(self, oid: bytes) -> BinaryIO:
        is_large = (size := self.size(oid)) > object_files.BLOCK_SIZE
        if is_large and (reader := object_files.open_blob(self._objects_folder, oid, size)):
            return reader
        blob = _patiently("read", self.git.__getitem__, pygit2.Oid(oid))
        if not isinstance(blob, pygit2.Blob):
            raise translated(ValueError(), "read")
        return cast(BinaryIO, _BlobReader(blob))

    def size(self, oid: bytes) -> int:
        with suppress(*FAILURES):
            return self._odb.read_header(pygit2.Oid(oid))[1]
        return _patiently("read", self._odb.read_header, pygit2.Oid(oid))[1]

    def has(self, oid: bytes) -> bool:
        return _patiently("read", self._odb.exists, pygit2.Oid(oid))

    def add(self, objects: Iterable[NewObject]) -> None:
        _patiently("commit", object_files.store, self._objects_folder, list(objects))

    def commit(self, oid: bytes) -> Commit:
        commit = super().commit(oid)
        is_cut_off = self._is_shallow and commit.parent and not self.has(commit.parent)
        return commit._replace(parent=None) if is_cut_off else commit

    def verify(self, tip: bytes) -> None:
        """Read all that the commit `tip` leads to. libgit2 checks the hash of what it reads."""
        fresh, seen = Repository(self.folder), set()  # Its caches hold nothing yet.
        try:
            for commit in fresh.git.walk(pygit2.Oid(tip)):
                waiting = [Item(DIRECTORY, commit.tree_id.raw)]
                for item in waiting:
                    if item.oid not in seen and item.mode != SUBMODULE:
                        seen.add(item.oid)
                        fresh.read(item.oid)
                        waiting += fresh.children(item).values()
        except (*FAILURES, StorageError):
            raise CorruptError("git's objects are damaged; run git fsck") from None

    def has_ever_held(self, path: str) -> bool:
        """Whether `path` is in any commit of any branch or tag."""

        def search() -> bool:
            walker = self.git.walk(None)
            for ref in self.refs("refs/"):
                if commit := self.peeled(self.target(ref)):
                    walker.push(pygit2.Oid(commit))
            return any(self.item_at(self.commit(each.id.raw).root, path) for each in walker)

        return _patiently("read", search)

    # Refs.

    def target(self, ref: str) -> bytes | None:
        """Return the id that the ref with this full name holds."""

        def look_up() -> bytes | None:
            with suppress(KeyError):
                return cast(pygit2.Oid, self.git.lookup_reference(ref).resolve().target).raw
            return None

        return _patiently("read the branch", look_up)

    def followed(self, ref: str) -> str:
        """Return the ref that `ref` is another name for, or else `ref`."""
        with suppress(*FAILURES):
            return self.git.lookup_reference(ref).resolve().name
        return ref

    def refs(self, prefix: str) -> list[str]:
        listed = _patiently("list the refs", self.git.raw_listall_references)
        every = (name.decode("utf-8", "replace") for name in listed)
        return sorted(name for name in every if name.startswith(prefix))

    def head(self) -> str | None:
        """Return the branch that `HEAD` names, which may have no commit yet."""
        text = _text_of(Path(self.folder, "HEAD"))
        return text.removeprefix("ref: " + BRANCHES) if text.startswith("ref: ") else None

    def peeled(self, oid: bytes | None) -> bytes | None:
        """Return the commit that a commit or an annotated tag stands for."""
        with suppress(*FAILURES):
            return oid and self.git[pygit2.Oid(oid)].peel(pygit2.Commit).id.raw
        return None

    def find(self, name: str) -> bytes | None:
        """Return the commit with this SHA, ref name or prefix of a SHA, in git's order."""
        is_hex = re.fullmatch("[0-9a-fA-F]{4,40}", name)
        if not (is_hex and len(name) == 40) and is_ref_name(name):
            for prefix in ("", "refs/", TAGS, BRANCHES, "refs/remotes/"):
                if (ref := prefix + name).startswith("refs/") and (oid := self.target(ref)):
                    return self.peeled(oid)
        try:
            return self.peeled(self.git.expand_id(name).raw) if is_hex else None
        except KeyError:
            return None
        except FAILURES:
            raise ConfigError(f"several objects start with {name!r}; give more of the id") from None

    def is_checked_out(self, branch: str) -> bool:
        homes = [] if self.git.is_bare else [Path(self.folder)]
        with suppress(FileNotFoundError):
            homes += Path(self.folder, "worktrees").iterdir()
        named = (_text_of(home / file) for home in homes for file in _HEADS)
        return any(text.removeprefix("ref: ").removeprefix(BRANCHES) == branch for text in named)

    def swap(self, ref: str, old: bytes | None, new: bytes | None, marker: Path) -> bool:
        """Set `ref` to `new` if it holds `old`, under git's own lock. `None` is a missing ref.

        The file `marker` is there while the lock may be. So the next caller can tell a lock that
        a crash left from another program's. No two callers may use one marker at once.
        """
        for _ in attempts(_LOCK_SECONDS):
            try:
                with self._marked(marker, ref), self.git.transaction() as transaction:
                    transaction.lock_ref(ref)
                    if self.target(ref) != old:
                        return False
                    if ref.startswith(BRANCHES) and self.is_checked_out(ref[len(BRANCHES) :]):
                        raise AccessDeniedError("the branch is checked out in a work tree")
                    if new is None:
                        transaction.remove(ref)
                    else:
                        transaction.set_target(ref, pygit2.Oid(new), message="vfs")
                return True
            except VFSError:
                raise
            except FAILURES as error:
                failure = translated(error, f"update {ref!r}")
                if not isinstance(failure, StorageError):
                    break
        raise failure

    @contextmanager
    def _marked(self, marker: Path, ref: str) -> Iterator[None]:
        if (left := _text_of(marker)).startswith("refs/"):
            lock = Path(self.folder, left + ".lock")
            with suppress(FileNotFoundError):
                seen = lock.stat()
                time.sleep(
                    min(max(seen.st_mtime + _STALE_SECONDS - time.time(), 0), _STALE_SECONDS)
                )
                is_from_then = abs(seen.st_mtime - marker.stat().st_mtime) < _LOCK_SECONDS
                if is_from_then and lock.stat().st_mtime_ns == seen.st_mtime_ns:
                    lock.unlink()
        marker.write_text(ref, encoding="utf-8")
        try:
            yield
        finally:
            marker.unlink(missing_ok=True)

    def require_room_for(self, ref: str) -> None:
        """Refs are files, so `a` and `a/b` cannot both be there."""
        for other in self.refs("refs/"):
            if other.startswith(ref + "/") or ref.startswith(other + "/"):
                raise ConfigError(f"git cannot have {ref!r} beside {other!r}")

    # Settings.

    def ignore_files(self) -> list[bytes]:
        """Return `info/exclude` and then the user's own ignore file, which gives way to it."""
        home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
        own = os.path.join(home, "git", "ignore")
        with suppress(*FAILURES):
            own = self.git.config["core.excludesFile"] or os.devnull
        file = Path(self.git.workdir or self.folder, os.path.expanduser(own))
        return [_bytes_of(Path(self.folder, "info", "exclude")), _bytes_of(file)]

    def signatures(self, author: str | None) -> tuple[str, str]:
        """Return a commit's author and committer. `author` is a name, or `Name <address>`."""
        try:
            own = self.git.default_signature
            committer = _person(f"{own.name} <{own.email}>")
        except FAILURES:
            committer = None
        committer = committer or "vfs <>"
        now = f"{int(time.time())} {time.strftime('%z')}"
        return f"{_person(author or '') or committer} {now}", f"{committer} {now}"


def _person(text: str) -> str | None:
    name, bracket, address = text.rpartition("<")
    if not (bracket and address.rstrip().endswith(">")):
        name, address = text, ""
    # Any of these would let the text pass for other fields of the commit.
    name, address = (re.sub("[<>\0-\x1f]", " ", each).strip() for each in (name, address))
    return f"{name or address} <{address}>" if name or address else None


def _text_of(file: Path) -> str:
    return _bytes_of(file).decode("utf-8", "replace").strip()


def _bytes_of(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        raise translated(error, "read the repository") from None


def _opened(folder: str) -> pygit2.Repository:
    try:
        return pygit2.Repository(folder, RepositoryOpenFlag.NO_SEARCH)
    except FAILURES as error:
        text, failure = str(error), translated(error, "open the repository")
    if "not owned" in text:
        raise AccessDeniedError("another user owns the repository; add it to git's safe.directory")
    if "not found" in text.lower():
        raise NotFoundError("there is no repository there; create=True makes one")
    raise failure


class _BlobReader(SizedReader):
    """Reads libgit2's own copy of a blob, so that a large one is in memory only once."""

    def __init__(self, blob: pygit2.Blob) -> None:
        self._data = memoryview(blob)
        self._size = len(self._data)

    def _take(self, count: int) -> bytes:
        return bytes(self._data[self._position : self._position + count])
