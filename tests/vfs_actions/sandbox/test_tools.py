"""Real tools on a checkout: Python, git, pytest and a formatter."""

import os
import subprocess
import sys

import pytest

from tests.stores.trees import contents
from tests.vfs_actions.sandbox.methods import CONFINING, SYSTEM_PYTHON, Shell, sandbox_by
from vfs_core import ConfigError, open_filesystem

PYTHON = f"{SYSTEM_PYTHON} -S"


def test_a_quick_edit_of_the_same_size_never_runs_stale_bytecode(tmp_path):
    shell = Shell(tmp_path)
    show = f"{PYTHON} -c 'import value; print(value.N)'; ls __pycache__ > /dev/null"
    for number in (1, 2):
        shell.fs.write("value.py", f"N = {number}\n")
        os.utime(tmp_path / "value.py", (1e9, 1e9))
        assert shell.output(show) == f"{number}\n"
    # The command keeps the time, as an edit within the same second would.
    shell.output("cp -p value.py ~/old; echo 'N = 3' > value.py; touch -r ~/old value.py")
    assert shell.output(show) == "3\n"
    assert list(contents(shell.fs)) == ["value.py"]


@pytest.mark.parametrize("method", [*CONFINING, "none"])
def test_an_editable_install_imports_the_checkout(method, tmp_path):
    fs = open_filesystem(tmp_path, durable=False)
    fs.write("src/app.py", "print('original')")
    subprocess.run([SYSTEM_PYTHON, "-m", "venv", "--without-pip", tmp_path / ".venv"], check=True)
    (site,) = tmp_path.glob(".venv/lib/python*/site-packages")
    (site / "_app.pth").write_text(f"{tmp_path}/src\n")
    with fs.draft() as draft:
        draft.write("src/app.py", "print('drafted')")
        shell = Shell(draft, sandbox_by(method, read_only=[tmp_path / ".venv"]))
        assert shell.output("python -c 'import app'") == "drafted\n"
        assert shell.output(".venv/bin/python -c 'import app'") == "drafted\n"
        assert [change.path for change in draft.changes()] == ["src/app.py"]


@pytest.mark.parametrize("method", CONFINING)
def test_a_read_only_path_in_the_root_is_shown_and_not_copied(method, tmp_path):
    (large := tmp_path / "data [raw]").mkdir()
    (large / "file").write_bytes(bytes(2 << 20))
    shell = Shell(tmp_path, sandbox_by(method, read_only=[large], max_disk=1 << 20))
    result = shell("wc -c < data*/file; rm -f data*/file; echo > new.txt")
    assert str(2 << 20) in result.text and result.data["changed"] == 1
    assert (large / "file").exists() and (tmp_path / "new.txt").exists()


def test_an_environment_whose_python_is_out_of_reach_is_refused(tmp_path):
    for name in ("venv/bin", "base/bin"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("venv/pyvenv.cfg", "base/bin/python3"):
        (tmp_path / name).touch()
    (tmp_path / "venv/bin/python").symlink_to(tmp_path / "base/bin/python3")
    with pytest.raises(ConfigError, match=f"is in {tmp_path}/base: make that read-only too"):
        sandbox_by(read_only=[tmp_path / "venv"])
    sandbox_by(read_only=[tmp_path / "venv", tmp_path / "base"])


def git(root, *arguments):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", *who, "-C", root, *arguments], text=True)


@pytest.fixture
def repository(tmp_path):
    root = tmp_path / "repository"
    open_filesystem(root, create=True, durable=False).write_many({"a": "1\n", ".env": "MARKER"})
    git(root, "init", "-q")
    git(root, "remote", "add", "origin", "https://user:PASSWORD@example.com/x.git")
    git(root, "add", "a", ".env")
    git(root, "commit", "-qm", "first")
    return root


@pytest.mark.parametrize("method", CONFINING)
def test_git_never_shows_what_a_hidden_file_holds_or_held(method, repository):
    show = (
        f"git log -p; git --git-dir {repository}/.git show HEAD:.env;"
        " git cat-file --batch-all-objects --batch; true"
    )
    assert "MARKER" not in Shell(repository, sandbox_by(method)).output(show)
    shell = Shell(repository, sandbox_by(method, git=True), hide=[".env", "private"])
    assert shell.output("git status --short") == ""
    shell.fs.write_many({".env": "MARKER 2", "private/a": "MARKER 3", "private/as-a": "1\n"})
    git(repository, "add", ".env", "private")
    git(repository, "commit", "-qm", "second")
    # Once staged, it stays among the objects, where nothing tells its name.
    shell.fs.write(".env", "MARKER 4")
    git(repository, "add", ".env")
    git(repository, "reset", "-q")
    seen = shell.output(show)
    assert "MARKER" not in seen and "+(hidden)\n" in seen
    shell.output("echo 2 > a; git commit -qam third; git checkout -q HEAD~ a")
    assert shell.fs.read("a") == b"1\n" and shell.fs.read(".env") == b"MARKER 4"


def test_a_repository_that_git_cannot_read_is_left_out(repository, caplog):
    (repository / ".git/index").write_text("broken")
    assert Shell(repository, sandbox_by(git=True)).output("ls -A") == "a\n"
    assert "Commands run without git" in caplog.text


@pytest.mark.parametrize("method", CONFINING)
def test_the_repository_is_a_throwaway_without_config_or_history(method, repository):
    shell = Shell(repository, sandbox_by(method, git=True))
    shell.fs.commit("a revision")
    shell.output("git mv a b && git commit -qm second")
    assert shell.output("git log --format=%s") == "second\nfirst\n"
    seen = shell.output(f"cat .git/config {repository}/.git/config; find .git; true")
    assert "PASSWORD" not in seen and "vfs" not in seen.replace("vfs-checkout", "")
    assert git(repository, "log", "--format=%s") == "first\n" and shell.fs.read("b") == b"1\n"
    git(repository, "commit", "-qam", "a person's")
    assert shell.output("git log --format=%s") == "a person's\nfirst\n"


def test_a_git_file_is_followed_only_for_a_real_work_tree(repository, tmp_path):
    git(repository, "worktree", "add", "-q", tmp_path / "tree")
    log = "git log --format=%s; true"
    assert Shell(tmp_path / "tree", sandbox_by(git=True)).output(log) == "first\n"
    tenant = Shell(tmp_path / "tenant", sandbox_by(git=True))
    (marker := tmp_path / "tenant/.git").write_text((tmp_path / "tree/.git").read_text())
    assert "first" not in tenant.output(log)
    marker.unlink()
    marker.symlink_to(repository / ".git")
    assert "first" not in tenant.output(log)


PROJECT = {
    ".gitignore": "__pycache__/\n",
    ".env": "TOKEN=MARKER\n",
    "pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['src']\n",
    "README.md": "# Shop\n",
    "notes.md": "draft\n",
    "src/shop.py": "def total( prices ):\n    return max( prices )\n",
    "tests/test_shop.py": "from shop import total\ndef test_total(): assert total([1,2])==3\n",
}


@pytest.mark.slow
@pytest.mark.parametrize("method", CONFINING)
@pytest.mark.parametrize("kind", ["local", "draft", "minio"])
def test_an_agent_edits_tests_and_formats_a_project_and_all_is_undone(method, kind, open_store):
    base = open_store("local" if kind == "draft" else kind)
    base.write_many(PROJECT)
    fs = base.draft() if kind == "draft" else base
    before = contents(fs)
    environment = [sys.prefix, sys.base_prefix]
    plain = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    shell = Shell(fs, sandbox_by(method, read_only=environment, env=plain))
    assert "1 failed" in shell("pytest -q").text
    edit = {"path": "src/shop.py", "edits": [{"old_text": "max", "new_text": "sum"}]}
    assert shell.toolkit.run("edit_file", edit, shell.context).ok
    assert (tested := shell("pytest -q")).data["changed"] == 0 and "1 passed" in tested.text
    assert shell("ruff format -q src tests").data["changed"] == 2
    assert "MARKER" not in shell.output("sed -i s/Shop/Store/ README.md; grep -r TOKEN .; ls -A")
    assert fs.read("src/shop.py") == b"def total(prices):\n    return sum(prices)\n"
    assert fs.read("README.md") == b"# Store\n"
    assert shell.toolkit.undo_all(shell.context).ok
    assert contents(fs) == contents(base) == before
    assert "1 failed" in shell("pytest -q").text
