"""Fresh environments, and the job that each extra is for."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

_CORE = """
import sys, vfs_core
for fs in vfs_core.open_filesystem("folder", create=True), vfs_core.open_filesystem("memory://"):
    fs.write("a", "1")
    first = fs.commit()
    with fs.recording("edit") as tracked:
        tracked.write("a", "2")
    fs.undo(tracked.undo_id)
    fs.clear()
    fs.rollback(first)
    assert fs.read("a") == b"1" and fs.as_fsspec().cat("a") == b"1"
"""
_TOOLKIT = """
from vfs_actions import ActionContext, Toolkit
from vfs_core import open_filesystem
toolkit, context = Toolkit(allow="write"), ActionContext(open_filesystem("memory://"))
assert toolkit.run("write_file", {"path": "a", "content": "é"}, context).ok
assert toolkit.run("grep", {"pattern": "é"}, context).data["matches"]
"""
_DOCUMENT = """
import io, sys, zipfile
OOXML = "http://schemas.openxmlformats.org"
MAIN = "application/vnd.openxmlformats-officedocument.wordprocessingml.document.main+xml"
with zipfile.ZipFile(file := io.BytesIO(), "w") as parts:
    parts.writestr("[Content_Types].xml", f'''<Types xmlns="{OOXML}/package/2006/content-types">
        <Override PartName="/word/document.xml" ContentType="{MAIN}"/></Types>''')
    parts.writestr("_rels/.rels", f'''<Relationships xmlns="{OOXML}/package/2006/relationships">
        <Relationship Id="rId1" Target="word/document.xml"
        Type="{OOXML}/officeDocument/2006/relationships/officeDocument"/></Relationships>''')
    parts.writestr("word/document.xml", f'''<document xmlns="{OOXML}/wordprocessingml/2006/main">
        <body><p><r><t>hello</t></r></p></body></document>''')
context.filesystem.write("a.docx", file.getvalue())
text = toolkit.run("read_file", {"path": "a.docx"}, context).text
sys.exit(0 if text == "1\\thello" else text)
"""


def _integration(module, name, call):
    return f"from vfs_actions.integrations.{module} import {name}\n{_TOOLKIT}\n{name}({call})"


def _command(*arguments):
    return f"""
import os, subprocess, sys
command = [os.path.dirname(sys.executable) + "/vfs", *{arguments!r}]
sys.exit(subprocess.run(command, stdin=subprocess.DEVNULL).returncode)
"""


_SFTP = """
import json, os, vfs_core
fs = vfs_core.open_filesystem(os.environ["SFTP_URL"], **json.loads(os.environ["SFTP_OPTIONS"]))
fs.write("a", "1")
assert fs.read("a") == b"1"
"""
_HTTP = """
import http.server, pathlib, threading, vfs_core
pathlib.Path("served").write_text("1")
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
assert vfs_core.open_filesystem(f"http://127.0.0.1:{server.server_port}").read("served") == b"1"
"""

#: By extra. The environment names the servers, which are on loopback.
JOBS = {
    "": _CORE,
    "s3": "import os, vfs_core\nfs = vfs_core.open_filesystem(os.environ['S3_URL'])\n"
    "fs.write('a', '1')\nassert fs.read_revision('a', fs.commit()) == b'1'",
    "git": "import vfs_core\nfs = vfs_core.open_filesystem('git+file://./repo', create=True)\n"
    "fs.write('a', '1')\nassert fs.read_revision('a', fs.commit()) == b'1'",
    "sftp": _SFTP,
    "http": _HTTP,
    "django": "from vfs_core.django import Storage\nassert not Storage('memory://').exists('a')",
    "pathlib": "import vfs_core\nroot = vfs_core.open_filesystem('memory://').as_path()\n"
    "assert (root / 'a').write_text('1') == 1",
    "actions": _TOOLKIT,
    "documents": _TOOLKIT + _DOCUMENT,
    "testing": "from vfs_core.testing import FilesystemConformance",
    "cli": _command("commit", ".", "--init"),
    "mcp": _command("mcp", "."),
    "pydantic-ai": _integration("pydantic_ai", "FileToolset", "toolkit"),
    "langchain": _integration("langchain", "file_tools", "toolkit"),
    "deepagents": _integration("deepagents", "file_backend", "toolkit"),
    "anthropic": _integration("anthropic", "MemoryTool", "toolkit, context"),
    "openai-agents": _integration("openai_agents", "FileTools", "toolkit"),
}


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


def build_wheel(folder):
    uv("build", "--wheel", "--out-dir", folder, ROOT)
    return next(Path(folder).glob("*.whl")).as_uri()


class Environment:
    def __init__(self, folder, source, extra="", python=sys.executable):
        self.folder = Path(folder)
        self.python = self.folder / "venv/bin/python"
        uv("venv", "--python", python, self.folder / "venv")
        name = f"vfs-core[{extra}]" if extra else "vfs-core"
        uv("pip", "install", "--python", self.python, f"{name} @ {source}")

    def run(self, script):
        """The exit status and the last line of the errors of a script, run outside the checkout."""
        work = self.folder / "work"
        work.mkdir(exist_ok=True)
        command = [self.python, "-I", "-c", script]
        finished = subprocess.run(command, cwd=work, capture_output=True, text=True, timeout=120)
        return finished.returncode, (finished.stderr.splitlines() or [""])[-1]

    def names_missing(self, extra):
        status, line = self.run(JOBS[extra])
        # The command line comes before the server that it starts, and actions before documents.
        return status != 0 and any(
            f"'{name}' extra" in line for name in (extra, *_NEEDED_FIRST.get(extra, ()))
        )


_NEEDED_FIRST = {"mcp": ["cli"], "documents": ["actions"]}
