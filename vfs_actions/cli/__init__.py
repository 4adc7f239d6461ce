"""The `vfs` command."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from io import TextIOWrapper
from typing import NoReturn

from vfs_core import MissingExtraError

__all__ = ["main"]

#: Imports and listings make many objects and few cycles, so Python's default of 700 wastes time.
_OBJECTS_PER_COLLECTION = 50_000


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command in `arguments`, by default the process's own, and exit with its status."""
    if not all(map(find_spec, ("click", "rich", "chardet"))):
        sys.exit(f"vfs: {MissingExtraError.naming('cli', 'the command line')}")
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    from vfs_actions.cli.program import run

    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the caller, as in `vfs commit >&-`
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ:
        # A pipe or a file would get the old code page, which cannot spell most names.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors, newline="\n")
    # Exit by exception, as on Ctrl-C, so that temporary files are removed and uploads aborted.
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, frame: sys.exit(128 + number))
    status = run(sys.argv[1:] if arguments is None else arguments)
    gc.freeze()  # Everything has been closed, so spare Python its last collections.
    sys.exit(status)
