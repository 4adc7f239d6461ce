"""Clients, shared by adapters with the same settings and renewed after a `fork`."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from vfs_core._support.concurrency import Lock, spare_descriptors
from vfs_core.adapters.s3 import hooks
from vfs_core.errors import ConfigError, MissingExtraError, UnsupportedError

if TYPE_CHECKING:
    from botocore.loaders import Loader
    from botocore.session import Session

    from vfs_core.adapters.s3.direct import Direct

CONCURRENCY = 32
#: Requests that bypass botocore take so little CPU that more of them fit in a round trip.
_DIRECT_CONCURRENCY = 128
_CLIENTS_KEPT = 64
_TRIES = 5
_CONNECT_SECONDS, _READ_SECONDS = 10, 60
_VARIABLES = ("AWS_", "BOTO_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_SHARED_FILES = {
    "AWS_CONFIG_FILE": "~/.aws/config",
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
}
#: Not every host in these domains is S3: a load balancer's may lead to any server.
_AMAZON_S3 = (
    r"(.+\.)?s3(-[a-z0-9-]+)?(\.dualstack)?(\.[a-z]+(-[a-z]+)+-[0-9]+)?(\.vpce)?"
    r"\.amazonaws\.(com|com\.cn|eu)"
)
_lock = Lock()


@dataclass(frozen=True)
class Settings:
    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None
    access_key_id: str | None = field(default=None, repr=False)
    secret_access_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    anonymous: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.anonymous, bool):
            raise ConfigError("anonymous must be True or False")
        for name in (option.name for option in fields(self) if option.name != "anonymous"):
            value = getattr(self, name)
            # An empty key must not fall back on whatever credentials the machine has.
            if value is not None and not (isinstance(value, str) and value and value.isprintable()):
                raise ConfigError(f"{name} must be one line of text, and not empty")
        if (self.access_key_id is None) != (self.secret_access_key is None):
            raise ConfigError("access_key_id and secret_access_key go together")
        if self.session_token and not self.access_key_id:
            raise ConfigError("session_token needs access_key_id and secret_access_key")
        if self.anonymous and (self.access_key_id or self.profile):
            raise ConfigError("anonymous=True cannot go with a profile or keys")
        if self.endpoint_url and not re.fullmatch(r"https?://[^@?#\s]+", self.endpoint_url):
            raise ConfigError("endpoint_url must look like https://host:port, with no password")


class Connection:
    """A client and its settings. Never closed, since adapters share it."""

    def __init__(self, client: Any, settings: Settings | None, session: Session | None) -> None:
        self._client = hooks.install(client)
        self._settings = settings
        self._session = session
        self._direct = self._new_direct()
        self._process = os.getpid()
        #: The same for every spelling of the endpoint, and for all of Amazon's regions.
        self.service = service_at(client.meta.endpoint_url)
        #: The same for all adapters on one client, and after a `fork`.
        self.identity: object = client

    @property
    def client(self) -> Any:
        if self._process != os.getpid():
            with _lock:
                if self._process != os.getpid():
                    self._reconnect_after_fork()
                    self._process = os.getpid()
        return self._client

    def send(self, call: hooks.S3Call, bucket: str, parameters: dict[str, Any]) -> dict[str, Any]:
        """Make a call, with retries. It raises botocore's errors."""
        client = self.client
        if self._direct and (reply := self._direct.send(call, bucket, parameters)):
            return reply
        from botocore import xform_name

        with call:
            return dict(getattr(client, xform_name(call.operation))(Bucket=bucket, **parameters))

    @property
    def concurrency(self) -> int:
        if not self._direct:
            return CONCURRENCY
        return max(CONCURRENCY, min(_DIRECT_CONCURRENCY, spare_descriptors()))

    def _new_direct(self) -> Direct | None:
        """botocore makes every call for a user's own client, with its handlers, or via a proxy."""
        from botocore.utils import get_environ_proxies

        endpoint = self._client.meta.endpoint_url
        if self._session is None or urlsplit(endpoint).scheme in get_environ_proxies(endpoint):
            return None
        try:
            from vfs_core.adapters.s3.direct import Direct
        except ImportError:
            raise MissingExtraError.naming("s3", "an S3 filesystem") from None
        return Direct(self._client, self._session)

    def _reconnect_after_fork(self) -> None:
        if self._session is None or self._settings is None:
            # This drops the sockets that the parent still uses, and leaves the client working.
            self._client.close()
        else:
            self._client = hooks.install(_new_client(self._session, self._pinned(self._settings)))
            self._direct = self._new_direct()

    def _pinned(self, settings: Settings) -> Settings:
        """Return `settings` with this endpoint filled in, so the environment cannot change it."""
        if self.service == "aws":
            return settings
        return replace(settings, endpoint_url=self._client.meta.endpoint_url)

    def has_same_identity(self, other: Connection) -> bool:
        """Whether both reach one service with the same credentials."""
        return self.client is other.client or (
            self._settings is not None
            and self._settings.access_key_id is not None
            and self._settings == other._settings
            and self.service == other.service
        )

    def __reduce__(self) -> tuple[Any, ...]:
        if self._settings is None:
            raise UnsupportedError("a boto3 client cannot be pickled: open with options instead")
        return connect, (self._pinned(self._settings),)


def connect(settings: Settings, client: Any = None) -> Connection:
    try:
        from botocore.client import BaseClient
        from botocore.handlers import BUILTIN_HANDLERS
    except ImportError:
        raise MissingExtraError.naming("s3", "an S3 filesystem") from None
    if client is None:
        with _lock:
            # Importing moto adds a handler, and a client made before that would escape its mock.
            return _shared(settings, (_aws_environment(), len(BUILTIN_HANDLERS)))
    if not isinstance(client, BaseClient) or client.meta.service_model.service_name != "s3":
        raise ConfigError("client must be a boto3 S3 client")
    if settings != Settings():
        raise ConfigError("client has its own endpoint, region and credentials: give it alone")
    return Connection(client, None, None)


def _aws_environment() -> tuple[object, ...]:
    """Return a cache key for the variables and files that set the endpoint and credentials."""
    found: list[object] = [
        (name, os.environ.get(name)) for name in os.environ if name.upper().startswith(_VARIABLES)
    ]
    for variable, default in _SHARED_FILES.items():
        with suppress(OSError):
            status = os.stat(os.path.expanduser(os.environ.get(variable, default)))
            found.append((status.st_ino, status.st_size, status.st_mtime_ns))
    return tuple(found)


@lru_cache(_CLIENTS_KEPT)
def _shared(settings: Settings, environment: object) -> Connection:
    from botocore.exceptions import BotoCoreError, ProfileNotFound
    from botocore.session import Session

    try:
        session = Session(profile=settings.profile)
        session.register_component("data_loader", _service_models())
        if settings.access_key_id and settings.secret_access_key:
            session.set_credentials(
                settings.access_key_id, settings.secret_access_key, settings.session_token
            )
        return Connection(_new_client(session, settings), settings, session)
    except ProfileNotFound as error:
        raise ConfigError(str(error)) from None
    except (BotoCoreError, ValueError) as error:
        # The original message may quote a credentials file or a credential program's output.
        problem = type(error).__name__
        raise ConfigError(f"check the endpoint, region and AWS settings ({problem})") from None


@cache
def _service_models() -> Loader:
    """Return one loader for all sessions: loading is most of a session's time and memory."""
    from botocore.loaders import create_loader

    return create_loader()


def _new_client(session: Session, settings: Settings) -> Any:
    from botocore import UNSIGNED
    from botocore.config import Config

    def create(**config: Any) -> Any:
        return session.create_client(
            "s3",
            endpoint_url=settings.endpoint_url,
            region_name=settings.region,
            config=Config(
                signature_version=UNSIGNED if settings.anonymous else None,
                max_pool_connections=_DIRECT_CONCURRENCY,
                connect_timeout=_CONNECT_SECONDS,
                read_timeout=_READ_SECONDS,
                tcp_keepalive=True,
                parameter_validation=False,
                retries={
                    "mode": "standard",
                    "total_max_attempts": session.get_config_variable("max_attempts") or _TRIES,
                },
                **config,
            ),
        )

    # Other vendors refuse the default checksums, and the signature covers the body without them.
    client = create(
        request_checksum_calculation="when_required", response_checksum_validation="when_required"
    )
    # Amazon requires the checksums for a bucket with Object Lock.
    return create() if service_at(client.meta.endpoint_url) == "aws" else client


def service_at(endpoint: str) -> str:
    url = urlsplit(endpoint)
    host = url.hostname or ""
    if re.fullmatch(_AMAZON_S3, host):
        return "aws"
    port = "" if url.port in (None, 80, 443) else f":{url.port}"
    return ("127.0.0.1" if host == "localhost" else host) + port + url.path.rstrip("/")
