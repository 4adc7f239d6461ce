"""The `vfs` command."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import NoReturn

from vfs_core import MissingExtraError

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command in `arguments`, by default the process's own, and exit with its status."""
    if not all(map(find_spec, ("click", "rich", "chardet"))):
        sys.exit(f"vfs: {MissingExtraError.naming('cli', 'the command line')}")
    from vfs_actions.cli.program import run

    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the caller, as in `vfs commit >&-`
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    # Exit by exception, as on Ctrl-C, so that temporary files are removed and uploads aborted.
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, frame: sys.exit(128 + number))
    sys.exit(run(sys.argv[1:] if arguments is None else arguments))
