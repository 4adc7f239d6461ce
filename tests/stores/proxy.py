"""A loopback HTTP proxy that counts requests, delays them and injects faults.

    with Proxy(minio.endpoint, delay=0.02) as proxy:
        fs = open_filesystem(url, **minio.options | {"endpoint_url": proxy.endpoint})
        proxy.inject(lose_reply, when=lambda request: request.operation == "PutObject")
        with proxy.counting() as requests:
            fs.write("a", b"")

A fault is a function of an `Exchange`. For a benchmark, `proxy_process` keeps the proxy's threads
out of the process that is being timed.
"""

import re
import socket
import socketserver
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import parse_qs, unquote, urlsplit

_BLOCK = 1 << 20
_OPERATIONS = (
    ("GET", "list-type", "ListObjectsV2"),
    ("GET", "acl", "GetObjectAcl"),
    ("GET", "tagging", "GetObjectTagging"),
    ("GET", "uploads", "ListMultipartUploads"),
    ("GET", "versions", "ListObjectVersions"),
    ("GET", "policyStatus", "GetBucketPolicyStatus"),
    ("GET", "policy", "GetBucketPolicy"),
    ("GET", "ownershipControls", "GetBucketOwnershipControls"),
    ("GET", "publicAccessBlock", "GetPublicAccessBlock"),
    ("PUT", "acl", "PutObjectAcl"),
    ("PUT", "uploadId", "UploadPart"),
    ("POST", "uploads", "CreateMultipartUpload"),
    ("POST", "uploadId", "CompleteMultipartUpload"),
    ("POST", "delete", "DeleteObjects"),
    ("DELETE", "uploadId", "AbortMultipartUpload"),
)


@dataclass
class Request:
    method: str
    target: str
    headers: dict  # by lower-case name

    @property
    def key(self):
        return unquote(self.target.partition("?")[0])[1:].partition("/")[2]

    @property
    def is_trial(self):
        return ".vfs-trial" in self.key

    @property
    def is_from_botocore(self):
        return "amz-sdk-invocation-id" in self.headers

    @property
    def query(self):
        return parse_qs(self.target.partition("?")[2], keep_blank_values=True)

    @property
    def operation(self):
        """The name of the S3 call."""
        query, copies = self.query, "x-amz-copy-source" in self.headers
        for method, marker, name in _OPERATIONS:
            if method == self.method and marker in query:
                return name + "Copy" * copies
        return "CopyObject" if copies else self.method.title() + "Object"


def _read_head(stream):
    """A message's first line, its headers, and its lines as they were sent."""
    lines = []
    while (line := stream.readline()) != b"\r\n":
        if not line:
            raise ConnectionError("closed")
        lines.append(line)
    fields = (line.decode("latin-1").partition(":") for line in lines[1:])
    headers = {name.lower(): value.strip() for name, _, value in fields}
    return lines[0].decode("latin-1").split(), headers, lines


def _read_body(stream, headers):
    """A message's body as it was sent, in blocks."""
    if "chunked" in headers.get("transfer-encoding", ""):
        size = None
        while size != 0:
            line = stream.readline()
            if not line:
                raise ConnectionError("closed")
            size = int(line.partition(b";")[0], 16)
            yield line + stream.read(size + 2)
        return
    left = int(headers.get("content-length", 0))
    while left:
        block = stream.read1(min(left, _BLOCK))
        if not block:
            raise ConnectionError("closed")
        left -= len(block)
        yield block


class Exchange(socketserver.StreamRequestHandler):
    """One client connection, and the request that is now on it."""

    disable_nagle_algorithm = True
    rbufsize = 1 << 16

    def handle(self):
        with suppress(OSError), ExitStack() as self._opened:
            self._connect()
            while True:
                self._serve(self.server.proxy)

    def _connect(self):
        self._opened.close()
        upstream = socket.create_connection(self.server.proxy.upstream)
        self._upstream = self._opened.enter_context(upstream)
        self._replies = self._opened.enter_context(upstream.makefile("rb", self.rbufsize))
        upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _serve(self, proxy):
        (method, target, _), headers, lines = _read_head(self.rfile)
        self.asked = Request(method, target, headers)
        kept = (line for line in lines if not line.lower().startswith(b"expect:"))
        self._head = b"".join(kept) + b"\r\n"
        #: The request's body. A fault may replace it with another of the same length.
        self.body = _read_body(self.rfile, headers)
        fault = proxy._note(self.asked)
        if "expect" in headers:
            time.sleep(proxy.delay)
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if proxy.delay:
            time.sleep(proxy.delay)
        fault(self)

    def forward(self):
        """Send the request on. Returns the reply's head, and its body in blocks."""
        # The server hangs up on an idle connection, which the client cannot see from its side.
        with suppress(BlockingIOError):
            with suppress(ConnectionResetError):
                self._upstream.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
            self._connect()
        # A server may refuse, and stop reading, before the body has all arrived.
        with suppress(BrokenPipeError, ConnectionResetError):
            self._upstream.sendall(self._head)
            for block in self.body:
                self._upstream.sendall(block)
        self._drain()
        (_, status, *_), headers, lines = _read_head(self._replies)
        bodiless = self.asked.method == "HEAD" or status in ("204", "304")
        return b"".join(lines) + b"\r\n", _read_body(self._replies, {} if bodiless else headers)

    def set_header(self, name, value):
        """Change a header of the request, or remove it with `None`. This breaks its signature."""
        line = b"" if value is None else f"\r\n{name}: {value}".encode()
        self._head = re.sub(f"(?i)\r\n{name}:[^\r]*".encode(), lambda _: line, self._head)

    def answer(self, status, body=b""):
        """Reply in the server's place."""
        self._drain()
        head = f"HTTP/1.1 {status} Injected\r\nContent-Length: {len(body)}\r\n\r\n".encode()
        self.wfile.write(head if self.asked.method == "HEAD" else head + body)

    def _drain(self):
        for _ in self.body:
            pass


def relay(exchange):
    """No fault."""
    head, body = exchange.forward()
    exchange.wfile.write(head)
    for block in body:
        exchange.wfile.write(block)


def refuse(status, code):
    """A fault: an S3 error, and the server never sees the request."""
    body = f"<Error><Code>{code}</Code><Message>injected</Message></Error>".encode()
    return lambda exchange: exchange.answer(status, body)


def drop(exchange):
    """A fault: the connection closes, and the server never sees the request."""
    raise ConnectionError("injected")


def stall(exchange):
    """A fault: silence until the client gives up, and the server never sees the request."""
    exchange.rfile.read()
    drop(exchange)


def lose_reply(exchange, meanwhile=lambda: None):
    """A fault: the server acts, then `meanwhile` runs, and the client never hears."""
    b"".join(exchange.forward()[1])
    meanwhile()
    drop(exchange)


def cut_body(exchange):
    """A fault: the connection closes half-way through the reply's body."""
    head, blocks = exchange.forward()
    body = b"".join(blocks)
    exchange.wfile.write(head + body[: len(body) // 2])
    drop(exchange)


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256


class Proxy:
    """`delay` is the round trip in seconds. `requests` holds every `Request` so far.

    With an `SSLContext` as `tls`, its clients speak HTTPS.

    The requests with which the library tests a server, once, are kept apart in `trials`, and meet
    only the faults that are injected with `trials=True`.
    """

    def __init__(self, upstream, delay=0.0, tls=None):
        address = urlsplit(upstream)
        self.upstream = address.hostname, address.port
        self.delay = delay
        self.requests = []
        self.trials = []
        self._faults = []
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), Exchange)
        self._server.proxy = self
        self.port = self._server.server_address[1]
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def inject(self, fault, *, when=lambda request: True, skip=0, times=1, trials=False):
        """Apply `fault` to `times` matching requests (None for all), after `skip` of them.

        Returns a list that gains each request that it hits.
        """
        hit, matched = [], []

        def fault_for(request):
            if len(hit) == times or (request.is_trial and not trials) or not when(request):
                return None
            matched.append(request)
            if len(matched) <= skip:
                return None
            hit.append(request)
            return fault

        self._faults.append(fault_for)
        return hit

    def heal(self):
        self._faults.clear()

    @contextmanager
    def counting(self):
        """Yield a list that, once the block ends, holds the S3 names of the calls made in it."""
        start, names = len(self.requests), []
        try:
            yield names
        finally:
            names.extend(request.operation for request in self.requests[start:])

    def _note(self, request):
        with self._lock:
            (self.trials if request.is_trial else self.requests).append(request)
            return next(filter(None, (fault_for(request) for fault_for in self._faults)), relay)


def proxy_process(upstream, delay):
    """A context manager for the endpoint of a delaying proxy in a process of its own."""
    from tests.stores.servers import listening

    return listening("proxy.py", upstream, str(delay))


if __name__ == "__main__":
    with Proxy(sys.argv[1], float(sys.argv[2])) as standalone:
        print(standalone.port, flush=True)
        sys.stdin.read()
