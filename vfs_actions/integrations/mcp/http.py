"""The server as an ASGI app: who may call it, and whose run each call belongs to."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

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

RUN_HEADER = "Vfs-Run"
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")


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
        run_id = _run_id(given, token, request.request.headers.get(RUN_HEADER, ""))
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
