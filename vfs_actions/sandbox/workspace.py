"""`Workspace`: the checkout, home and `/tmp` that one run's commands share."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vfs_actions.definition.errors import logger
from vfs_actions.sandbox import git, python, strays
from vfs_actions.sandbox.git_objects import Objects
from vfs_actions.sandbox.launch import Launch, Mount, real_system_paths
from vfs_actions.sandbox.limits import DiskMeter
from vfs_actions.sandbox.process import Finished, Process, SandboxFailure
from vfs_actions.sandbox.sandbox import Sandbox
from vfs_core import Change, Checkout, Filesystem
from vfs_core._support.concurrency import Lock

#: Where commands see a filesystem that has no path on this machine.
_PLACE = "/workspace"
_HOME, _GIT_OBJECTS = "/home/sandbox", "/run/git-objects"
_PATH = ("/opt/homebrew/bin", "/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")
_VARIABLES = {"LANG": "C.UTF-8", "TERM": "dumb", "PAGER": "cat", "GIT_CONFIG_NOSYSTEM": "1"}


def mount_point(fs: Filesystem, absolute_root: str | None) -> str:
    """Return where a method that can mount shows the checkout of `fs`."""
    if origin := Checkout.origin_of(fs):
        return str(origin)
    root = os.path.normpath(absolute_root or "/")
    return root if root.startswith("/") and root.strip("/") else _PLACE


class Workspace:
    """A kept checkout of `fs`. Use it from one thread at a time.

    Attributes:
        place: The path at which commands see the checkout.
    """

    def __init__(self, sandbox: Sandbox, fs: Filesystem, absolute_root: str | None) -> None:
        self._sandbox = sandbox
        self._origin = origin = Checkout.origin_of(fs)
        #: The read-only paths within the root, such as `.venv`. They are shown, and not copied.
        self._lent = [
            Path(real).relative_to(origin)
            for real in sandbox._read_only.values()
            if origin and origin in Path(real).parents
        ]
        self._checkout = self._copied(fs).checkout(
            directory=sandbox._directory, max_bytes=sandbox._limits.disk
        )
        self._files = self._checkout.path
        # The directory around a checkout is private too, and is removed with it.
        self._around = self._files.parent
        self.place = str(self._files)
        if sandbox._method.can_mount:
            self.place = mount_point(fs, absolute_root)
        # A hard link cannot cross a mount, so only the checkout's own mount need be watched.
        writable = self._files if sandbox._method.can_mount else self._around
        self._checkout._reserve(writable if sandbox._method.confines else None)
        try:
            self._refuse_exposure()
            self._mounts, self._env = self._layout()
        except BaseException:
            self.close()
            raise
        self._disk = DiskMeter([str(self._around)], sandbox._limits.disk)
        self._hidden = fs._stack.hidden
        self._git_objects = Objects(self._around / "git-objects", self._prepare_git)
        self._git_stamp: object = None
        self._has_git = False
        self._is_cancelled: Callable[[], bool] = bool
        #: The new paths of the last command that can never land.
        self.strays: list[str] = []
        self._touched: set[str] = set()
        self._just_copied: Filesystem | None = fs
        self.is_spoiled = False
        self.is_unwanted = False

    @property
    def missing(self) -> list[str]:
        """The paths that could not be copied in for the last command."""
        return sorted(self._checkout.left_out)

    def close(self) -> None:
        self._checkout.close()

    def expect_changes(self) -> None:
        """Note that the filesystem may change before the first command."""
        self._just_copied = None

    def _lent_lines(self) -> list[str]:
        return ["/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", str(path)) for path in self._lent]

    def _copied(self, fs: Filesystem) -> Filesystem:
        return fs.restricted(hide=self._lent_lines()) if self._lent else fs

    def _link_lent_paths(self) -> None:
        for path in self._lent:
            if self._origin and not _first_link(str(self._files), path):
                with suppress(OSError):
                    (self._files / path).symlink_to(self._origin / path)

    def _refuse_exposure(self) -> None:
        """Raise if a readable path would show the real files, or other runs' checkouts."""
        if self._sandbox.method == "none":
            return
        system = real_system_paths()
        origins = [self._origin] if self._origin else []
        for readable in [*system, *self._sandbox._read_only.values()]:
            for private in [*origins, self._around]:
                if private.is_relative_to(readable):
                    raise SandboxFailure(f"commands can read {readable}, which holds {private}")
        for root in [*origins, Path(self.place)]:
            if any(Path(path).is_relative_to(root) for path in system):
                raise SandboxFailure(f"{root} holds the system's programs, which commands can read")

    def _layout(self) -> tuple[list[Mount], dict[str, str]]:
        sandbox = self._sandbox
        home, tmp = self._mount("home", _HOME), self._mount("tmp", "/tmp")
        mounts = [home, tmp, Mount(str(self._files), self.place, True)]
        if sandbox.method == "bubblewrap":
            mounts.append(self._mount("shm", "/dev/shm"))
        for given, real in sandbox._read_only.items():
            targets = (real, given) if sandbox._method.can_mount else (real,)
            mounts += (Mount(real, target) for target in dict.fromkeys(targets))
        path = _search_path(sandbox._read_only.values())
        env = _VARIABLES | {"PATH": path, "HOME": home.target, "TMPDIR": tmp.target} | sandbox._env
        if self._origin and self.place != str(self._origin):
            inside = python.editable_paths(sandbox._read_only.values(), self._origin)
            if found := [str(self._files / each) for each in inside]:
                env["PYTHONPATH"] = ":".join(filter(None, (env.get("PYTHONPATH"), *found)))
        return mounts, env

    def _mount(self, name: str, target: str) -> Mount:
        (source := self._around / name).mkdir(0o700)
        return Mount(str(source), target if self._sandbox._method.can_mount else str(source), True)

    def run(
        self,
        fs: Filesystem,
        command: str,
        cwd: str,
        timeout: float,
        split_output: bool,
        is_cancelled: Callable[[], bool],
    ) -> Finished | None:
        """Make the checkout what `fs` holds now, and run a shell command in it.

        Return `None`, having run nothing, if the checkout has no directory `cwd`.
        """
        sandbox = self._sandbox
        self._is_cancelled = lambda: self.is_unwanted or is_cancelled()
        has_bash = sandbox.method != "launcher" and os.path.exists("/bin/bash")
        argv = "/bin/bash" if has_bash else "/bin/sh", "-c", command
        # Until the command is known to have ended, nothing here can be trusted again.
        self.is_spoiled = True
        with Process(sandbox._limits, split_output=split_output) as process:
            for mount in self._mounts:
                if mount.writable:
                    _open_to_owner(mount.source)
            if self._just_copied is not fs:
                self._checkout.refresh(self._copied(fs), discard=True)
            self._just_copied = None
            if not sandbox._method.can_mount:
                self._link_lent_paths()
            if not self._has_directory(cwd):
                self.is_spoiled = False
                return None
            with self._showing_git() as objects:
                mounts = _mountable([*self._mounts, *objects], str(self._files))
                start = f"{self.place}/{cwd}".removesuffix("/")
                plan = sandbox._method.plan(
                    Launch(argv, start, dict(self._env), mounts, sandbox._network)
                )
                self._disk.start()
                # To read the clock that stamps files.
                (clock := self._around / "clock").touch()
                with self._checkout._lent() as tops:
                    started = clock.stat().st_ctime_ns
                    finished = process.run(plan, timeout, self._disk, self._is_cancelled)
        self.strays, self._touched = [], set()
        if not finished.stopped:
            found, self._touched = strays.settle(fs, str(self._files), tops, self.place, started)
            self.strays = [path for path in found if Path(path) not in self._lent]
        self.is_spoiled = finished.stopped == "disk"
        return finished

    def _has_directory(self, path: str) -> bool:
        is_lent = self._origin and any(Path(path).is_relative_to(lent) for lent in self._lent)
        top = self._origin if self._origin and is_lent else self._files
        real = Path(os.path.realpath(top / path))
        return real.is_relative_to(top) and os.path.isdir(real)

    def changes(self) -> list[Change]:
        """Return what the last command changed. The next one drops whatever was not applied."""
        changes = self._checkout.changes()
        python.forget_bytecode(self._files, (change.to or change.path for change in changes))
        return changes

    def left_behind(self, changes: list[Change]) -> list[str]:
        """Return the new paths that stay in the checkout, where their absence would surprise.

        That is a link, or whatever may have taken the place of a deleted file, as after `gzip`.
        """
        has_deleted = any(change.kind == "deleted" for change in changes)
        return [
            path
            for path in self._checkout.staying
            if path in self._touched
            and (has_deleted or (self._files / path).is_symlink())
            and path not in self.strays
            and Path(path) not in self._lent
        ]

    def are_too_large(self, changes: list[Change]) -> bool:
        """Whether `changes` pass the disk limit once sparse files and hard links are filled in."""
        written = (c.path for c in changes if c.kind != "deleted" and c.to is None)
        size = sum(os.lstat(self._files / path).st_size for path in written)
        self.is_spoiled = size > self._sandbox._limits.disk
        return self.is_spoiled

    def apply(self) -> None:
        """Land the last command's changes in the filesystem that it was given."""
        self._checkout.apply()

    @contextmanager
    def _showing_git(self) -> Iterator[list[Mount]]:
        """Put the throwaway repository in the checkout for one command, and yield what it needs."""
        kept, shown = self._around / "git", self._files / ".git"
        real = git.repository_of(self._origin) if self._sandbox._git and self._origin else None
        if real is None or os.path.lexists(shown):
            yield []
            return
        source = str(self._git_objects.directory)
        objects = Mount(source, _GIT_OBJECTS if self._sandbox._method.can_mount else source)
        if (stamp := real.stamp()) != self._git_stamp or not kept.exists():
            self._has_git = self._copy_git(real, kept, objects.target)
            self._git_stamp = None if self._is_cancelled() else stamp
        if not self._has_git:
            yield []
            return
        kept.rename(shown)
        yield [objects]
        # A rename needs the permissions that a `chmod -R` may have taken.
        _open_to_owner(self._files)
        if shown.is_symlink() or shown.is_file():
            shown.unlink()
        elif shown.exists():
            shown.chmod(0o700)
            shown.rename(kept)

    def _copy_git(self, real: git.Repository, copy: Path, objects: str) -> bool:
        if copy.exists():
            # What cannot be removed now goes with the checkout.
            shutil.rmtree(copy.rename(tempfile.mkdtemp(dir=self._around)), ignore_errors=True)
        real.copy_to(copy, self._git_objects.alternates(objects), self._lent_lines())
        try:
            self._git_objects.update(real.objects, copy, lambda p: self._hidden.matches(p, False))
        except SandboxFailure as failure:
            logger.warning("Commands run without git, which could not be copied: %s", failure)
            shutil.rmtree(self._git_objects.directory, ignore_errors=True)
            self._git_objects = Objects(self._git_objects.directory, self._prepare_git)
            return False
        return True

    def _prepare_git(self, script: str, mounts: list[Mount]) -> None:
        # It gets nothing that the model can write, such as `~/.gitconfig` or `.venv/bin/git`.
        sandbox = self._sandbox
        lent = {str(self._origin / path) for path in self._lent if self._origin}
        tools = [real for real in sandbox._read_only.values() if real not in lent]
        mounts = [*mounts, *(Mount(real, real) for real in tools)]
        env = _VARIABLES | {"PATH": _search_path(tools)}
        launch = Launch(("/bin/sh", "-c", script), "/", env, _mountable(mounts, ""), False)
        with Process(sandbox._limits) as process:
            plan = sandbox._method.plan(launch)
            ended = process.run(plan, sandbox._max_timeout, self._disk, self._is_cancelled)
        if ended.stopped or ended.exit_code:
            raise SandboxFailure(ended.stopped or ended.stdout[-1000:])


def _open_to_owner(directory: str | Path) -> None:
    # A needless `chmod` would count as a change to everything in the directory.
    if os.stat(directory).st_mode & 0o7777 != 0o700:
        os.chmod(directory, 0o700)


def _search_path(prefixes: Iterable[str]) -> str:
    programs = (f"{prefix}/bin" for prefix in prefixes)
    return ":".join(dict.fromkeys(filter(os.path.isdir, (*programs, *_PATH))))


def _mountable(mounts: list[Mount], checkout: str) -> tuple[Mount, ...]:
    """Order `mounts` outermost first, and make sure that no link is on the way to any.

    An earlier command may have left one, to have a mount point made somewhere else.
    """
    kept: list[Mount] = []
    for mount in sorted(mounts, key=lambda mount: mount.target.count("/")):
        outer = next(
            (m for m in reversed(kept) if Path(mount.target).is_relative_to(m.target)), None
        )
        link = outer and _first_link(outer.source, Path(mount.target).relative_to(outer.target))
        if outer and link:
            # The project's own link stays, as `.venv` may be one. Its real path is mounted too.
            if not outer.writable or (outer.source == checkout and not mount.writable):
                continue
            link.unlink()
        kept.append(mount)
    return tuple(kept)


def _first_link(top: str, inside: Path) -> Path | None:
    on_the_way = (top / each for each in reversed((inside, *inside.parents)))
    return next((path for path in on_the_way if path.is_symlink()), None)


class _Slot:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.is_closed = False
        self.workspace: Workspace | None = None


class Workspaces:
    """A toolkit's workspaces. Beyond `max_checkouts`, those that were idle longest are removed."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._slots: OrderedDict[Hashable, _Slot] = OrderedDict()
        self._lock = Lock()

    @contextmanager
    def using(
        self, key: Hashable, fs: Filesystem, absolute_root: str | None
    ) -> Iterator[Workspace]:
        """Yield the workspace of `key`, made from `fs` if need be, once nobody else is using it."""
        key = os.getpid(), key
        with self._lock:
            slot = self._slots.setdefault(key, _Slot())
            self._slots.move_to_end(key)
            slot.users += 1
        try:
            with slot.lock:
                if slot.workspace is None:
                    slot.workspace = Workspace(self.sandbox, fs, absolute_root)
                slot.workspace.is_unwanted = slot.is_closed
                try:
                    yield slot.workspace
                finally:
                    if slot.workspace.is_spoiled or slot.is_closed:
                        spoiled, slot.workspace = slot.workspace, None
                        spoiled.close()
        finally:
            with self._lock:
                slot.users -= 1
            self._trim(self.sandbox._max_checkouts)

    def place(self, key: Hashable, fs: Filesystem, absolute_root: str | None) -> str:
        """Return where the commands of `key` see the files. Only some methods need a checkout."""
        if self.sandbox._method.can_mount:
            return mount_point(fs, absolute_root)
        slot = self._slots.get((os.getpid(), key))
        if slot and (workspace := slot.workspace):
            return workspace.place
        with self.using(key, fs, absolute_root) as workspace:
            workspace.expect_changes()
            return workspace.place

    def close(self) -> None:
        """Remove every workspace. One that is in use goes once its command has been stopped."""
        self._trim(0)
        with self._lock:
            slots, self._slots = self._slots, OrderedDict()
        for slot in slots.values():
            slot.is_closed = True
            if workspace := slot.workspace:
                workspace.is_unwanted = True

    def _trim(self, keep: int) -> None:
        """Remove idle workspaces until at most `keep` are left."""
        with self._lock:
            idle = [key for key, slot in self._slots.items() if not slot.users]
            removed = [self._slots.pop(key) for key in idle[: max(len(self._slots) - keep, 0)]]
        for slot in removed:
            if slot.workspace is not None:
                with suppress(OSError):
                    slot.workspace.close()
