"""The stores that every test can ask for."""

import gc
import os
import shutil
import tempfile
from contextlib import ExitStack, nullcontext

import pytest
from hypothesis import HealthCheck, settings

import vfs_core
from tests.stores import servers
from tests.stores.proxy import Proxy
from tests.stores.released import released, released_tree, start_released  # noqa: F401

servers.isolate_environment()

settings.register_profile(
    "steady",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("steady")


@pytest.fixture(scope="session")
def moto_server():
    with servers.moto_server() as server:
        yield server


def require(program):
    if shutil.which(program) is None:
        missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        missing(f"{program} is not on PATH")


@pytest.fixture(scope="session")
def minio():
    require("minio")
    with servers.minio_server(servers.in_memory()) as server:
        yield server


@pytest.fixture(scope="session", autouse=True)
def starting_seaweedfs(request):
    """Start it before the first test, so that its slow start overlaps with other work."""
    is_needed = any("seaweedfs" in item.nodeid.lower() for item in request.session.items)
    with (
        servers.starting_seaweedfs(servers.in_memory())
        if is_needed and shutil.which("weed")
        else nullcontext() as it
    ):
        yield it


@pytest.fixture(scope="session")
def seaweedfs(starting_seaweedfs):
    """A test that uses it needs "seaweedfs" in its id."""
    require("weed")
    return starting_seaweedfs()


@pytest.fixture
def new_store(request, tmp_path_factory):
    """A function from a kind of store to the `(url, options)` of a new, empty one."""

    def new(kind):
        if kind == "memory":
            return "memory://", {}
        if kind == "local":
            return str(tmp_path_factory.mktemp("store")), {}
        if kind == "sqlite":
            return f"sqlite://{tmp_path_factory.mktemp('store')}/files.db", {"create": True}
        server = request.getfixturevalue("moto_server" if kind == "s3" else kind)
        return server.new_url(), server.options

    return new


@pytest.fixture
def open_store(new_store):
    """A function that opens a new "local", "memory", "s3" (moto), "minio" or "seaweedfs" store."""
    with ExitStack() as opened:

        def open_new(kind, **options):
            url, defaults = new_store(kind)
            return opened.enter_context(vfs_core.open_filesystem(url, **defaults | options))

        yield open_new


@pytest.fixture
def open_proxied(new_store):
    """A function from "s3" or "minio" to `(fs, proxy)`: a new filesystem, behind its own proxy."""
    with ExitStack() as opened:

        def open_new(kind, **options):
            url, defaults = new_store(kind)
            proxy = opened.enter_context(Proxy(defaults["endpoint_url"]))
            options = defaults | {"endpoint_url": proxy.endpoint} | options
            return vfs_core.open_filesystem(url, **options), proxy

        yield open_new


@pytest.fixture(params=["local", "memory", "s3"])
def fs(request, open_store):
    return open_store(request.param)


@pytest.fixture(params=["local", "minio"])
def shared_store(request, new_store):
    """A picklable `(url, options)`, for use from several processes."""
    return new_store(request.param)


def pytest_collection():
    # Importing every framework makes millions of objects that live to the end. Looking for garbage
    # among them slows each collection, and makes each `fork` copy them.
    gc.disable()


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


@pytest.fixture
def in_memory():
    """A new folder on tmpfs."""
    if not os.access("/dev/shm", os.W_OK):
        pytest.skip("there is no tmpfs")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as made:
        yield made
