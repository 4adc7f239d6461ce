"""Other vendors' servers, as faults for a proxy in front of moto, which checks no signature.

Each imitates only the differences that its docstring names.
"""

import re

from tests.stores.proxy import refuse, relay

_CONDITIONS = {"if-match", "if-none-match"}


def _is_conditional_change(request):
    return request.method not in ("GET", "HEAD") and bool(_CONDITIONS & request.headers.keys())


def ceph(exchange):
    """It compares If-Match with the bare ETag, as does DigitalOcean Spaces."""
    tag = exchange.asked.headers.get("if-match", "")
    if tag.startswith('"'):
        return refuse(412, "PreconditionFailed")(exchange)
    if tag:
        exchange.set_header("if-match", f'"{tag}"')
    return relay(exchange)


def garage(exchange):
    """It ignores the conditions on a change."""
    if _is_conditional_change(exchange.asked):
        for name in _CONDITIONS:
            exchange.set_header(name, None)
    relay(exchange)


def backblaze(exchange):
    """It refuses the conditions on a change."""
    (refuse(501, "NotImplemented") if _is_conditional_change(exchange.asked) else relay)(exchange)


def only_put_is_conditional(exchange):
    (garage if exchange.asked.operation == "CompleteMultipartUpload" else relay)(exchange)


class R2:
    """All parts but the last must have one size, and there are no tags."""

    def __init__(self):
        self._parts = {}

    def __call__(self, exchange):
        request = exchange.asked
        sizes = self._parts.setdefault(request.query.get("uploadId", [""])[0], {})
        if request.operation == "UploadPart":
            sizes[int(request.query["partNumber"][0])] = request.headers["content-length"]
        elif request.operation == "CompleteMultipartUpload":
            if len({sizes[number] for number in sorted(sizes)[:-1]}) > 1:
                return refuse(400, "InvalidPart")(exchange)
        elif "x-amz-tagging" in request.headers:
            return refuse(501, "NotImplemented")(exchange)
        return relay(exchange)


def behind_a_load_balancer(exchange):
    """Any server, with its name replaced."""
    head, body = exchange.forward()
    exchange.wfile.write(re.sub(rb"(?i)\nServer:[^\r]*", b"\nServer: nginx", head) + b"".join(body))
