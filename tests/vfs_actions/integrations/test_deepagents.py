import asyncio
import base64

import pytest
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain_core.tools import tool

from tests.stores.trees import contents
from tests.vfs_actions.documents import samples
from tests.vfs_actions.integrations.scripted_agents import (
    PNG,
    Call,
    DeepAgents,
    chat_model,
    numbered,
)
from vfs_actions import ActionContext, Toolkit
from vfs_actions.integrations.deepagents import FileBackend, file_backend
from vfs_core import AccessDeniedError, Filesystem, MemoryAdapter, View, open_filesystem

WRITE = Toolkit(allow="write")
TREE = {
    "top.py": "import os\n\n\nprint(os.name)",
    "empty.txt": "",
    "src/app/main.py": "".join(f"line {n} of os.path\n" for n in range(300)),
    "src/.hidden.py": "import os\n",
    ".github/ci.yml": "os: linux\n",
    "conf/a.yml": "os: mac\n",
}


@pytest.fixture
def files(tmp_path):
    fs = open_filesystem(tmp_path, durable=False)
    fs.write_many(TREE)
    return fs


@pytest.fixture
def backend(files):
    # A small budget, so that answers are put together from many pages.
    return FileBackend(Toolkit(allow="write", max_chars=1000), context=ActionContext(files))


@pytest.fixture
def theirs(files, tmp_path):
    return FilesystemBackend(tmp_path, virtual_mode=True)


def paths_of(found):
    return sorted(item["path"] for item in found)


@pytest.mark.parametrize("path", [None, "/src"])
@pytest.mark.parametrize(
    "pattern", ["*.py", "/*.py", "**/*.yml", "*.yml", "src/**/*.py", "*", ".*", "*.{py,yml}"]
)
def test_glob_agrees_with_their_own_backend(backend, theirs, pattern, path):
    found = backend.glob(pattern, path)
    assert paths_of(found.matches) == paths_of(theirs.glob(pattern, path).matches)
    assert not found.truncated


def test_grep_is_literal_and_says_when_it_stops(backend):
    found = backend.grep("os.", glob="*.py")
    assert len(found.matches) == 301 and not found.truncated
    assert found.matches[-1] == {"path": "/top.py", "line": 4, "text": "print(os.name)"}
    assert paths_of(backend.grep("os", glob="/*.py").matches) == ["/top.py"] * 2
    assert not backend.grep("os.", "/src", max_count=300).truncated
    cut = backend.grep("os.", "/src", max_count=299)
    assert len(cut.matches) == 299 and cut.truncated
    assert backend.grep("os", "/missing").error and backend.glob("../*").error


def test_grep_ignores_case_only_when_asked(backend):
    assert backend.grep("OS: Mac").matches == []
    assert paths_of(backend.grep("OS: Mac", ignore_case=True).matches) == ["/conf/a.yml"]


def test_ls_agrees_with_their_own_backend(backend, theirs):
    for path in ("/", "/src"):
        assert paths_of(backend.ls(path).entries) == paths_of(theirs.ls(path).entries)
    assert "not_a_directory" in backend.ls("/top.py").error


@pytest.mark.parametrize("window", [(0, 2000), (0, 2), (1, 2), (3, 1), (-5, 1), (0, 0)])
def test_read_agrees_with_their_own_backend(backend, theirs, window):
    def seen(read):
        place = read.start_line, read.end_line, read.next_offset, read.no_lines_requested
        return read.file_data["content"], place

    assert seen(backend.read("/top.py", *window)) == seen(theirs.read("/top.py", *window))


def test_following_offsets_reaches_every_line_once(backend, files):
    text, offset = "", 0
    while offset is not None:
        read = backend.read("/src/app/main.py", offset)
        text, offset = text + read.file_data["content"], read.next_offset
    assert text == TREE["src/app/main.py"] and read.total_lines == 300
    assert "ends at line 300" in backend.read("/src/app/main.py", 300).error
    assert backend.read("/empty.txt").file_data["content"] == ""

    files.write("long.txt", "x" * 5000 + "\nnext\n")
    read = backend.read("/long.txt")
    assert read.file_data["content"].endswith("too long to show.]") and read.next_offset == 1


def test_only_what_a_provider_would_accept_is_sent_as_media(backend, files):
    files.write_many({"a.pdf": "%PDF-1.4", "text.png": "text", "a.jpg": PNG, "a.bin": b"\0\1"})
    assert base64.b64decode(backend.read("/a.pdf").file_data["content"]) == b"%PDF-1.4"
    for path in ("/text.png", "/a.jpg", "/a.bin"):
        assert "cannot be shown" in backend.read(path).error


@pytest.mark.parametrize("name", ["a.PDF", "a.mp3", "a.mkv", "a.pptx", "a.svg", "a.ts", "a", "a.["])
def test_a_name_means_media_or_text_as_it_does_to_their_own_backend(backend, theirs, files, name):
    files.write(name, "one\ntwo\n")
    ours, expected = (each.read(f"/{name}", 0, 1).file_data for each in (backend, theirs))
    assert (ours["content"], ours["encoding"]) == (expected["content"], expected["encoding"])


def test_hidden_files_are_in_no_answer(backend, files):
    files.write(".env", "hunter2")
    assert "/.env" not in paths_of(backend.ls("/").entries + backend.glob(".*").matches)
    assert backend.grep("hunter2").matches == []
    assert backend.download_files(["/.env"])[0].error == "permission_denied"
    assert backend.upload_files([("/.env", b"")])[0].error == "permission_denied"
    assert backend.delete("/.env").error and files.read(".env") == b"hunter2"


def test_transfers_and_deletes_are_undone_with_the_run(fs):
    fs.write_many({"d/a": "a", "b": "b"})
    context = ActionContext(fs)
    backend = FileBackend(WRITE, context=context)
    uploads = backend.upload_files([("/new", b"\0\xff"), ("/d", b""), ("/../out", b"")])
    assert [upload.error for upload in uploads] == [None, "is_directory", "invalid_path"]
    downloads = backend.download_files(["/new", "/missing"])
    assert [(d.content, d.error) for d in downloads] == [
        (b"\0\xff", None),
        (None, "file_not_found"),
    ]
    assert backend.delete("/d").path == "/d" and asyncio.run(backend.adelete("/b")).path == "/b"
    assert backend.delete("/").error and backend.delete("/missing").error
    assert contents(fs) == {"new": b"\0\xff"}
    assert WRITE.undo_all(context).ok
    assert contents(fs) == {"d/a": b"a", "b": b"b"}


def test_a_read_only_toolkit_refuses_every_change(files):
    before = contents(files)
    backend = FileBackend(Toolkit(), context=ActionContext(files))
    refusals = [
        backend.write("/top.py", ""),
        backend.edit("/top.py", "print", ""),
        backend.delete("/top.py"),
        backend.delete("/src"),
    ]
    assert all("not enabled" in refusal.error for refusal in refusals)
    assert asyncio.run(backend.aupload_files([("/a", b"")]))[0].error == "permission_denied"
    assert contents(files) == before


def test_searches_and_an_approved_delete_in_a_run(files):
    script = [
        [Call("ls", {"path": "/conf"}), Call("glob", {"pattern": "a.*"})],
        [Call("grep", {"pattern": "mac"})],
        [Call("delete", {"file_path": "/conf"})],
    ]
    agent, context = DeepAgents(WRITE, script, approval=True), ActionContext(files)
    paused = agent.start(context)
    assert ["/conf/a.yml" in told for told in paused.told] == [True] * 3
    assert "-os: mac" in paused.shown[0] and files.exists("conf")
    agent.resume(paused, context)
    assert not files.exists("conf")


def test_a_subagent_works_in_the_same_tenant(files):
    writer = chat_model(numbered([[DeepAgents.write("from-subagent", "1")]]))
    delegate = Call("task", {"description": "Write.", "subagent_type": "writer"})
    agent = create_deep_agent(
        chat_model(numbered([[delegate]])),
        backend=file_backend(WRITE),
        subagents=[{"name": "writer", "description": "-", "system_prompt": "-", "model": writer}],
    )
    agent.invoke({"messages": [("user", "go")]}, context=ActionContext(files))
    assert files.read("from-subagent") == b"1"


def test_long_tool_results_stay_out_of_the_users_files(files):
    @tool
    def report() -> str:
        """Return a long text."""
        return "a long report\n" * 10_000

    before = contents(files)
    saved = DeepAgents.read(".vfs/large_tool_results/long")
    model = chat_model(numbered([[Call("report", {}, "long")], [saved]]))
    agent = create_deep_agent(model, [report], backend=file_backend(WRITE, approval=True))
    state = agent.invoke({"messages": [("user", "go")]}, context=ActionContext(files))
    assert "a long report" in state["messages"][-2].content
    assert contents(files) == before


def test_a_search_is_truncated_by_what_it_could_not_read_and_not_by_a_file_name():
    class Locked(View):
        def list(self, path):
            if path == "locked":
                raise AccessDeniedError(path=path)
            return super().list(path)

    store = MemoryAdapter()
    Filesystem(store).write_many({"[No access to x].txt": "word", "locked/a.txt": "word"})
    for adapter, is_truncated in ((store, False), (Locked(store), True)):
        backend = FileBackend(WRITE, context=ActionContext(Filesystem(adapter)))
        assert backend.glob("*.txt").truncated == backend.grep("word").truncated == is_truncated


def test_documents_are_read_and_searched_and_only_a_sound_pdf_is_sent_as_it_is():
    files = {"a.docx": samples.word(), "a.pptx": samples.slides(), "a.pdf": samples.pdf("Hello")}
    files["long.pdf"] = samples.pdf(*["Hello"] * 101)
    files["locked.pdf"] = samples.pdf("Hello", encrypt="secret")
    files["tall.png"] = samples.picture((80, 9000))
    (fs := Filesystem(MemoryAdapter())).write_many(files | {"caf\u00e9/[id].txt": "tea"})
    backend = FileBackend(WRITE, context=ActionContext(fs))
    assert backend.read("/a.docx", 1, 1).file_data["content"] == "# Lease\n"
    assert backend.read("/a.pptx", 0, 2).error.endswith("Roadmap\n\n[For more, use offset=2]")
    assert base64.b64decode(backend.read("/a.pdf").file_data["content"]) == files["a.pdf"]
    assert "[Page 101 of 101]\nHello" in backend.read("/long.pdf").error
    assert "encrypted" in backend.read("/locked.pdf").error
    assert base64.b64decode(backend.read("/tall.png").file_data["content"])[20:24] == (
        2000
    ).to_bytes(4)
    found = backend.grep("Lease")
    assert paths_of(found.matches) == ["/a.docx"] and found.truncated
    assert "1 because it is encrypted" in backend.grep("Salary").error
    assert "cannot be edited as text" in backend.edit("/a.pdf", "ReportLab", "x").error
    assert paths_of(backend.glob("cafe\u0301/[id].*").matches) == ["/caf\u00e9/[id].txt"]
