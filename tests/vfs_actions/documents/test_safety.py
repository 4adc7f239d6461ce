"""The bounds on a conversion, its cache, hosts' converters, and the refusal to edit a document."""

import gzip
import os
import subprocess
import sys
import zlib

import pytest

from tests.vfs_actions.documents import samples
from tests.vfs_actions.documents.samples import members_of, zipped
from tests.vfs_actions.documents.test_formats import read, text_of
from tests.vfs_actions.search.test_search import answer, memory
from vfs_actions import ActionContext, Toolkit
from vfs_actions.documents import limits, processes
from vfs_core import ConfigError

MIB = 2**20


def deflated(piece, times):
    """Return a zlib stream of `piece` repeated, without compressing it more than twice."""
    packer = zlib.compressobj(9)
    first, again = (packer.compress(piece) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + again * (times - 1) + b"\x03\x00"


def pdf_with(stream):
    return (
        b"%%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
        b"2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 99 99]/Contents 4 0 R>>endobj\n"
        b"4 0 obj<</Filter/FlateDecode/Length %d>>stream\n%b\nendstream endobj\n"
        b"trailer<</Root 1 0 R>>"
    ) % (len(stream), stream)


@pytest.mark.parametrize("forks", {False, sys.platform == "linux"})
def test_a_slow_file_is_stopped_and_the_next_is_read(monkeypatch, forks):
    monkeypatch.setattr(processes, "_FORKS", forks)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MAX_SECONDS", 0.3)
        slow = pdf_with(deflated(b"q Q " * (MIB // 4), 200))
        assert "takes too long" in read(slow).text
    assert "Next" in text_of(samples.pdf("Next"))


def test_a_file_that_needs_too_much_memory_is_refused():
    result = read(samples.png(40_000, 40_000, deflated(bytes(MIB), 2)))
    assert result.image is None and "1,024 MiB of memory" in result.text


def test_unpacked_size_and_text_are_bounded(monkeypatch):
    data = bytearray(zipped(members_of(samples.word())))
    entry = data.rindex(b"PK\x01\x02")
    data[entry + 24 : entry + 28] = (600 * MIB).to_bytes(4, "little")
    assert "unpacks to over 512 MiB" in read(bytes(data)).text
    long = samples.notebook().replace(b"# Plan", b"x" * 17 * MIB)
    assert read(long).text.startswith(
        "[Not all of it can be read, because its text is over 16 MiB]"
    )
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 8 * MIB)
    bomb = memory({"a.gz": gzip.compress(b"x" * (MIB - 1) + b"\n") * 6000})
    assert "unpacks to over" in answer(bomb, "grep", pattern="y").text
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    assert "it is over" in read(samples.word()).text


def test_a_word_file_cannot_pull_in_a_file_of_the_host(tmp_path):
    (tmp_path / "secret").write_text("hunter2")
    parts = members_of(samples.word())
    entity = f'<!DOCTYPE d [<!ENTITY e SYSTEM "{(tmp_path / "secret").as_uri()}">]><w:document'
    xml = parts["word/document.xml"].replace(b"<w:document", entity.encode(), 1)
    text = text_of(zipped(parts | {"word/document.xml": xml.replace(b">Lease<", b">Lease&e;<")}))
    assert "# Lease\n" in text and "hunter2" not in text


def test_a_version_is_converted_once_and_never_for_another_tenant_or_a_hidden_path(fs):
    converted = []

    def shout(data):
        converted.append(data)
        return data.decode().upper()

    fs.write_many({"a/x.RTF": "one", "b/x.RTF": "two", "b/same.rtf": "one", "a/no/x.rtf": "one"})
    toolkit = Toolkit(converters={".rtf": shout}, hide=["no/"])
    first, second = (ActionContext(fs.scoped(name)) for name in "ab")
    for _ in range(2):
        assert toolkit.run("read_file", {"path": "x.RTF"}, first).text == "1\tONE"
        assert toolkit.run("grep", {"pattern": "ONE"}, first).data["paths"] == ["x.RTF"]
    assert toolkit.run("read_file", {"path": "no/x.rtf"}, first).error.code == "access_denied"
    assert converted == [b"one"]
    assert toolkit.run("read_file", {"path": "x.RTF"}, second).text == "1\tTWO"
    assert toolkit.run("read_file", {"path": "same.rtf"}, second).text == "1\tONE"
    assert converted == [b"one", b"two", b"one"]
    fs.write("a/x.RTF", "new")
    assert toolkit.run("read_file", {"path": "x.RTF"}, first).text == "1\tNEW"


def test_a_failing_or_misconfigured_converter():
    toolkit = Toolkit(converters={"RTF": lambda data: open("no-such-host-path")})  # noqa: SIM115
    result = toolkit.run("read_file", {"path": "a.rtf"}, ActionContext(memory({"a.rtf": "x"})))
    assert "its converter failed" in result.text and "host-path" not in result.text
    for converters in ({".rtf": "text"}, {"": str}, [str]):
        with pytest.raises(ConfigError):
            Toolkit(converters=converters)


def test_without_the_extra_the_answer_names_it(tmp_path):
    (tmp_path / "pypdfium2.py").write_text("raise ModuleNotFoundError")
    program = f"""
import sys; sys.path.insert(0, {str(tmp_path)!r})
from vfs_actions import ActionContext, Toolkit
from vfs_core import open_filesystem
(fs := open_filesystem("memory://")).write("a.pdf", "%PDF-1.4\\n")
print(Toolkit().run("read_file", {{"path": "a.pdf"}}, ActionContext(fs)).text)"""
    assert b"needs the 'documents' extra" in subprocess.check_output(
        [sys.executable, "-c", program]
    )


def test_a_frozen_host_is_not_started_again_and_still_shows_images_and_searches(monkeypatch):
    monkeypatch.setattr(processes, "_idle", [])
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert read(samples.PNG).image.content == samples.PNG
    files = {"a.pdf": b"%PDF-1.4\nx", "b": "x", "small.zip": zipped({"x": b""})}
    found = answer(memory(files), "grep", pattern="x")
    assert found.data["paths"] == ["b", "small.zip"]
    assert "cannot start" in found.data["not_searched"]["a.pdf"]


def test_a_worker_imports_nothing_from_the_hosts_folders(tmp_path, monkeypatch):
    for name in ("current", "script"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "tarfile.py").write_text("raise SystemExit")
        monkeypatch.syspath_prepend(tmp_path / name)
    monkeypatch.chdir(tmp_path / "current")
    script = str(tmp_path / "script" / "agent.py")
    monkeypatch.setattr(sys.modules["__main__"], "__file__", script, raising=False)
    monkeypatch.setattr(processes, "_idle", [])
    # As in a host that embeds Python.
    monkeypatch.setattr(sys, "executable", sys.executable if os.name == "nt" else "/bin/false")
    assert text_of(zipped({"x": b""})).endswith("x\t0\n")
    processes._close_idle()


def test_no_action_edits_the_text_of_a_document():
    files = {
        "a.pdf": samples.pdf("old", pageCompression=0),
        "a.txt": samples.word(),
        "a.ipynb": samples.notebook().replace(b"Plan", b"old"),
        "a.gz": gzip.compress(b"old"),
        "a.rtf": b"old",
    }
    assert 0 not in files["a.pdf"]
    fs = memory(files)
    toolkit = Toolkit(allow="all", converters={".rtf": bytes.decode})
    context, edits = ActionContext(fs), [{"old_text": "old", "new_text": "new"}]
    for path in files:
        for action, arguments in [
            ("edit_file", {"path": path, "edits": edits}),
            ("write_file", {"path": path, "content": "new", "append": True}),
            ("write_file", {"path": path, "content": "new", "overwrite": True}),
            ("apply_patch", {"patch": f"--- {path}\n+++ {path}\n@@ -0,0 +1 @@\n+new\n"}),
        ]:
            assert "cannot be edited as text" in toolkit.run(action, arguments, context).text
    for old_text in ("old", "only in the converted text"):
        everywhere = {"glob": "*", "old_text": old_text, "new_text": "new"}
        assert all(path in toolkit.run("replace_text", everywhere, context).text for path in files)
    assert fs.read_many(files) == files
    source = {"path": "a.ipynb", "encoding": "utf-8"}
    assert '"cell_type"' in toolkit.run("read_file", source, context).text
    assert toolkit.run("edit_file", source | {"edits": edits}, context).ok
    whole = {"path": "a.ipynb", "content": samples.notebook().decode(), "overwrite": True}
    assert toolkit.run("write_file", whole, context).ok
