"""`Sandbox`: a host's rules for commands, and the choice of a method that can enforce them."""

from __future__ import annotations

import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Literal

from vfs_actions.sandbox.launch import METHODS, Launch, Method, Mount, Plan, system_paths
from vfs_actions.sandbox.limits import Limits
from vfs_actions.sandbox.python import missing_interpreter
from vfs_core import ConfigError, UnsupportedError
from vfs_core._support.arguments import count, flag

_LAUNCHER_GRACE_SECONDS = 5.0


class Sandbox:
    """What commands may see and use. `Toolkit(commands=Sandbox())` adds the action `run_command`.

    By default a command sees a checkout of the context's files and the system's programs. It has
    no network, no hidden file, and none of the host's variables or home.

    Args:
        read_only: More paths that commands may read, such as a virtual environment and its Python.
            The `bin` directory of each goes on the `PATH`. Nothing in them is hidden.
        env: Environment variables to add or replace.
        network: Whether commands may use the host's network.
        git: Whether to show a throwaway copy of the folder's git repository. Its history has the
            names of hidden files, but not their content.
        method: How to confine commands. By default it is the first that works here. With `"none"`,
            a command can do whatever the host's user can.
        launcher: The host's own way to confine a command, in place of `method`. It takes a
            `Launch`, and returns the program and arguments to run, such as `docker run ...`.
        directory: Where to keep checkouts. The default is the system's temporary directory.
        timeout: The seconds that a command may take, unless its call gives another number.
        max_timeout: The most seconds that a call may ask for. At least `timeout`.
        max_output: The bytes of output to keep. Beyond it, the middle is left out.
        max_memory: The bytes of memory that a command's processes may use together.
        max_processes: How many processes a command may have at once.
        max_disk: The bytes that a run's commands may write to its checkout, home and `/tmp`.
            A filesystem whose files are larger than this in all is not checked out.
        max_checkouts: How many runs keep their checkout between commands.

    Attributes:
        method: `"bubblewrap"`, `"landlock"`, `"sandbox-exec"`, `"launcher"` or `"none"`.

    Raises:
        ConfigError: An option is invalid.
        UnsupportedError: No method works on this machine. The message says what to install.
    """

    def __init__(
        self,
        *,
        read_only: Iterable[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        network: bool = False,
        git: bool = False,
        method: Literal["bubblewrap", "landlock", "sandbox-exec", "none"] | None = None,
        launcher: Callable[[Launch], Sequence[str]] | None = None,
        directory: str | os.PathLike[str] | None = None,
        timeout: float = 120,
        max_timeout: float = 600,
        max_output: int = 1 << 20,
        max_memory: int = 4 << 30,
        max_processes: int = 512,
        max_disk: int = 4 << 30,
        max_checkouts: int = 8,
    ) -> None:
        self._read_only: dict[str, str] = _real_paths(read_only)
        self._env = variables({} if env is None else env)
        self._network, self._git = flag("network", network), flag("git", git)
        if directory is not None and not (
            isinstance(directory, str | os.PathLike) and os.path.isdir(directory)
        ):
            raise ConfigError(f"directory must be one that exists: {directory!r}")
        self._directory = directory and os.path.abspath(directory)
        self._timeout = seconds("timeout", timeout)
        self._max_timeout = max(seconds("max_timeout", max_timeout), self._timeout)
        self._limits = Limits(
            count("max_output", max_output, 1),
            count("max_memory", max_memory, 1),
            count("max_processes", max_processes, 1),
            count("max_disk", max_disk, 1),
        )
        self._max_checkouts = count("max_checkouts", max_checkouts, 1)
        if method not in (None, *METHODS):
            raise ConfigError(f"method must be one of {', '.join(map(repr, METHODS))}")
        if launcher is not None and (method is not None or not callable(launcher)):
            raise ConfigError("launcher must be a function of one Launch, given without method")
        if os.name != "posix":
            raise UnsupportedError("commands need Linux or macOS; on Windows, use WSL")
        self.method: str = "launcher" if launcher else _working_method(method)
        self._method = _through(launcher) if launcher else METHODS[self.method]
        if self._method.confines:
            readable = [*system_paths(), *self._read_only, *self._read_only.values()]
            for path in self._read_only:
                if base := missing_interpreter(path, readable, not self._method.can_mount):
                    raise ConfigError(f"the Python of {path} is in {base}: make that read-only too")

    @property
    def _is_contained(self) -> bool:
        """Whether a command can affect nothing but its checkout, so that it may run unasked."""
        return self._method.confines and not self._network

    def __repr__(self) -> str:
        return f"<Sandbox {self.method}{', with the network' * self._network}>"


def seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ConfigError(f"{name} must be a positive number of seconds")
    return value


def variables(env: object) -> dict[str, str]:
    if not isinstance(env, Mapping) or not all(
        isinstance(name, str)
        and isinstance(value, str)
        and name
        and "=" not in name
        and "\0" not in name + value
        for name, value in env.items()
    ):
        raise ConfigError("env must map names of variables to strings")
    return {str(name): str(value) for name, value in env.items()}


def _real_paths(paths: Iterable[str | os.PathLike[str]]) -> dict[str, str]:
    """Return where each path leads now, so that a link that is changed later exposes nothing."""
    if isinstance(paths, str) or not isinstance(paths, Iterable):
        raise ConfigError("read_only takes a list of paths")
    found = {}
    for path in paths:
        if not isinstance(path, str | os.PathLike) or not os.path.exists(os.path.expanduser(path)):
            raise ConfigError(f"read_only has a path that does not exist: {path!r}")
        given = os.path.abspath(os.path.expanduser(path))
        found[given] = os.path.realpath(given)
    return found


def _through(launcher: Callable[[Launch], Sequence[str]]) -> Method:
    def plan(launch: Launch) -> Plan:
        argv = launcher(launch)
        if isinstance(argv, str) or not isinstance(argv, Sequence) or not argv:
            raise TypeError("a launcher must return a program and its arguments, as a list")
        # The launcher is the host's program, so it gets the host's variables, such as DOCKER_HOST.
        arguments = list(map(os.fspath, argv))
        return Plan(arguments, os.getcwd(), dict(os.environ), grace=_LAUNCHER_GRACE_SECONDS)

    return Method(plan, can_mount=True, confines=False)


def _working_method(wanted: str | None) -> str:
    if wanted == "none":
        return wanted
    usual = ["sandbox-exec"] if sys.platform == "darwin" else ["bubblewrap", "landlock"]
    problems = []
    for name in [wanted] if wanted else usual:
        if (problem := _problem_with(name)) is None:
            return name
        problems.append(f"{name}: {problem}")
    raise UnsupportedError(
        f"commands cannot be confined here ({'; '.join(problems)}). On Linux, install bubblewrap"
        ' and allow user namespaces. Or pass launcher=, or method="none" for no confinement'
    )


@cache
def _problem_with(name: str) -> str | None:
    """Try a method: a command must be able to write in its folder, and not to read beside it."""
    from vfs_actions.sandbox.process import Process, SandboxFailure

    with tempfile.TemporaryDirectory(prefix="vfs-probe-") as made:
        outer = os.path.realpath(made)
        os.mkdir(inner := f"{outer}/inner")
        with open(f"{outer}/marker", "w") as marker:
            marker.write("unconfined\n")
        argv = "/bin/sh", "-c", "echo > file && ! (read line < ../marker) 2> /dev/null"
        launch = Launch(argv, inner, {}, (Mount(inner, inner, True),), False)
        try:
            with Process(Limits(1000, 1 << 30, 100, 1 << 20)) as process:
                finished = process.run(METHODS[name].plan(launch), 60)
        except (SandboxFailure, OSError) as error:
            return "it is not installed" if "FileNotFoundError" in str(error) else str(error)
    return (finished.stdout.strip() or "it does not confine") if finished.exit_code else None
