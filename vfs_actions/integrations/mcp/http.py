"""The server as an ASGI app: who may call it, and which run each call belongs to."""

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

from vfs_actions.definition.context import ActionContext, fingerprint
from vfs_actions.integrations.binding import can_change
from vfs_actions.integrations.mcp.server import create_server
from vfs_actions.integrations.mcp.versions import StoredVersions
from vfs_actions.runtime.toolkit import Toolkit
from vfs_core import ConfigError, open_filesystem

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")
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
) -> Starlette:
    """An app that serves `/mcp`. Replicas of it share nothing but the store.

    `context_for` turns a verified token into its tenant's context. A run is the token's holder
    together with the `Vfs-Run` header, if the client sends one. `auth` adds OAuth's metadata and
    scope checks. A host without a port is allowed on any, and so is a page from that host.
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
    without_history = open_filesystem("memory://", history=False)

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
    # Before protocol 2026-07-28 a question travels on a stream, and its answer needs a session.
    needs_sessions = confirm and allows_changes
    server = create_server(toolkit, context_of, confirm=confirm, text_only=text_only)
    app = server.streamable_http_app(
        stateless_http=not needs_sessions,
        json_response=not needs_sessions,
        max_request_body_size=max_request_bytes,
        transport_security=TransportSecuritySettings(
            allowed_hosts=hosts, allowed_origins=[*own_origins, *allowed_origins]
        ),
        auth=auth,
        token_verifier=token_verifier,
    )
    if auth is None:
        # The SDK then demands a token, but never checks one.
        app.add_middleware(AuthenticationMiddleware, backend=BearerAuthBackend(token_verifier))
    return app


def _run_id(given: ActionContext, token: AccessToken, header: str) -> str:
    """The header only divides its own holder's work, so it cannot name anyone else's run."""
    if given.run_id is None:
        return fingerprint(principal_components(token), given.actor, header)
    return fingerprint(given.run_id, header) if header else given.run_id


class StaticTokens:
    """A token verifier over `{token: holder}`, where a holder is `tenant` or `tenant:actor`.

    It reports the tenant as `client_id` and the actor as `subject`, and keeps no token.
    """

    def __init__(self, holders: Mapping[str, str]) -> None:
        self._key = os.urandom(32)
        self._holders: dict[bytes, AccessToken] = {}
        for number, (token, holder) in enumerate(holders.items(), 1):
            # Neither is quoted: in a mistyped entry, either may be the secret.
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
        """Read `holder=token` entries, separated by commas or white space."""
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
        return sorted({each.client_id for each in self._holders.values()})

    async def verify_token(self, token: str) -> AccessToken | None:
        return self._holders.get(self._digest(token))

    def _digest(self, token: str) -> bytes:
        """Only keyed digests are compared, so timing cannot show how near a guess came."""
        return hmac.digest(self._key, token.encode("utf-8", "surrogatepass"), "sha256")
