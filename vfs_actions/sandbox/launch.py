"""`Launch`: what one command may see, and how each method of confinement starts it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from glob import glob
from typing import NamedTuple

_PROGRAMS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share", "include")
# Not all of `/usr` and `/etc`: applications live in `/usr/src`, and keep their secrets in `/etc`.
_SYSTEM = (
    *(f"{prefix}/{name}" for prefix in ("/usr", "/usr/local", "") for name in _PROGRAMS),
    *("/usr/local/go", "/usr/*-linux-*", "/nix/store"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/ld-musl-*", "/etc/localtime"),
    *("/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/hosts", "/etc/resolv.conf"),
    *("/etc/mime.types", "/etc/protocols", "/etc/services", "/etc/fonts"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/crypto-policies"),
    *("/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/ca-certificates"),
    *("/etc/*-release", "/etc/debian_version", "/etc/timezone"),
    *("/etc/python3*", "/etc/perl", "/etc/java*", "/etc/R"),
    *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes"),
    *("/Library/Developer/CommandLineTools", "/Library/Frameworks", "/Applications/Xcode.app"),
    *("/private/var/db/dyld", "/private/var/db/timezone", "/private/var/select"),
    *(f"{brew}/{name}" for brew in ("/opt/homebrew", "/usr/local") for name in ("Cellar", "opt")),
    *(f"/opt/homebrew/{name}" for name in _PROGRAMS),
)
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# Not all of `/proc`, which has the command lines of the host and of other tenants' commands.
_PROC = ("self", "cpuinfo", "meminfo", "stat", "loadavg", "uptime", "filesystems", "sys/vm")
#: The newest version of Landlock whose features are used.
_LANDLOCK_ABI = 6


class Mount(NamedTuple):
    """The host's path `source`, which a command sees at `target`, and may change if `writable`."""

    source: str
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Launch:
    """One command, as a `Sandbox`'s `launcher` receives it.

    Attributes:
        argv: The program and its arguments.
        cwd: Where it starts, as the command sees that.
        env: All of its environment variables.
        mounts: What it should see besides the system's programs, outermost first: the checkout, a
            home, a `/tmp` and the read-only paths.
        network: Whether it may use the network.
    """

    argv: tuple[str, ...]
    cwd: str
    env: Mapping[str, str]
    mounts: tuple[Mount, ...]
    network: bool


class Plan(NamedTuple):
    """What the supervisor starts."""

    argv: list[str]
    cwd: str
    env: dict[str, str]
    #: The arguments of `child.landlock.Landlock`.
    landlock: tuple[list[str], list[str], bool, int] | None = None
    #: How many seconds it has between SIGTERM and SIGKILL.
    grace: float = 0
    #: Whether it is bubblewrap, whose namespaces leave the keyring and the devices shared.
    in_namespaces: bool = False


class Method(NamedTuple):
    plan: Callable[[Launch], Plan]
    #: Whether it can show a path at another place.
    can_mount: bool = False
    #: Whether it is known to keep a command from everything but its `Launch`.
    confines: bool = True


@cache
def system_paths() -> list[str]:
    """Return the programs, libraries and settings that every command may read."""
    return [path for pattern in _SYSTEM for path in sorted(glob(pattern)) if os.path.exists(path)]


@cache
def real_system_paths() -> list[str]:
    return list(dict.fromkeys(map(os.path.realpath, system_paths())))


@cache
def bubblewrap_program() -> str:
    # The system's comes first, since the `PATH` may have a directory that an agent can write to.
    found = shutil.which("bwrap", path="/usr/bin") or shutil.which("bwrap")
    return os.path.abspath(found or "/usr/bin/bwrap")


def _bubblewrap(launch: Launch) -> Plan:
    argv = [bubblewrap_program(), "--unshare-all", "--unshare-user"]
    argv += ["--share-net"] * launch.network
    argv += ["--cap-drop", "ALL", "--die-with-parent", "--new-session"]
    # Root could otherwise write the kernel's settings in `/proc/sys`, even without capabilities.
    argv += ["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]
    for path in system_paths():
        if (real := os.path.realpath(path)) != path and real in system_paths():
            argv += ["--symlink", real, path]
        else:
            argv += ["--ro-bind-try", path, path]
    for source, target, writable in launch.mounts:
        argv += ["--bind" if writable else "--ro-bind", source, target]
    # Both are in memory, where no limit would see what is written.
    argv += ["--remount-ro", "/dev", "--remount-ro", "/"]
    argv += ["--chdir", launch.cwd, "--", *launch.argv]
    return Plan(argv, "/", dict(launch.env), in_namespaces=True)


def _landlock(launch: Launch) -> Plan:
    readable = [*system_paths(), *(mount.source for mount in launch.mounts)]
    readable += filter(os.path.exists, (f"/proc/{name}" for name in _PROC))
    writable = [mount.source for mount in launch.mounts if mount.writable]
    writable += filter(os.path.exists, _DEVICES)
    return _unconfined(launch)._replace(
        landlock=(readable, writable, launch.network, _LANDLOCK_ABI)
    )


_PROFILE = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read-metadata)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/"))
(allow file-read* file-write-data (subpath "/dev/fd"))
(deny syscall-unix (syscall-number SYS_setsid))
"""
_NETWORK_PROFILE = """(allow system-socket)
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.SystemConfiguration.configd"))
"""


def _sandbox_exec(launch: Launch) -> Plan:
    rules = dict.fromkeys(real_system_paths(), "")
    rules |= dict.fromkeys(_DEVICES, "file-write-data")
    rules |= {mount.source: "file-write*" * mount.writable for mount in launch.mounts}
    profile, argv = _PROFILE + _NETWORK_PROFILE * launch.network, ["/usr/bin/sandbox-exec"]
    # Paths are parameters, so that no name can become a part of the profile.
    for number, (path, writing) in enumerate(rules.items()):
        profile += (
            f'(allow file-read* file-map-executable {writing} (subpath (param "P{number}")))\n'
        )
        argv += ["-D", f"P{number}={path}"]
    return _unconfined(launch)._replace(argv=[*argv, "-p", profile, *launch.argv])


def _unconfined(launch: Launch) -> Plan:
    return Plan(list(launch.argv), launch.cwd, dict(launch.env))


METHODS = {
    "bubblewrap": Method(_bubblewrap, can_mount=True),
    "landlock": Method(_landlock),
    "sandbox-exec": Method(_sandbox_exec),
    "none": Method(_unconfined, confines=False),
}
