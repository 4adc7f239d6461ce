"""The real `git`, repositories made with it, and git servers on loopback."""

import base64
import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from vfs_core import open_filesystem

TOKEN = "t0ken-never-shown"
_PLAIN = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}


def environment():
    """Without the variables by which a hook would point git at the repository that runs it."""
    return {k: v for k, v in os.environ.items() if not k.startswith("GIT_")} | _PLAIN


class Repo:
    """A call runs git in the repository, and returns its output."""

    def __init__(self, folder):
        self.folder, self.url = folder, f"git+{folder.as_uri()}"

    @classmethod
    def bare(cls, folder):
        open_filesystem(f"git+{folder.as_uri()}", create=True).close()
        with open(folder / "config", "a") as config:  # Not the developer's own ignore file.
            config.write("[core]\nexcludesFile =\n")
        return cls(folder)

    def __call__(self, *arguments, input=None):
        people = ["-c", "user.name=Other", "-c", "user.email=other@example.com"]
        command = ["git", "-C", self.folder, *people, *arguments]
        done = subprocess.run(command, input=input, env=environment(), capture_output=True)
        assert done.returncode == 0, done.stderr
        return os.fsdecode(done.stdout).removesuffix("\n")

    def open(self, **options):
        return open_filesystem(self.url, **options)

    def commit(self, files, message="theirs", branch="main", *, start=None):
        """Commit as someone else. A file is bytes, a mode with bytes or an id, or `None`."""
        stream = b"commit refs/heads/%s\n" % branch.encode()
        stream += b"committer Other <other@example.com> now\n"
        stream += b"data %d\n%s\n" % (len(message.encode()), message.encode())
        packed = self.folder / "packed-refs"
        is_born = (self.folder / "refs/heads" / branch).exists() or packed.exists()
        if start or is_born:
            stream += b"from %s^0\n" % (start or branch).encode()
        for path, content in files.items():
            mode, data = content if isinstance(content, tuple) else (0o100644, content)
            if data is None:
                stream += b"D %s\n" % os.fsencode(path)
            elif isinstance(data, str):
                stream += b"M %o %s %s\n" % (mode, data.encode(), os.fsencode(path))
            else:
                stream += b"M %o inline %s\n" % (mode, os.fsencode(path))
                stream += b"data %d\n%s\n" % (len(data), data)
        self("fast-import", "--quiet", "--force", "--date-format=now", input=stream)

    def paths(self, ref="main"):
        return self("ls-tree", "-rz", "--name-only", ref).split("\0")[:-1]

    def check(self):
        command = ["git", "-C", self.folder, "fsck", "--strict", "--no-dangling", "--no-progress"]
        done = subprocess.run(command, env=environment(), capture_output=True)
        assert (done.returncode, done.stdout + done.stderr) == (0, b"")


class _Backend(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        body, server = self._body(), self.server
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        server.logins.append((self.headers["Host"], login))
        path, _, query = self.path.partition("?")
        if server.moved_to and server.moved_to not in self.headers["Host"]:
            return self._reply(301, {"Location": f"http://{server.moved_to}{self.path}"})
        if login.partition(b":")[2] != TOKEN.encode():
            return self._reply(401, {"WWW-Authenticate": 'Basic realm="git"'})
        if self.command == "POST":
            server.before_post()
        variables = {
            "GIT_PROJECT_ROOT": str(server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "tester",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        command, env = ["git", "http-backend"], environment() | variables
        output = subprocess.run(command, input=body, env=env, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return self._reply(int(headers.pop("Status", "200")[:3]), headers, server.reword(content))

    do_POST = do_GET

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = []
        while size := int(self.rfile.readline(), 16):
            parts.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(parts)

    def _reply(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def http_backend(root):
    """Serve the repositories in `root` to whoever has `TOKEN`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Backend) as server:
        server.root, server.logins, server.moved_to = root, [], None
        server.before_post, server.reword = lambda: None, lambda content: content
        server.url = f"git+http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
