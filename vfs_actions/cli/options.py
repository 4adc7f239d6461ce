"""Options that several commands take."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

from vfs_actions.cli.session import DEFAULT_CONFIG

_Command = TypeVar("_Command", bound=Callable[..., Any])

root_argument = click.argument("root", default=".")
path_option = click.option("-p", "--path", default="", help="Only this file or directory in ROOT.")
run_option = click.option("--run", metavar="RUN", help="Every change of one run, as log names it.")


def _keep(context: click.Context, option: click.Parameter, value: object) -> None:
    """These options may come before the command or after it, and outrank the environment."""
    assert option.name is not None
    is_typed = context.get_parameter_source(option.name) is click.core.ParameterSource.COMMANDLINE
    if is_typed or (value and context.parent is None):
        setattr(context.obj, option.name, value)


def shared_options(command: _Command) -> _Command:
    options: dict[str, dict[str, Any]] = {
        "--json": {"is_flag": True, "help": "Write results and errors as JSON."},
        "--tenant": {"metavar": "ID", "envvar": "VFS_TENANT", "help": "Whose named filesystems."},
        "--config": {
            "metavar": "FILE",
            "envvar": "VFS_CONFIG",
            "help": f"Where names are defined, if not in ./{DEFAULT_CONFIG}.",
        },
    }
    for flag, settings in options.items():
        command = click.option(flag, expose_value=False, callback=_keep, **settings)(command)
    return command


def with_session(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared options, and the `Session` as its first argument."""
    return shared_options(click.pass_obj(command))
