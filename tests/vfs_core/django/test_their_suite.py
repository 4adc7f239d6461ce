"""Django's own storage tests, from the source distribution of the installed version."""

import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent
#: The tests of what only Django's own two classes do.
THEIRS_ALONE = {
    # Their import paths and attributes, and which functions of `os` they call.
    *("test_deconstruction", "test_base_url", "test_empty_location", "test_setting_changed"),
    *("test_makedirs_race_handling", "test_remove_race_handling"),
    "test_os_open_flags_deprecation_warning",
    # Times of creation and access, which a storage need not have.
    *("test_file_get_accessed_time", "test_file_get_accessed_time_timezone"),
    *("test_file_get_created_time", "test_file_get_created_time_timezone"),
    *("test_file_accessed_time", "test_file_created_time"),
    "test_directory_times_changing_after_file_creation",
    "test_directory_times_changing_after_file_deletion",
    # They pass an absolute path, and a tuple, as a name.
    *("test_delete_deletes_directories", "test_url"),
    # Where `InMemoryStorage` is unlike a disk: it deletes a directory with all that is in it, has
    # its own error for a path below a file, and removes an upload's temporary file early.
    *("test_delete", "test_file_node_cannot_have_children"),
    "test_removing_temporary_file_after_save",
}
#: S3 keeps times in whole seconds.
TOO_QUICK_FOR_S3 = {"test_file_modified_time"}


@pytest.fixture(scope="module")
def suite():
    folder = HERE.parents[2] / ".tools" / f"django-{version('django')}"
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as download:
            fetch = ["download", "-q", "--no-deps", "--no-binary", "django"]
            command = [sys.executable, "-m", "pip", *fetch, f"django=={version('django')}"]
            subprocess.run(command, cwd=download, check=True)
            with tarfile.open(next(Path(download).iterdir())) as archive:
                wanted = [each for each in archive if each.name.split("/")[1:2] == ["tests"]]
                archive.extractall(download, wanted, filter="data")
            next(Path(download).glob("*/tests")).rename(folder)
    return folder


@pytest.mark.parametrize(
    ("kind", "module", "least"),
    [
        ("memory", "file_storage.tests", 100),
        ("memory", "file_storage.test_inmemory_storage", 12),
        ("minio", "file_storage.test_inmemory_storage", 11),
    ],
)
def test_it_passes(suite, new_store, tmp_path, kind, module, least):
    path = os.pathsep.join([str(HERE), str(HERE.parents[2])])
    finished = subprocess.run(
        [
            sys.executable,
            suite / "runtests.py",
            "--settings=their_settings",
            "--parallel=1",
            module,
        ],
        env=os.environ | {"PYTHONPATH": path, "STORE": json.dumps(new_store(kind))},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    report = finished.stderr
    failed = re.findall(r"^(?:FAIL|ERROR): (\w+)", report, re.MULTILINE)
    assert set(failed) <= THEIRS_ALONE | (TOO_QUICK_FOR_S3 if kind == "minio" else set()), report
    assert int(re.search(r"Ran (\d+) tests", report)[1]) - len(failed) >= least
