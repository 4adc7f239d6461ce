"""A pytest plugin that skips the tests whose own set-up cannot work on Windows."""

import re
from pathlib import Path

import pytest

HERE = Path(__file__).parent
LIBRARY = {HERE.parents[1] / "vfs_core", HERE.parents[1] / "vfs_actions"}
#: Stores that are the same on every platform, or that need a server.
OTHER_STORES = re.compile(r"\[(.*-)?(memory|s3|bucket|minio|seaweedfs)(-.*)?\]")
MISSING = re.compile(r"module '(os|signal)' has no attribute|No module named|\[WinError 2\]")
UNAVAILABLE = re.compile(
    r"needs the '(?!actions)|context for 'fork'|(makes|cannot hold) a symbolic link|is not on PATH"
    r"|a name on Windows"
)
REASONS = {
    "Windows has no bit for executable": (
        "test_changes_and_their_undo_keep_the_mode",
        "test_diff_describes_modes_links_and_directories",
    ),
    "it needs a name that Windows refuses": (
        "test_odd_names_cannot_pass_for_other_lines",
        "test_an_approved_undo_brings_back_a_name_that_could_not_be_made",
        "test_a_name_that_is_not_utf8_gives_text_that_can_be_sent",
    ),
    "it needs a clock that ticks faster than every 16 ms": (
        "test_a_long_diff_is_paged_exactly",
        "test_a_costly_pattern_is_stopped_inside_a_block_and_inside_a_line",
    ),
    "it runs POSIX programs": ("test_glob_and_grep_agree_with_find_and_grep_on_a_real_tree",),
}


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not OTHER_STORES.search(item.name)]
    for item in items:
        for reason, names in REASONS.items():
            if item.originalname in names:
                item.add_marker(pytest.mark.skip(reason=reason))


def pytest_ignore_collect(collection_path):
    return collection_path.name == "test_command.py" or None  # It needs a sandbox.


@pytest.fixture(autouse=True)
def without_symbolic_links(monkeypatch):
    """Wine 8 only pretends, and Windows needs a privilege. `test_links.py` covers links."""

    def refuse(*_, **__):
        raise OSError("it makes a symbolic link")

    monkeypatch.setattr("os.symlink", refuse)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Skip a shared test that itself calls what is missing. In the library, that is a failure."""
    report = yield
    if report.failed and call.excinfo and item.path.parent != HERE:
        reason, frames = (
            str(call.excinfo.value),
            [Path(each.path) for each in call.excinfo.traceback],
        )
        is_in_library = not LIBRARY.isdisjoint(above for each in frames for above in each.parents)
        if frames[-1] == HERE.parent / "stores/servers.py":
            reason = "it needs a server"
        elif not (UNAVAILABLE.search(reason) or (MISSING.search(reason) and not is_in_library)):
            return report
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, reason)
    return report
