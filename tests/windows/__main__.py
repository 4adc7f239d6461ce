"""`python -m tests.windows`: the tests that can run on Windows. Arguments go to pytest.

They are those in this folder, and those of the toolkit on a local folder.
"""

import os
import sys

import pytest

TOOLKIT = ("actions", "definition", "runtime", "search", "text")

selection = ["tests/windows", *(f"tests/vfs_actions/{each}" for each in TOOLKIT)]
has_own = any(os.path.exists(each.partition("::")[0]) for each in sys.argv[1:])
plugin = ["-p", "tests.windows.skipping"]
sys.exit(pytest.main([*plugin, *sys.argv[1:], *(() if has_own else selection)]))
