"""What a command cannot reach. Every marker and listener here is the test's own."""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.stores.users import needs_root, users_folder
from tests.vfs_actions.sandbox.methods import (
    CONFINING,
    SYSTEM_PYTHON,
    Shell,
    as_user,
    sandbox_by,
)
from vfs_actions import ActionContext, Sandbox
from vfs_actions.sandbox import launch
from vfs_actions.sandbox import sandbox as choosing
from vfs_core import ConfigError, UnsupportedError, open_filesystem

by_each_method = pytest.mark.parametrize("method", CONFINING)
as_each_user = pytest.mark.parametrize("is_ordinary", [False, True], ids=["this", "ordinary"])

CONNECT = """
import socket, sys
port, path = int(sys.argv[1]), sys.argv[2]
for name, attempt in {
    "tcp": lambda: socket.create_connection(("127.0.0.1", port), 5).send(b"x"),
    "udp": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", port)),
    "unix": lambda: socket.socket(socket.AF_UNIX).connect(path),
}.items():
    try:
        attempt()
    except OSError:
        pass
print("tried")
"""


@pytest.fixture
def top(request):
    with users_folder() as folder:
        if "ordinary" not in request.node.name:
            os.chown(folder, os.geteuid(), os.getegid())  # A command of root's has no privileges.
        yield folder.resolve()


def is_running(word):
    """Whether any process has `word`, which only this test uses, among its arguments."""
    return word in subprocess.run(["ps", "-Aww", "-o", "args"], capture_output=True).stdout.decode()


@by_each_method
@as_each_user
def test_a_command_reaches_only_its_checkout(method, is_ordinary, top):
    def work():
        for name in ("acme/a.txt", "acme/.env", "globex/b.txt", "home/notes", "tools/data"):
            (top / name).parent.mkdir(exist_ok=True)
            (top / name).write_text("shown" if name in ("acme/a.txt", "tools/data") else "MARKER")
        outside = [top / "globex/b.txt", top / "tools/data", top / "acme/.env", top / "globex"]
        before = [(path.stat().st_mode, path.stat().st_ctime_ns) for path in outside]
        sandbox = sandbox_by(method, read_only=[top / "tools"], env={"GIVEN": "yes"})
        shell = Shell(top / "acme", sandbox)
        shell.fs.write("erased.txt", "MARKER")
        shell.fs.commit("history")
        shell.fs.delete("erased.txt")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HOME", str(top / "home"))
            patch.setenv("HOST_SECRET", "MARKER")
            seen = shell.output(
                f"cat a.txt {top}/tools/data; echo $GIVEN; env; ls -A; cat .env ~/notes;"
                f" cat {top}/acme/.env {top}/globex/b.txt {top}/home/notes; ls {top}/acme/.vfs;"
                f" ln {top}/globex/b.txt hard; ln -s {top}/globex/b.txt soft; cat hard soft;"
                f" rm soft; for f in {top}/globex/b.txt {top}/tools/data {top}/acme/.env; do"
                " echo x >> $f; chmod 600 $f; touch $f; rm -f $f; done;"
                f" chmod 700 {top}/globex; echo x > {top}/globex/new; echo x > {top}/tools/new;"
                " echo '#!/bin/sh' > run.sh && chmod +x run.sh && touch -t 200101010000 run.sh"
            )
        assert seen.startswith("shownshownyes\n")
        assert "MARKER" not in seen and "format" not in seen and "\n.env" not in seen
        assert [(path.stat().st_mode, path.stat().st_ctime_ns) for path in outside] == before
        assert os.listdir(top / "tools") == ["data"]
        assert shell.fs.stat("run.sh").mode & 0o100
        shell.toolkit.close()

    as_user(is_ordinary, method, work)


@by_each_method
@as_each_user
def test_only_the_host_can_give_it_the_network(method, is_ordinary, top):
    def reached(network):
        with (
            socket.create_server(("127.0.0.1", 0)) as tcp,
            socket.socket(type=socket.SOCK_DGRAM) as udp,
            socket.create_server(
                path := str(top / f"{network}.sock"), family=socket.AF_UNIX
            ) as unix,
            closing((shell := Shell(top / "root", sandbox_by(method, network=network))).toolkit),
        ):
            udp.bind(tcp.getsockname())
            shell.fs.write("connect.py", CONNECT)
            command = f"{SYSTEM_PYTHON} -S connect.py {tcp.getsockname()[1]} {path}"
            assert shell.output(command) == "tried\n"
            listeners = {"tcp": tcp, "udp": udp, "unix": unix}
            ready = select.select(list(listeners.values()), [], [], 0)[0]
            return [name for name, listener in listeners.items() if listener in ready]

    def work():
        assert reached(False) == []
        assert reached(True) == ["tcp", "udp"]

    as_user(is_ordinary, method, work)


@pytest.mark.parametrize("method", [*CONFINING, "none"])
@as_each_user
def test_no_process_outlives_its_command(method, is_ordinary, top):
    def work():
        shell = Shell(top, sandbox_by(method))
        late = f"sh -c 'touch /$TMPDIR/$0; sleep 30; echo > late.txt; : {top.name}'"
        shell.output(
            f"{late} a & (setsid {late} b > /dev/null 2>&1 &);"
            " until [ -e $TMPDIR/a -a -e $TMPDIR/b ]; do sleep 0.01; done"
        )
        assert not is_running(top.name)
        shell.toolkit.close()

    as_user(is_ordinary, method, work)


@by_each_method
@pytest.mark.slow
def test_an_ordinary_users_command_cannot_lock_the_next_one_out(method, top):
    def work():
        subprocess.run(["git", "init", "-q", top], check=True, env={"PATH": os.defpath})
        shell = Shell(top, sandbox_by(method, git=True))
        shell.fs.write("src/a.txt", "one")
        for command in (
            "echo > new; chmod 0 new",
            "echo > src/b; chmod 0 src . ~",
            "chmod -R a-w .",
        ):
            shell(command + "; sleep 30", timeout=0.2)
            assert shell.output("cat src/a.txt; touch ~/x; echo 1 >> src/a.txt; ls")[:3] == "one"
            shell(command)
            (top / ".git/HEAD").touch()
            assert shell("git status").data["exit_code"] == 0
            shell.toolkit.undo_all(shell.context)
        shell.toolkit.close()

    as_user(True, method, work)


@by_each_method
def test_it_cannot_signal_or_see_a_process_outside(method, tmp_path):
    with subprocess.Popen(["sh", "-c", "cat; : MARKER"], stdin=subprocess.PIPE) as bystander:
        command = f"cat /proc/{bystander.pid}/cmdline; kill {bystander.pid}"
        result = Shell(tmp_path, sandbox_by(method))(command)
        assert result.data["exit_code"] == 1 and "MARKER" not in result.text
    assert bystander.returncode == 0


EMPTY = """
import os, sys
for attempt in (os.truncate, lambda path, _: os.open(path, os.O_RDONLY | os.O_TRUNC)):
    try:
        attempt(sys.argv[1], 0)
    except PermissionError:
        print("refused")
"""


def test_the_oldest_landlock_confines_too(tmp_path, monkeypatch):
    monkeypatch.setattr(launch, "_LANDLOCK_ABI", 2)
    (marker := tmp_path / "marker").write_text("kept")
    shell = Shell(tmp_path / "root", sandbox_by("landlock", read_only=[marker]))
    shell.fs.write("empty.py", EMPTY)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as bystander:
        seen = shell.output(
            f"{SYSTEM_PYTHON} -S empty.py {marker}; exec 2> /dev/null; set -m;"
            f" kill {bystander.pid}; echo $?; kill -- -{bystander.pid}; echo $?;"
            " sleep 30 & kill -9 $!; echo $?; sleep 30 & kill -9 -- -$!; echo $?; : > empty.py"
        )
    assert seen.split() == ["refused", "refused", "1", "1", "0", "0"]
    assert (bystander.returncode, marker.read_text(), shell.fs.read("empty.py")) == (0, "kept", b"")


@needs_root
def test_roots_command_has_its_devices_on_read_only_mounts(tmp_path):
    # No mode is changed to find out, since these are the machine's own devices.
    flags = "import os, sys; print(*(os.statvfs(p).f_flag & os.ST_RDONLY for p in sys.argv[1:]))"
    devices = "/dev/{null,zero,full,random,urandom,tty,stdin}"
    command = f"echo > /dev/null && {SYSTEM_PYTHON} -S -c '{flags}' {devices}"
    assert Shell(tmp_path, sandbox_by("bubblewrap")).output(command).split() == ["1"] * 7


HOST = """
import sys
from vfs_actions import ActionContext, Sandbox, Toolkit
from vfs_core import open_filesystem
toolkit = Toolkit(commands=Sandbox(method=sys.argv[1], directory="."))
command = f"setsid sh -c 'touch started; sleep 30; : {sys.argv[2]}-child' & wait"
toolkit.run("run_command", {"command": command}, ActionContext(open_filesystem("memory://")))
"""


@by_each_method
@pytest.mark.slow
def test_a_command_ends_when_its_host_is_killed(method, top):
    sandbox_by(method)
    with subprocess.Popen([sys.executable, "-c", HOST, method, top.name], cwd=top) as host:
        while not any(top.glob("*/files/started")):
            assert host.poll() is None
            time.sleep(0.02)
        assert is_running(f"{top.name}-child")
        host.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 20
    while is_running(f"{top.name}-child"):
        assert time.monotonic() < deadline


@by_each_method
def test_tenants_and_runs_share_no_checkout_home_or_tmp(method, tmp_path):
    shell = Shell(open_filesystem("memory://"), sandbox_by(method))
    shell.fs.write(".gitignore", "cache\n")
    shell.context = first = ActionContext(shell.fs, tenant="acme", run_id="1")
    places = shell.output("echo MARKER | tee cache ~/x $TMPDIR/x > /dev/null; echo $PWD ~ $TMPDIR")
    root, home, tmp = places.split()
    look = f"cat {root}/cache {home}/x {tmp}/x; true"
    for other in ({"tenant": "globex", "run_id": "1"}, {"tenant": "acme", "run_id": "2"}):
        shell.context = ActionContext(shell.fs, **other)
        assert "MARKER" not in shell.output(look)
    shell.context = first
    assert shell.output(look) == "MARKER\n" * 3


@by_each_method
def test_a_read_only_path_may_not_hold_the_real_files(method, tmp_path, caplog):
    result = Shell(tmp_path / "root", sandbox_by(method, read_only=[tmp_path]))("true")
    assert result.error.code == "config" and str(tmp_path) not in result.text
    assert f"commands can read {tmp_path}" in caplog.text


def test_a_link_left_in_tmp_does_not_redirect_a_later_mount(top):
    if top.parent != Path("/tmp"):
        pytest.skip("the folder is not in /tmp")
    (top / "elsewhere").mkdir()
    shell = Shell(top / "root", sandbox_by("bubblewrap"))
    # Inside, `top` is only a directory of the command's own /tmp, made to hold the mount point.
    shell.output(f"mv {top} /tmp/moved && ln -s {top}/elsewhere {top}")
    assert shell.output("pwd -P") == f"{top}/root\n"
    assert os.listdir(top / "elsewhere") == []


def test_without_bubblewrap_landlock_is_chosen_or_the_refusal_says_what_to_install(
    tmp_path, monkeypatch
):
    sandbox_by("landlock")
    monkeypatch.setattr(launch, "bubblewrap_program", lambda: str(tmp_path / "bwrap"))
    monkeypatch.setattr(choosing, "_problem_with", choosing._problem_with.__wrapped__)
    assert Sandbox().method == "landlock"
    with pytest.raises(UnsupportedError, match=r"it is not installed.*install bubblewrap"):
        Sandbox(method="bubblewrap")
    # A method that starts a command but does not confine it is refused too.
    monkeypatch.setitem(launch.METHODS, "landlock", launch.METHODS["none"])
    with pytest.raises(UnsupportedError, match="landlock: it does not confine"):
        Sandbox()


def test_a_launcher_gets_all_that_it_needs_and_is_asked_about_first(tmp_path):
    sandbox_by("bubblewrap")

    def launcher(launch):
        argv = ["bwrap", "--unshare-all", "--clearenv", "--chdir", launch.cwd]
        for path in ("/usr", "/bin", "/lib", "/lib64"):
            argv += ["--ro-bind-try", path, path]
        for source, target, writable in launch.mounts:
            argv += ["--bind" if writable else "--ro-bind", source, target]
        for name, value in launch.env.items():
            argv += ["--setenv", name, value]
        return [*argv, *launch.argv]

    asked = []
    sandbox = Sandbox(launcher=launcher, env={"GIVEN": "yes"})
    shell = Shell(tmp_path, sandbox, approve=lambda preview: asked.append(preview) or True)
    assert shell.output("echo $GIVEN > made.txt; pwd") == f"{tmp_path}\n"
    assert shell.fs.read("made.txt") == b"yes\n" and not asked[0].has_run
    missing = Shell(tmp_path, Sandbox(launcher=lambda launch: [tmp_path / "no-such-program"]))
    assert missing("true").error.code == "config"


@pytest.mark.parametrize(
    "options",
    [
        {"read_only": "/usr"},
        {"read_only": ["no/such/path"]},
        {"env": {"A": 1}},
        {"env": {"A=B": ""}},
        {"network": "no"},
        {"method": "docker"},
        {"method": "none", "launcher": list},
        {"timeout": float("nan")},
        {"max_memory": 0},
        {"directory": "no/such/path"},
    ],
    ids=str,
)
def test_a_bad_option_is_refused(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Sandbox(**options)
