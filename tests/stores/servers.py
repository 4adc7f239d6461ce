"""S3 servers on loopback, each in a process of its own."""

import os
import random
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
_PORTS = (".port", ".port.grpc")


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


def in_memory():
    """A folder in RAM with room for a server's data, if there is one. Flushes there are free."""
    folder = "/dev/shm"
    return folder if os.path.isdir(folder) and shutil.disk_usage(folder).free > 6 << 30 else None


def _free_ports(count):
    """Ports below those that the system hands out, so that they stay free until a server is up."""
    ports = []
    for port in random.SystemRandom().sample(range(15_000, 32_000), 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.append(port)
    return ports[:count]


@contextmanager
def _started(command, environment, address, health, parent):
    """Start a server in a folder of its own, and yield a function that waits until it answers."""
    with (
        tempfile.TemporaryDirectory(prefix=f"{command[0]}-", dir=parent) as folder,
        Path(folder, "log").open("wb") as log,
        subprocess.Popen(
            command, env=os.environ | environment, cwd=folder, stdout=log, stderr=log
        ) as process,
    ):

        def wait():
            deadline = time.monotonic() + 60
            while not _answers(address, health):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{Path(log.name).read_text()}")
                time.sleep(0.05)
            return f"http://{address}"

        try:
            yield wait
        finally:
            process.kill()


@contextmanager
def minio_server(parent=None):
    address = f"127.0.0.1:{_free_ports(1)[0]}"
    environment = {
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
    }
    command = ["minio", "server", "--quiet", "--address", address, "-S", "certs", "data"]
    with _started(command, environment, address, "/minio/health/cluster", parent) as wait:
        yield S3Server(wait())


class _SeaweedFS(S3Server):
    _bucket = None

    def new_url(self):
        """A new prefix in a shared bucket, since a bucket's first write waits for a new volume."""
        self._bucket = self._bucket or self.new_bucket()
        return f"s3://{self._bucket}/{uuid.uuid4().hex[:16]}/root"


@contextmanager
def starting_seaweedfs(parent=None):
    """Yield a function that returns the server. It holds up writes for its first 15 seconds."""
    parts = [part + kind for part in ("master", "volume", "filer", "s3") for kind in _PORTS]
    ports = dict(zip(parts, _free_ports(len(parts)), strict=True))
    command = ["weed", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-dir=.", "-s3", "-s3.port.iceberg=0", "-s3.iam=false"]
    command += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    # Each bucket takes a volume of its own.
    command += ["-volume.max=1000", "-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    environment = {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1",
    }
    try:
        with _started(
            command, environment, f"127.0.0.1:{ports['s3.port']}", "/healthz", parent
        ) as wait:
            yield lambda: _SeaweedFS(wait())
    finally:
        for name, port in ports.items():  # It has no option to put these elsewhere.
            part = name.partition(".")[0]
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)


def _answers(address, path):
    connection = HTTPConnection(address, timeout=5)
    try:
        with suppress(OSError):
            connection.request("GET", path)
            return connection.getresponse().status == 200
        return False
    finally:
        connection.close()
