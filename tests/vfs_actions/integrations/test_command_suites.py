"""The backends with commands, held to each framework's own suite."""

import sys

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests
from pydantic_ai import RunContext
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

from tests.vfs_actions.sandbox.methods import CONFINING, sandbox_by
from vfs_actions import ActionContext, Toolkit
from vfs_actions.integrations.deepagents import FileBackend
from vfs_actions.integrations.pydantic_ai import FileWorkspace, FileWorkspaceBackend
from vfs_core import open_filesystem

# They start over a hundred commands.
pytestmark = [pytest.mark.slow, pytest.mark.anyio]

DIFFERENCES = {
    "as in the protocol, write replaces a file, and glob gives the whole paths of files": (
        "write_existing_file_fails glob glob_basic_pattern glob_with_directories"
        " glob_hidden_files_explicitly glob_with_character_class glob_with_question_mark"
    ),
    "as in deepagents' LocalShellBackend": (
        "ls_lists_nested_directories write_read_download_large_text_with_escaped_content"
        " aread_large_text_payload_paginated_roundtrip download_error_invalid_path_relative"
        " upload_relative_path_returns_invalid_path"
        " awrite_aread_adownload_large_text_with_escaped_content"
    ),
    "bytes that are no image are not sent as one, which would fail the model's whole request": (
        "read_binary_file read_binary_file_100_kib read_binary_file_1_mib_returns_error"
        " aread_binary_image_file aread_binary_file_100_kib aread_binary_file_1_mib_returns_error"
    ),
}


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


class TestLangChainsSuite(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, tmp_path_factory):
        root = tmp_path_factory.mktemp("store")
        cls.sandbox_root_dir = str(root)
        commands = sandbox_by("bubblewrap", read_only=[sys.base_prefix])
        toolkit = Toolkit(allow="write", commands=commands)
        yield FileBackend(toolkit, context=ActionContext(open_filesystem(root, durable=False)))
        toolkit.close()

    @pytest.fixture(autouse=True)
    def known_differences(self, request, sandbox):
        for reason, names in DIFFERENCES.items():
            if request.node.originalname.removeprefix("test_") in names.split():
                request.applymarker(pytest.mark.xfail(reason=reason, strict=True))


class TestPydanticAIsSuite(WorkspaceBackendSuite):
    @pytest.fixture(params=CONFINING)
    def toolkit(self, request):
        toolkit = Toolkit(allow="write", commands=sandbox_by(request.param))
        yield toolkit
        toolkit.close()

    @pytest.fixture
    def context(self, tmp_path):
        return ActionContext(open_filesystem(tmp_path, durable=False))

    @pytest.fixture
    def backend(self, toolkit, context):
        return FileWorkspaceBackend(toolkit, context)

    @pytest.fixture
    def attach_backend(self, toolkit, context):
        ctx = RunContext(deps=context, model=None, usage=None)
        return lambda ref: FileWorkspace(toolkit).get_workspace(ctx, ref=ref)

    @pytest.fixture
    def can_detect_exit_with_inherited_output_pipes(self):
        return False  # That rule then waits for a background child, which has been ended.

    @pytest.mark.xfail(reason="the link lands as a relative one, and is then moved", strict=True)
    async def test_a_symlink_to_a_directory_is_never_copied_into_its_target(self, backend):
        await super().test_a_symlink_to_a_directory_is_never_copied_into_its_target(backend)

    @pytest.mark.skip(reason="no process outlives its command")
    async def test_a_backend_attached_by_ref_reaches_a_detached_process(self): ...

    @pytest.mark.skip(
        reason="it waits for a file of a running command, which lands only at the end"
    )
    async def test_cancellation_stops_foreground_work(self): ...
