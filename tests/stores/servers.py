"""S3 servers on loopback, each in a process of its own."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

ACCESS_KEY = "dummykey"
SECRET_KEY = "dummysecret"
REGION = "us-east-1"


def isolate_environment():
    """Keep this process and its children from real accounts, metadata services and telemetry."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    loopback = ",".join(filter(None, ["127.0.0.1", "localhost", os.environ.get("no_proxy")]))
    os.environ.update(
        AWS_ACCESS_KEY_ID=ACCESS_KEY,
        AWS_SECRET_ACCESS_KEY=SECRET_KEY,
        AWS_DEFAULT_REGION=REGION,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        BOTO_CONFIG=os.devnull,
        NO_PROXY=loopback,
        no_proxy=loopback,
        ANONYMIZED_TELEMETRY="false",
        DO_NOT_TRACK="1",
        LANGCHAIN_TRACING_V2="false",
        LANGSMITH_TRACING="false",
        LOGFIRE_SEND_TO_LOGFIRE="false",
        OPENAI_AGENTS_DISABLE_TRACING="1",
        OTEL_SDK_DISABLED="true",
    )


class S3Server:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        self._client = None

    @property
    def options(self):
        """Keyword arguments for `open_filesystem`."""
        return {
            "endpoint_url": self.endpoint,
            "region": REGION,
            "access_key_id": ACCESS_KEY,
            "secret_access_key": SECRET_KEY,
        }

    def client(self):
        """A plain boto3 client, shared: make your own with `new_client` to hook its events."""
        self._client = self._client or self.new_client()
        return self._client

    def new_client(self, **arguments):
        import boto3

        defaults = {
            "endpoint_url": self.endpoint,
            "region_name": REGION,
            "aws_access_key_id": ACCESS_KEY,
            "aws_secret_access_key": SECRET_KEY,
        }
        return boto3.client("s3", **defaults | arguments)

    def new_bucket(self, name=None):
        name = name or f"test-{uuid.uuid4().hex[:16]}"
        self.client().create_bucket(Bucket=name)
        return name

    def new_url(self):
        """The URL of the prefix `root` in a new bucket."""
        return f"s3://{self.new_bucket()}/root"


@contextmanager
def listening(script, *arguments, environment=None):
    """Run a script that prints its port and serves until its input closes; yield its endpoint."""
    with subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name(script), *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | (environment or {}),
    ) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


@contextmanager
def moto_server():
    with listening("moto_process.py", environment={"MOTO_DISABLE_GLOBAL_CORS": "true"}) as endpoint:
        yield S3Server(endpoint)


def has_minio():
    return shutil.which("minio") is not None


@contextmanager
def minio_server():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = os.environ | {
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
    }
    with tempfile.TemporaryDirectory(prefix="minio-") as folder:
        log = Path(folder, "log")
        command = ["minio", "server", "--quiet", "--address", address]
        command += ["-S", f"{folder}/certs", f"{folder}/data"]
        with (
            log.open("wb") as output,
            subprocess.Popen(command, env=environment, stdout=output, stderr=output) as process,
        ):
            try:
                deadline = time.monotonic() + 60
                while not _is_ready(address):
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"MinIO did not start:\n{log.read_text()}")
                    time.sleep(0.05)
                yield S3Server(f"http://{address}")
            finally:
                process.kill()


def _is_ready(address):
    connection = HTTPConnection(address, timeout=5)
    try:
        with suppress(OSError):
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        return False
    finally:
        connection.close()
