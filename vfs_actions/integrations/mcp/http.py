"""The MCP server as an ASGI app: authentication, and which run each call belongs to."""

from __future__ import annotations

import hmac
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from mcp.server import ServerRequestContext
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend
from mcp.server.auth.provider import AccessToken, TokenVerifier, principal_components
from mcp.server.auth.settings import AuthSettings
from mcp.server.transport_security import DEFAULT_MAX_REQUEST_BODY_SIZE, TransportSecuritySettings
from starlette.applications import Starlette
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.middleware.cors import CORSMiddleware

from vfs_actions.definition.context import ActionContext
from vfs_actions.definition.runs import fingerprint
from vfs_actions.integrations.binding import can_change
from vfs_actions.integrations.mcp.server import create_server
from vfs_actions.integrations.mcp.versions import StoredVersions
from vfs_actions.runtime.toolkit import Toolkit
from vfs_core import ConfigError, open_filesystem

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")
CALLS_PER_TENANT = 8
_RUN_HEADER = "Vfs-Run"
_MIN_TOKEN_LENGTH = 16
_TOKEN = re.compile(rf"[!-~]{{{_MIN_TOKEN_LENGTH},}}")
_HOLDER = re.compile(r"[\w.@+-]+(:[\w.@+-]+)?", re.ASCII)


def create_app(
    toolkit: Toolkit,
    context_for: Callable[[AccessToken], ActionContext],
    *,
    token_verifier: TokenVerifier,
    auth: AuthSettings | None = None,
    allowed_hosts: Iterable[str] = LOOPBACK_HOSTS,
    allowed_origins: Iterable[str] = (),
    max_request_bytes: int = DEFAULT_MAX_REQUEST_BODY_SIZE,
    confirm: bool = False,
    text_only: bool = False,
    calls_per_tenant: int | None = CALLS_PER_TENANT,
) -> Starlette:
    """Return an ASGI app that serves `toolkit` at `/mcp`. Its replicas share only the store.

    A run is a token's holder, or the context's `run_id`, together with any `Vfs-Run` header.

    Args:
        context_for: Returns the context for a verified token. It must not block the event loop.
        token_verifier: Checks bearer tokens: a `StaticTokens`, or any of the SDK's verifiers.
        auth: The SDK's settings for OAuth metadata and required scopes.
        allowed_hosts: The `Host` headers to accept. One without a port is accepted on any port.
        allowed_origins: The web pages that may call from a browser, through CORS. Any other
            `Origin` header is refused, unless it names one of `allowed_hosts`.
        max_request_bytes: A larger body is refused with status 413.
        confirm, text_only, calls_per_tenant: As in `create_server`.

    Raises:
        ConfigError: An argument is invalid.
    """
    if not callable(getattr(token_verifier, "verify_token", None)):
        raise ConfigError("token_verifier must have an async verify_token(token)")
    if isinstance(context_for, ActionContext) or not callable(context_for):
        raise ConfigError("context_for must be a function from an AccessToken to an ActionContext")
    if isinstance(allowed_hosts, str) or isinstance(allowed_origins, str):
        raise ConfigError("allowed_hosts and allowed_origins take lists")
    if type(max_request_bytes) is not int or max_request_bytes < 1:
        raise ConfigError("max_request_bytes must be a whole number, at least 1")
    allows_changes = can_change(toolkit)
    without_history = open_filesystem("memory://")

    def context_of(request: ServerRequestContext[Any]) -> ActionContext:
        assert request.request is not None
        token = request.request.user.access_token
        given = context_for(token)
        run_id = _run_id(given, token, request.request.headers.get(_RUN_HEADER, ""))
        return ActionContext(
            given.filesystem,
            filesystems=given.filesystems,
            registry=given.registry,
            tenant=given.tenant,
            actor=given.actor or token.subject or token.client_id,
            run_id=run_id,
            deps=given.deps,
            absolute_root=given.absolute_root,
            versions=StoredVersions(given, run_id, without_history) if allows_changes else None,
        )

    hosts = [each for host in allowed_hosts for each in (host, f"{host}:*")]
    own_origins = [f"{scheme}://{host}" for scheme in ("http", "https") for host in hosts]
    # A browser sends an origin in lower case, without the slash that an address bar shows.
    pages = [origin.lower().removesuffix("/") for origin in allowed_origins]
    # Before protocol 2026-07-28, elicitation needs an event stream and a session for the answer.
    needs_sessions = confirm and allows_changes
    server = create_server(
        toolkit, context_of, confirm=confirm, text_only=text_only, calls_per_tenant=calls_per_tenant
    )
    app = server.streamable_http_app(
        stateless_http=not needs_sessions,
        json_response=not needs_sessions,
        max_request_body_size=max_request_bytes,
        transport_security=TransportSecuritySettings(
            allowed_hosts=hosts, allowed_origins=[*own_origins, *pages]
        ),
        auth=auth,
        token_verifier=token_verifier,
    )
    if auth is None:
        # Without `auth`, the SDK requires a token but installs nothing that verifies it.
        app.add_middleware(AuthenticationMiddleware, backend=BearerAuthBackend(token_verifier))
    if pages:
        # Added last, so that it runs first: a browser's preflight request has no token.
        app.add_middleware(
            CORSMiddleware,
            allow_origin_regex="|".join(map(_origin_pattern, pages)),
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=["Mcp-Session-Id", "Mcp-Protocol-Version", "WWW-Authenticate"],
        )
    return app


def _origin_pattern(origin: str) -> str:
    """Translate the SDK's two wildcards, `scheme://host:*` and, except for HTTP, `scheme://*`."""
    if origin.endswith("://*") and not origin.startswith("http"):
        return re.escape(origin[:-1]) + ".+"
    return re.escape(origin[:-1]) + r"\d+" if origin.endswith(":*") else re.escape(origin)


def _run_id(given: ActionContext, token: AccessToken, header: str) -> str:
    """Hash `header` with the caller's identity, so that it cannot name anyone else's run."""
    if given.run_id is None:
        return fingerprint(principal_components(token), given.actor, header)
    return fingerprint(given.run_id, header) if header else given.run_id


class StaticTokens:
    """A verifier for a fixed set of bearer tokens. It keeps only their keyed digests.

    `holders` maps each token to `"tenant"` or `"tenant:actor"`.

    Raises:
        ConfigError: A holder is malformed, or a token is not 16 or more visible ASCII characters.
    """

    def __init__(self, holders: Mapping[str, str]) -> None:
        self._key = os.urandom(32)
        self._holders: dict[bytes, AccessToken] = {}
        for number, (token, holder) in enumerate(holders.items(), 1):
            # The message shows neither value: in a mistyped entry, either may be the secret.
            if not (_TOKEN.fullmatch(token) and _HOLDER.fullmatch(holder)):
                raise ConfigError(
                    f"entry {number} needs a TENANT or TENANT:ACTOR, and a token of at least"
                    f" {_MIN_TOKEN_LENGTH} ASCII characters without spaces"
                )
            tenant, _, actor = holder.partition(":")
            self._holders[self._digest(token)] = AccessToken(
                token="", client_id=tenant, subject=actor or None, scopes=[]
            )

    @classmethod
    def from_environment(cls, variable: str = "VFS_MCP_TOKENS") -> Self:
        """Read `holder=token` entries, split by commas or spaces, from the environment `variable`.

        Raises:
            ConfigError: There is no entry, one is malformed, or a token appears twice.
        """
        entries = [e.partition("=") for e in os.environ.get(variable, "").replace(",", " ").split()]
        if not entries:
            raise ConfigError(f"HTTP needs bearer tokens: set {variable} to TENANT=TOKEN,...")
        holders = {token: holder for holder, _, token in entries}
        try:
            tokens = cls(holders)
        except ConfigError as error:
            raise ConfigError(f"{variable} takes TENANT=TOKEN,...: {error.reason}") from None
        if len(holders) < len(entries):
            raise ConfigError(f"{variable} holds the same token twice")
        return tokens

    @property
    def tenants(self) -> list[str]:
        """The tenants that have a token, sorted."""
        return sorted({each.client_id for each in self._holders.values()})

    async def verify_token(self, token: str) -> AccessToken | None:
        """Return the tenant of `token` as `client_id` and its actor as `subject`, or `None`."""
        return self._holders.get(self._digest(token))

    def _digest(self, token: str) -> bytes:
        """Return a keyed digest, so that the timing of a lookup reveals nothing about a token."""
        return hmac.digest(self._key, token.encode("utf-8", "surrogatepass"), "sha256")
