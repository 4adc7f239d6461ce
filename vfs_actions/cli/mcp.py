"""`vfs mcp`."""

from __future__ import annotations

import gc
import os
import re
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import click

from vfs_actions.cli.session import Session, with_session
from vfs_core import ConfigError, Draft, Filesystem
from vfs_core._support.lazy import needing

if TYPE_CHECKING:
    from mcp.server.auth.provider import AccessToken

    from vfs_actions import ActionContext

_DEFAULT_ACTOR = "mcp"
_CALLS_OF_A_LONE_TENANT = 64


def _address(
    context: click.Context, option: click.Parameter, text: str | None
) -> tuple[str, int] | None:
    if text is None:
        return None
    address = re.fullmatch(r"(?:(\[[0-9A-Fa-f:.]+\]|[\w.-]*):)?([0-9]{1,5})", text)
    if not address or int(address[2]) > 65535:
        raise click.BadParameter("give HOST:PORT, such as 127.0.0.1:8000.")
    return address[1] or "127.0.0.1", int(address[2])


def _variable(given: str) -> tuple[str, str]:
    name, has_value, value = given.partition("=")
    if not has_value and name not in os.environ:
        raise click.UsageError(f"--command-env names {name!r}, which is not set.")
    return name, value if has_value else os.environ[name]


@click.command()
@click.argument("root", required=False)
@click.option("--name", metavar="NAME", help="Serve this filesystem of the config, as NAME: does.")
@click.option("--allow", multiple=True, metavar="WHAT", help="write, all, or names of tools.")
@click.option("--exclude", multiple=True, metavar="TOOLS", help="Leave out these tools.")
@click.option("--rename", multiple=True, metavar="OLD=NEW", help="Give a tool another name.")
@click.option("--commands", is_flag=True, help="Add run_command, in a sandbox.")
@click.option("--command-path", multiple=True, metavar="PATH", help="Let commands read this too.")
@click.option("--command-env", multiple=True, metavar="NAME[=VALUE]", help="Give commands this.")
@click.option("--command-git", is_flag=True, help="Show commands a throwaway copy of .git.")
@click.option("--command-network", is_flag=True, help="Let commands use the network.")
@click.option("--confirm", is_flag=True, help="Show each change to the client's user first.")
@click.option("--draft", metavar="NAME", help="Keep every change in this draft, for vfs review.")
@click.option("--hide", multiple=True, metavar="PATTERN", help="Also hide this gitignore line.")
@click.option("--protect", multiple=True, metavar="PATTERN", help="Refuse changes to this.")
@click.option("--no-undo", is_flag=True, help="Allow changes to a store that keeps no history.")
@click.option("--watch", is_flag=True, help="Track changes to a folder, so as not to rescan it.")
@click.option("--text-only", is_flag=True, help="Send no structured content.")
@click.option("--audit", is_flag=True, help="Log each call to standard error.")
@click.option("--actor", metavar="NAME", help="Who the log says made the changes (stdio).")
@click.option(
    "--run", metavar="ID", help="Go on with this run, so undo outlasts a restart (stdio)."
)
@click.option("--http", metavar="HOST:PORT", callback=_address, help="Serve HTTP, not stdio.")
@click.option("--allow-host", multiple=True, metavar="HOST", help="A name that clients call.")
@click.option("--allow-origin", multiple=True, metavar="URL", help="A web page that may call.")
@click.option(
    "--calls-per-tenant",
    type=click.IntRange(1),
    metavar="N",
    help="How many run at once over HTTP (8, or 64 for a lone tenant).",
)
@with_session
def mcp(
    session: Session,
    root: str | None,
    name: str | None,
    allow: Sequence[str],
    exclude: Sequence[str],
    rename: Sequence[str],
    commands: bool,
    command_path: Sequence[str],
    command_env: Sequence[str],
    command_git: bool,
    command_network: bool,
    confirm: bool,
    draft: str | None,
    hide: Sequence[str],
    protect: Sequence[str],
    no_undo: bool,
    watch: bool,
    text_only: bool,
    audit: bool,
    actor: str | None,
    run: str | None,
    http: tuple[str, int] | None,
    allow_host: Sequence[str],
    allow_origin: Sequence[str],
    calls_per_tenant: int | None,
) -> None:
    """Serve ROOT to an MCP client, read-only unless allowed.

    HTTP takes its bearer tokens from VFS_MCP_TOKENS, as TENANT=TOKEN,...
    """
    if (root is None) == (name is None):
        raise click.UsageError("Give either ROOT or --name.")
    if watch and (root is None or session.address(root).folder is None):
        raise click.UsageError("--watch needs a folder as ROOT. In a config, set the option watch.")
    if http and (session.tenant or actor):
        raise click.UsageError("Over HTTP, each token picks its tenant and actor.")
    if http and run is not None:
        raise click.UsageError("Over HTTP, the token and the Vfs-Run header pick the run.")
    if not http and (allow_host or allow_origin or calls_per_tenant):
        raise click.UsageError("--allow-host, --allow-origin and --calls-per-tenant need --http.")
    sandbox = None
    if commands:
        from vfs_actions.sandbox.sandbox import Sandbox

        env = dict(map(_variable, command_env))
        sandbox = Sandbox(read_only=command_path, env=env, git=command_git, network=command_network)
    elif command_path or command_env or command_git or command_network:
        raise click.UsageError("The --command- options need --commands.")
    # Starting makes many objects and no garbage, so collecting would only slow it.
    gc.disable()
    session.callback(gc.enable)
    _import_sdk()
    from vfs_actions.cli import transports
    from vfs_actions.integrations import mcp as hosting
    from vfs_actions.integrations.binding import can_change
    from vfs_actions.integrations.mcp.http import CALLS_PER_TENANT
    from vfs_actions.runtime.toolkit import Toolkit

    allowed, excluded = (" ".join(each).replace(",", " ").split() for each in (allow, exclude))
    renamed = {old: new for old, _, new in (each.partition("=") for each in rename)}
    toolkit = Toolkit(
        allow=allowed,
        commands=sandbox,
        exclude=excluded,
        rename=renamed,
        hide=hide,
        protect=protect,
        undo=not no_undo,
    )
    if confirm and not can_change(toolkit):
        raise click.UsageError("--confirm asks before changes, so it needs --allow write.")
    needs_history = can_change(toolkit) and not no_undo
    served = _ServedRoot(session, root or f"{name}:", needs_history, run, draft, watch)
    _log_to_stderr(audit)
    if http is None:
        context = served.checked_context(session.tenant, actor or _DEFAULT_ACTOR)
        transports.run_stdio(
            hosting.create_server(toolkit, context, confirm=confirm, text_only=text_only), toolkit
        )
        return
    tokens = hosting.StaticTokens.from_environment()
    served.check_tenants(tokens.tenants)
    usual_share = CALLS_PER_TENANT if len(tokens.tenants) > 1 else _CALLS_OF_A_LONE_TENANT
    app = hosting.create_app(
        toolkit,
        served.context_for,
        token_verifier=tokens,
        allowed_hosts=[*hosting.LOOPBACK_HOSTS, http[0], *allow_host],
        allowed_origins=allow_origin,
        confirm=confirm,
        text_only=text_only,
        calls_per_tenant=calls_per_tenant or usual_share,
    )
    transports.run_http(app, *http)


def _import_sdk() -> None:
    """Have pydantic build each of the SDK's models on first use. A server needs few of them."""
    with needing("mcp", "the MCP server"):
        from pydantic import BaseModel

        usual = BaseModel.model_config
        BaseModel.model_config = usual | {"defer_build": True}
        try:
            import_module("mcp.server")
        finally:
            BaseModel.model_config = usual


class _ServedRoot:
    """Builds each tenant's `ActionContext` for the ROOT that is served."""

    def __init__(
        self,
        session: Session,
        root: str,
        needs_history: bool,
        run_id: str | None,
        draft: str | None,
        watch: bool,
    ) -> None:
        address = session.address(root)
        self._session, self._root, self._needs_history = session, root, needs_history
        self._run_id, self._draft = run_id, draft
        self._drafts: WeakKeyDictionary[Filesystem, Draft] = WeakKeyDictionary()
        self._name = address.store if address.is_named and not address.path else None
        self._is_named = address.is_named
        self._shared = None if self._name else session.root(root, watch=watch)
        self._folder = address.folder and os.path.abspath(address.folder)

    def context_for(self, token: AccessToken) -> ActionContext:
        return self._context(token.client_id, None)

    def check_tenants(self, tenants: Sequence[str]) -> None:
        if self._shared is not None and self._is_named:
            raise ConfigError("HTTP serves a named filesystem whole; leave out the path")
        is_per_tenant = self._name and self._session.registry.needs_tenant(self._name)
        if len(tenants) > 1 and not is_per_tenant:
            raise ConfigError(
                "several tenants would share this ROOT; serve a config's filesystem whose url has"
                " {tenant}, or name callers who share one as TENANT:ACTOR"
            )
        for tenant in tenants:
            self.checked_context(tenant, None)

    def checked_context(self, tenant: str | None, actor: str | None) -> ActionContext:
        """Return a validated context, so that a bad setup fails at start-up, not on every call."""
        if self._name and tenant is None:
            self._session.root(self._root)  # Raises if the filesystem needs --tenant.
        context = self._context(tenant, actor)
        fs = context.resolve()
        if self._needs_history and fs.supports("write") and not fs.supports("revisions"):
            raise ConfigError("this store keeps no history, so changes to it need --no-undo")
        return context

    def _context(self, tenant: str | None, actor: str | None) -> ActionContext:
        context = self._direct_context(tenant, actor)
        if self._draft is None:
            return context
        # The model's undo records are in the open draft, so each filesystem has only one.
        if (fs := context.resolve()) not in self._drafts:
            self._drafts.setdefault(fs, fs.draft(self._draft))
        return context.over(self._drafts[fs])

    def _direct_context(self, tenant: str | None, actor: str | None) -> ActionContext:
        from vfs_actions.definition.context import ActionContext

        if self._shared is not None:
            return ActionContext(
                self._shared,
                tenant=tenant,
                actor=actor,
                run_id=self._run_id,
                absolute_root=self._folder,
            )
        assert self._name is not None
        return ActionContext(
            self._name,
            registry=self._session.registry,
            tenant=tenant,
            actor=actor,
            run_id=self._run_id,
        )


def _log_to_stderr(audit: bool) -> None:
    import logging

    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s %(message)s")
    if audit:
        logging.getLogger("vfs_actions.audit").setLevel(logging.INFO)
