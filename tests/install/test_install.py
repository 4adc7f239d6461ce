import subprocess
import sys

import pytest

from tests.install.environments import JOBS, Environment, build_wheel


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return Environment(
        tmp_path_factory.mktemp("bare"), build_wheel(tmp_path_factory.mktemp("wheel"))
    )


def test_without_extras_the_core_works_and_each_missing_extra_is_named(bare, monkeypatch):
    monkeypatch.setenv("S3_URL", "s3://my-bucket")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("SFTP_URL", "sftp://127.0.0.1:9/")
    monkeypatch.setenv("SFTP_OPTIONS", "{}")
    assert bare.run(JOBS[""]) == (0, "")
    for absent in ("pydantic", "boto3"):
        assert "No module named" in bare.run(f"import {absent}")[1]
    assert [extra for extra in JOBS if extra and not bare.names_missing(extra)] == []


def test_a_users_type_checker_sees_our_types(bare):
    program = "import vfs_core\nsize: str = vfs_core.open_filesystem('.').stat('a').size"
    command = [sys.executable, "-m", "mypy", "--python-executable", bare.python, "-c", program]
    checked = subprocess.run(command, cwd=bare.folder, capture_output=True, text=True)
    assert 'expression has type "int"' in checked.stdout
    assert "Found 1 error" in checked.stdout
