"""moto's S3 on a loopback port, until standard input closes. Prints the port.

Unlike moto's own server this keeps connections open, and handles one request at a time, which
makes its conditional writes atomic.
"""

import io
import sys
import threading
from http.server import ThreadingHTTPServer

from moto.moto_server.werkzeug_app import MotoRequestHandler, create_backend_app
from werkzeug.test import run_wsgi_app

_application = create_backend_app("s3")
_application.debug = False
_one_at_a_time = threading.Lock()


class _Handler(MotoRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def run_wsgi(self):
        environ = self.make_environ()
        length = int(environ.get("CONTENT_LENGTH") or -environ.get("wsgi.input_terminated", 0))
        sent = environ["wsgi.input"].read(length)
        if len(sent) < length:
            self.close_connection = True
            return
        environ["wsgi.input"] = io.BytesIO(sent)
        with _one_at_a_time:
            chunks, status, headers = run_wsgi_app(_application, environ, buffered=True)
        body = b"".join(chunks)
        if self.command != "HEAD":
            headers["Content-Length"] = str(len(body))
        lines = [f"HTTP/1.1 {status}", *(f"{name}: {value}" for name, value in headers), "", ""]
        self.wfile.write("\r\n".join(lines).encode("latin-1") + body)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    # What werkzeug's handler asks of its server.
    ssl_context = None
    multithread = True
    multiprocess = False
    _server_version = "moto"


if __name__ == "__main__":
    server = _Server(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()
