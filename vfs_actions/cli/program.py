"""The click group of all commands, with their error reporting and exit statuses."""

from __future__ import annotations

import json
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from copy import copy
from importlib import import_module

import click

from vfs_actions.cli.messages import restated
from vfs_actions.cli.session import Session, shared_options
from vfs_actions.cli.terminal import escaped, note
from vfs_actions.replies.wording import counted
from vfs_core import ConflictError, IncompleteError, VFSError

_FAILED, _INCOMPLETE = 1, 3
# The statuses that a shell reports for SIGINT and SIGPIPE.
_INTERRUPTED, _PIPE_CLOSED = 128 + signal.SIGINT, 128 + 13
#: The commands of each module, in the order of `--help`. Only the one that runs is imported.
_COMMANDS = {
    "files": ("ls", "cat", "cp", "mv", "rm", "mirror"),
    "summaries": ("status", "du"),
    "history": ("log", "commit", "diff", "rollback", "undo"),
    "review": ("review",),
    "running": ("run", "capture"),
    "upkeep": ("tag", "prune", "purge", "verify"),
    "servers": ("push", "pull"),
    "mcp": ("mcp",),
}


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in _COMMANDS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        wanted = [module for module, names in _COMMANDS.items() if cmd_name in names]
        # For a mistyped name, click needs all the commands to suggest one.
        for module in wanted or _COMMANDS:
            for name in _COMMANDS[module]:
                self.add_command(getattr(import_module(f"{__package__}.{module}"), name))
        return super().get_command(ctx, cmd_name)

    def invoke(self, ctx: click.Context) -> None:
        # Caught here because click would turn both exceptions into exit status 1.
        try:
            super().invoke(ctx)
            sys.stdout.flush()
            if ctx.obj.found_root and not ctx.obj.json:
                note(f"The root is {ctx.obj.found_root}")
        except KeyboardInterrupt as interrupt:
            if _cut_short_a_clean_up(interrupt):
                note("A change may be half done. 'vfs undo ROOT --interrupted' puts it back.")
            ctx.exit(_INTERRUPTED)
        except BrokenPipeError:
            ctx.exit(_PIPE_CLOSED)


def _cut_short_a_clean_up(interrupt: BaseException) -> bool:
    earlier = interrupt.__context__
    while earlier is not None and not isinstance(earlier, KeyboardInterrupt | SystemExit):
        earlier = earlier.__context__
    return earlier is not None


@click.group(
    cls=_Program,
    context_settings={"help_option_names": ["-h", "--help"]},
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
)
@click.version_option(package_name="vfs-core", message="vfs %(version)s")
@shared_options
@click.pass_context
def vfs(context: click.Context) -> None:
    """Files, revisions and undo on disk and on S3.

    \b
    Wherever a command takes a location, give one of:
      docs/a.txt            a path on this machine
      s3://bucket/a.txt     a URL
      workspace:a.txt       a filesystem named in vfs.toml, then a path in it

    History commands start with ROOT, the location whose history it is: the folder, URL or name:
    that the program or agent was given. Any place inside it will do, as with git, and inside it
    you can leave ROOT out.
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    session = Session()
    try:
        with session:
            status = vfs.main(list(arguments), "vfs", standalone_mode=False, obj=session)
        if not status and session.incomplete is not None:
            return _report_incomplete(session, session.incomplete)
        return status or 0
    except click.ClickException as error:
        return _fail(session, {"code": "usage", "message": _usage(error)}, error.exit_code)
    except VFSError as error:
        return _fail(session, _explained(session, error), _FAILED)
    except OSError as error:
        return _fail(session, {"code": "storage", "message": error.strerror or str(error)}, _FAILED)
    except (click.Abort, KeyboardInterrupt):
        return _INTERRUPTED
    finally:
        _flush()


def _usage(error: click.ClickException) -> str:
    message = " ".join(error.format_message().split())
    context = getattr(error, "ctx", None)
    return f"{message} (see '{context.command_path} --help')" if context else message


def _explained(session: Session, error: VFSError) -> dict[str, object]:
    shown = copy(error)
    shown.reason = restated(error.reason)
    shown.path = None if error.path is None else session.as_typed(error.path)
    if isinstance(shown, IncompleteError):
        shown.causes = {session.as_typed(p): restated(cause) for p, cause in shown.causes.items()}
    paths = error.paths if isinstance(error, ConflictError) else filter(None, [error.path])
    details = {
        "code": error.code,
        "message": str(shown),
        "paths": [*map(session.as_typed, paths)],
    }
    return details | ({"mergeable": True} if getattr(error, "mergeable", False) else {})


def _report_incomplete(session: Session, error: IncompleteError) -> int:
    message = f"{counted(len(error.paths), 'path')} left out; {restated(error.reason)}"
    causes = {path: restated(cause) for path, cause in error.causes.items()}
    details = {"code": error.code, "message": message, "paths": error.paths, "causes": causes}
    _fail(session, details, _INCOMPLETE)
    for path, cause in () if session.json else causes.items():
        note(f"  {path}: {cause}")
    return _INCOMPLETE


def _fail(session: Session, error: Mapping[str, object], status: int) -> int:
    line = json.dumps({"error": error}) if session.json else escaped(f"vfs: {error['message']}")
    _flush()
    print(line, file=sys.stderr)
    return status


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Python flushes again at exit, and would print the same error. Discard the output instead.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
