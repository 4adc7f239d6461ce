"""The stores that every test can ask for."""

import os
from contextlib import ExitStack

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


@pytest.fixture(scope="session")
def minio():
    if not servers.has_minio():
        missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        missing("minio is not on PATH")
    with servers.minio_server() as server:
        yield server


@pytest.fixture
def new_store(request, tmp_path_factory):
    """A function from a kind of store to the `(url, options)` of a new, empty one."""

    def new(kind):
        if kind == "memory":
            return "memory://", {}
        if kind == "local":
            return str(tmp_path_factory.mktemp("store")), {}
        server = request.getfixturevalue({"s3": "moto_server", "minio": "minio"}[kind])
        return server.new_url(), server.options

    return new


@pytest.fixture
def open_store(new_store):
    """A function that opens a new, empty "local", "memory", "s3" (moto) or "minio" filesystem."""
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
