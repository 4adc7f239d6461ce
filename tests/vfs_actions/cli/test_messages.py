"""No message of the command line spells its advice in Python."""

import ast
import re
from pathlib import Path

from tests.vfs_actions.conftest import PYTHON_SPELLING
from vfs_actions.cli.messages import restated

ROOT = Path(__file__).parents[3]
SOURCES = ("vfs_core", "vfs_actions/cli", "vfs_actions/sandbox")
#: Only a Python program reaches these files, or makes these mistakes.
PYTHON_ONLY = re.compile(
    r"vfs_core/(aio|bridge|testing|django|entries|metadata)|sandbox/child|cli/messages"
    r"|into=|overwrite=False|asynchronous=True|open_filesystem$|public_base_url= first"
    r'|(history=|False or )"only"'
)
NOT_MESSAGES = re.compile(r'PRAGMA|CREATE TABLE|SELECT |^git |^import |="$|\(allow |^<')


def sentences():
    """Each string with a space in it, other than docstrings."""
    for file in (file for source in SOURCES for file in (ROOT / source).rglob("*.py")):
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
            if is_text and " " in node.value and node not in docstrings:
                yield f"{file.relative_to(ROOT).as_posix()}: {node.value}", node.value


def test_all_advice_that_a_command_can_meet_is_restated():
    assert [
        place
        for place, text in sentences()
        if PYTHON_SPELLING.search(restated(text))
        and not (PYTHON_ONLY.search(place) or NOT_MESSAGES.search(text))
    ] == []


def test_the_advice_names_an_option_or_a_setting(vfs, folder, tmp_path):
    folder.fs.write("a", "1")
    (tmp_path / "empty").mkdir()
    (tmp_path / "vfs.toml").write_text('[filesystems.bare]\nurl = "./project"\nhistory = false\n')
    assert "--allow-empty" in vfs.error("mirror", "empty", "project", "--delete")
    assert "--older-than" in vfs.error("prune", "project", "--older-than", "999999999w")
    assert "in a config" in vfs.error("log", "bare:")
